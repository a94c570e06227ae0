//! Follows the kernel's records through the threads and processes of a node.

use std::collections::BTreeSet;
use std::mem::take;

use nesmik_common::record::{GOROUTINE, Kind, Record};
use rustc_hash::FxHashMap;

use super::regions::Milestone;
use super::thread::{Call, Context, Thread};
use crate::collector::ThreadAtAttach;
use crate::model::{Doubt, Nanos, Pid, Process, RegionId, Tid};
use crate::recording::{Entry, ThreadId, ThreadSummary};

#[derive(Default)]
struct Live {
    process: Process,
    threads: FxHashMap<Tid, Thread>,
    /// The calls of the fibers that are not running, by position.
    suspended: FxHashMap<u64, Vec<Call>>,
    /// Before the attach: the threads that have ended, and that the snapshot may still show.
    ended: BTreeSet<Tid>,
}

pub struct Processes {
    pub context: Context,
    /// Since the attach. It stays 0 until then, and never runs backwards.
    pub time: Nanos,
    is_started: bool,
    live: FxHashMap<Pid, Live>,
    /// Who the threads are that the present events may name.
    names: FxHashMap<ThreadId, (Pid, Tid)>,
    /// What has ended during the present events.
    ended_threads: Vec<ThreadId>,
    ended_processes: FxHashMap<Pid, Process>,
    threads_seen: u32,
    entries: Vec<Entry>,
}

impl Processes {
    pub fn new(context: Context) -> Self {
        let (time, is_started, live, names, ended_threads, ended_processes, threads_seen, entries) = Default::default();
        Self { context, time, is_started, live, names, ended_threads, ended_processes, threads_seen, entries }
    }

    pub fn describe(&self, id: ThreadId) -> Option<(&Process, Tid)> {
        let (pid, tid) = self.names.get(&id)?;
        Some((self.live.get(pid).map(|live| &live.process).or_else(|| self.ended_processes.get(pid))?, *tid))
    }

    pub fn forget_events(&mut self) {
        self.context.events.clear();
        self.ended_processes.clear();
        self.ended_threads.drain(..).for_each(|id| _ = self.names.remove(&id));
    }

    pub fn reach(&mut self, time: Nanos) {
        self.time = self.time.max(time);
    }

    pub fn define(&mut self, process: Process) {
        if !self.is_started {
            self.live.entry(process.pid).or_default().process.pid = process.pid;
        }
        if let Some(live) = self.live.get_mut(&process.pid).filter(|live| live.process.since == process.since) {
            live.process = process;
        }
    }

    fn begin_process(&mut self, process: Process) -> &mut Thread {
        let pid = process.pid;
        self.end_process(pid);
        self.live.insert(pid, Live { process, ..Live::default() });
        self.thread(pid, pid.main_thread()).0
    }

    fn thread(&mut self, pid: Pid, tid: Tid) -> (&mut Thread, &mut Context) {
        let live = self.live.entry(pid).or_default();
        live.process.pid = pid;
        let thread = live.threads.entry(tid).or_insert_with(|| {
            let id = ThreadId(self.threads_seen);
            self.threads_seen += 1;
            self.names.insert(id, (pid, tid));
            let process = (pid, live.process.since);
            Thread::new(
                id,
                ThreadSummary { process, tid, begin: self.time, end: self.time, ..ThreadSummary::default() },
            )
        });
        (thread, &mut self.context)
    }

    /// Starts afresh from the calls that are open: those of the snapshot that have not ended, and within them those
    /// that the probes have seen begin.
    pub fn start(&mut self, snapshot: Vec<ThreadAtAttach>) {
        self.is_started = true;
        self.entries.clear();
        self.context.regions.doubts.retain(|(_, doubt)| ![Doubt::ExitUnseen, Doubt::TooDeep].contains(doubt));
        let mut open: FxHashMap<(Pid, Tid), Vec<(RegionId, u64)>> = FxHashMap::default();
        for ThreadAtAttach { pid, tid, open: frames } in snapshot {
            if self.live.get(&pid).is_some_and(|live| live.process.since == 0 && !live.ended.contains(&tid)) {
                open.insert((pid, tid), frames);
            }
        }
        for (&pid, live) in &mut self.live {
            for (tid, thread) in live.threads.drain() {
                let frames = open.entry((pid, tid)).or_default();
                frames.retain(|&(_, position)| position > thread.high_water);
                frames.extend(thread.calls().map(|call| (call.region, call.position)));
            }
        }
        for ((pid, tid), frames) in open {
            self.thread(pid, tid);
            for (region, position) in frames {
                let (thread, context) = self.thread(pid, tid);
                thread.find_open(region, position, context);
                self.entered(pid, region);
            }
        }
    }

