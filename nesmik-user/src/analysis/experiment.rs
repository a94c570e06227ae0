//! The recordings of a run under one numbering and one clock.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Alignment;
use super::events::Links;
use super::timebase::Timebase;
use crate::control::Level;
use crate::mess;
use crate::model::{Communicator, CommunicatorId, Counter, Doubt, Nanos, Process, Region, RegionId, Unprobed};
use crate::recording::{Anomaly, Clock, MAX_COUNTERS, Node, Recording, Run, Tally, ThreadId, ThreadSummary};

pub struct Host<'a> {
    pub run: &'a Run,
    pub(super) recording: &'a Recording,
    pub(super) timebase: Timebase,
    pub(super) regions: Vec<RegionId>,
    pub(super) communicators: Vec<CommunicatorId>,
    pub(super) counters: Vec<Option<u8>>,
    pub(super) threads: FxHashMap<ThreadId, usize>,
}

impl Host<'_> {
    /// One of its times on the experiment's clock.
    pub(super) fn time(&self, own: Nanos) -> Nanos {
        self.timebase.time(own)
    }

    pub(super) fn timeline_end(&self) -> Nanos {
        let state = &self.recording.tables.state;
        self.time(state.timeline_cut.unwrap_or(state.end))
    }

    /// The tree under the experiment's numbers. As a rule all nodes have the same ones, which spares a copy.
    fn adopt(&self, tree: &Arc<Vec<Node>>) -> Arc<Vec<Node>> {
        let is_in_order = (0..).zip(&self.counters).all(|(own, &index)| index == Some(own));
        if is_in_order
            && tree.iter().all(|node| {
                self.regions[node.region.index()] == node.region && node.counts.len() <= self.counters.len()
            })
        {
            return tree.clone();
        }
        let adopt = |node: &Node| Node {
            region: self.regions[node.region.index()],
            counts: reorder(&node.counts, &self.counters),
            recursive_counts: reorder(&node.recursive_counts, &self.counters),
            ..*node
        };
        Arc::new(tree.iter().map(adopt).collect())
    }

    fn renumber(&self, tally: Tally) -> Tally {
        let region = |own: RegionId| self.regions[own.index()];
        match tally {
            Tally::Anomaly(Anomaly::Overlaps(other), own, node) => {
                Tally::Anomaly(Anomaly::Overlaps(region(other)), region(own), node)
            }
            Tally::Anomaly(anomaly, own, node) => Tally::Anomaly(anomaly, region(own), node),
            Tally::SharedCollective(own) => Tally::SharedCollective(self.communicators[own.index()]),
            tally => tally,
        }
    }
}

/// A host's counts in the order of the experiment's counters.
fn reorder(counts: &[u64], counters: &[Option<u8>]) -> Vec<u64> {
    let mut ordered =
        vec![0; counters.iter().take(counts.len()).flatten().max().map_or(0, |&last| usize::from(last) + 1)];
    counters
        .iter()
        .zip(counts)
        .for_each(|(index, &count)| index.iter().for_each(|&it| ordered[usize::from(it)] = count));
    ordered
}

fn absences(recordings: &[Recording]) -> Vec<(String, &'static str)> {
    let all = || recordings.iter().map(|recording| &recording.tables);
    let present: HashSet<&str> = all().map(|tables| &*tables.run.host).collect();
    let expected = all().take(1).flat_map(|tables| tables.run.nodes.split_terminator(','));
    let missing = expected.filter(|node| !present.contains(node)).map(|node| (node, "is missing"));
    let late = all().filter(|tables| tables.run.is_tardy).map(|tables| (&*tables.run.host, "came late"));
    let short =
        all().filter(|it| !it.state.is_finished && recordings.len() > 1).map(|it| (&*it.run.host, "was cut short"));
    missing.chain(late).chain(short).map(|(node, how)| (node.to_owned(), how)).collect()
}

