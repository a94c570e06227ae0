//! TALP's summary for the terminal.

use itertools::Itertools;

use super::Row;
use crate::backends::table::short_name;
use crate::model::duration;

const TITLE: &str = "############### Monitoring Region POP Metrics ################";
const NO_DATA: &str = "###                        No data                        ###";

pub fn summary(name: &str, Row { pop, is_exact }: &Row) -> String {
    let line = |label: &str, value: String| format!("### {label:<42}{value}");
    let ratio = |(label, value): (&str, f64)| line(label, format!("{value:.2}"));
    let mut lines = vec![TITLE.to_owned(), line("Name:", short_name(name) + if *is_exact { "" } else { " ~" })];
    if pop.shares.is_empty() {
        return lines.into_iter().chain([NO_DATA.to_owned()]).join("\n");
    }
    let ratios = pop.efficiencies();
    lines.extend([line("Elapsed Time:", duration(pop.elapsed())), ratio(("Parallel efficiency:", ratios.parallel))]);
    if pop.sum(|share| share.mpi_calls | share.mpi) > 0 {
        let rows = [
            (" - MPI Parallel efficiency:", ratios.mpi_parallel),
            ("    - Communication efficiency:", ratios.communication),
            ("    - Load Balance:", ratios.load_balance),
            ("       - In:", ratios.load_balance_in),
            ("       - Out:", ratios.load_balance_out),
        ];
        lines.extend(rows.map(ratio));
    }
    if pop.sum(|share| share.omp_threads) > 0 {
        let rows = [
            (" - OpenMP Parallel efficiency:", ratios.omp_parallel),
            ("    - Load Balance:", ratios.omp_load_balance),
            ("    - Scheduling efficiency:", ratios.omp_scheduling),
            ("    - Serialization efficiency:", ratios.omp_serialization),
        ];
        lines.extend(rows.map(ratio));
    }
    if let (cycles @ 1.., instructions @ 1..) = (pop.sum(|share| share.cycles), pop.sum(|share| share.instructions)) {
        let gigahertz = cycles as f64 / pop.sum(|share| share.useful).max(1) as f64;
        lines.extend([
            "### Computational metrics:".into(),
            ratio((" - Average useful IPC:", instructions as f64 / cycles as f64)),
            line(" - Average useful frequency:", format!("{gigahertz:.2} GHz")),
            line(" - Number of instructions:", format!("{:.2E}", instructions as f64)),
        ]);
    }
    lines.join("\n")
}
