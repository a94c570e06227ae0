//! One measurement, from the attach to the detach.

use std::io::Write;
use std::sync::atomic::Ordering;
use std::thread::Thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use itertools::Itertools;
use nesmik_common::record::{Notice, Topic};
use nesmik_common::state::Switch;

use super::calibration::calibrate;
use super::catcher::{Catchers, Caught};
use super::handles::Handles;
use super::polls::Polls;
use super::protocol::{Measuring, Mode, Order, Pause, Report, Request, ThreadAtAttach};
use super::pump::{Outbox, Pump};
use super::rights::Rights;
use super::sampling::{announce_counters, read_threads, sample_during};
use super::tracker::Tracker;
use super::{Inbox, Stimulus, seeding};
use crate::counters::{Plan, Sampler};
use crate::kernel::Kernel;
use crate::model::{Doubt, Pid, RegionId, Tid, cpu_time, now};
use crate::targets::{self, Criterion, Targets};

/// How often we look for hot functions and for the end: while the job is new to us, and later.
const TICKS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];
const NEW: Duration = Duration::from_secs(2);
const PATROL_PERIOD: Duration = Duration::from_secs(1);

pub fn run(
    request: &Request,
    targets: &Targets,
    measuring: &Measuring,
    rights: Rights,
    inbox: &Inbox,
    output: &mut (impl Write + Send),
) -> Result<()> {
    targets.named().iter().try_for_each(|&pid| rights.check_target(pid))?;
    if *targets == Targets::Launched {
        rights.check_parent(request.front_end)?;
    }
    let mut plan = Plan::of(&measuring.wishes)?;
    // They tell of other users' jobs too.
    let sampler = rights.as_caller(|| Sampler::open(&plan.sampled));
    let mut sampler = if measuring.mode == Mode::Monitor { sampler.unwrap_or_default() } else { sampler? };
    let mut kernel = Kernel::new(request.options, &mut plan)?;
    let (mut links, mut maps, mut rings) = (kernel.start()?, kernel.maps()?, kernel.rings()?);
    let costs = calibrate(&mut links, &mut maps, &mut rings)?;
    let (pump, outbox) = Pump::new(rings);
    outbox.send(Report::Costs(costs));
    announce_counters(&plan, kernel.formulas.clone(), &mut sampler).for_each(|report| outbox.send(report));
    let mut tracker = Tracker::new(measuring.selection.clone(), maps, links, rights, outbox.clone());
    tracker.skips_handles = measuring.mode == Mode::Monitor;
    let catchers = Catchers::start(kernel.holds()?, &inbox.post)?;

    let stop = &*inbox.stop;
    std::thread::scope(|scope| {
        let pump = scope.spawn(|| pump.run(output).inspect_err(|_| stop.store(true, Ordering::Relaxed)));
        let (handles, front_end, may_begin) = (Handles::default(), request.front_end, measuring.mode != Mode::Together);
        let mut session = Session {
            tracker,
            kernel,
            catchers,
            handles,
            polls: Polls::default(),
            outbox,
            inbox,
            targets,
            front_end,
            may_begin,
            pump: pump.thread().clone(),
        };
        let measured = session.attach(rights).and_then(|threads| session.measure(threads, measuring, &mut sampler));
        session.finish();
        pump.thread().unpark();
        measured.and(pump.join().map_err(|_| anyhow!("passing on the events failed"))?)
    })
}

struct Session<'a> {
    tracker: Tracker,
    kernel: Kernel,
    catchers: Catchers,
    handles: Handles,
    polls: Polls,
    outbox: Outbox,
    pump: Thread,
    inbox: &'a Inbox,
    targets: &'a Targets,
    /// It is a target until it has started the command.
    front_end: Pid,
    may_begin: bool,
}

