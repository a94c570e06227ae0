//! The recorded steps of all nodes as one stream: in order, balanced, and within the experiment's window.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use anyhow::Result;
use indicatif::ProgressBar;

use super::crossing::{Crossing, Found};
use super::{Experiment, Host};
use crate::control::Level;
use crate::model::{CommunicatorId, Nanos, RegionId};
use crate::progress;
use crate::recording::{Decoder, Event, Id, Remote, Step};

/// Steps are decoded so many ahead, and then passed by reference: to copy one that was just written stalls the CPU.
const READ_AHEAD: usize = 64;

pub(super) struct Recorded {
    pub time: Nanos,
    pub thread: usize,
    pub step: Step,
}

impl Recorded {
    /// Leaves a step that means nothing.
    #[inline]
    pub fn take(&mut self) -> Step {
        std::mem::replace(&mut self.step, Step::Miss)
    }
}

/// What one step opens, and another closes.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Region(RegionId),
    Fork(Id),
    Team(Id),
}

impl Scope {
    fn steps(self) -> (Step, Step) {
        match self {
            Self::Region(region) => (Step::Enter(region), Step::Leave(region)),
            Self::Fork(team) => (Step::Fork(team), Step::Join(team)),
            Self::Team(team) => (Step::TeamBegin(team), Step::TeamEnd(team)),
        }
    }
}

#[derive(Clone)]
struct Lane {
    level: Level,
    open: Vec<Scope>,
    /// When its counters were read: the time before last, and last.
    counted: [Nanos; 2],
}

impl Lane {
    /// The part of a count that belongs after `start`, if it grew evenly.
    fn share_within(&mut self, count: u64, time: Nanos, start: Nanos) -> u64 {
        if time != self.counted[1] {
            self.counted = [self.counted[1], time];
        }
        let since = self.counted[0];
        if since >= start {
            count
        } else {
            (count as f64 * time.saturating_sub(start) as f64 / (time - since).max(1) as f64) as u64
        }
    }

    /// Returns whether the step fits.
    #[inline]
    fn follow(&mut self, step: &Step) -> bool {
        let mut close = |scope| self.open.pop_if(|top| *top == scope).is_some();
        match *step {
            Step::Leave(region) => return close(Scope::Region(region)),
            Step::Join(team) => return close(Scope::Fork(team)),
            Step::TeamEnd(team) => return close(Scope::Team(team)),
            Step::Enter(region) | Step::Resume(region) => self.open.push(Scope::Region(region)),
            Step::Fork(team) => self.open.push(Scope::Fork(team)),
            Step::TeamBegin(team) => self.open.push(Scope::Team(team)),
            Step::Level(level) => self.level = level,
            _ => {}
        }
        true
    }
}

/// Reads one host's timeline, under the experiment's numbers.
struct Cursor<'a> {
    host: &'a Host<'a>,
    /// Its ids are this more than a multiple of the number of hosts.
    index: Id,
    hosts: Id,
    chunks: Box<dyn Iterator<Item = Result<(u64, Decoder)>> + 'a>,
    events: Decoder,
    bar: &'a ProgressBar,
    /// The next is the last.
    ahead: Vec<Recorded>,
}

