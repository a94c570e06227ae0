//! `mess`: adds MESS's metrics to a Paraver trace that has memory counters, as `mess-prv` does.

mod input;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use self::input::{Counter, Records};
use super::counters::{MEMORY, fixed_point, memory_block};
use super::records::record;
use crate::backends::output::write_file;
use crate::mess::{Metric, Metrics, System};
use crate::model::Nanos;

pub struct Options {
    pub by_channel: bool,
    /// Whether application 1 stays.
    pub keeps_program: bool,
}

/// A counter on a node.
type Key = (usize, Counter);

#[derive(Default)]
struct Series {
    /// The time of its last sample in the trace, and of the last that is read.
    end: Nanos,
    read: Nanos,
    /// The ends of the intervals that are read but not over, with their counts per nanosecond.
    rates: VecDeque<(Nanos, f64)>,
    row: usize,
}

/// A socket or a channel.
struct Row {
    object: String,
    name: String,
    counters: Vec<Key>,
    /// How many rows its socket has.
    siblings: usize,
    /// The time of its last record.
    written: Nanos,
}

/// Each metric's mean over the sockets' or channels' time.
pub fn transform(input: &Path, output: &Path, system: &System, options: &Options) -> Result<Metrics> {
    let pcf = input::read_beside(input, "pcf")?;
    let counters = input::counters(&pcf);
    let (mut series, header, kept) = survey(input, &counters)?;
    ensure!(
        !series.is_empty(),
        "{} has no samples of memory counters; record it with `--uncore UNC_M_CAS_COUNT:RD,UNC_M_CAS_COUNT:WR`",
        input.display()
    );
    let names = input::read_beside(input, "row")?;
    let program = header.applications.first().filter(|_| options.keeps_program);
    let layout = Layout::of(&mut series, &input::names(&names, "NODE"), program, options)?;
    let first_line = layout.header(&header.start, kept * usize::from(options.keeps_program));
    let row = layout.row(&names);

    let ahead = Records::open(input)?;
    let mut writer =
        Writer { system, counters, series, rows: layout.rows, ahead, sums: Metrics::default(), weight: 0.0 };
    write_file(output, |file| {
        let mut write = |file: &mut dyn Write| {
            writeln!(file, "{first_line}")?;
            writer.write(Records::open(input)?, options.keeps_program, file)
        };
        if !input::is_packed(output) {
            return write(file);
        }
        let mut packer = GzEncoder::new(file, Compression::fast());
        write(&mut packer)?;
        Ok(packer.try_finish()?)
    })?;
    let labels = match options.keeps_program {
        true if pcf.contains(&MEMORY.to_string()) => pcf,
        true => format!("{pcf}\n{}", memory_block()),
        false => super::labels::Labels::default().pcf() + &memory_block(),
    };
    for (extension, text) in [("pcf", labels), ("row", row)] {
        write_file(&input::beside(output, extension), |file| Ok(file.write_all(text.as_bytes())?))?;
    }
    Ok(Metrics(writer.sums.0.map(|sum| sum / writer.weight.max(1.0))))
}

fn is_programs_communicator(line: &str) -> bool {
    line.starts_with("c:1:") || line.starts_with("i:1:")
}

/// Finds where each counter's samples end, and counts the program's communicators.
fn survey(input: &Path, counters: &FxHashMap<u64, Counter>) -> Result<(BTreeMap<Key, Series>, input::Header, usize)> {
    let (mut records, mut series, mut communicators) = (Records::open(input)?, BTreeMap::<Key, Series>::new(), 0);
    while records.advance()? {
        communicators += usize::from(is_programs_communicator(&records.line));
        for counter in records.events.iter().filter_map(|(kind, _)| counters.get(kind)) {
            series.entry((records.node, *counter)).or_default().end = records.time;
        }
    }
    Ok((series, records.header, communicators))
}

/// An application for each node, a task for each socket, and a thread for each row.
struct Layout {
    /// Each task's threads and node.
    applications: Vec<Vec<(usize, usize)>>,
    nodes: Vec<String>,
    sockets: Vec<String>,
    rows: Vec<Row>,
}

impl Layout {
    fn of(
        series: &mut BTreeMap<Key, Series>,
        nodes: &[&str],
        program: Option<&Vec<(usize, usize)>>,
        options: &Options,
    ) -> Result<Self> {
        let mut layout = Self {
            applications: program.cloned().into_iter().collect(),
            nodes: Vec::new(),
            sockets: Vec::new(),
            rows: Vec::new(),
        };
        let keys: BTreeSet<Key> = series.keys().copied().collect();
        if let Some((_, lone)) =
            keys.iter().find(|&&(node, it)| !keys.contains(&(node, Counter { is_write: !it.is_write, ..it })))
        {
            anyhow::bail!("controller {} of socket {} needs both its reads and its writes", lone.channel, lone.socket);
        }
        for (node, keys) in &keys.iter().chunk_by(|key| key.0) {
            let host = nodes
                .get(node)
                .with_context(|| format!("the .row file lacks node {} under LEVEL NODE", node + 1))?
                .replace('.', "-");
            let mut tasks = Vec::new();
            for (socket, keys) in &keys.chunk_by(|key| key.1.socket) {
                let rows = keys.copied().into_group_map_by(|key| options.by_channel.then_some(key.1.channel));
                let (siblings, name) = (rows.len(), format!("{host}.Skt{socket}"));
                tasks.push((siblings, node + 1));
                for ((_, counters), thread) in rows.into_iter().sorted().zip(1..) {
                    counters.iter().for_each(|key| series.entry(*key).or_default().row = layout.rows.len());
                    let object = format!("0:{}:{}:{thread}", layout.applications.len() + 1, tasks.len());
                    let name = if options.by_channel { format!("{name}.MC{}", thread - 1) } else { name.clone() };
                    layout.rows.push(Row { object, name, counters, siblings, written: 0 });
                }
                layout.sockets.push(name);
            }
            layout.applications.push(tasks);
            layout.nodes.push(host);
        }
        Ok(layout)
    }

