//! One thread's time as a row of cells. A call that lasts a `grain` or more begins and ends exactly where cells do.
//! Shorter ones are merged into cells of about a grain, which know how much of their time went to each state.

use super::stacks::{Move, Stack};
use crate::model::Nanos;

/// A stack, times two, plus one below the level `trace`.
pub type State = u32;

/// Takes a thread's cells in order.
pub trait Sink {
    /// `merged` is the time within the cell that was spent in other states than its own.
    fn cell(&mut self, length: Nanos, state: State, merged: impl Iterator<Item = (State, Nanos)>);
}

/// Counts the pieces that the page would have to hold.
impl Sink for usize {
    fn cell(&mut self, _: Nanos, _: State, merged: impl Iterator<Item = (State, Nanos)>) {
        *self += 1 + merged.count();
    }
}

/// An open call, and the time in it that is in no cell yet.
struct Frame {
    state: State,
    since: Nanos,
    /// Where its part of `Lane::times` begins.
    first: usize,
}

pub struct Lane {
    grain: Nanos,
    now: Nanos,
    is_untraced: bool,
    /// The first stands for what is outside all regions.
    frames: Vec<Frame>,
    /// The innermost frame that is known to get cells of its own.
    kept: usize,
    /// Each frame's are ordered by state.
    times: Vec<(State, Nanos)>,
    spare: Vec<(State, Nanos)>,
    last_cell: Option<Stack>,
}

impl Lane {
    pub fn new(grain: Nanos, begin: Nanos, is_untraced: bool) -> Self {
        let frames = vec![Frame { state: is_untraced.into(), since: begin, first: 0 }];
        Self { grain, now: begin, is_untraced, frames, kept: 0, times: Vec::new(), spare: Vec::new(), last_cell: None }
    }

    /// A call that `is_rare` is kept however short it is.
    #[inline]
    pub fn follow(&mut self, time: Nanos, step: Move, is_rare: bool, sink: &mut impl Sink) {
        self.pass(time, sink);
        match step {
            Move::Enter(stack) => {
                self.frames.push(Frame { state: self.state(stack), since: self.now, first: self.times.len() })
            }
            Move::Leave { entered, .. } => self.leave(is_rare || time.saturating_sub(entered) >= self.grain, sink),
            Move::Level { is_untraced } => self.is_untraced = is_untraced,
            Move::End => self.keep(sink),
        }
    }

    fn state(&self, stack: Stack) -> State {
        stack * 2 + State::from(self.is_untraced)
    }

    fn top(&self) -> usize {
        self.frames.len() - 1
    }

    /// Books the innermost frame's own time.
    fn pass(&mut self, time: Nanos, sink: &mut impl Sink) {
        let (top, passed) = (self.top(), time.saturating_sub(self.now));
        let state = self.state(self.frames[top].state / 2);
        if passed >= self.grain || self.now - self.frames[top].since >= self.grain {
            // What follows shows this frame, so it needs no cell of no length.
            self.keep_frames(self.frames.len() - usize::from(self.now == self.frames[top].since), sink);
        }
        self.now += passed;
        if passed > 0 {
            self.frames[top].state = state;
            self.add(state, passed);
        }
        if passed >= self.grain {
            self.keep(sink);
        }
    }

    fn add(&mut self, state: State, time: Nanos) {
        let first = self.frames[self.top()].first;
        match self.times[first..].binary_search_by_key(&state, |it| it.0) {
            Ok(index) => self.times[first + index].1 += time,
            Err(index) => self.times.insert(first + index, (state, time)),
        }
    }

    fn leave(&mut self, is_kept: bool, sink: &mut impl Sink) {
        let Some(outer) = self.top().checked_sub(1) else { return };
        if is_kept || self.kept > outer {
            self.keep(sink);
            (self.kept, self.frames[outer].since) = (outer, self.now);
        }
        let mut inner = std::mem::take(&mut self.spare);
        inner.extend(self.times.drain(self.frames[outer + 1].first..));
        self.frames.pop();
        inner.drain(..).for_each(|(state, time)| self.add(state, time));
        self.spare = inner;
    }

