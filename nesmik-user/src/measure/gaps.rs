//! Keeps the threads' stacks right while probes go and come back.

use itertools::Itertools;
use nesmik_common::site::Tier;

use super::processes::Processes;
use super::regions::ProbeId;
use super::thread::{Anchor, Call, Thread};
use crate::apis::Meaning;
use crate::collector::{Order, Pause, Poll, ThreadAtAttach};
use crate::model::{Doubt, RegionId, RegionKind};

impl Processes {
    /// Whether the function's records are only stragglers, whose calls may never be seen to end.
    #[inline]
    pub fn is_out(&self, id: ProbeId) -> bool {
        let probe = self.context.regions.probe(id);
        probe.is_removed || self.paused.is_some_and(|pause| probe.tier < pause.tier() && !self.is_resuming)
    }

    pub fn for_threads(&mut self, action: impl FnMut(&mut Thread)) {
        self.live.values_mut().flat_map(|live| live.threads.values_mut().map(Box::as_mut)).for_each(action);
    }

    /// Ends, in every thread, the calls that `is_over` picks.
    fn end_calls(&mut self, is_over: impl Fn(&Call, &Self) -> bool) {
        let threads =
            self.live.iter().flat_map(|(&pid, live)| live.threads.iter().map(move |(&tid, thread)| (pid, tid, thread)));
        let over = threads.flat_map(|(pid, tid, thread)| thread.calls().rev().map(move |call| (pid, tid, call)));
        let over =
            over.filter(|(.., call)| is_over(call, self)).map(|(pid, tid, call)| (pid, tid, call.id)).collect_vec();
        for (pid, tid, id) in over {
            if let Some(thread) = self.live.get_mut(&pid).and_then(|live| live.threads.get_mut(&tid)) {
                thread.advance(self.context.log.time);
                thread.end(id, &mut self.context);
            }
        }
        // The kernel may go on believing in them.
        self.context.are_paths_cut = true;
    }

    pub fn remove(&mut self, removed: &[RegionId]) {
        let (regions, mut are_annotations) = (&mut self.context.regions, false);
        for &RegionId(id) in removed {
            let probe = regions.probe_mut(ProbeId(id));
            probe.is_removed = true;
            are_annotations |= matches!(probe.meaning, Meaning::Annotation(_));
            let region = probe.region;
            regions.doubt(region, Doubt::Throttled);
        }
        regions
            .annotations()
            .filter(|_| are_annotations)
            .collect_vec()
            .into_iter()
            .for_each(|id| regions.doubt(Some(id), Doubt::Throttled));
        self.end_calls(|call, this| match call.probe() {
            Some((id, _)) => this.context.regions.probe(id).is_removed,
            None => {
                are_annotations && call.region.is_some_and(|id| this.context.regions.kind(id) == RegionKind::Annotation)
            }
        });
    }

    /// Ends the calls whose probes are out, and all that depends on having seen them.
    fn cut_off(&mut self, pause: Pause) {
        self.live.values_mut().for_each(|live| live.join_all(&mut self.context));
        self.end_calls(|call, this| match call.anchor {
            Anchor::Stack(id, _) => this.context.regions.probe(id).tier < pause.tier(),
            _ => call.region.is_some_and(|id| this.context.regions.kind(id) == RegionKind::Critical),
        });
        self.lose_track_of_messages();
    }

    /// `doubt` is what a gap for the budget does to the figures.
    pub fn pause(&mut self, pause: Pause, doubt: Doubt) {
        self.cut_off(pause);
        self.paused = Some(pause);
        let (regions, log) = (&mut self.context.regions, &mut self.context.log);
        for thread in self.live.values_mut().flat_map(|live| live.threads.values_mut()) {
            thread.advance(log.time);
            thread.set_blind(true, log);
            if pause == Pause::Budget {
                // A caller's own time gets that of the calls that go unseen, and a worker goes without its master's path.
                let paths = thread.tree.nodes().iter().filter(|node| !regions.kind(node.region).is_users());
                let callers = paths.filter_map(|node| Some(thread.tree.nodes()[node.parent? as usize].region));
                let own = thread.tree.nodes().iter().filter(|_| thread.summary.is_worker).map(|node| node.region);
                callers.chain(own).collect_vec().into_iter().for_each(|id| regions.doubt(Some(id), doubt));
                thread.close_window(doubt == Doubt::Estimated, |id| !regions.kind(id).is_users());
            }
        }
        if pause == Pause::Budget {
            regions.doubt_runtimes(doubt);
            let threads = self.live.values().flat_map(|live| live.threads.values()).filter(|thread| thread.is_polled());
            let polled = threads.map(|thread| (thread.summary.process.0, thread.summary.tid)).collect();
            if let Some(governor) = &mut self.governor {
                governor.orders.push(Order::Poll(polled));
            }
        }
    }

