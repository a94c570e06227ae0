//! `OTF-CPT`, `TALP::Tree` and `CaPI`, and what a summary costs.

use serde_json::Value;

use crate::harness::{GCC, Lab, MPICH, OPEN_MPI, assert_near, shared};

/// The figure after a label in `critical-path.txt`.
pub fn reported(lab: &Lab, label: &str) -> Value {
    let report = lab.read("out/critical-path.txt");
    report
        .lines()
        .find_map(|line| line.trim().strip_prefix(label))
        .expect(&report)
        .trim()
        .parse::<f64>()
        .unwrap()
        .into()
}

/// The seconds of a row of one of its tables.
fn seconds(lab: &Lab, table: &str, row: &str) -> Value {
    let report = lab.read("out/critical-path.txt");
    let mut rows = report.split_once(table).unwrap().1.lines().skip(1).take_while(|line| !line.is_empty());
    rows.find(|line| line.ends_with(row))
        .expect(&report)
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<f64>()
        .unwrap()
        .into()
}

#[test]
fn a_serial_chain_over_one_window_or_two() {
    let lab = Lab::alone();
    for (control, rounds) in [("!trace(\"pass\")", 3.0), ("!trace(\"pass\" \"1, 3\")", 2.0)] {
        lab.write("control.txt", format!("!off()\n{control}"));
        lab.trace(&format!("-c control.txt -f work -b OTF-CPT -- {}", OPEN_MPI.job(4, "chain.c"))).ok();
        for (label, expected) in
            [("Load Balance:", 1.0), ("Serialisation Efficiency:", 0.25), ("Transfer Efficiency:", 1.0)]
        {
            assert_near(&reported(&lab, label), expected, 0.02);
        }
        let unit = 0.15 * rounds;
        assert_near(&seconds(&lab, "Critical path by region", "work"), 4.0 * unit, 0.05);
        assert_near(&seconds(&lab, "Critical path by rank", "rank 2"), unit, 0.02);
        assert_near(&seconds(&lab, "late sender", "pass > MPI_Recv"), 6.0 * unit, 0.1);
        assert_near(&seconds(&lab, "at a collective", "pass > MPI_Barrier"), 6.0 * unit, 0.1);
    }
    let Some(sample) = shared("reference/data/otf-cpt/sample-4r.txt") else { return };
    let shape = |report: String| report.replace(|it: char| it.is_ascii_digit(), "0");
    assert!(
        shape(lab.read("out/critical-path.txt"))
            .starts_with(shape(std::fs::read_to_string(sample).unwrap()).trim_end())
    );
}

#[test]
fn designed_imbalance_per_call_path_and_on_the_critical_path() {
    let lab = Lab::alone();
    let run =
        lab.trace(&format!("-f run -f compute -b TALP,TALP::Tree,CaPI,OTF-CPT -- {}", OPEN_MPI.job(4, "waits.c"))).ok();
    run.says("Outliers in useful time, whose median is 1")
        .says(": rank 3 (1.6")
        .says("Dearest MPI calls: MPI_Allreduce (2.")
        .says("    compute");
    for (label, expected) in
        [("Load Balance:", 2.75 / 4.0), ("Serialisation Efficiency:", 0.8), ("Parallel Efficiency:", 0.55)]
    {
        assert_near(&reported(&lab, label), expected, 0.02);
    }
    let tree = &lab.json("out/talp-tree.json")["Application"];
    assert_near(&tree["run"]["mpiLoadBalance"], 2.75 / 4.0, 0.02);
    assert_eq!(tree["run/compute"]["numMeasurements"], 5);

    // The key is the hash that `docs/outputs.md` describes.
    let fnv = |name: &str| {
        name.bytes().fold(0xcbf29ce484222325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3))
    };
    let key = ["run", "compute"]
        .into_iter()
        .fold(0, |path: u64, name| (path.rotate_left(23) ^ fnv(name)).wrapping_mul(0x9e3779b97f4a7c15))
        .to_string();
    assert_eq!(lab.json("out/capinesmik.json")["regions"][&key], serde_json::json!(["run", "compute"]));
    assert_eq!(lab.json("out/capi-talp.json")["Application"][&key], tree["run/compute"]);
    let nodes = &lab.json("out/callgraph.mcg")["_CG"]["nodes"];
    assert_eq!(
        (&nodes[&key]["functionName"], &nodes[&key]["meta"]["talp"]["metrics"]),
        (&"compute".into(), &tree["run/compute"])
    );
    let callees = nodes
        .as_object()
        .unwrap()
        .values()
        .flat_map(|node| node["callees"].as_object().unwrap().keys())
        .collect::<Vec<_>>();
    assert!(callees.contains(&&key) && callees.iter().all(|callee| nodes[callee].is_object()));
}

#[test]
fn our_own_time_is_not_useful() {
    let lab = Lab::alone();
    lab.trace(&format!("-f 't_*' -- {} 100000", GCC.program("steps.c"))).ok().says("Measuring took");
    // Untraced, these calls take next to no time.
    let useful = lab.json("out/talp.json")["Application"]["t_run"]["usefulTime"].as_u64().unwrap();
    assert!(useful < lab.profile().region("t_run")["inclusive_ns"].as_u64().unwrap() / 3);
}

#[test]
fn the_tracers_own_cpu_time_is_told() {
    let lab = Lab::alone();
    let job = lab.start_stepping(GCC);
    let used = |seconds: f64| {
        let options = format!("-o out --max-overhead off -f 't_*' --duration {seconds}s --pid {}", job.pid());
        lab.ok(&format!("rm -rf out; /usr/bin/time -o time -f '%U %S' nesmik-trace {options}")).says("% of a CPU");
        let profile = lab.profile().0;
        let told = profile["tracer_cpu_share"].as_f64().unwrap() * profile["duration_ns"].as_f64().unwrap() / 1e9;
        (told, lab.read("time").split_whitespace().map(|it| it.parse::<f64>().unwrap()).sum::<f64>())
    };
    // The difference leaves out the start and the end.
    let (short, long) = (used(0.1), used(2.0));
    assert!(long.0 > short.0 && long.0 < long.1, "{short:?} {long:?}");
    assert_near(&(long.0 - short.0).into(), long.1 - short.1, (long.1 - short.1) * 0.3 + 0.1);
}

#[test]
fn memory_and_the_recording_stay_flat_at_profile_level() {
    let lab = Lab::alone();
    // The job pauses, so that an unoptimised tracer keeps up with it.
    let measure = |rounds| {
        let script =
            format!("{} {rounds} 25000; grep VmHWM /proc/$PPID/status; du -bs out", MPICH.job(2, "exchange.c"));
        let run = lab.trace(&format!("-- sh -c '{script}'")).ok();
        assert_eq!(lab.profile().0["messages"]["matched"], 2 * rounds);
        let numbers: Vec<u64> = run.stdout.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        (numbers[0] << 10, numbers[1])
    };
    let (short, long) = (measure(20_000), measure(200_000));
    assert!(long.0 < short.0 + (8 << 20) && long.1 < short.1 + (256 << 10), "{short:?} {long:?}");
}
