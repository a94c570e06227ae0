//! Estimates what a thread does while the runtimes' probes are out, from the window before.

use crate::measure::tree::Tree;
use crate::model::{Nanos, RegionId};
use crate::recording::{Clock, Clocks, Node};

/// Of a call path.
#[derive(Clone, Copy, Default)]
struct Figures {
    calls: u64,
    inclusive: Clocks,
    exclusive: Nanos,
}

impl From<&Node> for Figures {
    fn from(node: &Node) -> Self {
        Self { calls: node.calls, inclusive: node.inclusive, exclusive: node.exclusive }
    }
}

/// A thread's totals where a window opens.
pub struct Window {
    clocks: Clocks,
    nodes: Vec<Figures>,
}

/// What a window has measured, less the probes' own time.
pub struct Pace {
    clocks: Clocks,
    /// The runtimes' call paths.
    nodes: Vec<(u32, Figures)>,
    /// The thread's own time when the gap began, and how many such windows are booked since.
    since: Nanos,
    booked: f64,
}

fn own_time(clocks: &Clocks) -> Nanos {
    clocks[Clock::Wall].saturating_sub(clocks[Clock::Probes])
}

fn without_probes(mut clocks: Clocks) -> Clocks {
    (clocks[Clock::Wall], clocks[Clock::Probes]) = (own_time(&clocks), 0);
    clocks
}

impl Window {
    pub fn open(clocks: Clocks, tree: &Tree) -> Self {
        Self { clocks, nodes: tree.nodes().iter().map(Figures::from).collect() }
    }

    pub fn length(&self, clocks: &Clocks) -> Nanos {
        clocks[Clock::Wall] - self.clocks[Clock::Wall]
    }

    pub fn close(self, clocks: Clocks, tree: &Tree, is_runtime: impl Fn(RegionId) -> bool) -> Pace {
        let passed = |(index, node): (usize, &Node)| {
            let before = self.nodes.get(index).copied().unwrap_or_default();
            let (with_probes, exclusive) =
                (node.inclusive - before.inclusive, node.exclusive.saturating_sub(before.exclusive));
            let share = own_time(&with_probes) as f64 / with_probes[Clock::Wall].max(1) as f64;
            (
                index as u32,
                Figures {
                    calls: node.calls - before.calls,
                    inclusive: without_probes(with_probes),
                    exclusive: (exclusive as f64 * share) as Nanos,
                },
            )
        };
        let nodes = tree.nodes().iter().enumerate().filter(|(_, node)| is_runtime(node.region)).map(passed);
        let nodes = nodes.filter(|(_, figures)| figures.calls > 0 || figures.inclusive[Clock::Wall] > 0).collect();
        Pace { clocks: without_probes(clocks - self.clocks), nodes, since: own_time(&clocks), booked: 0.0 }
    }
}

impl Pace {
    /// Samples tell MPI's share of a thread, but not a team's figures.
    pub fn can_be_polled(&self) -> bool {
        self.clocks[Clock::InTeam] == 0
    }

    /// The thread's own time that is not booked yet.
    pub fn backlog(&self, clocks: &Clocks) -> Nanos {
        own_time(clocks)
            .saturating_sub(self.since)
            .saturating_sub((self.booked * self.clocks[Clock::Wall] as f64) as Nanos)
    }

    /// The call path on which the window has had most of a region.
    pub fn node_of(&self, region: RegionId, tree: &Tree) -> Option<u32> {
        let own = self.nodes.iter().filter(|(index, _)| tree.nodes()[*index as usize].region == region);
        own.max_by_key(|(_, figures)| figures.inclusive[Clock::Wall]).map(|&(index, _)| index)
    }

    /// Books the backlog on the runtimes' call paths, and returns what the thread's clocks lack. `polled` has the time
    /// in MPI by call path, where samples have told it.
    pub fn extend(&mut self, clocks: &Clocks, tree: &mut Tree, polled: Option<&[(u32, Nanos)]>) -> Clocks {
        let windows = own_time(clocks).saturating_sub(self.since) as f64 / self.clocks[Clock::Wall].max(1) as f64;
        let booked = std::mem::replace(&mut self.booked, windows);
        let more = |amount: u64| ((amount as f64 * windows) as u64).saturating_sub((amount as f64 * booked) as u64);
        for &(index, Figures { calls, inclusive, exclusive }) in &self.nodes {
            tree.change(index).calls += more(calls);
            if polled.is_none() {
                self.book(tree, index, inclusive.map(more), more(exclusive));
            }
        }
        let mut lacking = self.clocks.map(more);
        lacking[Clock::Wall] = 0;
        if let Some(polled) = polled {
            lacking[Clock::Mpi] = polled.iter().map(|&(_, time)| time).sum();
            for &(index, time) in polled {
                let mut inclusive = Clocks::default();
                [Clock::Wall, Clock::Measured, Clock::Mpi].into_iter().for_each(|clock| inclusive[clock] = time);
                self.book(tree, index, inclusive, time);
            }
        }
        lacking
    }

    /// Until now, the time was its caller's own.
    fn book(&self, tree: &mut Tree, index: u32, inclusive: Clocks, exclusive: Nanos) {
        let node = tree.change(index);
        node.inclusive += inclusive;
        node.exclusive += exclusive;
        if let Some(caller) = node.parent.filter(|&parent| self.nodes.binary_search_by_key(&parent, |it| it.0).is_err())
        {
            let caller = tree.change(caller);
            caller.exclusive = caller.exclusive.saturating_sub(inclusive[Clock::Wall]);
        }
    }
}
