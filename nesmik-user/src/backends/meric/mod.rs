//! `MERIC`: the time and the energy of each invocation of a region.
//!
//! MERIC has a barrier at each start and stop, and we have none. So a node is in an invocation while any of its threads
//! is, unless another is still in an earlier one; then no joule counts twice.

mod files;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use anyhow::Result;
use itertools::Itertools;
use nesmik_common::hash;

use self::files::{Files, Invocation};
use super::Output;
use crate::analysis::{Event, Experiment, Load, Measure, Odometer, Step};
use crate::model::RegionId;
use crate::progress::warn;

const MAX_NAME_BYTES: usize = 200;

/// A thread's visits to a region.
#[derive(Default)]
struct Visitor {
    /// The number of its last invocation. Calls within that are part of it.
    last: Option<u64>,
    depth: u32,
}

#[derive(Default)]
struct Series {
    name: String,
    is_enumerated: bool,
    visitors: HashMap<usize, Visitor>,
    /// How many threads may yet add to each invocation. One that has set a call aside goes on in it.
    waiting: BTreeMap<u64, u32>,
    /// Per host: how many threads are in each invocation, and the load up to which that is booked.
    hosts: HashMap<usize, (BTreeMap<u64, u32>, Load)>,
    /// From the invocation `written` on.
    pending: VecDeque<Invocation>,
    written: u64,
}

fn remove_one(counts: &mut BTreeMap<u64, u32>, key: u64) {
    if counts.get_mut(&key).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
        counts.remove(&key);
    }
}

/// An open region: its part of a call tree, and how often each region has begun within it.
#[derive(Clone, Default)]
struct Frame {
    name: String,
    children: HashMap<RegionId, u64>,
}

struct Writer<'a> {
    experiment: &'a Experiment<'a>,
    odometers: Vec<Odometer<'a>>,
    series: HashMap<RegionId, Series>,
    stacks: Vec<Vec<Frame>>,
    files: Files<'a>,
}

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    if !experiment.measures(Measure::Power) {
        warn(
            "MERIC gives times alone: energy is unavailable, as the run had no RAPL counters (`nesmik-trace doctor` tells \
            why) or did not read them (`-b MERIC` or `--energy`)",
        );
    }
    output.subfolder("mericMeasurement", |folder| {
        let mut files = Files::new(experiment, folder);
        let mut taken = HashSet::new();
        let whole = file_name(&format!("{}_static", experiment.program()), &mut taken);
        let series = all_series(experiment, &output.settings.meric_enumerate, &mut taken);
        let root = Frame { name: format!("{whole}_0"), ..Frame::default() };
        let loads = experiment.odometers().into_iter().map(|mut it| it.at(experiment.timeline_end()));
        let loads = loads.enumerate().map(|(host, load)| Ok((host, load?))).collect::<Result<_>>()?;
        files.add(&whole, &Invocation { call_tree: String::new(), start: 0, loads })?;

        let stacks = vec![vec![root]; experiment.threads.len()];
        let mut writer = Writer { experiment, odometers: experiment.odometers(), series, stacks, files };
        experiment.replay(|event| writer.add(event))?;
        writer.series.values_mut().try_for_each(|series| series.write_until(u64::MAX, &mut writer.files))?;
        writer.files.finish()
    })
}

fn all_series(
    experiment: &Experiment,
    enumerated: &[String],
    taken: &mut HashSet<String>,
) -> HashMap<RegionId, Series> {
    let mut all: HashMap<RegionId, Series> = HashMap::new();
    for (index, thread) in experiment.threads.iter().enumerate() {
        for id in thread.flat().into_keys().filter(|&id| experiment.region(id).kind.is_users()) {
            let label = &experiment.region(id).label;
            let series = all.entry(id).or_insert_with(|| Series {
                name: file_name(label, taken),
                is_enumerated: enumerated.iter().any(|name| name.trim() == label),
                ..Series::default()
            });
            series.visitors.insert(index, Visitor::default());
            *series.waiting.entry(0).or_default() += 1;
        }
    }
    for name in enumerated.iter().map(|name| name.trim()) {
        if !name.is_empty() && !all.keys().any(|&id| experiment.region(id).label == name) {
            warn(format_args!("MERIC is to enumerate `{name}`, but no such region was measured"));
        }
    }
    all
}

