//! Counts that no probe brings: the sockets' by the clock, and the threads' at the edges of the measurement.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::protocol::Report;
use super::pump::Outbox;
use crate::counters::{Plan, Sampler};
use crate::kernel::{Formula, Kernel};
use crate::model::{Doubt, Pid, Tid};

pub fn announce_counters(
    plan: &Plan,
    formulas: Vec<Formula>,
    sampler: &mut Sampler,
) -> impl Iterator<Item = Report> + use<> {
    let counters =
        Report::Counters(plan.counted.iter().map(|it| it.counter.clone()).collect(), formulas, sampler.gauges.clone());
    let warning =
        sampler.energy_failure.take().map(|error| Report::Warning(format!("energy is unavailable: {error:#}")));
    std::iter::once(counters).chain(warning)
}

/// Samples before, while and after `work` runs.
pub fn sample_during<T>(sampler: &mut Sampler, period: Duration, outbox: &Outbox, work: impl FnOnce() -> T) -> T {
    if sampler.gauges.is_empty() {
        return work();
    }
    outbox.send(Report::Sample(crate::model::now(), sampler.sample()));
    let (running, stopped) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut next = Instant::now();
            loop {
                next = Instant::now().max(next + period);
                let is_last = stopped.recv_timeout(next - Instant::now().min(next)) != Err(RecvTimeoutError::Timeout);
                outbox.send(Report::Sample(crate::model::now(), sampler.sample()));
                if is_last {
                    return sampler.has_failed.then(|| outbox.send(Report::Doubt(None, Doubt::Uncounted)));
                }
            }
        });
        let _running = running;
        work()
    })
}

/// Reads every thread, also one that hits no probe.
pub fn read_threads(kernel: &mut Kernel) -> Result<Option<Report>> {
    let layout = kernel.layout;
    if layout.values == 0 {
        return Ok(None);
    }
    let mut tasks = kernel.tasks()?;
    if layout.events > 0 {
        // The first pass gives each thread a meter, and a visit to its CPU brings that up to date.
        tasks.list()?;
        visit_cpus()?;
    }
    let readings =
        tasks.list()?.into_iter().map(|it| (Pid(it.pid), Tid(it.tid), it.reading[..layout.values as usize].into()));
    Ok(Some(Report::Readings(readings.collect())))
}

fn visit_cpus() -> Result<()> {
    let own = sched_getaffinity(None)?;
    for cpu in crate::counters::online_cpus().into_iter().filter(|&cpu| (cpu as usize) < CpuSet::MAX_CPU) {
        let mut only = CpuSet::new();
        only.set(cpu as usize);
        // Where our cpuset forbids it, the threads there are read as of their last switch.
        let _ = sched_setaffinity(None, &only);
    }
    Ok(sched_setaffinity(None, &own)?)
}
