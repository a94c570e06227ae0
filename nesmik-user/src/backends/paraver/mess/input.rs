//! Reads as much of anybody's Paraver trace as MESS needs.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::model::{Nanos, read_text};

/// The header of a million tasks is far shorter.
const MAX_LINE_BYTES: u64 = 256 << 20;

/// One of the files that go with a `.prv` or `.prv.gz`.
pub fn beside(trace: &Path, extension: &str) -> PathBuf {
    if is_packed(trace) { trace.with_extension("") } else { trace.into() }.with_extension(extension)
}

pub fn is_packed(trace: &Path) -> bool {
    trace.extension().is_some_and(|it| it == "gz")
}

pub struct Header {
    /// Up to the applications.
    pub start: String,
    /// For each application, each task's threads and node.
    pub applications: Vec<Vec<(usize, usize)>>,
}

impl Header {
    fn parse(line: &str) -> Option<Self> {
        let (date, rest) = line.trim_start_matches('\u{feff}').strip_prefix("#Paraver")?.split_once("):")?;
        let (end, nodes, rest) = rest.splitn(3, ':').collect_tuple()?;
        let task = |task: &str| {
            task.split(':').map(|it| it.parse().ok()).collect_tuple().and_then(|(a, b): (Option<usize>, _)| a.zip(b))
        };
        let tasks = |text: &str| text.split_once(')')?.0.split(',').map(task).collect::<Option<Vec<_>>>();
        let applications = rest.split('(').skip(1).map(tasks).collect::<Option<_>>()?;
        Some(Self { start: format!("#Paraver{date}):{end}:{nodes}"), applications })
    }

    /// From 0.
    fn node_of(&self, application: u64, task: u64) -> Option<usize> {
        self.applications
            .get((application as usize).checked_sub(1)?)?
            .get((task as usize).checked_sub(1)?)?
            .1
            .checked_sub(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Counter {
    pub socket: usize,
    pub channel: u32,
    pub is_write: bool,
}

/// The memory counters of a `.pcf`, by their type.
pub fn counters(pcf: &str) -> FxHashMap<u64, Counter> {
    let mut cpus = Vec::new();
    let counter = |line: &str| {
        let (_, kind, label) = line.split_whitespace().next_tuple()?;
        let (socket, channel, direction) = match label.split_once("unc_imc") {
            Some((_, rest)) => {
                let (channel, rest) = rest.split_once("::UNC_M_CAS_COUNT:")?;
                let (direction, cpu) = rest.split_once(":cpu=")?;
                cpus.extend((!cpus.iter().any(|it| it == cpu)).then(|| cpu.to_owned()));
                (cpus.iter().position(|it| it == cpu)?, channel.parse().ok()?, direction)
            }
            // Kunpeng has two dies in each socket.
            None => {
                let (die, rest) = label.split_once("hisi_sccl")?.1.split_once("_ddrc")?;
                let (channel, direction) = rest.split_once("::flux_")?;
                let (die, channel) = (die.parse::<u8>().ok()?, channel.parse::<u16>().ok()?);
                (usize::from(die / 4), u32::from(channel) + u32::from(die / 2 % 2 * 4), direction.get(..2)?)
            }
        };
        let is_write = ["RD", "WR"].iter().position(|it| it.eq_ignore_ascii_case(direction))? == 1;
        Some((kind.parse().ok()?, Counter { socket, channel, is_write }))
    };
    pcf.lines().filter_map(counter).collect()
}

/// The lines of one level of a `.row`.
pub fn names<'a>(row: &'a str, level: &str) -> Vec<&'a str> {
    let is_title = |line: &&str| line.split_whitespace().take(2).eq(["LEVEL", level]);
    let lines = row.lines().map(str::trim).skip_while(|line| !is_title(line)).skip(1);
    lines.take_while(|line| !line.is_empty() && !line.starts_with("LEVEL ")).collect()
}

pub fn read_beside(trace: &Path, extension: &str) -> Result<String> {
    read_text(&beside(trace, extension), "trace's file")
}

/// Goes through the lines after the header.
pub struct Records {
    path: PathBuf,
    input: Box<dyn BufRead>,
    pub header: Header,
    pub line: String,
    number: u64,
    /// Of the present line, or of the last that had one.
    pub time: Nanos,
    /// Of the present line, or 0.
    pub application: u64,
    pub node: usize,
    /// The types and values of an event record.
    pub events: Vec<(u64, u64)>,
}

impl Records {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let file: Box<dyn Read> = if is_packed(path) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let (mut input, mut line) = (Box::new(BufReader::with_capacity(1 << 18, file)), String::new());
        let header = input.by_ref().take(MAX_LINE_BYTES).read_line(&mut line).ok().and_then(|_| Header::parse(&line));
        let header = header.with_context(|| format!("{}:1: this is no Paraver header", path.display()))?;
        Ok(Self {
            path: path.into(),
            input,
            header,
            line,
            number: 1,
            time: 0,
            application: 0,
            node: 0,
            events: Vec::new(),
        })
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.path.display(), self.number)
    }

    /// Returns whether there was another line.
    pub fn advance(&mut self) -> Result<bool> {
        self.line.clear();
        self.events.clear();
        (self.number, self.application) = (self.number + 1, 0);
        let length =
            self.input.by_ref().take(MAX_LINE_BYTES).read_line(&mut self.line).with_context(|| self.place())?;
        if self.line.starts_with(['1', '2', '3']) {
            let before = self.time;
            self.parse().with_context(|| format!("{}: the record is malformed", self.place()))?;
            ensure!(
                self.events.is_empty() || before <= self.time,
                "{}: the records are not sorted by time",
                self.place()
            );
        }
        Ok(length > 0)
    }

    fn parse(&mut self) -> Option<()> {
        let mut fields = self.line.trim_end().split(':');
        let (kind, _, application, task, _, time) = fields.next_tuple()?;
        (self.application, self.time) = (application.parse().ok()?, time.parse().ok()?);
        if kind == "2" {
            self.node = self.header.node_of(self.application, task.parse().ok()?).unwrap_or(0);
            while let Some(kind) = fields.next() {
                // Other types may have values that are no counts.
                self.events.push((kind.parse().ok()?, fields.next()?.parse().unwrap_or(0)));
            }
        }
        Some(())
    }
}
