//! The call tree with its metrics: their sums for every path, and their spread over threads for the dearest.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use crate::analysis::{CallTree, Experiment, Path, Thread};
use crate::backends::talp::Row;
use crate::model::{RegionId, Unit, Volume};
use crate::recording::{Clock, Node, Tally};

pub const USEFUL_TIME: &str = "Useful time";
/// What the efficiencies of a path count for, in pieces of detail.
const EFFICIENCY_PIECES: usize = 50;

type Read = Box<dyn Fn(&Thread, u32) -> u64>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metric {
    name: String,
    unit: &'static str,
    is_inclusive: bool,
    /// By path.
    sums: Vec<u64>,
    #[serde(skip)]
    read: Read,
}

#[derive(Serialize)]
struct Spread {
    threads: Vec<usize>,
    /// By metric, for those threads.
    values: Vec<Vec<u64>>,
    efficiencies: Option<Value>,
}

/// By path, in pre-order.
#[derive(Serialize)]
pub struct Tree {
    parents: Vec<Option<usize>>,
    regions: Vec<RegionId>,
    metrics: Vec<Metric>,
    spreads: Vec<Option<Spread>>,
}

fn of_node(read: impl Fn(&Node) -> u64 + 'static) -> Read {
    Box::new(move |thread, node| read(&thread.tree[node as usize]))
}

fn of_bytes(volume: Volume) -> Read {
    Box::new(move |thread, node| thread.tallies.get(&Tally::Bytes(volume, node)).copied().unwrap_or(0))
}

fn values(experiment: &Experiment, path: &Path, read: &Read) -> Vec<u64> {
    path.nodes.iter().map(|&(thread, node)| read(&experiment.threads[thread], node)).collect()
}

/// Inclusive and exclusive time, and then those that are not 0 throughout.
fn metrics(experiment: &Experiment, tree: &CallTree) -> Vec<Metric> {
    let basic = [
        ("Inclusive time", "ns", true, of_node(|it| it.inclusive[Clock::Wall])),
        ("Exclusive time", "ns", false, of_node(|it| it.exclusive)),
        ("Calls", "", false, of_node(|it| it.calls)),
        (USEFUL_TIME, "ns", true, of_node(|it| it.inclusive.useful())),
        ("Time in MPI", "ns", true, of_node(|it| it.inclusive[Clock::Mpi])),
        ("Time waiting in OpenMP", "ns", true, of_node(|it| it.inclusive[Clock::Wait])),
        ("Bytes sent", "B", false, of_bytes(Volume::Sent)),
        ("Bytes received", "B", false, of_bytes(Volume::Received)),
    ];
    let counters = experiment.counters.iter().enumerate().map(|(index, counter)| {
        let unit = if counter.unit == Unit::Count { "" } else { counter.unit.symbol() };
        (&*counter.name, unit, true, of_node(move |it| it.counts.get(index).copied().unwrap_or(0)))
    });
    let metrics = basic.into_iter().chain(counters).map(|(name, unit, is_inclusive, read)| {
        let sum = |path| values(experiment, path, &read).into_iter().fold(0, u64::saturating_add);
        Metric { name: name.into(), unit, is_inclusive, sums: tree.0.iter().map(sum).collect(), read }
    });
    metrics.enumerate().filter(|(index, it)| *index < 2 || it.sums.iter().any(|&sum| sum > 0)).map(|it| it.1).collect()
}

impl Tree {
    /// The spreads have `detail` values at most.
    pub fn of(experiment: &Experiment, tree: &CallTree, mut detail: usize) -> Self {
        let metrics = metrics(experiment, tree);
        let mut spreads = tree.0.iter().map(|_| None).collect_vec();
        for (index, path) in tree.0.iter().enumerate().sorted_by_key(|&(index, _)| Reverse(metrics[0].sums[index])) {
            let Some(left) = detail.checked_sub(path.nodes.len() * metrics.len() + EFFICIENCY_PIECES) else { break };
            let is_exact = experiment.region(path.region).doubts.is_empty();
            detail = left;
            spreads[index] = Some(Spread {
                threads: path.nodes.iter().map(|&(thread, _)| thread).collect(),
                values: metrics.iter().map(|metric| values(experiment, path, &metric.read)).collect(),
                efficiencies: experiment.path_pop(path).map(|pop| Row { pop, is_exact }.object(experiment)),
            });
        }
        let (parents, regions) = tree.0.iter().map(|path| (path.parent, path.region)).unzip();
        Self { parents, regions, metrics, spreads }
    }
}
