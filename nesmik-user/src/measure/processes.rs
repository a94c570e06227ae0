//! The threads and processes of a node, as they come and go.

use std::cmp::Reverse;
use std::mem::take;

use nesmik_common::record::{GOROUTINE, Kind, Record};
use rustc_hash::FxHashMap;

use super::governor::Governor;
use super::hot_map::WideHotMap;
use super::mpi::Network;
use super::process::{Ending, Live, note};
use super::regions::{ProbeId, Regions};
use super::thread::{Anchor, Call, Context, Thread};
use crate::apis::Meaning;
use crate::apis::openmp::Construct;
use crate::collector::{Pause, ThreadAtAttach};
use crate::control::{Directive, Level, Rules};
use crate::model::{Costs, Nanos, Pid, Process, RegionKind, Tid};
use crate::recording::{Anomaly, Entry, Step, ThreadId, ThreadSummary};

#[derive(Default)]
pub struct Processes {
    pub context: Context,
    pub network: Network,
    pub costs: Costs,
    /// Outside all regions.
    pub level: Level,
    /// The attach, on the monotonic clock. Until then we follow the records, and measure nothing.
    pub origin: Option<Nanos>,
    pub records: u64,
    pub paused: Option<Pause>,
    /// The probes are back, and what began without them is not known yet.
    pub is_resuming: bool,
    pub governor: Option<Governor>,
    pub live: WideHotMap<Pid, Live>,
    /// The start of captures that are too long for one record.
    pieces: FxHashMap<Tid, Vec<u8>>,
    /// Who the threads are that the present events may name.
    names: FxHashMap<ThreadId, (Pid, Tid)>,
    /// What has ended during the present events.
    ended_threads: Vec<ThreadId>,
    ended_processes: FxHashMap<Pid, Process>,
    threads_seen: u32,
    /// Whether a reading of counters has failed.
    pub is_uncounted: bool,
}

impl Processes {
    pub fn new(level: Level, directives: Vec<Directive>, is_late: bool) -> Self {
        let context = Context { regions: Regions::new(Rules::new(directives)), ..Context::default() };
        Self { context, level, network: Network::new(is_late), ..Self::default() }
    }

    pub fn describe(&self, id: ThreadId) -> Option<(&Process, Tid)> {
        let (pid, tid) = self.names.get(&id)?;
        Some((self.live.get(pid).map(|live| &live.process).or_else(|| self.ended_processes.get(pid))?, *tid))
    }

    pub fn forget_events(&mut self) {
        self.context.log.events.clear();
        self.ended_processes.clear();
        self.ended_threads.drain(..).for_each(|id| _ = self.names.remove(&id));
    }

    pub fn reach(&mut self, time: Nanos) {
        self.context.log.time = self.context.log.time.max(self.since_attach(time));
    }

    fn present_level(&self) -> Level {
        if self.origin.is_some() { self.level } else { Level::ForceOff }
    }

    fn add_live(&mut self, process: Process) {
        let live = Live::new(process, self.present_level());
        self.live.insert(live.process.pid, live);
    }

    pub fn define(&mut self, process: Process) {
        self.network.add_rank(&process);
        if self.origin.is_none() && !self.live.contains_key(&process.pid) {
            self.add_live(process.clone());
        }
        if let Some(live) = self.live.get_mut(&process.pid).filter(|live| live.process.since == process.since) {
            live.mpi.rank = process.rank.clone();
            live.process = Process { threads: live.process.threads, ..process };
        }
    }

    pub fn begin_process(&mut self, process: Process) -> &mut Thread {
        let pid = process.pid;
        self.end_process(pid, false);
        self.add_live(process);
        self.thread(pid, pid.main_thread()).0
    }

    #[inline(always)]
    pub fn thread(&mut self, pid: Pid, tid: Tid) -> (&mut Thread, &mut Context) {
        let level = self.present_level();
        let Self { context, live, names, threads_seen, paused, .. } = self;
        let live = live.or_insert_with(pid, || Live::new(Process { pid, ..Process::default() }, level));
        let (own_level, since) = (live.outer_level(), live.process.since);
        let thread = live.threads.or_insert_with(tid, || {
            let (id, time) = (ThreadId(*threads_seen), context.log.time);
            *threads_seen += 1;
            names.insert(id, (pid, tid));
            if own_level != level {
                context.log.emit(id, Step::Level(own_level));
            }
            let summary =
                ThreadSummary { process: (pid, since), tid, begin: time, end: time, ..ThreadSummary::default() };
            let mut thread = Box::new(Thread::new(id, summary, own_level, context.counters.clone()));
            thread.set_blind(paused.is_some(), &mut context.log);
            thread
        });
        (thread, context)
    }

