//! A thread's open calls, and the booking of its time.

mod blind;
mod window;

use std::sync::Arc;

use nesmik_common::hash;
use window::{Pace, Window};

use super::hot_map::HotMap;
use super::log::{Log, Origin};
use super::meter::{Counters, Meter};
use super::regions::{ProbeId, Regions};
use super::tree::Tree;
use crate::apis::Captured;
use crate::control::Level;
use crate::model::{Nanos, RegionId, RegionKind};
use crate::recording::{Clock, Clocks, Id, Step, ThreadId, ThreadSummary};

/// What all threads share.
#[derive(Default)]
pub struct Context {
    pub regions: Regions,
    pub log: Log,
    pub counters: Arc<Counters>,
    /// Whether probes have gone, so that the kernel's call paths may differ from ours.
    pub are_paths_cut: bool,
}

/// What ends a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Anchor {
    /// The return of a probed function, at this position.
    Stack(ProbeId, u64),
    /// A stop of this annotation interface.
    Interface(usize),
    /// Whatever has its id.
    Free,
}

/// What a call has to do with a team.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum TeamPart {
    #[default]
    None,
    Fork(Id),
    /// A worker goes on at this node, which is its master's call path.
    Member(Id, Option<u32>),
}

/// An invocation. It lasts through the times that it is set aside: for another fiber, or for one that it overlaps.
#[derive(Clone, Copy)]
pub struct Call {
    pub id: Id,
    /// A call that is no region is not measured.
    pub region: Option<RegionId>,
    pub anchor: Anchor,
    pub team: TeamPart,
    /// What its directives have set.
    pub directed: Option<Level>,
    pub is_counted: bool,
    pub duration: Nanos,
}

impl Call {
    pub fn new(id: Id, region: Option<RegionId>, anchor: Anchor) -> Self {
        Self { id, region, anchor, team: TeamPart::None, directed: None, is_counted: false, duration: 0 }
    }

    /// The same call in a forked child, which has not made it, and has no team.
    pub fn inherited(&self) -> Self {
        Self { is_counted: true, duration: 0, team: TeamPart::None, ..*self }
    }

