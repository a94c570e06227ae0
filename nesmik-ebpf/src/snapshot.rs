//! A task iterator that reads the registers of the targets' threads without touching them.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_seq_write};
use nesmik_common::arch::SavedRegisters;
use nesmik_common::record::TaskState;

use crate::counters;
use crate::maps::config;
use crate::memory::kernel;
use crate::task::Task;

/// The kernel's `struct bpf_iter__task`.
#[repr(C)]
struct Context<'a> {
    meta: &'a Meta,
    task: u64,
}

/// The start of the kernel's `struct bpf_iter_meta`.
#[repr(C)]
struct Meta {
    output: *mut core::ffi::c_void,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn tasks(context: *const core::ffi::c_void) -> u32 {
    // SAFETY: the kernel passes this context to task iterators.
    let context = unsafe { &*context.cast::<Context>() };
    if context.task == 0 {
        return 0;
    }
    let task = Task(context.task);
    let Some(pid) = task.target() else { return 0 };

    // SAFETY: `TaskState` is plain integers.
    let mut state: TaskState = unsafe { core::mem::zeroed() };
    (state.pid, state.tid) = (pid, task.tid());
    state.switches =
        kernel::<u64>(task.0, config!(offsets.task_nvcsw)) + kernel::<u64>(task.0, config!(offsets.task_nivcsw));
    let stack: u64 = kernel(task.0, config!(offsets.task_stack));
    for end in SavedRegisters::ENDS {
        let size = size_of::<SavedRegisters>() as u64;
        // SAFETY: the helper checks the source, and the size is the destination's.
        unsafe { bpf_probe_read_kernel((&raw mut state.registers).cast(), size as u32, (stack + end - size) as _) };
        if state.registers.are_from_user_mode() {
            state.resting = u64::from(kernel::<u8>(task.0, config!(offsets.task_on_cpu)) == 0);
            break;
        }
    }
    if counters::are_wanted()
        && let Some(meter) = counters::meter(task.kernel_tid())
    {
        state.reading[..meter.totals.len()].copy_from_slice(&meter.totals);
        counters::read_usage(task, &mut state.reading);
    }
    // SAFETY: the size is that of `state`.
    unsafe { bpf_seq_write(context.meta.output.cast(), (&raw const state).cast(), size_of::<TaskState>() as u32) };
    0
}
