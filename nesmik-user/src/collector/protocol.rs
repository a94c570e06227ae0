//! What the front end and the collector say to each other. Both are the same binary, so there are no versions.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::Result;
use nesmik_common::site::Tier;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::apis::Meaning;
use crate::apis::mpi::Library;
use crate::counters::Wishes;
use crate::kernel::{Formula, Options};
use crate::model::{
    Communicator, CommunicatorId, Costs, Counter, Doubt, Gauge, Nanos, Pattern, Pid, Process, Region, RegionId, Source,
    Tid, Unprobed, now, raw_now, wall_now,
};

use crate::plan::Selection;
use crate::targets::Targets;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub front_end: Pid,
    pub options: Options,
    pub job: Job,
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    Measure(Targets, Box<Measuring>),
    Stacks(Targets),
}

#[derive(Serialize, Deserialize)]
pub struct Measuring {
    pub selection: Selection,
    pub wishes: Wishes,
    pub duration: Option<Duration>,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Alone,
    /// It says that it is ready, and begins on [`Order::Go`].
    Together,
    /// It begins anew after each duration, which frees all that it has gathered, and follows no messages.
    Monitor,
}

/// Why probes are out for a time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pause {
    /// The runtimes' cost more than the budget allows.
    Budget,
    /// The runtimes' are not needed before the next alarm.
    Off,
    /// None are needed before the next program starts.
    OffForGood,
}

impl Pause {
    /// No alarm may have rung for so long before.
    pub const QUIET: Nanos = 1_000_000_000;

    /// The lowest that stays.
    pub fn tier(self) -> Tier {
        if self == Self::OffForGood { Tier::Kept } else { Tier::Region }
    }
}

/// What samples of a thread's stack have found since the last such report.
#[derive(Debug, Serialize, Deserialize)]
pub struct Poll {
    pub time: Nanos,
    pub pid: Pid,
    pub tid: Tid,
    /// The CPU time that each sample stands for.
    pub period: Nanos,
    /// The MPI call of each.
    pub calls: Vec<Option<RegionId>>,
}

/// What the front end says while measuring.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Go,
    /// Take out the probes of these regions for good.
    Remove(Vec<RegionId>),
    Pause(Pause),
    /// Until then, sample which MPI calls these threads are in.
    Poll(Vec<(Pid, Tid)>),
    Resume,
}

/// While measuring, reports come in the order of time.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The collector runs, and has its privilege.
    Hello,
    Costs(Costs),
    Counters(Vec<Counter>, Vec<Formula>, Vec<Gauge>),
    /// Of threads' counters, taken from outside.
    Readings(Vec<(Pid, Tid, Vec<u64>)>),
    /// What each gauge has counted since the last time.
    Sample(Nanos, Vec<u64>),
    /// A probed function. The recording numbers its regions anew.
    Region(RegionId, Region, Meaning),
    Source(RegionId, Source),
    /// About one region, or all.
    Doubt(Option<RegionId>, Doubt),
    Unprobed(Unprobed),
    /// A process that descends from no target has become one, as of this time.
    Joined(Pid, Nanos),
    Process(Process),
    Library(Pid, Library),
    Communicator(CommunicatorId, Communicator),
    /// The pieces that the thread's last record has deferred.
    Captured(Pid, Tid, #[serde(with = "serde_bytes")] Vec<u8>),
    /// The thread is about to go on after this long.
    Held(Pid, Tid, Nanos),
    /// A pattern that has found no function, and what to tell the user.
    Unmatched(Pattern, String),
    Warning(String),
    Ready,
    Attached {
        time: Nanos,
        /// The same since 1970, and on `CLOCK_MONOTONIC_RAW`.
        wall: Nanos,
        raw: Nanos,
        threads: Vec<ThreadAtAttach>,
    },
    /// Each `Record`, followed by its pieces.
    Records(#[serde(with = "serde_bytes")] Vec<u8>),
    /// All that happened before this time has been reported.
    Reached(Nanos),
    /// The total so far.
    Lost(u64),
    /// Their probes are about to go.
    Removed(Vec<RegionId>),
    Paused(Nanos, Pause),
    Polled(Poll),
    /// All probes are in, or back, and the stacks are about to be read.
    Probed,
    /// When, what is open, and how long it took to bring the probes back.
    Resumed(Nanos, Vec<ThreadAtAttach>, Nanos),
    /// The CPU time that the collector has taken since the attach.
    Used(Nanos),
    Detached(Nanos),
    Stacks(Vec<Stack>),
    Failed(String),
}

impl Report {
    pub fn attached_now(threads: Vec<ThreadAtAttach>) -> Self {
        Self::Attached { time: now(), wall: wall_now(), raw: raw_now(), threads }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ThreadAtAttach {
    pub pid: Pid,
    pub tid: Tid,
    /// The regions that it had open, outermost first, with their positions.
    pub open: Vec<(RegionId, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stack {
    pub process: Process,
    pub is_launcher: bool,
    pub tid: Tid,
    /// Innermost first.
    pub calls: Vec<Call>,
    pub is_whole: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub function: Option<String>,
    pub object: String,
    /// Whether it is the user's code, and not a runtime's.
    pub is_application: bool,
    /// The MPI call that this frame is.
    pub mpi: Option<String>,
}

pub fn write(output: &mut impl Write, message: &impl Serialize) -> Result<()> {
    Ok(rmp_serde::encode::write(output, message)?)
}

pub fn send(output: &mut impl Write, message: &impl Serialize) -> Result<()> {
    write(output, message)?;
    Ok(output.flush()?)
}

/// `None` once the other side is gone.
pub fn receive<T: DeserializeOwned>(input: impl Read) -> Option<T> {
    rmp_serde::from_read(input).ok()
}
