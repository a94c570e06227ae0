//! One node's side of a run on many. It reads lines that all nodes get, and writes short ones, which Slurm keeps whole.

use std::io::{Write, stdin, stdout};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::slurm;
use crate::cli::arguments;
use crate::cli::client::Stopper;
use crate::cli::status::Sighting;
use crate::collector::Order;
use crate::targets::{self, Criterion, Targets};

/// The first line. The second has the nodes that are not ready, and is the signal to begin.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub targets: Targets,
    pub output: Option<PathBuf>,
    // As in the recording.
    pub program: String,
    pub id: String,
    pub nodes: String,
}

impl Orders {
    /// Of a node that acts by itself. In a job's prolog, it knows of the others.
    pub fn own(arguments: &arguments::Run) -> Result<Self> {
        let (mut targets, mut id, mut nodes) = (arguments.choice.targets()?, String::new(), String::new());
        let variable = |name| std::env::var(name).ok();
        if let Targets::Watched { criterion: Criterion::Job(job), user } = &mut targets {
            id = format!("job {job}");
            if variable("SLURM_JOB_ID") == Some(job.to_string()) {
                *user = variable("SLURM_JOB_UID").and_then(|it| it.parse().ok());
                nodes = variable("SLURM_NODELIST")
                    .and_then(|list| slurm::host_names(&list).ok())
                    .unwrap_or_default()
                    .join(",");
            }
        }
        let program = crate::cli::run::program(arguments, &targets);
        let targets = if arguments.command.is_empty() { targets } else { Targets::Launched };
        Ok(Self { targets, output: arguments.output.clone(), program, id, nodes })
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Stage {
    Absent,
    Started,
    Ready,
    Measuring,
    Gone,
}

#[derive(Serialize, Deserialize)]
pub enum Word {
    Reached(String, Stage),
    Saw(Sighting),
}

#[derive(Default)]
pub struct Node {
    is_tardy: Arc<AtomicBool>,
}

fn read_line<T: serde::de::DeserializeOwned>() -> Option<T> {
    serde_json::from_str(&stdin().lines().next()?.ok()?).ok()
}

impl Node {
    /// `None` if the run was called off.
    pub fn orders(&self) -> Option<Orders> {
        self.reach(Stage::Started);
        read_line()
    }

    pub fn say(&self, word: &Word) {
        let _ = serde_json::to_string(word).map(|line| stdout().write_all(format!("{line}\n").as_bytes()));
    }

    fn reach(&self, stage: Stage) {
        self.say(&Word::Reached(targets::node_name(), stage));
    }

    /// Has the collector begin on the signal, and stop when the input ends.
    pub fn await_start(&self, collector: Stopper) {
        let is_tardy = self.is_tardy.clone();
        std::thread::spawn(move || {
            if let Some(absent) = read_line::<Vec<String>>() {
                is_tardy.store(absent.contains(&targets::node_name()), Ordering::Relaxed);
                collector.order(&Order::Go);
                stdin().lines().map_while(Result::ok).for_each(drop);
            }
            collector.stop();
        });
        self.reach(Stage::Ready);
    }

    pub fn is_tardy(&self) -> bool {
        self.is_tardy.load(Ordering::Relaxed)
    }

    pub fn say_measuring(&self) {
        self.reach(Stage::Measuring);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.reach(Stage::Gone);
    }
}