    /// Starts afresh from the calls that are open: those of the snapshot that have not ended, and those that the
    /// probes have seen begin.
    pub fn start(&mut self, snapshot: &[ThreadAtAttach]) {
        let level = self.level;
        self.context.log.entries.clear();
        let mut open: FxHashMap<(Pid, Tid), Vec<(ProbeId, u64)>> = FxHashMap::default();
        for &ThreadAtAttach { pid, tid, open: ref frames } in snapshot {
            if self.live.get(&pid).is_some_and(|live| live.process.since == 0 && !live.ended.contains(&tid)) {
                open.insert(
                    (pid, tid),
                    frames.iter().map(|&(region, position)| (ProbeId(region.0), position)).collect(),
                );
            }
        }
        let mut captures = Vec::new();
        for (&pid, live) in self.live.iter_mut() {
            (live.level, live.teams, live.ranges) = (level, Vec::new(), FxHashMap::default());
            for (tid, thread) in live.threads.drain(..) {
                let frames = open.entry((pid, tid)).or_default();
                let seen: Vec<_> = thread.calls().filter_map(Call::probe).collect();
                frames.retain(|&(_, at)| at > thread.high_water && seen.iter().all(|&(_, known)| known != at));
                frames.extend(seen);
                frames.sort_by_key(|&(_, position)| Reverse(position));
                captures.push((pid, tid, thread.captured, thread.is_deferred));
            }
        }
        // A team's master has to come before its workers.
        let is_body = |&(probe, _): &(ProbeId, u64)| {
            self.context.regions.probe(probe).meaning == Meaning::OpenMp(Construct::ParallelBody)
        };
        let mut open: Vec<_> = open.into_iter().collect();
        open.sort_by_key(|(thread, frames)| (frames.first().is_some_and(is_body), *thread));
        for ((pid, tid), frames) in open {
            self.thread(pid, tid);
            let Some(live) = self.live.get_mut(&pid) else { continue };
            frames.into_iter().for_each(|(probe, position)| live.enter(tid, probe, position, false, &mut self.context));
        }
        self.context.regions.take_costs();
        for (pid, tid, captured, is_deferred) in captures {
            let thread = self.thread(pid, tid).0;
            (thread.captured, thread.is_deferred) = (captured, is_deferred);
        }
    }

    pub fn add(&mut self, record: &Record, pieces: &[u8]) {
        let (pid, tid) = (Pid(record.pid), Tid(record.tid));
        match Kind::from_wire(record.kind) {
            Some(Kind::Fork) => {
                let parent = self.live.get(&pid);
                let program = parent.map(|parent| parent.process.program.clone()).unwrap_or_default();
                let calls =
                    parent.and_then(|parent| parent.threads.get(&tid)).into_iter().flat_map(|thread| thread.calls());
                let calls = calls.map(|call| call.inherited()).collect();
                let child =
                    Process { pid: Pid(record.position as u32), since: record.time, program, ..Process::default() };
                self.begin_process(child).inherited = calls;
            }
            Some(Kind::Exec) => _ = self.begin_process(Process { pid, since: record.time, ..Process::default() }),
            Some(Kind::ThreadExit) => self.end_thread(pid, tid, false),
            Some(Kind::ProcessExit) => self.end_process(pid, false),
            Some(Kind::Reading) => self.take_reading(record, pieces),
            Some(Kind::Pieces) => self.pieces.entry(tid).or_default().extend(pieces),
            Some(kind) => {
                let trap = if record.flags & Record::STEPPED == 0 { self.costs.emulated } else { self.costs.stepped };
                let cost = trap + if pieces.is_empty() { 0 } else { self.costs.capture };
                // A probe reads the clock halfway through its first trap.
                let before = cost.min(self.costs.emulated / 2);
                let (probe, has_region) =
                    (ProbeId(record.region), !matches!(kind, Kind::Unwind | Kind::Suspend | Kind::Resume));
                let is_void = kind == Kind::Idle || matches!(kind, Kind::Enter | Kind::TooDeep) && self.is_out(probe);
                let (thread, context) = self.thread(pid, tid);
                if !thread.inherited.is_empty() {
                    take(&mut thread.inherited).into_iter().for_each(|call| thread.open(call, context));
                }
                thread.debt += before;
                thread.advance(context.log.time);
                (thread.debt, thread.is_deferred) = (cost - before, record.flags & Record::DEFERRED != 0 && !is_void);
                if has_region {
                    thread.spent += cost;
                    context.regions.charge(probe, cost);
                }
                let earlier = if self.pieces.is_empty() { None } else { self.pieces.remove(&tid) };
                let joined = earlier.map(|earlier| [&earlier, pieces].concat());
                let Some(live) = self.live.get_mut(&pid).filter(|_| !is_void) else { return };
                live.step(tid, kind, record, joined.as_deref().unwrap_or(pieces), &mut self.context, &mut self.network);
            }
            None => {}
        }
    }

