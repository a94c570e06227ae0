//! Follows the records of one process's threads.

use std::collections::BTreeSet;
use std::mem::take;

use nesmik_common::record::{Kind, Record};
use rustc_hash::FxHashMap;

use super::hot_map::NarrowHotMap;
use super::mpi::{Caller, Network};
use super::regions::{Milestone, ProbeId};
use super::teams::Team;
use super::thread::{Anchor, Call, Context, Thread};
use crate::apis::Meaning;
use crate::apis::openmp::Construct;
use crate::control::Level;
use crate::model::{Doubt, Process, RegionId, RegionKind, Tid};
use crate::recording::{Anomaly, Id, Tally};

/// Tells critical sections from the annotation interfaces.
const CRITICAL: Anchor = Anchor::Interface(usize::MAX);

/// How a call has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Returned,
    Unwound,
    /// At some time before.
    Unseen,
    /// With its thread, or with the measurement.
    Cut,
}

#[derive(Default)]
pub struct Live {
    pub process: Process,
    /// Boxed, because they are large, and a map of them grows.
    pub threads: NarrowHotMap<Tid, Box<Thread>>,
    /// The level outside all regions, and whether `MPI_Pcontrol` has stopped measuring.
    pub level: Level,
    is_paused: bool,
    /// The calls of the fibers that are not running, by position.
    suspended: FxHashMap<u64, Vec<Call>>,
    pub mpi: Caller,
    pub teams: Vec<Team>,
    /// The annotations that any thread may end, by interface and number.
    pub ranges: FxHashMap<(usize, u64), (Tid, Id)>,
    /// Before the attach: the threads that have ended, and that the snapshot may still show.
    pub ended: BTreeSet<Tid>,
    /// Whether a thread has ended that had entered a region with directives. Others like it may come.
    pub has_lost_visitors: bool,
}

/// Where a thread keeps what is captured of a call.
fn slot(meaning: Meaning) -> usize {
    usize::from(meaning != Meaning::Mpi)
}

impl Live {
    pub fn new(process: Process, level: Level) -> Self {
        Self { process, level, ..Self::default() }
    }

    pub fn outer_level(&self) -> Level {
        if self.is_paused { Level::ForceOff } else { self.level }
    }

    pub fn has_parked_fibers(&self) -> bool {
        !self.suspended.is_empty()
    }

    /// Puts calls that began unseen among those of the thread, unless they have ended or are known.
    pub fn insert(&mut self, tid: Tid, frames: &[(ProbeId, u64)], context: &mut Context) {
        for &(id, position) in frames {
            let Some(thread) = self.threads.get_mut(&tid).filter(|thread| position > thread.high_water) else { return };
            thread.advance(context.log.time);
            let depth = thread.calls().position(|call| call.probe().is_some_and(|(_, at)| at < position));
            let inner = depth.map(|depth| thread.set_aside(depth, &mut context.log)).unwrap_or_default();
            self.enter(tid, id, position, false, context);
            self.threads
                .get_mut(&tid)
                .into_iter()
                .for_each(|thread| inner.iter().for_each(|&call| thread.open(call, context)));
        }
    }

    /// The thread must be there, and at the present.
    pub fn step(
        &mut self,
        tid: Tid,
        kind: Kind,
        record: &Record,
        pieces: &[u8],
        context: &mut Context,
        network: &mut Network,
    ) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        match kind {
            Kind::Suspend => {
                return drop(self.suspended.insert(record.position, thread.set_aside(0, &mut context.log)));
            }
            Kind::Resume => {
                let calls = self.suspended.remove(&record.position).unwrap_or_default();
                self.leave(tid, u64::MAX, &mut std::iter::repeat(Ending::Unwound), &[], context, network);
                return self
                    .threads
                    .get_mut(&tid)
                    .into_iter()
                    .for_each(|thread| calls.iter().for_each(|&call| thread.open(call, context)));
            }
            _ => thread.high_water = thread.high_water.max(record.position),
        }
        // Any further calls that end here have ended earlier.
        let (seen, how) = match kind {
            Kind::Leave => (1, Ending::Returned),
            Kind::LeaveBoth => (2, Ending::Returned),
            Kind::Unwind => (usize::MAX, Ending::Unwound),
            _ => (0, Ending::Unseen),
        };
        self.leave(tid, record.position, &mut std::iter::repeat_n(how, seen), pieces, context, network);

