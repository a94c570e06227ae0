//! The definitions and totals of a recording. Times count from the attach.
//!
//! These types are the format. Fields and variants may be appended, fields with a default, and nothing else changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{AddAssign, Index, IndexMut, Sub};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::control::Level;
use crate::model::{Doubt, Nanos, Pid, Process, Region, RegionId, Tid, Unprobed};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub host: String,
    pub program: String,
    /// The attach, since 1970.
    pub started: Nanos,
    /// The CPUs that the node has.
    pub cpus: u32,
    pub level: Level,
    pub has_timeline: bool,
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
}

/// Something that adds up while a thread runs.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    Wall,
    /// Time at `profile` level or above.
    Measured,
    /// The part of that in MPI.
    Mpi,
    MpiCalls,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<u64>", into = "Vec<u64>")]
pub struct Clocks([u64; 4]);

impl From<Vec<u64>> for Clocks {
    fn from(values: Vec<u64>) -> Self {
        Self(std::array::from_fn(|index| values.get(index).copied().unwrap_or(0)))
    }
}

impl From<Clocks> for Vec<u64> {
    fn from(Clocks(values): Clocks) -> Self {
        values[..values.iter().rposition(|&value| value != 0).map_or(0, |last| last + 1)].to_vec()
    }
}

impl Index<Clock> for Clocks {
    type Output = u64;

    fn index(&self, clock: Clock) -> &u64 {
        &self.0[clock as usize]
    }
}

impl IndexMut<Clock> for Clocks {
    fn index_mut(&mut self, clock: Clock) -> &mut u64 {
        &mut self.0[clock as usize]
    }
}

impl AddAssign for Clocks {
    fn add_assign(&mut self, other: Self) {
        self.0 = std::array::from_fn(|index| self.0[index].wrapping_add(other.0[index]));
    }
}

impl Sub for Clocks {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].wrapping_sub(other.0[index])))
    }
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
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThreadProfile {
    pub summary: ThreadSummary,
    pub tree: Vec<Node>,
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
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tables {
    pub run: Run,
    pub state: State,
    pub regions: Vec<Region>,
    pub unprobed: BTreeSet<Unprobed>,
    pub processes: BTreeMap<ProcessKey, Process>,
    pub threads: BTreeMap<ThreadId, ThreadProfile>,
}

impl Tables {
    /// Refuses an entry that refers to what is not there, so that nobody else needs to check.
    pub fn apply(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Run(run) => self.run = run,
            Entry::State(state) => self.state = state,
            Entry::Region(id, region) => put(&mut self.regions, id.index(), region)?,
            Entry::Unprobed(unprobed) => drop(self.unprobed.insert(unprobed)),
            Entry::Process(process) => drop(self.processes.insert((process.pid, process.since), process)),
            Entry::Thread(id, summary) => {
                ensure!(self.processes.contains_key(&summary.process), "a thread has no process");
                self.threads.entry(id).or_default().summary = summary;
            }
            Entry::Node(id, index, node) => {
                let is_sound =
                    node.parent.is_none_or(|parent| parent < index) && node.region.index() < self.regions.len();
                ensure!(is_sound, "a call path is malformed");
                put(&mut self.threads.get_mut(&id).context("a call path has no thread")?.tree, index as usize, node)?;
            }
        }
        Ok(())
    }

    /// The fewest entries that give these tables.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let regions = (0..).zip(&self.regions).map(|(id, region)| Entry::Region(RegionId(id), region.clone()));
        let threads = self.threads.iter().flat_map(|(&id, thread)| {
            let nodes = (0..).zip(&thread.tree).map(move |(index, node)| Entry::Node(id, index, node.clone()));
            std::iter::once(Entry::Thread(id, thread.summary.clone())).chain(nodes)
        });
        std::iter::once(Entry::Run(self.run.clone()))
            .chain(regions)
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
