//! The budget, and probes that can no longer matter.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::harness::{Finished, GCC, Lab, MPICH, Running, assert_near, traced_paths};

/// With the default budget.
fn trace(lab: &Lab, options: &str, arguments: &str) -> Finished {
    lab.ok(&format!("rm -rf out; nesmik-trace -o out -f 't_*' {options} -- {} {arguments}", MPICH.job(2, "hot.c")))
}

fn assert_exact(lab: &Lab, calls: &[(&str, u64)]) {
    let profile = lab.profile();
    profile.assert_calls(calls);
    calls.iter().for_each(|(name, _)| assert_eq!(profile.region(name)["exact"], true, "{}", profile.region(name)));
}

/// The probes have taken no more than the budget, and what it takes to act on it.
fn assert_within_budget(lab: &Lab) {
    let profile = lab.profile().0;
    let most =
        profile["threads"].as_array().unwrap().iter().map(|it| it["probe_ns"].as_f64().unwrap()).fold(0.0, f64::max);
    assert!(most < 0.05 * profile["duration_ns"].as_f64().unwrap() + 0.5e9, "{most} ns");
}

#[test]
fn a_short_run_stays_exact() {
    let lab = Lab::alone();
    trace(&lab, "", "10 100 100").says("Measuring took").prints("MPI 1, functions 1");
    lab.profile().assert_calls(&[("t_tiny", 2000), ("MPI_Iprobe", 2000)]).assert_exact("short");
    assert_eq!(lab.profile().0["coverage"], 1.0);
    lab.run("nesmik-trace --max-overhead 5 -- true").exits(2).says("write it like 5%");
}

#[test]
fn the_hottest_functions_lose_their_probes_and_the_others_stay_exact() {
    let lab = Lab::alone();
    for mechanism in ["", "--without-uprobe-multi"] {
        let run = trace(&lab, &format!("-b OTF2,Paraver,Perfetto,TALP {mechanism}"), "200 5000 0");
        run.says("t_tiny ~").says("-x 't_tiny'").says("-x 't_empty'").says("removed for the budget");
        assert_exact(&lab, &[("t_round", 400), ("t_work", 400), ("t_phase", 2), ("MPI_Allreduce", 400)]);
        assert!(lab.profile().calls("t_tiny") < 500_000);
        assert_within_budget(&lab);
    }
    lab.read_timelines("out");
    assert!(lab.read("out/trace.pcf").contains("t_tiny ~"));
    assert_eq!(traced_paths(&lab.ok("nesmik-trace convert out -b Default").stdout)["t_phase t_round t_work"], 400);
}

#[test]
fn a_region_is_exempt_only_while_its_directives_can_raise_the_level() {
    let lab = Lab::alone();
    lab.write("control", "!annotate()\n!profile(\"t_tiny\" \"100001-100010\")");
    trace(&lab, "-c control -x t_empty", "150 2000 0").says("-x 't_tiny'");
    assert_eq!(lab.profile().calls("t_tiny"), 20);
    assert_exact(&lab, &[("t_work", 300)]);
}

#[test]
fn hot_mpi_is_estimated_from_windows_or_traced_in_stretches() {
    let lab = Lab::alone();
    trace(&lab, "-x t_round", "1200 0 3000").says("estimated in between").says("-x 'MPI_Iprobe'");
    let profile = lab.profile();
    assert!((0.02..0.5).contains(&profile.0["coverage"].as_f64().unwrap()), "{}", profile.0["coverage"]);
    assert_exact(&lab, &[("t_work", 2400)]);
    // A window is slower than the probes' own time explains, so counts come out low.
    assert_near(&profile.region("MPI_Allreduce")["calls"], 1800.0, 900.0);
    // Rank 1 waits for 2 ms in each round.
    assert_near(&profile.region("MPI_Sendrecv")["inclusive_ns"], 2.4e9, 0.5e9);
    for region in ["Global", "t_phase"] {
        let figures = &lab.json("out/talp.json")["Application"][region];
        assert_near(&figures["mpiLoadBalance"], 0.75, 0.05);
        assert_near(&figures["elapsedTime"], 5.2e9, 0.6e9);
        assert_eq!(figures["exact"], false);
    }
    assert_within_budget(&lab);

    trace(&lab, "-b OTF2,Paraver,Perfetto --max-overhead 10%", "1100 0 700").says("in stretches only");
    lab.read_timelines("out");
    let paths = traced_paths(&lab.ok("nesmik-trace convert out -b Default").stdout);
    assert_eq!(paths["t_phase t_round t_work"], 2200);
    assert!(paths.keys().all(|path| path.matches("MPI_").count() <= 1), "{paths:?}");
    // Tracing Disabled, for each rank in each gap.
    assert!(
        lab.read("out/trace.prv").lines().filter(|line| line.starts_with("1:") && line.ends_with(":14")).count() >= 4
    );
    let counts = &lab.profile().0["messages"];
    assert!(counts["matched"].as_u64() > Some(100) && counts["unmatched_sends"].as_u64() < Some(10), "{counts}");
}

