//! From a node's own clock to the experiment's.

use crate::model::Nanos;

/// How quickly a lift wears off: faster than clocks drift apart, and too slowly to change a duration.
const WEAR: f64 = 2e-4;

#[derive(Clone, Debug, Default)]
pub(super) struct Timebase {
    pub offset: f64,
    pub drift: f64,
    /// Where a straight line is not enough: times, each with how much later it is put. None lies under another.
    lifts: Vec<(f64, f64)>,
}

impl Timebase {
    pub fn at(offset: Nanos) -> Self {
        Self { offset: offset as f64, ..Self::default() }
    }

    #[inline]
    pub fn time(&self, own: Nanos) -> Nanos {
        let shift = self.offset + self.drift * own as f64;
        own.saturating_add_signed((shift + self.lift_at(own as f64 + shift)) as i64)
    }

    /// The inverse, but for the lifts.
    pub fn own(&self, time: Nanos) -> Nanos {
        ((time as f64 - self.offset) / (1.0 + self.drift)) as Nanos
    }

    /// Adds `offset`, and `drift` times the experiment's time.
    pub fn correct(&mut self, offset: f64, drift: f64) {
        (self.offset, self.drift) = (self.offset * (1.0 + drift) + offset, self.drift * (1.0 + drift) + drift);
    }

    #[inline]
    fn lift_at(&self, time: f64) -> f64 {
        let next = self.lifts.partition_point(|&(at, _)| at < time);
        let near = &self.lifts[next.saturating_sub(1)..self.lifts.len().min(next + 1)];
        near.iter().map(|&(at, height)| height - WEAR * (time - at).abs()).fold(0.0, f64::max)
    }

    pub fn highest_lift(&self) -> Nanos {
        self.lifts.iter().map(|&(_, height)| height as Nanos).max().unwrap_or(0)
    }

    /// Puts each of these times later by at least so much.
    pub fn lift(&mut self, wanted: &[(f64, f64)]) {
        let mut all: Vec<_> = wanted.iter().map(|&(time, more)| (time, self.lift_at(time) + more)).collect();
        all.append(&mut self.lifts);
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let covers = |a: (f64, f64), b: (f64, f64)| a.1 - WEAR * (a.0 - b.0).abs() >= b.1;
        for lift in all {
            while self.lifts.pop_if(|&mut last| covers(lift, last)).is_some() {}
            if self.lifts.last().is_none_or(|&last| !covers(last, lift)) {
                self.lifts.push(lift);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn lifts_are_met_and_time_never_runs_backwards(wanted in prop::collection::vec((0..100_000_000u32, 0..9000u32), 1..20)) {
            let mut base = Timebase::default();
            base.lift(&wanted.iter().map(|&(time, more)| (time.into(), more.into())).collect::<Vec<_>>());
            for (time, more) in wanted {
                prop_assert!(base.time(time.into()) >= (time + more).into());
            }
            prop_assert!((0..1000).map(|step| base.time(step * 100_000)).is_sorted());
        }
    }
}
