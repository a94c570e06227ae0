//! Keeps a thread from running new code until the collector has caught it.
//!
//! Probes cannot be attached while a program spins, as that waits for an RCU grace period. So the spin lasts only
//! until the collector has seized the thread with ptrace; the thread then sleeps, and is freed if the collector dies.
//!
//! A kernel that does not preempt keeps a catcher from running while its CPU spins. So on a catcher's CPU a thread
//! soon yields: it leaves the program, and the catcher takes the CPU before the thread is back in its own code.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use nesmik_common::record::Notice;
use nesmik_common::state::{DELAY_BYTES, HOLD_PATIENCE_NS, Wait};

use crate::maps::{DELAY, HOLDS, LOST_EVENTS, UNANSWERED, WAITING, config, count, entry};
use crate::memory::{cpu, now};

/// Older kernels have no `bpf_loop`, so the wait is a few rounds of a slow helper.
const ROUNDS: usize = 128;
/// Early rounds are short, because the collector usually answers within microseconds.
const DELAY_STEP: usize = DELAY_BYTES / 64;
const YIELD_AFTER_NS: u64 = 2_000_000;

#[inline(never)]
pub fn hold(notice: &Notice) {
    let key = Wait::key(notice);
    let is_waiting = is_attended(notice.time) && WAITING.insert(key, Wait { yielded: 0 }, 0).is_ok();
    if HOLDS.output::<Notice>(notice, u64::from(BPF_RB_FORCE_WAKEUP)).is_err() {
        count(&LOST_EVENTS);
    } else if is_waiting && wait(notice) {
        return;
    }
    let _ = WAITING.remove(key);
}

/// Threads stop waiting for a collector that has stopped answering.
#[inline(always)]
fn is_attended(time: u64) -> bool {
    match UNANSWERED.get(0) {
        Some(&since) if since != 0 => time < since + HOLD_PATIENCE_NS,
        _ => UNANSWERED.set(0, time, 0).is_ok(),
    }
}

/// Returns whether the thread is caught, or about to be.
#[inline(always)]
fn wait(notice: &Notice) -> bool {
    let Some(text) = DELAY.get_ptr_mut(0) else { return false };
    let cpu = cpu();
    let yields = cpu == config!(first_catcher_cpu) || cpu == config!(last_catcher_cpu);
    for round in 1..=ROUNDS {
        let bytes = (round * DELAY_STEP).min(DELAY_BYTES);
        // SAFETY: copies the end of a long string onto itself, within the map's value.
        unsafe {
            let tail = text.byte_add(DELAY_BYTES - bytes).cast();
            bpf_probe_read_kernel_str(tail, bytes as u32, tail);
        }
        let Some(wait) = entry(&WAITING, &Wait::key(notice)) else { return true };
        let time = now();
        if time - notice.time > if yields { YIELD_AFTER_NS } else { HOLD_PATIENCE_NS } {
            wait.yielded = time;
            return yields;
        }
    }
    false
}
