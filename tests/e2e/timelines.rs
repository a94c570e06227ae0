//! Paraver, OTF2, Cube, NVTXT and Perfetto. `readers.py` holds each to `profile.json`.

use itertools::Itertools;

use crate::harness::{GCC, Lab, MPICH, OPEN_MPI, shared};

const ALL: &str = "-b Paraver,OTF2,Perfetto,NSYS";

fn messages(read: &serde_json::Value) -> usize {
    assert_eq!(read.as_object().unwrap().len(), 5);
    let count = read["otf2"]["messages"].as_array().unwrap().len();
    assert_eq!(
        (read["paraver"]["messages"].as_array().unwrap().len(), &read["perfetto"]["flows"]),
        (count, &count.into())
    );
    count
}

#[test]
fn launched_and_then_cut_in_time_and_in_ranks() {
    let lab = Lab::alone();
    let raw_clock = || {
        std::time::Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::MonotonicRaw))
            .unwrap()
            .as_nanos() as u64
    };
    let before = raw_clock();
    lab.trace(&format!("-f pass -f work {ALL} -- {}", OPEN_MPI.job(4, "chain.c"))).ok();
    let read = lab.read_timelines("out");
    assert_eq!(messages(&read), 9);
    assert!((before..raw_clock()).contains(&read["nvtxt"]["first"].as_u64().unwrap()));

    // From the middle of the first round to the middle of the last.
    let sends = lab
        .ok("grep ^3: out/trace.prv | cut -d: -f6")
        .stdout
        .lines()
        .map(|time| time.parse::<u64>().unwrap())
        .collect_vec();
    lab.ok(&format!(
        "nesmik-trace convert out -o window {ALL} --from {}ns --to {}ns",
        sends[0] + 50_000_000,
        sends[7] + 50_000_000
    ));
    assert_eq!(messages(&lab.read_timelines("window")), 7);
    lab.ok(&format!("nesmik-trace convert out -o some {ALL} --ranks 1-2 --gzip; grep -q 'rank 2' some/trace.row"));
    let read = lab.read_timelines("some");
    assert_eq!((messages(&read), &read["otf2"]["threads"]), (3, &2.into()));

    lab.run("nesmik-trace convert out --from 1h").exits(1).says("the window is empty");
    lab.run("nesmik-trace convert out --ranks 7").exits(1).says("none of these ranks");
    lab.run("nesmik-trace convert out --ranks 3-1").exits(2).says("like 0-3,8");
}

#[test]
fn attached_to_a_busy_job_and_with_lost_events() {
    let lab = Lab::alone();
    // It must outlast the readers.
    let job = lab.start(&format!("{} 200000000", MPICH.job(2, "exchange.c")));
    std::thread::sleep(std::time::Duration::from_millis(500));
    lab.attach(&job, &format!("{ALL} --duration 100ms")).finish().ok();
    let counts = &lab.profile().0["messages"];
    assert!(messages(&lab.read_timelines("out")) > 100 && counts["unmatched_sends"].as_u64() < Some(5), "{counts}");

    let tool = lab.attach(&job, "--level trace --record-only").signal(nix::sys::signal::Signal::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_secs(2));
    let tool = tool.signal(nix::sys::signal::Signal::SIGCONT);
    std::thread::sleep(std::time::Duration::from_millis(500));
    tool.signal(nix::sys::signal::Signal::SIGINT).finish().ok();
    drop(job);
    lab.ok("nesmik-trace convert out -b Paraver").says("events were lost");
    // Around the gap, which is the longest state.
    let gap = lab.ok("awk -F: '$1 == 1 && $7 - $6 > most { most = $7 - $6; from = $6; to = $7 } END { printf \"%.0f %.0f\", from, to }' out/trace.prv");
    let (from, to) = gap.stdout.split(' ').map(|time| time.parse::<u64>().unwrap()).collect_tuple().unwrap();
    lab.ok(&format!(
        "nesmik-trace convert out {ALL} --from {}ns --to {}ns",
        from.saturating_sub(10_000_000),
        to + 50_000_000
    ));
    assert!(messages(&lab.read_timelines("out")) > 10);
}

#[test]
fn a_window_of_the_control_file_has_its_own_messages_and_shows_the_rest_as_disabled() {
    let lab = Lab::new();
    lab.write("control.txt", "!annotate()\n!annotate(\"pass\")\n!trace(\"pass\" \"2\")");
    lab.trace(&format!("-c control.txt {ALL} -- {}", OPEN_MPI.job(3, "chain.c"))).ok();
    let read = lab.read_timelines("out");
    assert_eq!(messages(&read), 2);
    assert!(read["paraver"]["states"]["14"].as_u64() > read["paraver"]["states"]["1"].as_u64());
}

