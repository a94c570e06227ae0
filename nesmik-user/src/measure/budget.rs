//! Keeps the probes' cost within a share of the time: the arithmetic, with no knowledge of threads or regions.

use std::str::FromStr;

use crate::model::Nanos;

/// What a run may spend before the limit applies, so that short ones stay exact.
const ALLOWANCE: f64 = 100e6;
/// Rates are averaged over about this long.
const MEMORY: f64 = 100e6;
/// The part of the limit that functions keep however dear the runtimes are, and the part that they are cut down to.
const FUNCTIONS_KEEP: f64 = 0.2;
const HEADROOM: f64 = 0.5;

/// A share of the time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit(pub Option<f64>);

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text
            .trim()
            .strip_suffix('%')
            .and_then(|it| it.trim().parse::<f64>().ok())
            .filter(|it| *it > 0.0 && *it <= 100.0);
        let is_off = text.trim().eq_ignore_ascii_case("off");
        (is_off || percent.is_some()).then(|| Self(percent.map(|it| it / 100.0))).ok_or("write it like 5%, or `off`")
    }
}

/// What the budget can do about a probed function.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Removable,
    Pausable,
    /// It has had too few calls to judge: its first ones are dearer than the later ones.
    Young,
    /// Its probes are on their way out.
    Leaving,
    /// It must stay, and so is not charged.
    Exempt,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Within,
    Remove(Vec<usize>),
    /// With those that cost the most.
    Pause(Vec<usize>),
}

pub struct Budget {
    limit: f64,
    pub balance: f64,
    /// What each function has lately cost a thread, and in how much time.
    recent: Vec<(usize, f64)>,
    span: f64,
}

impl Budget {
    pub fn new(limit: f64) -> Self {
        Self { limit, balance: ALLOWANCE, recent: Vec::new(), span: 0.0 }
    }

    /// Of `elapsed`, the dearest thread has lost `worst` to probes, which have cost all threads these amounts.
    pub fn charge(&mut self, elapsed: Nanos, worst: Nanos, costs: &[(usize, Nanos)], class: impl Fn(usize) -> Class) {
        let (scale, fading) = (
            worst as f64 / costs.iter().map(|it| it.1 as f64).sum::<f64>().max(1.0),
            (-(elapsed as f64) / MEMORY).exp(),
        );
        self.span = self.span * fading + elapsed as f64;
        self.balance += self.limit * elapsed as f64;
        self.recent.retain_mut(|(_, cost)| {
            *cost *= fading;
            *cost >= 1.0
        });
        for &(index, cost) in costs.iter().filter(|&&(index, _)| class(index) != Class::Exempt) {
            self.balance -= cost as f64 * scale;
            self.recent.push((index, cost as f64 * scale));
        }
        self.recent.sort_by_key(|&(index, _)| index);
        self.recent =
            self.recent.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|it| it.1).sum())).collect();
    }

    /// The share of the time that these have lately taken.
    pub fn rate(&self, is_wanted: impl Fn(usize) -> bool) -> f64 {
        self.recent.iter().filter(|&&(index, _)| is_wanted(index)).map(|&(_, cost)| cost).sum::<f64>()
            / self.span.max(1.0)
    }

    pub fn is_exceeded_lately(&self) -> bool {
        self.rate(|_| true) > self.limit
    }

    /// Functions whose calls are long tell the most for their cost, and so go last.
    pub fn judge(&self, class: impl Fn(usize) -> Class, is_long: impl Fn(usize) -> bool) -> Verdict {
        let [functions, runtimes] =
            [Class::Removable, Class::Pausable].map(|wanted| self.rate(|index| class(index) == wanted));
        // The dearest of a class, until what is left is within a share.
        let dearest = |wanted: Class, mut rate: f64, share: f64| {
            let mut own: Vec<_> = self.recent.iter().filter(|&&(index, _)| class(index) == wanted).collect();
            own.sort_by(|a, b| is_long(a.0).cmp(&is_long(b.0)).then(b.1.total_cmp(&a.1)));
            let over = own.into_iter().take_while(|(_, cost)| {
                rate -= cost / self.span;
                rate + cost / self.span > share
            });
            over.map(|&(index, _)| index).collect()
        };
        let room = (self.limit - runtimes).max(self.limit * FUNCTIONS_KEEP);
        let (is_over, has_settled) =
            (self.balance < 0.0, self.rate(|index| class(index) == Class::Leaving) < self.limit);
        if is_over && functions > room {
            Verdict::Remove(dearest(Class::Removable, functions, room * HEADROOM))
        } else if is_over && has_settled && functions + runtimes > self.limit {
            Verdict::Pause(dearest(Class::Pausable, runtimes, self.limit * HEADROOM))
        } else {
            Verdict::Within
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TICK: Nanos = 60_000_000;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn functions_end_up_within_the_limit_and_the_dearest_go_first(costs in prop::collection::vec(0..TICK / 20, 1..20)) {
            let (mut budget, mut left) = (Budget::new(0.05), costs.into_iter().enumerate().collect::<Vec<_>>());
            for _ in 0..2000 {
                let class = |index| if left.iter().any(|it| it.0 == index) { Class::Removable } else { Class::Leaving };
                budget.charge(TICK, left.iter().map(|it| it.1).sum(), &left, class);
                if let Verdict::Remove(removed) = budget.judge(class, |_| false) {
                    prop_assert!(budget.balance < 0.0);
                    let least = left.extract_if(.., |it| removed.contains(&it.0)).map(|it| it.1).min();
                    prop_assert!(least >= left.iter().map(|it| it.1).max());
                }
            }
            prop_assert!(budget.balance > -(TICK as f64));
        }
    }

    #[test]
    fn a_function_with_long_calls_outlasts_a_cheaper_one() {
        let (mut budget, class) = (Budget::new(0.05), |_| Class::Removable);
        let costs = [(0, TICK / 4), (1, TICK / 50), (2, TICK / 60)];
        (0..10).for_each(|_| budget.charge(TICK, costs.iter().map(|it| it.1).sum(), &costs, class));
        assert_eq!(budget.judge(class, |_| false), Verdict::Remove(vec![0, 1]));
        assert_eq!(budget.judge(class, |index| index == 1), Verdict::Remove(vec![0, 2]));
    }

    #[test]
    fn runtimes_are_paused_and_what_is_exempt_costs_the_others_nothing() {
        let verdict = |hot| {
            let (mut budget, class) = (Budget::new(0.05), |index| [hot, Class::Removable][index]);
            (0..10).for_each(|_| budget.charge(TICK, TICK / 2, &[(0, TICK / 2), (1, 1000)], class));
            budget.judge(class, |_| false)
        };
        assert_eq!([Class::Pausable, Class::Exempt].map(verdict), [Verdict::Pause(vec![0]), Verdict::Within]);
    }
}
