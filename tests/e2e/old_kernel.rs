//! The tests named `core_*`, without `uprobe_multi` or cookies.

use crate::harness::{GUEST, Lab, TOOL, checkout, installed, program_cache};

#[test]
fn the_main_tests_pass_on_linux_6_1() {
    let lab = Lab::alone();
    let tests = std::env::current_exe().unwrap().display().to_string();
    let line = format!("{GUEST}=1 {tests} ::core_ --test-threads 2");
    // This kernel has tracefs too. The run also compiles the programs that the guest needs.
    let passed =
        |run: crate::harness::Finished| run.stdout.lines().filter(|line| line.trim_end().ends_with("... ok")).count();
    let here = passed(lab.slow(&format!("NESMIK_WITHOUT_UPROBE_MULTI=true {line}")));

    let (guest, sources) = (checkout().join("tests/guest"), checkout().join("tests/programs"));
    let programs = program_cache().with_file_name("guest");
    let files = format!(
        "{tests} {TOOL} {} {} /usr/bin/mpiexec.hydra /usr/bin/hydra_pmi_proxy",
        sources.display(),
        programs.display()
    );
    // A hold has 50 ms, which the emulator can overrun while its host is busy. So what fails there runs again, alone.
    let again =
        format!(r#"{GUEST}=1 {tests} --test-threads 1 --exact $(sed -n "s/^test \(.*\) ... FAILED$/\1/p" log)"#);
    let script = format!("set -o pipefail; {TOOL} doctor; {line} | tee log || {again}");
    let run = lab.slow(&format!("{} {} '{script}' {files}", guest.display(), installed("vmlinuz-6.1")));
    assert!(here >= 10);
    assert_eq!(passed(run.prints("Linux 6.1.").prints("missing, so tracefs is used")), here);
}
