//! The slowdown of real programs.

use anyhow::Result;

use super::{Bench, compare, number_after};

pub fn lammps(bench: &Bench) -> Result<()> {
    bench.sh("sed 's/^run.*/run 500\\nshell touch warm\\nrun 1000\\nrun 3000/' /usr/share/lammps/examples/melt/in.melt >in.melt")?;
    let melt = "mpirun.openmpi --oversubscribe -n 2 lmp -in in.melt -log none";
    let trace = format!("{} -f 'LAMMPS_NS::Verlet::*'", bench.trace());
    // The last run's own timer, which starts after the attach.
    let loop_time = |line: &str| {
        let output = bench.sh(line)?;
        number_after(&output[output.rfind("Loop time").unwrap_or(0)..], "Loop time of")
    };
    let attached = format!("rm -f warm; {melt} & until test -e warm; do sleep 0.02; done; {trace} --pid $!");
    for (how, line) in [("launched", format!("{trace} -- {melt}")), ("attached", attached)] {
        compare(&format!("LAMMPS melt, 2 ranks, {how}: traced / untraced"), "s", "about 1.03 at most", 9, || {
            Ok([loop_time(&line)?, loop_time(melt)?])
        })?;
    }
    Ok(())
}
