//! The entry points of libgomp, and of LLVM's and Intel's libomp, which has libgomp's too.

use nesmik_common::capture::{Capture, Handle, HandleKind};
use serde::{Deserialize, Serialize};

use crate::model::RegionKind;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Construct {
    /// Starts a team on the function in this argument, and returns when the team has ended.
    Fork(u8),
    /// Makes a task of the function in this argument.
    Spawn(u8),
    /// Hands a task to the runtime, which may run it at once.
    Submit,
    ParallelBody,
    TaskBody,
    Barrier,
    TaskWait,
    /// Waits for a lock.
    Lock,
    EnterCritical,
    LeaveCritical,
}

const ENTRY_POINTS: &[(Construct, &str)] = &[
    (
        Construct::Fork(1),
        "GOMP_parallel GOMP_parallel_sections GOMP_parallel_reductions GOMP_parallel_loop_static GOMP_parallel_loop_dynamic \
         GOMP_parallel_loop_guided GOMP_parallel_loop_runtime GOMP_parallel_loop_nonmonotonic_dynamic \
         GOMP_parallel_loop_nonmonotonic_guided GOMP_parallel_loop_nonmonotonic_runtime \
         GOMP_parallel_loop_maybe_nonmonotonic_runtime",
    ),
    (Construct::Fork(3), "__kmpc_fork_call __kmpc_fork_call_if"),
    (Construct::Spawn(1), "GOMP_task GOMP_taskloop GOMP_taskloop_ull"),
    (Construct::Spawn(6), "__kmpc_omp_task_alloc"),
    (Construct::Submit, "__kmpc_omp_task __kmpc_omp_task_with_deps __kmpc_taskloop __kmpc_taskloop_5"),
    (
        Construct::Barrier,
        "GOMP_barrier GOMP_barrier_cancel GOMP_loop_end GOMP_loop_end_cancel GOMP_sections_end GOMP_sections_end_cancel \
         GOMP_single_copy_start GOMP_single_copy_end __kmpc_barrier __kmpc_cancel_barrier __kmpc_copyprivate \
         __kmpc_reduce __kmpc_end_reduce __kmpc_reduce_nowait",
    ),
    (
        Construct::TaskWait,
        "GOMP_taskwait GOMP_taskwait_depend GOMP_taskgroup_end __kmpc_omp_taskwait __kmpc_omp_wait_deps \
         __kmpc_omp_taskwait_deps_51 __kmpc_end_taskgroup",
    ),
    (
        Construct::Lock,
        "omp_set_lock omp_set_nest_lock omp_set_lock_ omp_set_nest_lock_ GOMP_ordered_start __kmpc_ordered",
    ),
    (
        Construct::EnterCritical,
        "GOMP_critical_start GOMP_critical_name_start __kmpc_critical __kmpc_critical_with_hint",
    ),
    (Construct::LeaveCritical, "GOMP_critical_end GOMP_critical_name_end __kmpc_end_critical"),
];

/// Every runtime defines this.
pub const SIGN: &str = "omp_get_thread_num";

pub fn entry_point(symbol: &str) -> Option<Construct> {
    let has_prefix = ["GOMP_", "__kmpc_", "omp_set_"].iter().any(|prefix| symbol.starts_with(prefix));
    let mut rows = ENTRY_POINTS.iter().filter(|_| has_prefix);
    rows.find(|(_, names)| names.split_whitespace().any(|name| name == symbol)).map(|(construct, _)| *construct)
}

/// For what a compiler has cut out of a function: that function's symbol, which may be empty.
pub fn outlined_from(symbol: &str) -> Option<&str> {
    ["._omp_fn.", "._omp_cpyfn.", ".omp_outlined", ".omp_task_", ".omp.", "..omp_par"]
        .iter()
        .find_map(|mark| Some(symbol.split_once(mark)?.0))
}

impl Construct {
    pub fn capture(self) -> Capture {
        let (Self::Fork(argument) | Self::Spawn(argument)) = self else { return Capture::default() };
        let code = Handle { argument, kind: HandleKind::Code as u8 };
        Capture { arguments: argument, handles: [code, Handle::default(), Handle::default()], ..Capture::default() }
    }

    /// The region that its calls count as, if any. Those of a body have their own.
    pub fn region(self) -> Option<RegionKind> {
        match self {
            Self::Fork(_) | Self::LeaveCritical => None,
            Self::Spawn(_) => Some(RegionKind::TaskCreate),
            Self::Submit => Some(RegionKind::TaskSubmit),
            Self::ParallelBody => Some(RegionKind::Parallel),
            Self::TaskBody => Some(RegionKind::Task),
            Self::Barrier => Some(RegionKind::Barrier),
            Self::TaskWait => Some(RegionKind::TaskWait),
            Self::Lock | Self::EnterCritical => Some(RegionKind::LockWait),
        }
    }
}
