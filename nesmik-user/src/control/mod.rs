//! Tool control: which level of detail is in force where.

mod parse;
mod rules;

use std::ops::RangeInclusive;

pub use rules::Rules;
use serde::{Deserialize, Serialize};

use crate::model::Pattern;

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

/// A control file.
#[derive(Clone, Debug, Default)]
pub struct Control {
    pub initial: Option<Level>,
    pub directives: Vec<Directive>,
}

impl Control {
    pub fn asks_for(&self, level: Level) -> bool {
        self.directives.iter().any(|directive| directive.level == level)
    }
}