pub struct Member {
    pub process: Process,
    pub host: usize,
    /// The main thread comes first.
    pub threads: Range<usize>,
}

impl Member {
    pub fn rank(&self) -> Option<u32> {
        self.process.rank.as_ref().map(|rank| rank.rank)
    }
}

pub struct Thread {
    pub member: usize,
    pub summary: ThreadSummary,
    pub tree: Arc<Vec<Node>>,
    pub tallies: BTreeMap<Tally, u64>,
}

#[derive(Default)]
pub struct Experiment<'a> {
    pub hosts: Vec<Host<'a>>,
    /// Each carries the doubts about the whole run too.
    pub regions: Vec<Region>,
    /// The ranks in order, then the other processes.
    pub members: Vec<Member>,
    pub threads: Vec<Thread>,
    /// Since 1970.
    pub started: Nanos,
    pub duration: Nanos,
    pub lost_events: u64,
    pub doubts: BTreeSet<Doubt>,
    pub unprobed: BTreeSet<Unprobed>,
    /// Where the timeline stops early.
    pub timeline_cut: Option<Nanos>,
    pub communicators: Vec<Communicator>,
    pub counters: Vec<Counter>,
    /// What judges the traffic to memory, and whether it does for each controller too.
    pub memory: mess::System,
    pub by_channel: bool,
    /// Whether it is a window of time, and where that starts in the run.
    pub is_cut: bool,
    pub start: Nanos,
    /// Of a job on several nodes.
    pub alignment: Option<Alignment>,
    /// The nodes that are missing, came late or were cut short, each with which of these.
    pub absences: Vec<(String, &'static str)>,
    /// How far the clocks may disagree when halves are told apart by their times.
    pub(super) tolerance: Nanos,
    pub(super) distant: OnceLock<Links>,
}

impl<'a> Experiment<'a> {
    pub fn of(recordings: &'a [Recording], includes: impl Fn(&Process) -> bool) -> Self {
        let started = recordings.iter().map(|it| it.tables.run.started).min().unwrap_or(0);
        let mut experiment = Self { started, ..Self::default() };
        let (mut labels, mut known) = (HashMap::new(), HashMap::new());
        recordings.iter().for_each(|recording| experiment.add_host(recording, &mut labels, &mut known));
        experiment.absences = absences(recordings);
        experiment.doubts.extend((!experiment.absences.is_empty()).then_some(Doubt::NodesMissing));
        experiment.regions.iter_mut().for_each(|region| region.doubts.extend(&experiment.doubts));

        let mut found = Vec::new();
        for (host, recording) in recordings.iter().enumerate() {
            let threads = recording.tables.threads.iter().into_group_map_by(|(_, thread)| thread.summary.process);
            found.extend(
                threads.into_iter().map(|(key, threads)| (host, recording.tables.processes[&key].clone(), threads)),
            );
        }
        // A child that a rank forked before the attach looks like the rank, but makes no MPI calls.
        found.sort_by_cached_key(|(host, process, threads)| {
            let calls = threads.iter().map(|(_, thread)| thread.summary.global[Clock::MpiCalls]).max();
            (std::cmp::Reverse(calls), *host, process.since, process.pid)
        });
        let mut ranks = HashSet::new();
        for (_, process, _) in &mut found {
            process.rank.take_if(|rank| !ranks.insert((rank.world.clone(), rank.rank)));
        }
        found.retain(|(_, process, threads)| {
            includes(process) && (process.rank.is_some() || threads.iter().any(|(_, thread)| !thread.tree.is_empty()))
        });
        found.sort_by_cached_key(|(host, it, _)| (it.rank.is_none(), it.rank.clone(), *host, it.since, it.pid));

        for (host, process, mut threads) in found {
            threads.sort_by_key(|&(id, thread)| {
                (thread.summary.tid != process.pid.main_thread(), thread.summary.tid, *id)
            });
            let (first, member) = (experiment.threads.len(), experiment.members.len());
            let own = &mut experiment.hosts[host];
            for (&id, thread) in threads {
                let summary =
                    ThreadSummary { counts: reorder(&thread.summary.counts, &own.counters), ..thread.summary.clone() };
                let tallies = thread.tallies.iter().map(|(&tally, &sum)| (own.renumber(tally), sum)).collect();
                own.threads.insert(id, experiment.threads.len());
                experiment.threads.push(Thread { member, summary, tree: own.adopt(&thread.tree), tallies });
            }
            experiment.members.push(Member { process, host, threads: first..experiment.threads.len() });
        }
        experiment.retime(|_| {});
        experiment
    }

