//! Control flow that is no plain call and return.

use nix::sys::signal::Signal;

use crate::harness::{GCC, Lab, MPIS, builds, own_paths, traced_paths};

fn check_all_builds(lab: &Lab, name: &str) {
    builds().iter().for_each(|build| lab.check_paths("t_*", &build.program(name)));
}

#[test]
fn core_exceptions_caught_far_up_and_rethrown() {
    check_all_builds(&Lab::new(), "exceptions.cpp");
}

#[test]
fn core_long_jumps_signal_stacks_noreturn_and_seccomp() {
    check_all_builds(&Lab::new(), "jumps.c");
}

#[test]
fn core_fibers() {
    check_all_builds(&Lab::new(), "fibers.c");
}

#[test]
fn threads_that_exit_or_are_cancelled() {
    // No other tracer may leave just as the main thread does.
    check_all_builds(&Lab::alone(), "threads.c");
}

#[test]
fn core_tail_calls_clones_ifuncs_and_recursion() {
    let lab = Lab::new();
    for build in builds() {
        // Without DWARF, which would rightly tell of the inlined head of `t_part` in code that never runs.
        let flags = format!("{} -g0", build.flags).leak();
        lab.check_paths("t_*", &build.with(flags).program("shapes.c"));
    }
}

#[test]
fn only_a_function_that_nothing_else_can_reach_goes_unchecked() {
    let lab = Lab::new();
    for flags in ["-O2", "-O2 -fno-pie -no-pie", "-O2 -Wl,-z,pack-relative-relocs"] {
        let run =
            lab.trace(&format!("--verbose -f 't_*' --level trace -- {}", GCC.with(flags).program("callers.c"))).ok();
        lab.assert_paths(&run);
        let run = run.says("all callers of t_alone are known");
        for name in ["t_in_table", "t_passed", "t_jumped_to"] {
            assert!(run.stderr.contains(&format!("exits of {name}: Callers")), "{flags}: {name} was not hot");
            assert!(!run.stderr.contains(&format!("all callers of {name}")), "{flags}: {name}");
        }
    }
}

#[test]
fn gcc_really_makes_the_clones() {
    let symbols = Lab::new().ok(&format!("nm {}", GCC.program("shapes.c")));
    symbols.prints("t_cold.cold").prints("t_part.part").prints("t_isra.isra").prints("t_constprop.constprop");
}

#[test]
fn static_and_fortified_programs() {
    let lab = Lab::new();
    lab.check_paths("t_*", &GCC.with("-O2 -static").program("exceptions.cpp"));
    lab.check_paths("t_*", &GCC.with("-O2 -static").program("jumps.c"));
    lab.check_paths("t_*", &GCC.with("-O2 -D_FORTIFY_SOURCE=2").program("jumps.c"));
}

#[test]
fn rust_panics() {
    let lab = Lab::new();
    ["-Copt-level=0", "-O"]
        .into_iter()
        .for_each(|flags| lab.check_paths("panics::t_*", &GCC.with(flags).program("panics.rs")));
}

#[test]
fn go_stacks_that_move() {
    Lab::new().check_paths("main.t_*", &GCC.program("goroutines.go"));
}

#[test]
fn calls_past_the_depth_limit_are_counted_and_marked() {
    let lab = Lab::new();
    lab.trace(&format!("-f t_recurse -f t_leaf -- {} 3000 >/dev/null", GCC.program("shapes.c")))
        .ok()
        .says("nested too deep");
    let profile = lab.profile();
    assert_eq!(profile.calls("t_recurse"), 3000);
    assert_eq!(
        (&profile.region("t_recurse")["exact"], &profile.region("t_leaf")["exact"]),
        (&false.into(), &true.into())
    );
}

#[test]
fn core_an_exception_after_the_detach() {
    let lab = Lab::new();
    for build in builds() {
        let job = lab.start_gated(&build.program("late_throw.cpp"), 1);
        let tool = lab.attach(&job, "-f 't_*'");
        lab.open("start");
        lab.wait_at("end", 1);
        tool.signal(Signal::SIGINT).finish().ok();
        lab.open("end");
        job.finish().exits(5);
        lab.profile().assert_calls(&[("t_outer", 1), ("t_inner", 1)]);
    }
}

#[test]
fn an_exception_from_an_mpi_error_handler() {
    let lab = Lab::new();
    for mpi in MPIS {
        let run = lab.trace(&format!("-f 't_*' --level trace -- {} 50", mpi.job(2, "busy.cpp"))).ok();
        let mut traced = traced_paths(&lab.ok("nesmik-trace convert out -b Default").stdout);
        traced.retain(|path, _| path.starts_with("t_"));
        assert_eq!(traced, own_paths(&run.stdout));
        lab.profile().assert_calls(&[("MPI_Allreduce", 100)]).assert_exact(mpi.launcher);
    }
}
