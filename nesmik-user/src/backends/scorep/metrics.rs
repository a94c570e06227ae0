//! The threads' counters and the sockets' tracks as OTF2's metrics.
//!
//! The counters are members of the first class, if there are any. Each track then has a member, a class and an instance,
//! whose scope is its socket. A location of its own records all of a host's.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::definitions::{Definitions, Kind};
use super::encoding::Fields;
use super::events::Location;
use crate::analysis::{Experiment, Measure, Track};
use crate::model::{Counter, Family, Unit};

// The types of values.
pub const INTEGER: u8 = 4;
const REAL: u8 = 10;
// The modes.
const ACCUMULATED: u8 = 0;
const ABSOLUTE_LAST: u8 = 0x21;
const ABSOLUTE_NEXT: u8 = 0x31;
const SOCKET_DOMAIN: u8 = 3;
const SYSTEM_TREE_SCOPE: u8 = 2;

/// A host's tracks, with the ids of their location and of the first one's class.
pub struct Recorder {
    pub host: usize,
    pub location: usize,
    pub events: u64,
    tracks: Vec<Track>,
    first_class: u64,
}

pub fn write_samples(experiment: &Experiment, folder: &Path) -> Result<Vec<Recorder>> {
    let (mut recorders, mut first_class) = (Vec::new(), u64::from(!experiment.counters.is_empty()));
    for (host, tracks) in experiment.tracks().into_iter().enumerate().filter(|(_, tracks)| !tracks.is_empty()) {
        let id = experiment.threads.len() + recorders.len();
        let (mut location, mut totals, mut fields) =
            (Location::new(folder, id), vec![0u64; tracks.len()], Fields::default());
        location.begin_chunk();
        for interval in experiment.intervals_of(host) {
            let interval = interval?;
            for (index, (track, value)) in tracks.iter().zip(interval.values).enumerate() {
                totals[index] = totals[index].saturating_add(value as u64);
                let (kind, value) = if is_count(track) { (INTEGER, totals[index]) } else { (REAL, value.to_bits()) };
                location.add_metric(
                    interval.until,
                    fields.number(first_class + 2 * index as u64 + 1).byte(1).byte(kind).number(value),
                )?;
            }
        }
        let next_class = first_class + 2 * tracks.len() as u64;
        recorders.push(Recorder { host, location: id, events: location.finish()?, tracks, first_class });
        first_class = next_class;
    }
    Ok(recorders)
}

fn is_count(track: &Track) -> bool {
    matches!(track.measure, Measure::Count(_))
}

impl Definitions {
    pub fn metrics(&mut self, experiment: &Experiment, recorders: &[Recorder]) {
        let mut members = 0..;
        let counters =
            experiment.counters.iter().zip(&mut members).map(|(counter, id)| self.counter(id, counter)).collect_vec();
        if !counters.is_empty() {
            // At each entry and exit, by a thread.
            self.add(
                Kind::MetricClass,
                Fields::default().number(0).byte(counters.len() as u8).numbers(counters).byte(0).byte(2),
            );
        }
        let mut nodes = experiment.hosts.len() as u64 + 1..;
        for recorder in recorders {
            let sockets =
                recorder.tracks.iter().map(|track| track.socket).sorted().dedup().zip(&mut nodes).collect_vec();
            for &(socket, node) in &sockets {
                self.tree_node(node, &format!("socket {socket}"), "socket", recorder.host as u64 + 1, SOCKET_DOMAIN);
            }
            for ((track, class), member) in
                recorder.tracks.iter().zip((recorder.first_class..).step_by(2)).zip(&mut members)
            {
                let (name, owner) = (
                    track.channel.map_or(track.name.clone(), |it| format!("{} MC{it}", track.name)),
                    experiment.owner_of(track),
                );
                let (mode, kind) = if is_count(track) { (ACCUMULATED, INTEGER) } else { (ABSOLUTE_LAST, REAL) };
                self.member(member, [&name, &owner, track.unit], [0, mode, kind, 1], 0);
                // At any time, by an abstract recorder.
                self.add(Kind::MetricClass, Fields::default().number(class).byte(1).number(member).byte(2).byte(1));
                let node = sockets.iter().find(|it| it.0 == track.socket).map_or(0, |it| it.1);
                let ids = [class + 1, class, recorder.location as u64];
                self.add(Kind::MetricInstance, Fields::default().numbers(ids).byte(SYSTEM_TREE_SCOPE).number(node));
            }
        }
    }

    fn counter(&mut self, id: u64, counter: &Counter) -> u64 {
        let source = match counter.family {
            Family::Perf => 0,
            Family::Papi => 1,
            Family::Usage(_) => 2,
        };
        let (unit, mode, is_decimal, exponent) = match counter.unit {
            Unit::Count => ("#", ACCUMULATED, 1, 0),
            Unit::Microseconds => ("s", ACCUMULATED, 1, -6),
            Unit::PeakKibibytes => ("Bytes", ABSOLUTE_NEXT, 0, 10),
        };
        self.member(id, [&counter.name, &counter.description, unit], [source, mode, INTEGER, is_decimal], exponent);
        id
    }

    fn member(&mut self, id: u64, texts: [&str; 3], bytes: [u8; 4], exponent: i64) {
        let ([name, description, unit], mut fields) = (texts.map(|text| self.string(text)), Fields::default());
        bytes.into_iter().fold(fields.numbers([id, name, description]), Fields::byte).numbers([exponent as u64, unit]);
        self.add(Kind::MetricMember, &mut fields);
    }
}
