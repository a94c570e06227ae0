//! The cost of one traced call.

use anyhow::{Result, ensure};

use super::{Bench, compare, number_after, show, source};

/// The least that gives calls and time per function.
pub fn bpftrace_script(program: &str, functions: &str) -> String {
    format!(
        "uprobe:{program}:{functions} {{ @start[tid] = nsecs; }} uretprobe:{program}:{functions} {{ @time = sum(nsecs - @start[tid]); }}"
    )
}

fn build(bench: &Bench, flags: &str) -> Result<()> {
    bench.sh(&format!("gcc -O2 {flags} {} -o calls", source("calls.c"))).map(drop)
}

fn cost(bench: &Bench, line: &str) -> Result<f64> {
    number_after(&bench.sh(line)?, "microseconds per call:")
}

fn ours(bench: &Bench, options: &str) -> Result<f64> {
    cost(bench, &format!("{} -f work {options} -- ./calls", bench.trace_all()))
}

/// In microseconds, on an emulated instruction.
pub fn empty_hit(bench: &Bench) -> Result<f64> {
    build(bench, "-fcf-protection=none")?;
    cost(bench, "bpftrace -e 'uprobe:./calls:work {}' -c ./calls")
}

pub fn run(bench: &Bench) -> Result<()> {
    let bpftrace = |script: &str| cost(bench, &format!("bpftrace -e '{script}' -c ./calls"));
    for (what, flags, target) in [
        ("A call built with `-fcf-protection`", "-fcf-protection", "7 at least"),
        ("A call that starts with `push`, of an exported function", "-fcf-protection=none -rdynamic", ""),
        ("A call that starts with `push`", "-fcf-protection=none", "1 at least"),
    ] {
        build(bench, flags)?;
        compare(&format!("{what}: bpftrace / ours"), "µs", target, 11, || {
            Ok([bpftrace(&bpftrace_script("./calls", "work"))?, ours(bench, "")?])
        })?;
    }
    // The least that any tracer without return probes can pay: two hits on emulated instructions, and no work.
    compare("That call: ours / two empty probe hits", "µs", "1.25 at most", 5, || {
        Ok([ours(bench, "")?, 2.0 * empty_hit(bench)?])
    })?;
    compare("That call: ours / uftrace, which cannot attach", "µs", "", 3, || {
        Ok([ours(bench, "")?, cost(bench, "uftrace record -P work ./calls 0.1")?])
    })?;
    let crowd = "for _ in $(seq 63); do ./calls 0 & done; sleep 1; ./calls; kill $(jobs -p)";
    compare("That call: among 64 traced processes / alone", "µs", "1.25 at most", 3, || {
        Ok([cost(bench, &format!("{} -f work -- bash -c '{crowd}'", bench.trace_all()))?, ours(bench, "")?])
    })
}

pub fn counters(bench: &Bench) -> Result<()> {
    build(bench, "-fcf-protection=none")?;
    for counters in ["ru_minflt", "page-faults", "task-clock", "msr/tsc/", "all"] {
        compare(&format!("A call with `--counters {counters}` / without"), "µs", "", 3, || {
            Ok([ours(bench, &format!("--counters {counters}"))?, ours(bench, "")?])
        })?;
    }
    Ok(())
}

/// With a thread that does nothing but hit probes, so that all its time is theirs.
pub fn collector(bench: &Bench) -> Result<()> {
    build(bench, "-fcf-protection=none")?;
    let line = format!(
        "rm -rf out; {} -o out --max-overhead off -f work -- ./calls 3 & sleep 1
        used() {{ awk '{{ sum += $1 }} END {{ print sum / 1e9 }}' /proc/$1/task/*/schedstat; }}
        read -r collector job </proc/$!/task/$!/children || true
        for end in first last; do
            echo \"$end collector: $(used $collector) $end front: $(used $!) $end job: $(used $job)\"; test $end = last || sleep 1.5
        done
        awk '/VmHWM/ {{ sum += $2 }} END {{ print \"peak:\", sum / 1e3 }}' /proc/{{$collector,$!}}/status; wait; grep lost_events out/profile.json | tr , ' '",
        bench.tool
    );
    let outputs = (0..3).map(|_| bench.sh(&line)).collect::<Result<Vec<_>>>()?;
    for output in &outputs {
        ensure!(number_after(output, "lost_events\":")? == 0.0, "events were lost at full rate");
    }
    let used = |output, who| {
        Ok::<_, anyhow::Error>(
            number_after(output, &format!("last {who}:"))? - number_after(output, &format!("first {who}:"))?,
        )
    };
    for (what, who, target) in [("The collector's", "collector", "0.1 at most"), ("The front end's", "front", "")] {
        let pairs = outputs.iter().map(|it| Ok([used(it, who)?, used(it, "job")?])).collect::<Result<Vec<_>>>()?;
        show(&format!("{what} CPU time / the probe time that it serves"), "s", target, &pairs);
    }
    let peaks = outputs.iter().map(|it| Ok([number_after(it, "peak:")?, 150.0])).collect::<Result<Vec<_>>>()?;
    show("The memory of both at that rate, with no event lost / limit", "MB", "1 at most", &peaks);
    Ok(())
}
