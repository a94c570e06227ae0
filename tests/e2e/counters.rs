//! The threads' counters, against the program's own.

use serde_json::Value;

use crate::harness::{Finished, GCC, GUEST, Lab, OPEN_MPI, SOFTWARE, assert_near, has_two_cpus};

const TIMELINES: &str = "-b OTF2,Paraver,Perfetto";

fn own(run: &Finished, region: &str, field: &str) -> f64 {
    let start = format!("own {region} {field} ");
    run.stdout.lines().filter_map(|line| line.strip_prefix(&start)?.parse::<f64>().ok()).sum()
}

fn counters(lab: &Lab, region: &str) -> Value {
    lab.profile().region(region)["counters"].clone()
}

fn names(lab: &Lab) -> Vec<String> {
    lab.profile().0["counters"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}

fn assert_usage(lab: &Lab, program: &Finished) {
    let [touch, spin, nap] = ["t_recurse", "t_spin", "t_nap"].map(|region| counters(lab, region));
    let faults = own(program, "t_recurse", "ru_minflt");
    for name in ["ru_minflt", "page-faults"] {
        assert_near(&touch[name], faults, faults / 100.0);
    }
    assert_eq!(counters(lab, "t_touch")["ru_majflt"], 0);
    // The program's own readings lie a little further out than ours.
    for (region, ours) in [("t_spin", &spin), ("t_nap", &nap)] {
        let [waits, preemptions] = ["ru_nvcsw", "ru_nivcsw"].map(|name| own(program, region, name));
        assert_near(&ours["ru_nvcsw"], waits, 6.0);
        assert_near(&ours["ru_nivcsw"], preemptions, 12.0);
        assert_near(&ours["context-switches"], waits + preemptions, 12.0);
    }
    let time = own(program, "t_spin", "cpu");
    assert_near(&spin["task-clock"], time, time * 0.05);
    assert_near(
        &(spin["ru_utime"].as_f64().unwrap() + spin["ru_stime"].as_f64().unwrap()).into(),
        time / 1e3,
        time * 0.05e-3,
    );
    assert!(spin["ru_utime"].as_u64() > spin["ru_stime"].as_u64(), "{spin}");
    assert_eq!(spin["cpu-migrations"].as_u64() >= Some(6 * 6), has_two_cpus(), "{spin}");
    assert_near(&counters(lab, "t_run")["ru_maxrss"], own(program, "t_run", "ru_maxrss"), 2500.0);
    lab.profile().assert_exact("counters");
}

#[test]
fn core_regions_count_what_getrusage_counts_with_more_threads_than_cores() {
    let (lab, program) = (Lab::alone(), format!("{} 6", GCC.program("usage.c")));
    let options = "-f 't_*' --counters all,page-faults,context-switches,task-clock,cpu-migrations";
    assert_usage(&lab, &lab.trace(&format!("{options} -- {program}")).ok().says("ru_utime (us)"));
    if std::env::var_os(GUEST).is_some() {
        return;
    }
    let (job, _) = lab.trace_attached(&program, 1, &format!("{options},msr/tsc/ {TIMELINES}"));
    assert_usage(&lab, &job);
    let ticks = own(&job, "t_spin", "cpu") * own(&job, "main", "ticks_per_us") / 1e3;
    assert_near(&counters(&lab, "t_spin")["msr/tsc/"], ticks, ticks * 0.05);
    lab.read_timelines("out");
    lab.ok(&format!("nesmik-trace convert out -o part --from 20ms --to 90ms {TIMELINES}"));
    lab.read_timelines("part");
}

#[test]
fn a_thread_that_hits_no_probe_is_read_at_both_edges() {
    let lab = Lab::alone();
    let job = lab.start_gated(&format!("SPIN=1 {} 1", GCC.program("usage.c")), 1);
    lab.open("start");
    lab.attach(&job, "-f t_run --counters task-clock --duration 300ms").finish().ok();
    lab.open("end");
    job.finish().ok();
    let time = lab.profile().region("t_run")["inclusive_ns"].as_f64().unwrap();
    assert_near(&counters(&lab, "t_run")["task-clock"], time, time * 0.15);
}

#[test]
fn scorep_variables_and_an_extrae_file_name_counters_and_a_flag_beats_them() {
    let (lab, program) = (Lab::new(), format!("-f 't_*' -- {} 2", GCC.program("usage.c")));
    let variables =
        "SCOREP_METRIC_PERF='Page-Faults; cs' SCOREP_METRIC_PERF_SEP=';' SCOREP_METRIC_RUSAGE_PER_PROCESS=RU_MINFLT";
    lab.ok(&format!("{variables} nesmik-trace -o out {TIMELINES} {program}"));
    assert_eq!(names(&lab), ["page-faults", "cs", "ru_minflt"]);
    assert_near(&counters(&lab, "t_touch")["page-faults"], 4000.0, 40.0);
    assert_near(&counters(&lab, "t_touch")["ru_minflt"], 2000.0, 20.0);
    lab.read_timelines("out");
    lab.ok(&format!("{variables} nesmik-trace --dry-run --counters ru_nvcsw"))
        .prints("1 counters at each entry and exit\nru_nvcsw");

    let set = "<set enabled=\"yes\">$SET$</set>";
    let file = format!(
        "\u{feff}<trace>\r\n<counters enabled=\"yes\">\r\n<cpu enabled=\"yes\">{set}</cpu>\r\n<resource-usage enabled=\"yes\"/>"
    );
    lab.write("whole.xml", format!("{file}</counters></trace>"));
    lab.ok("SET=faults,cs EXTRAE_CONFIG_FILE=whole.xml nesmik-trace --dry-run")
        .prints("11 counters at each entry and exit\nfaults");
    lab.write("broken.xml", format!("{file}\r\n</trace>"));
    lab.trace("--extrae-config broken.xml -- touch launched").exits(2).says("broken.xml:5:");
    assert!(!lab.path("launched").exists());
}

#[test]
fn what_cannot_be_counted_is_refused_before_the_launch() {
    let lab = Lab::new();
    lab.sysfs();
    let run = |options: &str| lab.run(&format!("sh on-tree nesmik-trace -o out {options} -- touch launched"));
    run("--counters page-fault")
        .exits(2)
        .says("no counter named `page-fault`; the nearest that exist here are page-faults");
    run("--counters PAPI_TOT_INS").exits(2).says("this machine has no counter `PAPI_TOT_INS`; the nearest");
    run("--uncore UNC_M_CAS_COUNT:RD").exits(2).says("no memory controller");
    run("--uncore software/config=2/ --period 1us").exits(2).says("between 1ms and 60s");
    let many = (0..7).map(|number| format!("software/config={number}/,software/config={number}/u")).collect::<Vec<_>>();
    run(&format!("--counters {}", many.join(",")))
        .exits(1)
        .says("never multiplexed")
        .says(&format!("together: {}\n", many[..6].join(",")));
    assert!(!lab.path("launched").exists() && !lab.path("out").exists());
    let listed = lab.ok("sh on-tree nesmik-trace list --counters");
    listed
        .prints("PAPI_TOT_CYC\t--counters\tabsent")
        .prints("ru_minflt\t--counters\tavailable")
        .prints("approximate: loads only");
}

/// The tree's processor counts a nanosecond as a cycle, and as an instruction too.
#[test]
fn talp_counts_useful_cycles_by_default_and_an_approximate_preset_is_labelled() {
    let lab = Lab::alone();
    let events =
        [("events/cpu-cycles", "config=0"), ("events/instructions", "config=1"), ("events/branch-misses", "config=2")];
    lab.sysfs().pmu("cpu", SOFTWARE, &events);
    let job = OPEN_MPI.job(2, "phases.c");
    let run = lab.ok(&format!("sh on-tree nesmik-trace -o out --counters PAPI_BR_MSP -b TALP,Paraver -- {job}"));
    run.says("Average useful IPC:").says("PAPI_BR_MSP ~");
    assert_eq!(names(&lab), ["PAPI_BR_MSP", "PAPI_TOT_CYC", "PAPI_TOT_INS"]);
    assert!(lab.read("out/trace.pcf").contains("7  42000046 PAPI_BR_MSP [Mispredicted branches, approximate"));
    // The ranks sleep at work, and spin in MPI.
    let (global, barrier) = (&lab.json("out/talp.json")["Application"]["Global"], counters(&lab, "MPI_Barrier"));
    assert!(
        global["cycles"].as_u64() > Some(0)
            && global["cycles"].as_u64() < barrier["PAPI_TOT_CYC"].as_u64().map(|it| it / 5),
        "{global}"
    );

    lab.ok(&format!("rm -r out; sh on-tree nesmik-trace -o out -f t_spin -- {} 1", GCC.program("usage.c")));
    let region = &lab.json("out/talp.json")["Application"]["t_spin"];
    // The clocks that stand in for them also run while a virtual machine's host has the CPU.
    let stolen = region["elapsedTime"].as_f64().unwrap() - 40e6;
    ["cycles", "instructions"]
        .into_iter()
        .for_each(|key| assert_near(&region[key], 40e6 + stolen / 2.0, 4e6 + stolen / 2.0));
    lab.ok("sh on-tree nesmik-trace --dry-run --counters none").prints("0 counters at each");
}
