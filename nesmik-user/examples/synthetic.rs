//! Generates the recordings of a ring job of any size, for tests and benchmarks of merging and converting.
//!
//! It plays the probes of each node, and the tool's own code does the rest. In a round, each rank computes, passes a
//! message on, and joins an all-reduce: 12 calls' entries and exits.

use std::path::PathBuf;

use anyhow::Result;
use bytemuck::Zeroable;
use clap::Parser;
use nesmik_common::capture::Abi;
use nesmik_common::record::{Kind, Record};
use nesmik_trace::apis::mpi::{Library, Signature};
use nesmik_trace::apis::{Captured, Meaning};
use nesmik_trace::collector::Report;
use nesmik_trace::control::Level;
use nesmik_trace::measure::{Limit, Measurement};
use nesmik_trace::model::{
    Communicator, CommunicatorId, Name, Nanos, Pid, Process, Rank, Region, RegionId, RegionKind, Seat,
};
use nesmik_trace::recording::{Run, Writer};

const REGIONS: [&str; 6] = ["step", "compute", "halo", "MPI_Send", "MPI_Recv", "MPI_Allreduce"];
const WORK: Nanos = 1_000_000;
const LATENCY: Nanos = 3000;
const CALL: Nanos = 500;
/// On the nodes' own clocks, and since 1970.
const BEGIN: Nanos = 1_000_000_000;
const WALL: Nanos = 1_800_000_000_000_000_000;

#[derive(Parser)]
struct Job {
    folder: PathBuf,
    #[arg(long, default_value_t = 2)]
    nodes: u32,
    /// Per node
    #[arg(long, default_value_t = 2)]
    ranks: u32,
    #[arg(long, default_value_t = 100)]
    rounds: u32,
    #[arg(long)]
    timeline: bool,
    /// How far the wall clock of every other node is ahead, in microseconds
    #[arg(long, default_value_t = 0)]
    skew: u64,
    /// How much faster its clock runs, in parts per million
    #[arg(long, default_value_t = 0.0)]
    drift: f64,
    /// How far it swings to and fro besides, in microseconds
    #[arg(long, default_value_t = 0.0)]
    swing: f64,
    /// Attach in mid-run, to each node at another time
    #[arg(long)]
    attached: bool,
    /// Send a message back in place of the all-reduce
    #[arg(long)]
    no_collectives: bool,
}

/// When a rank ends each part of a round.
#[derive(Clone, Copy, Default)]
struct Round {
    computed: Nanos,
    received: Nanos,
    reduced: Nanos,
}

fn noise(seed: u64, range: Nanos) -> Nanos {
    (nesmik_common::hash::of_name(&seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()) >> 20) % range
}

impl Job {
    fn size(&self) -> usize {
        (self.nodes * self.ranks) as usize
    }

    /// By round and rank, in true time.
    fn schedule(&self) -> Vec<Vec<Round>> {
        let size = self.size();
        let next = |(number, before): &(u64, Vec<Round>)| {
            let seed = |rank: usize| number << 32 | (rank as u64) << 2;
            let work = |rank| WORK + WORK / 40 * (rank as u64 % 4) + noise(seed(rank), WORK / 5);
            let computed: Vec<_> = (0..size).map(|rank| before[rank].reduced + work(rank)).collect();
            let arrival = |rank, kind: u64| LATENCY + noise(seed(rank) + kind, LATENCY / 3);
            let received: Vec<_> = (0..size)
                .map(|it| computed[it].max(computed[(it + size - 1) % size]) + 4 * CALL + arrival(it, 1))
                .collect();
            let last = received.iter().copied().max().unwrap_or(0);
            let awaited =
                |rank: usize| if self.no_collectives { received[rank].max(received[(rank + 1) % size]) } else { last };
            let round = |it| Round {
                computed: computed[it],
                received: received[it],
                reduced: awaited(it) + 4 * CALL + arrival(it, 2),
            };
            Some((number + 1, (0..size).map(round).collect()))
        };
        std::iter::successors(Some((0, vec![Round::default(); size])), next)
            .take(self.rounds as usize + 1)
            .map(|it| it.1)
            .collect()
    }

    /// Each call of a rank's round, with its position, its region, its peer and its times.
    fn calls(
        &self,
        rank: usize,
        start: Nanos,
        Round { computed, received, reduced }: Round,
    ) -> Vec<(u64, u32, usize, [Nanos; 2])> {
        let (next, previous) = ((rank + 1) % self.size(), (rank + self.size() - 1) % self.size());
        let mut calls = vec![
            (96, 0, 0, [start + CALL, reduced + 1]),
            (64, 1, 0, [start + 2 * CALL, computed - 1]),
            (64, 2, 0, [computed, received + 1]),
            (32, 3, next, [computed + CALL, computed + 2 * CALL]),
            (32, 4, previous, [computed + 3 * CALL, received]),
        ];
        match self.no_collectives {
            true => calls.extend([
                (64, 3, previous, [received + CALL, received + 2 * CALL]),
                (64, 4, next, [received + 3 * CALL, reduced]),
            ]),
            false => calls.push((64, 5, 0, [received + CALL, reduced])),
        }
        calls
    }

