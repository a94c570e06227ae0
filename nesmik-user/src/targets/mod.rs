//! The processes to measure, as `/proc` shows them.

mod choice;
mod memory;
mod rank;

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
pub use choice::{Criterion, MARK, Targets, job};
pub use memory::{AddressSpace, FileMapping, Memory};
use procfs::process::StatFlags;
pub use rank::{local_ranks, rank};

use crate::model::{Pid, Tid};

fn open(id: u32) -> procfs::ProcResult<procfs::process::Process> {
    procfs::process::Process::new(id as i32)
}

/// Turns what the user typed into a live process. A thread's id stands for its process.
pub fn find(id: u32) -> Result<Pid> {
    let status = status(Tid(id)).with_context(|| {
        format!("there is no process {id}; `pgrep -a mpirun` or `ps -e` shows the ids of what is running")
    })?;
    let pid = Pid(status_number(&status, "Tgid:").unwrap_or(id));
    if live_thread(pid).is_none() {
        bail!("process {id} has already ended");
    }
    Ok(pid)
}

pub fn status(tid: Tid) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(format!("/proc/{tid}/status")).ok()?).into_owned())
}

pub fn is_alive(tid: Tid) -> bool {
    open(tid.0).and_then(|thread| thread.stat()).is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() == 0)
}

/// The CPU of a thread that is running or ready to.
pub fn queued_on(tid: Tid) -> Option<u32> {
    let stat = open(tid.0).and_then(|thread| thread.stat()).ok().filter(|stat| stat.state == 'R')?;
    stat.processor.map(|cpu| cpu as u32)
}

/// The name of the thread that ptraces this one.
pub fn tracer_name(tid: Tid) -> Option<String> {
    Some(open(status_number(&status(tid)?, "TracerPid:")?).and_then(|tracer| tracer.stat()).ok()?.comm)
}

fn status_number(status: &str, label: &str) -> Option<u32> {
    status.lines().find_map(|line| line.strip_prefix(label)?.trim().parse().ok())
}

/// A thread through which the process can be read: the main one, unless that has exited.
pub fn live_thread(pid: Pid) -> Option<Tid> {
    let others =
        || open(pid.0).ok()?.tasks().ok()?.flatten().map(|task| Tid(task.tid as u32)).find(|&tid| is_alive(tid));
    is_alive(pid.main_thread()).then_some(pid.main_thread()).or_else(others)
}

/// `roots` and all that descends from them, parents first, except `strangers` and their descendants.
pub fn family(roots: &[Pid], strangers: &[Pid]) -> Result<Vec<Pid>> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for stat in procfs::process::all_processes()?.flatten().filter_map(|process| process.stat().ok()) {
        let pid = Pid(stat.pid as u32);
        if !roots.contains(&pid) && !strangers.contains(&pid) {
            children.entry(Pid(stat.ppid as u32)).or_default().push(pid);
        }
    }
    let mut family = roots.to_vec();
    let mut next = 0;
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    Ok(family)
}

/// The file name of the program that the thread runs.
pub fn program(tid: Tid) -> String {
    let process = open(tid.0).ok();
    let file_name = |process: &procfs::process::Process| Some(process.exe().ok()?.file_name()?.display().to_string());
    let name = process.and_then(|process| file_name(&process).or_else(|| Some(process.stat().ok()?.comm)));
    name.unwrap_or_default().trim_end_matches(" (deleted)").to_owned()
}

pub fn environment(tid: Tid) -> HashMap<String, String> {
    let variables = open(tid.0).and_then(|process| process.environ()).unwrap_or_default();
    variables.iter().map(|(name, value)| (name.display().to_string(), value.display().to_string())).collect()
}

pub fn cpus(tid: Tid) -> Vec<u32> {
    use rustix::thread::{CpuSet, sched_getaffinity};
    let allowed = sched_getaffinity(rustix::process::Pid::from_raw(tid.0 as i32)).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(|cpu| cpu as u32).collect()
}

/// How many CPUs the node has, whichever of them we may use.
pub fn node_cpus() -> u32 {
    use procfs::CurrentSI;
    procfs::KernelStats::current().map_or(0, |stats| stats.cpu_time.len() as u32)
}

/// What Slurm calls this node, or else its host name.
pub fn node_name() -> String {
    std::env::var("SLURMD_NODENAME")
        .unwrap_or_else(|_| rustix::system::uname().nodename().to_string_lossy().into_owned())
}
