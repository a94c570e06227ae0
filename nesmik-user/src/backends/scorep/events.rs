//! The event files, one per thread. None stays open, so there may be any number.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::OPENMP;
use super::encoding::{CHUNK_HEADER_BYTES, END_OF_FILE, EVENT_CHUNK_BYTES, Fields, UNDEFINED, chunk_header};
use super::metrics::{INTEGER, Recorder, write_samples};
use crate::analysis::{Event, Experiment, Message, Part, Step, Team};
use crate::control::Level;
use crate::model::{Nanos, Region};

/// For all threads together, and for one.
const BUFFERS_BYTES: usize = 32 << 20;
const BUFFER_BYTES: usize = 256 << 10;
const TIMESTAMP_BYTES: usize = 9;
/// The strings that definitions start with.
pub const PROGRAM_NAME: u64 = 1;
const ROOT_IS_SELF: u64 = 0xffff_fffe;
const ROOT_IS_IN_THIS_GROUP: u64 = 0xffff_fffd;

#[derive(Clone, Copy)]
enum Kind {
    MeasurementOnOff = 11,
    Enter,
    Leave,
    Send,
    Isend,
    IsendComplete,
    IrecvRequest,
    Recv,
    Irecv,
    CollectiveBegin = 22,
    CollectiveEnd,
    Metric = 31,
    Fork = 53,
    Join,
    TeamBegin,
    TeamEnd,
    ProgramBegin = 83,
    ProgramEnd,
    CollectiveRequest,
    CollectiveComplete,
}

/// What the definitions need to know of the events.
#[derive(Default)]
pub struct Summary {
    /// Per thread.
    pub events: Vec<u64>,
    /// The threads of each kind of team, and its number. Their communicators follow MPI's.
    pub teams: HashMap<Vec<usize>, usize>,
    pub recorders: Vec<Recorder>,
}

type Bracket = (&'static str, fn(&Region) -> bool);

/// Scalasca needs these calls on every rank, so a trace from mid-run gets them, with no length.
const BRACKETS: [Bracket; 2] = [("MPI_Init", Region::is_init), ("MPI_Finalize", Region::is_finalize)];

/// The brackets that are no region of the experiment. Their numbers follow its own.
pub fn added_regions(experiment: &Experiment) -> impl Iterator<Item = &'static str> {
    let is_lacking =
        |label: &&str| !experiment.ranks().is_empty() && experiment.regions.iter().all(|it| it.label != *label);
    BRACKETS.iter().map(|bracket| bracket.0).filter(is_lacking)
}

#[derive(Default)]
pub struct Location {
    path: PathBuf,
    buffer: Vec<u8>,
    /// Where in the file the buffer belongs.
    written: usize,
    events: u64,
    /// The number of the chunk's first event.
    first: u64,
    time: Option<Nanos>,
    is_on: bool,
    /// By counter: the running totals, or the levels.
    counts: Vec<u64>,
}

impl Location {
    pub fn new(folder: &Path, id: usize) -> Self {
        Self { path: folder.join(format!("{id}.evt")), is_on: true, ..Self::default() }
    }

    pub fn add_metric(&mut self, time: Nanos, fields: &mut Fields) -> Result<()> {
        self.add(time, Kind::Metric, fields)
    }

    /// Returns the number of its events.
    pub fn finish(&mut self) -> Result<u64> {
        self.end_chunk(&END_OF_FILE)?;
        self.buffer = Vec::new();
        std::fs::write(self.path.with_extension("def"), [&chunk_header(1, 0)[..], &END_OF_FILE].concat())?;
        Ok(self.events)
    }

    fn add(&mut self, time: Nanos, kind: Kind, fields: &mut Fields) -> Result<()> {
        let used = (self.written + self.buffer.len()) % EVENT_CHUNK_BYTES;
        if used + TIMESTAMP_BYTES + fields.size() + END_OF_FILE.len() >= EVENT_CHUNK_BYTES {
            self.end_chunk(&vec![0; EVENT_CHUNK_BYTES - used])?;
            self.begin_chunk();
        }
        if self.time.replace(time) != Some(time) {
            self.buffer.push(5);
            self.buffer.extend_from_slice(&time.to_le_bytes());
        }
        fields.finish(
            kind as u8,
            !matches!(kind, Kind::Enter | Kind::Leave | Kind::IsendComplete | Kind::IrecvRequest),
            &mut self.buffer,
        );
        self.events += 1;
        Ok(())
    }

