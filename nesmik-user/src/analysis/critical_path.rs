//! Replays the timeline on an ideal network, as OTF-CPT does: each thread's clock advances only while it works, and
//! rises to the clock of whoever it waits for.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::Result;

use super::{Event, Experiment, Step};
use crate::control::Level;
use crate::model::{Flow, Nanos, RegionId, RegionKind};
use crate::recording::Id;

/// How the efficiency of one programming model splits up.
#[derive(Clone, Copy, Debug)]
pub struct Factors {
    pub load_balance: f64,
    pub serialisation: f64,
    pub transfer: f64,
}

#[derive(Default)]
pub struct CriticalPath {
    pub length: Nanos,
    /// The longest time that any rank was measured.
    pub runtime: Nanos,
    /// By thread, for those that count as CPUs.
    pub useful: BTreeMap<usize, Nanos>,
    /// The longest path within one process, and the same with MPI counted as work.
    local_length: Nanos,
    length_with_mpi: Nanos,
    /// Where the path lies, by thread and innermost region.
    pub shares: BTreeMap<(usize, Option<RegionId>), Nanos>,
    /// By call path.
    pub late_senders: HashMap<Vec<RegionId>, Nanos>,
    pub collective_waits: HashMap<Vec<RegionId>, Nanos>,
}

/// A thread's clock at one moment, with the last stretch of the path that has led there.
#[derive(Clone, Default)]
struct Mark {
    length: Nanos,
    local_length: Nanos,
    length_with_mpi: Nanos,
    thread: usize,
    from: Nanos,
    to: Nanos,
    before: Option<Rc<Mark>>,
}

impl Drop for Mark {
    /// A path can have millions of stretches, too many to drop by recursion.
    fn drop(&mut self) {
        while let Some(mut before) = self.before.take().and_then(Rc::into_inner) {
            self.before = before.before.take();
        }
    }
}

impl Mark {
    /// Waits for another thread: of the same process, or through MPI.
    fn wait_for(&mut self, other: &Mark, is_local: bool) {
        if is_local {
            self.local_length = self.local_length.max(other.local_length);
            self.length_with_mpi = self.length_with_mpi.max(other.length_with_mpi);
        }
        if other.length > self.length {
            (self.length, self.from, self.before) = (other.length, self.to, Some(Rc::new(other.clone())));
        }
    }

    /// Becomes the later of two, in each clock.
    fn merge(&mut self, other: &Mark) {
        let local = (self.local_length.max(other.local_length), self.length_with_mpi.max(other.length_with_mpi));
        if other.length >= self.length {
            self.clone_from(other);
        }
        (self.local_length, self.length_with_mpi) = local;
    }
}

/// What a thread is doing.
#[derive(Clone)]
struct Lane {
    level: Level,
    /// `None` stands for the runtime's own time in a team.
    stack: Vec<Option<RegionId>>,
    is_worker: bool,
    is_active: bool,
    time: Nanos,
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Unmeasured,
    Work,
    Mpi,
    Wait,
}

impl Lane {
    fn all(experiment: &Experiment) -> Vec<Self> {
        let lane =
            |is_worker| Self { level: experiment.level(), stack: Vec::new(), is_worker, is_active: false, time: 0 };
        experiment.threads.iter().map(|thread| lane(thread.summary.is_worker)).collect()
    }

    fn activity(&self, experiment: &Experiment) -> Activity {
        let decides = |region: &Option<RegionId>| match region.map(|region| experiment.region(region).kind) {
            Some(RegionKind::Mpi) => Some(Activity::Mpi),
            Some(RegionKind::Parallel | RegionKind::Task) => Some(Activity::Work),
            Some(kind) if !kind.is_wait() => None,
            _ => Some(Activity::Wait),
        };
        let outside = if self.is_worker { Activity::Unmeasured } else { Activity::Work };
        if self.is_active && self.level == Level::Trace {
            self.stack.iter().rev().find_map(decides).unwrap_or(outside)
        } else {
            Activity::Unmeasured
        }
    }

    /// Returns what the thread did before the event, and for how long, less what the event's probe took.
    fn follow(&mut self, event: &Event, experiment: &Experiment) -> (Activity, Nanos) {
        let cost = experiment.hosts[experiment.member_of(event.thread).host].run.costs.emulated;
        let passed = (
            self.activity(experiment),
            (event.time - std::mem::replace(&mut self.time, event.time)).saturating_sub(cost),
        );
        match event.step {
            Step::Begin => self.is_active = true,
            Step::Level(level) => self.level = level,
            Step::Enter { region, .. } => {
                self.stack.push(Some(region));
                self.is_active &= !experiment.region(region).is_finalize();
            }
            Step::Fork(_) | Step::TeamBegin(_) => self.stack.push(None),
            Step::Leave(_) | Step::Join | Step::TeamEnd(_) => _ = self.stack.pop(),
            _ => {}
        }
        passed
    }

