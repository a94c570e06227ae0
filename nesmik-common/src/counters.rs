//! A thread's counters, as the probes read them.
//!
//! A *reading* is a list of running totals: the perf events, then the fields of the kernel's task, then the process's
//! peak of resident pages. Perf events count per CPU, and each context switch books them on the thread that has run.

use bytemuck::{Pod, Zeroable};

use crate::record::Record;

pub const MAX_EVENTS: usize = 12;
pub const MAX_FIELDS: usize = 7;
pub const MAX_VALUES: usize = MAX_EVENTS + MAX_FIELDS + 1;

pub type Values = [u64; MAX_VALUES];

/// What a reading has.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// How many values in all.
    pub values: u32,
    pub events: u32,
    /// Offsets in `task_struct`, up to the first 0.
    pub fields: [u32; MAX_FIELDS],
    /// All 0 unless the peak is wanted.
    pub peak: PeakOffsets,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PeakOffsets {
    pub task_mm: u32,
    pub signal_maxrss: u32,
    pub mm_hiwater_rss: u32,
    /// Of file, anonymous and shared pages.
    pub mm_resident: [u32; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Meter {
    /// What the thread had counted when it last left a CPU.
    pub totals: [u64; MAX_EVENTS],
    /// How often it has left one.
    pub turns: u64,
    pub has_failed: u64,
    // These two are written as one.
    pub record: Record,
    pub values: Values,
}
