//! What the nodes used while regions ran. That is the whole node's, so it counts once however many threads share it.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Sub};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Experiment, Interval, Measure, Step, Track};
use crate::mess::Metric;
use crate::model::{Gauge, Nanos, Quantity, RegionId};

/// Sums over time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub seconds: f64,
    pub package_joules: f64,
    pub memory_joules: f64,
    pub gigabytes: f64,
    /// Of the socket that has the most at each moment.
    pub stress_seconds: f64,
}

impl Load {
    fn plus(self, other: Self, factor: f64) -> Self {
        Self {
            seconds: self.seconds + factor * other.seconds,
            package_joules: self.package_joules + factor * other.package_joules,
            memory_joules: self.memory_joules + factor * other.memory_joules,
            gigabytes: self.gigabytes + factor * other.gigabytes,
            stress_seconds: self.stress_seconds + factor * other.stress_seconds,
        }
    }

    pub fn joules(&self) -> f64 {
        self.package_joules + self.memory_joules
    }

    /// Of a node, in GB/s.
    pub fn bandwidth(&self) -> f64 {
        self.gigabytes / self.seconds.max(1e-9)
    }

    pub fn stress(&self) -> f64 {
        self.stress_seconds / self.seconds.max(1e-9)
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        *self = self.plus(other, 1.0);
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.plus(other, -1.0)
    }
}

/// A host's load from the start, at any time. Between two samples it grows evenly.
pub struct Odometer<'a> {
    intervals: Box<dyn Iterator<Item = Result<Interval>> + 'a>,
    gauges: &'a [Gauge],
    tracks: Vec<Track>,
    /// Up to the start of the present interval, and within it.
    before: Load,
    within: Load,
    times: [Nanos; 2],
}

impl Odometer<'_> {
    /// Times must not run backwards.
    pub fn at(&mut self, time: Nanos) -> Result<Load> {
        while time > self.times[1]
            && let Some(interval) = self.intervals.next().transpose()?
        {
            self.before += self.within;
            (self.within, self.times) = (self.load_of(&interval), [interval.since, interval.until]);
        }
        let [since, until] = self.times;
        let share = (time.clamp(since, until) - since) as f64 / (until - since).max(1) as f64;
        Ok(Load { seconds: time as f64 / 1e9, ..self.before.plus(self.within, share) })
    }

    fn load_of(&self, interval: &Interval) -> Load {
        let seconds = (interval.until - interval.since) as f64 / 1e9;
        let joules = |quantity| {
            let own = self.gauges.iter().zip(&interval.counts).filter(|(gauge, _)| gauge.quantity == quantity);
            own.map(|(_, count)| count / 1e6).sum()
        };
        let of_sockets = |metric| {
            let values = self.tracks.iter().zip(&interval.values);
            values
                .filter(move |(it, _)| it.channel.is_none() && it.measure == Measure::Memory(metric))
                .map(|(_, value)| value * seconds)
        };
        Load {
            seconds,
            package_joules: joules(Quantity::PackageEnergy),
            memory_joules: joules(Quantity::MemoryEnergy),
            gigabytes: of_sockets(Metric::Bandwidth).sum(),
            stress_seconds: of_sockets(Metric::Stress).fold(0.0, f64::max),
        }
    }
}

#[derive(Default)]
pub struct Loads {
    pub whole: Load,
    /// While any thread of a node was in the region, summed over nodes.
    pub regions: BTreeMap<RegionId, Load>,
}

impl Experiment<'_> {
    /// By host.
    pub fn odometers(&self) -> Vec<Odometer<'_>> {
        let odometer = |host| Odometer {
            intervals: Box::new(self.intervals_of(host)),
            gauges: &self.hosts[host].run.gauges,
            tracks: self.tracks_of(host),
            before: Load::default(),
            within: Load::default(),
            times: [0; 2],
        };
        (0..self.hosts.len()).map(odometer).collect()
    }

    /// Whether every host has it, so that sums are whole.
    pub fn measures(&self, measure: Measure) -> bool {
        (0..self.hosts.len()).all(|host| self.tracks_of(host).iter().any(|track| track.measure == measure))
    }

    /// Empty without bandwidth or power. Regions that are not on the timeline have none.
    pub fn loads(&self) -> Result<Loads> {
        let mut loads = Loads::default();
        if !self.measures(Measure::Power) && !self.measures(Measure::Memory(Metric::Bandwidth)) {
            return Ok(loads);
        }
        let mut odometers = self.odometers();
        let mut open: FxHashMap<(usize, RegionId), (u32, Load)> = FxHashMap::default();
        self.replay(|event| {
            let (Step::Enter { region, .. } | Step::Leave(region)) = event.step else { return Ok(()) };
            let host = self.member_of(event.thread).host;
            let (visitors, since) = open.entry((host, region)).or_default();
            let is_entry = event.step != Step::Leave(region);
            *visitors = if is_entry { *visitors + 1 } else { visitors.saturating_sub(1) };
            match (is_entry, *visitors) {
                (true, 1) => *since = odometers[host].at(event.time)?,
                (false, 0) => *loads.regions.entry(region).or_default() += odometers[host].at(event.time)? - *since,
                _ => {}
            }
            Ok(())
        })?;
        for odometer in &mut odometers {
            loads.whole += odometer.at(self.timeline_end())?;
        }
        Ok(loads)
    }
}