/// A name that is one folder, and one field of a call tree.
fn file_name(label: &str, taken: &mut HashSet<String>) -> String {
    let is_special = |letter: char| letter.is_control() || "/\\#@;,\"".contains(letter);
    let name = label.replace(is_special, "_");
    let name =
        if name.starts_with('.') || name.is_empty() || name.ends_with(".json") { format!("_{name}_") } else { name };
    let short = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    match short.len() == name.len() && taken.insert(name.clone()) {
        true => name,
        false => format!("{short}-{:x}", hash::of_name(label.as_bytes())),
    }
}

impl Writer<'_> {
    fn add(&mut self, event: &Event) -> Result<()> {
        if event.step == Step::End {
            for series in self.series.values_mut() {
                series
                    .visitors
                    .remove(&event.thread)
                    .into_iter()
                    .for_each(|it| remove_one(&mut series.waiting, it.last.unwrap_or(0)));
            }
        }
        let (Step::Enter { region, .. } | Step::Leave(region)) = event.step else { return Ok(()) };
        let (host, stack) = (self.experiment.member_of(event.thread).host, &mut self.stacks[event.thread]);
        let Some(series) = self.series.get_mut(&region) else { return Ok(()) };
        let Some(visitor) = series.visitors.get_mut(&event.thread) else { return Ok(()) };
        let (inside, booked) = series.hosts.entry(host).or_default();
        let place = |number: u64| number.checked_sub(series.written).map(|it| it as usize);

        let now = self.odometers[host].at(event.time)?;
        let passed = now - std::mem::replace(booked, now);
        if let Some(earliest) = inside.keys().next().and_then(|&it| series.pending.get_mut(place(it)?)) {
            *earliest.loads.entry(host).or_default() += passed;
        }
        if let Step::Enter { is_new, .. } = event.step {
            visitor.depth += 1;
            if visitor.depth > 1 {
                return Ok(());
            }
            let before = visitor.last.unwrap_or(0);
            let number = *visitor.last.insert(before + u64::from(is_new && visitor.last.is_some()));
            remove_one(&mut series.waiting, before);
            *series.waiting.entry(number).or_default() += 1;
            *inside.entry(number).or_default() += 1;
            if place(number) == Some(series.pending.len()) {
                let call_tree = stack.iter().map(|frame| format!(";{}", frame.name)).join("");
                series.pending.push_back(Invocation { call_tree, start: event.time, loads: BTreeMap::new() });
            }
            let Some(outer) = stack.last_mut() else { return Ok(()) };
            let index = outer.children.entry(region).and_modify(|count| *count += 1).or_default();
            let name = if series.is_enumerated {
                format!("{}___{number}_0", series.name)
            } else {
                format!("{}_{index}", series.name)
            };
            stack.push(Frame { name, ..Frame::default() });
            return Ok(());
        }
        visitor.depth = visitor.depth.saturating_sub(1);
        if visitor.depth > 0 {
            return Ok(());
        }
        stack.truncate((stack.len() - 1).max(1));
        remove_one(inside, visitor.last.unwrap_or(0));
        let first_open = series.waiting.keys().next().copied().unwrap_or(u64::MAX);
        series.write_until(first_open, &mut self.files)
    }
}

impl Series {
    fn write_until(&mut self, number: u64, files: &mut Files) -> Result<()> {
        while self.written < number
            && let Some(invocation) = self.pending.pop_front()
        {
            let name = if self.is_enumerated { format!("{}___{}", self.name, self.written) } else { self.name.clone() };
            files.add(&name, &invocation)?;
            self.written += 1;
        }
        Ok(())
    }
}
