//! Samples which MPI call each thread is in while those have no probes. A call that is much shorter than a probe cannot
//! be timed by one, but is sampled as well as any.

use super::protocol::{Poll, Report};
use super::tracker::Tracker;
use crate::apis::Meaning;
use crate::model::{Nanos, Pid, Tid, now};
use crate::snapshot::{Sampler, Unwinder};

/// Out of step with the kernel's tick and with round numbers. The samples of a tenth of a second fit the ring.
const SHORTEST_PERIOD: Nanos = 7_310_000;
/// Of all threads together, which bounds the collector's work.
const NODE_PERIOD: Nanos = 500_000;

#[derive(Default)]
pub struct Polls {
    period: Nanos,
    samplers: Vec<(Pid, Tid, Option<Sampler>)>,
}

impl Polls {
    pub fn start(threads: Vec<(Pid, Tid)>, tracker: &Tracker) -> Self {
        let period = SHORTEST_PERIOD.max(NODE_PERIOD * threads.len() as Nanos);
        // The front end may name any thread, and is not trusted.
        let own = threads.into_iter().filter(|(pid, tid)| {
            tracker.targets.contains_key(pid) && std::fs::exists(format!("/proc/{pid}/task/{tid}")).unwrap_or(false)
        });
        Self { period, samplers: own.map(|(pid, tid)| (pid, tid, Sampler::open(tid, period).ok())).collect() }
    }

    pub fn report(&mut self, tracker: &mut Tracker) {
        for &mut (pid, tid, ref mut sampler) in &mut self.samplers {
            let unwinder =
                tracker.targets.get(&pid).and_then(|target| Unwinder::new(tid, &tracker.planner.files, &target.layout));
            let Some(unwinder) = unwinder else { continue };
            let stacks: Vec<_> = std::iter::from_fn(|| sampler.as_mut()?.take())
                .map(|it| unwinder.unwind(it.registers, &it.stack).0)
                .collect();
            let planner = &mut tracker.planner;
            let calls = stacks.into_iter().map(|frames| {
                frames.iter().rev().find_map(|frame| {
                    let open = planner.open_call(frame.at?, frame.returns_to)?;
                    (planner.meaning(open.region) == Meaning::Mpi).then_some(open.region)
                })
            });
            let poll = Poll { time: now(), pid, tid, period: self.period, calls: calls.collect() };
            // A sample can bring the region of an unknown call.
            tracker.report();
            tracker.send(Report::Polled(poll));
        }
    }
}