    pub fn begin_chunk(&mut self) {
        (self.first, self.time) = (self.events + 1, None);
        self.buffer.extend([0; CHUNK_HEADER_BYTES]);
    }

    fn end_chunk(&mut self, ending: &[u8]) -> Result<()> {
        let start = (self.written + self.buffer.len()) / EVENT_CHUNK_BYTES * EVENT_CHUNK_BYTES;
        self.buffer.extend_from_slice(ending);
        Ok(self.flush()?.write_all_at(&chunk_header(self.first, self.events), start as u64)?)
    }

    fn flush(&mut self) -> Result<File> {
        let file = File::options().create(true).truncate(false).write(true).open(&self.path)?;
        file.write_all_at(&self.buffer, self.written as u64)?;
        self.written += self.buffer.len();
        self.buffer.clear();
        Ok(file)
    }
}

struct Writer<'a> {
    experiment: &'a Experiment<'a>,
    locations: Vec<Location>,
    fields: Fields,
    teams: HashMap<Vec<usize>, usize>,
    /// Per communicator, each member's rank among those of its group that the experiment has.
    ranks: Vec<HashMap<usize, u64>>,
}

pub fn write(experiment: &Experiment, folder: &Path) -> Result<Summary> {
    let locations = (0..experiment.threads.len())
        .map(|id| Location { counts: vec![0; experiment.counters.len()], ..Location::new(folder, id) });
    let ranks = experiment
        .communicators
        .iter()
        .map(|it| experiment.members_of(it).into_iter().flat_map(|it| it.into_iter().flatten().zip(0..)).collect());
    let mut writer = Writer {
        experiment,
        locations: locations.collect(),
        fields: Fields::default(),
        teams: HashMap::new(),
        ranks: ranks.collect(),
    };
    let limit = BUFFER_BYTES.min(BUFFERS_BYTES / experiment.threads.len().max(1));
    experiment.replay(|event| {
        writer.add(event)?;
        let location = &mut writer.locations[event.thread];
        if event.step == Step::End {
            location.finish()?;
        } else if location.buffer.len() >= limit {
            location.flush()?;
        }
        Ok(())
    })?;
    Ok(Summary {
        events: writer.locations.iter().map(|location| location.events).collect(),
        teams: writer.teams,
        recorders: write_samples(experiment, folder)?,
    })
}

