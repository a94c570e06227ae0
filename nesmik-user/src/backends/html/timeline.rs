//! The timeline in as much detail as fits. One pass tries all grains at once, and a second uses the finest that fits.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::lane::{Lane, Sink, State};
use super::rare::Census;
use super::stacks::{Move, Stack, Stacks};
use crate::analysis::{Event, Experiment, Message, Step};
use crate::control::Level;
use crate::model::{Nanos, RegionId};

/// The grains to try, as the powers of two by which they divide the timeline.
const DIVISIONS: [u32; 17] = [24, 22, 20, 18, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 3, 0];
/// Messages and rare calls come on top of the pieces of detail, with one for so many.
const PIECES_PER_MESSAGE: usize = 10;
const PIECES_PER_RARE_CALL: usize = 100;

/// In columns, which pack well and load fast.
#[derive(Default, Serialize)]
struct Cells {
    begin: Nanos,
    lengths: Vec<Nanos>,
    states: Vec<State>,
    /// How many of `merged` and `shares` each cell has.
    sizes: Vec<u32>,
    merged: Vec<State>,
    /// In thousandths of the cell, and never 0.
    shares: Vec<u16>,
}

impl Sink for Cells {
    fn cell(&mut self, length: Nanos, state: State, merged: impl Iterator<Item = (State, Nanos)>) {
        let before = self.merged.len();
        for (state, time) in merged {
            self.merged.push(state);
            self.shares.push((1e3 * time as f64 / length as f64).round().max(1.0) as u16);
        }
        self.lengths.push(length);
        self.states.push(state);
        self.sizes.push((self.merged.len() - before) as u32);
    }
}

#[derive(Default, Serialize)]
struct Messages {
    /// With those that are left out.
    total: u64,
    senders: Vec<usize>,
    receivers: Vec<usize>,
    sent: Vec<Nanos>,
    flights: Vec<i64>,
    tags: Vec<i64>,
    bytes: Vec<Option<u64>>,
}

impl Messages {
    /// Keeps a `share` of them. The golden ratio spreads those evenly, whatever the period of the program.
    fn offer(&mut self, message: &Message, share: f64) {
        self.total += 1;
        if (self.total as f64 * std::f64::consts::GOLDEN_RATIO).fract() < share {
            self.senders.push(message.sender);
            self.receivers.push(message.receiver);
            self.sent.push(message.sent[0]);
            self.flights.push(message.received[1].wrapping_sub(message.sent[0]) as i64);
            self.tags.push(message.envelope.tag.into());
            self.bytes.push(message.envelope.bytes);
        }
    }
}

#[derive(Serialize)]
pub struct Timeline {
    /// 0 if nothing is merged.
    grain: Nanos,
    rare: usize,
    stacks: Vec<(Stack, RegionId)>,
    lanes: Vec<Cells>,
    messages: Messages,
}

fn begins<'a>(experiment: &'a Experiment) -> impl Iterator<Item = Nanos> + 'a {
    experiment.threads.iter().map(|thread| thread.summary.begin.min(experiment.timeline_end()))
}

fn lanes(experiment: &Experiment, grain: Nanos) -> Vec<Lane> {
    begins(experiment).map(|begin| Lane::new(grain, begin, experiment.level() != Level::Trace)).collect()
}

/// What the first pass learns.
struct Survey {
    grain: Nanos,
    census: Census,
    messages: u64,
}

impl Survey {
    fn of(experiment: &Experiment, stacks: &mut Stacks, detail: usize) -> Result<Self> {
        let end = experiment.timeline_end();
        let grains = [0].into_iter().chain(DIVISIONS.map(|power| end >> power)).dedup();
        let mut trials = grains.map(|grain| (grain, lanes(experiment, grain), 0usize)).collect_vec();
        let (mut census, mut messages) = (Census::default(), 0);
        stacks.replay(experiment, |event, step| {
            messages += u64::from(matches!(event.step, Step::Send(_)));
            let Some(step) = step else { return };
            if let Move::Leave { stack, entered } = step {
                census.add((event.thread, stack, entered), event.time.saturating_sub(entered));
            }
            trials.retain_mut(|(_, lanes, pieces)| {
                lanes[event.thread].follow(event.time, step, false, pieces);
                *pieces <= detail
            });
        })?;
        Ok(Self { grain: trials.first().map_or(end.saturating_add(1), |trial| trial.0), census, messages })
    }
}

impl Timeline {
    /// Has about `detail` pieces at most. `visit` sees each event once.
    pub fn of(experiment: &Experiment, detail: usize, mut visit: impl FnMut(&Event)) -> Result<Self> {
        let mut stacks = Stacks::default();
        let survey = Survey::of(experiment, &mut stacks, detail)?;
        let rare = survey.census.rare(survey.grain, detail.div_ceil(PIECES_PER_RARE_CALL));
        let share = (detail / PIECES_PER_MESSAGE) as f64 / survey.messages.max(1) as f64;
        let (mut lanes, mut messages) = (lanes(experiment, survey.grain), Messages::default());
        let mut cells = begins(experiment).map(|begin| Cells { begin, ..Cells::default() }).collect_vec();
        stacks.replay(experiment, |event @ &Event { time, thread, .. }, step| {
            visit(event);
            if let Step::Send(message) = &event.step {
                messages.offer(message, share);
            }
            let Some(step) = step else { return };
            let is_rare = matches!(step, Move::Leave { stack, entered } if rare.contains(&(thread, stack, entered)));
            lanes[thread].follow(time, step, is_rare, &mut cells[thread]);
        })?;
        Ok(Self { grain: survey.grain, rare: rare.len(), stacks: stacks.table, lanes: cells, messages })
    }
}
