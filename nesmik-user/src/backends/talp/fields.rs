//! TALP's keys, in its order. The JSON and the CSV tables share them.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::analysis::{Experiment, Pop, Share};
use crate::model::number_list;

pub type Fields = Vec<(&'static str, Value)>;

type Summed = (&'static str, fn(&Share) -> u64);

const COUNTERS: &[Summed] =
    &[("cycles", |it| it.cycles), ("instructions", |it| it.instructions), ("numMeasurements", |it| it.visits)];
const CALLS: &[Summed] = &[
    ("numMpiCalls", |it| it.mpi_calls),
    ("numOmpParallels", |it| it.parallels),
    ("numOmpTasks", |it| it.tasks),
    ("numGpuRuntimeCalls", |_| 0),
];
const TIMES: &[Summed] = &[
    ("usefulTime", |it| it.useful),
    ("mpiTime", |it| it.mpi),
    ("mpiWorkerIdleTime", |it| it.worker_idle),
    ("ompLoadImbalanceTime", |it| it.imbalance),
    ("ompSchedulingTime", |it| it.scheduling),
    ("ompSerializationTime", |it| it.serialization),
    ("gpuRuntimeTime", |_| 0),
];
const GPU_TIMES: [&str; 5] =
    ["gpuUsefulTime", "gpuCommunicationTime", "gpuInactiveTime", "maxGpuUsefulTime", "maxGpuActiveTime"];
const GPU_RATIOS: [&str; 4] =
    ["gpuParallelEfficiency", "gpuLoadBalance", "gpuCommunicationEfficiency", "gpuOrchestrationEfficiency"];

pub fn of_region(experiment: &Experiment, pop: &Pop) -> Fields {
    let sums = |table: &[Summed]| table.iter().map(|&(key, field)| (key, json!(pop.sum(field)))).collect::<Fields>();
    let allowed_cpus = pop.sum(|share| experiment.members[share.member].process.cpus.len() as u64);
    let ratios = pop.efficiencies();
    let unused = if pop.sum(|share| share.useful) > 0 { 1.0 } else { 0.0 };
    let ratios = [
        ("parallelEfficiency", ratios.parallel),
        ("mpiParallelEfficiency", ratios.mpi_parallel),
        ("mpiCommunicationEfficiency", ratios.communication),
        ("mpiLoadBalance", ratios.load_balance),
        ("mpiLoadBalanceIn", ratios.load_balance_in),
        ("mpiLoadBalanceOut", ratios.load_balance_out),
        ("ompParallelEfficiency", ratios.omp_parallel),
        ("ompLoadBalance", ratios.omp_load_balance),
        ("ompSchedulingEfficiency", ratios.omp_scheduling),
        ("ompSerializationEfficiency", ratios.omp_serialization),
        ("deviceOffloadEfficiency", unused),
    ];
    [
        vec![
            ("numCpus", json!(pop.sum(|share| share.cpus))),
            ("numOmpThreads", json!(pop.sum(|share| share.omp_threads))),
            ("numMpiRanks", json!(experiment.ranks().len())),
            ("numNodes", json!(pop.shares.iter().map(|share| share.host).unique().count())),
            ("avgCpus", json!(allowed_cpus as f64)),
            ("numGpus", json!(0)),
        ],
        sums(COUNTERS),
        sums(CALLS),
        vec![("elapsedTime", json!(pop.elapsed()))],
        sums(TIMES),
        vec![
            ("minMpiNormdProc", json!(pop.least_mpi_of_rank() as u64)),
            ("minMpiNormdNode", json!(pop.least_mpi_of_node() as u64)),
        ],
        GPU_TIMES.map(|key| (key, json!(0))).into(),
        ratios.map(|(key, ratio)| (key, json!((ratio * 100.0).round() / 100.0))).into(),
        GPU_RATIOS.map(|key| (key, json!(0.0))).into(),
    ]
    .concat()
}

pub fn of_process(experiment: &Experiment, share: &Share) -> Fields {
    let values = |table: &[Summed]| table.iter().map(|&(key, field)| (key, json!(field(share)))).collect::<Fields>();
    let member = &experiment.members[share.member];
    [
        vec![
            ("rank", json!(member.rank().unwrap_or(0))),
            ("pid", json!(member.process.pid)),
            ("nodeId", json!(share.host)),
            ("hostname", json!(experiment.host_name(member))),
            ("cpuset", json!(number_list(member.process.cpus.iter().copied()))),
            ("numCpus", json!(share.cpus)),
            ("numOmpThreads", json!(share.omp_threads)),
            ("numGpus", json!(0)),
        ],
        values(COUNTERS),
        vec![("numResets", json!(0))],
        values(CALLS),
        vec![("elapsedTime", json!(share.elapsed))],
        values(TIMES),
        GPU_TIMES[..2].iter().map(|&key| (key, json!(0))).collect(),
    ]
    .concat()
}

/// The process table spells some keys differently.
pub fn column(key: &'static str) -> &'static str {
    ["Rank", "PID", "NodeId", "Hostname", "CpuSet"].into_iter().find(|it| it.eq_ignore_ascii_case(key)).unwrap_or(key)
}
