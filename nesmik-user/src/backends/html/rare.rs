//! Finds the calls that last far longer than is usual for their stack and thread, so that merging spares them.

use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::stacks::Stack;
use crate::model::Nanos;

/// How many times the mean of the others a rare call lasts.
pub const FACTOR: u64 = 10;
const MOST_PER_STACK: usize = 8;

/// Its thread, its stack and its entry.
pub type Call = (usize, Stack, Nanos);

#[derive(Default)]
struct Lengths {
    calls: u64,
    total: Nanos,
    /// Each with its entry, the longest first.
    longest: Vec<(Nanos, Nanos)>,
}

impl Lengths {
    fn rare(&self) -> &[(Nanos, Nanos)] {
        // The most that all stand out from the rest, and are fewer than those.
        let stand_out = |&count: &usize| {
            let (others, own) = (self.calls - count as u64, self.longest[..count].iter().map(|it| it.0));
            others > count as u64
                && self.longest[count - 1].0 / FACTOR > own.fold(self.total, u64::saturating_sub) / others
        };
        &self.longest[..(1..=self.longest.len()).rfind(stand_out).unwrap_or(0)]
    }
}

#[derive(Default)]
pub struct Census(FxHashMap<(usize, Stack), Lengths>);

impl Census {
    pub fn add(&mut self, (thread, stack, entered): Call, length: Nanos) {
        let Lengths { calls, total, longest } = self.0.entry((thread, stack)).or_default();
        (*calls, *total) = (*calls + 1, total.saturating_add(length));
        if longest.get(MOST_PER_STACK - 1).is_none_or(|least| least.0 < length) {
            longest.truncate(MOST_PER_STACK - 1);
            longest.insert(longest.partition_point(|it| it.0 >= length), (length, entered));
        }
    }

    /// The `most` longest of those that are shorter than `grain`.
    pub fn rare(&self, grain: Nanos, most: usize) -> FxHashSet<Call> {
        let calls = self.0.iter().flat_map(|(&(thread, stack), lengths)| {
            let short = lengths.rare().iter().filter(|&&(length, _)| length < grain);
            short.map(move |&(length, entered)| (Reverse(length), (thread, stack, entered)))
        });
        calls.k_smallest(most).map(|(_, call)| call).collect()
    }
}
