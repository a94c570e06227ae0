//! `HTML`: one page that needs nothing but itself. This module gathers its data, and the code in `page` draws it.

mod findings;
mod lane;
mod matrix;
mod memory;
mod rare;
mod stacks;
mod timeline;
mod tracks;
mod tree;

use std::io::{BufWriter, Write};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::{Value, json};

use super::figures::Figures;
use super::{Output, profile, talp};
use crate::analysis::Experiment;
use crate::model::{Region, RegionKind};
use crate::progress::warn;

macro_rules! modules {
    ($($name:literal)*) => { [$((concat!("report/", $name), include_str!(concat!("page/", $name, ".js")))),*] };
}

const MODULES: &[(&str, &str)] = &modules!(
    "colours" "data" "dom" "efficiencies" "format" "gestures" "lanes" "main" "matrix" "memory" "messages" "paint"
    "pointer" "regions" "rows" "spread" "stacks" "state" "summary" "timeline" "tracks" "tree"
);

#[derive(Serialize)]
struct Report {
    run: Value,
    /// As in `profile.json`.
    profile: Value,
    /// As in `talp.json`.
    efficiencies: Option<Value>,
    findings: Vec<findings::Finding>,
    regions: Value,
    threads: Value,
    tree: tree::Tree,
    timeline: Option<timeline::Timeline>,
    tracks: Vec<tracks::Series>,
    matrix: matrix::Matrix,
    memory: memory::Memory,
}

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    if !experiment.has_timeline() {
        warn("HTML lacks a timeline, which this recording has not kept; record with `-b HTML` or `--level trace`");
    }
    let report = Report::of(experiment, output.settings.html_detail)?;
    // With an import map the page's modules need no bundler.
    let address = |code| format!("data:text/javascript;base64,{}", BASE64_STANDARD.encode(code));
    let imports: Value = MODULES.iter().map(|&(name, code)| (name, address(code))).collect();
    let page = include_str!("page/report.html")
        .replace("/* style */", include_str!("page/report.css"))
        .replace(r#"{ "imports": {} }"#, &json!({"imports": imports}).to_string());
    let (head, tail) = page.split_once("<!-- data -->").expect("the page has a place for its data");
    output.file("report.html", |file| {
        file.write_all(head.as_bytes())?;
        // In base64, no name can be taken for markup.
        let encoder = EncoderWriter::new(&mut *file, &BASE64_STANDARD);
        let mut packer = BufWriter::new(GzEncoder::new(encoder, Compression::new(4)));
        serde_json::to_writer(&mut packer, &report)?;
        packer.into_inner().map_err(|error| error.into_error())?.finish()?.finish()?;
        Ok(file.write_all(tail.as_bytes())?)
    })
}

impl Report {
    fn of(experiment: &Experiment, detail: usize) -> Result<Self> {
        let tree = experiment.call_tree();
        // A window of time has no totals of useful time.
        let global = Some(talp::global(experiment))
            .filter(|row| !experiment.is_cut && experiment.is_probed() && !row.pop.shares.is_empty());
        let mut counters = tracks::Counters::new(experiment);
        let timeline =
            experiment.has_timeline().then(|| timeline::Timeline::of(experiment, detail, |it| counters.follow(it)));
        let thread = |(index, thread): (usize, &crate::analysis::Thread)| json!({"name": experiment.describe(index), "process": thread.member, "isWorker": thread.summary.is_worker});
        Ok(Self {
            run: json!({
                "program": experiment.program(),
                "started": experiment.local_start().ok().map(|it| it.strftime("%Y-%m-%d %H:%M:%S %Z").to_string()),
                "hosts": experiment.hosts.iter().map(|host| &*host.run.host).collect::<Value>(),
                "ranks": experiment.ranks().len(),
                "world": experiment.larger_world(),
                "isProbed": experiment.is_probed(),
                "windowStart": experiment.is_cut.then_some(experiment.start),
                "end": experiment.timeline_end(),
                "overhead": profile::overhead(experiment),
                "version": env!("CARGO_PKG_VERSION"),
            }),
            profile: profile::head(experiment, &Figures::of(experiment)?),
            efficiencies: global.as_ref().map(|row| row.object(experiment)),
            findings: findings::of(experiment, &tree, global.as_ref().map(|row| &row.pop)),
            regions: experiment.regions.iter().map(|it| json!({"name": it.label, "group": group(it)})).collect(),
            threads: experiment.threads.iter().enumerate().map(thread).collect(),
            tree: tree::Tree::of(experiment, &tree, detail),
            timeline: timeline.transpose()?,
            tracks: [counters.finish(), tracks::of_sockets(experiment)?].concat(),
            matrix: matrix::Matrix::of(experiment),
            memory: memory::Memory::of(experiment)?,
        })
    }
}

/// Each group has its own range of colours.
fn group(region: &Region) -> &'static str {
    match region.kind {
        RegionKind::Mpi if region.is_init() || region.is_finalize() => "setup",
        RegionKind::Mpi => "mpi",
        kind if kind.is_wait() => "wait",
        _ => "work",
    }
}
