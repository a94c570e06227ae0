//! `profile.cubex`: a tar archive of an XML description and, per metric, a matrix of call paths by threads.

use std::fmt::Write as _;
use std::io::{BufWriter, Read, Seek, Write};

use anyhow::Result;
use itertools::Itertools;

use crate::analysis::{CallTree, Experiment, Thread};
use crate::backends::Output;
use crate::model::{Nanos, Region, Volume, printable};
use crate::recording::Tally;

#[derive(Clone, Copy, PartialEq)]
enum Metric {
    Visits,
    Time,
    Shortest,
    Longest,
    Bytes(Volume, &'static str),
    Counter(usize),
}

impl Metric {
    /// Its names, type of data, unit and description.
    fn describe<'a>(self, experiment: &'a Experiment) -> [&'a str; 5] {
        match self {
            Self::Visits => ["Visits", "visits", "UINT64", "occ", "Number of visits"],
            Self::Time => ["Time", "time", "DOUBLE", "sec", "Total CPU allocation time"],
            Self::Shortest => ["Minimum Inclusive Time", "min_time", "MINDOUBLE", "sec", "The shortest visit"],
            Self::Longest => ["Maximum Inclusive Time", "max_time", "MAXDOUBLE", "sec", "The longest visit"],
            Self::Bytes(_, name) => [name, name, "UINT64", "bytes", ""],
            Self::Counter(index) => {
                let counter = &experiment.counters[index];
                [&counter.name, &counter.name, "UINT64", counter.unit.symbol(), &counter.description]
            }
        }
    }

    fn is_inclusive(self) -> bool {
        matches!(self, Self::Time | Self::Counter(_))
    }
}

/// The times of a thread's nodes with all below them, and last that of the root.
fn inclusive_times(thread: &Thread) -> Vec<Nanos> {
    let root = thread.tree.len();
    let mut times: Vec<Nanos> = thread.tree.iter().map(|node| node.exclusive).chain([0]).collect();
    for (index, node) in thread.tree.iter().enumerate().rev() {
        let parent = node.parent.map_or(root, |parent| parent as usize);
        times[parent] = times[parent].saturating_add(times[index]);
    }
    if !thread.summary.is_worker {
        times[root] = times[root].max(thread.summary.end.saturating_sub(thread.summary.begin));
    }
    times
}

/// The same for a counter. A worker's part of its master's path has counts only below it.
fn inclusive_counts(thread: &Thread, counter: usize) -> Vec<u64> {
    let (root, own) = (thread.tree.len(), |counts: &[u64]| counts.get(counter).copied().unwrap_or(0));
    let mut counts = vec![0; root + 1];
    for (index, node) in thread.tree.iter().enumerate().rev() {
        let parent = node.parent.map_or(root, |parent| parent as usize);
        counts[index] = own(&node.counts).max(counts[index]);
        counts[parent] = counts[parent].saturating_add(counts[index]);
    }
    if !thread.summary.is_worker {
        counts[root] = counts[root].max(own(&thread.summary.counts));
    }
    counts
}

/// Cube's order for inclusive values: the root, and then for each node all its children before any of theirs. The
/// root is 0, and a path is its index plus 1.
fn inclusive_order(tree: &CallTree) -> Vec<usize> {
    let children =
        tree.0.iter().zip(1..).map(|(path, id)| (path.parent.map_or(0, |parent| parent + 1), id)).into_group_map();
    std::iter::once(0).chain((0..=tree.0.len()).filter_map(|parent| children.get(&parent)).flatten().copied()).collect()
}

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    let tree = experiment.call_tree();
    let volumes = Volume::ALL.map(|(volume, name)| Metric::Bytes(volume, name));
    let metrics = [Metric::Visits, Metric::Time, Metric::Shortest, Metric::Longest]
        .into_iter()
        .chain(volumes)
        .chain((0..experiment.counters.len()).map(Metric::Counter))
        .collect_vec();
    let counts = (0..experiment.counters.len())
        .map(|counter| experiment.threads.iter().map(|it| inclusive_counts(it, counter)).collect_vec())
        .collect_vec();
    let times: Vec<Vec<Nanos>> = experiment.threads.iter().map(inclusive_times).collect();
    let seconds = |time: Nanos| (time as f64 / 1e9).to_bits();
    let value = |metric, thread: usize, node: Option<u32>| {
        let (own, time) =
            (&experiment.threads[thread], times[thread][node.map_or(times[thread].len() - 1, |it| it as usize)]);
        let (calls, extremes) =
            node.map(|it| &own.tree[it as usize]).map_or((1, Some((time, time))), |it| (it.calls, it.extremes));
        match metric {
            Metric::Visits => calls,
            Metric::Counter(counter) => counts[counter][thread][node.map_or(own.tree.len(), |it| it as usize)],
            Metric::Time => seconds(time),
            Metric::Shortest => seconds(extremes.map_or(0, |(least, _)| least)),
            Metric::Longest => seconds(extremes.map_or(0, |(_, most)| most)),
            Metric::Bytes(volume, _) => {
                node.and_then(|node| own.tallies.get(&Tally::Bytes(volume, node))).copied().unwrap_or(0)
            }
        }
    };
    output.file("profile.cubex", |file| {
        let mut archive = tar::Builder::new(file);
        let mut add = |name: String, size: u64, content: &mut dyn Read| {
            let mut header = tar::Header::new_ustar();
            header.set_size(size);
            header.set_mode(0o644);
            header.set_mtime(experiment.started / 1_000_000_000);
            archive.append_data(&mut header, name, content)
        };
        for (id, &metric) in metrics.iter().enumerate() {
            let order = if metric.is_inclusive() { inclusive_order(&tree) } else { (0..=tree.0.len()).collect() };
            let (mut data, mut positions) = (BufWriter::new(output.scratch()?), Vec::new());
            data.write_all(b"CUBEX.DATA")?;
            for (position, path) in order.into_iter().enumerate() {
                let mut row: Vec<u64> = (0..experiment.threads.len())
                    .map(|thread| if path == 0 { value(metric, thread, None) } else { 0 })
                    .collect();
                let nodes = path.checked_sub(1).into_iter().flat_map(|index| &tree.0[index].nodes);
                nodes.for_each(|&(thread, node)| row[thread] = value(metric, thread, Some(node)));
                // Readers want some data for each metric.
                if position == 0 || row.iter().any(|&value| value != 0) {
                    positions.push(position as u32);
                    data.write_all(bytemuck::cast_slice(&row))?;
                }
            }
            let (size, mut data) = (data.stream_position()?, data.into_inner()?);
            data.rewind()?;
            add(format!("{id}.data"), size, &mut data)?;
            // A mark of the byte order, the version, and that the index is sparse.
            let index = [
                &b"CUBEX.INDEX\x01\0\0\0\0\0\x01"[..],
                &(positions.len() as u32).to_le_bytes(),
                bytemuck::cast_slice(&positions),
            ]
            .concat();
            add(format!("{id}.index"), index.len() as u64, &mut &*index)?;
        }
        let anchor = anchor(experiment, &tree, &metrics)?;
        add("anchor.xml".into(), anchor.len() as u64, &mut anchor.as_bytes())?;
        Ok(archive.finish()?)
    })
}