        let probe = ProbeId(record.region);
        if kind == Kind::Enter {
            self.enter(tid, probe, record.position, true, context);
            let is_astray = |thread: &Thread| {
                record.hash != 0 && !context.are_paths_cut && thread.hash() != record.hash && context.log.time > 0
            };
            if self.threads.get(&tid).is_some_and(|thread| is_astray(thread)) {
                context.regions.doubt(context.regions.probe(probe).region, Doubt::PathUncertain);
            }
            if record.flags & Record::DEFERRED == 0 {
                self.captured(tid, pieces, context, network);
            }
        } else if let (Kind::TooDeep, Some(thread)) = (kind, self.threads.get_mut(&tid)) {
            // It counts, but has no time.
            let call = Call::new(context.log.new_id(), context.regions.probe(probe).region, Anchor::Free);
            thread.enter(call, true, context);
            thread.set_aside(thread.calls().count() - 1, &mut context.log);
            context.regions.doubt(call.region, Doubt::TooDeep);
        }
    }

    /// A call that began before the measurement is not `is_new`.
    pub fn enter(&mut self, tid: Tid, id: ProbeId, position: u64, is_new: bool, context: &mut Context) {
        let probe = context.regions.probe(id);
        let call = Call::new(context.log.new_id(), probe.region, Anchor::Stack(id, position));
        match probe.meaning {
            Meaning::OpenMp(Construct::Fork(_)) => return self.fork(tid, call, context),
            Meaning::OpenMp(Construct::ParallelBody) => self.join_team(tid, id, call.id, context),
            _ => {}
        }
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if probe.meaning == Meaning::OpenMp(Construct::LeaveCritical) {
            let section = thread.calls().rfind(|call| call.anchor == CRITICAL).map(|call| call.id);
            section.map(|section| thread.end(section, context));
        }
        let is_nested = probe.meaning == Meaning::Mpi && thread.is_in_mpi();
        thread.enter(Call { region: call.region.filter(|_| !is_nested), ..call }, is_new, context);
        if probe.milestone == Some(Milestone::Finalize) {
            self.for_threads(context, |thread, _| thread.end_global());
        }
    }

    /// The thread's innermost call has these arguments.
    pub fn captured(&mut self, tid: Tid, pieces: &[u8], context: &mut Context, network: &mut Network) {
        let Some(thread) = self.threads.get_mut(&tid).filter(|_| !pieces.is_empty()) else { return };
        let Some((&call, id, _)) = thread.innermost() else { return };
        let (meaning, origin) = (context.regions.probe(id).meaning, thread.origin());
        if meaning == Meaning::Mpi && call.region.is_none() {
            return;
        }
        let captured = &mut thread.captured[slot(meaning)];
        captured.clear();
        captured.capture = context.regions.capture(id);
        captured.add(pieces);
        match meaning {
            Meaning::Mpi => {
                let signature = context.regions.signature(id);
                signature
                    .into_iter()
                    .for_each(|it| self.mpi.begin(tid, it, captured, origin, network, &mut context.log));
            }
            Meaning::OpenMp(Construct::Fork(argument)) => {
                let body = u32::try_from(captured.argument(argument)).ok().map(ProbeId);
                self.teams.iter_mut().filter(|team| team.fork == call.id).for_each(|team| team.body = body);
            }
            Meaning::Switch => {
                self.is_paused = captured.int(1) == 0;
                let level = self.outer_level();
                self.for_threads(context, |thread, context| thread.set_level(level, context));
            }
            _ => {}
        }
    }

    /// Ends the thread's calls at or below `position`. `pieces` are the results of the innermost.
    pub fn leave(
        &mut self,
        tid: Tid,
        position: u64,
        endings: &mut impl Iterator<Item = Ending>,
        mut pieces: &[u8],
        context: &mut Context,
        network: &mut Network,
    ) {
        let mut last = (0, Ending::Unseen);
        while let Some(thread) = self.threads.get_mut(&tid)
            && let Some((&call, id, at)) = thread.innermost().filter(|&(.., at)| at <= position)
        {
            let (probe, origin) = (context.regions.probe(id), thread.origin());
            // An outlined function ends with the function that it has jumped to.
            let ending = if at == last.0 + 1 { last.1 } else { endings.next().unwrap_or(Ending::Unseen) };
            last = (at, ending);
            let is_hidden = probe.meaning == Meaning::Mpi && call.region.is_none();
            thread.captured[slot(probe.meaning)].add(if is_hidden { &[] } else { take(&mut pieces) });
            if ending == Ending::Unseen && context.log.time > 0 {
                context.regions.doubt(call.region, Doubt::ExitUnseen);
            } else if ending == Ending::Unwound && probe.meaning == Meaning::Function {
                note(thread, Anomaly::Unwound, call.region, context);
            }
            match probe.meaning {
                Meaning::Mpi if !is_hidden => {
                    let captured = &mut thread.captured[0];
                    self.mpi.end(
                        (tid, call.id),
                        context.regions.signature(id),
                        captured,
                        ending,
                        origin,
                        network,
                        &mut context.log,
                    );
                    captured.clear();
                }
                Meaning::OpenMp(Construct::Fork(_)) => self.join(call.id, context),
                Meaning::OpenMp(Construct::ParallelBody) if self.reach_closing_barrier(tid, call.id, context) => {
                    continue;
                }
                _ => {}
            }
            self.end_call(tid, call.id, context);
            match (probe.meaning, self.threads.get_mut(&tid)) {
                _ if ending == Ending::Cut => {}
                (Meaning::Annotation(marker), _) => self.annotate(tid, marker, context),
                // Not for the inner of libomp's two calls.
                (Meaning::OpenMp(Construct::EnterCritical), Some(thread))
                    if !thread.calls().any(|it| it.region == call.region) =>
                {
                    let section =
                        Call::new(context.log.new_id(), Some(context.regions.of_kind(RegionKind::Critical)), CRITICAL);
                    thread.enter(section, true, context);
                }
                _ if probe.milestone == Some(Milestone::Init) => {
                    self.for_threads(context, |thread, _| thread.start_global(thread.summary.tid == tid));
                }
                _ => {}
            }
        }
    }

    pub fn end_call(&mut self, tid: Tid, id: Id, context: &mut Context) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.advance(context.log.time);
        let node = thread.origin().node;
        if let Some((region, other)) = thread.end(id, context) {
            context.log.add(thread.id, Tally::Anomaly(Anomaly::Overlaps(other), region, node), 1);
        }
    }

    fn for_threads(&mut self, context: &mut Context, action: impl Fn(&mut Thread, &mut Context)) {
        for thread in self.threads.values_mut() {
            thread.advance(context.log.time);
            action(thread, context);
        }
    }
}

/// Notes something odd about a region, at the thread's present call path.
pub fn note(thread: &mut Thread, anomaly: Anomaly, region: Option<RegionId>, context: &mut Context) {
    if let Some(region) = region.filter(|_| thread.level() >= Level::Annotate) {
        thread.is_measured = true;
        context.log.add(thread.id, Tally::Anomaly(anomaly, region, thread.origin().node), 1);
    }
}
