//! The definitions and totals of a recording. Times count from the attach.
//!
//! These types are the format. Fields and variants may be appended, fields with a default, and nothing else changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Clocks, Turn};
use crate::control::Level;
use crate::model::{
    Communicator, CommunicatorId, Costs, Counter, Doubt, Gauge, Nanos, Pid, Process, Region, RegionId, Tid, Unprobed,
    Volume,
};

/// Far more than there are names for the values that a probe can read.
pub const MAX_COUNTERS: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub host: String,
    pub program: String,
    /// The attach, since 1970.
    pub started: Nanos,
    /// The same on `CLOCK_MONOTONIC_RAW`.
    pub started_raw: Nanos,
    /// Whether the job was running before.
    pub is_late: bool,
    pub costs: Costs,
    /// The CPUs that the node has.
    pub cpus: u32,
    pub level: Level,
    pub has_timeline: bool,
    #[serde(default)]
    pub counters: Vec<Counter>,
    #[serde(default)]
    pub gauges: Vec<Gauge>,
    /// Whether it had no privilege, so that nothing is known of what happened within the command.
    #[serde(default)]
    pub is_unprobed: bool,
    /// The same on all nodes that were started together; empty for one that was started by itself.
    #[serde(default)]
    pub id: String,
    /// The hosts that were to take part, with commas between them.
    #[serde(default)]
    pub nodes: String,
    /// Whether the others began without it.
    #[serde(default)]
    pub is_tardy: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// How far the totals reach.
    pub end: Nanos,
    pub is_finished: bool,
    pub lost_events: u64,
    /// About every region.
    pub doubts: BTreeSet<Doubt>,
    /// Where the timeline stops for lack of room.
    pub timeline_cut: Option<Nanos>,
    /// How long the budget has kept the runtimes' probes out.
    pub gaps: Nanos,
    /// The functions that have cost too much, as patterns.
    pub too_hot: Vec<String>,
    /// The CPU time of the collector and the front end, once the run is over.
    #[serde(default)]
    pub tracer_time: Option<Nanos>,
}

/// A call path of one thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// An earlier node.
    pub parent: Option<u32>,
    pub region: RegionId,
    pub calls: u64,
    pub inclusive: Clocks,
    /// The part of `inclusive` that lay within another measured visit of the same region.
    pub recursive: Clocks,
    pub exclusive: Nanos,
    /// The shortest and the longest visit that has ended.
    pub extremes: Option<(Nanos, Nanos)>,
    /// As `inclusive` and `recursive`, by counter. What is left out is 0.
    #[serde(default)]
    pub counts: Vec<u64>,
    #[serde(default)]
    pub recursive_counts: Vec<u64>,
}

impl Node {
    pub fn add_visit(&mut self, time: Nanos) {
        self.extremes = Some(self.extremes.map_or((time, time), |(least, most)| (least.min(time), most.max(time))));
    }
}

/// The regions from the outermost to the node's.
pub fn path(tree: &[Node], node: Option<u32>) -> Vec<RegionId> {
    let nodes = std::iter::successors(node, |&node| tree[node as usize].parent);
    let mut path: Vec<RegionId> = nodes.map(|node| tree[node as usize].region).collect();
    path.reverse();
    path
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Anomaly {
    /// It stopped while this one, which started within it, went on.
    Overlaps(RegionId),
    StopWithoutStart,
    NeverStops,
    /// It was left by an exception or a long jump.
    Unwound,
}

/// Something that is counted per thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Tally {
    /// At a node.
    Bytes(Volume, u32),
    /// To a world rank.
    MessagesTo(u32),
    BytesTo(u32),
    /// Sends whose receive was found.
    Matched,
    UnmatchedSend,
    UnmatchedReceive,
    MatchedCollective,
    UnmatchedCollective,
    /// MPI calls whose arguments we have not seen, or not understood.
    UnknownCall,
    /// Of a region, at a node.
    Anomaly(Anomaly, RegionId, Option<u32>),
    /// Halves whose other side is on another node: to and from a world rank, and of collectives.
    SentAway(u32),
    ReceivedFrom(u32),
    SharedCollective(CommunicatorId),
}

