//! A part of a run. Its totals are counted anew from the timeline, so that all outputs agree.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

use super::{Experiment, Step};
use crate::model::{Nanos, Process, RegionId, Volume, add_counts, duration};
use crate::recording::{Clock, Node, Tally, path};

#[derive(Clone, Debug, Default)]
pub struct Cut {
    pub from: Option<Nanos>,
    pub to: Option<Nanos>,
    /// None means all.
    pub ranks: Vec<RangeInclusive<u32>>,
}

impl Cut {
    pub fn includes(&self, process: &Process) -> bool {
        self.ranks.is_empty()
            || process.rank.as_ref().is_some_and(|it| self.ranks.iter().any(|range| range.contains(&it.rank)))
    }
}

#[derive(Clone, Default)]
struct Counter {
    tree: Vec<Node>,
    children: HashMap<(Option<u32>, RegionId), u32>,
    tallies: BTreeMap<Tally, u64>,
    /// The open calls, with when they began. A team's has only its master's path.
    stack: Vec<(Option<u32>, Option<Nanos>)>,
    time: Nanos,
    /// By counter: the running totals, and the last levels.
    counts: Vec<u64>,
    levels: HashMap<usize, u64>,
    /// The totals at the start of each open call.
    earlier: Vec<u64>,
}

impl Counter {
    fn node(&self) -> Option<u32> {
        self.stack.last().and_then(|&(node, _)| node)
    }

    fn child(&mut self, parent: Option<u32>, region: RegionId) -> u32 {
        *self.children.entry((parent, region)).or_insert_with(|| {
            self.tree.push(Node { parent, region, ..Node::default() });
            self.tree.len() as u32 - 1
        })
    }

    fn advance(&mut self, time: Nanos) {
        let passed = time - std::mem::replace(&mut self.time, time);
        let owner = self.stack.iter().rev().find_map(|&(node, began)| began.and(node));
        owner.into_iter().for_each(|node| self.tree[node as usize].exclusive += passed);
    }

    fn leave(&mut self, region: RegionId) {
        let Some((Some(node), Some(began))) = self.stack.pop() else { return };
        let is_recursive = self
            .stack
            .iter()
            .any(|&(outer, began)| began.and(outer).is_some_and(|it| self.tree[it as usize].region == region));
        let (node, time) = (&mut self.tree[node as usize], self.time - began);
        node.inclusive[Clock::Wall] += time;
        node.recursive[Clock::Wall] += if is_recursive { time } else { 0 };
        node.add_visit(time);
        let earlier = self.earlier.drain(self.earlier.len() - self.counts.len()..);
        let passed = || self.counts.iter().zip(earlier.as_slice()).map(|(now, then)| now - then);
        add_counts(&mut node.counts, passed());
        add_counts(&mut node.recursive_counts, passed().filter(|_| is_recursive));
    }

    fn count(&mut self, tally: Tally, amount: u64) {
        let sum = self.tallies.entry(tally).or_default();
        *sum = sum.saturating_add(amount);
    }

    fn count_bytes(&mut self, volume: Volume, bytes: Option<u64>) {
        self.node().zip(bytes).into_iter().for_each(|(node, bytes)| self.count(Tally::Bytes(volume, node), bytes));
    }
}

impl Experiment<'_> {
    /// Keeps the window of time; [`Cut::includes`] has chosen the processes.
    pub fn cut(&mut self, cut: &Cut) -> Result<()> {
        ensure!(cut.ranks.is_empty() || !self.members.is_empty(), "the recording has none of these ranks");
        if cut.from.is_none() && cut.to.is_none() {
            return Ok(());
        }
        ensure!(
            self.has_timeline(),
            "only a recording with a timeline can be cut in time; record with `--level trace`"
        );
        let (from, to) = (cut.from.unwrap_or(0), cut.to.unwrap_or(Nanos::MAX).min(self.timeline_end()));
        ensure!(from < to, "the window is empty; the timeline lasts {}", duration(self.timeline_end()));
        (self.start, self.duration, self.timeline_cut, self.is_cut) = (from, to - from, None, true);
        self.started = self.started.saturating_add(from);
        for summary in self.threads.iter_mut().map(|thread| &mut thread.summary) {
            [summary.begin, summary.end] = [summary.begin, summary.end].map(|time| time.clamp(from, to) - from);
            summary.probe_time = 0;
        }
        for (counter, thread) in self.count()?.into_iter().zip(&mut self.threads) {
            (thread.tree, thread.tallies, thread.summary.counts) =
                (counter.tree.into(), counter.tallies, counter.counts);
        }
        Ok(())
    }

    fn count(&self) -> Result<Vec<Counter>> {
        let mut counters =
            vec![Counter { counts: vec![0; self.counters.len()], ..Counter::default() }; self.threads.len()];
        let mut forks: Vec<Vec<RegionId>> = vec![Vec::new(); self.threads.len()];
        self.replay(|event| {
            let counter = &mut counters[event.thread];
            counter.advance(event.time);
            match &event.step {
                &Step::Enter { region, is_new, .. } => {
                    let node = counter.child(counter.node(), region);
                    counter.tree[node as usize].calls += u64::from(is_new);
                    counter.stack.push((Some(node), Some(event.time)));
                    counter.earlier.extend_from_slice(&counter.counts);
                }
                &Step::Leave(region) => counter.leave(region),
                Step::Fork(_) => forks[event.thread] = path(&counter.tree, counter.node()),
                Step::TeamBegin(team) => {
                    let node =
                        forks[team.threads[0]].iter().fold(None, |parent, &region| Some(counter.child(parent, region)));
                    counter.stack.push((node, None));
                }
                Step::TeamEnd(_) => _ = counter.stack.pop(),
                Step::Send(message) => {
                    let peer = self.member_of(message.receiver).rank().unwrap_or(0);
                    [Tally::Matched, Tally::MessagesTo(peer)].into_iter().for_each(|tally| counter.count(tally, 1));
                    counter.count(Tally::BytesTo(peer), message.envelope.bytes.unwrap_or(0));
                    counter.count_bytes(Volume::Sent, message.envelope.bytes);
                }
                Step::Receive(message) => counter.count_bytes(Volume::Received, message.envelope.bytes),
                Step::CollectiveBegin(part) => {
                    counter.count(Tally::MatchedCollective, 1);
                    counter.count_bytes(Volume::Sent, part.collective.traffic.map(|[sent, _]| sent));
                    counter.count_bytes(Volume::Received, part.collective.traffic.map(|[_, received]| received));
                }
                &Step::Count(index, value) => {
                    let growth = |level| value.saturating_sub(counter.levels.insert(index, level).unwrap_or(level));
                    let passed = self.counters[index].is_level().then_some(value).map_or(value, growth);
                    counter.counts[index] = counter.counts[index].saturating_add(passed);
                }
                &Step::Moved(volume, bytes) => counter.count_bytes(volume, Some(bytes)),
                _ => {}
            }
            Ok(())
        })?;
        Ok(counters)
    }
}
