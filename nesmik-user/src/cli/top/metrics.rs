//! The view in Prometheus's text format.

use itertools::Itertools;

use super::{View, World, mpi_share};
use crate::model::printable;

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", printable(value).replace('\\', "\\\\").replace('"', "\\\""))
}

fn labels(world: &World) -> String {
    let job = world.job.map(|id| id.to_string()).unwrap_or_default();
    [label("slurm_job", &job), label("world", &world.name), label("program", &world.program)].join(",")
}

pub fn render(view: &View) -> String {
    let of_node = |value: Option<f64>| value.map(|value| (String::new(), value)).into_iter().collect_vec();
    let of_worlds =
        |value: fn(&World) -> f64| view.worlds.iter().map(|world| (labels(world), value(world))).collect_vec();
    let ranks = || {
        view.worlds.iter().flat_map(|world| {
            world.ranks.iter().map(move |(rank, state)| (format!("{},rank=\"{rank}\"", labels(world)), state))
        })
    };
    let calls =
        ranks().filter_map(|(labels, state)| Some((format!("{labels},{}", label("call", state.call.as_ref()?)), 1.0)));
    let families = [
        ("jobs", "MPI jobs on this node.", of_node(Some(view.worlds.len() as f64))),
        ("job_ranks", "The job's ranks on this node.", of_worlds(|it| it.ranks.len() as f64)),
        (
            "job_parallel_efficiency_ratio",
            "MPI parallel efficiency of those ranks.",
            of_worlds(|it| it.efficiencies.mpi_parallel),
        ),
        (
            "job_communication_efficiency_ratio",
            "Their communication efficiency.",
            of_worlds(|it| it.efficiencies.communication),
        ),
        ("job_load_balance_ratio", "Their load balance.", of_worlds(|it| it.efficiencies.load_balance)),
        (
            "rank_mpi_ratio",
            "The share of its time that a rank is in MPI.",
            ranks().map(|(labels, state)| (labels, mpi_share(state))).collect(),
        ),
        ("rank_call_info", "The MPI call that a rank is in.", calls.collect()),
        ("memory_bandwidth_bytes_per_second", "Traffic to the node's memory.", of_node(view.bytes_per_second)),
        ("power_watts", "Power of the node's processors and memory.", of_node(view.watts)),
    ];
    let lines = families.into_iter().filter(|(.., samples)| !samples.is_empty()).flat_map(|(name, help, samples)| {
        let sample = move |(labels, value): (String, f64)| {
            if labels.is_empty() {
                format!("nesmik_{name} {value}\n")
            } else {
                format!("nesmik_{name}{{{labels}}} {value}\n")
            }
        };
        std::iter::once(format!("# HELP nesmik_{name} {help}\n# TYPE nesmik_{name} gauge\n"))
            .chain(samples.into_iter().map(sample))
    });
    lines.collect()
}
