//! What every run gives: `profile.json`, and the top regions on the terminal.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::figures::Figures;
use super::output::List;
use super::{Output, table};
use crate::analysis::{Experiment, Totals};
use crate::model::{Region, RegionId, Volume, duration, printable};
use crate::progress::{print, warn};
use crate::recording::{Clock, Tally};

const SCHEMA: u32 = 1;
const TOP_REGIONS: usize = 20;
const NAMED: usize = 5;

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    let figures = Figures::of(experiment)?;
    show(experiment, &figures);
    write_figures(experiment, &figures, output)
}

pub fn write_json(experiment: &Experiment, output: &Output) -> Result<()> {
    write_figures(experiment, &Figures::of(experiment)?, output)
}

/// The dearest first.
fn regions<'a>(experiment: &'a Experiment) -> Vec<(RegionId, &'a Region, Totals)> {
    let regions = experiment.flat().into_iter().map(|(id, totals)| (id, experiment.region(id), totals));
    regions.sorted_by_key(|(_, region, totals)| (Reverse(totals.exclusive), &region.label)).collect()
}

#[derive(Serialize)]
struct Profile<T, P> {
    #[serde(flatten)]
    head: Value,
    threads: T,
    peers: P,
}

fn write_figures(experiment: &Experiment, figures: &Figures, output: &Output) -> Result<()> {
    let threads = || {
        experiment.threads.iter().map(|thread| {
            let member = &experiment.members[thread.member];
            json!({
                "host": experiment.host_name(member),
                "pid": member.process.pid,
                "tid": thread.summary.tid,
                "rank": member.rank(),
                "program": member.process.program,
            "job": member.process.job,
                "probe_ns": thread.summary.probe_time,
                "counters": figures.named(&thread.summary.counts),
            })
        })
    };
    let head = head(experiment, figures);
    output.json("profile.json", &Profile { head, threads: List(threads), peers: List(|| peers(experiment)) })
}

/// All of `profile.json` but what grows with the ranks.
pub fn head(experiment: &Experiment, figures: &Figures) -> Value {
    let bytes = bytes(experiment);
    let regions = regions(experiment).into_iter().map(|(id, region, totals)| {
        json!({
            "name": region.label,
            "calls": totals.calls,
            "inclusive_ns": totals.inclusive[Clock::Wall],
            "exclusive_ns": totals.exclusive,
            "exact": region.doubts.is_empty(),
            "doubts": region.doubts.iter().map(ToString::to_string).collect::<Value>(),
            "counters": figures.counters(id),
            "node": figures.node(Some(id)),
            "bytes": bytes.get(&region.label),
            "kind": region.kind.name(),
            "symbol": region.name.symbol,
            "object": region.object,
            "file": region.source.as_ref().map(|source| &source.file),
            "line": region.source.as_ref().map(|source| source.line),
        })
    });
    let count = |tally| experiment.tally(|it| *it == tally);
    json!({
        "schema": SCHEMA,
        "lost_events": experiment.lost_events,
        "duration_ns": experiment.duration,
        "doubts": experiment.doubts.iter().map(ToString::to_string).collect::<Value>(),
        "coverage": experiment.coverage(),
        "tracer_cpu_share": experiment.tracer_share(),
        "too_hot": experiment.too_hot(),
        "timeline_cut_ns": experiment.timeline_cut,
        "messages": {
            "sent": experiment.tally(|it| matches!(it, Tally::MessagesTo(_))),
            "matched": count(Tally::Matched),
            "unmatched_sends": count(Tally::UnmatchedSend),
            "unmatched_receives": count(Tally::UnmatchedReceive),
            "matched_collective_calls": count(Tally::MatchedCollective),
            "unmatched_collective_calls": count(Tally::UnmatchedCollective),
            "unknown_calls": count(Tally::UnknownCall),
        },
        "counters": figures.definitions(),
        "node": figures.node(None),
        "absent_nodes": experiment.absences.iter().map(|(host, how)| json!({"host": host, "how": how})).collect::<Value>(),
        "clocks": experiment.alignment.map(|it| json!({"uncertainty_ns": it.uncertainty, "backward_messages": it.backward})),
        "regions": regions.collect::<Value>(),
        "unprobed": experiment.unprobed,
    })
}

/// By region, with Score-P's names.
fn bytes<'a>(experiment: &'a Experiment) -> BTreeMap<&'a String, BTreeMap<&'static str, u64>> {
    let mut bytes: BTreeMap<_, BTreeMap<_, u64>> = BTreeMap::new();
    for thread in &experiment.threads {
        for (&tally, &amount) in &thread.tallies {
            let Tally::Bytes(volume, node) = tally else { continue };
            let label = &experiment.region(thread.tree[node as usize].region).label;
            let sum = bytes.entry(label).or_default().entry(Volume::ALL[volume as usize].1).or_default();
            *sum = sum.saturating_add(amount);
        }
    }
    bytes
}

fn peers(experiment: &Experiment) -> impl Iterator<Item = Value> + use<> {
    let mut sums: BTreeMap<(Option<u32>, u32), [u64; 2]> = BTreeMap::new();
    for thread in &experiment.threads {
        for (&tally, &amount) in &thread.tallies {
            let (Tally::MessagesTo(peer) | Tally::BytesTo(peer)) = tally else { continue };
            let sum = &mut sums.entry((experiment.members[thread.member].rank(), peer)).or_default()
                [usize::from(tally == Tally::BytesTo(peer))];
            *sum = sum.saturating_add(amount);
        }
    }
    sums.into_iter()
        .map(|((from, to), [messages, bytes])| json!({"from": from, "to": to, "messages": messages, "bytes": bytes}))
}

