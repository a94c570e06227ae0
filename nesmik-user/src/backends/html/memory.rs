//! Where the memories ran on their bandwidth-latency curves.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use crate::analysis::{Experiment, Measure, Track};
use crate::mess::Metric;

/// Of all sockets together.
const MOST_SAMPLES: usize = 1 << 14;
const METRICS: [Metric; 3] = [Metric::Bandwidth, Metric::Latency, Metric::Stress];

/// By `METRICS`. Without curves, latency and stress are 0.
type Sample = [f32; 3];

/// A socket or one of its controllers.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    is_controller: bool,
    mean: [f64; 3],
    peak: Sample,
    /// A socket's, evenly thinned out.
    samples: Vec<Sample>,
    count: u64,
    /// How often `samples` has been halved.
    #[serde(skip)]
    halvings: u32,
    #[serde(skip)]
    time: f64,
}

impl Device {
    fn add(&mut self, sample: Sample, time: f64, most: usize) {
        self.time += time;
        for (index, value) in sample.into_iter().enumerate() {
            self.mean[index] += (f64::from(value) - self.mean[index]) * time / self.time;
            self.peak[index] = self.peak[index].max(value);
        }
        if !self.is_controller && self.count.trailing_zeros() >= self.halvings {
            self.samples.push(sample);
        }
        if self.samples.len() > most {
            self.samples = self.samples.iter().copied().step_by(2).collect();
            self.halvings += 1;
        }
        self.count += 1;
    }
}

#[derive(Serialize)]
pub struct Memory {
    /// Each with its percentage of reads, in GB/s and ns.
    curves: Vec<(f64, Vec<[f32; 2]>)>,
    devices: Vec<Device>,
}

impl Memory {
    pub fn of(experiment: &Experiment) -> Result<Self> {
        let (tracks, mut devices) = (experiment.tracks(), Vec::new());
        let is_memory = |track: &&Track| track.measure == Measure::Memory(Metric::Bandwidth);
        let sockets = tracks.iter().flatten().filter(is_memory).filter(|it| it.channel.is_none()).count();
        let most = (MOST_SAMPLES / sockets.max(1)).max(2);
        for (host, tracks) in tracks.iter().enumerate() {
            let device = |track: &Track| {
                let key = |metric| (track.socket, track.channel, Measure::Memory(metric));
                let places = METRICS
                    .map(|metric| tracks.iter().position(|it| (it.socket, it.channel, it.measure) == key(metric)));
                let name = experiment.owner_of(track);
                (places, Device { name, is_controller: track.channel.is_some(), ..Device::default() })
            };
            let own = tracks.iter().filter(is_memory).sorted_by_key(|it| (it.socket, it.channel));
            let mut own = own.map(device).collect_vec();
            for interval in experiment.intervals_of(host).filter_ok(|it| it.since < it.until) {
                let interval = interval?;
                for (places, device) in &mut own {
                    let sample = places.map(|place| place.map_or(0.0, |it| interval.values[it] as f32));
                    device.add(sample, (interval.until - interval.since) as f64, most);
                }
            }
            devices.extend(own.into_iter().map(|(_, device)| device));
        }
        let point = |&[bandwidth, cycles]: &[f64; 2]| [bandwidth as f32, (cycles / experiment.memory.gigahertz) as f32];
        let curves = experiment.memory.curves.iter().map(|it| (it.read_percent, it.points.iter().map(point).collect()));
        Ok(Self { curves: curves.collect(), devices })
    }
}
