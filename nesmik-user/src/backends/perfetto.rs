//! `Perfetto`: its protobuf trace, with a track per thread and a flow per message.

use std::io::Write;

use anyhow::Result;
use itertools::{Itertools, iproduct};
use prost::Message as _;

use super::Output;
use crate::analysis::{Experiment, Message, Step};
use crate::control::Level;
use crate::model::Nanos;

// The fields of Perfetto's schema that we use, by their numbers there.

#[derive(prost::Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, tag = "11")]
    event: Option<TrackEvent>,
    #[prost(message, tag = "12")]
    interned: Option<Interned>,
    #[prost(uint32, tag = "13")]
    flags: u32,
    #[prost(message, tag = "60")]
    track: Option<Track>,
}

#[derive(prost::Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "10")]
    name: u64,
    #[prost(uint64, tag = "11")]
    track: u64,
    #[prost(double, optional, tag = "44")]
    value: Option<f64>,
    #[prost(fixed64, optional, tag = "47")]
    flow: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    terminating_flow: Option<u64>,
}

#[derive(prost::Message)]
struct Annotation {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(int64, optional, tag = "4")]
    number: Option<i64>,
    #[prost(string, optional, tag = "6")]
    text: Option<String>,
}

#[derive(prost::Message)]
struct Interned {
    #[prost(message, repeated, tag = "2")]
    event_names: Vec<Name>,
    #[prost(message, repeated, tag = "3")]
    annotation_names: Vec<Name>,
}

#[derive(prost::Message)]
struct Name {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(prost::Message)]
struct Track {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, tag = "3")]
    process: Option<Owner>,
    #[prost(message, tag = "4")]
    thread: Option<Owner>,
    #[prost(string, optional, tag = "2")]
    name: Option<String>,
    #[prost(uint64, optional, tag = "5")]
    parent: Option<u64>,
    #[prost(message, tag = "8")]
    counter: Option<CounterKind>,
}

#[derive(prost::Message)]
struct CounterKind {
    #[prost(string, tag = "6")]
    unit: String,
}

/// A process's or a thread's descriptor.
#[derive(prost::Message)]
struct Owner {
    #[prost(int32, tag = "1")]
    pid: i32,
    #[prost(int32, optional, tag = "2")]
    tid: Option<i32>,
    #[prost(string, optional, tag = "5")]
    thread_name: Option<String>,
    #[prost(string, optional, tag = "6")]
    process_name: Option<String>,
}

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
const INSTANT: i32 = 3;
const COUNTER: i32 = 4;
const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;

