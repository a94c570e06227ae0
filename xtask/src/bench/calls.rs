//! The cost of one traced call.

use anyhow::Result;

use super::{Bench, compare, number_after, source};

/// The least that gives calls and time per function.
pub fn bpftrace_script(program: &str, functions: &str) -> String {
    format!(
        "uprobe:{program}:{functions} {{ @start[tid] = nsecs; }} uretprobe:{program}:{functions} {{ @time = sum(nsecs - @start[tid]); }}"
    )
}

pub fn run(bench: &Bench) -> Result<()> {
    let cost = |line: String| number_after(&bench.sh(&line)?, "microseconds per call:");
    for (what, protection, target) in [
        ("a call that starts with `push`", "none", "at least 1"),
        ("a call built with `-fcf-protection`", "full", "at least 7"),
    ] {
        bench.sh(&format!("gcc -O2 -fcf-protection={protection} {} -o calls", source("calls.c")))?;
        compare(&format!("{what}: bpftrace / ours"), "µs", target, 7, || {
            let theirs = cost(format!("bpftrace -e '{}' -c ./calls", bpftrace_script("./calls", "work")))?;
            Ok([theirs, cost(format!("{} -f work -- ./calls", bench.trace()))?])
        })?;
    }
    // The least that any tracer without return probes can pay: two hits on emulated instructions, and no work.
    let empty = "uprobe:./calls:work {}";
    bench.sh(&format!("gcc -O2 -fcf-protection=none {} -o calls", source("calls.c")))?;
    compare("a call: ours / two empty probe hits", "µs", "", 7, || {
        let floor = 2.0 * cost(format!("bpftrace -e '{empty}' -c ./calls"))?;
        Ok([cost(format!("{} -f work -- ./calls", bench.trace()))?, floor])
    })
}
