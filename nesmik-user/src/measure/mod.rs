//! Turns the collector's reports into the totals and the timeline of a recording, under tool control.

mod annotations;
mod budget;
mod gaps;
mod governor;
mod hot_map;
mod log;
mod meter;
mod monitor;
mod mpi;
mod process;
mod processes;
mod regions;
mod reports;
mod teams;
mod thread;
mod tree;

use anyhow::Result;
pub use budget::Limit;
use governor::Governor;
pub use monitor::{Look, Monitor, RankState};
use processes::Processes;

use crate::collector::{Order, Report};
use crate::control::Directive;
use crate::model::{Doubt, Nanos, Pattern, Process, Region, Tid, cpu_time};
use crate::recording::{Entry, Event, Recording, Run, Sample, Tables, ThreadId, Writer};

const CHECKPOINT_PERIOD: Nanos = 500_000_000;

pub struct Measurement {
    writer: Writer,
    run: Run,
    processes: Processes,
    /// Our CPU time at the attach.
    used: Nanos,
}

impl Measurement {
    pub fn new(writer: Writer, run: Run, directives: Vec<Directive>, limit: Limit) -> Self {
        let mut processes = Processes::new(run.level, directives, run.is_late);
        processes.governor = limit.0.map(|limit| Governor::new(limit, run.cpus, !run.has_timeline));
        Self { writer, processes, run, used: 0 }
    }

    pub fn take_orders(&mut self) -> Vec<Order> {
        self.processes.take_orders()
    }

    pub fn records(&self) -> u64 {
        self.processes.records
    }

    /// Takes effect at the attach.
    pub fn set_tardy(&mut self, is_tardy: bool) {
        self.run.is_tardy = is_tardy;
    }

    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    pub fn tables(&self) -> &Tables {
        self.writer.tables()
    }

    pub fn regions(&self) -> &[Region] {
        self.processes.context.regions.all()
    }

    /// Whether the control file has this name.
    pub fn is_directed(&self, pattern: &Pattern) -> bool {
        self.processes.context.regions.rules.names(pattern)
    }

    /// The timeline's events from the last report.
    pub fn events(&self) -> &[Event] {
        &self.processes.context.log.events
    }

    /// Whose event this is.
    pub fn thread(&self, id: ThreadId) -> Option<(&Process, Tid)> {
        self.processes.describe(id)
    }

    pub fn add(&mut self, report: Report) -> Result<()> {
        self.processes.follow(&report);
        let mut is_checkpoint = false;
        match report {
            Report::Costs(costs) => self.run.costs = costs,
            Report::Counters(all, _, gauges) => {
                self.run.has_timeline |= !gauges.is_empty();
                (self.run.counters, self.run.gauges) = (all, gauges);
            }
            Report::Sample(time, counts) => {
                self.writer.add_sample(&Sample { time: self.processes.since_attach(time), counts })
            }
            Report::Doubt(None, doubt) => drop(self.writer.state().doubts.insert(doubt)),
            Report::Lost(count) => {
                self.writer.state().lost_events = count;
                self.writer.state().doubts.insert(Doubt::LostEvents);
            }
            Report::Unprobed(unprobed) => self.writer.add(Entry::Unprobed(unprobed))?,
            Report::Communicator(id, communicator) => self.writer.add(Entry::Communicator(id, communicator))?,
            Report::Attached { wall, raw, .. } => {
                let is_late = self.processes.network.start();
                self.writer.add(Entry::Run(Run { is_late, started: wall, started_raw: raw, ..self.run.clone() }))?;
                (self.used, is_checkpoint) = (cpu_time(), true);
            }
            Report::Used(time) => self.writer.state().tracer_time = Some(time + cpu_time() - self.used),
            Report::Reached(_) => {
                is_checkpoint = self.processes.context.log.time >= self.tables().state.end + CHECKPOINT_PERIOD
            }
            Report::Detached(_) => (self.writer.state().is_finished, is_checkpoint) = (true, true),
            _ => {}
        }
        if is_checkpoint {
            self.save_totals()?;
        }
        self.processes.context.log.events.iter().for_each(|event| self.writer.add_event(event));
        if is_checkpoint {
            self.writer.checkpoint();
        }
        Ok(())
    }

    fn save_totals(&mut self) -> Result<()> {
        self.writer.state().end = self.processes.context.log.time;
        if let Some(governor) = &self.processes.governor {
            (self.writer.state().gaps, self.writer.state().too_hot) = (governor.gaps, governor.too_hot.clone());
        }
        self.writer.state().doubts.extend(self.processes.is_uncounted.then_some(Doubt::Uncounted));
        self.processes.take_entries().into_iter().try_for_each(|entry| self.writer.add(entry))?;
        for ((thread, tally), amount) in self.processes.context.log.tallies.drain(..) {
            let Some(profile) = self.writer.tables().threads.get(&thread) else { continue };
            let sum = profile.tallies.get(&tally).map_or(amount, |sum| sum.saturating_add(amount));
            self.writer.add(Entry::Tally(thread, tally, sum))?;
        }
        Ok(())
    }

    pub fn discard(self) {
        self.writer.discard();
    }

    /// See [`Writer::finish`].
    pub fn finish(mut self) -> (Recording, Result<()>) {
        let saved = self.save_totals();
        let (recording, written) = self.writer.finish();
        (recording, saved.and(written))
    }
}
