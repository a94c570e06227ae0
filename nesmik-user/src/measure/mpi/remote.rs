//! Messages whose other side is on another node. They are written down for merging, which matches them.

use rustc_hash::FxHashMap;

use super::Half;
use crate::control::Level;
use crate::measure::log::Log;
use crate::model::Nanos;
use crate::recording::{Remote, Route, Step, Tally, ThreadId};

/// Some programs take a new tag for every message.
const MAX_ROUTES: usize = 1 << 16;

#[derive(Default)]
pub struct Border {
    /// By route, and by whether they are sends: how many were not traced since the last that was.
    skipped: FxHashMap<(Route, bool), u64>,
    /// One that has had such a message.
    thread: Option<ThreadId>,
}

impl Border {
    pub fn send(&mut self, half: Half, route: Route, bytes: Option<u64>, log: &mut Log) {
        log.count(half.origin, Tally::SentAway(route.receiver), 1);
        self.add(half, (route, true), Remote::Send(half.id, route, bytes), log);
    }

    pub fn receive(&mut self, half: Half, route: Route, completed: Nanos, log: &mut Log) {
        log.count(half.origin, Tally::ReceivedFrom(route.sender), 1);
        let receive = Remote::Receive { id: half.id, route, ago: log.time - completed, node: half.origin.node };
        self.add(half, (route, false), receive, log);
    }

    fn add(&mut self, half: Half, key: (Route, bool), step: Remote, log: &mut Log) {
        let thread = *self.thread.insert(half.origin.thread);
        let skipped = |((route, is_send), count)| Step::Remote(Remote::Skipped { route, is_send, count });
        if half.origin.level == Level::Trace {
            self.skipped.remove_entry(&key).into_iter().for_each(|entry| log.emit(thread, skipped(entry)));
            log.emit(thread, Step::Remote(step));
        } else if log.time > 0 {
            *self.skipped.entry(key).or_default() += 1;
            if self.skipped.len() > MAX_ROUTES {
                self.skipped.drain().for_each(|entry| log.emit(thread, skipped(entry)));
            }
        }
    }

    pub fn note_gap(&mut self, log: &mut Log) {
        self.skipped.clear();
        self.thread.into_iter().for_each(|thread| log.emit(thread, Step::Remote(Remote::Gap)));
    }
}
