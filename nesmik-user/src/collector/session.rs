//! One measurement, from the attach to the detach.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nesmik_common::record::Topic;

use super::calibration::calibrate;
use super::catcher::{Catchers, Caught};
use super::handles::Handles;
use super::protocol::{Job, Report, Request, Targets, ThreadAtAttach};
use super::pump::{Outbox, Pump};
use super::rights::Rights;
use super::sampling::{announce_counters, read_threads, sample_during};
use super::seeding;
use super::tracker::Tracker;
use crate::counters::{Plan, Sampler};
use crate::kernel::Kernel;
use crate::model::{Doubt, Pid, RegionId, Tid, now};
use crate::targets;

/// How often we look for hot functions and for the end: while the job is new to us, and later.
const TICKS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];
const NEW: Duration = Duration::from_secs(2);
const PATROL_PERIOD: Duration = Duration::from_secs(1);

pub fn run(request: &Request, rights: Rights, stop: &AtomicBool, output: &mut (impl Write + Send)) -> Result<()> {
    let Job::Measure { targets, selection, wishes, duration } = &request.job else { return Ok(()) };
    if let Targets::Running(roots) = targets {
        roots.iter().try_for_each(|&pid| rights.check_target(pid))?;
    } else {
        rights.check_parent(request.front_end)?;
    }
    let mut plan = Plan::of(wishes)?;
    // They tell of other users' jobs too.
    let mut sampler = rights.as_caller(|| Sampler::open(&plan.sampled))?;
    let mut kernel = Kernel::new(request.options, &mut plan)?;
    let (mut links, mut maps, mut rings) = (kernel.start()?, kernel.maps()?, kernel.rings()?);
    let costs = calibrate(&mut links, &mut maps, &mut rings)?;
    let (pump, outbox) = Pump::new(rings);
    outbox.send(Report::Costs(costs));
    announce_counters(&plan, kernel.formulas.clone(), &mut sampler).for_each(|report| outbox.send(report));
    let tracker = Tracker::new(selection.clone(), maps, links, rights, outbox.clone());
    let catchers = Catchers::start(kernel.holds()?)?;

    std::thread::scope(|scope| {
        let pump = scope.spawn(|| pump.run(output).inspect_err(|_| stop.store(true, Ordering::Relaxed)));
        let mut session = Session { tracker, catchers, handles: Handles::default(), outbox, launcher: None };
        let attached = match targets {
            Targets::Running(roots) => session.attach(roots, request.front_end, &mut kernel),
            Targets::Launched => {
                session.tracker.maps.adopt(request.front_end);
                session.launcher = Some(request.front_end);
                Ok(Vec::new())
            }
        };
        let measured = attached.and_then(|threads| {
            session.tracker.maps.finish_seeding()?;
            let outbox = session.outbox.clone();
            let readings = if session.launcher.is_none() { read_threads(&mut kernel)? } else { None };
            outbox.send(Report::attached_now(threads));
            readings.into_iter().for_each(|report| outbox.send(report));
            let deadline = duration.and_then(|it| Instant::now().checked_add(it));
            let followed = sample_during(&mut sampler, wishes.period(), &outbox, || {
                pump.thread().unpark();
                session.follow(&mut kernel, deadline, stop)?;
                if session.tracker.maps.targets().next().is_some() { read_threads(&mut kernel) } else { Ok(None) }
            });
            let followed = followed.map(|readings| readings.into_iter().for_each(|report| outbox.send(report)));
            outbox.send(Report::Detached(now()));
            followed
        });
        session.finish(kernel);
        pump.thread().unpark();
        measured.and(pump.join().map_err(|_| anyhow!("passing on the events failed"))?)
    })
}

struct Session {
    tracker: Tracker,
    catchers: Catchers,
    handles: Handles,
    outbox: Outbox,
    /// The front end, which is a target until it has started the command.
    launcher: Option<Pid>,
}

