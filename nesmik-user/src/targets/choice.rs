//! The ways in which users say what to measure.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{environment, family, open, program, rank};
use crate::model::Pid;

/// Marks the processes of a command that runs on other nodes. Slurm passes on its own variables in any case.
pub const MARK: &str = "SLURM_NESMIK_RUN";
/// They share a job's cgroup, and are no part of it.
const BYSTANDERS: [&str; 2] = ["slurmstepd", env!("CARGO_PKG_NAME")];
/// Of the file systems of version 1 and 2.
const CGROUP_MAGICS: [i64; 2] = [0x27_e0eb, 0x6367_7270];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Targets {
    Running(Vec<Pid>),
    /// The next process that the front end starts.
    Launched,
    /// Those that fit, now and later. Knowing their user spares the others a look at each new program.
    Watched {
        criterion: Criterion,
        user: Option<u32>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Criterion {
    Job(u32),
    /// With this as their [`MARK`].
    Marked(String),
    Cgroup(PathBuf),
    /// Those that a launcher has given a rank, or that have loaded MPI.
    Mpi,
}

/// The job in the text of `/proc/PID/cgroup`.
fn job_in(cgroups: &str) -> Option<u32> {
    cgroups.split(['/', '\n']).find_map(|part| part.strip_prefix("job_")?.parse().ok())
}

/// A process's Slurm job: by its cgroup or, where Slurm makes none or names them otherwise, by its environment.
pub fn job(pid: Pid) -> Option<u32> {
    let cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    job_in(&cgroups).or_else(|| environment(pid.main_thread()).get("SLURM_JOB_ID")?.parse().ok())
}

fn members(cgroup: &Path) -> Vec<Pid> {
    let own = std::fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let below =
        cgroup.read_dir().into_iter().flatten().flatten().filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
    own.lines().filter_map(|line| line.parse().ok().map(Pid)).chain(below.flat_map(|it| members(&it.path()))).collect()
}

impl Criterion {
    /// Takes a cgroup's folder, or its name as `/proc/PID/cgroup` has it.
    pub fn cgroup(path: &Path) -> Result<Self> {
        let name = path.strip_prefix("/").unwrap_or(path);
        let named = ["", "unified", "systemd", "freezer"].map(|root| Path::new("/sys/fs/cgroup").join(root).join(name));
        let found = std::iter::once(path.to_owned()).chain(named).find(|it| is_cgroup(it));
        let found =
            found.with_context(|| format!("{} is no cgroup; name a folder below /sys/fs/cgroup", path.display()))?;
        Ok(Self::Cgroup(found.canonicalize()?))
    }

    pub fn includes(&self, pid: Pid) -> bool {
        let has_mpi = || {
            std::fs::read(format!("/proc/{pid}/maps"))
                .is_ok_and(|maps| memchr::memmem::find(&maps, b"/libmpi").is_some())
        };
        let fits = match self {
            Self::Job(id) => job(pid) == Some(*id),
            Self::Marked(mark) => environment(pid.main_thread()).get(MARK) == Some(mark),
            Self::Cgroup(path) => members(path).contains(&pid),
            Self::Mpi => rank::is_launched(&environment(pid.main_thread())) || has_mpi(),
        };
        fits && !BYSTANDERS.contains(&&*program(pid.main_thread()))
    }

    /// Whether none will fit again.
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Cgroup(path) if !path.exists())
    }
}

fn is_cgroup(path: &Path) -> bool {
    path.is_dir() && rustix::fs::statfs(path).is_ok_and(|system| CGROUP_MAGICS.contains(&system.f_type))
}

impl Targets {
    /// Those that run now, parents first. The tool itself, `front_end` and this process, is never among them.
    pub fn now(&self, front_end: Pid) -> Result<Vec<Pid>> {
        let own = Pid(std::process::id());
        let roots = match self {
            Self::Running(roots) => roots.clone(),
            Self::Launched => Vec::new(),
            Self::Watched { criterion: Criterion::Cgroup(path), .. } => {
                ensure!(is_cgroup(path) || !path.exists(), "{} is no cgroup", path.display());
                members(path)
            }
            Self::Watched { criterion, .. } => procfs::process::all_processes()?
                .flatten()
                .map(|it| Pid(it.pid as u32))
                .filter(|&pid| criterion.includes(pid))
                .collect(),
        };
        let parent = |pid: &Pid| Some(Pid(open(pid.0).ok()?.stat().ok()?.ppid as u32));
        let ancestors: Vec<Pid> =
            std::iter::successors(Some(own), parent).filter(|_| self.criterion().is_some()).collect();
        family(
            &roots.into_iter().filter(|pid| !ancestors.contains(pid) && pid.0 != 0).collect::<Vec<_>>(),
            &[own, front_end],
        )
    }

    pub fn criterion(&self) -> Option<&Criterion> {
        if let Self::Watched { criterion, .. } = self { Some(criterion) } else { None }
    }

    /// Those that the user has named one by one.
    pub fn named(&self) -> &[Pid] {
        if let Self::Running(pids) = self { pids } else { &[] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_known_by_either_kind_of_cgroup() {
        assert_eq!(job_in("5:cpu:/\n4:freezer:/slurm_n1/uid_7/job_812/step_0\n"), Some(812));
        assert_eq!(job_in("3:memory:/slurm/uid_7/job_812\n0::/\n"), Some(812));
        assert_eq!(job_in("0::/system.slice/slurmstepd.scope/job_81/step_batch/user/task_0\n"), Some(81));
        assert_eq!(job_in("0::/user.slice/job_queue.service\n"), None);
    }
}
