//! What the sockets did over time: their gauges, and the memory metrics and the power that follow from those.

use anyhow::Result;
use itertools::Itertools;

use super::Experiment;
use crate::mess::Metric;
use crate::model::{Gauge, Nanos, Quantity};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// What a gauge of the host has counted within the interval.
    Count(usize),
    Memory(Metric),
    Power,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub host: usize,
    pub socket: u32,
    /// A memory controller, for its own memory metrics.
    pub channel: Option<u32>,
    pub measure: Measure,
    pub name: String,
    pub unit: &'static str,
}

/// The time between two samples of a host. Its first has no length.
#[derive(Clone, Debug)]
pub struct Interval {
    pub host: usize,
    pub since: Nanos,
    pub until: Nanos,
    /// For the host's tracks, in their order.
    pub values: Vec<f64>,
    /// By gauge.
    pub(super) counts: Vec<f64>,
}

/// Gauges from which tracks follow together.
struct Part {
    socket: u32,
    channel: Option<u32>,
    /// How many such parts the socket has.
    siblings: usize,
    gauges: Vec<usize>,
}

/// A host's memories and power supplies.
struct Parts {
    memories: Vec<Part>,
    supplies: Vec<Part>,
}

impl Parts {
    fn of(gauges: &[Gauge], by_channel: bool) -> Self {
        let parts = |key: &dyn Fn(&Gauge) -> Option<Option<u32>>| {
            let keyed = gauges.iter().enumerate().filter_map(|(index, it)| Some(((it.socket, key(it)?), index)));
            let groups = keyed.into_group_map();
            let siblings = groups.keys().counts_by(|key| key.0);
            let part = |((socket, channel), gauges)| Part { socket, channel, siblings: siblings[&socket], gauges };
            groups.into_iter().sorted().map(part).collect_vec()
        };
        // Reads without writes, or the other way round, are not the memory's traffic.
        let has = |socket, quantity| gauges.iter().any(|it| (it.socket, it.quantity) == (socket, quantity));
        let channel = |gauge: &Gauge| {
            gauge
                .quantity
                .channel()
                .filter(|&it| has(gauge.socket, Quantity::Reads(it)) && has(gauge.socket, Quantity::Writes(it)))
        };
        let mut memories = parts(&|gauge| channel(gauge).map(|_| None));
        memories.extend(parts(&|gauge| channel(gauge).filter(|_| by_channel).map(Some)));
        Self { memories, supplies: parts(&|gauge| gauge.quantity.is_energy().then_some(None)) }
    }
}

fn counted(gauges: &[Gauge]) -> impl Iterator<Item = (usize, &Gauge)> {
    gauges.iter().enumerate().filter(|(_, gauge)| !gauge.quantity.is_energy())
}

impl Experiment<'_> {
    pub fn tracks_of(&self, host: usize) -> Vec<Track> {
        let gauges = &self.hosts[host].run.gauges;
        let track = |socket, channel, measure, name: &str, unit| Track {
            host,
            socket,
            channel,
            measure,
            name: name.into(),
            unit,
        };
        let parts = Parts::of(gauges, self.by_channel);
        let counts = counted(gauges).map(|(index, it)| track(it.socket, None, Measure::Count(index), &it.name, "#"));
        let memory = parts.memories.iter().flat_map(|part| {
            self.memory.metrics().map(move |metric| {
                let (_, name, unit) = Metric::ALL[metric as usize];
                track(part.socket, part.channel, Measure::Memory(metric), name, unit)
            })
        });
        let power = parts.supplies.iter().map(|part| track(part.socket, None, Measure::Power, "Power", "W"));
        counts.chain(memory).chain(power).collect()
    }

    /// By host.
    pub fn tracks(&self) -> Vec<Vec<Track>> {
        (0..self.hosts.len()).map(|host| self.tracks_of(host)).collect()
    }

    /// Says whose track it is, as MESS does.
    pub fn owner_of(&self, track: &Track) -> String {
        let channel = track.channel.map(|it| format!(".MC{it}")).unwrap_or_default();
        format!("{}.Skt{}{channel}", self.hosts[track.host].run.host.replace('.', "-"), track.socket)
    }

    /// As far as they lie within the timeline.
    pub fn intervals_of(&self, host: usize) -> impl Iterator<Item = Result<Interval>> {
        let (own, mut last, mut has_begun) = (&self.hosts[host], None, false);
        let (gauges, parts) = (&own.run.gauges, Parts::of(&own.run.gauges, self.by_channel));
        let window = self.start..self.start.saturating_add(self.timeline_end());
        let intervals = own.recording.samples().map_ok(move |mut sample| {
            let until = own.time(sample.time).max(last.unwrap_or(0));
            let since = last.replace(until).unwrap_or(until);
            let [from, to] = [since, until].map(|time| time.clamp(window.start, window.end) - window.start);
            sample.counts.resize(gauges.len(), 0);
            let interval = |until, share: f64| {
                let counts = sample.counts.iter().map(|&count| count as f64 * share).collect_vec();
                Interval {
                    host,
                    since: from,
                    until,
                    values: self.values(gauges, &parts, &counts, until - from),
                    counts,
                }
            };
            let whole = (from < to).then(|| interval(to, (to - from) as f64 / (until - since) as f64));
            let first = (from < to && !std::mem::replace(&mut has_begun, true)).then(|| interval(from, 0.0));
            first.into_iter().chain(whole)
        });
        intervals.flatten_ok()
    }

    /// Of all hosts, by their ends.
    pub fn intervals(&self) -> impl Iterator<Item = Result<Interval>> {
        let end = |interval: &Result<Interval>| interval.as_ref().map_or(0, |it| it.until);
        (0..self.hosts.len()).map(|host| self.intervals_of(host)).kmerge_by(move |a, b| end(a) < end(b))
    }

    fn values(&self, gauges: &[Gauge], parts: &Parts, counts: &[f64], length: Nanos) -> Vec<f64> {
        let rate = |part: &Part, is_wanted: fn(Quantity) -> bool| {
            let own = part.gauges.iter().filter(|&&index| is_wanted(gauges[index].quantity));
            own.map(|&index| counts[index]).sum::<f64>() / length.max(1) as f64
        };
        let memory = parts.memories.iter().flat_map(|part| {
            let rates =
                [rate(part, |it| matches!(it, Quantity::Reads(_))), rate(part, |it| matches!(it, Quantity::Writes(_)))];
            let metrics = self.memory.judge(rates, part.siblings);
            self.memory.metrics().map(move |metric| metrics[metric])
        });
        // From microjoules per nanosecond.
        let power = parts.supplies.iter().map(|part| rate(part, Quantity::is_energy) * 1e3);
        counted(gauges).map(|(index, _)| counts[index].round()).chain(memory).chain(power).collect()
    }
}
