//! The types and values of a trace, and its `.pcf`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use itertools::Itertools;

use super::ascii;
use super::calls::{self, COLLECTIVE, IO, ONE_SIDED, OTHER, POINT_TO_POINT};
use crate::analysis::Experiment;
use crate::backends::table::marked;
use crate::model::{Region, RegionKind};

pub const APPLICATION: u32 = 40_000_001;
pub const TRACING: u32 = 40_000_012;
pub const TRACING_MODE: u32 = 40_000_018;
pub const PROCESS_ID: u32 = 40_000_036;
pub const IO_BYTES: u32 = 50_000_110;
pub const PROBE_MISSES: u32 = 50_000_300;
pub const TEST_MISSES: u32 = 50_000_304;
pub const ONE_SIDED_BYTES: u32 = 50_001_000;
/// The receive size, the root and the communicator follow.
pub const SEND_SIZE: u32 = 50_100_001;
pub const PARALLEL: u32 = 60_000_001;
const BARRIER: u32 = 60_000_005;
const LOCK: u32 = 60_000_007;
pub const PARALLEL_FUNCTION: u32 = 60_000_018;
pub const USER_FUNCTION: u32 = 60_000_019;
const TASK_WAIT: u32 = 60_000_022;
const TASK_FUNCTION: u32 = 60_000_023;
/// From a function's type to that of its line.
const TO_LINE: u32 = 100;
/// The type of the outermost regions, and the number of depths that have one.
pub const REGION_STACK: u32 = 81_000;
pub const DEPTHS: u32 = 1000;

pub const RUNNING: u8 = 1;
pub const NOT_CREATED: u8 = 2;
const SYNCHRONIZATION: u8 = 5;
pub const FORK_JOIN: u8 = 7;
pub const DISABLED: u8 = 14;

const STATES: [(&str, &str); 18] = [
    ("Idle", "117,195,255"),
    ("Running", "0,0,255"),
    ("Not created", "255,255,255"),
    ("Waiting a message", "255,0,0"),
    ("Blocking Send", "255,0,174"),
    ("Synchronization", "179,0,0"),
    ("Test/Probe", "0,255,0"),
    ("Scheduling and Fork/Join", "255,255,0"),
    ("Wait/WaitAll", "235,0,0"),
    ("Blocked", "0,162,0"),
    ("Immediate Send", "255,0,255"),
    ("Immediate Receive", "100,100,177"),
    ("I/O", "172,174,41"),
    ("Group Communication", "255,144,26"),
    ("Tracing Disabled", "2,255,177"),
    ("Others", "192,224,0"),
    ("Send Receive", "66,66,66"),
    ("Memory transfer", "255,0,96"),
];

type Values = &'static [(u64, &'static str)];

const BEGIN_END: Values = &[(0, "End"), (1, "Begin")];
const OUTSIDE_MPI: Values = &[(0, "Outside MPI")];
const END: Values = &[(0, "End")];