    pub fn probe(&self) -> Option<(ProbeId, u64)> {
        if let Anchor::Stack(probe, position) = self.anchor { Some((probe, position)) } else { None }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Activity {
    #[default]
    Work,
    Mpi,
    Wait,
}

/// What a frame takes from the one around it, unless it has its own.
#[derive(Clone, Copy, Default)]
struct Setting {
    level: Level,
    node: Option<u32>,
    /// The node that gets the thread's own time: that of the innermost measured frame.
    owner: Option<u32>,
    activity: Activity,
    in_team: bool,
}

struct Frame {
    call: Call,
    setting: Setting,
    /// Of the path of probed functions, as the kernel should have it.
    hash: u64,
    is_measured: bool,
    is_recursive: bool,
    is_on_timeline: bool,
    /// The clocks up to which its node has its time.
    booked: Clocks,
}

#[derive(Clone, Copy, Default)]
struct Visits {
    invocations: u64,
    /// Measured frames on the stack.
    open: u32,
}

#[derive(Default)]
pub struct Thread {
    pub id: ThreadId,
    /// Its `end` is the thread's present.
    pub summary: ThreadSummary,
    pub tree: Tree,
    pub clocks: Clocks,
    meter: Meter,
    /// Whether it has anything to show.
    pub is_measured: bool,
    outside: Setting,
    frames: Vec<Frame>,
    visits: HotMap<RegionId, Visits>,
    /// The clocks at the return of `MPI_Init`.
    global_start: Clocks,
    /// Time that we have cost the thread, and not yet booked.
    pub debt: Nanos,
    /// The calls that were open in the parent. They get time only if the child goes on in them.
    pub inherited: Vec<Call>,
    /// The highest position that a record has shown.
    pub high_water: u64,
    /// Whether the collector is to send the capture of its last record.
    pub is_deferred: bool,
    /// Of the last call of MPI, and of the last of any other runtime.
    pub captured: [Captured; 2],
    /// What its hits have cost since the budget last looked.
    pub spent: Nanos,
    pub uses_runtimes: bool,
    /// Whether their probes are out.
    is_blind: bool,
    window: Option<Window>,
    pace: Option<Pace>,
    /// How many of its frames were there when the window opened.
    lasting: usize,
    /// What its clocks lack for the gaps.
    estimated: Clocks,
}

impl Thread {
    pub fn new(id: ThreadId, summary: ThreadSummary, level: Level, counters: Arc<Counters>) -> Self {
        let meter = Meter::new(counters, summary.tid == summary.process.0.main_thread());
        Self { id, summary, meter, outside: Setting { level, ..Setting::default() }, ..Self::default() }
    }

    #[inline]
    fn setting(&self) -> &Setting {
        self.frames.last().map_or(&self.outside, |frame| &frame.setting)
    }

    pub fn level(&self) -> Level {
        self.in_force(self.wanted_level())
    }

    pub fn wanted_level(&self) -> Level {
        self.setting().level
    }

    /// Of all that it will return to.
    pub fn highest_level(&self) -> Level {
        self.frames.iter().map(|frame| frame.setting.level).fold(self.outside.level, Level::max)
    }

    /// `None` if it has never entered the region.
    pub fn invocations(&self, region: RegionId) -> Option<u64> {
        self.visits.get(&region).map(|visits| visits.invocations)
    }

    pub fn visited(&self) -> impl Iterator<Item = RegionId> {
        self.visits.keys().copied()
    }

    #[inline]
    pub fn origin(&self) -> Origin {
        Origin { thread: self.id, node: self.setting().node, level: self.level() }
    }

    pub fn is_in_mpi(&self) -> bool {
        self.setting().activity == Activity::Mpi
    }

    pub fn hash(&self) -> u64 {
        self.frames.iter().rfind(|frame| frame.call.probe().is_some()).map_or(hash::ROOT, |frame| frame.hash)
    }

    /// Outermost first.
    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.frames.iter().map(|frame| &frame.call).chain(&self.inherited)
    }

    /// The innermost call of a probed function, with that and its position.
    #[inline]
    pub fn innermost(&self) -> Option<(&Call, ProbeId, u64)> {
        self.frames
            .iter()
            .rev()
            .find_map(|frame| frame.call.probe().map(|(probe, position)| (&frame.call, probe, position)))
    }

    /// Books the time that has passed with the frames as they are. What our probes took counts as unmeasured.
    pub fn advance(&mut self, time: Nanos) {
        let passed = time - std::mem::replace(&mut self.summary.end, time);
        if passed == 0 {
            return;
        }
        let (Setting { level, owner, activity, in_team, .. }, probing) = (*self.setting(), self.debt.min(passed));
        self.debt -= probing;
        self.clocks[Clock::Wall] += passed;
        self.clocks[Clock::Probes] += probing;
        owner.into_iter().for_each(|owner| self.tree.change(owner).exclusive += passed);
        if self.is_blind || level < Level::Profile {
            return;
        }
        let in_mpi = activity == Activity::Mpi;
        let running = [
            (Clock::Measured, true),
            (Clock::Mpi, in_mpi),
            (Clock::Wait, activity == Activity::Wait),
            (Clock::InTeam, in_team),
            (Clock::MpiInTeam, in_team && in_mpi),
        ];
        for (clock, is_running) in running {
            self.clocks[clock] += u64::from(is_running) * (passed - probing);
        }
    }

    /// Books what was counted with the frames as they are.
    pub fn read_counters(&mut self, values: impl Iterator<Item = u64>) {
        let Setting { level, activity, .. } = *self.setting();
        let useful =
            |clock, count| self.clocks[clock] += if activity == Activity::Work && !self.is_blind { count } else { 0 };
        self.meter.read(values, level >= Level::Profile, useful);
    }

    /// Emits a step of a frame at this level, after the counters that were read for it.
    pub fn emit(&mut self, step: Option<Step>, level: Level, log: &mut Log) {
        if level == Level::Trace {
            self.meter.take_steps().for_each(|count| log.emit(self.id, count));
        }
        step.into_iter().for_each(|step| log.emit(self.id, step));
    }

    /// Opens a new invocation. One that began before the measurement has no number.
    pub fn enter(&mut self, mut call: Call, is_numbered: bool, context: &mut Context) {
        if let Some(region) = call.region {
            let visits = self.visits.or_default(region);
            visits.invocations += u64::from(is_numbered);
            call.directed = context.regions.rules.level(region, is_numbered.then_some(visits.invocations));
        }
        self.open(call, context);
    }

    pub fn open(&mut self, mut call: Call, context: &mut Context) {
        let outer = *self.setting();
        let mut setting = Setting { level: outer.level.within(call.directed), ..outer };
        // The kernel reports an MPI call within another only while it does not know of the outer one; and libomp
        // implements libgomp's calls with its own.
        let is_repeat = |&(region, kind): &(RegionId, RegionKind)| {
            kind == RegionKind::Mpi && outer.activity == Activity::Mpi
                || kind.is_wait() && self.frames.last().is_some_and(|frame| frame.call.region == Some(region))
        };
        let region = call.region.map(|region| (region, context.regions.kind(region))).filter(|it| !is_repeat(it));
        setting.activity = match (region.map(|(_, kind)| kind), call.team) {
            _ if outer.activity == Activity::Mpi => Activity::Mpi,
            (Some(RegionKind::Mpi), _) => Activity::Mpi,
            (Some(RegionKind::Parallel | RegionKind::Task), _) => Activity::Work,
            (Some(kind), _) if kind.is_wait() => Activity::Wait,
            (_, TeamPart::None) => outer.activity,
            _ => Activity::Wait,
        };
        setting.in_team |= call.team != TeamPart::None;
        if let TeamPart::Member(_, path @ Some(_)) = call.team {
            setting.node = path;
        }
        let level = self.in_force(setting.level);
        if level != self.level() {
            context.log.emit(self.id, Step::Level(level));
        }

        let (mut is_measured, mut is_recursive, mut is_on_timeline) = (false, false, level == Level::Trace);
        let mut step = match call.team {
            TeamPart::None => None,
            TeamPart::Fork(team) => Some(Step::Fork(team)),
            TeamPart::Member(team, _) => Some(Step::TeamBegin(team)),
        };
        if let Some((region, kind)) = region {
            let node = *setting.node.insert(self.tree.child(outer.node, region));
            self.uses_runtimes |= !kind.is_users();
            is_measured = level >= if kind.is_users() { Level::Annotate } else { Level::Profile };
            is_on_timeline |= is_measured && kind.is_users();
            step = Some(Step::Resume(region));
            if is_measured {
                let visits = self.visits.or_default(region);
                (is_recursive, setting.owner, self.is_measured) = (visits.open > 0, Some(node), true);
                visits.open += 1;
            }
            if is_measured && !std::mem::replace(&mut call.is_counted, true) {
                self.tree.change(node).calls += 1;
                step = Some(Step::Enter(region));
            }
        }
        let hash =
            call.probe().map_or(hash::ROOT, |(probe, _)| hash::extend(self.hash(), context.regions.probe(probe).hash));
        is_on_timeline &= step.is_some();
        self.frames.push(Frame { call, setting, hash, is_measured, is_recursive, is_on_timeline, booked: self.clocks });
        self.meter.push_frame();
        match (&step, region) {
            (Some(Step::Enter(_)), Some((_, RegionKind::Mpi))) => self.clocks[Clock::MpiCalls] += 1,
            (Some(Step::Enter(_)), Some((_, RegionKind::Task))) => self.clocks[Clock::Tasks] += 1,
            _ => {}
        }
        if is_on_timeline {
            self.emit(step, setting.level, &mut context.log);
        }
    }

    /// Takes the innermost frame off the stack, whether its call has ended or not.
    #[inline(always)]
    fn close(&mut self, has_ended: bool, log: &mut Log) -> Option<Call> {
        let depth = self.frames.len().checked_sub(1)?;
        let frame = &mut self.frames[depth];
        frame.book(depth, &self.clocks, &mut self.meter, &mut self.tree);
        self.meter.pop_frame();
        let Frame { call, setting, is_measured, is_on_timeline, .. } = *frame;
        self.frames.truncate(depth);
        self.lasting = self.lasting.min(depth);
        if let (true, Some(region), Some(node)) = (is_measured, call.region, setting.node) {
            self.visits.or_default(region).open -= 1;
            if has_ended {
                self.tree.change(node).add_visit(call.duration);
            }
        }
        let step = match call.team {
            TeamPart::None => call.region.map(Step::Leave),
            TeamPart::Fork(team) => Some(Step::Join(team)),
            TeamPart::Member(team, _) => Some(Step::TeamEnd(team)),
        };
        if is_on_timeline {
            self.emit(step, setting.level, log);
        }
        if self.in_force(setting.level) != self.level() {
            log.emit(self.id, Step::Level(self.level()));
        }
        Some(call)
    }

    /// Takes the calls from `depth` on off the stack, and returns them outermost first.
    pub fn set_aside(&mut self, depth: usize, log: &mut Log) -> Vec<Call> {
        let mut calls: Vec<Call> = (depth..self.frames.len()).filter_map(|_| self.close(false, log)).collect();
        calls.reverse();
        calls
    }

    /// Ends a call. Those that it overlaps go on outside it; returns its region with the outermost of theirs that is measured.
    pub fn end(&mut self, id: Id, context: &mut Context) -> Option<(RegionId, RegionId)> {
        let depth = self.frames.iter().rposition(|frame| frame.call.id == id)?;
        if depth + 1 == self.frames.len() {
            return self.close(true, &mut context.log).and(None);
        }
        let overlapped =
            self.frames[depth + 1..].iter().find(|frame| frame.is_measured).and_then(|frame| frame.call.region);
        let overlapped = self.frames[depth].call.region.zip(overlapped).filter(|_| self.frames[depth].is_measured);
        let others = self.set_aside(depth + 1, &mut context.log);
        self.close(true, &mut context.log);
        others.into_iter().for_each(|call| self.open(call, context));
        overlapped
    }

    /// Lets a call go on after its function has returned.
    pub fn detach(&mut self, id: Id) {
        self.frames.iter_mut().filter(|frame| frame.call.id == id).for_each(|frame| frame.call.anchor = Anchor::Free);
    }

    /// Changes the level outside all regions.
    pub fn set_level(&mut self, level: Level, context: &mut Context) {
        let calls = self.set_aside(0, &mut context.log);
        let before = self.level();
        self.outside.level = level;
        if self.level() != before {
            context.log.emit(self.id, Step::Level(self.level()));
        }
        calls.into_iter().for_each(|call| self.open(call, context));
    }

    /// `MPI_Init` has returned, in this thread or in another of its process.
    pub fn start_global(&mut self, is_caller: bool) {
        self.global_start = self.whole_clocks();
        // TALP counts the call, though not its time.
        self.global_start[Clock::MpiCalls] = self.clocks[Clock::MpiCalls].saturating_sub(is_caller.into());
    }

    pub fn end_global(&mut self) {
        self.estimate_until(self.summary.end);
        self.update_summary();
        let level = self.level();
        self.summary.finalized.get_or_insert((self.summary.end, level));
    }

    /// Brings the tree and the summary up to the thread's present.
    pub fn update_summary(&mut self) {
        self.frames
            .iter_mut()
            .enumerate()
            .for_each(|(depth, frame)| frame.book(depth, &self.clocks, &mut self.meter, &mut self.tree));
        self.summary.counts.clone_from(&self.meter.totals);
        self.summary.probe_time = self.clocks[Clock::Probes];
        if self.summary.finalized.is_none() {
            self.summary.global = self.whole_clocks() - self.global_start;
        }
    }
}

impl Frame {
    #[inline(always)]
    fn book(&mut self, depth: usize, clocks: &Clocks, meter: &mut Meter, tree: &mut Tree) {
        let Some(node) = self.setting.node.filter(|_| self.is_measured).map(|node| tree.change(node)) else { return };
        let passed = *clocks - std::mem::replace(&mut self.booked, *clocks);
        self.call.duration += passed[Clock::Wall];
        node.inclusive += passed;
        meter.book(
            depth,
            std::iter::once(&mut node.counts).chain(self.is_recursive.then_some(&mut node.recursive_counts)),
        );
        if self.is_recursive {
            node.recursive += passed;
        }
    }
}