    /// Changes the hosts' clocks, and all that follows from them. The first host to start still does so at 0.
    pub(super) fn retime(&mut self, change: impl FnOnce(&mut [Host])) {
        change(&mut self.hosts);
        let first = self.hosts.iter().map(|host| host.timebase.offset).fold(f64::MAX, f64::min);
        self.hosts.iter_mut().for_each(|host| host.timebase.offset -= first);
        let states = || self.hosts.iter().map(|host| (host, &host.recording.tables.state));
        self.duration = states().map(|(host, state)| host.time(state.end)).max().unwrap_or(0);
        self.timeline_cut = states().filter_map(|(host, state)| Some(host.time(state.timeline_cut?))).min();
        for (host, (id, &index)) in self.hosts.iter().flat_map(|host| std::iter::repeat(host).zip(&host.threads)) {
            let (own, summary) = (&host.recording.tables.threads[id].summary, &mut self.threads[index].summary);
            (summary.begin, summary.end) = (host.time(own.begin), host.time(own.end));
            summary.finalized = own.finalized.map(|(time, level)| (host.time(time), level));
        }
    }

    fn add_host(
        &mut self,
        recording: &'a Recording,
        labels: &mut HashMap<&'a str, RegionId>,
        known: &mut HashMap<&'a Communicator, CommunicatorId>,
    ) {
        let (tables, state) = (&recording.tables, &recording.tables.state);
        let timebase = Timebase::at(tables.run.started - self.started);
        let regions = tables.regions.iter().map(|region| {
            let id = *labels.entry(&region.label).or_insert_with(|| {
                self.regions.push(region.clone());
                RegionId(self.regions.len() as u32 - 1)
            });
            self.regions[id.index()].doubts.extend(&region.doubts);
            id
        });
        let regions = regions.collect();
        let communicators = tables.communicators.iter().map(|communicator| {
            *known.entry(communicator).or_insert_with(|| {
                self.communicators.push(communicator.clone());
                CommunicatorId(self.communicators.len() as u32 - 1)
            })
        });
        let communicators = communicators.collect();
        let counters = tables.run.counters.iter().map(|counter| {
            let index = self.counters.iter().position(|it| it.name == counter.name).unwrap_or(self.counters.len());
            self.counters.extend((index == self.counters.len() && index < MAX_COUNTERS).then(|| counter.clone()));
            (index < MAX_COUNTERS).then_some(index as u8)
        });
        let counters = counters.collect();
        self.hosts.push(Host {
            counters,
            run: &tables.run,
            recording,
            timebase,
            regions,
            communicators,
            threads: FxHashMap::default(),
        });

        self.lost_events = self.lost_events.saturating_add(state.lost_events);
        self.doubts.extend(state.doubts.iter().chain((!state.is_finished).then_some(&Doubt::Unfinished)));
        self.unprobed.extend(tables.unprobed.iter().cloned());
    }

    pub fn region(&self, id: RegionId) -> &Region {
        &self.regions[id.index()]
    }

    pub fn member_of(&self, thread: usize) -> &Member {
        &self.members[self.threads[thread].member]
    }

    pub fn host_name(&self, member: &Member) -> &str {
        &self.hosts[member.host].run.host
    }