impl Cursor<'_> {
    #[inline]
    fn peek(&mut self) -> Result<Option<&mut Recorded>> {
        if self.ahead.is_empty() {
            self.read_ahead()?;
        }
        Ok(self.ahead.last_mut())
    }

    fn read_ahead(&mut self) -> Result<()> {
        let (mut events, mut ahead) = (Vec::with_capacity(READ_AHEAD), std::mem::take(&mut self.ahead));
        while ahead.is_empty() {
            self.events.read(READ_AHEAD, &mut events);
            if events.is_empty() {
                let Some((bytes, events)) = self.chunks.next().transpose()? else { break };
                self.bar.inc(bytes);
                self.events = events;
            }
            events.retain_mut(|event| self.renumber(&mut event.step).is_some());
            ahead.extend(events.drain(..).rev().filter_map(|Event { time, thread, step }| {
                Some(Recorded { time: self.host.time(time), thread: *self.host.threads.get(&thread)?, step })
            }));
        }
        self.ahead = ahead;
        Ok(())
    }

    #[inline]
    fn renumber(&self, step: &mut Step) -> Option<()> {
        let communicator = |id: &mut CommunicatorId| self.host.communicators.get(id.index()).map(|own| *id = *own);
        step.change_ids(|id| *id = id.wrapping_mul(self.hosts).wrapping_add(self.index));
        match step {
            Step::Enter(region) | Step::Resume(region) | Step::Leave(region) => {
                self.host.regions.get(region.index()).map(|own| *region = *own)
            }
            Step::Count(counter, _) => self.host.counters.get(usize::from(*counter))?.map(|own| *counter = own),
            Step::Send(_, envelope) => communicator(&mut envelope.communicator),
            Step::Collective(_, collective) => communicator(&mut collective.communicator),
            Step::Remote(remote) => {
                if let Remote::Gathered(_, turn) = remote {
                    [turn.entered, turn.left] = [turn.entered, turn.left].map(|time| self.host.time(time));
                }
                remote.communicator().map_or(Some(()), communicator)
            }
            _ => Some(()),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Before,
    Within,
    After,
}

/// Opens at its start what is open there, and closes at its end what is open there.
struct Window<V> {
    times: Range<Nanos>,
    level: Level,
    phase: Phase,
    now: Nanos,
    lanes: Vec<Lane>,
    /// By counter, whether it is a level.
    levels: Vec<bool>,
    visit: V,
}

impl<V: FnMut(&mut Recorded) -> Result<()>> Window<V> {
    #[inline]
    fn add(&mut self, recorded: &mut Recorded) -> Result<()> {
        let &mut Recorded { time, thread, ref mut step } = recorded;
        self.now = self.now.max(time);
        if let Step::Count(counter, count) = step
            && !self.levels[usize::from(*counter)]
        {
            *count = self.lanes[thread].share_within(*count, self.now, self.times.start);
        }
        if self.phase != Phase::Within || self.now > self.times.end {
            self.advance()?;
        }
        let is_passed = match self.phase {
            Phase::Before | Phase::Within => self.lanes[thread].follow(step) && self.phase == Phase::Within,
            // What lies within the window may be matched only later.
            Phase::After => matches!(step, Step::Matched(..) | Step::Gathered(_) | Step::Unmatched(_)),
        };
        if !is_passed {
            return Ok(());
        }
        recorded.time = self.now.min(self.times.end) - self.times.start;
        (self.visit)(recorded)
    }

    #[cold]
    fn advance(&mut self) -> Result<()> {
        if self.phase == Phase::Before && self.now >= self.times.start {
            self.phase = Phase::Within;
            for (thread, lane) in self.lanes.iter().enumerate() {
                let level = (lane.level != self.level).then_some(Step::Level(lane.level));
                // It counts in the window, whatever it was before.
                let open = lane.open.iter().map(|scope| scope.steps().0);
                level
                    .into_iter()
                    .chain(open)
                    .try_for_each(|step| (self.visit)(&mut Recorded { time: 0, thread, step }))?;
            }
        }
        if self.phase == Phase::Within && self.now > self.times.end {
            self.phase = Phase::After;
            // Workers leave before their masters join.
            for (thread, lane) in self.lanes.iter().enumerate().rev() {
                let time = self.times.end - self.times.start;
                lane.open
                    .iter()
                    .rev()
                    .map(|scope| scope.steps().1)
                    .try_for_each(|step| (self.visit)(&mut Recorded { time, thread, step }))?;
            }
        }
        Ok(())
    }
}

impl Experiment<'_> {
    pub(super) fn stream(&self, visit: impl FnMut(&mut Recorded) -> Result<()>) -> Result<()> {
        let lanes = vec![Lane { level: self.level(), open: Vec::new(), counted: [0; 2] }; self.threads.len()];
        let times = self.start..self.start.saturating_add(self.timeline_end()).min(Nanos::MAX - 1);
        let mut window = Window {
            times,
            level: self.level(),
            phase: Phase::Before,
            now: 0,
            lanes,
            levels: self.counters.iter().map(|it| it.is_level()).collect(),
            visit,
        };
        let mut crossing = Crossing::new(self);
        self.merged(|recorded| {
            let (time, thread) = (recorded.time, recorded.thread);
            if !crossing.feed(recorded) {
                window.add(recorded)?;
            }
            crossing
                .found()
                .flat_map(Found::into_steps)
                .try_for_each(|step| window.add(&mut Recorded { time, thread, step }))
        })?;
        window.now = Nanos::MAX;
        window.advance()?;
        crossing.sweep(Nanos::MAX);
        crossing
            .found()
            .flat_map(Found::into_steps)
            .try_for_each(|step| window.add(&mut Recorded { time: 0, thread: 0, step }))
    }

    /// The steps as the nodes have recorded them, in the order of time.
    pub(super) fn merged(&self, mut visit: impl FnMut(&mut Recorded) -> Result<()>) -> Result<()> {
        let bar = progress::bytes(self.hosts.iter().map(|host| host.recording.timeline_bytes()).sum());
        let (mut cursors, mut order) = (Vec::new(), BinaryHeap::new());
        for (index, host) in self.hosts.iter().enumerate() {
            let (hosts, chunks) = (self.hosts.len() as Id, Box::new(host.recording.chunks()));
            let (events, ahead) = Default::default();
            let cursor = cursors.push_mut(Cursor { host, index: index as Id, hosts, chunks, events, bar: &bar, ahead });
            order.extend(cursor.peek()?.map(|next| Reverse((next.time, index))));
        }
        while let Some(Reverse((_, index))) = order.pop() {
            // A host goes on until another's turn comes.
            let (turn, cursor) = (order.peek().map_or(Nanos::MAX, |Reverse((time, _))| *time), &mut cursors[index]);
            while let Some(recorded) = cursor.peek()? {
                if recorded.time > turn {
                    order.push(Reverse((recorded.time, index)));
                    break;
                }
                visit(recorded)?;
                cursor.ahead.truncate(cursor.ahead.len() - 1);
            }
        }
        Ok(())
    }
}