impl Writer<'_> {
    fn put(&mut self, event: &Event, kind: Kind, numbers: &[u64]) -> Result<()> {
        let location = &mut self.locations[event.thread];
        if matches!(kind, Kind::Enter | Kind::Leave) && !location.counts.is_empty() {
            self.fields.number(0).byte(location.counts.len() as u8);
            location.counts.iter().for_each(|&count| _ = self.fields.byte(INTEGER).number(count));
            location.add_metric(event.time, &mut self.fields)?;
        }
        location.add(event.time, kind, self.fields.numbers(numbers.iter().copied()))
    }

    fn add(&mut self, event: &Event) -> Result<()> {
        let is_main = event.thread == self.experiment.member_of(event.thread).threads.start;
        match &event.step {
            Step::Begin => self.begin(event, is_main),
            Step::End if is_main => {
                self.bracket(event, BRACKETS[1])?;
                self.put(event, Kind::ProgramEnd, &[1 << 63])
            }
            Step::Enter { region, .. } => self.put(event, Kind::Enter, &[region.0.into()]),
            Step::Leave(region) => self.put(event, Kind::Leave, &[region.0.into()]),
            Step::Level(level) => self.switch(event, *level),
            Step::Fork(team) => {
                self.fields.byte(OPENMP.0);
                self.put(event, Kind::Fork, &[team.threads.len() as u64])
            }
            Step::Join => {
                self.fields.byte(OPENMP.0);
                self.put(event, Kind::Join, &[])
            }
            Step::TeamBegin(team) => self.team(event, Kind::TeamBegin, team),
            Step::TeamEnd(team) => self.team(event, Kind::TeamEnd, team),
            Step::Send(it) => self.message(
                event,
                it,
                it.receiver,
                [Kind::Send, Kind::Isend],
                it.envelope.is_request.then_some(request(it.id)),
            ),
            Step::SendComplete(id) => self.put(event, Kind::IsendComplete, &[request(*id)]),
            Step::Post(it) => self.put(event, Kind::IrecvRequest, &[request(it.id) + 1]),
            Step::Receive(it) => self.message(
                event,
                it,
                it.sender,
                [Kind::Recv, Kind::Irecv],
                it.is_posted.then_some(request(it.id) + 1),
            ),
            // OTF2 has no operations for these.
            Step::CollectiveBegin(part) | Step::CollectiveEnd(part)
                if part.collective.operation.is_among_neighbors() =>
            {
                Ok(())
            }
            Step::CollectiveBegin(part) if part.collective.is_request => {
                self.put(event, Kind::CollectiveRequest, &[request(part.id)])
            }
            Step::CollectiveBegin(_) => self.put(event, Kind::CollectiveBegin, &[]),
            Step::CollectiveEnd(part) => self.collective(event, part),
            &Step::Count(counter, count) => {
                let total = &mut self.locations[event.thread].counts[counter];
                *total = if self.experiment.counters[counter].is_level() { count } else { total.saturating_add(count) };
                Ok(())
            }
            Step::End | Step::Moved(..) => Ok(()),
        }
    }

    fn begin(&mut self, event: &Event, is_main: bool) -> Result<()> {
        self.locations[event.thread].begin_chunk();
        if is_main {
            self.put(event, Kind::ProgramBegin, &[PROGRAM_NAME, 0])?;
        }
        self.bracket(event, BRACKETS[0])?;
        self.switch(event, self.experiment.level())
    }

    fn bracket(&mut self, event: &Event, (label, is_call): Bracket) -> Result<()> {
        let (experiment, member) = (self.experiment, self.experiment.member_of(event.thread));
        let mut nodes = experiment.threads[member.threads.clone()].iter().flat_map(|thread| &*thread.tree);
        if event.thread != member.threads.start
            || member.rank().is_none()
            || experiment.level() == Level::Trace
                && nodes.any(|node| node.calls > 0 && is_call(experiment.region(node.region)))
        {
            return Ok(());
        }
        let mut labels =
            experiment.regions.iter().map(|it| &*it.label).chain(added_regions(experiment).map(|it| it as &str));
        let region = labels.position(|it| it == label).unwrap_or_default() as u64;
        [Kind::Enter, Kind::Leave].into_iter().try_for_each(|kind| self.put(event, kind, &[region]))
    }

    fn switch(&mut self, event: &Event, level: Level) -> Result<()> {
        let is_on = level >= Level::Annotate;
        if std::mem::replace(&mut self.locations[event.thread].is_on, is_on) == is_on {
            return Ok(());
        }
        self.fields.byte(if is_on { 1 } else { 2 });
        self.put(event, Kind::MeasurementOnOff, &[])
    }

    fn team(&mut self, event: &Event, kind: Kind, team: &Team) -> Result<()> {
        let mut threads = team.threads.clone();
        threads[1..].sort_unstable();
        let next = self.teams.len();
        let number = *self.teams.entry(threads).or_insert(next);
        self.put(event, kind, &[(self.ranks.len() + number) as u64])
    }

    fn message(
        &mut self,
        event: &Event,
        message: &Message,
        peer: usize,
        kinds: [Kind; 2],
        request: Option<u64>,
    ) -> Result<()> {
        let (envelope, member) = (message.envelope, self.experiment.threads[peer].member);
        let rank = self.ranks[envelope.communicator.index()].get(&member).copied().unwrap_or(UNDEFINED);
        self.fields.numbers([
            rank,
            envelope.communicator.0.into(),
            envelope.tag.unsigned_abs().into(),
            envelope.bytes.unwrap_or(UNDEFINED),
        ]);
        self.put(event, kinds[usize::from(request.is_some())], request.as_slice())
    }

    fn collective(&mut self, event: &Event, Part { id, collective, .. }: &Part) -> Result<()> {
        let is_rooted =
            matches!(collective.operation.flow(), crate::model::Flow::FromRoot | crate::model::Flow::ToRoot);
        let root = match collective.root {
            Some(_)
                if collective.is_root && self.experiment.communicators[collective.communicator.index()].is_inter() =>
            {
                ROOT_IS_SELF
            }
            None if is_rooted => ROOT_IS_IN_THIS_GROUP,
            root => root.map_or(UNDEFINED, u64::from),
        };
        let traffic = collective.traffic.unwrap_or([UNDEFINED; 2]);
        self.fields.byte(collective.operation as u8).numbers([collective.communicator.0.into(), root]).numbers(traffic);
        if collective.is_request {
            self.put(event, Kind::CollectiveComplete, &[request(*id)])
        } else {
            self.put(event, Kind::CollectiveEnd, &[])
        }
    }
}

/// The number of a request. That of a message's receive is one more than that of its send.
fn request(id: crate::recording::Id) -> u64 {
    (id as u64) << 1
}
