//! The words that all stages share.

mod pattern;
mod process;
mod region;

pub use pattern::{Pattern, Selection};
pub use process::{Pid, Process, Rank, Tid};
pub use region::{Doubt, Name, Region, RegionId, RegionKind, Source, Unprobed};

/// Nanoseconds: a span, or an instant of `CLOCK_MONOTONIC`.
pub type Nanos = u64;

pub fn now() -> Nanos {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Makes a name from someone else's program safe for a terminal or a line of text.
pub fn printable(name: &str) -> String {
    name.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.to_string() }).collect()
}