/// Each type's label, and the values that it always has. The order is the file's, on which basicanalysis relies.
const TYPES: &[(u32, &str, Values)] = &[
    (POINT_TO_POINT, "MPI Point-to-point", OUTSIDE_MPI),
    (COLLECTIVE, "MPI Collective Comm", OUTSIDE_MPI),
    (OTHER, "MPI Other", OUTSIDE_MPI),
    (ONE_SIDED, "MPI One-sided", OUTSIDE_MPI),
    (IO, "MPI I/O", OUTSIDE_MPI),
    (IO_BYTES, "MPI-IO size in bytes", &[]),
    (PROBE_MISSES, "MPI_Iprobe misses", &[]),
    (TEST_MISSES, "MPI_Test misses", &[]),
    (ONE_SIDED_BYTES, "MPI One-sided size", &[]),
    (SEND_SIZE, "Send Size in MPI Global OP", &[]),
    (SEND_SIZE + 1, "Recv Size in MPI Global OP", &[]),
    (SEND_SIZE + 2, "Root in MPI Global OP", &[]),
    (SEND_SIZE + 3, "Communicator in MPI Global OP", &[]),
    (APPLICATION, "Application", BEGIN_END),
    (TRACING, "Tracing", &[(0, "Disabled"), (1, "Enabled")]),
    (TRACING_MODE, "Tracing mode:", &[(1, "Detailed"), (2, "CPU Bursts")]),
    (PROCESS_ID, "Process IDentifier", &[]),
    (PARALLEL, "Parallel (OMP)", &[(0, "close"), (3, "REGION (open)")]),
    (BARRIER, "OpenMP barrier", BEGIN_END),
    (LOCK, "OpenMP unnamed-Lock", &[(0, "Unlocked status"), (3, "Lock"), (6, "Locked status")]),
    (TASK_WAIT, "OMP taskwait", BEGIN_END),
    (PARALLEL_FUNCTION, "Executed OpenMP parallel function", END),
    (PARALLEL_FUNCTION + TO_LINE, "Executed OpenMP parallel function line and file", END),
    (TASK_FUNCTION, "Executed OpenMP task function", END),
    (TASK_FUNCTION + TO_LINE, "Executed OpenMP task function line and file", END),
    (USER_FUNCTION, "User function", END),
    (USER_FUNCTION + TO_LINE, "User function line", END),
];

/// How a region shows.
#[derive(Clone, Default)]
pub struct Look {
    /// `None` leaves the thread's state as it is.
    pub state: Option<u8>,
    /// The types that have this value within it, and 0 after it.
    pub types: Vec<u32>,
    pub value: u64,
    pub is_users: bool,
    /// For a poll: the type that counts its failures.
    pub misses: Option<u32>,
}

#[derive(Default)]
pub struct Labels {
    /// By region.
    pub looks: Vec<Look>,
    values: BTreeMap<u32, BTreeMap<u64, String>>,
    /// The types that the trace has.
    pub used: BTreeSet<u32>,
}

impl Labels {
    /// `shared` is the user's regions of all runs that are converted together.
    pub fn of(experiment: &Experiment, shared: &BTreeSet<String>) -> Self {
        let mut labels = Self::default();
        labels.values.insert(USER_FUNCTION, (1..).zip(shared.iter().map(|label| ascii(label))).collect());
        let numbers: BTreeMap<&str, u64> = shared.iter().map(|label| &**label).zip(1..).collect();
        let entered: BTreeSet<_> =
            experiment.threads.iter().flat_map(|thread| &*thread.tree).map(|node| node.region).collect();
        labels.looks = vec![Look::default(); experiment.regions.len()];
        // Values depend on names alone, and not on the order in which the regions were found.
        for id in entered.into_iter().sorted_by_key(|&id| &experiment.region(id).label) {
            labels.looks[id.index()] = labels.look(experiment.region(id), &numbers);
        }
        labels
    }

    fn look(&mut self, region: &Region, numbers: &BTreeMap<&str, u64>) -> Look {
        let plain = |state, kind: Option<u32>, value| Look {
            state: Some(state),
            types: kind.into_iter().collect(),
            value,
            ..Look::default()
        };
        let (kind, state) = match region.kind {
            RegionKind::Mpi => return self.mpi_look(region),
            RegionKind::Function | RegionKind::Annotation => (USER_FUNCTION, None),
            RegionKind::Parallel => (PARALLEL_FUNCTION, Some(RUNNING)),
            RegionKind::Task => (TASK_FUNCTION, Some(RUNNING)),
            RegionKind::Critical => return plain(RUNNING, Some(LOCK), 6),
            RegionKind::LockWait => return plain(SYNCHRONIZATION, Some(LOCK), 3),
            RegionKind::Barrier | RegionKind::ImplicitBarrier => return plain(SYNCHRONIZATION, Some(BARRIER), 1),
            RegionKind::TaskWait => return plain(SYNCHRONIZATION, Some(TASK_WAIT), 1),
            RegionKind::TaskCreate | RegionKind::TaskSubmit => return plain(FORK_JOIN, None, 0),
        };
        let values = self.values.entry(kind).or_default();
        let value = numbers.get(&*region.label).copied().unwrap_or(values.len() as u64 + 1);
        values.insert(value, ascii(&marked(region)));
        let line = region.source.as_ref().map(|source| {
            self.values
                .entry(kind + TO_LINE)
                .or_default()
                .insert(value, ascii(&format!("{} ({})", source.line, source.file)));
            kind + TO_LINE
        });
        Look {
            state,
            types: std::iter::once(kind).chain(line).collect(),
            value,
            is_users: region.kind.is_users(),
            misses: None,
        }
    }

