//! While nothing is measured, probes are out. An alarm holds the thread that is about to need them.

use nesmik_common::state::{Pair, Switch};

use crate::maps::{ALARMS, INVOCATIONS, SWITCHES, entry, switch};
use crate::thread::Thread;

/// Returns whether the thread is to be held. User space arms first and then reads the time, so one of us sees the other.
#[inline(always)]
pub fn ring(time: u64) -> bool {
    let _ = SWITCHES.set(Switch::Rung as u32, time, 0);
    switch(Switch::Armed) != 0
}

/// Counts an invocation, and rings if the region's alarm names it. What finds no room in a map always rings.
#[inline(never)]
pub fn on_entry(thread: &Thread, region: u32, time: u64) -> bool {
    let key = Pair(thread.birth, region.into());
    let number = entry(&INVOCATIONS, &key).map_or(0, |count| *count) + switch(Switch::Started);
    let Some(ranges) = entry(&ALARMS, &region).filter(|_| INVOCATIONS.insert(key, number, 0).is_ok()) else {
        return ring(time);
    };
    // Numbers are far below the sign bit, and this spares the verifier a branch for each range.
    let outside = ranges
        .iter()
        .fold(u64::MAX, |outside, [first, last]| outside & (number.wrapping_sub(*first) | last.wrapping_sub(number)));
    outside as i64 >= 0 && ring(time)
}
