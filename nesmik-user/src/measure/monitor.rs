//! Follows the collector's reports without recording them, for a live view.

use rustc_hash::FxHashMap;

use super::Limit;
use super::governor::Governor;
use super::processes::Processes;
use crate::collector::{Order, Report};
use crate::control::Level;
use crate::model::{Gauge, Nanos, Process, Quantity, RegionKind};
use crate::recording::{Clock, Clocks, ThreadId};

pub struct RankState {
    pub process: Process,
    /// Since the last look, of the thread that was longest in MPI.
    pub measured: Nanos,
    pub mpi: Nanos,
    /// The MPI call that this thread is in.
    pub call: Option<String>,
}

/// What has happened since the last look.
#[derive(Default)]
pub struct Look {
    pub ranks: Vec<RankState>,
    /// Of the node, per second.
    pub cache_lines: Option<f64>,
    pub watts: Option<f64>,
}

pub struct Monitor {
    processes: Processes,
    clocks: FxHashMap<ThreadId, Clocks>,
    gauges: Vec<(Gauge, u64)>,
    /// The first and the last sample in those sums.
    sampled: [Nanos; 2],
    rates: [Option<f64>; 2],
}

impl Monitor {
    pub fn new(limit: Limit, cpus: u32) -> Self {
        let mut processes = Processes::new(Level::Profile, Vec::new(), true);
        processes.governor = limit.0.map(|limit| Governor::new(limit, cpus, true));
        let (clocks, gauges, sampled, rates) = Default::default();
        Self { processes, clocks, gauges, sampled, rates }
    }

    pub fn take_orders(&mut self) -> Vec<Order> {
        self.processes.take_orders()
    }

    pub fn add(&mut self, report: &Report) {
        self.processes.follow(report);
        match report {
            Report::Counters(.., gauges) => self.gauges = gauges.iter().map(|gauge| (gauge.clone(), 0)).collect(),
            Report::Sample(time, counts) => {
                self.sampled = [if self.sampled[0] == 0 { *time } else { self.sampled[0] }, *time];
                self.gauges.iter_mut().zip(counts).for_each(|((_, sum), count)| *sum += count);
            }
            _ => {}
        }
    }

    /// Since the collector last began.
    pub fn time(&self) -> Nanos {
        self.processes.context.log.time
    }

    pub fn look(&mut self) -> Look {
        self.processes.take_entries();
        self.processes.context.log.tallies.clear();
        let (before, regions) = (std::mem::take(&mut self.clocks), self.processes.context.regions.all());
        let mut ranks = Vec::new();
        for live in self.processes.live.values().filter(|live| live.process.rank.is_some()) {
            self.clocks.extend(live.threads.values().map(|thread| (thread.id, thread.whole_clocks())));
            let passed = live
                .threads
                .values()
                .map(|thread| (thread, thread.whole_clocks() - before.get(&thread.id).copied().unwrap_or_default()));
            let leader = passed.max_by_key(|(thread, passed)| {
                (passed[Clock::Mpi], thread.summary.tid == live.process.pid.main_thread())
            });
            ranks.extend(leader.map(|(thread, passed)| {
                RankState {
                    process: live.process.clone(),
                    measured: passed[Clock::Measured],
                    mpi: passed[Clock::Mpi],
                    call: thread
                        .calls()
                        .filter_map(|call| call.region)
                        .map(|id| &regions[id.index()])
                        .find(|it| it.kind == RegionKind::Mpi)
                        .map(|it| it.label.clone()),
                }
            }));
        }
        if self.sampled[1] > self.sampled[0] {
            let seconds = (self.sampled[1] - self.sampled[0]) as f64 / 1e9;
            let rate = |is_wanted: fn(Quantity) -> bool| {
                let sums = self
                    .gauges
                    .iter()
                    .filter(|(gauge, _)| is_wanted(gauge.quantity))
                    .map(|&(_, sum)| sum as f64 / seconds);
                sums.reduce(|a, b| a + b)
            };
            self.rates =
                [rate(|it| it.channel().is_some()), rate(Quantity::is_energy).map(|microwatts| microwatts / 1e6)];
            self.gauges.iter_mut().for_each(|(_, sum)| *sum = 0);
            self.sampled[0] = self.sampled[1];
        }
        Look { ranks, cache_lines: self.rates[0], watts: self.rates[1] }
    }
}