impl Session<'_> {
    fn attach(&mut self, rights: Rights) -> Result<Vec<ThreadAtAttach>> {
        if *self.targets == Targets::Launched {
            self.tracker.maps.adopt(self.front_end, 0);
            return Ok(Vec::new());
        }
        // The files are read first, while no fork of the job can be kept waiting for that.
        self.targets.now(self.front_end)?.into_iter().for_each(|pid| self.tracker.survey(pid));
        if let Targets::Watched { user, .. } = *self.targets {
            self.tracker.maps.watch(rights.watched(user))?;
        }
        // What an adopted process starts is adopted by the kernel; what it started just before is found next time.
        while self.targets.now(self.front_end)?.into_iter().filter(|&pid| self.tracker.adopt(pid)).count() > 0 {}
        // Where more programs may come, that is known only at the end.
        if self.targets.criterion().is_none() {
            for (pattern, text) in self.tracker.planner.explain_unmatched() {
                self.outbox.send(Report::Unmatched(pattern, text));
            }
        }
        self.tracker.sync()?;
        // A library may have been loaded before the loader's probe was in.
        self.tracker.maps.targets().collect::<Vec<_>>().into_iter().for_each(|pid| self.tracker.survey(pid));
        self.answer(Duration::ZERO, false)?;
        let seeded = seeding::seed(&mut self.tracker, &mut self.kernel.tasks()?)?;
        if !seeded.is_whole {
            self.outbox.send(Report::Doubt(None, Doubt::OpenAtAttach));
        }
        Ok(seeded.threads)
    }

    fn measure(&mut self, threads: Vec<ThreadAtAttach>, measuring: &Measuring, sampler: &mut Sampler) -> Result<()> {
        self.tracker.maps.set(Switch::Seeded, 1)?;
        super::catcher::hurry();
        self.outbox.send(Report::Ready);
        self.pump.unpark();
        while !self.may_begin {
            if self.inbox.has_stopped() {
                return Ok(());
            }
            self.answer(TICKS[1], false)?;
        }
        let readings = if *self.targets == Targets::Launched { None } else { read_threads(&mut self.kernel)? };
        let (outbox, used) = (self.outbox.clone(), cpu_time());
        self.tracker.maps.set(Switch::Started, 1)?;
        outbox.send(Report::attached_now(threads));
        readings.into_iter().for_each(|report| outbox.send(report));
        let deadline = measuring.duration.and_then(|it| Instant::now().checked_add(it));
        let followed = sample_during(sampler, measuring.wishes.period(), &outbox, || {
            self.pump.unpark();
            self.follow(deadline)?;
            if self.tracker.has_targets() { read_threads(&mut self.kernel) } else { Ok(None) }
        });
        let followed = followed.map(|readings| readings.into_iter().for_each(|report| outbox.send(report)));
        outbox.send(Report::Used(cpu_time() - used));
        outbox.send(Report::Detached(now()));
        followed
    }

    fn is_over(&self) -> bool {
        self.inbox.has_stopped()
            || !self.tracker.has_targets() && self.targets.criterion().is_none_or(Criterion::is_over)
    }

    fn follow(&mut self, deadline: Option<Instant>) -> Result<()> {
        let [started, mut patrolled, mut polled] = [Instant::now(); 3];
        while !self.is_over() {
            let tick = TICKS[usize::from(started.elapsed() > NEW)];
            let left = deadline.map_or(tick, |deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                break;
            }
            self.answer(left.min(tick), true)?;
            self.kernel.flush_log();
            if polled.elapsed() >= TICKS[1] * 3 / 4 {
                self.polls.report(&mut self.tracker);
                polled = Instant::now();
            }
            if patrolled.elapsed() > PATROL_PERIOD {
                self.tracker.patrol();
                self.find_newcomers()?;
                patrolled = Instant::now();
            }
        }
        Ok(())
    }

    /// A process can move into a cgroup in mid-run, and nothing tells us.
    fn find_newcomers(&mut self) -> Result<()> {
        if !matches!(self.targets.criterion(), Some(Criterion::Cgroup(_))) {
            return Ok(());
        }
        let mut newcomers = self.targets.now(self.front_end)?;
        newcomers.retain(|&pid| self.tracker.maps.since(pid).is_none());
        newcomers.iter().for_each(|&pid| self.tracker.welcome(pid, now()));
        self.tracker.sync()?;
        if newcomers.iter().filter_map(|pid| self.tracker.targets.get(pid)).any(|it| self.tracker.has_regions(it)) {
            self.outbox.send(Report::Doubt(None, Doubt::LateProbes));
        }
        Ok(())
    }

    /// Whether the notice is about a target, or about one that is to become one.
    fn concerns_us(&mut self, notice: &Notice) -> bool {
        let pid = Pid(notice.pid);
        if notice.topic != Topic::Stranger as u8 {
            return true;
        }
        if self.targets.criterion().is_some_and(|criterion| criterion.includes(pid)) {
            self.tracker.welcome(pid, notice.time);
        }
        self.tracker.maps.since(pid).is_some()
    }

    /// Carries out orders, gives the threads that are held what they wait for, and lets them go.
    fn answer(&mut self, patience: Duration, is_measuring: bool) -> Result<()> {
        let first = self.inbox.stimuli.recv_timeout(patience).ok();
        let (mut caught, mut resumes) = (Vec::new(), false);
        for stimulus in first.into_iter().chain(self.inbox.stimuli.try_iter()).collect_vec() {
            match stimulus {
                Stimulus::Caught(held) if held.notice.topic == Topic::Flood as u8 => self.pump.unpark(),
                Stimulus::Caught(held) => caught.extend(Some(held).filter(|held| self.concerns_us(&held.notice))),
                Stimulus::Order(Order::Go) => self.may_begin = true,
                // It was meant for an earlier session.
                Stimulus::Order(_) if !is_measuring => {}
                Stimulus::Order(Order::Remove(regions)) => {
                    regions.into_iter().for_each(|id| self.tracker.planner.remove(id));
                    self.pump.unpark();
                }
                Stimulus::Order(Order::Pause(pause)) => self.tracker.pause(pause).map(|()| self.pump.unpark())?,
                Stimulus::Order(Order::Poll(threads)) if self.tracker.paused.is_some() => {
                    self.polls = Polls::start(threads, &self.tracker)
                }
                Stimulus::Order(Order::Poll(_)) => {}
                Stimulus::Order(Order::Resume) => resumes = true,
            }
        }
        caught.sort_by_key(|caught| caught.notice.time);
        for Caught { notice, stop } in &caught {
            if notice.topic == Topic::Fork as u8 && *self.targets == Targets::Launched {
                self.tracker.abandon(self.front_end);
            }
            self.tracker.notice(notice);
            let is_program = [Topic::Exec, Topic::Stranger].iter().any(|&topic| notice.topic == topic as u8);
            resumes |= notice.is_alarm != 0 || is_program && self.tracker.paused == Some(Pause::OffForGood);
            if notice.is_deferred != 0 && stop.is_some() {
                self.handles.capture(&mut self.tracker, notice);
            }
        }
        let lacked = self.tracker.sync()?;
        if resumes {
            std::mem::take(&mut self.polls).report(&mut self.tracker);
        }
        let resumed = (resumes && self.tracker.paused.is_some())
            .then(|| self.tracker.resume(&mut self.kernel.tasks()?))
            .transpose()?;
        for Caught { notice, stop } in &caught {
            let (pid, topic, waited) = (Pid(notice.pid), Topic::from_wire(notice.topic), now() - notice.time);
            log::debug!("{topic:?} in thread {}: held {}, {} us", notice.tid, stop.is_some(), waited / 1000);
            if stop.is_some() {
                self.outbox.send(Report::Held(pid, Tid(notice.tid), waited));
            } else if is_measuring && topic == Some(Topic::Call) && notice.key != 0 && lacked {
                self.outbox.send(Report::Doubt(Some(RegionId(notice.region)), Doubt::ExitUnseen));
            } else if is_measuring
                && matches!(topic, Some(Topic::Fork | Topic::Exec | Topic::Load | Topic::Stranger))
                && (lacked || targets::live_thread(pid).is_none())
            {
                self.outbox.send(Report::Doubt(None, Doubt::LateProbes));
            }
        }
        if let Some(report) = resumed {
            self.outbox.send(report);
            self.pump.unpark();
        }
        Ok(())
    }

    fn finish(self) {
        drop(self.catchers);
        self.inbox.stimuli.try_iter().for_each(drop);
        let foreign_hits = self.tracker.maps.foreign_hits();
        if foreign_hits > 0 {
            self.tracker.warn(format!(
                "other processes that use the same files hit our probes {foreign_hits} times, at about a microsecond \
                 each; they were not recorded"
            ));
        }
        std::thread::scope(|scope| {
            scope.spawn(|| drop(self.kernel));
            self.tracker.finish();
        });
    }
}
