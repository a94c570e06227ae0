//! The outputs. Each reads nothing but an [`Experiment`].

mod default;
mod output;
mod profile;
mod table;
mod talp;

use std::path::Path;

use anyhow::{Context, Result};
pub use default::Printer;
use itertools::Itertools;
use output::Output;

use crate::analysis::Experiment;
use crate::control::Level;
use crate::model::printable;
use crate::progress::{say, warn};
use crate::recording::Recording;

pub struct Backend {
    /// Its name, then its aliases.
    pub names: &'static [&'static str],
    pub uses: Level,
    /// Whether it reads the timeline, and not just the totals.
    pub reads_timeline: bool,
    write: fn(&Experiment, &Output) -> Result<()>,
}

pub const DEFAULT: &Backend =
    &Backend { names: &["Default"], uses: Level::Annotate, reads_timeline: true, write: default::write };
pub const TALP: &Backend =
    &Backend { names: &["TALP"], uses: Level::Profile, reads_timeline: false, write: talp::write };

const ALL: &[&Backend] = &[DEFAULT, TALP];

impl PartialEq for Backend {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names
    }
}

pub fn find(name: &str) -> Result<&'static Backend, String> {
    let is_named = |backend: &&Backend| backend.names.iter().any(|own| own.eq_ignore_ascii_case(name.trim()));
    let unknown = || format!("unknown back end; the back ends are {}", ALL.iter().flat_map(|it| it.names).join(", "));
    ALL.iter().copied().find(is_named).ok_or_else(unknown)
}

/// Writes the outputs of a run into its folder. One that fails does not keep the others from being written.
pub fn write_all(recordings: &[Recording], folder: &Path, backends: &[&Backend]) -> Result<()> {
    let whole = Experiment::of(recordings, |_| true);
    let worlds = Experiment::worlds(recordings);
    if worlds.iter().flatten().count() <= 1 {
        return write_world(&whole, folder, backends);
    }
    let mut written = profile::write_json(&whole, &Output::new(folder));
    for (world, number) in worlds.iter().zip(1..) {
        let experiment =
            Experiment::of(recordings, |process| process.rank.as_ref().map(|it| &it.world) == world.as_ref());
        let name = if world.is_some() { format!("world-{number}") } else { "no-mpi".into() };
        say(format_args!("{name}: {}", printable(experiment.program())));
        written = written.and(write_world(&experiment, &folder.join(name), backends));
    }
    written
}

fn write_world(experiment: &Experiment, folder: &Path, backends: &[&Backend]) -> Result<()> {
    let output = Output::new(folder);
    let mut written = profile::write(experiment, &output);
    for (index, backend) in backends.iter().enumerate() {
        let name = backend.names[0];
        if backends[..index].contains(backend) {
            continue;
        }
        if backend.reads_timeline && !experiment.has_timeline() {
            warn(format_args!(
                "{name} lacks a timeline, which this recording has not kept; record with `-b {name}` or `--level trace`"
            ));
        }
        written = written.and((backend.write)(experiment, &output).with_context(|| format!("back end {name}")));
    }
    written
}
