//! The recordings of a run under one numbering and one clock.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::OnceLock;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::events::Links;
use crate::control::Level;
use crate::mess;
use crate::model::{Communicator, CommunicatorId, Counter, Doubt, Nanos, Process, Region, RegionId, Unprobed};
use crate::recording::{Anomaly, Clock, MAX_COUNTERS, Node, Recording, Run, Tally, ThreadId, ThreadSummary};

pub struct Host<'a> {
    pub run: &'a Run,
    pub(super) recording: &'a Recording,
    /// What to add to its times.
    pub(super) offset: Nanos,
    pub(super) regions: Vec<RegionId>,
    pub(super) communicators: Vec<CommunicatorId>,
    pub(super) counters: Vec<Option<u8>>,
    pub(super) threads: FxHashMap<ThreadId, usize>,
}

impl Host<'_> {
    /// One of its times on the experiment's clock.
    pub(super) fn time(&self, own: Nanos) -> Nanos {
        own.saturating_add(self.offset)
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
    pub tree: Vec<Node>,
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
    pub(super) distant: OnceLock<Links>,
}

impl<'a> Experiment<'a> {
    pub fn of(recordings: &'a [Recording], includes: impl Fn(&Process) -> bool) -> Self {
        let started = recordings.iter().map(|it| it.tables.run.started).min().unwrap_or(0);
        let mut experiment = Self { started, ..Self::default() };
        let (mut labels, mut known) = (HashMap::new(), HashMap::new());
        recordings.iter().for_each(|recording| experiment.add_host(recording, &mut labels, &mut known));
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
            let Host { offset, regions, counters, threads: indices, .. } = &mut experiment.hosts[host];
            for (&id, thread) in threads {
                let mut summary =
                    ThreadSummary { counts: reorder(&thread.summary.counts, counters), ..thread.summary.clone() };
                let times = [&mut summary.begin, &mut summary.end]
                    .into_iter()
                    .chain(summary.finalized.as_mut().map(|it| &mut it.0));
                times.for_each(|time| *time = time.saturating_add(*offset));
                let tree = thread
                    .tree
                    .iter()
                    .map(|node| Node {
                        region: regions[node.region.index()],
                        counts: reorder(&node.counts, counters),
                        recursive_counts: reorder(&node.recursive_counts, counters),
                        ..*node
                    })
                    .collect();
                indices.insert(id, experiment.threads.len());
                let renumbered = |tally| match tally {
                    Tally::Anomaly(Anomaly::Overlaps(other), region, node) => {
                        Tally::Anomaly(Anomaly::Overlaps(regions[other.index()]), regions[region.index()], node)
                    }
                    Tally::Anomaly(anomaly, region, node) => Tally::Anomaly(anomaly, regions[region.index()], node),
                    tally => tally,
                };
                let tallies = thread.tallies.iter().map(|(&tally, &sum)| (renumbered(tally), sum)).collect();
                experiment.threads.push(Thread { member, summary, tree, tallies });
            }
            experiment.members.push(Member { process, host, threads: first..experiment.threads.len() });
        }
        experiment
    }

    fn add_host(
        &mut self,
        recording: &'a Recording,
        labels: &mut HashMap<&'a str, RegionId>,
        known: &mut HashMap<&'a Communicator, CommunicatorId>,
    ) {
        let (tables, state) = (&recording.tables, &recording.tables.state);
        let offset = tables.run.started - self.started;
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
            offset,
            regions,
            communicators,
            threads: FxHashMap::default(),
        });
        self.duration = self.duration.max(state.end.saturating_add(offset));
        self.lost_events = self.lost_events.saturating_add(state.lost_events);
        self.doubts.extend(state.doubts.iter().chain((!state.is_finished).then_some(&Doubt::Unfinished)));
        self.unprobed.extend(tables.unprobed.iter().cloned());
        let cut = state.timeline_cut.map(|time| time.saturating_add(offset));
        self.timeline_cut = self.timeline_cut.into_iter().chain(cut).min();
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
        host.run.started_raw.wrapping_add(self.start).wrapping_add(time).wrapping_sub(host.offset)
    }

    pub fn timeline_end(&self) -> Nanos {
        self.timeline_cut.unwrap_or(self.duration).min(self.duration)
    }

    /// The members that a communicator's groups have, for those of this experiment's world.
    pub fn members_of(&self, communicator: &Communicator) -> [Vec<Option<usize>>; 2] {
        let ranks = self.ranks();
        let find = |&rank: &u32| {
            let key = |member: &Member| {
                member.process.rank.as_ref().map(|it| (it.world.cmp(&communicator.world), it.rank.cmp(&rank)))
            };
            ranks
                .binary_search_by(|member| {
                    key(member).map_or(std::cmp::Ordering::Greater, |(world, rank)| world.then(rank))
                })
                .ok()
        };
        communicator.groups.each_ref().map(|group| group.iter().map(find).collect())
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

    pub fn is_probed(&self) -> bool {
        self.hosts.iter().all(|host| !host.run.is_unprobed)
    }

    pub fn has_timeline(&self) -> bool {
        self.hosts.iter().all(|host| host.run.has_timeline)
    }
}
