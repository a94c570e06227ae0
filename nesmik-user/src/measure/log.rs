//! What measuring has found since the recording last took it.

use super::hot_map::WideHotMap;
use crate::control::Level;
use crate::model::Nanos;
use crate::recording::{Entry, Event, Id, Step, Tally, ThreadId};

#[derive(Default)]
pub struct Log {
    /// Since the attach. It stays 0 until then, and never runs backwards.
    pub time: Nanos,
    pub events: Vec<Event>,
    pub entries: Vec<Entry>,
    /// To be added to the recording's.
    pub tallies: WideHotMap<(ThreadId, Tally), u64>,
    last_id: Id,
}

/// Where and how closely something was seen.
#[derive(Clone, Copy)]
pub struct Origin {
    pub thread: ThreadId,
    pub node: Option<u32>,
    pub level: Level,
}

impl Log {
    pub fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub fn emit(&mut self, thread: ThreadId, step: Step) {
        self.events.push(Event { time: self.time, thread, step });
    }

    /// Emits at the level `trace`.
    #[inline(always)]
    pub fn trace(&mut self, origin: Origin, step: Step) {
        if origin.level == Level::Trace {
            self.emit(origin.thread, step);
        }
    }

    /// Counts at the level `profile` and above.
    #[inline(always)]
    pub fn count(&mut self, origin: Origin, tally: Tally, amount: u64) {
        if origin.level >= Level::Profile {
            self.add(origin.thread, tally, amount);
        }
    }

    #[inline(always)]
    pub fn add(&mut self, thread: ThreadId, tally: Tally, amount: u64) {
        let sum = self.tallies.or_default((thread, tally));
        *sum = sum.saturating_add(amount);
    }
}
