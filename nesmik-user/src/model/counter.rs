//! What is counted besides time.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Family {
    #[default]
    Perf,
    Papi,
    /// A field of `struct rusage`, by its place there.
    Usage(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Unit {
    #[default]
    Count,
    Microseconds,
    /// A peak, in KiB. Timelines show its level, and profiles its growth.
    PeakKibibytes,
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Count => "#",
            Self::Microseconds => "us",
            Self::PeakKibibytes => "KiB",
        }
    }
}

/// Something that is counted for each thread, and read at each entry and exit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub description: String,
    pub family: Family,
    pub unit: Unit,
    /// The number of the PAPI preset that it is or stands in for.
    pub preset: Option<u32>,
    pub is_approximate: bool,
    /// Whether only each process's first thread has it.
    pub is_per_process: bool,
}

impl Counter {
    pub const INSTRUCTIONS: u32 = 50;
    pub const CYCLES: u32 = 59;

    pub fn is_level(&self) -> bool {
        self.unit == Unit::PeakKibibytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Quantity {
    /// Cache lines, through this memory controller.
    Reads(u32),
    Writes(u32),
    /// Microjoules.
    PackageEnergy,
    MemoryEnergy,
    Other,
}

impl Quantity {
    pub fn is_energy(self) -> bool {
        matches!(self, Self::PackageEnergy | Self::MemoryEnergy)
    }

    pub fn channel(self) -> Option<u32> {
        if let Self::Reads(channel) | Self::Writes(channel) = self { Some(channel) } else { None }
    }
}

/// Something that is counted for a whole socket, and sampled by the clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    pub name: String,
    pub socket: u32,
    pub quantity: Quantity,
}

/// Adds one list of counts to another, which grows to fit.
pub fn add_counts(sums: &mut Vec<u64>, counts: impl IntoIterator<Item = u64>) {
    for (index, count) in counts.into_iter().enumerate() {
        match sums.get_mut(index) {
            Some(sum) => *sum = sum.saturating_add(count),
            None => sums.push(count),
        }
    }
}
