//! The kernel's view of a thread.

use aya_ebpf::helpers::bpf_get_current_task;

use crate::maps::{PROCESSES, config, entry};
use crate::memory::kernel;

/// How deeply the tracer's own PID namespace may be nested.
const MAX_NAMESPACE_LEVEL: u32 = 8;
/// The size of `struct upid`: a number and its namespace.
const UPID_BYTES: u32 = 16;

/// The address of a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task() })
    }

    /// The thread id in the tracer's PID namespace, or 0 if it has none there.
    #[inline(never)]
    pub fn tid(self) -> u32 {
        let pid: u64 = kernel(self.0, config!(offsets.task_thread_pid));
        let levels: u32 = kernel(pid, config!(offsets.pid_level));
        for level in 0..MAX_NAMESPACE_LEVEL {
            if level > levels {
                break;
            }
            let [number, namespace]: [u64; 2] = kernel(pid, config!(offsets.pid_numbers) + level * UPID_BYTES);
            if kernel::<u32>(namespace, config!(offsets.pid_namespace_inum)) == config!(pid_namespace) {
                return number as u32;
            }
        }
        0
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(kernel(self.0, config!(offsets.task_group_leader)))
    }

    /// The process id, if the process is a target.
    #[inline(always)]
    pub fn target(self) -> Option<u32> {
        let pid = self.leader().tid();
        entry(&PROCESSES, &pid).map(|_| pid)
    }

    /// The thread id in the initial namespace.
    #[inline(always)]
    pub fn kernel_tid(self) -> u32 {
        kernel(self.0, config!(offsets.task_pid))
    }

    /// Whether every thread of the process has begun to exit.
    #[inline(always)]
    pub fn process_is_over(self) -> bool {
        kernel::<u32>(kernel(self.0, config!(offsets.task_signal)), config!(offsets.signal_live)) == 0
    }

    /// Whether the process has been told to exit as a whole.
    #[inline(always)]
    pub fn process_is_ending(self) -> bool {
        const SIGNAL_GROUP_EXIT: u32 = 4;
        kernel::<u32>(kernel(self.0, config!(offsets.task_signal)), config!(offsets.signal_flags)) & SIGNAL_GROUP_EXIT
            != 0
    }

    /// Turns an address on the signal stack into its offset there. That lies below every real address, so a handler's
    /// frames nest within the interrupted ones wherever its stack is.
    #[inline(always)]
    pub fn position(self, address: u64) -> u64 {
        let [start, size]: [u64; 2] = kernel(self.0, config!(offsets.task_sas_ss_sp));
        let offset = address.wrapping_sub(start);
        if offset < size { offset } else { address }
    }
}