    fn path(&self) -> Vec<RegionId> {
        self.stack.iter().flatten().copied().collect()
    }
}

#[derive(Clone, Default)]
struct Runner {
    mark: Mark,
    useful: Nanos,
    span: Nanos,
    /// When it came to its present MPI call or barrier, or up to when its wait there is booked.
    since: Nanos,
    teams: Vec<Id>,
}

#[derive(Default)]
struct Meeting {
    latest: Mark,
    /// In a collective: the root's. In a team: the fork's.
    first: Mark,
    /// In a collective: how many have left. In a team: when its last barrier opened, and to what.
    left: usize,
    opened: Option<(Nanos, Mark)>,
}

struct Replay<'a> {
    experiment: &'a Experiment<'a>,
    lanes: Vec<Lane>,
    runners: Vec<Runner>,
    sends: HashMap<Id, Mark>,
    meetings: HashMap<Id, Meeting>,
    result: CriticalPath,
}

impl Replay<'_> {
    fn add(&mut self, event: &Event) {
        let (lane, runner) = (&mut self.lanes[event.thread], &mut self.runners[event.thread]);
        let (activity, passed) = lane.follow(event, self.experiment);
        let during = |wanted: &[Activity]| if wanted.contains(&activity) { passed } else { 0 };
        let (mark, work) = (&mut runner.mark, during(&[Activity::Work]));
        (mark.thread, mark.to, mark.length, mark.local_length) =
            (event.thread, event.time, mark.length + work, mark.local_length + work);
        mark.length_with_mpi += during(&[Activity::Work, Activity::Mpi]);
        runner.useful += work;
        runner.span += during(&[Activity::Work, Activity::Mpi, Activity::Wait]);

        let kind = |region: RegionId| self.experiment.region(region).kind;
        let is_barrier = |region| matches!(kind(region), RegionKind::Barrier | RegionKind::ImplicitBarrier);
        let mut book = |waits: &mut HashMap<Vec<RegionId>, Nanos>, until: Nanos| {
            if let Some(wait @ 1..) = until.min(event.time).checked_sub(runner.since) {
                *waits.entry(lane.path()).or_default() += wait;
                runner.since += wait;
            }
        };
        match &event.step {
            Step::Send(message) => _ = self.sends.insert(message.id, mark.clone()),
            Step::Receive(message) => {
                book(&mut self.result.late_senders, message.sent[0]);
                self.sends.remove(&message.id).inspect(|sender| mark.wait_for(sender, false));
            }
            Step::CollectiveBegin(part) => {
                let meeting = self.meetings.entry(part.gathering).or_default();
                meeting.latest.merge(mark);
                if part.collective.is_root {
                    meeting.first = mark.clone();
                }
            }
            Step::CollectiveEnd(part) => {
                let meeting = self.meetings.entry(part.gathering).or_default();
                let (awaited, until) = match part.collective.operation.flow() {
                    Flow::FromRoot => (Some(&meeting.first), part.root_entry),
                    Flow::ToRoot if !part.collective.is_root => (None, 0),
                    _ => (Some(&meeting.latest), part.last_entry),
                };
                book(&mut self.result.collective_waits, until);
                awaited.inspect(|other| mark.wait_for(other, false));
                meeting.left += 1;
                if meeting.left == part.size {
                    self.meetings.remove(&part.gathering);
                }
            }
            Step::Fork(team) => self.meetings.entry(team.id).or_default().first = mark.clone(),
            Step::TeamBegin(team) => {
                self.meetings.get(&team.id).inspect(|meeting| mark.wait_for(&meeting.first, true));
                runner.teams.push(team.id);
            }
            Step::TeamEnd(team) => {
                runner.teams.pop();
                let meeting = self.meetings.entry(team.id).or_default();
                meeting.left += 1;
                if meeting.left >= team.threads.len() {
                    self.meetings.remove(&team.id);
                }
            }
            &Step::Enter { region, .. } if is_barrier(region) || kind(region) == RegionKind::Mpi => {
                runner.since = event.time
            }
            &Step::Leave(region) if self.experiment.region(region).is_init() => {
                *runner = Runner::default();
                runner.mark.from = event.time;
            }
            &Step::Leave(region) if is_barrier(region) => {
                if let Some(meeting) = runner.teams.last().and_then(|team| self.meetings.get_mut(team)) {
                    // The first to leave fixes the barrier's clock, before it comes to the next barrier.
                    meeting.opened.take_if(|(time, _)| *time < runner.since);
                    mark.wait_for(&meeting.opened.get_or_insert_with(|| (event.time, meeting.latest.clone())).1, true);
                }
            }
            _ => {}
        }
        // Also after each task that it runs there.
        if lane.stack.last().copied().flatten().is_some_and(is_barrier) {
            runner
                .teams
                .last()
                .and_then(|team| self.meetings.get_mut(team))
                .into_iter()
                .for_each(|it| it.latest.merge(&runner.mark));
        }
    }
}

