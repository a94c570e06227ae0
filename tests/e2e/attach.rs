//! Coming late, and leaving early.

use nix::sys::signal::Signal;

use crate::harness::{GCC, Lab, MPICH, MPIS, assert_near, builds, has_two_cpus, traced_paths, wait_until};

#[test]
fn core_call_paths_are_those_of_a_launched_run() {
    let lab = Lab::new();
    for build in builds() {
        let line = format!("{} 500", build.program("steps.c"));
        lab.assert_paths(&lab.trace_attached(&line, 1, "-f 't_*' -b Default --record-only").0);
    }
}

#[test]
fn core_no_system_call_fails_because_we_look() {
    let lab = Lab::new();
    let job = lab.start_gated(&GCC.program("blocked.c"), 1);
    lab.ok(&format!("nesmik-trace status --pid {}", job.pid())).prints("in epoll_wait from t_poll").prints("in t_spin");
    lab.trace_to_end(job, "-f 't_*'");
    lab.profile().assert_calls(&[("t_poll", 1), ("t_await_signal", 1), ("t_spin", 1)]).assert_exact("blocked");
}

#[test]
fn a_thread_that_is_hitting_probes_all_the_while() {
    let lab = Lab::new();
    for build in builds() {
        let job = lab.start_stepping(build);
        lab.attach(&job, "-f 't_*' -b Default --record-only --duration 20ms").finish().ok();
        let paths = traced_paths(&lab.ok("nesmik-trace convert out -b Default").stdout);
        assert_eq!(paths.keys().collect::<Vec<_>>(), ["t_run", "t_run t_step", "t_run t_step t_inner"]);
        lab.profile().assert_exact("busy");
    }
}

fn check_hung_job(lab: &Lab, mpi: crate::harness::Mpi) {
    // Three ranks spin.
    let manners = if has_two_cpus() { "" } else { "nice -n 19" };
    let job = lab.start_gated(&format!("{manners} {}", mpi.job(4, "hung.c")), 1);
    let expected = "3 ranks in MPI_Recv from solve < main (ranks 0,2-3)\nrank 1 in usleep from gate < solve < main\n";
    wait_until(expected, || lab.ok(&format!("nesmik-trace status --pid {}", job.pid())).stdout == expected);

    lab.attach(&job, "-f solve --duration 300ms").finish().ok();
    let ranks = &lab.json("out/talp.json")["Process"]["Global"];
    for (rank, idle) in [(0, "usefulTime"), (1, "mpiTime"), (2, "usefulTime"), (3, "usefulTime")] {
        assert_eq!(ranks[rank][idle], 0, "{ranks}");
    }
    assert_near(&lab.json("out/talp.json")["Application"]["Global"]["parallelEfficiency"], 0.25, 0.0);

    // The end of a call that began before us is seen.
    lab.trace_to_end(job, "-f solve --level trace");
    let paths = traced_paths(&lab.ok("nesmik-trace convert out -b Default").stdout);
    assert_eq!([paths["solve MPI_Recv"], paths["solve MPI_Send"], paths["MPI_Finalize"]], [3, 3, 4]);
    lab.profile().assert_exact(mpi.launcher);
}

#[test]
fn core_a_rank_that_sits_in_mpi_is_never_useful() {
    check_hung_job(&Lab::new(), MPICH);
}

#[test]
fn a_rank_that_sits_in_open_mpi_is_never_useful() {
    check_hung_job(&Lab::new(), MPIS[0]);
}

#[test]
fn every_way_of_ending_gives_complete_output() {
    let lab = Lab::new();
    let steps = format!("{} 1000000 1000", GCC.program("steps.c"));
    let check = || {
        lab.profile().assert_calls(&[("t_run", 1)]).assert_exact("ending");
        assert!(lab.json("out/talp.json")["Application"]["t_run"]["elapsedTime"].as_u64() > Some(0));
    };
    let mut job = lab.start_gated(&steps, 1);
    lab.attach(&job, "-f t_run --duration 100ms").finish().ok();
    check();
    lab.attach(&job, "-f t_run").signal_group(Signal::SIGINT).finish().ok();
    check();
    lab.attach(&job, "-f t_run").signal(Signal::SIGTERM).finish().ok();
    check();
    assert!(!job.has_ended());
    let tool = lab.attach(&job, "-f t_run");
    job.signal(Signal::SIGKILL).finish();
    tool.finish().ok();
    check();

    lab.ok("rm -r out");
    let tool = lab.start_gated(&format!("nesmik-trace -o out -f t_run -- {steps}"), 1);
    tool.signal(Signal::SIGTERM).finish().exits(128 + 15);
    check();
}

#[test]
fn a_launched_program_keeps_its_streams_and_status_and_outlives_the_duration() {
    let lab = Lab::new();
    let run =
        lab.trace("--duration 50ms -- sh -c 'sleep 0.5; cat; echo oops >&2; exit 42' <<<input").exits(42).says("oops");
    assert_eq!(run.stdout, "input\n");
    assert_eq!(run.stderr.matches("attached").count(), 1);
}

#[test]
fn default_prints_as_it_happens() {
    let lab = Lab::new();
    let job = lab.start_gated(&format!("{} 2", GCC.program("steps.c")), 1);
    let tool = lab.attach(&job, "-f 't_*' -b default");
    wait_until("the open regions", || tool.stdout().contains("start t_wait"));
    lab.open("start");
    lab.open("end");
    assert_eq!(traced_paths(&tool.finish().ok().stdout), crate::harness::own_paths(&job.finish().stdout));
}

#[test]
fn a_terminal_shows_progress() {
    let lab = Lab::new();
    let job = lab.start_gated(&format!("{} 1", GCC.program("steps.c")), 1);
    let line = format!("stty cols 100; nesmik-trace -o out -f t_run --duration 1500ms --pid {}", job.pid());
    lab.ok(&format!("TERM=xterm script -qec '{line}' /dev/null")).prints("measuring for 1 s");
}
