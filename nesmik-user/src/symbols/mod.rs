//! Reads executables and libraries. They belong to other people, so nothing in them is trusted, and they are read
//! rather than mapped: a file that shrinks must not kill us.

mod binary;
mod debug_file;
mod dwarf;
mod frames;
mod names;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

pub use binary::{Binary, Symbol, SymbolKind};
pub use dwarf::{DebugInfo, InlinedFunction};
pub use frames::{FrameInfo, Step};
pub use names::{Part, may_spell, part_of, source_name};
use rustix::fs::{Mode, OFlags};

/// Opens a file only if it is a regular one. Merely opening a device or a pipe can block or have effects.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let handle = File::from(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path_of(&handle))
}

/// A path to an open file, whatever has become of its name.
pub fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