    /// Puts all time up to the present into cells, a frame at a time.
    fn keep(&mut self, sink: &mut impl Sink) {
        self.keep_frames(self.frames.len(), sink);
    }

    fn keep_frames(&mut self, count: usize, sink: &mut impl Sink) {
        for index in self.kept..count {
            let (until, end) =
                self.frames.get(index + 1).map_or((self.now, self.times.len()), |it| (it.since, it.first));
            let Frame { state, since, first } = self.frames[index];
            // A cell of no length still tells two calls apart.
            if self.last_cell.replace(state / 2) != Some(state / 2) || until > since {
                sink.cell(until - since, state, self.times[first..end].iter().copied().filter(|it| it.0 != state));
            }
            self.frames[index] = Frame { state, since: until, first: 0 };
        }
        self.times.clear();
        self.kept = self.top();
        self.frames[self.kept].first = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    #[derive(Default)]
    struct Cells {
        /// Each with its end.
        stacks: Vec<(Stack, Nanos)>,
        times: BTreeMap<State, Nanos>,
    }

    impl Sink for Cells {
        fn cell(&mut self, length: Nanos, state: State, merged: impl Iterator<Item = (State, Nanos)>) {
            self.stacks.push((state / 2, self.stacks.last().map_or(0, |it| it.1) + length));
            let others = merged.inspect(|&(other, time)| *self.times.entry(other).or_default() += time);
            let own = length - others.map(|it| it.1).sum::<Nanos>();
            *self.times.entry(state).or_default() += own;
        }
    }

    /// The calls that the page finds. A stack is numbered by its depth here.
    fn calls(cells: &Cells) -> Vec<(Stack, Nanos, Nanos)> {
        let (mut calls, mut open, mut now) = (Vec::new(), Vec::new(), 0);
        for &(depth, end) in cells.stacks.iter().chain(&[(0, 0)]) {
            calls
                .extend((depth + 1..).zip(open.iter().skip(depth as usize)).map(|(stack, &since)| (stack, since, now)));
            open.resize(depth as usize, now);
            now = end;
        }
        calls.sort();
        calls
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn long_and_rare_calls_stay_exact_and_every_state_keeps_its_time(
            steps in prop::collection::vec((prop_oneof![0..3u64, 0..40u64], 0..12), 0..200),
            grain in prop_oneof![Just(0), 0..200u64],
        ) {
            let (mut lane, mut cells) = (Lane::new(grain, 0, false), Cells::default());
            let (mut now, mut is_untraced, mut open) = (0, false, Vec::<(Nanos, bool)>::new());
            let (mut times, mut expected) = (BTreeMap::<State, Nanos>::new(), Vec::new());
            for (passed, choice) in steps.into_iter().chain([(1, 5); 200]) {
                let stack = open.len() as Stack;
                now += passed;
                *times.entry(stack * 2 + State::from(is_untraced)).or_default() += passed;
                if choice < 5 {
                    open.push((now, false));
                    lane.follow(now, Move::Enter(stack + 1), false, &mut cells);
                } else if choice < 11 && let Some((entered, holds_kept)) = open.pop() {
                    lane.follow(now, Move::Leave { stack, entered }, choice == 10, &mut cells);
                    if holds_kept || choice == 10 || now - entered >= grain {
                        expected.push((stack, entered, now));
                        open.iter_mut().for_each(|it| it.1 = true);
                    }
                } else {
                    is_untraced ^= true;
                    lane.follow(now, Move::Level { is_untraced }, false, &mut cells);
                }
            }
            lane.follow(now, Move::End, false, &mut cells);
            expected.sort();
            prop_assert_eq!(calls(&cells), expected);
            [&mut times, &mut cells.times].into_iter().for_each(|it| it.retain(|_, time| *time > 0));
            prop_assert_eq!(cells.times, times);
        }
    }
}
