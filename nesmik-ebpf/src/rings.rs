//! Writing to user space. A full ring costs the record, never the thread's time.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use nesmik_common::record::{Kind, Notice, Record, Topic};
use nesmik_common::site::Site;

use crate::maps::{HOLDS, LOST_EVENTS, NOTICES, config, count};
use crate::memory::{cpu, now};
use crate::thread::Thread;

/// User space polls: a wake-up would cost more than the rest of the probe.
const QUIET: u64 = BPF_RB_NO_WAKEUP as u64;

/// That of this CPU, so that threads which run at once seldom share one. The CPUs are scattered by the golden ratio,
/// since ranks often sit on every eighth.
#[inline(always)]
fn own_ring() -> u32 {
    let mask = config!(ring_mask);
    (((cpu().wrapping_mul(0x9e37_79b9) >> 16) * (mask + 1)) >> 16) & mask
}

macro_rules! rings {
    ($($index:literal $name:ident)*) => {
        $(#[map] static $name: RingBuf = RingBuf::with_byte_size(4096, 0);)*

        #[inline(always)]
        pub fn write_bytes<T: ?Sized>(data: &T) {
            let ring = own_ring();
            $(if ring == $index && $name.output::<T>(data, QUIET).is_ok() { return; })*
            count(&LOST_EVENTS);
        }
    };
}
rings!(0 RING0 1 RING1 2 RING2 3 RING3 4 RING4 5 RING5 6 RING6 7 RING7);

#[inline(never)]
pub fn write(record: &Record) {
    write_bytes(record);
}

#[inline(always)]
pub fn record(kind: Kind, time: u64, pid: u32, tid: u32) -> Record {
    Record { time, position: 0, hash: 0, pid, tid, region: 0, kind: kind as u8, flags: 0, length: 0 }
}

#[inline(always)]
pub fn step(thread: &Thread, site: Site, kind: Kind, time: u64, position: u64) -> Record {
    let hash = if thread.settled == 0 { 0 } else { thread.stack.top.hash };
    let flags = u8::from(site.has(Site::STEPPED)) * Record::STEPPED;
    Record { position, region: site.region(), hash, flags, ..record(kind, time, thread.pid, thread.tid) }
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