/// Per task, its states and MPI events in order; then the messages. Times and the numbers of communicators aside.
fn shape(prv: &str) -> Vec<String> {
    let fields = |line: &str| line.split(':').map(str::to_owned).collect_vec();
    let members = |id: &str| prv.lines().map(fields).find(|it| it[0] == "c" && it[2] == id).unwrap()[4..].join(",");
    let records = prv.lines().map(fields).filter(|it| ["1", "2", "3"].contains(&&*it[0]));
    let described = records.filter_map(|it| {
        let what = match &*it[0] {
            "1" => format!("state {}", it[7]),
            "2" => {
                let pairs = it[6..].iter().tuples().filter(|(kind, _)| kind.starts_with("50"));
                pairs
                    .map(|(kind, value)| {
                        format!("{kind}={}", if kind == "50100004" { members(value) } else { value.clone() })
                    })
                    .join(" ")
            }
            _ => format!("message to {} of {} with {}", it[9], it[13], it[14]),
        };
        (!what.is_empty()).then(|| (it[0] == "3", it[3].clone(), what))
    });
    let tasks = described.map(|(is_message, task, what)| ((is_message, task), what)).into_group_map();
    let within = |records: Vec<String>| {
        let start = records.iter().position(|it| it == "50000003=31").unwrap_or(0);
        let end = records.iter().rposition(|it| it == "50000003=32").unwrap_or(records.len() - 1);
        records[start..=end].join("\n")
    };
    tasks.into_iter().sorted().map(|(_, records)| within(records)).collect()
}

#[test]
fn a_ring_looks_as_in_extrae() {
    let Some(data) = shared("reference/data/paraver") else { return };
    let lab = Lab::new();
    lab.trace(&format!("-b Paraver -- {}", OPEN_MPI.job(4, data.join("ring.c").to_str().unwrap()))).ok();
    assert_eq!(shape(&lab.read("out/trace.prv")), shape(&std::fs::read_to_string(data.join("ring.prv")).unwrap()));
    assert_eq!(
        lab.read("out/trace.row").split("LEVEL THREAD").nth(1).unwrap().trim(),
        "SIZE 4\nTHREAD 1.1.1\nTHREAD 1.2.1\nTHREAD 1.3.1\nTHREAD 1.4.1"
    );
}

#[test]
fn runs_that_are_converted_together_share_dense_values_and_get_views() {
    let lab = Lab::new();
    let steps = GCC.program("steps.c");
    lab.ok(&format!(
        "nesmik-trace -o a -f t_step --level trace -- {steps} 2; nesmik-trace -o b -f 't_*' --level trace -- {steps} 2"
    ));
    lab.ok("NESMIK_EXTRAE_WRITE_CONFIG_FILE=0 nesmik-trace convert a b -b Extrae::TypeStack; ! ls a/*.cfg");
    let expected = serde_json::json!({"0": "End", "1": "t_inner", "2": "t_run", "3": "t_step", "4": "t_wait"});
    ["a", "b"].into_iter().for_each(|run| assert_eq!(lab.read_timelines(run)["paraver"]["regions"], expected));
    lab.ok("grep -q :81000:3$ a/trace.prv; grep -q :81001:3$ b/trace.prv");
    lab.ok("nesmik-trace convert b -b paraver; cat b/regions.cfg b/regions-level-2.cfg")
        .prints("Stacked Val")
        .prints("evt_type 1 81002");
}

