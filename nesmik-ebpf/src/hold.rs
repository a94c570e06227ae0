//! Keeps a thread from running new code until the collector has caught it.
//!
//! Probes cannot be attached while a program spins, as that waits for an RCU grace period. So the spin lasts only
//! until the collector has seized the thread with ptrace; the thread then sleeps, and is freed if the collector dies.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use nesmik_common::record::Notice;
use nesmik_common::state::{DELAY_BYTES, HOLD_PATIENCE_NS};

use crate::maps::{DELAY, HOLDS, LOST_EVENTS, UNATTENDED, WAITING, count, entry, is_on};
use crate::memory::now;

/// Older kernels have no `bpf_loop`, so the wait is a few rounds of a slow helper.
const ROUNDS: usize = 640;
/// Early rounds are short, because the collector usually answers within microseconds.
const DELAY_STEP: usize = DELAY_BYTES / 64;

#[inline(never)]
pub fn hold(notice: &Notice) {
    let waiting = !is_on(&UNATTENDED) && WAITING.insert(notice.tid, 0, 0).is_ok();
    if HOLDS.output::<Notice>(notice, u64::from(BPF_RB_FORCE_WAKEUP)).is_err() {
        count(&LOST_EVENTS);
    } else if waiting && !caught(notice) {
        let _ = UNATTENDED.set(0, 1, 0);
    }
    let _ = WAITING.remove(notice.tid);
}

#[inline(always)]
fn caught(notice: &Notice) -> bool {
    let Some(text) = DELAY.get_ptr_mut(0) else { return false };
    for round in 1..=ROUNDS {
        let bytes = (round * DELAY_STEP).min(DELAY_BYTES);
        // SAFETY: copies the end of a long string onto itself, within the map's value.
        unsafe {
            let tail = text.byte_add(DELAY_BYTES - bytes).cast();
            bpf_probe_read_kernel_str(tail, bytes as u32, tail);
        }
        if entry(&WAITING, &notice.tid).is_none() {
            return true;
        }
        if now() - notice.time > HOLD_PATIENCE_NS {
            break;
        }
    }
    false
}