    fn mpi_look(&mut self, region: &Region) -> Look {
        let name = calls::plain_name(&region.label);
        let (kind, state) = calls::type_and_state(name);
        let known = self.values.range(POINT_TO_POINT..=IO).flat_map(|(_, values)| values);
        let next = known.clone().map(|(&value, _)| value).fold(calls::last_value(), u64::max) + 1;
        let value = calls::value(name)
            .or(known.filter(|(_, own)| own.trim_end_matches(" ~") == name).map(|(&value, _)| value).next())
            .unwrap_or(next);
        self.values
            .entry(kind)
            .or_default()
            .insert(value, ascii(&marked(&Region { label: name.into(), ..region.clone() })));
        let misses = if name.contains("probe") { PROBE_MISSES } else { TEST_MISSES };
        Look { state: Some(state), types: vec![kind], value, is_users: false, misses: Some(misses) }
    }

    pub fn pcf(&self) -> String {
        let mut text = String::from(
            "DEFAULT_OPTIONS\n\nLEVEL               THREAD\nUNITS               NANOSEC\nLOOK_BACK           100\nSPEED               1\n\
             FLAG_ICONS          ENABLED\nNUM_OF_STATE_COLORS 1000\nYMAX_SCALE          37\n\n\n\
             DEFAULT_SEMANTIC\n\nTHREAD_FUNC          State As Is\n\n\n",
        );
        let states = |line: fn((&str, &str)) -> String| {
            STATES.into_iter().enumerate().map(|(id, it)| format!("{id}    {}\n", line(it))).join("")
        };
        text += &format!(
            "STATES\n{}\n\nSTATES_COLOR\n{}\n\n",
            states(|it| it.0.into()),
            states(|it| format!("{{{}}}", it.1))
        );
        let mut block = |types: Vec<(u32, String)>, fixed: &[(u64, &str)], named: u32| {
            let values = self.values.get(&named).into_iter().flatten().map(|(&value, label)| (value, &**label));
            let values =
                fixed.iter().copied().chain(values).map(|(value, label)| format!("{value}   {label}\n")).join("");
            // basicanalysis tells the programming models by these spaces.
            let types = types.into_iter().map(|(kind, label)| format!("9   {kind}    {label}\n")).join("");
            let _ = write!(text, "EVENT_TYPE\n{types}{}{values}\n\n", if values.is_empty() { "" } else { "VALUES\n" });
        };
        for &(kind, label, fixed) in TYPES.iter().filter(|(kind, ..)| self.used.contains(kind)) {
            block(vec![(kind, label.into())], fixed, kind);
        }
        let depths: Vec<_> =
            self.depths().map(|kind| (kind, format!("neSmiK regions, level {}", kind - REGION_STACK))).collect();
        if !depths.is_empty() {
            block(depths, END, USER_FUNCTION);
        }
        text
    }

    /// The types of the depths that the trace has.
    pub fn depths(&self) -> impl Iterator<Item = u32> {
        self.used.range(REGION_STACK..REGION_STACK + DEPTHS).copied()
    }
}
