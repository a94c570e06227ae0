//! What can be measured with no privilege at all: the sockets' counters where the node allows that, and the totals of a
//! launched command. It makes the reports that a collector would, with the whole command as one region.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use bytemuck::Zeroable;
use nesmik_common::record::{Kind, Record};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::client::Stopper;
use super::launch::Launched;
use crate::apis::Meaning;
use crate::collector::{Report, announce_counters};
use crate::counters::{Event, Opened, Origin, Place, Plan, Sampler, Usage, Wishes};
use crate::kernel::Formula;
use crate::model::{Doubt, Name, Nanos, Pid, Process, Region, RegionId, Tid, now};
use crate::targets::{self, Targets};

/// How often we look for the end.
const TICK: Duration = Duration::from_millis(20);

pub struct Unprivileged {
    pub stopper: Stopper,
    reports: VecDeque<Report>,
    plan: Plan,
    events: Vec<(Event, Opened)>,
    sampler: Sampler,
    period: Nanos,
    next_sample: Nanos,
    times: [Nanos; 2],
    program: String,
    /// The processes that were running before, or the command once it is started.
    pids: Vec<Pid>,
    is_over: bool,
}

impl Unprivileged {
    pub fn start(wishes: &Wishes, targets: &Targets, program: &str, duration: Option<Duration>) -> Result<Self> {
        let mut plan = Plan::of(&Wishes { ipc: false, ..wishes.clone() })?;
        anyhow::ensure!(
            *targets == Targets::Launched || plan.counted.is_empty(),
            "counters of a running job need privilege; use sudo"
        );
        plan.open(&[Place::Thread(Tid(0))])?;
        let events =
            plan.named_events().into_iter().map(|(name, event)| Ok((event, event.open_as(name, Place::Commands)?)));
        let (events, mut sampler) = (events.collect::<Result<_>>()?, Sampler::open(&plan.sampled)?);
        let mut reports: VecDeque<_> =
            announce_counters(&plan, (0..plan.counted.len()).map(Formula::plain).collect(), &mut sampler).collect();
        let region = Region { label: program.into(), name: Name::verbatim(program), ..Region::default() };
        let (attached, time) = (Report::attached_now(Vec::new()), now());
        reports.extend([Report::Region(RegionId(0), region, Meaning::Function), Report::Ready, attached]);
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(Nanos::MAX);
        let times = [time, duration.map_or(Nanos::MAX, |it| time.saturating_add(nanos(it)))];
        let period = nanos(wishes.period());
        let mut own = Self {
            stopper: Stopper::new(std::io::sink()),
            reports,
            plan,
            events,
            sampler,
            period,
            next_sample: time,
            times,
            program: program.into(),
            pids: targets.named().into(),
            is_over: false,
        };
        own.sample();
        Ok(own)
    }

    pub fn next(&mut self, launched: &mut Launched) -> Result<Option<Report>> {
        if !self.reports.is_empty() || self.is_over {
            return Ok(self.reports.pop_front());
        }
        if let Some(pid) = launched.pid().filter(|_| self.pids.is_empty()) {
            let (program, since) = (self.program.clone(), self.times[0]);
            self.pids.push(pid);
            self.record(Kind::Exec, since, &[]);
            self.reports.push_back(Report::Process(Process { pid, since, program, ..Process::default() }));
            self.record(Kind::Reading, since, &self.values(false));
            self.record(Kind::Enter, since, &[]);
        }
        std::thread::sleep(TICK.min(Duration::from_nanos(self.next_sample.min(self.times[1]).saturating_sub(now()))));
        let has_ended = launched.has_ended().unwrap_or_else(|| {
            !self.pids.is_empty() && self.pids.iter().all(|&pid| targets::live_thread(pid).is_none())
        });
        self.is_over = has_ended || self.stopper.has_stopped() || now() >= self.times[1];
        if self.is_over || now() >= self.next_sample {
            self.sample();
        }
        if self.is_over {
            self.finish(launched, has_ended)?;
        }
        self.reports.push_back(if self.is_over { Report::Detached(now()) } else { Report::Reached(now()) });
        Ok(self.reports.pop_front())
    }

    fn sample(&mut self) {
        self.next_sample = now().max(self.next_sample + self.period);
        if !self.sampler.gauges.is_empty() {
            self.reports.push_back(Report::Sample(now(), self.sampler.sample()));
        }
    }

    fn finish(&mut self, launched: &mut Launched, has_ended: bool) -> Result<()> {
        // The kernel gives us a child's usage only when we reap it.
        let lacks_usage = !has_ended && self.plan.counted.iter().any(|it| matches!(it.origin, Origin::Usage(_)));
        if lacks_usage || self.sampler.has_failed || self.events.iter().any(|(_, opened)| opened.read().is_none()) {
            self.reports.push_back(Report::Doubt(None, Doubt::Uncounted));
        }
        if launched.has_ended().is_some() {
            has_ended.then(|| launched.wait()).transpose()?;
            self.record(Kind::Reading, now(), &self.values(true));
            self.record(Kind::Leave, now(), &[]);
        }
        Ok(())
    }

    fn values(&self, has_run: bool) -> Vec<u64> {
        let children = getrusage(UsageWho::RUSAGE_CHILDREN).ok();
        let value = |origin| match origin {
            Origin::Event(event) => self.events.iter().find(|it| has_run && it.0 == event)?.1.read(),
            Origin::Usage(usage) => children.map(|used| match usage {
                Usage::UserTime => used.user_time().num_microseconds(),
                Usage::SystemTime => used.system_time().num_microseconds(),
                Usage::PeakMemory => i64::from(has_run) * used.max_rss(),
                Usage::MinorFaults => used.minor_page_faults(),
                Usage::MajorFaults => used.major_page_faults(),
                Usage::BlocksIn => used.block_reads(),
                Usage::BlocksOut => used.block_writes(),
                Usage::Waits => used.voluntary_context_switches(),
                Usage::Preemptions => used.involuntary_context_switches(),
            } as u64),
        };
        self.plan.counted.iter().map(|it| value(it.origin).unwrap_or(0)).collect()
    }

    fn record(&mut self, kind: Kind, time: Nanos, values: &[u64]) {
        let (pid, length) = (self.pids[0].0, size_of_val(values) as u16);
        let record = Record { time, pid, tid: pid, position: 8, kind: kind as u8, length, ..Record::zeroed() };
        self.reports.push_back(Report::Records([bytemuck::bytes_of(&record), bytemuck::cast_slice(values)].concat()));
    }
}
