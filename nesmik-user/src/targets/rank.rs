//! What a launcher tells a rank through its environment.

use std::collections::HashMap;

use super::open;
use crate::model::{Pid, Rank};

struct Launcher {
    rank: &'static str,
    size: &'static str,
    local_size: &'static str,
    world: &'static [&'static str],
}

/// In order of precedence: under `mpirun` in a Slurm job, Slurm's values describe the daemons.
const LAUNCHERS: &[Launcher] = &[
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        world: &["PMIX_NAMESPACE"],
    },
    Launcher { rank: "PALS_RANKID", size: "PMI_SIZE", local_size: "PALS_LOCAL_SIZE", world: &["PALS_APID"] },
    Launcher {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_size: "MPI_LOCALNRANKS",
        world: &["I_MPI_HYDRA_UUID", "PMI_JOBID"],
    },
    Launcher {
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_size: "SLURM_STEP_TASKS_PER_NODE",
        world: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

type Environment = HashMap<String, String>;

/// The number that a variable starts with: Slurm writes `112(x4)`.
fn number(environment: &Environment, name: &str) -> Option<u32> {
    environment.get(name)?.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

fn launcher(environment: &Environment) -> Option<(&'static Launcher, u32)> {
    LAUNCHERS.iter().find_map(|launcher| Some((launcher, number(environment, launcher.rank)?)))
}

pub fn is_launched(environment: &Environment) -> bool {
    launcher(environment).is_some()
}

/// The rank of a process that has loaded MPI. Without a launcher, it is a world of its own.
pub fn rank(pid: Pid, environment: &Environment) -> Rank {
    let Some((launcher, rank)) = launcher(environment) else {
        return Rank { world: format!("process {pid} of {}", super::node_name()), rank: 0, size: Some(1) };
    };
    let names: Vec<&str> = launcher.world.iter().filter_map(|name| environment.get(*name)).map(|it| &**it).collect();
    let world = if names.is_empty() { hydra_world(pid).unwrap_or_default() } else { names.join(".") };
    Rank { world, rank, size: number(environment, launcher.size) }
}

/// How many ranks the launcher starts on this node.
pub fn local_ranks(environment: &Environment) -> Option<u32> {
    LAUNCHERS.iter().find_map(|launcher| number(environment, launcher.local_size))
}

/// MPICH names a world only on the command line of the proxy from which the rank descends.
fn hydra_world(pid: Pid) -> Option<String> {
    let ancestors = std::iter::successors(open(pid.0).ok(), |process| open(process.stat().ok()?.ppid as u32).ok());
    let mut command_lines = ancestors.skip(1).take(64).filter_map(|process| process.cmdline().ok());
    command_lines.find_map(|words| {
        let value = |flag: &str| words.iter().skip_while(|word| *word != flag).nth(1);
        Some(format!("{}.{}", value("--control-port")?, value("--pgid")?))
    })
}
