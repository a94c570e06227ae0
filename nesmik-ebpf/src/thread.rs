//! What we remember of each measured thread.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use nesmik_common::record::GOROUTINE;
use nesmik_common::state::Stack;

use crate::maps::{FOREIGN_HITS, LOST_EVENTS, REGIONS, SEEDED, SEEDS, THREADS, count, entry, is_on};
use crate::stack;
use crate::task::Task;

/// How many frames entered during the attach can be moved onto a seed.
const MAX_MOVED_FRAMES: u32 = 32;

#[repr(C)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub stack: Stack,
    /// The highest position seen while the thread waits for its seed. Seed frames up to here have ended.
    pub high_water: u64,
    /// Nonzero once the thread has its seed, or will get none.
    pub settled: u64,
}

impl Thread {
    #[inline(always)]
    pub fn create(key: u32, pid: u32, tid: u32) -> Option<&'static mut Self> {
        let thread = Self { pid, tid, stack: stack::empty(tid), high_water: 0, settled: 0 };
        if THREADS.insert(key, &thread, 0).is_err() {
            count(&LOST_EVENTS);
        }
        entry(&THREADS, &key)
    }

    /// The running thread, unless its process is no target.
    #[inline(always)]
    pub fn current() -> Option<&'static mut Self> {
        let key = bpf_get_current_pid_tgid() as u32;
        if let Some(thread) = entry(&THREADS, &key) {
            return Some(thread);
        }
        let task = Task::current();
        let Some(pid) = task.target() else {
            count(&FOREIGN_HITS);
            return None;
        };
        Self::create(key, pid, task.tid())
    }

    /// A goroutine counts as a thread of its own, whichever thread runs it.
    #[inline(always)]
    pub fn goroutine(&self, address: u64) -> Option<&'static mut Self> {
        let key = GOROUTINE | ((address >> 6) as u32 ^ self.pid.wrapping_mul(0x9e37_79b9));
        entry(&THREADS, &key).or_else(|| Self::create(key, self.pid, key))
    }

    #[inline(always)]
    pub fn forget(key: u32) {
        if let Some(thread) = entry(&THREADS, &key) {
            stack::free(thread.stack.id);
            let _ = THREADS.remove(key);
        }
    }

    /// Called at each hit until the thread has settled. Puts the seed's surviving frames beneath those entered since
    /// the probes came.
    #[inline(never)]
    pub fn settle(&mut self, position: u64) {
        // In this order, a seed written in between is not missed.
        let seeded = is_on(&SEEDED);
        let Some(seed) = entry(&SEEDS, &self.tid) else {
            self.high_water = self.high_water.max(position);
            self.settled = u64::from(seeded);
            return;
        };
        stack::pop_through(seed, self.high_water);
        for index in 0..MAX_MOVED_FRAMES {
            if !move_frame(&self.stack, index, seed) {
                break;
            }
        }
        stack::free(self.stack.id);
        self.stack = *seed;
        self.settled = 1;
        let _ = SEEDS.remove(self.tid);
    }
}

#[inline(always)]
fn move_frame(from: &Stack, index: u32, to: &mut Stack) -> bool {
    if index >= from.depth {
        return false;
    }
    let Some(frame) = stack::frame(from, index) else { return false };
    let Some(state) = REGIONS.get(frame.region) else { return false };
    !to.top.admits(state) || stack::push(to, to.top.child(frame.position, frame.region, state))
}