#[test]
fn the_first_gap_is_estimated_too_after_an_attach_or_a_stall() {
    let lab = Lab::alone();
    let job = lab.start_gated(&format!("{} 100000 0 3000", MPICH.job(2, "hot.c")), 2);
    let attach = || lab.start(&format!("rm -rf out; nesmik-trace -o out --pid {}", job.pid())).attached();
    let assert_estimated = |tool: Running| {
        std::thread::sleep(Duration::from_millis(1500));
        tool.signal(Signal::SIGINT).finish().ok().says("estimated in between");
        let (profile, global) = (lab.profile().0, &lab.json("out/talp.json")["Application"]["Global"]);
        let [duration, coverage] = ["duration_ns", "coverage"].map(|key| profile[key].as_f64().unwrap());
        let gaps = duration * (1.0 - coverage);
        assert!(gaps > 0.5e9 && global["elapsedTime"].as_f64().unwrap() > 0.9 * gaps, "{gaps} ns: {global}");
    };
    let stalled = attach().signal(Signal::SIGSTOP);
    lab.open("start");
    std::thread::sleep(Duration::from_millis(1200));
    assert_estimated(stalled.signal(Signal::SIGCONT));
    assert_estimated(attach());
}

#[test]
fn recursion_and_openmp_stay_balanced_within_the_budget() {
    let lab = Lab::alone();
    let program = GCC.with("-O1 -fopenmp").program("tasks.c");
    lab.ok(&format!("nesmik-trace -o out -f 't_*' -b TALP,OTF2 --max-overhead 10% -- {program} 1500"))
        .prints("sum 1732040")
        .says("-x 't_fibonacci'");
    lab.read_timelines("out");
    let paths = traced_paths(&lab.ok("nesmik-trace convert out -b Default").stdout);
    assert!(paths.keys().all(|path| !path.contains("t_fibonacci") || path.ends_with("t_fibonacci")), "{paths:?}");
    assert_eq!(lab.profile().calls("t_work"), 1500);
    assert_near(&lab.json("out/talp.json")["Application"]["Global"]["ompLoadBalance"], 0.55, 0.1);
}

#[test]
fn long_off_stretches_run_without_mpi_probes_and_miss_nothing() {
    let lab = Lab::alone();
    for control in ["!off()\n!profile(\"t_round\" \"401-410\")", "!profile(\"t_phase\" \"2\")", "# MPI_Pcontrol"] {
        lab.write("control", control);
        let mpi = if control.starts_with('#') { "env PCONTROL=1" } else { "" };
        let job = format!("{mpi} {} 400 0 20 10 0 20", MPICH.job(2, "hot.c"));
        lab.ok(&format!("rm -rf out; nesmik-trace -o out -f 't_*' -c control -- {job}"))
            .prints("first phase: MPI 0, functions 1\nsecond phase: MPI 1");
        assert_exact(&lab, &[("t_work", 20), ("MPI_Iprobe", 400), ("MPI_Allreduce", 20)]);
        assert_near(&lab.json("out/talp.json")["Application"]["t_round"]["mpiLoadBalance"], 0.75, 0.15);
    }
}

#[test]
fn after_the_last_range_no_probe_is_left_until_another_program_starts() {
    let lab = Lab::alone();
    lab.write("control", "!off()\n!profile(\"t_round\" \"3-5\")");
    let job = MPICH.job(2, "hot.c");
    let run = lab.ok(&format!("nesmik-trace -o out -f 't_*' -c control -- sh -c '{job} 400 0 20; {job} 9 0 20'"));
    run.prints("MPI 0, functions 0\nfirst phase: MPI 1, functions 1");
    lab.profile().assert_calls(&[("t_work", 12), ("MPI_Iprobe", 240)]).assert_exact("ranges");
}
