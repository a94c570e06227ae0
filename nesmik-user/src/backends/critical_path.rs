//! `OTF-CPT`: that tool's report, and after it where the critical path and the waits lie.

use std::cmp::Reverse;

use anyhow::Result;
use itertools::Itertools;

use super::{Output, table};
use crate::analysis::{Experiment, Factors};
use crate::model::{Nanos, RegionId, printable};
use crate::progress::{print, warn};

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    let path = experiment.critical_path()?;
    if path.runtime == 0 {
        warn("OTF-CPT lacks time at `trace` level");
    }
    let [all, mpi, openmp] = path.factors(experiment);
    let report = format!(
        "\n\n--------CritPath Analysis Tool results:--------\n\
         => Number of processes:     {:6}\n\
         => Number of threads:       {:6}\n\
         => Average Computation (in s):   {:6.3}\n\
         => Total runtime (in s):         {:6.3}\n\n\
         ----------------POP metrics----------------\n{}{}{}{}",
        experiment.workers().len(),
        path.useful.len(),
        path.mean_useful() / 1e9,
        path.runtime as f64 / 1e9,
        rows("", "", all),
        rows("  ", "MPI ", mpi),
        rows("  ", "OMP ", openmp),
        "-".repeat(43),
    );
    print(report.trim_start());

    let name = |region: RegionId| printable(&table::marked(experiment.region(region)));
    let call_path = |(path, &time): (&Vec<RegionId>, &Nanos)| (path.iter().copied().map(name).join(" > "), time);
    let by_region =
        path.shares.iter().map(|(&(_, region), &time)| (region.map_or("(outside all regions)".into(), name), time));
    let by_rank = path
        .shares
        .iter()
        .map(|(&(thread, _), &time)| (experiment.describe(experiment.member_of(thread).threads.start), time));
    let all_time = path.runtime.saturating_mul(path.useful.len() as u64);
    let sections = [
        section("Critical path by region", by_region, path.length),
        section("Critical path by rank", by_rank, path.length),
        section("Waiting for a late sender", path.late_senders.iter().map(call_path), all_time),
        section("Waiting at a collective", path.collective_waits.iter().map(call_path), all_time),
    ];
    let doubts = experiment.doubts.iter().map(|doubt| format!("\n~ not exact: {doubt}\n")).join("");
    let length = format!("The critical path takes {:.3} s.", path.length as f64 / 1e9);
    output.text("critical-path.txt", &format!("{report}\n\n{length}\n{}{doubts}", sections.concat()))
}

fn rows(indent: &str, model: &str, Factors { load_balance, serialisation, transfer }: Factors) -> String {
    let rows = [
        ("", "Parallel Efficiency:", load_balance * serialisation * transfer),
        ("  ", "Load Balance:", load_balance),
        ("  ", "Communication Efficiency:", serialisation * transfer),
        ("    ", "Serialisation Efficiency:", serialisation),
        ("    ", "Transfer Efficiency:", transfer),
    ];
    rows.map(|(deeper, label, value)| format!("{:<36}{value:6.3}\n", format!("{indent}{deeper}{model}{label}")))
        .concat()
}

fn section(title: &str, times: impl Iterator<Item = (String, Nanos)>, whole: Nanos) -> String {
    let times =
        times.into_grouping_map().sum().into_iter().sorted_by_key(|(name, time)| (Reverse(*time), name.clone()));
    let rows = times.map(|(name, time)| {
        vec![format!("{:.3}", time as f64 / 1e9), format!("{:.1}%", 100.0 * time as f64 / whole.max(1) as f64), name]
    });
    format!("\n{}\n", table::render(&["Seconds", "Share", title], 2, rows))
}
