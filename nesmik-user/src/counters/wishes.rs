//! What the user asks to have counted: by flags, else by Score-P's variables and Extrae's file.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::extrae;
use crate::model::parse_duration;

const PERIOD: Duration = Duration::from_millis(10);
/// RAPL moves about once a millisecond, and wraps within a quarter of an hour.
const PERIODS: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(60);

#[derive(clap::Args)]
#[group(id = "counting")]
#[command(next_help_heading = "Counters")]
pub struct Arguments {
    /// Counters to read at each entry and exit, such as PAPI_TOT_INS,page-faults,ru_stime; `all` is every ru_ field,
    /// and `none` also leaves out TALP's
    #[arg(long, value_name = "LIST")]
    counters: Vec<String>,
    /// Counters of whole sockets to sample, such as UNC_M_CAS_COUNT:RD,UNC_M_CAS_COUNT:WR
    #[arg(long, value_name = "LIST")]
    uncore: Vec<String>,
    /// Sample RAPL's energy, as MERIC does
    #[arg(long)]
    energy: bool,
    /// The time between samples [default: 10ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    period: Option<Duration>,
    /// An extrae.xml whose <counters> section applies
    #[arg(long, value_name = "FILE", env = "EXTRAE_CONFIG_FILE")]
    extrae_config: Option<PathBuf>,
}

impl Arguments {
    pub fn wants_energy(&self) -> bool {
        self.energy
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub name: String,
    pub is_per_process: bool,
    /// For the processor's events: `u` for user mode, `k` for the kernel, or both.
    pub domain: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wishes {
    pub counters: Vec<Wish>,
    /// Cycles and instructions too, where they exist and fit.
    pub ipc: bool,
    pub uncore: Vec<String>,
    pub energy: bool,
    pub period: Option<Duration>,
}

impl Wishes {
    pub fn read(arguments: &Arguments) -> Result<Self> {
        let file = arguments.extrae_config.as_deref().map(extrae::read).transpose()?.unwrap_or_default();
        let listed = |lists: &[String]| Some(split(&lists.join(","), ",")).filter(|_| !lists.is_empty());
        let counters: Option<Vec<Wish>> =
            listed(&arguments.counters).map(|names| names.into_iter().map(Wish::from).collect());
        let mut counters = counters.unwrap_or_else(|| [of_scorep(), file.counters].concat());
        let ipc = counters.extract_if(.., |wish| wish.name.eq_ignore_ascii_case("none")).count() == 0;
        let period = arguments.period.or(file.period);
        ensure!(period.is_none_or(|it| PERIODS.contains(&it)), "the period must lie between 1ms and 60s");
        Ok(Self {
            counters,
            ipc,
            uncore: listed(&arguments.uncore).unwrap_or(file.uncore),
            energy: arguments.energy,
            period,
        })
    }

    pub fn period(&self) -> Duration {
        self.period.unwrap_or(PERIOD).clamp(*PERIODS.start(), *PERIODS.end())
    }

    /// Whether there is anything that the user has asked for.
    pub fn are_any(&self) -> bool {
        !self.counters.is_empty() || !self.uncore.is_empty() || self.energy
    }
}

impl From<String> for Wish {
    fn from(name: String) -> Self {
        Self { name, ..Self::default() }
    }
}

fn of_scorep() -> Vec<Wish> {
    let variable = |name: String| std::env::var(name).ok().filter(|value| !value.is_empty());
    let lists = itertools::iproduct!(["", "_PER_PROCESS"], ["PAPI", "PERF", "RUSAGE"]).flat_map(|(scope, source)| {
        let separators = variable(format!("SCOREP_METRIC_{source}_SEP")).unwrap_or(",".into());
        let names = split(&variable(format!("SCOREP_METRIC_{source}{scope}")).unwrap_or_default(), &separators);
        names.into_iter().map(move |name| Wish {
            name: name.trim_start_matches('!').into(),
            is_per_process: !scope.is_empty(),
            domain: None,
        })
    });
    lists.collect()
}

/// What lies between a PMU's slashes stays together.
pub fn split(list: &str, separators: &str) -> Vec<String> {
    let mut is_within = false;
    let parts = list.split(|letter: char| {
        is_within ^= letter == '/';
        !is_within && (separators.contains(letter) || letter.is_whitespace())
    });
    parts.filter(|part| !part.is_empty()).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_list_gives_its_names_back(names in prop::collection::vec("[a-z:_]{1,5}(/[a-z=, ]{0,9}/u?)?", 0..6), gap in " ?,[ \n]?") {
            prop_assert_eq!(super::split(&names.join(&gap), ","), names);
        }
    }
}
