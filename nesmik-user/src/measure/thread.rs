//! A thread's open regions, and the booking of its time.

use nesmik_common::hash;
use rustc_hash::FxHashMap;

use super::regions::Regions;
use super::tree::Tree;
use crate::control::Level;
use crate::model::{Doubt, Nanos, RegionId, RegionKind};
use crate::recording::{Clock, Clocks, Event, Step, ThreadId, ThreadSummary};

/// An invocation. It lasts through the times that its fiber is set aside.
#[derive(Clone)]
pub struct Call {
    pub region: RegionId,
    pub position: u64,
    /// What its directives have set.
    directed: Option<Level>,
    is_counted: bool,
    duration: Nanos,
}

impl Call {
    /// The same call in a forked child, which did not make it.
    pub fn inherited(&self) -> Self {
        Self { is_counted: true, duration: 0, ..*self }
    }
}

struct Frame {
    call: Call,
    /// Of the call path, as the kernel should have it.
    hash: u64,
    level: Level,
    node: u32,
    /// The node that gets the thread's own time: that of the innermost measured frame.
    owner: Option<u32>,
    in_mpi: bool,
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

/// What all threads share.
pub struct Context {
    pub regions: Regions,
    /// The level outside all regions.
    pub level: Level,
    pub events: Vec<Event>,
}

pub struct Thread {
    pub id: ThreadId,
    /// Its `end` is the thread's present.
    pub summary: ThreadSummary,
    pub tree: Tree,
    frames: Vec<Frame>,
    visits: FxHashMap<RegionId, Visits>,
    clocks: Clocks,
    /// The clocks at the return of `MPI_Init`.
    global_start: Clocks,
    /// The calls that were open in the parent. They get time only if the child goes on in them.
    pub inherited: Vec<Call>,
    /// The highest position that a record has shown.
    pub high_water: u64,
}

impl Thread {
    pub fn new(id: ThreadId, summary: ThreadSummary) -> Self {
        let (tree, frames, visits, clocks, global_start, inherited, high_water) = Default::default();
        Self { id, summary, tree, frames, visits, clocks, global_start, inherited, high_water }
    }

    pub fn level(&self, context: &Context) -> Level {
        self.frames.last().map_or(context.level, |frame| frame.level)
    }

    pub fn hash(&self) -> u64 {
        self.frames.last().map_or(hash::ROOT, |frame| frame.hash)
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.frames.iter().map(|frame| &frame.call).chain(&self.inherited)
    }

    /// Books the time that has passed with the frames as they are.
    pub fn advance(&mut self, time: Nanos, context: &Context) {
        let passed = time - std::mem::replace(&mut self.summary.end, time);
        let top = self.frames.last();
        self.clocks[Clock::Wall] += passed;
        if self.level(context) >= Level::Profile {
            self.clocks[Clock::Measured] += passed;
            self.clocks[Clock::Mpi] += if top.is_some_and(|top| top.in_mpi) { passed } else { 0 };
        }
        if let Some(owner) = top.and_then(|top| top.owner) {
            self.tree.change(owner).exclusive += passed;
        }
    }

    pub fn emit(&self, step: Step, context: &mut Context) {
        context.events.push(Event { time: self.summary.end, thread: self.id, step });
    }

    pub fn enter(&mut self, region: RegionId, position: u64, context: &mut Context) {
        let visits = self.visits.entry(region).or_default();
        visits.invocations += 1;
        let directed = context.regions.rules.level(region, Some(visits.invocations));
        self.open(Call { region, position, directed, is_counted: false, duration: 0 }, context);
    }

    /// A call that began before the measurement.
    pub fn find_open(&mut self, region: RegionId, position: u64, context: &mut Context) {
        let directed = context.regions.rules.level(region, None);
        self.open(Call { region, position, directed, is_counted: false, duration: 0 }, context);
    }

