use std::fmt;

use serde::{Deserialize, Serialize};

use super::Nanos;

/// A process id in the tracer's PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

/// A thread id in the tracer's PID namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tid(pub u32);

impl Pid {
    pub fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    /// Tells apart the MPI worlds of one run.
    pub world: String,
    pub rank: u32,
    pub size: Option<u32>,
}

/// One program in one process: an exec begins a new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: Pid,
    /// The time of its fork or exec, or 0 if that was before the attach. With `pid`, it names the process for good.
    pub since: Nanos,
    pub program: String,
    /// What its launcher told it, if it has loaded an MPI library.
    pub rank: Option<Rank>,
    /// The CPUs that its main thread may run on.
    pub cpus: Vec<u32>,
    /// The most threads that it has had in OpenMP teams at once.
    pub threads: u32,
    /// Its job, as Slurm numbers it.
    #[serde(default)]
    pub job: Option<u32>,
}
