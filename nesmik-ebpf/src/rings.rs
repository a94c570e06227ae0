//! The rings to user space: for pages of records, and for notices.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use nesmik_common::record::{Notice, Topic};

use crate::maps::{HOLDS, NOTICES, config};
use crate::memory::{GOLDEN, cpu, now};

/// User space polls: a wake-up would cost more than the rest of the probe.
const QUIET: u64 = BPF_RB_NO_WAKEUP as u64;

/// That of this CPU, so that threads which run at once seldom share one. The CPUs are scattered by the golden ratio,
/// since ranks often sit on every eighth.
#[inline(always)]
fn own_ring() -> u32 {
    let mask = config!(ring_mask);
    (((cpu().wrapping_mul(GOLDEN) >> 16) * (mask + 1)) >> 16) & mask
}

macro_rules! rings {
    ($($index:literal $name:ident)*) => {
        $(#[map] static $name: RingBuf = RingBuf::with_byte_size(4096, 0);)*

        /// Returns whether there was room.
        #[inline(never)]
        pub fn output_page(bytes: &[u8]) -> bool {
            let ring = own_ring();
            $(if ring == $index { return $name.output::<[u8]>(bytes, QUIET).is_ok(); })*
            false
        }
    };
}
rings!(0 RING0 1 RING1 2 RING2 3 RING3 4 RING4 5 RING5 6 RING6 7 RING7);

/// Returns whether there was room. Such records are so rare that one ring does for all.
#[inline(always)]
pub fn output_record(bytes: &[u8]) -> bool {
    RING0.output::<[u8]>(bytes, QUIET).is_ok()
}

#[inline(always)]
pub fn notice(topic: Topic, pid: u32, tid: u32) -> Notice {
    Notice {
        time: now(),
        address: 0,
        key: 0,
        pid,
        tid,
        region: 0,
        topic: topic as u8,
        is_deferred: 0,
        is_alarm: 0,
        padding: 0,
    }
}

/// Returns whether there was room.
#[inline(always)]
pub fn notify(notice: &Notice) -> bool {
    NOTICES.output::<Notice>(notice, QUIET).is_ok()
}

/// The collector sees it at once, and the thread does not wait for that.
#[inline(always)]
pub fn wake(notice: &Notice) {
    let _ = HOLDS.output::<Notice>(notice, 0);
}
