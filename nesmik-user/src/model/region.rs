use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RegionId(pub u32);

impl RegionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RegionKind {
    #[default]
    Function,
    Mpi,
    /// Named by the program itself.
    Annotation,
    /// A thread's part in an OpenMP parallel region, up to the end of its closing barrier.
    Parallel,
    Task,
    Critical,
    Barrier,
    ImplicitBarrier,
    TaskWait,
    TaskCreate,
    TaskSubmit,
    LockWait,
}

impl RegionKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Mpi => "mpi",
            Self::Annotation => "annotation",
            _ => "openmp",
        }
    }

    /// What OpenMP's regions are called, or start with.
    pub fn label(self) -> Option<&'static str> {
        Some(match self {
            Self::Function | Self::Mpi | Self::Annotation => return None,
            Self::Parallel => "!$omp parallel",
            Self::Task => "!$omp task",
            Self::Critical => "!$omp critical",
            Self::Barrier => "!$omp barrier",
            Self::ImplicitBarrier => "!$omp implicit barrier",
            Self::TaskWait => "!$omp taskwait",
            Self::TaskCreate => "!$omp create task",
            Self::TaskSubmit => "!$omp submit task",
            Self::LockWait => "!$omp lock wait",
        })
    }

    /// Whether the user has chosen or named it. The others belong to a runtime, and need the level `profile`.
    pub fn is_users(self) -> bool {
        matches!(self, Self::Function | Self::Annotation)
    }

    /// Whether a thread within it is in OpenMP's runtime, and does no work.
    pub fn is_wait(self) -> bool {
        matches!(
            self,
            Self::Barrier
                | Self::ImplicitBarrier
                | Self::TaskWait
                | Self::TaskCreate
                | Self::TaskSubmit
                | Self::LockWait
        )
    }
}

/// The ways to spell a function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Name {
    /// The source name: `Problem::solve`.
    pub plain: String,
    /// The same with its parameters, in languages that overload: `Problem::solve(int)`.
    pub full: String,
    /// The linker's name.
    pub symbol: String,
    /// Fortran ignores case.
    pub any_case: bool,
}

impl Name {
    /// A name that has one spelling.
    pub fn verbatim(name: &str) -> Self {
        Self { plain: name.into(), full: name.into(), symbol: name.into(), any_case: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub file: String,
    pub line: u32,
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Region {
    /// What every output calls it; unique in a recording.
    pub label: String,
    pub name: Name,
    pub kind: RegionKind,
    /// The file name of the executable or library.
    pub object: String,
    pub source: Option<Source>,
    pub doubts: BTreeSet<Doubt>,
    /// What the hashes of call paths take for it: that of its first label.
    pub hash: u64,
}

impl Region {
    pub fn is_init(&self) -> bool {
        self.kind == RegionKind::Mpi && matches!(&*self.name.plain, "MPI_Init" | "MPI_Init_thread")
    }

    pub fn is_finalize(&self) -> bool {
        self.kind == RegionKind::Mpi && self.name.plain == "MPI_Finalize"
    }

    /// Why its figures are not exact, or nothing.
    pub fn caveat(&self) -> String {
        use itertools::Itertools;
        if self.doubts.is_empty() { String::new() } else { format!("not exact: {}", self.doubts.iter().join("; ")) }
    }
}

/// Why a figure is not exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doubt {
    Inlined,
    PartlyProbed,
    ExitUnseen,
    TooDeep,
    LostEvents,
    LateProbes,
    OpenAtAttach,
    Unfinished,
    PathUncertain,
    Uncounted,
    NodesMissing,
    Throttled,
    Sampled,
    Estimated,
}

impl fmt::Display for Doubt {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Inlined => "inlined copies go uncounted",
            Self::PartlyProbed => "some of its code could not be probed",
            Self::ExitUnseen => "the end of some calls is estimated",
            Self::TooDeep => "some calls were nested too deep to be timed",
            Self::LostEvents => "events were lost",
            Self::LateProbes => "a process ran before its probes were in place",
            Self::OpenAtAttach => "a stack could not be read at the attach, so calls already open may be missing",
            Self::Unfinished => "the recording was cut short",
            Self::NodesMissing => "some nodes are missing, wholly or in part",
            Self::Throttled => "its probes were removed for the budget, so later calls are missing",
            Self::Sampled => "MPI and OpenMP were measured in stretches only",
            Self::Estimated => "MPI and OpenMP were measured in windows, and estimated in between",
            Self::Uncounted => "counters could not be read all the time",
            Self::PathUncertain => "the kernel saw another call path for some calls",
        })
    }
}

/// A selected function that is not measured.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unprobed {
    pub name: String,
    pub object: String,
    pub reason: String,
}
