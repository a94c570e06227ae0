//! Tool control: which level of detail is in force where.

mod parse;
mod rules;

use std::ops::RangeInclusive;

pub use rules::Rules;
use serde::{Deserialize, Serialize};

use crate::model::Pattern;
use crate::plan::Alarms;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Level {
    /// Nothing, whatever directives inside say
    ForceOff,
    /// Nothing
    #[default]
    Off,
    /// Visits and times of regions
    Annotate,
    /// Also MPI, in the summaries
    Profile,
    /// Also MPI, on the timeline
    Trace,
}

impl Level {
    /// The level within an invocation for which its directives have set `directed`.
    pub fn within(self, directed: Option<Level>) -> Self {
        if self == Self::ForceOff { self } else { directed.unwrap_or(self) }
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Debug)]
pub struct Directive {
    pub level: Level,
    pub region: Pattern,
    /// Counted from 1. None means all.
    pub invocations: Vec<RangeInclusive<u64>>,
}

impl Directive {
    pub fn ranges(&self) -> Vec<RangeInclusive<u64>> {
        if self.invocations.is_empty() { vec![1..=u64::MAX] } else { self.invocations.clone() }
    }
}

/// A control file.
#[derive(Clone, Debug, Default)]
pub struct Control {
    pub initial: Option<Level>,
    pub directives: Vec<Directive>,
}

impl Control {
    /// Where the level can rise to one that needs the runtimes' probes, if it is `first` outside all regions.
    pub fn alarms(&self, first: Level) -> Alarms {
        let raising = self.directives.iter().filter(|it| it.level >= Level::Profile);
        let lowering = self
            .directives
            .iter()
            .filter(|it| first >= Level::Profile && (it.level < Level::Profile || !it.invocations.is_empty()));
        Alarms {
            entries: raising.map(|it| (it.region.clone(), it.ranges())).collect(),
            exits: lowering.map(|it| it.region.clone()).collect(),
        }
    }

    pub fn asks_for(&self, level: Level) -> bool {
        self.directives.iter().any(|directive| directive.level == level)
    }
}
