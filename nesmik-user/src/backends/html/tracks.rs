//! Counters, bandwidth and power over time, as means over equal parts of the timeline.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use crate::analysis::{Event, Experiment, Measure, Step, Track};
use crate::mess::Metric;
use crate::model::{Nanos, Quantity, Unit};

const MOST_BINS: usize = 4096;
const FEWEST_BINS: usize = 64;
/// Of all sockets together.
const MOST_VALUES: usize = 1 << 18;

/// Those with one name share a chart.
#[derive(Clone, Serialize)]
pub struct Series {
    name: String,
    unit: String,
    owner: String,
    /// JSON has `null` for the NaN of a bin without samples.
    values: Vec<f32>,
}

#[derive(Clone)]
struct Bins {
    width: f64,
    sums: Vec<f64>,
}

impl Bins {
    fn new(experiment: &Experiment, count: usize) -> Self {
        Self { width: experiment.timeline_end().max(1) as f64 / count as f64, sums: vec![0.0; count] }
    }

    fn index(&self, time: Nanos) -> usize {
        ((time as f64 / self.width) as usize).min(self.sums.len() - 1)
    }

    /// Adds an amount that has grown evenly.
    fn spread(&mut self, since: Nanos, until: Nanos, amount: f64) {
        let (first, last) = (self.index(since), self.index(until));
        if first >= last {
            return self.sums[last] += amount;
        }
        for index in first..=last {
            let [from, to] = [index, index + 1].map(|it| (it as f64 * self.width).max(since as f64).min(until as f64));
            self.sums[index] += amount * (to - from) / (until - since) as f64;
        }
    }
}

/// The threads' counters, summed over threads.
pub struct Counters<'a> {
    experiment: &'a Experiment<'a>,
    bins: Vec<Bins>,
    /// By thread: when its counters were read, the time before last and last.
    read: Vec<[Nanos; 2]>,
}

impl<'a> Counters<'a> {
    pub fn new(experiment: &'a Experiment) -> Self {
        let read = experiment.threads.iter().map(|thread| [thread.summary.begin; 2]).collect();
        Self { experiment, bins: vec![Bins::new(experiment, MOST_BINS); experiment.counters.len()], read }
    }

    pub fn follow(&mut self, event: &Event) {
        let (Step::Count(..) | Step::Enter { .. } | Step::Leave(_)) = event.step else { return };
        let read = &mut self.read[event.thread];
        if event.time != read[1] {
            *read = [read[1], event.time];
        }
        let Step::Count(counter, count) = event.step else { return };
        let bins = &mut self.bins[counter];
        if self.experiment.counters[counter].is_level() {
            let index = bins.index(event.time);
            bins.sums[index] = bins.sums[index].max(count as f64);
        } else {
            bins.spread(read[0], event.time, count as f64);
        }
    }

    pub fn finish(self) -> Vec<Series> {
        let counted =
            self.experiment.counters.iter().zip(self.bins).filter(|(_, it)| it.sums.iter().any(|&it| it > 0.0));
        let series = counted.map(|(counter, Bins { width, mut sums })| {
            let (unit, scale, owner) = match counter.unit {
                Unit::Count => ("/s", 1e9, "all threads"),
                Unit::Microseconds => ("s/s", 1e3, "all threads"),
                Unit::PeakKibibytes => ("KiB", 1.0, "the largest process"),
            };
            let mut peak = 0.0f64;
            for sum in &mut sums {
                peak = peak.max(*sum);
                *sum = if counter.is_level() { peak } else { *sum * scale / width };
            }
            let values = sums.into_iter().map(|it| it as f32).collect();
            Series { name: counter.name.clone(), unit: unit.into(), owner: owner.into(), values }
        });
        series.collect()
    }
}

/// The counts of memory controllers are shown as bandwidth.
fn is_shown(experiment: &Experiment, track: &Track) -> bool {
    match track.measure {
        Measure::Count(gauge) => experiment.hosts[track.host].run.gauges[gauge].quantity == Quantity::Other,
        Measure::Memory(metric) => track.channel.is_none() && matches!(metric, Metric::Bandwidth | Metric::Stress),
        Measure::Power => true,
    }
}

pub fn of_sockets(experiment: &Experiment) -> Result<Vec<Series>> {
    let tracks = experiment.tracks();
    let count = tracks.iter().flatten().filter(|track| is_shown(experiment, track)).count();
    let empty = Bins::new(experiment, (MOST_VALUES / count.max(1)).clamp(FEWEST_BINS, MOST_BINS));
    let mut series = Vec::new();
    for (host, tracks) in tracks.iter().enumerate() {
        let shown = tracks.iter().positions(|track| is_shown(experiment, track));
        let (mut shown, mut covered) = (shown.map(|index| (index, empty.clone())).collect_vec(), empty.clone());
        let is_count = |index: usize| matches!(tracks[index].measure, Measure::Count(_));
        for interval in experiment.intervals_of(host) {
            let interval = interval?;
            let seconds = (interval.until - interval.since) as f64 / 1e9;
            covered.spread(interval.since, interval.until, seconds);
            for (index, bins) in &mut shown {
                let amount = interval.values[*index] * if is_count(*index) { 1.0 } else { seconds };
                bins.spread(interval.since, interval.until, amount);
            }
        }
        series.extend(shown.into_iter().map(|(index, bins)| Series {
            name: tracks[index].name.clone(),
            unit: if is_count(index) { "/s" } else { tracks[index].unit }.into(),
            owner: experiment.owner_of(&tracks[index]),
            values: bins.sums.iter().zip(&covered.sums).map(|(sum, seconds)| (sum / seconds) as f32).collect(),
        }));
    }
    Ok(series)
}