    fn header(&self, start: &str, communicators: usize) -> String {
        let application = |tasks: &Vec<(usize, usize)>| {
            format!("{}({})", tasks.len(), tasks.iter().map(|(threads, node)| format!("{threads}:{node}")).join(","))
        };
        let end = if communicators > 0 { format!(",{communicators}") } else { String::new() };
        format!("{start}:{}:{}{end}", self.applications.len(), self.applications.iter().map(application).join(":"))
    }

    fn row(&self, before: &str) -> String {
        let program = if self.applications.len() > self.nodes.len() { &*self.applications[0] } else { &[] };
        let level = |level: &str, kept: usize, own: &[String]| {
            let known = input::names(before, level);
            let kept = (0..kept)
                .map(|index| known.get(index).map_or_else(|| format!("{level} {}", index + 1), |it| (*it).into()));
            super::layout::level(level, kept.chain(own.iter().cloned()).collect())
        };
        let known = |name| input::names(before, name).len();
        let mut levels =
            ["CPU", "NODE"].into_iter().filter(|name| known(name) > 0).map(|name| level(name, known(name), &[])).chain(
                [
                    level("APPL", program.len().min(1), &self.nodes),
                    level("TASK", program.len(), &self.sockets),
                    level(
                        "THREAD",
                        program.iter().map(|task| task.0.min(1 << 16)).sum(),
                        &self.rows.iter().map(|row| row.name.clone()).collect_vec(),
                    ),
                ],
            );
        levels.join("\n")
    }
}

struct Writer<'a> {
    system: &'a System,
    counters: FxHashMap<u64, Counter>,
    series: BTreeMap<Key, Series>,
    rows: Vec<Row>,
    /// A counter's rate at a moment is known only from its next sample, so a second reader goes ahead.
    ahead: Records,
    sums: Metrics,
    weight: f64,
}

impl Writer<'_> {
    fn write(&mut self, mut records: Records, keeps_program: bool, file: &mut dyn Write) -> Result<()> {
        let (mut time, mut due, mut text) = (0, BTreeSet::new(), Vec::new());
        loop {
            let has_more = records.advance()?;
            if !has_more || records.time != time {
                for row in std::mem::take(&mut due) {
                    self.judge(row, time, &mut text)?;
                }
                file.write_all(&text)?;
                text.clear();
            }
            if !has_more {
                return Ok(());
            }
            time = records.time;
            let counters = records.events.iter().filter_map(|(kind, _)| self.counters.get(kind));
            due.extend(
                counters.filter_map(|&counter| self.series.get(&(records.node, counter))).map(|series| series.row),
            );
            if keeps_program && (records.application == 1 || is_programs_communicator(&records.line)) {
                writeln!(file, "{}", records.line.trim_end())?;
            }
        }
    }

    /// Of the interval that ends at `time` or covers it.
    fn rate(&mut self, key: Key, time: Nanos) -> Result<f64> {
        while self.series.get(&key).is_some_and(|it| it.read < time.min(it.end)) && self.ahead.advance()? {
            let Records { node, time, events, .. } = &self.ahead;
            for (counter, count) in events.iter().filter_map(|(kind, count)| Some((self.counters.get(kind)?, *count))) {
                let series = self.series.entry((*node, *counter)).or_default();
                match time.saturating_sub(std::mem::replace(&mut series.read, *time)) {
                    0 => ensure!(count == 0 || *time == 0, "{}: a counter has counted in no time", self.ahead.place()),
                    length => series.rates.push_back((*time, count as f64 / length as f64)),
                }
            }
        }
        let rates = &mut self.series.entry(key).or_default().rates;
        while rates.pop_front_if(|(end, _)| *end < time).is_some() {}
        Ok(rates.front().filter(|_| time > 0).map_or(0.0, |&(_, rate)| rate))
    }

    fn judge(&mut self, index: usize, time: Nanos, text: &mut Vec<u8>) -> Result<()> {
        let mut rates = [0.0; 2];
        for counter in 0..self.rows[index].counters.len() {
            let key = self.rows[index].counters[counter];
            rates[usize::from(key.1.is_write)] += self.rate(key, time)?;
        }
        let row = &mut self.rows[index];
        let mut metrics = self.system.judge(rates, row.siblings);
        let length = time.saturating_sub(std::mem::replace(&mut row.written, time)) as f64;
        self.sums.0.iter_mut().zip(metrics.0).for_each(|(sum, value)| *sum += value * length);
        self.weight += length;
        // Beyond the curve, `mess-prv` clamps the bandwidth, and leaves the ratio and the rates at 0.
        let most = metrics[Metric::MaxBandwidth] / row.siblings as f64;
        if most > 0.0 && metrics[Metric::Bandwidth] > most {
            [Metric::WriteRatio, Metric::Reads, Metric::Writes].into_iter().for_each(|it| metrics.0[it as usize] = 0.0);
            metrics.0[Metric::Bandwidth as usize] = most;
        }
        let pairs =
            self.system.metrics().flat_map(|metric| [u64::from(MEMORY) + metric as u64, fixed_point(metrics[metric])]);
        record(text, b'2', &row.object, &std::iter::once(time).chain(pairs).collect_vec());
        Ok(())
    }
}