/// Names a process for good: see [`Process::since`].
pub type ProcessKey = (Pid, Nanos);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ThreadId(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadSummary {
    pub process: ProcessKey,
    pub tid: Tid,
    pub begin: Nanos,
    pub end: Nanos,
    /// From the return of `MPI_Init` to the entry of `MPI_Finalize`, as far as that was within the measurement.
    pub global: Clocks,
    /// When its process entered `MPI_Finalize`, and at which level this thread then was.
    pub finalized: Option<(Nanos, Level)>,
    pub probe_time: Nanos,
    /// Whether it has worked in another thread's team.
    pub is_worker: bool,
    /// By counter.
    #[serde(default)]
    pub counts: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThreadProfile {
    pub summary: ThreadSummary,
    /// Shared with those who read it: the trees of a large job take most of the memory.
    pub tree: Arc<Vec<Node>>,
    pub tallies: BTreeMap<Tally, u64>,
}

/// Adds to the tables, or replaces what they have under the same key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    Run(Run),
    State(State),
    Region(RegionId, Region),
    Unprobed(Unprobed),
    Process(Process),
    Thread(ThreadId, ThreadSummary),
    Node(ThreadId, u32, Node),
    Tally(ThreadId, Tally, u64),
    Communicator(CommunicatorId, Communicator),
    Meeting(Turn),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tables {
    pub run: Run,
    pub state: State,
    pub regions: Vec<Region>,
    pub unprobed: BTreeSet<Unprobed>,
    pub communicators: Vec<Communicator>,
    pub processes: BTreeMap<ProcessKey, Process>,
    pub threads: BTreeMap<ThreadId, ThreadProfile>,
    /// The first and the last time that each world has met. They align the nodes' clocks even without a timeline.
    pub meetings: BTreeMap<CommunicatorId, [Turn; 2]>,
}

impl Tables {
    /// Refuses an entry that refers to what is not there, so that nobody else needs to check.
    pub fn apply(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Run(run) => {
                ensure!(run.counters.len() <= MAX_COUNTERS, "there are too many counters");
                self.run = run;
            }
            Entry::State(state) => self.state = state,
            Entry::Region(id, region) => put(&mut self.regions, id.index(), region)?,
            Entry::Unprobed(unprobed) => drop(self.unprobed.insert(unprobed)),
            Entry::Process(process) => drop(self.processes.insert((process.pid, process.since), process)),
            Entry::Thread(id, summary) => {
                ensure!(self.processes.contains_key(&summary.process), "a thread has no process");
                self.threads.entry(id).or_default().summary = summary;
            }
            Entry::Communicator(id, communicator) => put(&mut self.communicators, id.index(), communicator)?,
            Entry::Meeting(turn) => {
                ensure!(turn.communicator.index() < self.communicators.len(), "a meeting has no communicator");
                self.meetings.entry(turn.communicator).or_insert([turn; 2])[1] = turn;
            }
            Entry::Tally(id, tally, sum) => {
                let thread = self.threads.get_mut(&id).context("a count has no thread")?;
                let (node, regions) = match tally {
                    Tally::Bytes(_, node) => (Some(node), None),
                    Tally::Anomaly(Anomaly::Overlaps(other), region, node) => (node, Some(region.max(other))),
                    Tally::Anomaly(_, region, node) => (node, Some(region)),
                    _ => (None, None),
                };
                let is_sound = node.is_none_or(|it| (it as usize) < thread.tree.len())
                    && regions.is_none_or(|it| it.index() < self.regions.len())
                    && !matches!(tally, Tally::SharedCollective(id) if id.index() >= self.communicators.len());
                ensure!(is_sound, "a count is malformed");
                thread.tallies.insert(tally, sum);
            }
            Entry::Node(id, index, node) => {
                let is_sound =
                    node.parent.is_none_or(|parent| parent < index) && node.region.index() < self.regions.len();
                ensure!(is_sound, "a call path is malformed");
                let thread = self.threads.get_mut(&id).context("a call path has no thread")?;
                put(Arc::make_mut(&mut thread.tree), index as usize, node)?;
            }
        }
        Ok(())
    }

    /// The fewest entries that give these tables.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let regions = (0..).zip(&self.regions).map(|(id, region)| Entry::Region(RegionId(id), region.clone()));
        let threads = self.threads.iter().flat_map(|(&id, thread)| {
            let nodes = (0..).zip(&*thread.tree).map(move |(index, node)| Entry::Node(id, index, node.clone()));
            let tallies = thread.tallies.iter().map(move |(&tally, &sum)| Entry::Tally(id, tally, sum));
            std::iter::once(Entry::Thread(id, thread.summary.clone())).chain(nodes).chain(tallies)
        });
        std::iter::once(Entry::Run(self.run.clone()))
            .chain(regions)
            .chain((0..).zip(&self.communicators).map(|(id, it)| Entry::Communicator(CommunicatorId(id), it.clone())))
            .chain(self.meetings.values().flatten().copied().map(Entry::Meeting))
            .chain(self.unprobed.iter().cloned().map(Entry::Unprobed))
            .chain(self.processes.values().cloned().map(Entry::Process))
            .chain(threads)
            .chain([Entry::State(self.state.clone())])
    }
}

fn put<T>(table: &mut Vec<T>, index: usize, value: T) -> Result<()> {
    ensure!(index <= table.len(), "a table has a gap");
    if index == table.len() {
        table.push(value)
    } else {
        table[index] = value
    }
    Ok(())
}
