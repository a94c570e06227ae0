//! The calls at which the level can rise, so that the runtimes' probes may be out until then.

use std::ops::RangeInclusive;

use itertools::Itertools;
use nesmik_common::state::{Alarm, RegionState};
use serde::{Deserialize, Serialize};

use crate::apis::Meaning;
use crate::model::{Name, Pattern};

const LAST: u64 = i64::MAX as u64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Alarms {
    /// With the invocations that raise it.
    pub entries: Vec<(Pattern, Vec<RangeInclusive<u64>>)>,
    /// The regions that lower it.
    pub exits: Vec<Pattern>,
}

impl Alarms {
    /// A region's flags and, unless each of its entries rings, those that do.
    pub(super) fn of(&self, name: &Name, meaning: Meaning) -> (u32, Option<Alarm>) {
        match meaning {
            Meaning::Switch => (RegionState::RINGS_ON_ENTRY, None),
            // The kernel does not know which region an annotation is for.
            Meaning::Annotation(_) if self.entries.len() + self.exits.len() > 0 => (RegionState::RINGS_ON_ENTRY, None),
            Meaning::Function => {
                let ranges =
                    self.entries.iter().filter(|(pattern, _)| pattern.matches(name)).flat_map(|(_, ranges)| ranges);
                // The kernel may have counted one more than the front end has.
                let ranges = ranges
                    .map(|it| [*it.start(), it.end().saturating_add(1)].map(|it| it.min(LAST)))
                    .sorted()
                    .collect_vec();
                let mut alarm: Alarm = [[LAST; 2]; _];
                for (index, &[first, last]) in ranges.iter().enumerate() {
                    match alarm.get_mut(index) {
                        Some(slot) => *slot = [first, last],
                        None => alarm.last_mut().into_iter().for_each(|slot| slot[1] = last.max(slot[1])),
                    }
                }
                let on_exit =
                    u32::from(self.exits.iter().any(|pattern| pattern.matches(name))) * RegionState::RINGS_ON_EXIT;
                if ranges.is_empty() { (on_exit, None) } else { (on_exit | RegionState::RINGS_ON_ENTRY, Some(alarm)) }
            }
            _ => (0, None),
        }
    }
}
