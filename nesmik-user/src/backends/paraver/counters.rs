//! The types of the threads' counters, and the application that stands for the sockets.

use std::collections::{BTreeMap, HashMap};
use std::iter::Peekable;

use anyhow::Result;
use itertools::Itertools;

use super::ascii;
use super::records::record;
use crate::analysis::{Experiment, Interval, Measure, Track};
use crate::mess::Metric;
use crate::model::{Family, Nanos};

// Where the ranges of types start.
const PRESET: u32 = 42_000_000;
const NATIVE: u32 = 44_000_000;
const USAGE: u32 = 45_000_000;
const UNCORE: u32 = 46_000_000;
pub const MEMORY: u32 = 94_000_001;
pub const POWER: u32 = 94_000_101;
/// Extrae spreads native counters over this many types.
const HASHED: u32 = 1_000_000;

/// The decimals of a metric.
const PRECISION: i32 = 8;

pub fn fixed_point(value: f64) -> u64 {
    (value * 10f64.powi(PRECISION)).round() as u64
}

fn metric_block(lines: impl Iterator<Item = (u32, String)>) -> String {
    format!(
        "EVENT_TYPE\n{}PRECISION {PRECISION}\n\n\n",
        lines.map(|(kind, label)| format!("0   {kind}    {label}\n")).join("")
    )
}

pub fn memory_block() -> String {
    let label =
        |(_, name, unit): (Metric, &str, &str)| if unit.is_empty() { name.into() } else { format!("{name} ({unit})") };
    metric_block((MEMORY..).zip(Metric::ALL.map(label)))
}

/// A thread of the sockets' application.
pub struct Row {
    pub name: String,
    pub host: usize,
    pub is_socket: bool,
    object: String,
    /// Which of its host's tracks it shows, with their types.
    tracks: Vec<(usize, u32)>,
}

#[derive(Default)]
pub struct Counters {
    /// By the experiment's counter.
    pub types: Vec<u32>,
    pub rows: Vec<Row>,
    /// Counts, in the order of the `.pcf`.
    labels: Vec<(u32, String)>,
    by_name: HashMap<String, u32>,
}

impl Counters {
    pub fn of(experiment: &Experiment) -> Self {
        let mut own = Self::default();
        for counter in &experiment.counters {
            let kind = match (counter.family, counter.preset) {
                (Family::Usage(place), _) => USAGE.saturating_add(place),
                (_, Some(preset)) => PRESET.saturating_add(preset),
                _ => hashed(NATIVE, &counter.name),
            };
            let kind = own.add(kind, &counter.name, &counter.description);
            own.types.push(kind);
        }
        // Without a program, the sockets come first.
        let (application, mut task) = (1 + usize::from(!experiment.members.is_empty()), 0);
        for tracks in experiment.tracks() {
            let mut rows: BTreeMap<_, Vec<(usize, &Track)>> = BTreeMap::new();
            tracks.iter().enumerate().for_each(|it| rows.entry((it.1.socket, it.1.channel)).or_default().push(it));
            let mut thread = 0;
            for ((_, channel), tracks) in rows {
                (task, thread) = if channel.is_none() { (task + 1, 1) } else { (task, thread + 1) };
                let (name, host) = (experiment.owner_of(tracks[0].1), tracks[0].1.host);
                let tracks = tracks.into_iter().map(|(index, track)| (index, own.type_of(track))).collect();
                own.rows.push(Row {
                    name,
                    host,
                    is_socket: channel.is_none(),
                    object: format!("0:{application}:{task}:{thread}"),
                    tracks,
                });
            }
        }
        own
    }

    fn type_of(&mut self, track: &Track) -> u32 {
        match track.measure {
            Measure::Count(_) => self.add(hashed(UNCORE, &track.name), &track.name, "Since the sample before"),
            Measure::Memory(metric) => MEMORY + metric as u32,
            Measure::Power => POWER,
        }
    }

    /// Returns the type that the name has: the first free one from `wanted` on.
    fn add(&mut self, wanted: u32, name: &str, description: &str) -> u32 {
        *self.by_name.entry(name.into()).or_insert_with(|| {
            let kind = (wanted..=u32::MAX).find(|&kind| self.labels.iter().all(|it| it.0 != kind)).unwrap_or(wanted);
            self.labels.push((kind, ascii(&format!("{name} [{description}]"))));
            kind
        })
    }

    pub fn shows(&self, kind: u32) -> bool {
        self.rows.iter().flat_map(|row| &row.tracks).any(|track| track.1 == kind)
    }

    pub fn pcf(&self) -> String {
        let counts = format!(
            "EVENT_TYPE\n{}\n\n",
            self.labels.iter().map(|(kind, label)| format!("7  {kind} {label}\n")).join("")
        );
        let power = metric_block([(POWER, "Power (W)".into())].into_iter());
        let blocks =
            [(!self.labels.is_empty(), counts), (self.shows(MEMORY), memory_block()), (self.shows(POWER), power)];
        blocks.into_iter().filter(|block| block.0).map(|block| block.1).collect()
    }
}

fn hashed(range: u32, name: &str) -> u32 {
    range + murmur2::murmur2(name.as_bytes(), 0) % HASHED
}

/// Writes the samples between the threads' records.
pub struct Samples<'a> {
    rows: &'a [Row],
    intervals: Peekable<Box<dyn Iterator<Item = Result<Interval>> + 'a>>,
}

impl<'a> Samples<'a> {
    pub fn new(experiment: &'a Experiment, counters: &'a Counters) -> Self {
        let intervals: Box<dyn Iterator<Item = _>> = Box::new(experiment.intervals());
        Self { rows: &counters.rows, intervals: intervals.peekable() }
    }

    /// Writes the next, if it is due by `time`, and returns whether it was.
    #[inline]
    pub fn write_next(&mut self, time: Nanos, text: &mut Vec<u8>) -> Result<bool> {
        if self.intervals.peek().is_none_or(|next| next.as_ref().is_ok_and(|it| it.until > time)) {
            return Ok(false);
        }
        let Some(Interval { host, until, values, .. }) = self.intervals.next().transpose()? else { return Ok(false) };
        let first = self.rows.partition_point(|row| row.host < host);
        for row in self.rows[first..].iter().take_while(|row| row.host == host) {
            let value =
                |index: usize, kind| if kind < MEMORY { values[index] as u64 } else { fixed_point(values[index]) };
            let pairs = row.tracks.iter().flat_map(|&(index, kind)| [kind.into(), value(index, kind)]);
            record(text, b'2', &row.object, &std::iter::once(until).chain(pairs).collect_vec());
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_uncore_counter_has_the_type_that_extrae_gives_it() {
        assert_eq!(super::hashed(super::UNCORE, "skx_unc_imc0::UNC_M_CAS_COUNT:RD:cpu=0"), 46_096_880);
    }
}
