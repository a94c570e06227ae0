//! The outputs. Each reads nothing but an [`Experiment`].

mod capi;
mod critical_path;
mod default;
mod detection;
mod figures;
mod html;
mod meric;
mod nvtxt;
mod output;
mod paraver;
mod perfetto;
mod profile;
mod scorep;
mod settings;
mod table;
mod talp;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
pub use default::Printer;
use itertools::Itertools;
use output::Output;
pub use output::write_file;
pub use paraver::{MessOptions, add_memory_metrics};
pub use settings::Settings;

use crate::analysis::{Cut, Experiment};
use crate::control::Level;
use crate::mess;
use crate::model::{Process, printable};
use crate::progress::{say, warn};
use crate::recording::Recording;

#[derive(Clone, Copy, PartialEq)]
enum Reads {
    /// Totals that only a whole run has.
    Run,
    Timeline,
    /// The timeline if there is one, and the call trees.
    Either,
}

pub struct Backend {
    /// Its name, then its aliases.
    pub names: &'static [&'static str],
    uses: Level,
    reads: Reads,
    write: fn(&Experiment, &Output) -> Result<()>,
}

const fn backend(
    names: &'static [&'static str],
    uses: Level,
    reads: Reads,
    write: fn(&Experiment, &Output) -> Result<()>,
) -> Backend {
    Backend { names, uses, reads, write }
}

pub const DEFAULT: &Backend = &backend(&["Default"], Level::Annotate, Reads::Timeline, default::write);
pub const TALP: &Backend = &backend(&["TALP"], Level::Profile, Reads::Run, talp::write);
pub const SCOREP: &Backend = &backend(&["SCOREP", "OTF2"], Level::Trace, Reads::Either, scorep::write);

pub const MERIC: &Backend = &backend(&["MERIC"], Level::Profile, Reads::Timeline, meric::write);
const CRITICAL_PATH: &Backend = &backend(&["OTF-CPT"], Level::Trace, Reads::Timeline, critical_path::write);

const ALL: &[&Backend] = &[
    DEFAULT,
    &backend(&["Detection"], Level::Annotate, Reads::Run, detection::write),
    TALP,
    &backend(&["TALP::Tree"], Level::Profile, Reads::Run, talp::write_tree),
    &backend(&["CaPI"], Level::Profile, Reads::Run, capi::write),
    &backend(&["CaPIColl"], Level::Profile, Reads::Run, capi::write_with_collisions),
    CRITICAL_PATH,
    &backend(&["Extrae::TypeStack", "Paraver"], Level::Trace, Reads::Timeline, paraver::write),
    SCOREP,
    &backend(&["NSYS"], Level::Trace, Reads::Timeline, nvtxt::write),
    &backend(&["Perfetto"], Level::Trace, Reads::Timeline, perfetto::write),
    MERIC,
    &backend(&["HTML"], Level::Trace, Reads::Either, html::write),
];

impl PartialEq for Backend {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names
    }
}

impl Backend {
    pub fn uses(&self, settings: &Settings) -> Level {
        if self == SCOREP && settings.scorep_tracing == Some(false) { Level::Profile } else { self.uses }
    }

    /// Whether it is one of TALP's.
    pub fn shows_ipc(&self) -> bool {
        self.reads == Reads::Run && self.uses == Level::Profile
    }

    pub fn needs_timeline(&self) -> bool {
        self.reads == Reads::Timeline
    }
}

pub fn find(name: &str) -> Result<&'static Backend, String> {
    let is_named = |backend: &&Backend| backend.names.iter().any(|own| own.eq_ignore_ascii_case(name.trim()));
    let unknown = || format!("unknown back end; the back ends are {}", ALL.iter().flat_map(|it| it.names).join(", "));
    ALL.iter().copied().find(is_named).ok_or_else(unknown)
}

/// What to write, for any number of runs.
pub struct Conversion<'a> {
    pub backends: &'a [&'a Backend],
    pub settings: &'a Settings,
    pub memory: &'a mess::System,
    pub cut: Cut,
    /// The labels of the regions of all runs, so that their traces can number them alike.
    pub labels: BTreeSet<String>,
}

impl Conversion<'_> {
    /// The labels of the regions that a run has entered, but for MPI's.
    pub fn labels_of(recordings: &[Recording]) -> impl Iterator<Item = String> {
        recordings.iter().flat_map(|recording| {
            let regions =
                recording.tables.threads.values().flat_map(|thread| &*thread.tree).map(|node| node.region).unique();
            regions
                .map(|id| &recording.tables.regions[id.index()])
                .filter(|it| it.kind.is_users())
                .map(|it| it.label.clone())
        })
    }

    /// Writes the outputs of a run. One that fails does not keep the others from being written.
    pub fn write(&self, recordings: &[Recording], folder: &Path) -> Result<()> {
        let experiment = |includes: &dyn Fn(&Process) -> bool| {
            let mut experiment = Experiment::of(recordings, |process| includes(process) && self.cut.includes(process));
            (experiment.memory, experiment.by_channel) = (self.memory.clone(), self.settings.mess_channels);
            experiment.merge().and_then(|()| experiment.cut(&self.cut)).map(|()| experiment)
        };
        let output = |part: &str| Output {
            folder: folder.join(part),
            part: part.into(),
            settings: self.settings,
            labels: &self.labels,
        };
        let whole = experiment(&|_| true)?;
        let worlds: Vec<_> =
            whole.members.iter().map(|member| member.process.rank.as_ref().map(|it| &it.world)).unique().collect();
        if worlds.iter().flatten().count() <= 1 {
            return self.write_world(&whole, &output(""));
        }
        let mut written = profile::write_json(&whole, &output(""));
        for (world, number) in worlds.into_iter().zip(1..) {
            let experiment = experiment(&|process| process.rank.as_ref().map(|it| &it.world) == world)?;
            let name = if world.is_some() { format!("world-{number}") } else { "no-mpi".into() };
            let job = experiment
                .members
                .first()
                .and_then(|it| it.process.job)
                .map(|id| format!(", of job {id}"))
                .unwrap_or_default();
            say(format_args!("{name}: {}{job}", printable(experiment.program())));
            written = written.and(self.write_world(&experiment, &output(&name)));
        }
        written
    }

    fn write_world(&self, experiment: &Experiment, output: &Output) -> Result<()> {
        let mut written = profile::write(experiment, output);
        for backend in self.backends.iter().unique_by(|backend| backend.names) {
            let name = backend.names[0];
            match backend.reads {
                _ if !experiment.is_probed() && (backend.reads == Reads::Run || *backend == CRITICAL_PATH) => warn(
                    format_args!("{name} is not written: it needs regions and MPI calls, and those need privilege"),
                ),
                Reads::Run if experiment.is_cut => {
                    warn(format_args!("{name} is not written for a window of time; OTF-CPT gives its efficiencies"))
                }
                Reads::Timeline if !experiment.has_timeline() => {
                    warn(format_args!(
                        "{name} lacks a timeline, which this recording has not kept; record with `-b {name}` or `--level trace`"
                    ));
                }
                _ => {
                    written =
                        written.and((backend.write)(experiment, output).with_context(|| format!("back end {name}")))
                }
            }
        }
        written
    }
}