#[test]
fn the_variables_and_filter_files_of_score_p() {
    let lab = Lab::new();
    let run = |settings: &str| {
        lab.run(&format!(
            "rm -rf out there; {settings} nesmik-trace -o out -b scorep -f 't_*' -- {} 3",
            GCC.program("steps.c")
        ))
    };
    let formats = |folder| lab.read_timelines(folder).as_object().unwrap().keys().join(" ");
    for (settings, expected) in [
        ("SCOREP_ENABLE_TRACING=false", "cube"),
        ("SCOREP_ENABLE_PROFILING=no", "otf2"),
        ("NESMIK_MEASUREMENT_LEVEL=profile", "cube"),
    ] {
        run(settings).ok();
        assert_eq!(formats("out"), expected, "{settings}");
    }
    run("SCOREP_EXPERIMENT_DIRECTORY=there").ok();
    lab.ok("cp out/profile.json there; test -e there/scorep.cfg");
    assert_eq!((formats("there"), formats("out")), ("otf2 cube".into(), String::new()));

    lab.write(
        "filter",
        "\u{feff}SCOREP_REGION_NAMES_BEGIN\r\n EXCLUDE t_* # all\r\n INCLUDE t_[rs]*\r\nSCOREP_REGION_NAMES_END\r\n",
    );
    run("SCOREP_FILTERING_FILE=filter").ok();
    assert_eq!(lab.profile().counts(), [("t_run", 1), ("t_step", 3)].into());
    lab.write("filter", "SCOREP_FILE_NAMES_BEGIN EXCLUDE */steps.c SCOREP_FILE_NAMES_END");
    run("SCOREP_FILTERING_FILE=filter").ok();
    assert!(lab.profile().counts().is_empty());
    lab.write("filter", "SCOREP_REGION_NAMES_BEGIN\n  t_run");
    run("SCOREP_FILTERING_FILE=filter").exits(2).says("filter:2:3: expected EXCLUDE or INCLUDE");
}

#[test]
fn a_long_template_name_and_files_of_many_chunks() {
    let lab = Lab::new();
    let name = format!("solve<{}>", "std::pair<int, é>, ".repeat(220));
    lab.ok(&format!("objcopy --redefine-sym 't_inner={name}' {} long", GCC.program("steps.c")));
    lab.trace(&format!("-f 'solve*' {ALL} -- ./long 60000")).ok();
    lab.profile().assert_calls(&[(&name, 60_000)]);
    lab.ok("test $(stat -c %s out/traces/0.evt) -gt 1048576; rm out/trace.nvtxt");
    assert_eq!(lab.read_timelines("out").as_object().unwrap().len(), 4);
}

#[test]
fn ten_thousand_threads_convert_with_few_open_files() {
    let lab = Lab::new();
    lab.trace(&format!("-f t_end --level trace --record-only -- env THREADS=10000 {}", GCC.program("threads.c"))).ok();
    lab.ok(&format!(
        "ulimit -n 1024; nesmik-trace convert out {ALL}; test $(ls out/traces | wc -l) = 20000; rm out/traces.otf2"
    ));
    assert_eq!(lab.read_timelines("out").as_object().unwrap().len(), 4);
}

#[test]
fn an_output_appears_whole_or_not_at_all() {
    let lab = Lab::new();
    lab.trace(&format!("-f 't_*' --level trace --record-only -- {} 20000", GCC.program("steps.c"))).ok();
    lab.run(&format!("ulimit -f 100; nesmik-trace convert out {ALL}")).exits(1).says("cannot write out/trace.prv");
    assert_eq!(lab.ok("ls -A out").stdout, "profile.json\nrecording\n");
}

#[test]
fn the_recordings_of_two_hosts_become_one_timeline() {
    let lab = Lab::new();
    let trace =
        format!("nesmik-trace -o out -f t_step --level trace --record-only -- {} 300 1000", GCC.program("steps.c"));
    lab.ok(&format!(
        "unshare --uts sh -c 'hostname one; {trace}' & unshare --uts sh -c 'hostname two; {trace}'; wait $!"
    ));
    let events = lab.ok("nesmik-trace convert out -b Default,OTF2,Perfetto");
    assert_eq!(crate::harness::traced_paths(&events.stdout)["t_step"], 600);
    assert_eq!(lab.read_timelines("out")["otf2"]["threads"], 2);
}

/// `tests/recordings` has one for each released version of the format, with the `profile.json` that it gave then.
#[test]
fn recordings_of_every_released_format_open_whole() {
    let lab = Lab::new();
    let versions =
        std::fs::read_dir(crate::harness::checkout().join("tests/recordings")).unwrap().flatten().collect_vec();
    assert!(!versions.is_empty());
    for folder in versions.iter().map(|version| version.path()) {
        lab.ok(&format!("nesmik-trace convert {} -o out {ALL},TALP,Detection", folder.display()));
        let then: serde_json::Value =
            serde_json::from_slice(&std::fs::read(folder.join("profile.json")).unwrap()).unwrap();
        let now = lab.profile();
        for (region, key) in
            then["regions"].as_array().unwrap().iter().cartesian_product(["calls", "inclusive_ns", "exact", "bytes"])
        {
            assert_eq!(now.region(region["name"].as_str().unwrap())[key], region[key]);
        }
        assert_eq!(then["messages"]["matched"], messages(&lab.read_timelines("out")));
    }
}