/// Their ids count from 1, and the regions' follow.
const INSTANTS: [&str; 4] = ["send", "receive", "measuring off", "measuring on"];
const ANNOTATIONS: [&str; 4] = ["peer", "tag", "bytes", "caveat"];

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    output.file("trace.pftrace", |file| {
        let mut buffer = Vec::new();
        let mut put = |packet: Packet| {
            // The first field of a trace is its list of packets.
            buffer.clear();
            buffer.push(0x0a);
            Packet { sequence: 1, ..packet }.encode_length_delimited(&mut buffer)?;
            anyhow::Ok(file.write_all(&buffer)?)
        };
        let names = |names: &mut dyn Iterator<Item = &str>| {
            (1..).zip(names).map(|(id, name)| Name { id, name: name.into() }).collect()
        };
        let event_names =
            names(&mut INSTANTS.into_iter().chain(experiment.regions.iter().map(|region| &*region.label)));
        let interned = Interned { event_names, annotation_names: names(&mut ANNOTATIONS.into_iter()) };
        put(Packet { interned: Some(interned), flags: STATE_CLEARED, ..Packet::default() })?;
        tracks(experiment).try_for_each(|track| put(Packet { track: Some(track), ..Packet::default() }))?;

        let first_counter = (experiment.threads.len() + experiment.members.len() + 1) as u64;
        let mut totals = vec![0u64; experiment.threads.len() * experiment.counters.len()];
        for ((thread, counter), id) in iproduct!(0..experiment.threads.len(), &experiment.counters).zip(first_counter..)
        {
            put(counter_track(id, Some(thread as u64 + 1), counter.name.clone(), counter.unit.symbol()))?;
        }
        let mut next = first_counter + totals.len() as u64;
        for (host, tracks) in experiment.tracks().iter().enumerate() {
            for (track, id) in tracks.iter().zip(next..) {
                put(counter_track(id, None, format!("{} {}", experiment.owner_of(track), track.name), track.unit))?;
            }
            // A value holds from its time on.
            for interval in experiment.intervals_of(host).filter_ok(|it| it.since < it.until) {
                let interval = interval?;
                interval
                    .values
                    .iter()
                    .zip(next..)
                    .try_for_each(|(&value, id)| put(counted(interval.since, id, value)))?;
            }
            next += tracks.len() as u64;
        }
        let mut is_on = vec![experiment.level() >= Level::Annotate; experiment.threads.len()];
        experiment.replay(|event| {
            let basic = |kind, name| TrackEvent { kind, name, track: event.thread as u64 + 1, ..TrackEvent::default() };
            let track_event = match event.step {
                Step::Enter { region, .. } => {
                    let caveat = Some(experiment.region(region).caveat()).filter(|caveat| !caveat.is_empty());
                    let annotations =
                        caveat.map(|text| Annotation { name: 4, number: None, text: Some(text) }).into_iter().collect();
                    TrackEvent { annotations, ..basic(SLICE_BEGIN, (INSTANTS.len() + 1 + region.index()) as u64) }
                }
                Step::Count(counter, count) => {
                    let index = event.thread * experiment.counters.len() + counter;
                    totals[index] = if experiment.counters[counter].is_level() {
                        count
                    } else {
                        totals[index].saturating_add(count)
                    };
                    return put(counted(event.time, first_counter + index as u64, totals[index] as f64));
                }
                Step::Leave(_) => basic(SLICE_END, 0),
                Step::Send(it) => TrackEvent {
                    flow: Some(it.id as u64),
                    annotations: envelope(experiment, &it, it.receiver),
                    ..basic(INSTANT, 1)
                },
                Step::Receive(it) => TrackEvent {
                    terminating_flow: Some(it.id as u64),
                    annotations: envelope(experiment, &it, it.sender),
                    ..basic(INSTANT, 2)
                },
                Step::Level(level) if is_on[event.thread] != (level >= Level::Annotate) => {
                    is_on[event.thread] ^= true;
                    basic(INSTANT, 3 + u64::from(is_on[event.thread]))
                }
                _ => return Ok(()),
            };
            put(Packet {
                timestamp: Some(event.time),
                event: Some(track_event),
                flags: NEEDS_STATE,
                ..Packet::default()
            })
        })
    })
}

fn counter_track(id: u64, parent: Option<u64>, name: String, unit: &str) -> Packet {
    let track =
        Track { id, parent, name: Some(name), counter: Some(CounterKind { unit: unit.into() }), ..Track::default() };
    Packet { track: Some(track), ..Packet::default() }
}

fn counted(time: Nanos, track: u64, value: f64) -> Packet {
    let event = TrackEvent { kind: COUNTER, track, value: Some(value), ..TrackEvent::default() };
    Packet { timestamp: Some(time), event: Some(event), flags: NEEDS_STATE, ..Packet::default() }
}

/// The threads' ids count from 1. The processes' follow, and then the counters'.
fn tracks(experiment: &Experiment) -> impl Iterator<Item = Track> {
    experiment.members.iter().zip(experiment.threads.len() as u64 + 1..).flat_map(move |(member, id)| {
        let pid = member.process.pid.0 as i32;
        let name = format!("{} {}", member.process.program, experiment.describe(member.threads.start));
        let process = Track {
            id,
            process: Some(Owner { pid, process_name: Some(name), ..Owner::default() }),
            ..Track::default()
        };
        std::iter::once(process).chain(member.threads.clone().map(move |thread| {
            let tid = Some(experiment.threads[thread].summary.tid.0 as i32 & i32::MAX);
            let owner = Owner { pid, tid, thread_name: Some(experiment.describe(thread)), process_name: None };
            Track { id: thread as u64 + 1, thread: Some(owner), ..Track::default() }
        }))
    })
}

fn envelope(experiment: &Experiment, message: &Message, peer: usize) -> Vec<Annotation> {
    let numbers = [
        experiment.member_of(peer).rank().map(i64::from),
        Some(message.envelope.tag.into()),
        message.envelope.bytes.map(|it| it as i64),
    ];
    (1..)
        .zip(numbers)
        .filter(|(_, number)| number.is_some())
        .map(|(name, number)| Annotation { name, number, text: None })
        .collect()
}
