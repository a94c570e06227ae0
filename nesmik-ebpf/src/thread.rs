//! What we remember of each measured thread.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use nesmik_common::record::GOROUTINE;
use nesmik_common::site::Site;
use nesmik_common::state::{Stack, Switch};

use crate::maps::{FOREIGN_HITS, LOST_EVENTS, SCRATCH, SEEDS, count, element, entry, switch};
use crate::memory::{GOLDEN, add, publish};
use crate::stack;
use crate::task::Task;

const PLACES: u32 = 1 << 15;
const TRIES: u32 = 32;

/// A hash table of our own, in which a thread's first try needs no helper.
#[map]
static THREADS: Array<Thread> = Array::with_max_entries(PLACES, 0);

#[repr(C, align(64))]
pub struct Thread {
    /// The kernel's own thread id, or a goroutine's. 0 in a place that is free.
    key: u64,
    pub pid: u32,
    pub tid: u32,
    /// Nonzero once the thread has its seed, or will get none.
    pub settled: u64,
    /// The position of the call whose results are to be captured, or 0.
    pub awaited: u64,
    /// The last entry's address, if that was not on the signal stack.
    pub plain: u64,
    pub stack: Stack,
    /// The last entry that was also an exit.
    pub thunk: Site,
    /// Tells it from an earlier thread with its id.
    pub birth: u64,
    /// The highest position seen since all probes are in, until the seed comes. Seed frames up to here have ended.
    pub high_water: u64,
    /// How many have asked for this place, and not given it back. Who finds itself alone has got it.
    claims: u64,
    /// Whether anyone ever has. If not, nobody has gone on to a further try.
    was_claimed: u64,
}

#[inline(always)]
fn place(key: u32, attempt: u32) -> Option<&'static mut Thread> {
    element(&THREADS, key.wrapping_add(attempt.wrapping_mul(GOLDEN)) % PLACES)
}

impl Thread {
    #[inline(never)]
    pub fn find(key: u32) -> Option<&'static mut Self> {
        let places = (0..TRIES).map_while(|attempt| place(key, attempt));
        places.take_while(|it| it.was_claimed != 0).find(|it| it.key == key.into())
    }

    /// No thread may have this key.
    #[inline(never)]
    pub fn create(key: u32, pid: u32, tid: u32) -> Option<&'static mut Self> {
        let Some(thread) = (0..TRIES).map_while(|attempt| place(key, attempt)).find_map(Self::claim) else {
            count(&LOST_EVENTS);
            return None;
        };
        (thread.pid, thread.tid, thread.stack) = (pid, tid, stack::empty(tid));
        (thread.birth, thread.thunk) = (thread.stack.id, Site::INERT);
        (thread.settled, thread.awaited, thread.plain, thread.high_water) = (0, 0, 0, 0);
        publish(&mut thread.key, key.into());
        Some(thread)
    }

    #[inline(always)]
    fn claim(&mut self) -> Option<&mut Self> {
        self.was_claimed = 1;
        add(&mut self.claims, 1);
        if self.claims == 1 {
            return Some(self);
        }
        add(&mut self.claims, -1);
        None
    }

    /// The running thread, unless its process is no target.
    #[inline(always)]
    pub fn current() -> Option<&'static mut Self> {
        let key = bpf_get_current_pid_tgid() as u32;
        place(key, 0).filter(|it| it.key == key.into()).or_else(|| Self::find_or_admit(key))
    }

    #[inline(never)]
    fn find_or_admit(key: u32) -> Option<&'static mut Self> {
        if let Some(thread) = Self::find(key) {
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
        let key = GOROUTINE | ((address >> 6) as u32 ^ self.pid.wrapping_mul(GOLDEN));
        Self::find(key).or_else(|| Self::create(key, self.pid, key))
    }

    #[inline(always)]
    pub fn forget(key: u32) {
        if let Some(thread) = Self::find(key) {
            stack::free(thread.stack.id);
            let _ = SCRATCH.remove(thread.tid);
            publish(&mut thread.key, 0);
            add(&mut thread.claims, -1);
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
