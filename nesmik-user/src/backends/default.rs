//! `Default`: each start and stop on stdout.

use std::io::{self, Write};

use anyhow::Result;

use super::Output;
use crate::analysis::{self, Experiment};
use crate::model::{Nanos, Process, Region, Tid, printable};
use crate::recording::Step;

/// A pipe keeps a write of this size in one piece, so the program's own output cannot land within a line.
const BATCH_BYTES: usize = libc::PIPE_BUF;

#[derive(Default)]
pub struct Printer {
    lines: Vec<u8>,
    /// A reader that has left, like `head`, is no failure.
    is_closed: bool,
}

impl Printer {
    pub fn print(&mut self, time: Nanos, process: &Process, tid: Tid, step: &Step, regions: &[Region]) {
        let (verb, region) = match *step {
            Step::Enter(region) => ("start", region),
            Step::Resume(region) => ("resume", region),
            Step::Leave(region) => ("stop", region),
            _ => return,
        };
        let who =
            process.rank.as_ref().map_or_else(|| format!("pid {}", process.pid), |it| format!("rank {}", it.rank));
        let name = printable(&regions[region.index()].label);
        let line = format!("{}.{:06} {who} tid {tid} {verb} {name}\n", time / 1_000_000_000, time / 1000 % 1_000_000);
        if self.lines.len() + line.len() > BATCH_BYTES {
            self.flush();
        }
        self.lines.extend(line.as_bytes());
    }

    pub fn flush(&mut self) {
        self.is_closed = self.is_closed || io::stdout().write_all(&self.lines).is_err();
        self.lines.clear();
    }
}

pub fn write(experiment: &Experiment, _: &Output) -> Result<()> {
    let mut printer = Printer::default();
    let replayed = experiment.replay(|event| {
        let (process, tid) =
            (&experiment.member_of(event.thread).process, experiment.threads[event.thread].summary.tid);
        let step = match event.step {
            analysis::Step::Enter { region, is_new: true, .. } => Step::Enter(region),
            analysis::Step::Enter { region, .. } => Step::Resume(region),
            analysis::Step::Leave(region) => Step::Leave(region),
            _ => return Ok(()),
        };
        printer.print(event.time, process, tid, &step, &experiment.regions);
        Ok(())
    });
    printer.flush();
    replayed
}
