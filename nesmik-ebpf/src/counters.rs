//! Reads a thread's counters. Without any, the verifier drops all of this.

use core::mem::{MaybeUninit, offset_of};

use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, bpf_perf_event_value};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_perf_event_read_value;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{PerCpuArray, PerfEventArray};
use aya_ebpf::programs::RawTracePointContext;
use nesmik_common::counters::{MAX_EVENTS, MAX_FIELDS, MAX_VALUES, Meter, Values};
use nesmik_common::record::{Kind, Record};
use nesmik_common::state::Config;

use crate::journal::{record, write_long};
use crate::maps::{BLANK_METER, METERS, config, config_at, entry};
use crate::memory::kernel;
use crate::task::Task;

/// A CPU's events as of its last context switch. They are kept by CPU, and not by thread, because some kernels do not
/// report every switch: a thread that comes unseen then gets only what the task before it has counted.
#[repr(C)]
struct Turn {
    start: [u64; MAX_EVENTS],
    has_failed: u64,
}

#[map]
static TURNS: PerCpuArray<Turn> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn turn() -> Option<&'static mut Turn> {
    // SAFETY: the value is this CPU's own, and a program stays on its CPU.
    TURNS.get_ptr_mut(0).map(|turn| unsafe { &mut *turn })
}

#[inline(always)]
pub fn are_wanted() -> bool {
    config!(counters.values) != 0
}

/// `key` is the thread's id in the initial namespace.
#[inline(always)]
pub fn meter(key: u32) -> Option<&'static mut Meter> {
    entry(&METERS, &key).or_else(|| {
        METERS.insert(key, BLANK_METER.get(0)?, 0).ok()?;
        entry(&METERS, &key)
    })
}

macro_rules! events {
    ($($index:literal $name:ident)*) => {
        $(#[map] static $name: PerfEventArray<u32> = PerfEventArray::new(0);)*

        /// Passes on what this CPU has counted of each event.
        #[inline(always)]
        fn for_events(turn: &mut Turn, mut take: impl FnMut(&mut Turn, usize, u64)) {
            $(if $index >= config!(counters.events) { return; }
            let count = read_event(&$name, &mut turn.has_failed);
            take(turn, $index, count);)*
        }
    };
}
events!(0 EVENT0 1 EVENT1 2 EVENT2 3 EVENT3 4 EVENT4 5 EVENT5 6 EVENT6 7 EVENT7 8 EVENT8 9 EVENT9 10 EVENT10 11 EVENT11);

/// A failure is noted without a branch, which the verifier would follow for each event.
#[inline(always)]
fn read_event(events: &PerfEventArray<u32>, has_failed: &mut u64) -> u64 {
    let mut value = MaybeUninit::<bpf_perf_event_value>::uninit();
    let (map, size) = (core::ptr::from_ref(events).cast_mut().cast(), size_of_val(&value) as u32);
    // SAFETY: the map is an array of perf events, and the helper fills all of `value`, also if it fails.
    unsafe {
        *has_failed |= bpf_perf_event_read_value(map, BPF_F_CURRENT_CPU, value.as_mut_ptr(), size) as u64;
        value.assume_init().counter
    }
}

#[raw_tracepoint]
fn on_switch(_: RawTracePointContext) -> u32 {
    let Some(turn) = turn() else { return 0 };
    match entry(&METERS, &(bpf_get_current_pid_tgid() as u32)) {
        Some(meter) => {
            for_events(turn, |turn, index, count| {
                meter.totals[index] += count.wrapping_sub(core::mem::replace(&mut turn.start[index], count));
            });
            meter.turns += 1;
            meter.has_failed |= turn.has_failed;
        }
        None => for_events(turn, |turn, index, count| turn.start[index] = count),
    }
    0
}

/// Fills in what follows the events.
#[inline(always)]
pub fn read_usage(task: Task, values: &mut Values) {
    let mut next = config!(counters.events) as usize;
    for index in 0..MAX_FIELDS {
        let offset = config_at(offset_of!(Config, counters.fields) + 4 * index);
        if offset == 0 {
            break;
        }
        values[next.min(MAX_VALUES - 1)] = kernel(task.0, offset);
        next += 1;
    }
    if config!(counters.peak.task_mm) != 0 {
        let memory: u64 = kernel(task.0, config!(counters.peak.task_mm));
        let pages =
            |kind: usize| kernel::<i64>(memory, config_at(offset_of!(Config, counters.peak.mm_resident) + 4 * kind));
        let earlier: i64 = kernel(kernel(task.0, config!(offsets.task_signal)), config!(counters.peak.signal_maxrss));
        let peak = earlier.max(kernel(memory, config!(counters.peak.mm_hiwater_rss)));
        values[next.min(MAX_VALUES - 1)] = peak.max(pages(0) + pages(1) + pages(2)) as u64;
    }
}

/// Writes the running thread's reading, ahead of its record with the same time.
#[inline(always)]
pub fn write(pid: u32, tid: u32, time: u64) {
    if are_wanted() {
        write_reading(pid, tid, time);
    }
}

#[inline(never)]
fn write_reading(pid: u32, tid: u32, time: u64) -> bool {
    let (Some(meter), Some(turn)) = (meter(bpf_get_current_pid_tgid() as u32), turn()) else { return false };
    let turns = core::hint::black_box(&mut *meter).turns;
    for_events(turn, |turn, index, count| {
        meter.values[index] = meter.totals[index] + count.wrapping_sub(turn.start[index]);
    });
    // A thread that was preempted just now has mixed two turns. Its next reading makes up for this one.
    if core::hint::black_box(&mut *meter).turns != turns {
        return false;
    }
    read_usage(Task::current(), &mut meter.values);
    let bytes = 8 * (config!(counters.values) as usize).min(MAX_VALUES);
    let flags = u8::from(meter.has_failed | turn.has_failed != 0) * Record::UNREAD;
    meter.record = Record { length: bytes as u16, flags, ..record(Kind::Reading, time, pid, tid) };
    let start = (&raw const *meter).cast::<u8>().wrapping_add(offset_of!(Meter, record));
    // SAFETY: the values follow the record.
    unsafe { write_long(start.cast(), bytes) };
    true
}