    fn take_reading(&mut self, record: &Record, values: &[u8]) {
        let (pid, tid) = (Pid(record.pid), Tid(record.tid));
        let values = values.chunks_exact(8).map(bytemuck::pod_read_unaligned::<u64>);
        // A count below zero has mixed two CPUs' counters, and would outdo all later ones.
        let is_unread = record.flags & Record::UNREAD != 0 || values.clone().any(|value| value.cast_signed() < 0);
        // Counters are a thread's, and a goroutine changes threads at any time.
        if is_unread || tid.0 & GOROUTINE != 0 {
            self.is_uncounted = true;
        } else {
            self.thread(pid, tid).0.read_counters(values);
        }
    }

    pub fn read(&mut self, readings: &[(Pid, Tid, Vec<u64>)]) {
        for (pid, tid, values) in readings {
            if let Some(thread) = self.live.get_mut(pid).and_then(|live| live.threads.get_mut(tid)) {
                thread.read_counters(values.iter().copied());
            }
        }
    }

    pub fn captured(&mut self, pid: Pid, tid: Tid, pieces: &[u8]) {
        let awaits = |live: &&mut Live| live.threads.get(&tid).is_some_and(|thread| thread.is_deferred);
        self.live
            .get_mut(&pid)
            .filter(awaits)
            .into_iter()
            .for_each(|live| live.captured(tid, pieces, &mut self.context, &mut self.network));
    }

    pub fn held(&mut self, pid: Pid, tid: Tid, duration: Nanos) {
        self.live
            .get_mut(&pid)
            .and_then(|live| live.threads.get_mut(&tid))
            .into_iter()
            .for_each(|thread| thread.debt += duration);
    }

    fn end_thread(&mut self, pid: Pid, tid: Tid, is_detach: bool) {
        let (Some(live), context) = (self.live.get_mut(&pid), &mut self.context) else { return };
        live.ended.extend(self.origin.is_none().then_some(tid));
        let Some(thread) = live.threads.get_mut(&tid) else { return };
        thread.inherited.clear();
        thread.estimate_until(context.log.time);
        live.has_lost_visitors |= thread.visited().any(|region| context.regions.rules.directs(region));
        while let Some(thread) = live.threads.get_mut(&tid)
            && let Some(&call) = { thread.calls().next_back() }
        {
            if let Anchor::Stack(_, position) = call.anchor {
                live.leave(tid, position, &mut std::iter::repeat(Ending::Cut), &[], context, &mut self.network);
                continue;
            }
            if !is_detach && call.region.is_some_and(|region| context.regions.kind(region) == RegionKind::Annotation) {
                note(thread, Anomaly::NeverStops, call.region, context);
            }
            thread.end(call.id, context);
        }
        live.mpi.forget(tid);
        let Some(mut thread) = live.threads.remove(&tid) else { return };
        if thread.is_measured {
            thread.emit(None, thread.level(), &mut context.log);
        }
        self.ended_threads.push(thread.id);
        save(&live.process, &mut thread, &mut context.log.entries);
    }

    fn end_process(&mut self, pid: Pid, is_detach: bool) {
        let Some(live) = self.live.get_mut(&pid) else { return };
        live.join_all(&mut self.context);
        live.threads
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|tid| self.end_thread(pid, tid, is_detach));
        self.ended_processes.extend(self.live.remove(&pid).map(|live| (pid, live.process)));
    }

    /// Ends what is still running.
    pub fn stop(&mut self, time: Nanos) {
        self.reach(time);
        self.live.keys().copied().collect::<Vec<_>>().into_iter().for_each(|pid| self.end_process(pid, true));
        self.network.finish(&mut self.context.log);
    }

    /// What has changed since the last time.
    pub fn take_entries(&mut self) -> Vec<Entry> {
        let log = &mut self.context.log;
        self.network.settle_old(log);
        for live in self.live.values_mut() {
            for thread in live.threads.values_mut() {
                // Most goroutines are long gone.
                if thread.summary.tid.0 & GOROUTINE == 0 || thread.calls().next().is_some() {
                    thread.advance(log.time);
                }
                save(&live.process, thread, &mut log.entries);
            }
        }
        self.context.regions.take_entries().chain(take(&mut log.entries)).chain(self.network.take_meetings()).collect()
    }
}

/// Threads that have nothing to show are left out, except the main thread of a rank.
fn save(process: &Process, thread: &mut Thread, entries: &mut Vec<Entry>) {
    let leads_rank = process.rank.is_some() && thread.summary.tid == process.pid.main_thread();
    if !thread.is_measured && !leads_rank {
        return;
    }
    thread.update_summary();
    entries.extend([Entry::Process(process.clone()), Entry::Thread(thread.id, thread.summary.clone())]);
    let id = thread.id;
    entries.extend(thread.tree.take_changes().map(|(index, node)| Entry::Node(id, index, node)));
}
