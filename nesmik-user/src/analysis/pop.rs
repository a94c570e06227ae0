//! The POP efficiencies, by TALP's formulas. `docs/efficiencies.md` explains them.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Experiment, Member, Path};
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
    /// 0 without OpenMP.
    pub omp_threads: u64,
    pub visits: u64,
    pub mpi_calls: u64,
    pub parallels: u64,
    pub tasks: u64,
    /// Of useful time.
    pub cycles: u64,
    pub instructions: u64,
    pub elapsed: Nanos,
    pub useful: Nanos,
    pub mpi: Nanos,
    /// Of workers, while their master is in MPI outside parallel regions. It is part of `serialization`.
    pub worker_idle: Nanos,
    pub imbalance: Nanos,
    pub scheduling: Nanos,
    pub serialization: Nanos,
}

#[derive(Default)]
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
    pub omp_parallel: f64,
    pub omp_load_balance: f64,
    pub omp_scheduling: f64,
    pub omp_serialization: f64,
}

impl Pop {
    pub fn sum(&self, field: impl Fn(&Share) -> u64) -> u64 {
        self.shares.iter().map(field).fold(0, u64::saturating_add)
    }

    pub fn elapsed(&self) -> Nanos {
        self.shares.iter().map(|share| share.elapsed).max().unwrap_or(0)
    }

    /// The least time per CPU that MPI costs, among groups of shares.
    fn least_mpi(&self, group: impl Fn(&Share) -> usize) -> f64 {
        let sums = self.shares.iter().map(|it| (group(it), (it.mpi as f64 + it.worker_idle as f64, it.cpus as f64)));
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
        let average = elapsed - (mpi + sum(|it| it.worker_idle)) / sum(|it| it.cpus);
        let (best_rank, best_node) = (elapsed - self.least_mpi_of_rank(), elapsed - self.least_mpi_of_node());
        let active = useful + mpi;
        let with_serial = active + sum(|it| it.serialization);
        let with_imbalance = with_serial + sum(|it| it.imbalance);
        let total = with_imbalance + sum(|it| it.scheduling);
        Efficiencies {
            parallel: useful / total,
            mpi_parallel: average / elapsed,
            communication: best_rank / elapsed,
            load_balance: average / best_rank,
            load_balance_in: best_node / best_rank,
            load_balance_out: average / best_node,
            omp_parallel: active / total,
            omp_load_balance: with_serial / with_imbalance,
            omp_scheduling: with_imbalance / total,
            omp_serialization: active / with_serial,
        }
    }
}

/// One thread's part in a region.
#[derive(Clone, Copy)]
struct Stint {
    thread: usize,
    visits: u64,
    clocks: Clocks,
}

