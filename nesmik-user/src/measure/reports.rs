//! What each of the collector's reports means for the threads.

use nesmik_common::record::Record;

use super::meter::Counters;
use super::processes::Processes;
use super::regions::ProbeId;
use crate::collector::{Order, Report};
use crate::model::{Doubt, Nanos, Process};

impl Processes {
    /// A time of the monotonic clock, counted from the attach.
    pub fn since_attach(&self, time: Nanos) -> Nanos {
        time.saturating_sub(self.origin.unwrap_or(Nanos::MAX))
    }

    pub fn follow(&mut self, report: &Report) {
        self.forget_events();
        let regions = &mut self.context.regions;
        match *report {
            Report::Costs(costs) => self.costs = costs,
            Report::Counters(ref all, ref formulas, _) => {
                self.context.counters = Counters { all: all.clone(), formulas: formulas.clone() }.into()
            }
            Report::Readings(ref readings) => self.read(readings),
            Report::Region(_, ref region, meaning) => regions.add_probe(region.clone(), meaning),
            Report::Source(id, ref source) => regions.set_source(ProbeId(id.0), source.clone()),
            Report::Doubt(Some(id), doubt) => regions.doubt(regions.probe(ProbeId(id.0)).region, doubt),
            Report::Lost(_) => self.lose_track_of_messages(),
            Report::Joined(pid, since) => _ = self.begin_process(Process { pid, since, ..Process::default() }),
            Report::Process(ref process) => self.define(process.clone()),
            Report::Library(pid, library) => {
                self.live.get_mut(&pid).into_iter().for_each(|live| live.mpi.library = library)
            }
            Report::Communicator(_, ref communicator) => self.network.add_communicator(communicator.clone()),
            Report::Captured(pid, tid, ref pieces) => self.captured(pid, tid, pieces),
            Report::Held(pid, tid, duration) => self.held(pid, tid, duration),
            Report::Attached { time, ref threads, .. } => {
                self.origin = Some(time);
                self.start(threads);
            }
            Report::Records(ref bytes) => self.add_records(bytes),
            Report::Reached(time) => {
                self.reach(time);
                if let Some(mut governor) = self.governor.take_if(|_| self.origin.is_some()) {
                    governor.govern(self);
                    self.governor = Some(governor);
                }
            }
            Report::Removed(ref regions) => self.remove(regions),
            Report::Paused(time, pause) => {
                self.reach(time);
                let estimates = self.note_change(0);
                self.pause(pause, if estimates { Doubt::Estimated } else { Doubt::Sampled });
            }
            Report::Polled(ref poll) => {
                self.reach(poll.time);
                self.poll(poll);
            }
            Report::Probed => self.trust_probes(),
            Report::Resumed(time, ref threads, cost) => {
                self.reach(time);
                let estimates = self.note_change(cost);
                self.resume(threads, estimates);
            }
            Report::Detached(time) => self.stop(time),
            _ => {}
        }
        if self.origin.is_none() {
            self.context.log.events.clear();
        }
    }

    /// Returns whether gaps are filled with estimates.
    fn note_change(&mut self, cost: Nanos) -> bool {
        let Some(governor) = &mut self.governor else { return false };
        governor.note_change(self.context.log.time, cost);
        governor.estimates
    }

    /// What the collector is to do.
    pub fn take_orders(&mut self) -> Vec<Order> {
        self.governor.as_mut().map(|governor| std::mem::take(&mut governor.orders)).unwrap_or_default()
    }

    fn add_records(&mut self, mut bytes: &[u8]) {
        while let Some((record, after)) = Record::split(bytes)
            && let Some((pieces, after)) = after.split_at_checked(record.length.into())
        {
            self.reach(record.time);
            self.add(&record, pieces);
            (bytes, self.records) = (after, self.records + 1);
        }
    }

    pub fn lose_track_of_messages(&mut self) {
        self.network.finish(&mut self.context.log);
        self.live.values_mut().for_each(|live| live.mpi.forget_requests());
    }
}
