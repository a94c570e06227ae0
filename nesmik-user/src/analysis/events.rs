//! The timelines of all nodes as one.

use anyhow::Result;
use itertools::Itertools;

use super::Experiment;
use crate::model::{Nanos, RegionId};
use crate::progress;
use crate::recording::Step;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub time: Nanos,
    /// An index of [`Experiment::threads`].
    pub thread: usize,
    pub step: Step,
}

impl Experiment<'_> {
    /// Visits all events in the order of time. Each thread's are balanced, wherever the recording ends.
    pub fn replay(&self, mut visit: impl FnMut(&Event) -> Result<()>) -> Result<()> {
        let bar = progress::bytes(self.hosts.iter().map(|host| host.recording.timeline_bytes()).sum());
        let end = self.timeline_cut.unwrap_or(self.duration);
        let streams = self.hosts.iter().map(|host| {
            host.recording.events(|bytes| bar.inc(bytes)).filter_map_ok(|mut event| {
                if let Step::Enter(region) | Step::Resume(region) | Step::Leave(region) = &mut event.step {
                    *region = *host.regions.get(region.index())?;
                }
                let time = event.time.saturating_add(host.offset);
                Some(Event { time, thread: *host.threads.get(&event.thread)?, step: event.step })
            })
        });
        let time_of = |event: &Result<Event>| event.as_ref().map_or(0, |event| event.time);
        let mut stacks: Vec<Vec<RegionId>> = vec![Vec::new(); self.threads.len()];
        let mut now = 0;
        for event in streams.kmerge_by(|a, b| time_of(a) < time_of(b)) {
            let mut event = event?;
            now = event.time.max(now);
            event.time = now;
            match event.step {
                _ if now > end => break,
                Step::Enter(region) | Step::Resume(region) => stacks[event.thread].push(region),
                Step::Leave(region) if stacks[event.thread].pop_if(|top| *top == region).is_none() => continue,
                _ => {}
            }
            visit(&event)?;
        }
        for (thread, stack) in stacks.into_iter().enumerate() {
            stack
                .into_iter()
                .rev()
                .try_for_each(|region| visit(&Event { time: end, thread, step: Step::Leave(region) }))?;
        }
        Ok(())
    }
}
