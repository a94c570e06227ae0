//! Where a CPU gathers its records. A ring costs a lock and a cache miss, so it gets them a page at a time, and user
//! space reads the unfinished page in place.

use crate::capture::MAX_RECORD_BYTES;
use crate::record::Record;

/// A page is full once it has this many bytes.
pub const PAGE_BYTES: usize = 4096;

#[repr(C, align(64))]
pub struct Journal {
    /// How many threads have come to write. It is more than one only if a writer was preempted.
    pub writers: u64,
    /// The bytes of `words` that hold whole records. Each is padded to a word.
    pub used: u64,
    // These two go to the ring as one.
    /// A [`crate::record::Kind::Page`].
    pub head: Record,
    pub words: [u64; (PAGE_BYTES + MAX_RECORD_BYTES) / 8],
}
