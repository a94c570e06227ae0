//! Follows the targets through fork, exec and exit.
//!
//! The kernel skips a program that is already running on the same CPU, so the holds are programs of their own, and
//! the bookkeeping is never skipped because of one.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_get_current_uid_gid};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use nesmik_common::record::{Kind, Notice, Record, Topic};
use nesmik_common::state::Switch;

use crate::hold::hold;
use crate::journal::{record, write};
use crate::maps::{LOST_EVENTS, MAPPINGS, METERS, PROCESSES, SEEDS, config, count, entry, switch};
use crate::memory::now;
use crate::rings::{notice, notify, wake};
use crate::task::Task;
use crate::thread::Thread;
use crate::{counters, stack};

/// The new process of a `sched_process_fork`, unless it is a thread.
#[inline(always)]
fn forked(context: &RawTracePointContext) -> Option<Task> {
    let child = Task(context.arg(1));
    (child.leader().0 == child.0).then_some(child)
}

#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> u32 {
    let parent = Task::current();
    let (Some(child), Some(pid)) = (forked(&context), parent.target()) else { return 0 };
    let (child_pid, time) = (child.tid(), now());
    if config!(verbose) != 0 {
        debug!(&context, "process {} starts {}", pid, child_pid);
    }
    if PROCESSES.insert(child_pid, time, 0).is_err() {
        count(&LOST_EVENTS);
    }
    if let Some(mappings) = entry(&MAPPINGS, &pid) {
        let _ = MAPPINGS.insert(child_pid, &*mappings, 0);
    }
    Thread::forget(child.kernel_tid());
    if let Some(from) = Thread::find(bpf_get_current_pid_tgid() as u32)
        && let Some(to) = Thread::create(child.kernel_tid(), child_pid, child_pid)
    {
        stack::copy(&from.stack, &mut to.stack);
    }
    write(&Record { position: u64::from(child_pid), ..record(Kind::Fork, time, pid, parent.tid()) });
    0
}

/// The parent waits here, before the child has ever run, until the child is caught.
#[raw_tracepoint]
fn hold_fork(context: RawTracePointContext) -> u32 {
    if let Some(pid) = forked(&context).and_then(Task::target) {
        hold(&Notice { address: Task::current().leader().tid().into(), ..notice(Topic::Fork, pid, pid) });
    }
    0
}

#[raw_tracepoint]
fn on_exec(context: RawTracePointContext) -> u32 {
    let Some(pid) = Task::current().target() else { return 0 };
    if config!(verbose) != 0 {
        debug!(&context, "process {} runs a new program", pid);
    }
    // A thread that calls exec takes over the main thread's id.
    Thread::forget(context.arg(1));
    let _ = METERS.remove(context.arg::<u32>(1));
    let time = now();
    let _ = SEEDS.remove(pid);
    let _ = MAPPINGS.remove(pid);
    let _ = PROCESSES.insert(pid, time, 0);
    write(&record(Kind::Exec, time, pid, pid));
    counters::write(pid, pid, time);
    0
}

#[raw_tracepoint]
fn hold_exec(_: RawTracePointContext) -> u32 {
    let (task, user) = (Task::current(), bpf_get_current_uid_gid() & u64::from(u32::MAX));
    let watched = switch(Switch::Watched);
    let is_watched = watched == u64::MAX || watched == user + 1;
    let (topic, pid) = task
        .target()
        .map_or_else(|| (Topic::Stranger, if is_watched { task.tid() } else { 0 }), |pid| (Topic::Exec, pid));
    if pid != 0 {
        hold(&notice(topic, pid, pid));
    }
    0
}

#[raw_tracepoint]
fn on_exit(context: RawTracePointContext) -> u32 {
    let key = bpf_get_current_pid_tgid() as u32;
    Thread::forget(key);
    let task = Task::current();
    let Some(pid) = task.target() else {
        let _ = METERS.remove(key);
        return 0;
    };
    let (tid, time) = (task.tid(), now());
    counters::write(pid, tid, time);
    let _ = METERS.remove(key);
    let _ = SEEDS.remove(tid);
    write(&record(Kind::ThreadExit, time, pid, tid));
    if task.process_is_over() && PROCESSES.remove(pid).is_ok() {
        if config!(verbose) != 0 {
            debug!(&context, "process {} ends", pid);
        }
        let _ = MAPPINGS.remove(pid);
        write(&record(Kind::ProcessExit, now(), pid, tid));
        notify(&notice(Topic::ProcessExit, pid, tid));
    } else if tid == pid && !task.process_is_ending() {
        // Until the collector has anchored the process's probes, another tracer that leaves takes them along.
        wake(&notice(Topic::MainThreadExit, pid, tid));
    }
    0
}