    pub fn add(&mut self, record: &Record) {
        let (pid, tid) = (Pid(record.pid), Tid(record.tid));
        match Kind::from_wire(record.kind) {
            Some(Kind::Fork) => {
                let parent = self.live.get(&pid);
                let program = parent.map(|parent| parent.process.program.clone()).unwrap_or_default();
                let calls = parent.and_then(|parent| parent.threads.get(&tid)).into_iter().flat_map(Thread::calls);
                let calls = calls.map(Call::inherited).collect();
                let child =
                    Process { pid: Pid(record.position as u32), since: record.time, program, ..Process::default() };
                self.begin_process(child).inherited = calls;
            }
            Some(Kind::Exec) => drop(self.begin_process(Process { pid, since: record.time, ..Process::default() })),
            Some(Kind::ThreadExit) => self.end_thread(pid, tid),
            Some(Kind::ProcessExit) => self.end_process(pid),
            Some(kind) => self.step(pid, tid, kind, record),
            None => {}
        }
    }

    fn step(&mut self, pid: Pid, tid: Tid, kind: Kind, record: &Record) {
        let (time, is_started) = (self.time, self.is_started);
        let (region, position) = (RegionId(record.region), record.position);
        let (thread, context) = self.thread(pid, tid);
        take(&mut thread.inherited).into_iter().for_each(|call| thread.open(call, context));
        thread.advance(time, context);
        if kind == Kind::Suspend {
            let calls = thread.set_aside(context);
            self.live.entry(pid).or_default().suspended.insert(position, calls);
            return;
        }
        if kind == Kind::Resume {
            let calls = self.live.entry(pid).or_default().suspended.remove(&position).unwrap_or_default();
            let (thread, context) = self.thread(pid, tid);
            while thread.leave(u64::MAX, context).is_some() {}
            return calls.into_iter().for_each(|call| thread.open(call, context));
        }

        thread.high_water = thread.high_water.max(position);
        // Any further calls that end here have ended earlier, unseen.
        let mut seen: u32 = match kind {
            Kind::Leave => 1,
            Kind::LeaveBoth => 2,
            Kind::Unwind => u32::MAX,
            _ => 0,
        };
        let mut has_initialized = false;
        while let Some(ended) = thread.leave(position, context) {
            if seen == 0 {
                context.regions.doubt(ended, Doubt::ExitUnseen);
            }
            seen = seen.saturating_sub(1);
            has_initialized |= context.regions[ended].milestone == Some(Milestone::Init);
        }
        if kind == Kind::TooDeep {
            thread.too_deep(region, context);
        } else if kind == Kind::Enter {
            thread.enter(region, position, context);
            if is_started && record.hash != 0 && thread.hash() != record.hash {
                context.regions.doubt(region, Doubt::PathUncertain);
            }
            self.entered(pid, region);
        }
        if has_initialized {
            self.for_threads(pid, |thread, _| thread.start_global(thread.summary.tid == tid));
        }
    }

    fn entered(&mut self, pid: Pid, region: RegionId) {
        if self.context.regions[region].milestone == Some(Milestone::Finalize) {
            self.for_threads(pid, Thread::end_global);
        }
    }

    fn for_threads(&mut self, pid: Pid, action: impl Fn(&mut Thread, &Context)) {
        for thread in self.live.get_mut(&pid).into_iter().flat_map(|live| live.threads.values_mut()) {
            thread.advance(self.time, &self.context);
            action(thread, &self.context);
        }
    }

    fn end_thread(&mut self, pid: Pid, tid: Tid) {
        let Some(live) = self.live.get_mut(&pid) else { return };
        live.ended.extend((!self.is_started).then_some(tid));
        let Some(mut thread) = live.threads.remove(&tid) else { return };
        thread.advance(self.time, &self.context);
        while thread.leave(u64::MAX, &mut self.context).is_some() {}
        self.ended_threads.push(thread.id);
        save(&live.process, &mut thread, &mut self.entries);
    }

    fn end_process(&mut self, pid: Pid) {
        let tids: Vec<Tid> = self.live.get(&pid).into_iter().flat_map(|live| live.threads.keys().copied()).collect();
        tids.into_iter().for_each(|tid| self.end_thread(pid, tid));
        self.ended_processes.extend(self.live.remove(&pid).map(|live| (pid, live.process)));
    }

    /// Ends what is still running.
    pub fn stop(&mut self, time: Nanos) {
        self.reach(time);
        self.live.keys().copied().collect::<Vec<_>>().into_iter().for_each(|pid| self.end_process(pid));
    }

    /// What has changed since the last time.
    pub fn take_entries(&mut self) -> Vec<Entry> {
        for live in self.live.values_mut() {
            // There may be a million goroutines, and most are idle or gone.
            let is_active =
                |thread: &&mut Thread| thread.summary.tid.0 & GOROUTINE == 0 || thread.calls().next().is_some();
            live.threads.values_mut().filter(is_active).for_each(|thread| thread.advance(self.time, &self.context));
            live.threads.values_mut().for_each(|thread| save(&live.process, thread, &mut self.entries));
        }
        take(&mut self.entries)
    }
}

/// Threads that have entered no region are left out, except the main thread of a rank.
fn save(process: &Process, thread: &mut Thread, entries: &mut Vec<Entry>) {
    if thread.tree.is_empty() && !(process.rank.is_some() && thread.summary.tid == process.pid.main_thread()) {
        return;
    }
    thread.update_summary();
    entries.extend([Entry::Process(process.clone()), Entry::Thread(thread.id, thread.summary.clone())]);
    let id = thread.id;
    entries.extend(thread.tree.take_changes().map(|(index, node)| Entry::Node(id, index, node)));
}
