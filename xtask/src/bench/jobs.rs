//! The slowdown of real programs, under the default budget.

use anyhow::{Context, Result, ensure};

use super::{Bench, compare, number_after, show, source};

const MPIRUN: &str = "mpirun.openmpi --oversubscribe -n 2";
/// Runs of the same job differ by as much as we cost.
const ROUNDS: usize = 9;
const VERLET: &str = "-f 'LAMMPS_NS::Verlet::*'";

/// Returns the line that runs it. The steps that are timed follow others, in which a tool can come or go.
fn melt(bench: &Bench, before: u32, timed: u32) -> Result<String> {
    let runs = format!("run 500\\nshell touch warm\\nrun {before}\\nrun {timed}");
    bench.sh(&format!("sed 's/^run.*/{runs}/' /usr/share/lammps/examples/melt/in.melt >in.melt"))?;
    Ok(format!("{MPIRUN} lmp -in in.melt -log none"))
}

/// By the last run's own timer.
fn loop_time(bench: &Bench, line: &str) -> Result<f64> {
    let output = bench.sh(line)?;
    number_after(&output[output.rfind("Loop time").unwrap_or(0)..], "Loop time of")
}

/// From its launch to its end.
fn lifetime(bench: &Bench, tool: &str, job: &str) -> Result<f64> {
    number_after(&bench.sh(&format!("{tool} /usr/bin/time -o /dev/stdout -f 'lifetime: %e' {job}"))?, "lifetime:")
}

pub fn lammps(bench: &Bench) -> Result<()> {
    let (melt, trace) = (melt(bench, 3000, 3000)?, bench.trace());
    let attach = |options| {
        format!(
            "rm -f warm; {melt} & until test -e warm; do sleep 0.02; done; {trace} {VERLET} {options} --pid $!; wait"
        )
    };
    std::fs::write(bench.folder.join("control"), "!off()\n!profile(\"LAMMPS_NS::Verlet::run\" \"1\")")?;
    for (how, line, target) in [
        ("launched", format!("{trace} {VERLET} -- {melt}"), "1.03 at most"),
        ("attached", attach(""), "1.03 at most"),
        ("after a detach", attach("--duration 100ms"), "1"),
        ("after its last range", format!("{trace} -c control -- {melt}"), "1"),
    ] {
        compare(&format!("LAMMPS `melt`, 2 ranks, {how}: traced / untraced"), "s", target, ROUNDS, || {
            let times = [loop_time(bench, &line)?, loop_time(bench, &melt)?];
            let profile = bench.json("out/profile.json")?;
            ensure!(
                profile["coverage"] == 1.0 && profile["too_hot"].as_array().is_some_and(Vec::is_empty),
                "the counts are not exact"
            );
            Ok(times)
        })?;
    }
    // The rings hold what the job writes meanwhile.
    let aside = format!(
        "rm -f warm; {melt} & job=$!; until test -e warm; do sleep 0.02; done; {trace} {VERLET} --pid $job & sleep 1
        read -r collector </proc/$!/task/$!/children || true
        kill -STOP $! $collector; wait $job; kill -CONT $! $collector; wait"
    );
    compare("The same, attached, with our two processes stopped as if they had a spare CPU", "s", "", ROUNDS, || {
        Ok([loop_time(bench, &aside)?, loop_time(bench, &melt)?])
    })?;
    // Through a copy of the library, so that no other process meets the probes.
    bench.sh("mkdir -p copy; cp /usr/lib/x86_64-linux-gnu/libmpi.so.40 copy")?;
    let probes = ["Send", "Irecv", "Wait"]
        .map(|call| format!("uprobe:copy/libmpi.so.40:PMPI_{call}, uretprobe:copy/libmpi.so.40:PMPI_{call} {{}}"));
    let floor = format!("LD_LIBRARY_PATH=$PWD/copy bpftrace -e '{}' -c '/usr/bin/env {melt}'", probes.join(" "));
    compare("The same with empty probes on its three hot MPI calls, by bpftrace / untraced", "s", "", ROUNDS, || {
        Ok([loop_time(bench, &floor)?, loop_time(bench, &melt)?])
    })
}

pub fn whole_library(bench: &Bench) -> Result<()> {
    let sample = loop_time(bench, &melt(bench, 0, 2000)?)?;
    let melt = melt(bench, 0, (2000.0 * 30.0 / sample) as u32)?;
    compare(
        "The same for 30 s, with all of liblammps selected, start to end: traced / untraced",
        "s",
        "1.07 at most",
        3,
        || {
            Ok([
                lifetime(bench, &format!("{} -f '*@liblammps' --", bench.trace()), &melt)?,
                lifetime(bench, "", &melt)?,
            ])
        },
    )
}

pub fn hpcc(bench: &Bench) -> Result<()> {
    bench.sh(
        "sed -E 's/^1000( +Ns)/5750\\1/; s/^2( +Ps)/1\\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt",
    )?;
    bench.sh(&format!("gcc -O2 -shared -fPIC {} -o inside.so", source("inside.c")))?;
    let (job, mut efficiencies) = (format!("{MPIRUN} hpcc"), Vec::new());
    compare("`hpcc`, 2 ranks, start to end: traced / untraced", "s", "1.07 at most", 3, || {
        let times = [lifetime(bench, &format!("{} --", bench.trace()), &job)?, lifetime(bench, "", &job)?];
        efficiencies.push(
            bench.json("out/talp.json")?["Application"]["Global"]["parallelEfficiency"]
                .as_f64()
                .context("no efficiency")?,
        );
        Ok(times)
    })?;
    let output = bench.sh(&format!("{MPIRUN} -x LD_PRELOAD=$PWD/inside.so hpcc"))?;
    let inside = output.lines().filter_map(|line| number_after(line, "useful:").ok()).sum::<f64>() / 2.0;
    let pairs: Vec<_> = efficiencies.into_iter().map(|ours| [ours, inside]).collect();
    show("Its parallel efficiency: ours / timed within the process", "", "within 0.05", &pairs);
    Ok(())
}
