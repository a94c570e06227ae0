//! The words that all stages share.

mod pattern;
mod process;
mod region;
mod text;

pub use pattern::{Pattern, Selection};
pub use process::{Pid, Process, Rank, Tid};
pub use region::{Doubt, Name, Region, RegionId, RegionKind, Source, Unprobed};
pub use text::{duration, number_list, printable, read_text};

/// Nanoseconds: a span, or an instant of `CLOCK_MONOTONIC`.
pub type Nanos = u64;

pub fn now() -> Nanos {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