impl Experiment<'_> {
    pub fn critical_path(&self) -> Result<CriticalPath> {
        let (runners, (sends, meetings, result)) = (vec![Runner::default(); self.threads.len()], Default::default());
        let mut replay = Replay { experiment: self, lanes: Lane::all(self), runners, sends, meetings, result };
        self.replay(|event| {
            replay.add(event);
            Ok(())
        })?;
        let Replay { runners, mut result, .. } = replay;
        let mut last = Mark::default();
        for member in self.workers() {
            let is_cpu =
                |&thread: &usize| Some(thread) == self.leader(member) || self.threads[thread].summary.is_worker;
            for thread in member.threads.clone().filter(is_cpu) {
                result.useful.insert(thread, runners[thread].useful);
                result.runtime = result.runtime.max(runners[thread].span);
                last.merge(&runners[thread].mark);
            }
        }
        (result.length, result.local_length, result.length_with_mpi) =
            (last.length, last.local_length, last.length_with_mpi);
        result.shares = self.locate(&last)?;
        Ok(result)
    }

    /// A second replay finds what was running along the path.
    fn locate(&self, last: &Mark) -> Result<BTreeMap<(usize, Option<RegionId>), Nanos>> {
        // Per thread, the last first.
        let mut stretches = vec![Vec::new(); self.threads.len()];
        for mark in std::iter::successors(Some(last), |mark| mark.before.as_deref()).filter(|mark| mark.from < mark.to)
        {
            stretches[mark.thread].push((mark.from, mark.to));
        }
        let (mut lanes, mut shares) = (Lane::all(self), BTreeMap::new());
        self.replay(|event| {
            let (lane, own) = (&mut lanes[event.thread], &mut stretches[event.thread]);
            let (since, region) = (lane.time, lane.stack.last().copied().flatten());
            while own.pop_if(|&mut (_, to)| to < event.time).is_some() {}
            if let (Activity::Work, passed @ 1..) = lane.follow(event, self)
                && own.last().is_some_and(|&(from, _)| from <= since)
            {
                *shares.entry((event.thread, region)).or_default() += passed;
            }
            Ok(())
        })?;
        Ok(shares)
    }
}

impl CriticalPath {
    pub fn mean_useful(&self) -> f64 {
        self.useful.values().map(|&time| time as f64).sum::<f64>() / self.useful.len().max(1) as f64
    }

    /// Of the whole run, of MPI, and of OpenMP.
    pub fn factors(&self, experiment: &Experiment) -> [Factors; 3] {
        let ratio = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
        let most_of = |member: &super::Member| {
            self.useful.range(member.threads.clone()).map(|(_, &time)| time).max().unwrap_or(0) as f64
        };
        let most = self.useful.values().copied().max().unwrap_or(0) as f64;
        let mean_of_most = self.useful.keys().map(|&thread| most_of(experiment.member_of(thread))).sum::<f64>()
            / self.useful.len().max(1) as f64;
        let [length, local, with_mpi, runtime] =
            [self.length, self.local_length, self.length_with_mpi, self.runtime].map(|it| it as f64);
        let all = Factors {
            load_balance: ratio(self.mean_useful(), most),
            serialisation: ratio(most, length),
            transfer: ratio(length, runtime),
        };
        let mpi = Factors {
            load_balance: ratio(mean_of_most, most),
            serialisation: ratio(local, length),
            transfer: ratio(length, with_mpi),
        };
        let openmp = Factors {
            load_balance: ratio(all.load_balance, mpi.load_balance),
            serialisation: ratio(most, local),
            transfer: ratio(with_mpi, runtime),
        };
        [all, mpi, openmp]
    }
}
