//! The layout of the maps that both sides touch.

use bytemuck::{Pod, Zeroable};

pub const MAX_REGIONS: u32 = 1 << 17;
/// Measured frames per stack. Deeper calls are counted but not timed.
pub const MAX_DEPTH: u32 = 2048;
pub const CHUNK_FRAMES: u32 = 16;
pub const MAX_RINGS: u32 = 8;
/// Probed files per process, on kernels without cookies.
pub const MAX_MAPPINGS: usize = 64;
/// How long a thread waits to be caught before it goes on by itself.
pub const HOLD_PATIENCE_NS: u64 = 50_000_000;
pub const DELAY_BYTES: usize = 1 << 20;

/// Constants that user space fills in before loading.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// The inode of the tracer's PID namespace.
    pub pid_namespace: u32,
    /// The number of rings in use, less one. A power of two, less one.
    pub ring_mask: u32,
    pub cookies: u32,
    pub verbose: u32,
    /// Whether any region has [`RegionState::RINGS_ON_EXIT`].
    pub exit_alarms: u32,
    /// Where the threads run that answer holds.
    pub first_catcher_cpu: u32,
    pub last_catcher_cpu: u32,
    pub offsets: KernelOffsets,
    pub counters: crate::counters::Layout,
}

/// Offsets of kernel fields, from BTF.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct KernelOffsets {
    pub task_pid: u32,
    pub task_thread_pid: u32,
    pub task_group_leader: u32,
    pub task_signal: u32,
    pub task_stack: u32,
    pub task_on_cpu: u32,
    pub task_nvcsw: u32,
    pub task_nivcsw: u32,
    pub task_sas_ss_sp: u32,
    pub signal_live: u32,
    pub signal_flags: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inum: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RegionState {
    pub name_hash: u64,
    pub flags: u32,
    /// For a call into a runtime: how often its probes have come back, from 1. A frame from an earlier time may have
    /// ended unseen, and hides no call.
    pub epoch: u32,
    pub capture: crate::capture::Capture,
}

impl RegionState {
    // The families of calls. One call within another of its family does not count.
    pub const MPI: u32 = 1;
    pub const ANNOTATION: u32 = 2;
    const FAMILIES: u32 = 3;
    /// A call into a runtime. If it jumps to another, that is part of it.
    pub const RUNTIME: u32 = 16;
    /// Report each new call site.
    pub const REPORT_CALLERS: u32 = 8;
    /// Only call sites show the end of a call, so hold the thread until a new one is probed.
    pub const HOLD_FOR_CALLERS: u32 = 4;
    /// The level may rise with the entries that its [`Alarm`] names, or with any exit.
    pub const RINGS_ON_ENTRY: u32 = 32;
    pub const RINGS_ON_EXIT: u32 = 64;
    /// The epoch of calls whose probes stay.
    pub const LASTING: u32 = (1 << 24) - 1;
}

/// Ranges of a thread's invocations, first and last.
pub type Alarm = [[u64; 2]; 8];

/// The places in the `SWITCHES` map.
#[derive(Clone, Copy)]
pub enum Switch {
    /// Every probe is in, so no call begins unseen.
    Probed,
    /// Every seed is written.
    Seeded,
    /// Invocations count.
    Started,
    /// Entry probes have been replaced, and for a moment may fire twice.
    Relinked,
    /// An alarm holds its thread.
    Armed,
    /// The time of the last alarm.
    Rung,
    /// Whose new programs are shown to the collector: one more than a user id, 0 for nobody's, or all ones.
    Watched,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub position: u64,
    pub hash: u64,
    pub region: u32,
    pub flags: u32,
}

impl Frame {
    /// Entered at a [`crate::site::Site::HEAD`] and not yet continued. The other flags are its region's, with the
    /// families of the frames around it, and from bit 8 on the epoch.
    pub const HEAD: u32 = 4;

    /// What lies around the outermost frame.
    pub const ROOT: Self = Self { position: u64::MAX, hash: crate::hash::ROOT, region: u32::MAX, flags: 0 };

    #[inline(always)]
    pub fn child(&self, position: u64, region: u32, state: &RegionState) -> Self {
        let hash = crate::hash::extend(self.hash, state.name_hash);
        let families = self.flags & RegionState::FAMILIES & !(u32::from(self.is_stale(state)) * RegionState::MPI);
        let own = state.flags & (RegionState::FAMILIES | RegionState::RUNTIME | RegionState::RINGS_ON_EXIT);
        Self { position, hash, region, flags: families | own | (self.flags >> 8).max(state.epoch) << 8 }
    }

    /// An assignment would become a call of `memmove`, which in eBPF goes byte by byte.
    #[inline(always)]
    pub fn set(&mut self, Self { position, hash, region, flags }: Self) {
        (self.position, self.hash, self.region, self.flags) = (position, hash, region, flags);
    }

    /// Whether the probes for such a call have been out since this frame began.
    #[inline(always)]
    pub fn is_stale(&self, state: &RegionState) -> bool {
        self.flags >> 8 < state.epoch
    }

    /// Whether a call from within this frame counts.
    #[inline(always)]
    pub fn admits(&self, state: &RegionState) -> bool {
        self.flags & state.flags & RegionState::FAMILIES & !(u32::from(self.is_stale(state)) * RegionState::MPI) == 0
    }
}

/// A region stack. The innermost frames are kept here; the others are in the `FRAMES` map, in chunks, so that only deep
/// stacks cost memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stack {
    pub id: u64,
    pub depth: u32,
    /// How many chunks exist.
    pub chunks: u32,
    /// The upper bound of a search for the depth.
    pub most: u32,
    /// Whether `outer` is the frame around `top`. If so, it need not be in the map, and a leaf's call needs no look-up.
    pub has_outer: u32,
    pub top: Frame,
    pub outer: Frame,
}

pub type Chunk = [Frame; CHUNK_FRAMES as usize];

/// A key of two parts: a stack and a chunk of it, a process and a position, a file and an offset.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Pair(pub u64, pub u64);

/// A thread in a hold.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    /// When it stopped spinning to let a catcher have its CPU, or 0.
    pub yielded: u64,
}

impl Wait {
    #[inline(always)]
    pub fn key(notice: &crate::record::Notice) -> Pair {
        Pair(notice.tid.into(), notice.time)
    }
}

/// The key of a site on kernels without cookies.
#[inline(always)]
pub fn site_key(file: u64, role: crate::site::Role, offset: u64) -> Pair {
    Pair(file << 8 | role as u64, offset)
}

/// Where a probed file's code lies in a process. The list ends at an `end` of zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub file: u64,
}

pub type Mappings = [Mapping; MAX_MAPPINGS];
