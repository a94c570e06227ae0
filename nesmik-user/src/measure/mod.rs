//! Turns the collector's reports into the totals and the timeline of a recording, under tool control.

mod processes;
mod regions;
mod thread;
mod tree;

use std::time::SystemTime;

use anyhow::Result;
use nesmik_common::record::Record;
use processes::Processes;
use regions::Regions;
use thread::Context;

use crate::collector::Report;
use crate::control::{Directive, Rules};
use crate::model::{Doubt, Nanos, Process, Region, RegionId, Tid, now};
use crate::recording::{Entry, Event, Recording, Run, Tables, ThreadId, Writer};

const CHECKPOINT_PERIOD: Nanos = 500_000_000;

pub struct Measurement {
    writer: Writer,
    run: Run,
    processes: Processes,
    /// The attach, on the monotonic clock.
    origin: Option<Nanos>,
}

impl Measurement {
    pub fn new(writer: Writer, run: Run, directives: Vec<Directive>) -> Self {
        let context = Context { regions: Regions::new(Rules::new(directives)), level: run.level, events: Vec::new() };
        Self { writer, run, processes: Processes::new(context), origin: None }
    }

    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    pub fn tables(&self) -> &Tables {
        self.writer.tables()
    }

    /// The timeline's events from the last report.
    pub fn events(&self) -> &[Event] {
        &self.processes.context.events
    }

    /// Whose event this is.
    pub fn thread(&self, id: ThreadId) -> Option<(&Process, Tid)> {
        self.processes.describe(id)
    }

    pub fn add(&mut self, report: Report) -> Result<()> {
        self.processes.forget_events();
        let origin = self.origin.unwrap_or(Nanos::MAX);
        let mut is_checkpoint = false;
        match report {
            Report::Region(id, region) => {
                self.processes.context.regions.add(&region);
                self.writer.add(Entry::Region(id, region))?;
            }
            Report::Source(id, source) => {
                self.amend(id, |region| region.source.is_none() && region.source.replace(source).is_none())?
            }
            Report::Doubt(Some(id), doubt) => self.processes.context.regions.doubt(id, doubt),
            Report::Doubt(None, doubt) => drop(self.writer.state().doubts.insert(doubt)),
            Report::Lost(count) => {
                self.writer.state().lost_events = count;
                self.writer.state().doubts.insert(Doubt::LostEvents);
            }
            Report::Unprobed(unprobed) => self.writer.add(Entry::Unprobed(unprobed))?,
            Report::Process(process) => self.processes.define(process),
            Report::Attached { time, threads } => {
                let wall_clock = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as Nanos;
                self.writer.add(Entry::Run(Run { started: wall_clock - (now() - time), ..self.run.clone() }))?;
                self.origin = Some(time);
                self.processes.start(threads);
                is_checkpoint = true;
            }
            Report::Records(bytes) => {
                for record in bytes.chunks_exact(size_of::<Record>()).map(bytemuck::pod_read_unaligned::<Record>) {
                    self.processes.reach(record.time.saturating_sub(origin));
                    self.processes.add(&record);
                }
            }
            Report::Reached(time) => {
                self.processes.reach(time.saturating_sub(origin));
                is_checkpoint = self.processes.time >= self.tables().state.end + CHECKPOINT_PERIOD;
            }
            Report::Detached(time) => {
                self.processes.stop(time.saturating_sub(origin));
                self.writer.state().is_finished = true;
                is_checkpoint = true;
            }
            Report::Hello | Report::Warning(_) | Report::Stacks(_) | Report::Failed(_) => {}
        }
        if self.origin.is_none() {
            self.processes.context.events.clear();
        }
        self.processes.context.events.iter().for_each(|event| self.writer.add_event(event));
        if is_checkpoint {
            self.save_totals()?;
            self.writer.checkpoint();
        }
        Ok(())
    }

    /// `change` says whether it has changed anything.
    fn amend(&mut self, id: RegionId, change: impl FnOnce(&mut Region) -> bool) -> Result<()> {
        let mut region = self.tables().regions[id.index()].clone();
        if change(&mut region) { self.writer.add(Entry::Region(id, region)) } else { Ok(()) }
    }

    fn save_totals(&mut self) -> Result<()> {
        for (id, doubt) in std::mem::take(&mut self.processes.context.regions.doubts) {
            self.amend(id, |region| region.doubts.insert(doubt))?;
        }
        self.writer.state().end = self.processes.time;
        self.processes.take_entries().into_iter().try_for_each(|entry| self.writer.add(entry))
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