    fn record(&self, node: u32, schedule: &[Vec<Round>]) -> Result<()> {
        let odd = f64::from(node % 2);
        let clock = |time: Nanos| {
            BEGIN
                + (time as f64 * (1.0 + odd * self.drift / 1e6) + odd * self.swing * 1e3 * (time as f64 / 3e8).sin())
                    as Nanos
        };
        let start = if self.attached { 20 * WORK + u64::from(node % 3) * WORK * 17 / 5 } else { 0 };
        let (host, level) = (format!("node{node:04}"), if self.timeline { Level::Trace } else { Level::Profile });
        let run = Run {
            host: host.clone(),
            program: "ring".into(),
            cpus: self.ranks,
            level,
            has_timeline: self.timeline,
            is_late: self.attached,
            ..Run::default()
        };
        let mut measurement =
            Measurement::new(Writer::create(&self.folder, &host, None)?, run, Vec::new(), Limit(None));
        let ranks = node * self.ranks..(node + 1) * self.ranks;
        self.definitions(ranks.clone()).try_for_each(|report| measurement.add(report))?;
        let wall = WALL + start + u64::from(node % 2) * self.skew * 1000;
        measurement.add(Report::Attached { time: clock(start), wall, raw: start, threads: Vec::new() })?;

        let (mut pending, mut end) = (Vec::new(), 0);
        for (rounds, number) in schedule.windows(2).zip(0..) {
            for rank in ranks.clone() {
                for (position, region, peer, times) in
                    self.calls(rank as usize, rounds[0][rank as usize].reduced, rounds[1][rank as usize])
                {
                    let pieces = if region < 3 { Vec::new() } else { arguments(region, rank, peer, number) };
                    let record = |kind: Kind, time, length: usize| Record {
                        time: clock(time),
                        position,
                        pid: rank + 1,
                        tid: rank + 1,
                        region,
                        kind: kind as u8,
                        length: length as u16,
                        ..Record::zeroed()
                    };
                    let both = [
                        (record(Kind::Enter, times[0], pieces.len()), pieces),
                        (record(Kind::Leave, times[1], 0), Vec::new()),
                    ];
                    pending.extend(both.into_iter().filter(|(record, _)| record.time >= clock(start)));
                }
            }
            let own = ranks.clone().map(|rank| rounds[1][rank as usize].reduced);
            let horizon = if number + 1 == self.rounds { Nanos::MAX } else { clock(own.clone().min().unwrap_or(0)) };
            pending.sort_by_key(|(record, _)| record.time);
            let due = pending.drain(..pending.partition_point(|(record, _)| record.time <= horizon));
            measurement.add(Report::Records(
                due.flat_map(|(record, pieces)| [bytemuck::bytes_of(&record), &pieces].concat()).collect(),
            ))?;
            end = own.max().unwrap_or(0);
        }
        measurement.add(Report::Detached(clock(end + CALL)))?;
        measurement.finish().1
    }

    fn definitions(&self, ranks: std::ops::Range<u32>) -> impl Iterator<Item = Report> {
        let regions = (0..).zip(REGIONS).map(|(id, label)| {
            let (kind, meaning) =
                if id < 3 { (RegionKind::Function, Meaning::Function) } else { (RegionKind::Mpi, Meaning::Mpi) };
            Report::Region(
                RegionId(id),
                Region { label: label.into(), name: Name::verbatim(label), kind, ..Region::default() },
                meaning,
            )
        });
        let size = self.size() as u32;
        let processes = ranks.flat_map(move |rank| {
            let (pid, rank) = (Pid(rank + 1), Some(Rank { world: String::new(), rank, size: Some(size) }));
            [
                Report::Process(Process { pid, program: "ring".into(), rank, ..Process::default() }),
                Report::Library(pid, Library::new(Abi::Mpich, |_| None)),
            ]
        });
        let world = Communicator {
            groups: [(0..size).collect(), Default::default()],
            is_world: true,
            ..Communicator::default()
        };
        regions.chain(processes).chain([Report::Communicator(CommunicatorId(0), world)])
    }
}

/// What a probe copies of an MPI call. A message's size is its round's number, which shows a wrong match.
fn arguments(region: u32, rank: u32, peer: usize, round: u32) -> Vec<u8> {
    let Some(Signature { at, .. }) = Signature::of(REGIONS[region as usize]) else { return Vec::new() };
    let seat = Seat { communicator: CommunicatorId(0), side: 0, rank }.into();
    let mut values = [0; 8];
    let known = [
        (at.send.count, u64::from(round) + 1),
        (at.send.datatype, 1),
        (at.destination, peer as u64),
        (at.source, peer as u64),
        (at.communicator, seat),
    ];
    known
        .into_iter()
        .filter(|&(argument, _)| argument != 0)
        .for_each(|(argument, value)| values[usize::from(argument)] = value);
    Captured::pieces(0, bytemuck::cast_slice(&values)).collect()
}

fn main() -> Result<()> {
    let job = Job::parse();
    let schedule = job.schedule();
    (0..job.nodes).try_for_each(|node| job.record(node, &schedule))
}