    pub fn poll(&mut self, poll: &Poll) {
        let calls =
            poll.calls.iter().map(|call| self.context.regions.probe(ProbeId(call.as_ref()?.0)).region).collect_vec();
        if let Some(thread) = self.live.get_mut(&poll.pid).and_then(|live| live.threads.get_mut(&poll.tid)) {
            thread.poll(self.context.log.time, poll.period, &calls);
        }
    }

    /// From here on, no call begins or ends unseen. While the probes were coming one by one, a thread may have been
    /// seen to leave a call but not to enter the next, or to post a receive but not to complete it.
    pub fn trust_probes(&mut self) {
        match self.paused {
            Some(pause) => self.cut_off(pause),
            None => self.lose_track_of_messages(),
        }
        self.is_resuming = self.paused.is_some();
        self.for_threads(|thread| thread.high_water = 0);
    }

    /// Adds the snapshot's calls that have not ended since.
    pub fn resume(&mut self, snapshot: &[ThreadAtAttach], estimates: bool) {
        let lowest = self.paused.map_or(Tier::Runtime, Pause::tier);
        let regions = &self.context.regions;
        let frames = |thread: &ThreadAtAttach| {
            let open = thread.open.iter().map(|&(region, position)| (ProbeId(region.0), position));
            ((thread.pid, thread.tid), open.filter(|&(id, _)| regions.probe(id).tier < lowest).collect_vec())
        };
        // A team's master has to come before its workers.
        let open = snapshot
            .iter()
            .map(frames)
            .sorted_by_key(|(_, frames)| frames.first().is_some_and(|it| regions.probe(it.0).meaning.is_outlined()))
            .collect_vec();
        for ((pid, tid), frames) in open {
            if frames.is_empty() || !self.live.contains_key(&pid) {
                continue;
            }
            self.thread(pid, tid);
            self.live.get_mut(&pid).into_iter().for_each(|live| live.insert(tid, &frames, &mut self.context));
        }
        (self.paused, self.is_resuming) = (None, false);
        for thread in self.live.values_mut().flat_map(|live| live.threads.values_mut()) {
            thread.estimate_until(self.context.log.time);
            thread.see_again(estimates, &mut self.context);
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use nesmik_common::record::{Kind, Record};

    use super::*;
    use crate::collector::Report;
    use crate::control::Level;
    use crate::model::{Pid, Process, Region, Tid};

    /// The positions that are open after an attach, given the records before and after the last probe went in.
    fn open_after(before: &[(Kind, u64)], after: &[(Kind, u64)], snapshot: &[u64]) -> Vec<u64> {
        let records = |steps: &[(Kind, u64)]| {
            let record = |&(kind, position)| Record { pid: 1, tid: 1, kind: kind as u8, position, ..Record::zeroed() };
            Report::Records(bytemuck::cast_slice(&steps.iter().map(record).collect_vec()).into())
        };
        let open = snapshot.iter().map(|&position| (RegionId(0), position)).collect();
        let threads = vec![ThreadAtAttach { pid: Pid(1), tid: Tid(1), open }];
        let mut processes = Processes::new(Level::Profile, Vec::new(), true);
        for report in [
            Report::Region(RegionId(0), Region::default(), Meaning::Function),
            Report::Process(Process { pid: Pid(1), ..Process::default() }),
            records(before),
            Report::Probed,
            records(after),
            Report::Attached { time: 1, wall: 1, raw: 1, threads },
        ] {
            processes.follow(&report);
        }
        processes.thread(Pid(1), Tid(1)).0.calls().filter_map(Call::probe).map(|(_, position)| position).collect()
    }

    #[test]
    fn calls_that_begin_while_the_probes_come_are_open_once() {
        assert_eq!(open_after(&[(Kind::Leave, 80)], &[], &[96, 80]), [96, 80]);
        assert_eq!(open_after(&[(Kind::Enter, 80)], &[], &[96, 80, 64]), [96, 80, 64]);
        assert_eq!(open_after(&[], &[(Kind::Leave, 80), (Kind::Enter, 72)], &[96, 80]), [96, 72]);
    }
}