    pub fn ranks(&self) -> &[Member] {
        &self.members[..self.members.partition_point(|member| member.rank().is_some())]
    }

    /// The size of the world, where that is more than was measured.
    pub fn larger_world(&self) -> Option<u32> {
        self.members.first()?.process.rank.as_ref()?.size.filter(|&size| size as usize > self.ranks().len())
    }

    pub fn program(&self) -> &str {
        let own = self.members.first().map(|member| &*member.process.program).filter(|name| !name.is_empty());
        own.or(self.hosts.first().map(|host| &*host.run.program)).unwrap_or_default()
    }

    /// The level outside all regions.
    pub fn level(&self) -> Level {
        self.hosts.first().map_or(Level::Off, |host| host.run.level)
    }

    pub fn local_start(&self) -> anyhow::Result<jiff::ZonedDateTime> {
        Ok(jiff::Timestamp::from_nanosecond(self.started.into())?.to_zoned_datetime(jiff::tz::TimeZone::system()))
    }

    /// A time of a thread, on its node's `CLOCK_MONOTONIC_RAW`.
    pub fn raw_time(&self, thread: usize, time: Nanos) -> Nanos {
        let host = &self.hosts[self.member_of(thread).host];
        host.run.started_raw.wrapping_add(host.timebase.own(self.start.saturating_add(time)))
    }

    pub fn timeline_end(&self) -> Nanos {
        self.timeline_cut.unwrap_or(self.duration).min(self.duration)
    }

    /// The members that a communicator's groups have, for those of this experiment's world.
    pub fn members_of(&self, communicator: &Communicator) -> [Vec<Option<usize>>; 2] {
        communicator
            .groups
            .each_ref()
            .map(|group| group.iter().map(|rank| self.member_at(&communicator.world, rank)).collect())
    }

    pub(super) fn member_at(&self, world: &str, rank: u32) -> Option<usize> {
        let order = |member: &Member| {
            member.process.rank.as_ref().map_or(Ordering::Greater, |it| (&*it.world, it.rank).cmp(&(world, rank)))
        };
        self.members.binary_search_by(order).ok()
    }

    /// The member that has this rank in another member's world.
    pub(super) fn peer_of(&self, member: usize, rank: u32) -> Option<usize> {
        self.member_at(&self.members[member].process.rank.as_ref()?.world, rank)
    }

    /// Says which thread it is.
    pub fn describe(&self, thread: usize) -> String {
        let member = self.member_of(thread);
        let process =
            member.rank().map_or_else(|| format!("process {}", member.process.pid), |rank| format!("rank {rank}"));
        if thread == member.threads.start {
            process
        } else {
            format!("{process} thread {}", thread - member.threads.start)
        }
    }

    /// The least part of any node's time in which the budget has let the runtimes be measured.
    pub fn coverage(&self) -> f64 {
        let states = self.hosts.iter().map(|host| &host.recording.tables.state);
        states.map(|state| 1.0 - state.gaps.min(state.end) as f64 / state.end.max(1) as f64).fold(1.0, f64::min)
    }

    /// The greatest share of one CPU that the tracer's processes have taken on any node.
    pub fn tracer_share(&self) -> Option<f64> {
        let states = self.hosts.iter().map(|host| &host.recording.tables.state);
        states.filter_map(|state| Some(state.tracer_time? as f64 / state.end.max(1) as f64)).reduce(f64::max)
    }

    /// The functions that have cost too much.
    pub fn too_hot(&self) -> Vec<&str> {
        self.hosts.iter().flat_map(|host| &host.recording.tables.state.too_hot).map(|name| &**name).unique().collect()
    }

    pub fn is_probed(&self) -> bool {
        self.hosts.iter().all(|host| !host.run.is_unprobed)
    }

    pub fn has_timeline(&self) -> bool {
        self.hosts.iter().all(|host| host.run.has_timeline)
    }
}
