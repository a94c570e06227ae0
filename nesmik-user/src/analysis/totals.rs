//! Sums over call trees.

use std::collections::BTreeMap;

use super::{Experiment, Thread};
use crate::model::{Nanos, RegionId, add_counts};
use crate::recording::{Clocks, Node, Tally};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub calls: u64,
    /// Recursion counts once.
    pub inclusive: Clocks,
    pub exclusive: Nanos,
}

impl Totals {
    fn add(&mut self, calls: u64, inclusive: Clocks, exclusive: Nanos) {
        self.calls = self.calls.saturating_add(calls);
        self.inclusive += inclusive;
        self.exclusive = self.exclusive.saturating_add(exclusive);
    }
}

pub(super) fn is_visited(node: &Node) -> bool {
    node.calls > 0 || node.inclusive != Clocks::default()
}

impl Thread {
    /// The regions that were measured in this thread.
    pub fn flat(&self) -> BTreeMap<RegionId, Totals> {
        let mut flat: BTreeMap<RegionId, Totals> = BTreeMap::new();
        for node in self.tree.iter().filter(|node| is_visited(node)) {
            flat.entry(node.region).or_default().add(node.calls, node.inclusive - node.recursive, node.exclusive);
        }
        flat
    }
}

impl Experiment<'_> {
    /// The sum of the tallies that are `wanted`.
    pub fn tally(&self, wanted: impl Fn(&Tally) -> bool) -> u64 {
        let tallies = self.threads.iter().flat_map(|thread| &thread.tallies);
        tallies.filter(|(tally, _)| wanted(tally)).fold(0, |sum, (_, &amount)| sum.saturating_add(amount))
    }

    /// By region and counter, summed over threads. They are inclusive, and recursion counts once.
    pub fn counts(&self) -> BTreeMap<RegionId, Vec<u64>> {
        let mut counts: BTreeMap<RegionId, Vec<u64>> = BTreeMap::new();
        for node in self.threads.iter().flat_map(|thread| &*thread.tree).filter(|node| !node.counts.is_empty()) {
            let recursive = node.recursive_counts.iter().chain(std::iter::repeat(&0));
            add_counts(
                counts.entry(node.region).or_default(),
                node.counts.iter().zip(recursive).map(|(all, it)| all.saturating_sub(*it)),
            );
        }
        counts
    }

    /// Summed over threads.
    pub fn flat(&self) -> BTreeMap<RegionId, Totals> {
        let mut flat: BTreeMap<RegionId, Totals> = BTreeMap::new();
        for (region, totals) in self.threads.iter().flat_map(Thread::flat) {
            flat.entry(region).or_default().add(totals.calls, totals.inclusive, totals.exclusive);
        }
        flat
    }
}
