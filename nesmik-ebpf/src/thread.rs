//! What we remember of each measured thread.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use nesmik_common::record::GOROUTINE;
use nesmik_common::site::Site;
use nesmik_common::state::{Stack, Switch};

use crate::maps::{FOREIGN_HITS, LOST_EVENTS, SCRATCH, SEEDS, THREADS, count, entry, switch};
use crate::stack;
use crate::task::Task;

#[repr(C)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub stack: Stack,
    /// Tells it from an earlier thread with its id.
    pub birth: u64,
    /// The highest position seen since all probes are in, until the seed comes. Seed frames up to here have ended.
    pub high_water: u64,
    /// Nonzero once the thread has its seed, or will get none.
    pub settled: u64,
    /// The position of the call whose results are to be captured, or 0.
    pub awaited: u64,
    /// The last entry's address, if that was not on the signal stack.
    pub plain: u64,
    /// The last entry that was also an exit.
    pub thunk: Site,
    /// Some call sites that user space knows, each a region and a return address.
    pub callers: [u64; 8],
}

impl Thread {
    /// In a frame of its own, because all frames of a call chain share 512 bytes.
    #[inline(never)]
    pub fn create(key: u32, pid: u32, tid: u32) -> Option<&'static mut Self> {
        let stack = stack::empty(tid);
        let thread = Self {
            pid,
            tid,
            stack,
            birth: stack.id,
            high_water: 0,
            settled: 0,
            awaited: 0,
            plain: 0,
            thunk: Site::INERT,
            callers: [0; 8],
        };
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
            let _ = SCRATCH.remove(thread.tid);
            let _ = THREADS.remove(key);
        }
    }

    /// Called at each hit until the thread has settled. It takes its seed once the frames that it has entered since
    /// the probes came are over; user space joins the two sooner.
    #[inline(never)]
    pub fn settle(&mut self, position: u64) {
        // In this order, a seed written in between is not missed.
        let seeded = switch(Switch::Seeded);
        match entry(&SEEDS, &self.tid) {
            Some(seed) if self.stack.depth == 0 => {
                stack::pop_through(seed, self.high_water);
                stack::free(self.stack.id);
                self.stack = *seed;
                self.settled = 1;
                let _ = SEEDS.remove(self.tid);
            }
            Some(_) => {}
            None => self.settled = seeded,
        }
        self.high_water = self.high_water.max(position) * switch(Switch::Probed);
    }
}
