//! Reads the sockets' counters.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::event::misfit;
use super::pmu::read_line;
use super::{Event, Opened, Place};
use crate::model::Gauge;

#[derive(Clone, PartialEq)]
pub enum Supply {
    /// The sum of events, each on a CPU, times a factor.
    Events(Vec<(Event, u32)>, f64),
    /// A file, and the value at which it wraps.
    Powercap(PathBuf, u64),
}

impl fmt::Display for Supply {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Events(events, _) => {
                events.iter().map(|(event, cpu)| format!("{event} cpu={cpu}")).join(" + ").fmt(formatter)
            }
            Self::Powercap(path, _) => path.display().fmt(formatter),
        }
    }
}

#[derive(Clone)]
pub struct Sampled {
    pub gauge: Gauge,
    pub supply: Supply,
}

struct Reader {
    supply: Supply,
    opened: Vec<Opened>,
    last: Option<u64>,
}

impl Reader {
    fn open(Sampled { gauge, supply }: &Sampled) -> Result<Self> {
        let opened = match supply {
            Supply::Events(events, _) => {
                events.iter().map(|&(it, cpu)| it.open_as(&gauge.name, Place::Cpu(cpu))).try_collect()?
            }
            Supply::Powercap(path, _) => {
                ensure!(
                    read_line(path).is_some(),
                    "cannot read {}, which is root's alone since Linux 5.10",
                    path.display()
                );
                Vec::new()
            }
        };
        Ok(Self { supply: supply.clone(), opened, last: None })
    }

    fn total(&self) -> Option<u64> {
        match &self.supply {
            Supply::Events(_, factor) => {
                let sum: u64 = self.opened.iter().map(Opened::read).sum::<Option<_>>()?;
                Some(if *factor == 1.0 { sum } else { (sum as f64 * factor) as u64 })
            }
            Supply::Powercap(path, _) => read_line(path)?.parse().ok(),
        }
    }

    fn since_last(&mut self) -> Option<u64> {
        let total = self.total()?;
        let last = self.last.replace(total).unwrap_or(total);
        Some(match self.supply {
            Supply::Powercap(_, range) if total < last => range.saturating_sub(last).saturating_add(total),
            _ => total.saturating_sub(last),
        })
    }
}

#[derive(Default)]
pub struct Sampler {
    pub gauges: Vec<Gauge>,
    /// Why there is no energy, although the node has RAPL.
    pub energy_failure: Option<anyhow::Error>,
    readers: Vec<Reader>,
    /// Whether a counter could not be read at some time.
    pub has_failed: bool,
}

impl Sampler {
    /// Energy is optional; all else must open.
    pub fn open(sampled: &[Sampled]) -> Result<Self> {
        let (energy, mut wanted): (Vec<_>, Vec<_>) = sampled.iter().partition(|it| it.gauge.quantity.is_energy());
        let open = |all: &[&Sampled]| all.iter().map(|it| Reader::open(it)).collect::<Result<Vec<_>>>();
        let mut readers = open(&wanted)?;
        let (fitting, left): (Vec<_>, Vec<_>) = wanted.iter().zip(&readers).partition_map(|(it, reader)| {
            reader
                .total()
                .map_or(itertools::Either::Right(&*it.gauge.name), |_| itertools::Either::Left(&*it.gauge.name))
        });
        ensure!(left.is_empty(), "{}", misfit(&left, &fitting));
        let added = open(&energy).map(|opened| (readers.extend(opened), wanted.extend(energy)));
        let gauges = wanted.iter().map(|it| it.gauge.clone()).collect();
        Ok(Self { gauges, energy_failure: added.err(), readers, has_failed: false })
    }

    /// What each gauge has counted since the last time. The first gives zeros.
    pub fn sample(&mut self) -> Vec<u64> {
        let counts = self.readers.iter_mut().map(Reader::since_last);
        counts.inspect(|count| self.has_failed |= count.is_none()).map(Option::unwrap_or_default).collect()
    }
}
