//! A thread's counters, from the readings that come with its records.

use std::sync::Arc;

use crate::kernel::Formula;
use crate::model::{Counter, add_counts};
use crate::recording::{Clock, Step};

/// The counters of a run.
#[derive(Default)]
pub struct Counters {
    pub all: Vec<Counter>,
    pub formulas: Vec<Formula>,
}

#[derive(Clone, Copy, Default)]
struct Dial {
    /// In the counter's unit, from wherever the kernel began to count.
    shown: u64,
    /// For CPU time: the last reading of the clock, and the system time that is booked.
    clock: u64,
    system: u64,
    /// Since the timeline last had it.
    unsent: u64,
}

impl Dial {
    /// In microseconds. What the ticks have found in the kernel is booked there as soon as that much time has passed.
    fn split(&mut self, clock: u64, ticked: u64, is_system: bool, is_first: bool) -> u64 {
        let passed = clock - std::mem::replace(&mut self.clock, clock);
        self.system = if is_first { ticked } else { ticked.min(self.system + passed) };
        // The clock may have started later than the ticks, and only differences count.
        let nanos = if is_system { self.system } else { (clock + (1 << 62)).saturating_sub(self.system) };
        nanos / 1000
    }
}

#[derive(Default)]
pub struct Meter {
    counters: Arc<Counters>,
    is_main: bool,
    /// The last reading.
    values: Vec<u64>,
    dials: Vec<Dial>,
    /// What was counted at `profile` level or above.
    pub totals: Vec<u64>,
    /// For each open frame, the totals up to which its node has its counts.
    booked: Vec<u64>,
    is_fresh: bool,
}

impl Meter {
    pub fn new(counters: Arc<Counters>, is_main: bool) -> Self {
        let count = counters.all.len();
        Self { counters, is_main, dials: vec![Dial::default(); count], totals: vec![0; count], ..Self::default() }
    }

    /// Takes a reading, and passes to `useful` what TALP's clocks get if the time before it was useful.
    pub fn read(&mut self, values: impl Iterator<Item = u64>, is_measured: bool, mut useful: impl FnMut(Clock, u64)) {
        let is_first = self.values.is_empty();
        // A reading from outside the thread may be older than its last own.
        for (index, value) in values.enumerate() {
            match self.values.get_mut(index) {
                Some(last) => *last = value.max(*last),
                None => self.values.push(value),
            }
        }
        let value = |at: usize| self.values.get(at).copied().unwrap_or(0);
        let mut passed_on = [None; 2];
        for (index, (counter, formula)) in self.counters.all.iter().zip(&self.counters.formulas).enumerate() {
            let dial = &mut self.dials[index];
            let shown = match *formula {
                Formula::Value { at, times, over } => value(at).saturating_mul(times) / over,
                Formula::CpuTime { clock, system, is_system } => {
                    dial.split(value(clock), value(system), is_system, is_first)
                }
            };
            let passed = shown.saturating_sub(std::mem::replace(&mut dial.shown, shown));
            if is_first || !is_measured || counter.is_per_process && !self.is_main {
                continue;
            }
            (dial.unsent, self.totals[index]) = (dial.unsent + passed, self.totals[index] + passed);
            match counter.preset {
                Some(Counter::CYCLES) => passed_on[0] = Some((Clock::Cycles, passed)),
                Some(Counter::INSTRUCTIONS) => passed_on[1] = Some((Clock::Instructions, passed)),
                _ => {}
            }
        }
        passed_on.into_iter().flatten().for_each(|(clock, count)| useful(clock, count));
        self.is_fresh = true;
    }

    /// The steps that put the last reading on the timeline, unless it is there.
    pub fn take_steps(&mut self) -> impl Iterator<Item = Step> {
        let count = if std::mem::take(&mut self.is_fresh) { self.dials.len() } else { 0 };
        let own = (0..).zip(self.counters.all.iter().zip(&mut self.dials[..count]));
        own.filter(|(_, (counter, _))| self.is_main || !counter.is_per_process).map(|(index, (counter, dial))| {
            let passed = std::mem::take(&mut dial.unsent);
            Step::Count(index, if counter.is_level() { dial.shown } else { passed })
        })
    }

    pub fn push_frame(&mut self) {
        self.booked.extend_from_slice(&self.totals);
    }

    pub fn pop_frame(&mut self) {
        self.booked.truncate(self.booked.len() - self.totals.len());
    }

    /// Adds what a frame has counted since the last time to each of the sums.
    #[inline]
    pub fn book<'a>(&mut self, depth: usize, sums: impl IntoIterator<Item = &'a mut Vec<u64>>) {
        if self.totals.is_empty() {
            return;
        }
        let booked = &mut self.booked[depth * self.totals.len()..][..self.totals.len()];
        sums.into_iter()
            .for_each(|sum| add_counts(sum, self.totals.iter().zip(&*booked).map(|(now, then)| now - then)));
        booked.copy_from_slice(&self.totals);
    }
}
