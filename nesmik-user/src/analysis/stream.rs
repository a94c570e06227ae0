//! The recorded steps of all nodes as one stream: in order, balanced, and within the experiment's window.

use anyhow::Result;
use itertools::Itertools;

use super::Experiment;
use crate::control::Level;
use crate::model::Nanos;
use crate::progress;
use crate::recording::{Id, Step};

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
}

impl Lane {
    /// Returns whether the step fits.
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

impl Experiment<'_> {
    fn merged<'a>(&'a self, on_chunk: &'a impl Fn(u64)) -> impl Iterator<Item = Result<Recorded>> + 'a {
        let count = self.hosts.len() as Id;
        let streams = self.hosts.iter().zip(0..).map(move |(host, index)| {
            host.recording.events(on_chunk).filter_map_ok(move |mut event| {
                match &mut event.step {
                    Step::Enter(region) | Step::Resume(region) | Step::Leave(region) => {
                        *region = *host.regions.get(region.index())?
                    }
                    Step::Send(_, envelope) => {
                        envelope.communicator = *host.communicators.get(envelope.communicator.index())?
                    }
                    Step::Collective(_, collective) => {
                        collective.communicator = *host.communicators.get(collective.communicator.index())?
                    }
                    _ => {}
                }
                event.step.change_ids(|id| *id = id.wrapping_mul(count).wrapping_add(index));
                Some(Recorded {
                    time: event.time.saturating_add(host.offset),
                    thread: *host.threads.get(&event.thread)?,
                    step: event.step,
                })
            })
        });
        let time_of = |event: &Result<Recorded>| event.as_ref().map_or(0, |event| event.time);
        streams.kmerge_by(move |a, b| time_of(a) < time_of(b))
    }

    /// What is open at the window's start is opened there, and what is open at its end is closed there.
    pub(super) fn stream(&self, mut visit: impl FnMut(Recorded) -> Result<()>) -> Result<()> {
        let bar = progress::bytes(self.hosts.iter().map(|host| host.recording.timeline_bytes()).sum());
        let (start, end) = (self.start, self.start + self.timeline_end());
        let mut lanes = vec![Lane { level: self.level(), open: Vec::new() }; self.threads.len()];
        let on_chunk = |bytes| bar.inc(bytes);
        let mut events = self.merged(&on_chunk).peekable();
        while let Some(event) = events.next_if(|it| it.as_ref().is_ok_and(|it| it.time < start)) {
            event.map(|event| lanes[event.thread].follow(&event.step))?;
        }
        for (thread, lane) in lanes.iter().enumerate() {
            let level = (lane.level != self.level()).then_some(Step::Level(lane.level));
            // It counts in the window, whatever it was before.
            let open = lane
                .open
                .iter()
                .map(|step| if let Step::Resume(region) = *step { Step::Enter(region) } else { step.clone() });
            level.into_iter().chain(open).try_for_each(|step| visit(Recorded { time: 0, thread, step }))?;
        }
        let mut now = start;
        while let Some(event) = events.next_if(|it| !it.as_ref().is_ok_and(|it| it.time > end)) {
            let Recorded { time, thread, step } = event?;
            now = now.max(time);
            if lanes[thread].follow(&step) {
                visit(Recorded { time: now - start, thread, step })?;
            }
        }
        // Workers leave before their masters join.
        for (thread, lane) in lanes.iter().enumerate().rev() {
            lane.open
                .iter()
                .rev()
                .filter_map(closer)
                .try_for_each(|step| visit(Recorded { time: end - start, thread, step }))?;
        }
        // What lies within the window may be matched only later.
        let mut verdicts = events.filter_ok(|event| matches!(event.step, Step::Matched(..) | Step::Gathered(_)));
        verdicts.try_for_each(|event| visit(Recorded { time: end - start, ..event? }))
    }
}
