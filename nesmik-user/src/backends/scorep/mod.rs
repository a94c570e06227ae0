//! `SCOREP`: an experiment directory with an OTF2 trace and a Cube profile.

mod cube;
mod definitions;
mod encoding;
mod events;
mod metrics;

use anyhow::Result;

use super::Output;
use crate::analysis::Experiment;
use crate::apis::mpi::{Action, Signature};
use crate::model::{Flow, Operation, Region, RegionKind};
use crate::progress::warn;

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    let settings = output.settings;
    let folder =
        settings.scorep_directory.as_ref().map_or_else(|| output.folder.clone(), |folder| folder.join(&output.part));
    let output = &Output { folder, ..output.clone() };
    let (wants_trace, profiling) = (settings.scorep_tracing != Some(false), settings.scorep_profiling != Some(false));
    let tracing = wants_trace
        && experiment.has_timeline()
        && (!experiment.threads.is_empty() || experiment.tracks().iter().any(|it| !it.is_empty()));
    if wants_trace && !experiment.has_timeline() {
        warn("SCOREP lacks a timeline, and so writes no trace; record at `--level trace` for one");
    }
    // Without its anchor, the rest of an earlier trace is no trace.
    output.remove("traces.otf2");
    if tracing {
        let mut summary = events::Summary::default();
        output.subfolder("traces", |folder| events::write(experiment, folder).map(|written| summary = written))?;
        definitions::write(experiment, &summary, output)?;
    }
    if profiling {
        cube::write(experiment, output)?
    } else {
        output.remove("profile.cubex")
    }
    output.text("scorep.cfg", &format!("SCOREP_ENABLE_PROFILING={profiling}\nSCOREP_ENABLE_TRACING={tracing}\n"))
}

/// A paradigm or a role, by OTF2's number and by Cube's name.
type Term = (u8, &'static str);

const MPI: Term = (4, "mpi");
const OPENMP: Term = (3, "openmp");
const FUNCTION: Term = (1, "function");

fn paradigm(region: &Region) -> Term {
    match region.kind {
        RegionKind::Function => (2, "compiler"),
        RegionKind::Annotation => (1, "user"),
        RegionKind::Mpi => MPI,
        _ => OPENMP,
    }
}

fn role(region: &Region) -> Term {
    match region.kind {
        RegionKind::Function | RegionKind::Annotation => FUNCTION,
        RegionKind::Parallel => (5, "parallel"),
        RegionKind::Critical => (13, "critical sblock"),
        RegionKind::LockWait => (12, "critical"),
        RegionKind::Barrier => (15, "barrier"),
        RegionKind::ImplicitBarrier => (16, "implicit barrier"),
        RegionKind::Task => (20, "task"),
        RegionKind::TaskCreate | RegionKind::TaskSubmit => (21, "task create"),
        RegionKind::TaskWait => (22, "task wait"),
        RegionKind::Mpi => match Signature::of(&region.label).map(|signature| signature.action) {
            Some(Action::Exchange | Action::Reserve | Action::Claim | Action::Peek) => (28, "point2point"),
            Some(Action::Collective(Operation::Barrier)) => (15, "barrier"),
            Some(Action::Collective(operation)) => match operation.flow() {
                Flow::FromRoot => (23, "one2all"),
                Flow::ToRoot => (24, "all2one"),
                Flow::AllToAll => (25, "all2all"),
                Flow::Other => (26, "other collective"),
            },
            _ if region.label.starts_with("MPI_File_") => (27, "file i/o"),
            _ => FUNCTION,
        },
    }
}

fn file(region: &Region) -> &str {
    let runtime = match paradigm(region) {
        MPI => "MPI",
        OPENMP => "OMP",
        _ => "",
    };
    region.source.as_ref().filter(|_| region.kind != RegionKind::Mpi).map_or(runtime, |source| &source.file)
}

fn process_name(experiment: &Experiment, member: usize) -> String {
    let member = &experiment.members[member];
    member.rank().map_or_else(|| format!("Process {}", member.process.pid), |rank| format!("MPI Rank {rank}"))
}

fn thread_name(experiment: &Experiment, thread: usize) -> String {
    match thread - experiment.member_of(thread).threads.start {
        0 => "Master thread".into(),
        number if experiment.threads[thread].summary.is_worker => format!("OMP thread {number}"),
        number => format!("Pthread thread {number}"),
    }
}
