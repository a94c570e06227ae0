//! Keeps probes after call sites honest: no call comes from an unprobed site, and no site fires much in vain.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use nesmik_common::record::{Notice, Topic};
use nesmik_common::site::{Site, caller_key};
use nesmik_common::state::RegionState;

use crate::hold::hold;
use crate::maps::{CALLERS, REGIONS, element, entry};
use crate::memory::{WIDE_GOLDEN, user};
use crate::rings::{notice, notify, wake};
use crate::thread::Thread;

const REMEMBERED_BITS: u32 = 16;

/// Some call sites that user space knows, each a mix of a thread, a region and a return address.
#[map]
static REMEMBERED: Array<u64> = Array::with_max_entries(1 << REMEMBERED_BITS, 0);

/// Tells user space if the return address at `slot` is new to it, if it has to do the capture, or of an alarm.
#[inline(always)]
pub fn check(
    thread: &Thread,
    region: u32,
    state: &RegionState,
    slot: u64,
    [is_deferred, is_alarm]: [bool; 2],
) -> Option<()> {
    let must_hold = core::hint::black_box(is_deferred | is_alarm);
    let is_watched = state.flags & (RegionState::REPORT_CALLERS | RegionState::HOLD_FOR_CALLERS) != 0;
    if !is_watched && !must_hold {
        return None;
    }
    let address = user::<u64>(slot)?;
    let caller = u64::from(region) << 47 ^ address ^ thread.birth.wrapping_mul(WIDE_GOLDEN);
    let remembered = element(&REMEMBERED, (caller.wrapping_mul(WIDE_GOLDEN) >> (64 - REMEMBERED_BITS)) as u32)?;
    if *remembered == caller && !must_hold {
        return None;
    }
    let key = caller_key(region, address, user(address - 4).unwrap_or(0));
    let is_new = is_watched && entry(&CALLERS, &key).is_none();
    if !is_new && !must_hold {
        *remembered = caller;
        return None;
    }
    let call = notice(Topic::Call, thread.pid, thread.tid);
    let notice = Notice {
        address,
        key: u64::from(is_new) * key,
        region,
        is_deferred: is_deferred.into(),
        is_alarm: is_alarm.into(),
        ..call
    };
    if must_hold || state.flags & RegionState::HOLD_FOR_CALLERS != 0 {
        hold(core::hint::black_box(&notice));
    } else if CALLERS.insert(key, 0, u64::from(BPF_NOEXIST)).is_ok() && !notify(&notice) {
        let _ = CALLERS.remove(key);
    }
    Some(())
}

/// A few hits are chosen by the noise in their time, so that no rhythm of calls can hide from it.
#[inline(always)]
fn is_chosen(topic: Topic, time: u64) -> bool {
    time.wrapping_mul(WIDE_GOLDEN) < u64::MAX / topic.period()
}

#[inline(always)]
pub fn sample_call_site(thread: &Thread, site: Site, has_closed: bool, time: u64) {
    if is_chosen(Topic::Closed, time) {
        let notice = notice(if has_closed { Topic::Closed } else { Topic::Idle }, thread.pid, thread.tid);
        notify(&Notice { region: site.region(), key: site.has(Site::STEPPED).into(), ..notice });
    }
}

/// Of one that is single-stepped, or has fired in vain. Every moment on those counts, so this wakes the collector.
#[inline(always)]
pub fn sample_dear_exit(thread: &Thread, site: Site, time: u64) {
    let region = site.region();
    if is_chosen(Topic::Returned, time)
        && REGIONS.get(region).is_some_and(|state| state.flags & RegionState::REPORT_CALLERS != 0)
    {
        wake(&Notice {
            region,
            key: site.has(Site::STEPPED).into(),
            ..notice(Topic::Returned, thread.pid, thread.tid)
        });
    }
}