/// XML has no way to write most control characters.
fn escape(text: &str) -> String {
    let lines = text.split('\n').map(|line| printable(line).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"));
    quick_xml::escape::escape(lines.format("\n").to_string()).into()
}

fn elements<const N: usize>(names: [&str; N], texts: [&str; N]) -> String {
    names.into_iter().zip(texts).map(|(name, text)| format!("<{name}>{}</{name}>\n", escape(text))).join("")
}

fn anchor(experiment: &Experiment, tree: &CallTree, metrics: &[Metric]) -> Result<String> {
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<cube version=\"4.4\">\n");
    writeln!(
        xml,
        "<attr key=\"Creator\" value=\"nesmik-trace {}\"/>\n<doc>\n<mirrors>\n</mirrors>\n</doc>\n<metrics>",
        env!("CARGO_PKG_VERSION")
    )?;
    for (id, &metric) in metrics.iter().enumerate() {
        let ([shown, name, data, unit, description], kind) =
            (metric.describe(experiment), if metric.is_inclusive() { "INCLUSIVE" } else { "EXCLUSIVE" });
        let content = elements(
            ["disp_name", "uniq_name", "dtype", "uom", "url", "descr"],
            [shown, name, data, unit, "", description],
        );
        writeln!(xml, "<metric id=\"{id}\" type=\"{kind}\">\n{content}</metric>")?;
    }

    writeln!(xml, "</metrics>\n<program>")?;
    let used = tree.0.iter().map(|path| path.region).sorted().dedup().collect_vec();
    let root = Region { label: experiment.program().into(), doubts: experiment.doubts.clone(), ..Region::default() };
    for (id, region) in [&root].into_iter().chain(used.iter().map(|&id| experiment.region(id))).enumerate() {
        let (paradigm, role) =
            if id == 0 { ("measurement", "artificial") } else { (super::paradigm(region).1, super::role(region).1) };
        let texts = [
            &*region.label,
            if id == 0 { &region.label } else { &region.name.symbol },
            paradigm,
            role,
            "",
            &region.caveat(),
        ];
        let content = elements(["name", "mangled_name", "paradigm", "role", "url", "descr"], texts);
        let line = region.source.as_ref().map_or(-1, |source| i64::from(source.line));
        writeln!(
            xml,
            "<region id=\"{id}\" mod=\"{}\" begin=\"{line}\" end=\"-1\">\n{content}</region>",
            escape(super::file(region))
        )?;
    }
    writeln!(xml, "<cnode id=\"0\" calleeId=\"0\">")?;
    let mut open = 0;
    for (path, id) in tree.0.iter().zip(1..) {
        xml += &"</cnode>\n".repeat(std::mem::replace(&mut open, path.depth + 1) - path.depth);
        writeln!(xml, "<cnode id=\"{id}\" calleeId=\"{}\">", used.partition_point(|&region| region <= path.region))?;
    }
    xml += &"</cnode>\n".repeat(open + 1);

    writeln!(
        xml,
        "</program>\n<system>\n<systemtreenode Id=\"0\">\n{}",
        elements(["name", "class"], ["Linux", "machine"])
    )?;
    for (index, host) in experiment.hosts.iter().enumerate() {
        write!(
            xml,
            "<systemtreenode Id=\"{}\">\n{}",
            index + 1,
            elements(["name", "class"], [&host.run.host, "node"])
        )?;
        for (id, member) in experiment.members.iter().enumerate().filter(|(_, member)| member.host == index) {
            let describe =
                |name: String, rank: usize, kind| elements(["name", "rank", "type"], [&name, &rank.to_string(), kind]);
            write!(
                xml,
                "<locationgroup Id=\"{id}\">\n{}",
                describe(super::process_name(experiment, id), id, "process")
            )?;
            for (rank, thread) in member.threads.clone().enumerate() {
                writeln!(
                    xml,
                    "<location Id=\"{thread}\">\n{}</location>",
                    describe(super::thread_name(experiment, thread), rank, "thread")
                )?;
            }
            writeln!(xml, "</locationgroup>")?;
        }
        writeln!(xml, "</systemtreenode>")?;
    }
    Ok(xml + "</systemtreenode>\n<topologies>\n</topologies>\n</system>\n</cube>\n")
}
