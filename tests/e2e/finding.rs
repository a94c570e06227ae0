//! Code that comes late, lies elsewhere, or cannot be probed.

use crate::harness::{GCC, Lab, OPEN_MPI, builds};

const TIMELINE: &str = "-f 't_*' -b Default --record-only";

fn family(build: crate::harness::Build, rounds: u32) -> String {
    format!("{} {} {rounds}", build.program("family.c"), GCC.with("-O2 -shared -fPIC").program("plugin.c"))
}

#[test]
fn core_fork_exec_and_dlopen_from_the_first_call() {
    let lab = Lab::new();
    builds().into_iter().step_by(3).for_each(|build| lab.check_paths("t_*", &family(build, 10)));
}

#[test]
fn short_lived_children_of_a_running_program() {
    let lab = Lab::new();
    lab.assert_paths(&lab.trace_attached(&family(GCC, 100), 1, TIMELINE).0);
}

#[test]
fn threads_by_the_thousand_after_the_main_one_has_left() {
    let lab = Lab::alone();
    let line = format!("env THREADS=3000 {}", GCC.program("threads.c"));
    lab.check_paths("t_*", &line);
    lab.assert_paths(&lab.trace_attached(&line, 1, TIMELINE).0);
}

#[test]
fn python_loads_mpi_late() {
    let lab = Lab::new();
    lab.write("job.py", "from mpi4py import MPI\nfor _ in range(25):\n    MPI.COMM_WORLD.Barrier()\n");
    lab.trace(&format!("-- {} 2 /usr/bin/python3 job.py", OPEN_MPI.launcher)).ok();
    lab.profile()
        .assert_calls(&[("MPI_Init_thread", 2), ("MPI_Barrier", 50), ("MPI_Finalize", 2)])
        .assert_exact("Python");
    assert_eq!(lab.profile().ranks(), [0, 1]);
}

#[test]
fn a_reused_pid_is_a_target_only_within_the_family() {
    let lab = Lab::new();
    let (steps, reuse) = (GCC.program("steps.c"), GCC.program("reuse.c"));
    let script = format!("{steps} 1 & wait; echo $! >pid; {reuse} $! {steps} 10; GATED=1 {steps} 100");
    let tool = lab.start_trace(&format!("-f t_step -- bash -ec '{script}'")).attached();
    lab.wait_at("start", 1);
    lab.ok(&format!("{reuse} $(cat pid) {steps} 1000"));
    lab.open("start");
    lab.open("end");
    tool.finish().ok();
    lab.profile().assert_calls(&[("t_step", 111)]).assert_exact("reuse");
    assert_eq!(lab.profile().0["threads"].as_array().unwrap().len(), 3);
}

#[test]
fn stripped_files_with_their_debug_data_elsewhere() {
    let lab = Lab::new();
    let check = |line: &str| {
        lab.trace(&format!("-f 't_*' -- {line} 7")).ok();
        assert_eq!(lab.profile().calls("t_step"), 7, "{line}");
        assert!(lab.profile().region("t_step")["file"].as_str().unwrap().ends_with("steps.c"), "{line}");
    };
    let steps = GCC.with("-O2 -Wl,--build-id=0x0123456789").program("steps.c");
    lab.ok(&format!(
        "objcopy --compress-debug-sections=zlib {steps} compressed
         objcopy --only-keep-debug --compress-debug-sections=zstd {steps} steps.debug
         objcopy --strip-all --remove-section .note.gnu.build-id --add-gnu-debuglink=steps.debug {steps} linked
         objcopy --strip-all {steps} bare
         install -D steps.debug lib/debug/.build-id/01/23456789.debug"
    ));
    check("./compressed");
    check("./linked");
    lab.ok("mkdir -p /usr/lib/debug");
    check("bwrap --dev-bind / / --bind lib/debug /usr/lib/debug ./bare");
    lab.trace("-f 't_*' -- ./bare 7").ok().says("matches no function").says("stripped");
}

#[test]
fn core_deleted_and_rebuilt_binaries_with_spaces_in_their_path() {
    let lab = Lab::new();
    for change in
        ["rm 'my app/a b'".into(), format!("cp --remove-destination {} 'my app/a b'", GCC.program("fibers.c"))]
    {
        lab.ok(&format!("mkdir -p 'my app'; rm -f 'my app/a b'; cp {} 'my app/a b'", GCC.program("steps.c")));
        let job = lab.start_gated("'my app/a b' 20", 1);
        lab.ok(&change.replace("--remove-destination", "-f"));
        lab.assert_paths(&lab.trace_to_end(job, TIMELINE).0);
    }
}

#[test]
fn a_file_that_is_overwritten_between_two_runs_is_read_again() {
    let lab = Lab::new();
    let (first, second) = (GCC.program("steps.c"), GCC.with("-O0").program("steps.c"));
    lab.check_paths("t_*", &format!("bash -ec 'cat {first} >app; chmod +x app; ./app 5; cat {second} >app; ./app 7'"));
}

#[test]
fn targets_and_tracers_in_namespaces() {
    let lab = Lab::new();
    let container = "bwrap --dev-bind / / --unshare-pid --proc /proc --tmpfs /opt";
    let line = format!("{container} --ro-bind {} /opt/app /opt/app 20", GCC.program("steps.c"));
    lab.check_paths("t_*", &line);
    lab.assert_paths(&lab.trace_attached(&line, 1, TIMELINE).0);

    lab.ok("rm -r out");
    lab.assert_paths(&lab.ok(&format!("{container} nesmik-trace -o out {TIMELINE} -- {}", family(GCC, 3))));
    assert!(lab.profile().0["threads"][0]["pid"].as_u64().unwrap() < 100);
}

#[test]
fn inlined_code_is_named() {
    let lab = Lab::new();
    for build in builds().into_iter().filter(|build| build.flags == GCC.flags) {
        let run = lab.trace(&format!("-f 't_*' -- {}", build.program("hidden.c"))).ok();
        run.says("t_gone in hidden is not measured: it is inlined")
            .says("t_partly ~")
            .says("inlined copies go uncounted");
        let profile = lab.profile();
        assert_eq!(
            (&profile.region("t_partly")["exact"], &profile.region("t_plain")["exact"]),
            (&false.into(), &true.into())
        );
        assert_eq!(profile.0["unprobed"][0]["name"], "t_gone");
    }
}

#[test]
fn code_in_anonymous_memory_is_named() {
    let (_, tool) = Lab::new().trace_attached(&format!("{} move", GCC.program("hidden.c")), 1, "-f t_plain");
    tool.says("t_plain in hidden is not measured: its code is copied to anonymous memory");
}
