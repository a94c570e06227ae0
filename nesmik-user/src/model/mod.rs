//! The words that all stages share.

mod counter;
mod filter;
mod mpi;
mod pattern;
mod process;
mod ranks;
mod region;
mod text;

pub use counter::{Counter, Family, Gauge, Quantity, Unit, add_counts};
pub use filter::Filter;
pub use mpi::{Collective, Communicator, CommunicatorId, Envelope, Flow, Operation, Seat, Volume};
pub use pattern::Pattern;
pub use process::{Pid, Process, Rank, Tid};
pub use ranks::Ranks;
pub use region::{Doubt, Name, Region, RegionId, RegionKind, Source, Unprobed};
use rustix::time::ClockId;
pub use text::{duration, number_list, parse_duration, printable, read_text};

/// Nanoseconds: a span, or an instant of `CLOCK_MONOTONIC`.
pub type Nanos = u64;

/// What one hit of a probe costs a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Costs {
    pub emulated: Nanos,
    pub stepped: Nanos,
    /// What copying arguments or results adds.
    pub capture: Nanos,
}

pub fn now() -> Nanos {
    read_clock(ClockId::Monotonic)
}

/// `CLOCK_MONOTONIC_RAW`, which Nsight Systems uses.
pub fn raw_now() -> Nanos {
    read_clock(ClockId::MonotonicRaw)
}

/// Since 1970.
pub fn wall_now() -> Nanos {
    read_clock(ClockId::Realtime)
}

/// Of this process.
pub fn cpu_time() -> Nanos {
    read_clock(ClockId::ProcessCPUTime)
}

fn read_clock(clock: ClockId) -> Nanos {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