impl Experiment<'_> {
    /// The processes that count as CPUs: the ranks or, without MPI, all that were measured.
    pub fn workers(&self) -> &[Member] {
        if self.ranks().is_empty() { &self.members } else { self.ranks() }
    }

    /// The thread that stands for its process: the one that leads teams, or else has spent the longest in MPI.
    pub(super) fn leader(&self, member: &Member) -> Option<usize> {
        let rank = |&thread: &usize| {
            let (summary, clocks) = (&self.threads[thread].summary, self.threads[thread].summary.global);
            (!summary.is_worker, clocks[Clock::InTeam], clocks[Clock::Mpi], clocks[Clock::Wall])
        };
        // Reversed, so that the main thread wins a tie.
        member.threads.clone().rev().max_by_key(rank)
    }

    /// A region that lies within parallel regions has the threads that entered it as its CPUs. Any other has one
    /// thread's time, and all the CPUs of its process.
    fn share(&self, member: usize, stints: &[Stint]) -> Option<Share> {
        let (workers, masters): (Vec<Stint>, Vec<Stint>) =
            stints.iter().partition(|it| self.threads[it.thread].summary.is_worker);
        let master = masters.into_iter().max_by_key(|it| it.clocks[Clock::Measured]);
        let stints: Vec<Stint> =
            master.into_iter().chain(workers.iter().copied()).filter(|it| it.clocks[Clock::Measured] > 0).collect();
        let elapsed = stints.iter().map(|it| it.clocks[Clock::Measured]).max()?;
        let mut sum = Clocks::default();
        stints.iter().for_each(|stint| sum += stint.clocks);

        let (process, host) = (&self.members[member].process, self.members[member].host);
        let leads = sum[Clock::Parallels] > 0 || sum[Clock::WorkerUseful] > 0;
        let is_within = !workers.is_empty() || !leads && sum[Clock::InTeam] == elapsed;
        let cpus = u64::from(process.threads.max(1)).min(if is_within { stints.len() as u64 } else { u64::MAX });
        let useful = sum.useful().saturating_add(sum[Clock::WorkerUseful]);
        let mpi = sum[Clock::Mpi].saturating_add(sum[Clock::WorkerMpi]);
        let (imbalance, scheduling) =
            if is_within { (sum[Clock::Wait], 0) } else { (sum[Clock::Imbalance], sum[Clock::Scheduling]) };
        let outside =
            [useful, mpi, imbalance, scheduling].into_iter().fold(elapsed.saturating_mul(cpus), u64::saturating_sub);
        Some(Share {
            member,
            host,
            cpus,
            omp_threads: if process.threads > 0 { cpus } else { 0 },
            visits: stints[0].visits,
            mpi_calls: sum[Clock::MpiCalls],
            parallels: sum[Clock::Parallels],
            tasks: sum[Clock::Tasks],
            cycles: sum[Clock::Cycles],
            instructions: sum[Clock::Instructions],
            elapsed,
            useful,
            mpi,
            worker_idle: sum[Clock::Mpi].saturating_sub(sum[Clock::MpiInTeam]).saturating_mul(cpus - 1),
            imbalance,
            scheduling,
            serialization: if is_within { 0 } else { outside },
        })
    }

    fn pop(&self, stints: impl IntoIterator<Item = Stint>) -> Pop {
        let by_member = stints.into_iter().into_group_map_by(|stint| self.threads[stint.thread].member);
        let by_member = by_member
            .into_iter()
            .filter(|&(member, _)| member < self.workers().len())
            .sorted_by_key(|&(member, _)| member);
        Pop { shares: by_member.filter_map(|(member, stints)| self.share(member, &stints)).collect() }
    }

    /// The whole run. As in TALP, a rank that has entered `MPI_Finalize` waits in MPI for the last one.
    pub fn global_pop(&self) -> Pop {
        let summaries = |member: &Member| self.threads[member.threads.clone()].iter().map(|thread| &thread.summary);
        let end = self
            .workers()
            .iter()
            .flat_map(summaries)
            .map(|it| it.finalized.map_or(it.end, |(time, _)| time))
            .max()
            .unwrap_or(0);
        self.pop(self.workers().iter().filter_map(|member| {
            let thread = self.leader(member)?;
            let (mut clocks, finalized) = (self.threads[thread].summary.global, self.threads[thread].summary.finalized);
            let wait =
                finalized.filter(|(_, level)| *level >= Level::Profile).map_or(0, |(time, _)| end.saturating_sub(time));
            [Clock::Measured, Clock::Mpi]
                .into_iter()
                .for_each(|clock| clocks[clock] = clocks[clock].saturating_add(wait));
            let own = summaries(member).filter(|summary| !summary.is_worker);
            clocks[Clock::MpiCalls] = own.map(|it| it.global[Clock::MpiCalls]).fold(0, u64::saturating_add);
            Some(Stint { thread, visits: 1, clocks })
        }))
    }

    fn has_efficiency(&self, region: RegionId) -> bool {
        self.region(region).kind.is_users() || self.region(region).kind == RegionKind::Parallel
    }

    /// The user's regions and the parallel ones, as far as they were measured at `profile` level.
    pub fn region_pops(&self) -> BTreeMap<RegionId, Pop> {
        let stints = self.threads.iter().enumerate().flat_map(|(thread, own)| {
            own.flat()
                .into_iter()
                .map(move |(region, totals)| (region, Stint { thread, visits: totals.calls, clocks: totals.inclusive }))
        });
        let stints = stints.filter(|&(region, _)| self.has_efficiency(region)).into_group_map();
        stints
            .into_iter()
            .map(|(region, stints)| (region, self.pop(stints)))
            .filter(|(_, pop)| !pop.shares.is_empty())
            .collect()
    }

    /// The same for one call path.
    pub fn path_pop(&self, path: &Path) -> Option<Pop> {
        let nodes = path.nodes.iter().map(|&(thread, node)| (thread, &self.threads[thread].tree[node as usize]));
        let stints = nodes.filter(|(_, node)| super::totals::is_visited(node));
        let pop = self.pop(stints.map(|(thread, node)| Stint { thread, visits: node.calls, clocks: node.inclusive }));
        (self.has_efficiency(path.region) && !pop.shares.is_empty()).then_some(pop)
    }
}
