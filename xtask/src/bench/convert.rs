//! The back ends, on a million MPI calls and on ten times that. Extrae's `mpi2prv` takes four times as long as
//! `gzip -1` needs for its result, so that is the yardstick.

use anyhow::{Result, ensure};

use super::{Bench, compare, show};
use crate::root;

/// Two ranks make four calls each in a round.
const CALLS_PER_ROUND: u64 = 8;

pub fn run(bench: &Bench) -> Result<()> {
    bench.sh(&format!("mpicc.mpich -O2 {} -o exchange", root().join("tests/programs/exchange.c").display()))?;
    for millions in [1, 10] {
        let calls = millions * 1_000_000;
        // The job has every CPU, so it pauses for the tracer to keep up.
        bench.sh(&format!(
            "{} --level trace --record-only -- mpiexec.hydra -n 2 ./exchange {} 8000",
            bench.trace_all(),
            calls / CALLS_PER_ROUND
        ))?;
        let bytes = bench.sh("cat out/recording/* | wc -c")?.trim().parse::<f64>()? / calls as f64;
        show(
            &format!("The recording of {millions} million MPI calls, per call: ours / Extrae's"),
            "bytes",
            "20 bytes at most",
            &[[bytes, 224.0]],
        );
        let convert = |backend| format!("{} convert out -b {backend}", bench.tool);
        bench.sh(&convert("Paraver"))?;
        ensure!(bench.json("out/profile.json")?["lost_events"] == 0, "events were lost");
        for (backend, output) in [("Paraver", "trace.prv"), ("OTF2", "traces")] {
            let (_, peak) = bench.seconds_and_megabytes(&convert(backend))?;
            let what = format!("{backend}, {millions} million calls, in {peak:.0} MB: ours / `gzip -1` of the `.prv`");
            compare(&what, "s", "0.4 at most", 3, || {
                // The disk has nothing left to do, and no earlier output to free.
                bench.sh(&format!("rm -r out/{output}; sync"))?;
                let ours = bench.seconds(&convert(backend))?;
                bench.sh("cat out/trace.prv >/dev/null")?;
                Ok([ours, bench.seconds("gzip -1 <out/trace.prv >/dev/null")?])
            })?;
        }
    }
    Ok(())
}