fn show(experiment: &Experiment, figures: &Figures) {
    let regions = regions(experiment);
    let shown = &regions[..regions.len().min(TOP_REGIONS)];
    let thread_time: f64 =
        experiment.threads.iter().map(|it| it.summary.end.saturating_sub(it.summary.begin) as f64).sum();
    let rows = shown.iter().map(|(id, region, totals)| {
        let times = [
            format!("{:.1}%", 100.0 * totals.exclusive as f64 / thread_time.max(1.0)),
            duration(totals.exclusive),
            duration(totals.inclusive[Clock::Wall]),
            totals.calls.to_string(),
        ];
        let name = table::short_name(&region.label) + if region.doubts.is_empty() { "" } else { " ~" };
        times.into_iter().chain(figures.cells(*id)).chain([name]).collect()
    });
    let titles = figures.titles();
    let titles = ["Share", "Exclusive", "Inclusive", "Calls"]
        .into_iter()
        .chain(titles.iter().map(|it| &**it))
        .chain(["Region"])
        .collect_vec();
    if shown.is_empty() {
        print("\nNo region was measured. MPI calls are found by themselves; functions are selected with -f.");
    } else {
        print(format_args!("\n{}", table::render(&titles, titles.len() - 1, rows)));
    }
    if regions.len() > shown.len() {
        print(format_args!(" ... and {} more in profile.json", regions.len() - shown.len()));
    }
    for doubt in shown.iter().flat_map(|(_, region, _)| &region.doubts).chain(&experiment.doubts).sorted().dedup() {
        print(format_args!(" ~ not exact: {doubt}"));
    }
    figures.notes().into_iter().for_each(|note| print(format_args!(" {note}")));
    if let Some(most) = overhead(experiment) {
        let tracer = experiment.tracer_share().map(|share| format!(", and the tracer {:.1}% of a CPU", 100.0 * share));
        print(format_args!(
            " Measuring took at most {:.1}% of a thread's time{}.",
            100.0 * most,
            tracer.unwrap_or_default()
        ));
    }
    if experiment.coverage() < 1.0 {
        print(format_args!(
            " To keep within --max-overhead, MPI and OpenMP were measured {:.1}% of the time.",
            100.0 * experiment.coverage()
        ));
    }
    if let too_hot @ [_, ..] = &*experiment.too_hot() {
        let options =
            too_hot.iter().take(NAMED).map(|name| format!("-x '{}'", printable(name).replace('\'', "'\\''"))).join(" ");
        let more = too_hot
            .len()
            .checked_sub(NAMED)
            .filter(|&more| more > 0)
            .map(|more| format!(", and {more} more in profile.json"));
        print(format_args!(" To leave out what was too hot: {options}{}", more.unwrap_or_default()));
    }
    let [sends, receives] =
        [Tally::UnmatchedSend, Tally::UnmatchedReceive].map(|tally| experiment.tally(|it| *it == tally));
    if sends > 0 || receives > 0 {
        let matched = experiment.tally(|it| *it == Tally::Matched);
        print(format_args!(" Messages: {matched} matched; {sends} sends and {receives} receives are not."));
    }
    match experiment.alignment.map(|alignment| alignment.uncertainty) {
        Some(Some(time)) => print(format_args!(
            " The clocks of the {} nodes agree to within {}.",
            experiment.hosts.len(),
            duration(time)
        )),
        Some(None) => {
            print(format_args!(" The {} nodes are aligned as well as their wall clocks are.", experiment.hosts.len()))
        }
        None => {}
    }
    print("");
    warn_of_gaps(experiment);
}

/// The greatest share of a thread's time that measuring has taken.
pub fn overhead(experiment: &Experiment) -> Option<f64> {
    let share = |it: &crate::recording::ThreadSummary| {
        it.probe_time as f64 / it.end.saturating_sub(it.begin).max(experiment.duration / 10).max(1) as f64
    };
    experiment
        .threads
        .iter()
        .map(|thread| share(&thread.summary))
        .reduce(f64::max)
        .or(Some(0.0))
        .filter(|_| experiment.is_probed())
}

fn warn_of_gaps(experiment: &Experiment) {
    if !experiment.absences.is_empty() {
        let named = experiment.absences.iter().take(NAMED).map(|(host, how)| format!("{host} {how}"));
        let more = experiment
            .absences
            .len()
            .checked_sub(NAMED)
            .filter(|&more| more > 0)
            .map(|more| format!("profile.json names {more} more"));
        warn(format_args!("the results are partial: {}", named.chain(more).join("; ")));
    }
    if let Some(count @ 1..) = experiment.alignment.map(|alignment| alignment.backward) {
        warn(format_args!("{count} messages between nodes are left out: the clocks are too unsteady to order them"));
    }
    if experiment.lost_events > 0 {
        warn(format_args!("{} events were lost because they came faster than they were read", experiment.lost_events));
    }
    if let Some(time) = experiment.timeline_cut {
        warn(format_args!(
            "the timeline is cut at {} by --max-size or a full disk; the totals are whole",
            duration(time)
        ));
    }
    for unprobed in experiment.unprobed.iter().take(NAMED) {
        warn(format_args!(
            "{} in {} is not measured: {}",
            table::short_name(&unprobed.name),
            unprobed.object,
            unprobed.reason
        ));
    }
    if let Some(more @ 1..) = experiment.unprobed.len().checked_sub(NAMED) {
        warn(format_args!("{more} more functions are not measured; profile.json names them"));
    }
}
