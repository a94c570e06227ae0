//! Turns the collector's reports into the totals and the timeline of a recording, under tool control.

mod annotations;
mod log;
mod meter;
mod mpi;
mod process;
mod processes;
mod regions;
mod teams;
mod thread;
mod tree;

use anyhow::Result;
use nesmik_common::record::Record;
use processes::Processes;
use regions::{ProbeId, Regions};
use thread::Context;

use crate::collector::Report;
use crate::control::{Directive, Rules};
use crate::model::{Doubt, Nanos, Pattern, Process, Region, Tid};
use crate::recording::{Entry, Event, Recording, Run, Sample, Tables, ThreadId, Writer};

const CHECKPOINT_PERIOD: Nanos = 500_000_000;

pub struct Measurement {
    writer: Writer,
    run: Run,
    processes: Processes,
    /// The attach, on the monotonic clock.
    origin: Option<Nanos>,
    pub records: u64,
}

impl Measurement {
    pub fn new(writer: Writer, run: Run, directives: Vec<Directive>) -> Self {
        let context = Context {
            regions: Regions::new(Rules::new(directives)),
            log: log::Log::default(),
            counters: Default::default(),
        };
        let processes = Processes::new(context, mpi::Network::new(run.is_late));
        Self { writer, run, processes, origin: None, records: 0 }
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
        self.processes.forget_events();
        let origin = self.origin.unwrap_or(Nanos::MAX);
        let mut is_checkpoint = false;
        let regions = &mut self.processes.context.regions;
        match report {
            Report::Costs(costs) => (self.processes.costs, self.run.costs) = (costs, costs),
            Report::Counters(all, formulas, gauges) => {
                self.run.has_timeline |= !gauges.is_empty();
                (self.run.counters, self.run.gauges) = (all.clone(), gauges);
                self.processes.context.counters = meter::Counters { all, formulas }.into();
            }
            Report::Readings(readings) => self.processes.read(readings),
            Report::Sample(time, counts) => {
                self.writer.add_sample(&Sample { time: time.saturating_sub(origin), counts })
            }
            Report::Region(_, region, meaning) => regions.add_probe(region, meaning),
            Report::Source(id, source) => regions.set_source(ProbeId(id.0), source),
            Report::Doubt(Some(id), doubt) => regions.doubt(regions.probe(ProbeId(id.0)).region, doubt),
            Report::Doubt(None, doubt) => drop(self.writer.state().doubts.insert(doubt)),
            Report::Lost(count) => {
                self.writer.state().lost_events = count;
                self.writer.state().doubts.insert(Doubt::LostEvents);
                self.processes.network.finish(&mut self.processes.context.log);
                self.processes.live.values_mut().for_each(|live| live.mpi.forget_requests());
            }
            Report::Unprobed(unprobed) => self.writer.add(Entry::Unprobed(unprobed))?,
            Report::Process(process) => self.processes.define(process),
            Report::Library(pid, library) => {
                self.processes.live.get_mut(&pid).into_iter().for_each(|live| live.mpi.library = library)
            }
            Report::Communicator(id, communicator) => {
                self.processes.network.add_communicator(communicator.clone());
                self.writer.add(Entry::Communicator(id, communicator))?;
            }
            Report::Captured(pid, tid, pieces) => self.processes.captured(pid, tid, &pieces),
            Report::Held(pid, tid, duration) => self.processes.held(pid, tid, duration),
            Report::Attached { time, wall, raw, threads } => {
                let is_late = self.processes.network.start();
                self.writer.add(Entry::Run(Run { is_late, started: wall, started_raw: raw, ..self.run.clone() }))?;
                self.origin = Some(time);
                self.processes.start(self.run.level, threads);
                is_checkpoint = true;
            }
            Report::Records(bytes) => {
                let mut rest = &*bytes;
                while let Some((head, after)) = rest.split_at_checked(size_of::<Record>())
                    && let record = bytemuck::pod_read_unaligned::<Record>(head)
                    && let Some((pieces, after)) = after.split_at_checked(record.length.into())
                {
                    self.processes.reach(record.time.saturating_sub(origin));
                    self.processes.add(&record, pieces);
                    (rest, self.records) = (after, self.records + 1);
                }
            }
            Report::Reached(time) => {
                self.processes.reach(time.saturating_sub(origin));
                is_checkpoint = self.processes.context.log.time >= self.tables().state.end + CHECKPOINT_PERIOD;
            }
            Report::Detached(time) => {
                self.processes.stop(time.saturating_sub(origin));
                self.writer.state().is_finished = true;
                is_checkpoint = true;
            }
            Report::Hello | Report::Unmatched(..) | Report::Warning(_) | Report::Stacks(_) | Report::Failed(_) => {}
        }
        if self.origin.is_none() {
            self.processes.context.log.events.clear();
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
        self.writer.state().doubts.extend(self.processes.is_uncounted.then_some(Doubt::Uncounted));
        self.processes.take_entries().into_iter().try_for_each(|entry| self.writer.add(entry))?;
        for ((thread, tally), amount) in self.processes.context.log.tallies.drain() {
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
