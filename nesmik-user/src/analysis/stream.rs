//! The recorded steps of all nodes as one stream: in order, balanced, and within the experiment's window.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use anyhow::Result;
use indicatif::ProgressBar;

use super::crossing::{Crossing, Found};
use super::{Experiment, Host};
use crate::control::Level;
use crate::model::{CommunicatorId, Nanos};
use crate::progress;
use crate::recording::{Decoder, Event, Id, Remote, Step};

pub(super) struct Recorded {
    pub time: Nanos,
    pub thread: usize,
    pub step: Step,
}

/// What ends a step that opens something.
fn closer(step: &Step) -> Option<Step> {
    match *step {
        Step::Enter(region) | Step::Resume(region) => Some(Step::Leave(region)),
        Step::Fork(team) => Some(Step::Join(team)),
        Step::TeamBegin(team) => Some(Step::TeamEnd(team)),
        _ => None,
    }
}

#[derive(Clone)]
struct Lane {
    level: Level,
    open: Vec<Step>,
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
        match step {
            Step::Level(level) => self.level = *level,
            Step::Enter(_) | Step::Resume(_) | Step::Fork(_) | Step::TeamBegin(_) => self.open.push(step.clone()),
            Step::Leave(_) | Step::Join(_) | Step::TeamEnd(_) => {
                return self.open.pop_if(|top| closer(top).as_ref() == Some(step)).is_some();
            }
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
}

impl Cursor<'_> {
    #[inline]
    fn next(&mut self) -> Result<Option<Recorded>> {
        loop {
            let Some(Event { time, thread, mut step }) = self.events.next() else {
                let Some((bytes, events)) = self.chunks.next().transpose()? else { return Ok(None) };
                self.bar.inc(bytes);
                self.events = events;
                continue;
            };
            if let (Some(()), Some(&thread)) = (self.renumber(&mut step), self.host.threads.get(&thread)) {
                return Ok(Some(Recorded { time: self.host.time(time), thread, step }));
            }
        }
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

impl<V: FnMut(Recorded) -> Result<()>> Window<V> {
    #[inline]
    fn add(&mut self, Recorded { time, thread, mut step }: Recorded) -> Result<()> {
        self.now = self.now.max(time);
        if let Step::Count(counter, count) = &mut step
            && !self.levels[usize::from(*counter)]
        {
            *count = self.lanes[thread].share_within(*count, self.now, self.times.start);
        }
        if self.phase != Phase::Within || self.now > self.times.end {
            self.advance()?;
        }
        let is_passed = match self.phase {
            Phase::Before | Phase::Within => self.lanes[thread].follow(&step) && self.phase == Phase::Within,
            // What lies within the window may be matched only later.
            Phase::After => matches!(step, Step::Matched(..) | Step::Gathered(_) | Step::Unmatched(_)),
        };
        if is_passed {
            (self.visit)(Recorded { time: self.now.min(self.times.end) - self.times.start, thread, step })
        } else {
            Ok(())
        }
    }

    #[cold]
    fn advance(&mut self) -> Result<()> {
        if self.phase == Phase::Before && self.now >= self.times.start {
            self.phase = Phase::Within;
            for (thread, lane) in self.lanes.iter().enumerate() {
                let level = (lane.level != self.level).then_some(Step::Level(lane.level));
                // It counts in the window, whatever it was before.
                let open = lane
                    .open
                    .iter()
                    .map(|step| if let Step::Resume(region) = *step { Step::Enter(region) } else { step.clone() });
                level.into_iter().chain(open).try_for_each(|step| (self.visit)(Recorded { time: 0, thread, step }))?;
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
                    .filter_map(closer)
                    .try_for_each(|step| (self.visit)(Recorded { time, thread, step }))?;
            }
        }
        Ok(())
    }
}

impl Experiment<'_> {
    pub(super) fn stream(&self, visit: impl FnMut(Recorded) -> Result<()>) -> Result<()> {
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
            crossing.feed(recorded).map_or(Ok(()), |recorded| window.add(recorded))?;
            crossing
                .found()
                .flat_map(Found::into_steps)
                .try_for_each(|step| window.add(Recorded { time, thread, step }))
        })?;
        window.now = Nanos::MAX;
        window.advance()?;
        crossing.sweep(Nanos::MAX);
        crossing
            .found()
            .flat_map(Found::into_steps)
            .try_for_each(|step| window.add(Recorded { time: 0, thread: 0, step }))
    }

    /// The steps as the nodes have recorded them, in the order of time.
    pub(super) fn merged(&self, mut visit: impl FnMut(Recorded) -> Result<()>) -> Result<()> {
        let bar = progress::bytes(self.hosts.iter().map(|host| host.recording.timeline_bytes()).sum());
        let mut cursors = Vec::new();
        for (host, index) in self.hosts.iter().zip(0..) {
            let (hosts, chunks) = (self.hosts.len() as Id, Box::new(host.recording.chunks()));
            let mut cursor = Cursor { host, index, hosts, chunks, events: Decoder::default(), bar: &bar };
            cursors.push((cursor.next()?, cursor));
        }
        let mut order: BinaryHeap<_> = cursors
            .iter()
            .enumerate()
            .filter_map(|(index, (next, _))| Some(Reverse((next.as_ref()?.time, index))))
            .collect();
        while let Some(Reverse((_, index))) = order.pop() {
            // A host goes on until another's turn comes.
            let (turn, (next, cursor)) =
                (order.peek().map_or(Nanos::MAX, |Reverse((time, _))| *time), &mut cursors[index]);
            while let Some(recorded) = next.take_if(|recorded| recorded.time <= turn) {
                visit(recorded)?;
                *next = cursor.next()?;
            }
            order.extend(next.as_ref().map(|recorded| Reverse((recorded.time, index))));
        }
        Ok(())
    }
}
