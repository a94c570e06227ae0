//! The time to attach to a running program and leave it again.

use anyhow::Result;

use super::calls::bpftrace_script;
use super::{Bench, compare, number_after};
use crate::{install, root};

/// Builds `idle`, which has groups of functions such as `few_0` to `few_19`.
fn build_idle(bench: &Bench) -> Result<()> {
    let groups = [("five", 5), ("few", 20), ("some", 100), ("many", 1000), ("most", 10_000)].into_iter();
    let functions =
        groups.flat_map(|(name, count)| (0..count).map(move |index| format!("void {name}_{index}(void) {{}}\n")));
    std::fs::write(
        bench.folder.join("idle.c"),
        functions.collect::<String>() + "int pause(void); int main(void) { pause(); }",
    )?;
    bench.sh("gcc idle.c -o idle").map(drop)
}

fn bpftrace(program: &str, functions: &str) -> String {
    format!("bpftrace -e \"{} interval:ms:1 {{ exit(); }}\"", bpftrace_script(program, functions))
}

pub fn run(bench: &Bench) -> Result<()> {
    build_idle(bench)?;
    let job = bench.spawn("./idle")?;
    for (what, theirs, ours, target) in [
        ("Attaching to and leaving 100 functions: bpftrace / ours", "some_*", "some_*", "50 at least"),
        ("The same: bpftrace with 5 functions / ours with 10,000", "five_*", "most_*", "above 1"),
    ] {
        compare(what, "s", target, 5, || {
            let theirs = bench.seconds(&format!("{} -p {}", bpftrace("./idle", theirs), job.0.id()))?;
            Ok([theirs, bench.seconds(&format!("{} -f '{ours}' --duration 1ms --pid {}", bench.trace(), job.0.id()))?])
        })?;
    }
    Ok(())
}

/// From the signal to the exit, as the start-up of either tool is mostly the emulator's time.
pub fn run_in_guest(bench: &Bench) -> Result<()> {
    build_idle(bench)?;
    let idle = bench.folder.join("idle").display().to_string();
    let script = format!(
        r#"set -m; {idle} & job=$!
        leave() {{ until grep -q attached log; do sleep 0.1; done; start=$EPOCHREALTIME; kill -INT $!; wait $!; echo "$1 $(dc -e "$EPOCHREALTIME $start - p")"; rm log; }}
        bpftrace -e '{} interval:ms:100 {{ printf("attached\n"); }}' -p $job >log 2>&1 & leave theirs:
        {} -f 'many_*' --pid $job 2>log & leave ours:
        kill $job"#,
        bpftrace_script(&idle, "few_*"),
        bench.tool,
    );
    std::fs::write(bench.folder.join("script"), script)?;
    let (guest, kernel) = (root().join("tests/guest"), install::kernel_image("6.1"));
    let line =
        format!("{} {} \"$(cat script)\" {idle} {} /usr/bin/bpftrace", guest.display(), kernel.display(), bench.tool);
    compare("On Linux 6.1: bpftrace leaving 20 functions / ours leaving 1,000", "s", "above 1", 1, || {
        let output = bench.sh(&line)?;
        Ok([number_after(&output, "theirs:")?, number_after(&output, "ours:")?])
    })
}
