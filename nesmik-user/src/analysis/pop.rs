//! The POP efficiencies, by TALP's formulas. `docs/efficiencies.md` explains them.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Experiment, Member};
use crate::control::Level;
use crate::model::{Nanos, RegionId, RegionKind};
use crate::recording::{Clock, Clocks};

/// One process's part in a region.
#[derive(Clone, Debug, Default)]
pub struct Share {
    /// An index of [`Experiment::members`].
    pub member: usize,
    pub host: usize,
    pub cpus: u64,
    pub visits: u64,
    pub mpi_calls: u64,
    pub elapsed: Nanos,
    pub useful: Nanos,
    pub mpi: Nanos,
}

pub struct Pop {
    pub shares: Vec<Share>,
}

#[derive(Debug, Default)]
pub struct Efficiencies {
    pub parallel: f64,
    pub mpi_parallel: f64,
    pub communication: f64,
    pub load_balance: f64,
    pub load_balance_in: f64,
    pub load_balance_out: f64,
}

impl Pop {
    pub fn sum(&self, field: impl Fn(&Share) -> u64) -> u64 {
        self.shares.iter().map(field).fold(0, u64::saturating_add)
    }

    pub fn elapsed(&self) -> Nanos {
        self.shares.iter().map(|share| share.elapsed).max().unwrap_or(0)
    }

    /// The least MPI time per CPU among groups of shares.
    fn least_mpi(&self, group: impl Fn(&Share) -> usize) -> f64 {
        let sums = self.shares.iter().map(|share| (group(share), (share.mpi as f64, share.cpus as f64)));
        let sums = sums.into_grouping_map().reduce(|a, _, b| (a.0 + b.0, a.1 + b.1));
        sums.into_values().map(|(time, cpus)| time / cpus).reduce(f64::min).unwrap_or(0.0)
    }

    pub fn least_mpi_of_rank(&self) -> f64 {
        self.least_mpi(|share| share.member)
    }

    pub fn least_mpi_of_node(&self) -> f64 {
        self.least_mpi(|share| share.host)
    }

    pub fn efficiencies(&self) -> Efficiencies {
        let sum = |field: fn(&Share) -> u64| self.sum(field) as f64;
        let (useful, mpi, elapsed) = (sum(|it| it.useful), sum(|it| it.mpi), self.elapsed() as f64);
        if useful == 0.0 {
            return Efficiencies::default();
        }
        let average = elapsed - mpi / sum(|it| it.cpus);
        let (best_rank, best_node) = (elapsed - self.least_mpi_of_rank(), elapsed - self.least_mpi_of_node());
        Efficiencies {
            parallel: useful / (useful + mpi),
            mpi_parallel: average / elapsed,
            communication: best_rank / elapsed,
            load_balance: average / best_rank,
            load_balance_in: best_node / best_rank,
            load_balance_out: average / best_node,
        }
    }
}

impl Experiment<'_> {
    /// The processes that count as CPUs: the ranks or, without MPI, all that were measured.
    pub fn workers(&self) -> &[Member] {
        if self.ranks().is_empty() { &self.members } else { self.ranks() }
    }

    fn share(&self, member: usize, visits: u64, clocks: Clocks) -> Share {
        let (elapsed, mpi, mpi_calls) = (clocks[Clock::Measured], clocks[Clock::Mpi], clocks[Clock::MpiCalls]);
        let host = self.members[member].host;
        Share { member, host, cpus: 1, visits, mpi_calls, elapsed, useful: elapsed.saturating_sub(mpi), mpi }
    }

    /// The whole run. As in TALP, a rank that has entered `MPI_Finalize` waits in MPI for the last one.
    pub fn global_pop(&self) -> Pop {
        let summaries = |member: &Member| self.threads[member.threads.clone()].iter().map(|thread| &thread.summary);
        let end_of = |member| summaries(member).map(|it| it.finalized.map_or(it.end, |(time, _)| time)).max();
        let end = self.workers().iter().filter_map(end_of).max().unwrap_or(0);
        let shares = self.workers().iter().enumerate().filter_map(|(index, member)| {
            // Reversed, so that the main thread wins a tie.
            let leading =
                summaries(member).rev().max_by_key(|it| (it.global[Clock::Mpi], it.global[Clock::Measured]))?;
            let mut clocks = leading.global;
            let wait = leading
                .finalized
                .filter(|(_, level)| *level >= Level::Profile)
                .map_or(0, |(time, _)| end.saturating_sub(time));
            [Clock::Measured, Clock::Mpi]
                .into_iter()
                .for_each(|clock| clocks[clock] = clocks[clock].saturating_add(wait));
            clocks[Clock::MpiCalls] =
                summaries(member).map(|it| it.global[Clock::MpiCalls]).fold(0, u64::saturating_add);
            Some(self.share(index, 1, clocks)).filter(|share| share.elapsed > 0)
        });
        Pop { shares: shares.collect() }
    }

    /// Each region that was measured at `profile` level. A process takes part with the thread that spent longest in it.
    pub fn region_pops(&self) -> BTreeMap<RegionId, Pop> {
        let mut pops: BTreeMap<RegionId, Pop> = BTreeMap::new();
        for (index, member) in self.workers().iter().enumerate() {
            let totals = self.threads[member.threads.clone()].iter().flat_map(|thread| thread.flat());
            let totals = totals.filter(|(region, it)| {
                self.region(*region).kind != RegionKind::Mpi && it.inclusive[Clock::Measured] > 0
            });
            for (region, totals) in totals.into_grouping_map().max_by_key(|_, it| it.inclusive[Clock::Measured]) {
                let pop = pops.entry(region).or_insert(Pop { shares: Vec::new() });
                pop.shares.push(self.share(index, totals.calls, totals.inclusive));
            }
        }
        pops
    }
}