    pub fn open(&mut self, mut call: Call, context: &mut Context) {
        let (outer, region) = (self.frames.last(), &context.regions[call.region]);
        let outer_level = self.level(context);
        let level = outer_level.within(call.directed);
        let is_mpi = region.kind == RegionKind::Mpi;
        let in_mpi = outer.is_some_and(|outer| outer.in_mpi);
        // The kernel reports an MPI call within another only while it does not know of the outer one.
        let is_measured = if is_mpi { level >= Level::Profile && !in_mpi } else { level >= Level::Annotate };
        let is_on_timeline = is_measured && (!is_mpi || level == Level::Trace);
        let node = self.tree.child(outer.map(|outer| outer.node), call.region);
        let visits = self.visits.entry(call.region).or_default();
        let is_recursive = visits.open > 0;
        visits.open += u32::from(is_measured);
        let is_new = is_measured && !std::mem::replace(&mut call.is_counted, true);
        let step = if is_new { Step::Enter(call.region) } else { Step::Resume(call.region) };
        self.frames.push(Frame {
            hash: hash::extend(self.hash(), region.name_hash),
            owner: if is_measured { Some(node) } else { outer.and_then(|outer| outer.owner) },
            in_mpi: is_mpi || in_mpi,
            booked: self.clocks,
            call,
            level,
            node,
            is_measured,
            is_recursive,
            is_on_timeline,
        });
        if is_new {
            self.tree.change(node).calls += 1;
            self.clocks[Clock::MpiCalls] += u64::from(is_mpi);
        }
        if level != outer_level {
            self.emit(Step::Level(level), context);
        }
        if is_on_timeline {
            self.emit(step, context);
        }
    }

    /// Takes the innermost frame off the stack, whether its call has ended or not.
    fn close(&mut self, context: &mut Context) -> Option<Frame> {
        let mut frame = self.frames.pop()?;
        frame.book(self.clocks, &mut self.tree);
        if frame.is_measured {
            self.visits.entry(frame.call.region).or_default().open -= 1;
        }
        if frame.is_on_timeline {
            self.emit(Step::Leave(frame.call.region), context);
        }
        if frame.level != self.level(context) {
            self.emit(Step::Level(self.level(context)), context);
        }
        Some(frame)
    }

    /// Ends the innermost call, if it lies at or below `position`.
    pub fn leave(&mut self, position: u64, context: &mut Context) -> Option<RegionId> {
        self.frames.last().filter(|top| top.call.position <= position)?;
        let Frame { call: Call { region, duration, .. }, node, is_measured, .. } = self.close(context)?;
        if is_measured {
            let extremes = &mut self.tree.change(node).extremes;
            *extremes =
                Some(extremes.map_or((duration, duration), |(least, most)| (least.min(duration), most.max(duration))));
        }
        Some(region)
    }

    /// Takes all calls off the stack, and returns them outermost first.
    pub fn set_aside(&mut self, context: &mut Context) -> Vec<Call> {
        let mut calls: Vec<Call> = std::iter::from_fn(|| self.close(context)).map(|frame| frame.call).collect();
        calls.reverse();
        calls
    }

    /// A call that the kernel had no room for: it counts, but has no time.
    pub fn too_deep(&mut self, region: RegionId, context: &mut Context) {
        self.enter(region, 0, context);
        self.close(context);
        context.regions.doubt(region, Doubt::TooDeep);
    }

    /// `MPI_Init` has returned, in this thread or in another of its process.
    pub fn start_global(&mut self, is_caller: bool) {
        self.global_start = self.clocks;
        // TALP counts the call, though not its time.
        self.global_start[Clock::MpiCalls] = self.clocks[Clock::MpiCalls].saturating_sub(is_caller.into());
    }

    pub fn end_global(&mut self, context: &Context) {
        self.update_summary();
        self.summary.finalized.get_or_insert((self.summary.end, self.level(context)));
    }

    /// Brings the tree and the summary up to the thread's present.
    pub fn update_summary(&mut self) {
        self.frames.iter_mut().for_each(|frame| frame.book(self.clocks, &mut self.tree));
        if self.summary.finalized.is_none() {
            self.summary.global = self.clocks - self.global_start;
        }
    }
}

impl Frame {
    fn book(&mut self, clocks: Clocks, tree: &mut Tree) {
        if !self.is_measured {
            return;
        }
        let passed = clocks - std::mem::replace(&mut self.booked, clocks);
        self.call.duration += passed[Clock::Wall];
        let node = tree.change(self.node);
        node.inclusive += passed;
        if self.is_recursive {
            node.recursive += passed;
        }
    }
}
