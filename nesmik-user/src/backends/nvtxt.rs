//! `NSYS`: NVTX ranges as text, which Nsight Systems imports.

use std::io::Write;

use anyhow::Result;

use super::Output;
use crate::analysis::{Experiment, Step};
use crate::model::{RegionKind, printable};

/// The format has no escapes.
fn quoted(name: &str) -> String {
    format!("\"{}\"", printable(name).replace('"', "'"))
}

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    let ranges: Vec<String> = (experiment.regions.iter())
        .map(|region| {
            let color: u32 = match region.kind {
                RegionKind::Function | RegionKind::Annotation => 0xff44_77aa,
                RegionKind::Mpi => 0xffee_6677,
                kind if kind.is_wait() => 0xffcc_bb44,
                _ => 0xff22_8833,
            };
            format!("{color:#010X}, {}", quoted(&super::table::marked(region)))
        })
        .collect();
    output.file("trace.nvtxt", |file| {
        writeln!(file, "SetFileDisplayName, \"neSmiK\"\nTimeBase = ClockMonotonicRaw")?;
        for member in &experiment.members {
            let pid = member.process.pid;
            writeln!(file, "NameProcess, {pid}, {}", quoted(&experiment.describe(member.threads.start)))?;
            for thread in member.threads.clone() {
                writeln!(
                    file,
                    "NameOsThread, {pid}, {}, {}",
                    experiment.threads[thread].summary.tid,
                    quoted(&experiment.describe(thread))
                )?;
            }
        }
        writeln!(file, "@RangePush, Time, ProcessId, ThreadId, Color, Message\n@RangePop, Time, ProcessId, ThreadId")?;
        let ids = (0..experiment.threads.len())
            .map(|it| format!("{}, {}", experiment.member_of(it).process.pid, experiment.threads[it].summary.tid));
        let ids: Vec<String> = ids.collect();
        experiment.replay(|event| {
            let time = experiment.raw_time(event.thread, event.time);
            match event.step {
                Step::Enter { region, .. } => {
                    writeln!(file, "RangePush, {time}, {}, {}", ids[event.thread], ranges[region.index()])?
                }
                Step::Leave(_) => writeln!(file, "RangePop, {time}, {}", ids[event.thread])?,
                _ => {}
            }
            Ok(())
        })
    })
}
