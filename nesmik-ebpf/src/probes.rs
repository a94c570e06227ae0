//! The uprobe programs, one per role.

use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use nesmik_common::record::{Kind, Notice, Topic};
use nesmik_common::site::{Action, Role, Site};
use nesmik_common::state::{Frame, Pair, RegionState, Switch};

use crate::hold::hold;
use crate::journal::{step, write, write_inline};
use crate::maps::{LOST_EVENTS, REGIONS, SUSPENDED, config, count, entry, switch};
use crate::memory::{now, user};
use crate::rings::notice;
use crate::sites::{Hit, is_taken};
use crate::thread::Thread;
use crate::{alarms, callers, capture, counters, stack};

/// `_r_debug.r_state` when no library is half loaded.
const RT_CONSISTENT: u32 = 0;

#[uprobe]
fn enter(context: ProbeContext) -> u32 {
    Hit::of(&context, Role::Enter).and_then(on_enter);
    0
}

#[uprobe]
fn leave(context: ProbeContext) -> u32 {
    if let Some(hit) = Hit::of(&context, Role::Leave) {
        on_leave(hit);
    }
    0
}

#[uprobe]
fn runtime(context: ProbeContext) -> u32 {
    if let Some(hit) = Hit::of(&context, Role::Runtime) {
        on_runtime(hit);
    }
    0
}

#[inline(always)]
fn on_enter(hit: Hit) -> Option<()> {
    let Hit { site, thread, position, address, registers } = hit;
    let region = site.region();
    let state = REGIONS.get(region)?;
    // It leaves no frame by which to know a second firing. But of two probes on one instruction, the newer fires first.
    if site.has(Site::LEAVES) {
        if thread.thunk.replaces(site) {
            return None;
        }
        thread.thunk = site;
    }
    if thread.settled == 0 {
        thread.settle(position);
    }

    let top = &mut thread.stack.top;
    let (is_here, is_current) = (top.position == position, !top.is_stale(state));
    let same_call = top.region == region
        && is_current
        && (is_here && (site.has(Site::LOOPS) || switch(Switch::Relinked) != 0)
            || site.has(Site::CONTINUATION) && top.flags & Frame::HEAD != 0);
    let head = u32::from(site.has(Site::HEAD)) * Frame::HEAD;
    if same_call {
        top.flags = top.flags & !Frame::HEAD | head;
        write_idle(thread, site);
    } else if is_here && is_current && top.region != region && top.flags & state.flags & RegionState::RUNTIME != 0 {
        return write_idle(thread, site);
    } else {
        stack::pop_through(&mut thread.stack, position);
        if !thread.stack.top.admits(state) {
            return write_idle(thread, site);
        }
        let mut frame = thread.stack.top.child(position, region, state);
        frame.flags |= head;
        let kind = if stack::push(&mut thread.stack, frame) { Kind::Enter } else { Kind::TooDeep };
        let record = step(thread, site, kind, now(), position);
        counters::write(thread.pid, thread.tid, record.time);
        // An outlined function's position is odd.
        let slot = address & !1;
        let mut is_whole = true;
        if state.capture.arguments == 0 {
            write_inline(&record);
        } else {
            is_whole = capture::on_entry(&record, &state.capture, registers, slot, site.abi());
            if state.capture.on_exit[0].argument != 0 {
                thread.awaited = position;
            }
        }
        let is_alarm = state.flags & RegionState::RINGS_ON_ENTRY != 0 && alarms::on_entry(thread, region, record.time);
        callers::check(thread, region, state, slot, core::hint::black_box([!is_whole, is_alarm]));
    }
    let site = core::hint::black_box(site);
    if site.has(Site::LEAVES) && is_taken(site, registers) && end_frames(thread, position) {
        write_now(thread, site, Kind::Leave, position);
    }
    Some(())
}

#[inline(never)]
fn write_now(thread: &Thread, site: Site, kind: Kind, position: u64) {
    write(&step(thread, site, kind, now(), position));
}

#[inline(always)]
fn write_idle(thread: &Thread, site: Site) -> Option<()> {
    write_now(thread, site, Kind::Idle, 0);
    None
}

#[inline(always)]
fn on_leave(hit: Hit) {
    let time = now();
    let after_call = hit.site.is(Action::AfterCall);
    let ends_own_frame = !after_call && is_taken(hit.site, hit.registers);
    let Hit { site, thread, position, registers, .. } = hit;
    let position = position - u64::from(!ends_own_frame);
    if thread.settled == 0 {
        thread.settle(position);
    }
    let kind = match (site.has(Site::EARLY), site.has(Site::AFTER_CALL)) {
        (true, _) => Kind::LeaveEarly,
        (_, true) => Kind::LeaveBoth,
        _ => Kind::Leave,
    };
    let is_awaited = thread.stack.top.position == thread.awaited && kind != Kind::LeaveEarly;
    let rings = config!(exit_alarms) != 0 && thread.stack.top.flags & RegionState::RINGS_ON_EXIT != 0;
    let ended = end_frames(thread, position);
    if ended {
        counters::write(thread.pid, thread.tid, time);
    }
    // Also if no frame has ended: user space knows of calls that began while their probes were out.
    let record = step(thread, site, kind, time, position);
    if ended && is_awaited {
        capture::on_exit(&record, registers.result())
    } else {
        write_inline(&record)
    }
    if ended && rings && alarms::ring(time) {
        hold(&Notice { is_alarm: 1, ..notice(Topic::Return, thread.pid, thread.tid) });
    }
    if after_call {
        callers::sample_call_site(thread, site, ended, time);
    } else if site.is(Action::Return) && (site.has(Site::STEPPED) || !ends_own_frame) {
        callers::sample_dear_exit(thread, site, time);
    }
}

#[inline(always)]
fn on_runtime(Hit { site, thread, position, address, registers }: Hit) {
    if site.is(Action::Load) {
        let state = user(registers.ip.wrapping_add_signed(site.offset()));
        if site.offset() == 0 || state.is_none_or(|state: u32| state == RT_CONSISTENT) {
            hold(&notice(Topic::Load, thread.pid, thread.tid));
        }
        return;
    }
    if thread.settled == 0 {
        thread.settle(position - 1);
    }
    let key = Pair(u64::from(thread.pid), address);
    if site.is(Action::Suspend) {
        if thread.stack.depth > 0 {
            if SUSPENDED.insert(key, thread.stack, 0).is_err() {
                count(&LOST_EVENTS);
            }
            thread.stack = stack::empty(thread.tid);
            thread.awaited = 0;
            write_step(thread, site, Kind::Suspend, address);
        }
    } else if site.is(Action::Resume)
        && let Some(suspended) = entry(&SUSPENDED, &key)
    {
        stack::free(thread.stack.id);
        thread.stack = *suspended;
        let _ = SUSPENDED.remove(key);
        write_step(thread, site, Kind::Resume, address);
    } else if end_frames(thread, position - 1) {
        write_step(thread, site, Kind::Unwind, position - 1);
    }
}

#[inline(always)]
fn write_step(thread: &Thread, site: Site, kind: Kind, position: u64) {
    let time = now();
    counters::write(thread.pid, thread.tid, time);
    write(&step(thread, site, kind, time, position));
}

/// Returns whether any frame may have ended. Until the thread has its seed, there are frames that we do not know.
#[inline(always)]
fn end_frames(thread: &mut Thread, position: u64) -> bool {
    if thread.awaited <= position {
        thread.awaited = 0;
    }
    stack::pop_through(&mut thread.stack, position) || thread.settled == 0
}
