//! The body of the `.prv`. All that a thread does at one instant gives at most one state and one event record.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::counters::Samples;
use super::labels::*;
use super::layout::Layout;
use super::spool::{Hole, Spool};
use crate::analysis::{Event, Experiment, Message, Part, Step};
use crate::control::Level;
use crate::model::{Nanos, Operation, RegionId, RegionKind, Volume};

const IDLE: u8 = 0;

#[derive(Clone, Default)]
struct Lane {
    is_alive: bool,
    is_traced: bool,
    /// The states of what is open, with the regions among that. A failed poll has no state, and is not shown.
    stack: Vec<(u8, Option<RegionId>)>,
    /// The user's regions among those.
    depth: u32,
    /// The state whose record is open, and since when.
    state: Option<(u8, Nanos, Hole)>,
    /// Failed probes and failed tests since the last call that is shown.
    misses: [u64; 2],
    /// By counter, what was read since the last record.
    counts: Vec<Option<u64>>,
}

struct Writer<'a> {
    experiment: &'a Experiment<'a>,
    layout: &'a Layout,
    looks: &'a [Look],
    spool: Spool<'a>,
    lanes: Vec<Lane>,
    used: FxHashSet<u32>,
    /// The instant that is being gathered.
    time: Nanos,
    thread: usize,
    pairs: Vec<(u32, u64)>,
    messages: Vec<Message>,
}

pub fn write<'a>(
    experiment: &'a Experiment,
    layout: &'a Layout,
    labels: &'a mut Labels,
    spool: Spool<'a>,
) -> Result<()> {
    let (used, time, thread, pairs, messages) = Default::default();
    let lanes =
        vec![Lane { counts: vec![None; experiment.counters.len()], ..Lane::default() }; experiment.threads.len()];
    let mut samples = Samples::new(experiment, &layout.counters);
    let mut writer =
        Writer { experiment, layout, looks: &labels.looks, spool, lanes, used, time, thread, pairs, messages };
    for (thread, object) in
        experiment.threads.iter().zip(&layout.objects).filter(|(thread, _)| thread.summary.begin > 0)
    {
        record(
            writer.spool.text(),
            b'1',
            object,
            &[0, thread.summary.begin.min(experiment.timeline_end()), NOT_CREATED.into()],
        );
    }
    experiment.replay(|event| {
        if (event.time, event.thread) != (writer.time, writer.thread) {
            writer.flush();
            writer.spool.make_room()?;
            while samples.write_next(event.time, writer.spool.text())? {
                writer.spool.make_room()?;
            }
            (writer.time, writer.thread) = (event.time, event.thread);
        }
        writer.add(event);
        Ok(())
    })?;
    writer.flush();
    while samples.write_next(Nanos::MAX, writer.spool.text())? {
        writer.spool.make_room()?;
    }
    labels.used.extend(writer.used);
    Ok(writer.spool.finish()?)
}