impl Session {
    fn attach(&mut self, roots: &[Pid], front_end: Pid, kernel: &mut Kernel) -> Result<Vec<ThreadAtAttach>> {
        let mut tasks = kernel.tasks()?;
        let family = || targets::family(roots, &[super::own_pid(), front_end]);
        // The files are read first, while no fork of the job can be kept waiting for that.
        family()?.into_iter().for_each(|pid| self.tracker.survey(pid));
        // What an adopted process starts is adopted by the kernel; what it started just before is found next time.
        while family()?.into_iter().filter(|&pid| self.tracker.adopt(pid)).count() > 0 {}
        for (pattern, text) in self.tracker.planner.explain_unmatched() {
            self.outbox.send(Report::Unmatched(pattern, text));
        }
        self.tracker.sync()?;
        // A library may have been loaded before the loader's probe was in.
        self.tracker.maps.targets().collect::<Vec<_>>().into_iter().for_each(|pid| self.tracker.survey(pid));
        self.answer(Duration::ZERO, false)?;
        let seeded = seeding::seed(&mut self.tracker, &mut tasks)?;
        if !seeded.is_whole {
            self.outbox.send(Report::Doubt(None, Doubt::OpenAtAttach));
        }
        Ok(seeded.threads)
    }

    fn follow(&mut self, kernel: &mut Kernel, deadline: Option<Instant>, stop: &AtomicBool) -> Result<()> {
        super::catcher::hurry();
        let (started, mut patrolled) = (Instant::now(), Instant::now());
        while !stop.load(Ordering::Relaxed) && self.tracker.maps.targets().next().is_some() {
            let tick = TICKS[usize::from(started.elapsed() > NEW)];
            let left = deadline.map_or(tick, |deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                break;
            }
            self.answer(left.min(tick), true)?;
            kernel.flush_log();
            if patrolled.elapsed() > PATROL_PERIOD {
                self.tracker.patrol();
                patrolled = Instant::now();
            }
        }
        Ok(())
    }

    /// Gives the threads that are held what they wait for, and lets them go.
    fn answer(&mut self, patience: Duration, is_measuring: bool) -> Result<()> {
        let first = self.catchers.caught.recv_timeout(patience).ok();
        let mut caught: Vec<Caught> = first.into_iter().chain(self.catchers.caught.try_iter()).collect();
        caught.sort_by_key(|caught| caught.notice.time);
        for Caught { notice, stop } in &caught {
            if notice.topic == Topic::Fork as u8
                && let Some(launcher) = self.launcher.take()
            {
                self.tracker.abandon(launcher);
            }
            self.tracker.notice(notice);
            if notice.is_deferred != 0 && stop.is_some() {
                self.handles.capture(&mut self.tracker, notice);
            }
        }
        let lacked = self.tracker.sync()?;
        for Caught { notice, stop } in &caught {
            let (pid, topic, waited) = (Pid(notice.pid), Topic::from_wire(notice.topic), now() - notice.time);
            log::debug!("{topic:?} in thread {}: held {}, {} us", notice.tid, stop.is_some(), waited / 1000);
            if stop.is_some() {
                self.outbox.send(Report::Held(pid, Tid(notice.tid), waited));
            } else if is_measuring && topic == Some(Topic::Call) && notice.key != 0 && lacked {
                self.outbox.send(Report::Doubt(Some(RegionId(notice.region)), Doubt::ExitUnseen));
            } else if is_measuring && topic != Some(Topic::Call) && (lacked || targets::live_thread(pid).is_none()) {
                self.outbox.send(Report::Doubt(None, Doubt::LateProbes));
            }
        }
        Ok(())
    }

    fn finish(self, kernel: Kernel) {
        drop(self.catchers);
        let foreign_hits = self.tracker.maps.foreign_hits();
        if foreign_hits > 0 {
            self.tracker.warn(format!(
                "other processes that use the same files hit our probes {foreign_hits} times, at about a microsecond \
                 each; they were not recorded"
            ));
        }
        std::thread::scope(|scope| {
            scope.spawn(|| drop(kernel));
            self.tracker.finish();
        });
    }
}
