//! What the eBPF programs write into the rings. Process and thread ids are those of the tracer's PID namespace.

use bytemuck::{Pod, Zeroable};

wire_enum! {
    pub enum Kind {
        /// Frames at or below `position` are over, and a frame of `region` begins there.
        Enter,
        /// Frames at or below `position` have returned.
        Leave,
        /// As `Leave`, of a call and of its caller.
        LeaveBoth,
        /// As `Leave`, but the call goes on unseen.
        LeaveEarly,
        /// Frames at or below `position` were left by an exception or a long jump.
        Unwind,
        /// A call of `region` for which the stack had no room.
        TooDeep,
        /// The thread's frames are set aside under the key `position`.
        Suspend,
        /// The frames set aside under `position` replace the thread's.
        Resume,
        /// The thread has started the process whose id is `position`.
        Fork,
        Exec,
        ThreadExit,
        ProcessExit,
        /// The start of a capture that is too long for the thread's next record.
        Pieces,
        /// The thread's [`crate::counters`], which follow.
        Reading,
        /// A hit that has changed nothing, and only costs time.
        Idle,
        /// Records of the CPU `region` follow, which has had `position` bytes of them before.
        Page,
    }
}

/// One step of a measured thread.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    pub position: u64,
    /// The hash of the call path after this step, or 0 while the start of the path is unknown.
    pub hash: u64,
    pub pid: u32,
    /// A goroutine has an id of its own, with [`GOROUTINE`] set.
    pub tid: u32,
    pub region: u32,
    pub kind: u8,
    pub flags: u8,
    /// Of the [`crate::capture`] pieces that follow.
    pub length: u16,
}

impl Record {
    /// The probed instruction is single-stepped.
    pub const STEPPED: u8 = 1;
    /// The collector will send the capture.
    pub const DEFERRED: u8 = 2;
    /// The hardware has had no room for an event.
    pub const UNREAD: u8 = 4;

    /// The record that `bytes` begin with, and all that follows it.
    #[inline]
    pub fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        bytes.split_at_checked(size_of::<Self>()).map(|(head, rest)| (bytemuck::pod_read_unaligned(head), rest))
    }
}

pub const GOROUTINE: u32 = 1 << 31;

wire_enum! {
    pub enum Topic {
        /// The process whose id is `address` has started this one.
        Fork,
        Exec,
        Load,
        /// A process that is no target runs a new program, and may be one that we watch for.
        Stranger,
        /// `region` was called, returning to `address`: from a call site not seen before if there is a `key`, or in
        /// a way that only the collector can capture.
        Call,
        /// A call has ended that may have kept the level low.
        Return,
        /// A thread has written much since it last said so.
        Flood,
        ProcessExit,
        /// The main thread has left a process that goes on.
        MainThreadExit,
        /// A sample of the dear hits on the exits of a function that has yet to look for its callers.
        Returned,
        /// A sample of the hits after call sites that ended a frame.
        Closed,
        /// A sample of the hits after call sites that ended none.
        Idle,
    }
}

impl Topic {
    /// One hit in this many is sampled.
    #[inline(always)]
    pub const fn period(self) -> u64 {
        if matches!(self, Self::Returned) { 64 } else { 256 }
    }
}

/// Something that may change where probes belong.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Notice {
    pub time: u64,
    pub address: u64,
    /// The call site's [`crate::site::caller_key`]. In a sample, whether the hit was single-stepped.
    pub key: u64,
    pub pid: u32,
    /// The thread to hold.
    pub tid: u32,
    pub region: u32,
    pub topic: u8,
    /// See [`Record::DEFERRED`].
    pub is_deferred: u8,
    /// The thread needs the probes that are out.
    pub is_alarm: u8,
    pub padding: u8,
}

/// A thread of a target as the task iterator finds it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TaskState {
    pub pid: u32,
    pub tid: u32,
    /// Context switches so far: while this stands still off the CPU, so does the stack.
    pub switches: u64,
    /// Whether `registers` are current. Those of a thread on a CPU are not.
    pub resting: u64,
    pub registers: crate::arch::SavedRegisters,
    /// Its perf events are as they were when it last left a CPU.
    pub reading: crate::counters::Values,
}