fn numbers(text: &mut Vec<u8>, numbers: &[u64]) {
    for &number in numbers {
        text.push(b':');
        text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
}

fn start(text: &mut Vec<u8>, kind: u8, object: &str, fields: &[u64]) {
    text.extend_from_slice(&[kind, b':']);
    text.extend_from_slice(object.as_bytes());
    numbers(text, fields);
}

pub fn record(text: &mut Vec<u8>, kind: u8, object: &str, fields: &[u64]) {
    start(text, kind, object, fields);
    text.push(b'\n');
}

impl Writer<'_> {
    fn base_state(&self) -> u8 {
        if self.experiment.threads[self.thread].summary.is_worker { IDLE } else { RUNNING }
    }

    fn add(&mut self, event: &Event) {
        let outer = self.lanes[self.thread].stack.last().map_or(self.base_state(), |&(state, _)| state);
        let (lane, member) = (&mut self.lanes[self.thread], self.experiment.member_of(self.thread));
        let is_main = self.thread == member.threads.start;
        match event.step {
            Step::Begin => {
                (lane.is_alive, lane.is_traced) = (true, self.experiment.level() == Level::Trace);
                if is_main {
                    self.pairs.extend([(APPLICATION, 1), (TRACING_MODE, 1), (PROCESS_ID, member.process.pid.0.into())]);
                }
                self.pairs.extend((!lane.is_traced).then_some((TRACING, 0)));
            }
            Step::End => {
                lane.is_alive = false;
                self.report_misses();
                self.pairs.extend(is_main.then_some((APPLICATION, 0)));
            }
            Step::Level(level) if lane.is_traced != (level == Level::Trace) => {
                lane.is_traced ^= true;
                self.pairs.push((TRACING, lane.is_traced.into()));
            }
            Step::Enter { region, misses: true, .. } => {
                lane.misses[usize::from(self.looks[region.index()].misses == Some(TEST_MISSES))] += 1;
                lane.stack.push((outer, None));
            }
            Step::Enter { region, .. } => self.enter(region, outer),
            Step::Leave(_) => self.leave(),
            Step::Fork(_) => {
                lane.stack.push((FORK_JOIN, None));
                self.pairs.push((PARALLEL, 3));
            }
            Step::Join => {
                lane.stack.pop();
                self.pairs.push((PARALLEL, 0));
            }
            Step::Count(counter, level) if self.experiment.counters[counter].is_level() => {
                lane.counts[counter] = Some(level)
            }
            Step::Count(counter, count) => {
                lane.counts[counter] = Some(lane.counts[counter].unwrap_or(0).saturating_add(count))
            }
            Step::Send(message) => self.messages.push(message),
            Step::CollectiveBegin(part) => self.collective(part),
            Step::Moved(Volume::Put | Volume::Got, bytes) => self.pairs.push((ONE_SIDED_BYTES, bytes)),
            Step::Moved(_, bytes) => self.pairs.push((IO_BYTES, bytes)),
            _ => {}
        }
    }

    fn report_misses(&mut self) {
        let counts = [PROBE_MISSES, TEST_MISSES].into_iter().zip(std::mem::take(&mut self.lanes[self.thread].misses));
        self.pairs.extend(counts.filter(|&(_, count)| count > 0));
    }

    fn enter(&mut self, region: RegionId, outer: u8) {
        let look = &self.looks[region.index()];
        if look.misses.is_some() {
            self.report_misses();
        }
        let lane = &mut self.lanes[self.thread];
        // As in Extrae, a thread's parallel function ends before the barrier that closes the region.
        if self.experiment.region(region).kind == RegionKind::ImplicitBarrier
            && let Some(body) = lane
                .stack
                .last_mut()
                .and_then(|(_, body)| body.take_if(|it| self.experiment.region(*it).kind == RegionKind::Parallel))
        {
            self.pairs.extend(self.looks[body.index()].types.iter().map(|&kind| (kind, 0)));
        }
        lane.stack.push((look.state.unwrap_or(outer), Some(region)));
        self.pairs.extend(look.types.iter().map(|&kind| (kind, look.value)));
        if look.is_users {
            self.pairs.extend((lane.depth < DEPTHS).then_some((REGION_STACK + lane.depth, look.value)));
            lane.depth += 1;
        }
    }

    fn leave(&mut self) {
        let lane = &mut self.lanes[self.thread];
        let Some(look) = lane.stack.pop().and_then(|(_, region)| region).map(|region| &self.looks[region.index()])
        else {
            return;
        };
        self.pairs.extend(look.types.iter().map(|&kind| (kind, 0)));
        if look.is_users {
            lane.depth -= 1;
            self.pairs.extend((lane.depth < DEPTHS).then_some((REGION_STACK + lane.depth, 0)));
        }
    }

    fn collective(&mut self, Part { collective, size, .. }: Part) {
        if let Some([sent, received]) = collective.buffers {
            let sent = match collective.operation {
                Operation::Reduce if collective.is_root => 0,
                Operation::Alltoall => sent / size as u64,
                _ => sent,
            };
            self.pairs.extend([(SEND_SIZE, sent), (SEND_SIZE + 1, received)]);
        }
        self.pairs.push((SEND_SIZE + 3, self.layout.communicators[collective.communicator.index()]));
        self.pairs.extend(collective.is_root.then_some((SEND_SIZE + 2, 1)));
    }

    fn flush(&mut self) {
        let Some(object) = self.layout.objects.get(self.thread) else { return };
        let (base, lane) = (self.base_state(), &mut self.lanes[self.thread]);
        let state = match lane.stack.last() {
            _ if !lane.is_alive => IDLE,
            None if base == IDLE => IDLE,
            _ if !lane.is_traced => DISABLED,
            top => top.map_or(base, |&(state, _)| state),
        };
        if let Some((ended, since, hole)) = lane.state.take_if(|&mut (open, ..)| open != state) {
            self.spool.fill(hole, |text| {
                if since < self.time {
                    record(text, b'1', object, &[since, self.time, ended.into()]);
                }
            });
        }
        if lane.state.is_none() && state != IDLE {
            lane.state = Some((state, self.time, self.spool.hole()));
        }
        let text = self.spool.text();
        if !self.pairs.is_empty() {
            start(text, b'2', object, &[self.time]);
            for (kind, value) in self.pairs.drain(..) {
                self.used.insert(kind);
                numbers(text, &[kind.into(), value]);
            }
            for (&kind, count) in self.layout.counters.types.iter().zip(&mut lane.counts) {
                count.take().into_iter().for_each(|count| numbers(text, &[kind.into(), count]));
            }
            text.push(b'\n');
        }
        for Message { sent, received, receiver, envelope, .. } in self.messages.drain(..) {
            start(text, b'3', object, &[self.time, sent[1]]);
            text.push(b':');
            text.extend_from_slice(self.layout.objects[receiver].as_bytes());
            numbers(text, &[received[0], received[1], envelope.bytes.unwrap_or(0), envelope.tag.unsigned_abs().into()]);
            text.push(b'\n');
        }
    }
}
