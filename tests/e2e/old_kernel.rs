//! Other kernels, in emulated machines.

use itertools::Itertools;

use crate::harness::{Finished, GCC, GUEST, Lab, TOOL, checkout, installed, program_cache};

/// A guest has only one CPU, so the tests are shared out among several.
const GUESTS: usize = 2;

fn passed(run: &Finished) -> Vec<String> {
    let names = run.stdout.lines().filter_map(|line| line.trim_end().strip_prefix("test ")?.strip_suffix(" ... ok"));
    names.map(str::to_owned).sorted().collect()
}

/// Those named `core_*`, without `uprobe_multi` or cookies.
#[test]
fn the_main_tests_pass_on_linux_6_1() {
    let lab = Lab::alone();
    let tests = std::env::current_exe().unwrap().display().to_string();
    // This kernel has tracefs too. The run also compiles the programs that the guests need.
    let names = passed(&lab.slow(&format!("NESMIK_WITHOUT_UPROBE_MULTI=true {GUEST}=1 {tests} ::core_")));
    assert!(names.len() >= 10);

    let (guest, sources) = (checkout().join("tests/guest"), checkout().join("tests/programs"));
    let programs = program_cache().with_file_name("guest");
    let files = format!(
        "{tests} {TOOL} {} {} /usr/bin/nice /usr/bin/mpiexec.hydra /usr/bin/hydra_pmi_proxy",
        sources.display(),
        programs.display()
    );
    let run = format!("{GUEST}=1 {tests} --exact");
    // A hold has 50 ms, which the emulator can overrun while its host is busy. So what fails there runs again.
    // Without any name, all would.
    let again = format!(r#"{run} none $(sed -n "s/^test \(.*\) ... FAILED$/\1/p" log)"#);
    let shares = (0..GUESTS).map(|first| names.iter().skip(first).step_by(GUESTS).cloned().collect_vec());
    let start = |share: Vec<String>| {
        let script = format!("set -o pipefail; {TOOL} doctor; {run} {} | tee log || {again}", share.join(" "));
        (lab.start(&format!("{} {} '{script}' {files}", guest.display(), installed("vmlinuz-6.1"))), share)
    };
    for (guest, share) in shares.map(start).collect_vec() {
        let run = guest.finish_slowly().ok().prints("Linux 6.1.").prints("missing, so tracefs is used");
        assert_eq!(passed(&run), share);
    }
}

#[test]
fn threads_that_preempt_each_other_within_a_probe_lose_nothing() {
    let (lab, guest, crowd) = (Lab::alone(), checkout().join("tests/guest"), GCC.program("crowd.c"));
    let script =
        format!("dmesg | grep Preempt; {TOOL} -o out --max-overhead off -f t_\\* -- {crowd}; cat out/profile.json");
    let machine = format!("KERNEL_OPTIONS=preempt=full {} {}", guest.display(), installed("vmlinuz-6.12"));
    let run = lab.slow(&format!("{machine} '{script}' {TOOL} {crowd}")).ok().prints("Dynamic Preempt: full");
    let run = run.prints(r#""calls": 40000,"#).prints(r#""calls": 4000,"#).prints(r#""lost_events": 0,"#);
    assert!(!run.stdout.contains(r#""exact": false"#), "{}", run.stdout);
}
