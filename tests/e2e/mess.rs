//! `mess` against the output of `mess-prv`.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::harness::{Lab, checkout, shared};

/// The metrics by object and time. One that is left out is 0. A sample of no length, which comes second, is ignored.
fn metrics(trace: &str) -> BTreeMap<(String, u64), [f64; 9]> {
    let record = |line: &str| {
        let fields = line.split(':').collect_vec();
        let mut values = [0.0; 9];
        for (kind, value) in fields[6..].iter().map(|it| it.parse::<f64>().unwrap()).tuples() {
            values[kind as usize - 94_000_001] = value / 1e8;
        }
        ((fields[1..5].join(":"), fields[5].parse().unwrap()), values)
    };
    trace.lines().rev().filter(|line| line.starts_with("2:") && line.contains(":9400000")).map(record).collect()
}

#[test]
fn all_six_cases_equal_those_of_mess_prv() {
    let Some(data) = shared("reference/data/mess") else { return };
    let (lab, data) = (Lab::new(), data.display());
    for ((input, config), (level, flag)) in itertools::iproduct!(
        [("test1", "epeec"), ("lulesh", "epeec"), ("sweep", "mn5_gpp")],
        [("socket", ""), ("channel", "-m")]
    ) {
        let line = format!(
            "nesmik-trace mess {flag} {data}/input/{input}.prv out.prv {data}/configs/{config}.json --curves {data}"
        );
        lab.ok(&line).prints("Stress score");
        let expected = |extension| lab.read(&format!("{data}/expected/{input}.{level}.{extension}"));
        let (ours, theirs) = (lab.read("out.prv"), expected("prv"));
        assert_eq!(ours.lines().next(), theirs.lines().next());
        let (ours, theirs) = (metrics(&ours), metrics(&theirs));
        assert_eq!(ours.keys().collect_vec(), theirs.keys().collect_vec(), "{line}");
        for ((place, ours), theirs) in ours.iter().zip(theirs.values()) {
            let is_close = ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() <= 2e-8 + 1e-9 * b);
            assert!(is_close, "{line}: {place:?}: {ours:?} is not {theirs:?}");
        }
        let lines = |text: String, part| {
            text.lines().filter(|line| line.contains(part)).map(String::from).sorted().collect_vec()
        };
        assert_eq!(lines(lab.read("out.pcf"), "9400000"), lines(expected("pcf"), "9400000"));
        assert_eq!(lines(lab.read("out.row"), ".Skt"), lines(expected("row"), ".Skt"));
    }
}

/// Two controllers of one socket, read at different times, beside a program.
fn write_trace(lab: &Lab) {
    let label = |(kind, (channel, direction))| {
        format!("7  {kind} x_unc_imc{channel}::UNC_M_CAS_COUNT:{direction}:cpu=0 [x]\r\n")
    };
    let labels = (1..).zip(itertools::iproduct!([0, 1], ["RD", "WR"])).map(label).join("");
    lab.write("in.pcf", format!("EVENT_TYPE\r\n{labels}"));
    lab.write("in.row", "\u{feff}LEVEL NODE SIZE 1\r\nnode.a\r\n\r\nLEVEL THREAD SIZE 2\r\nmain\r\nreader\r\n");
    let records = "c:1:1:1:1\n1:1:1:1:1:0:200:1\n2:0:2:1:1:100:1:300:2:100\n2:1:1:1:1:150:9:1\n2:0:2:1:1:200:1:0:2:0:3:200:4:200\n";
    lab.write("in.prv", format!("#Paraver (01/01/2027 at 00:00):200_ns:1(2):2:1(1:1):1(1:1),1\n{records}"));
    lab.ok(&format!("cp {} config.json", checkout().join("configs/marenostrum5.json").display()));
}

#[test]
fn without_curves_there_is_bandwidth_and_ratio_and_the_program_can_stay() {
    let lab = Lab::new();
    write_trace(&lab);
    lab.ok("nesmik-trace mess -k in.prv out.prv.gz config.json; gunzip out.prv.gz").says("neither latency nor stress");
    let found = metrics(&lab.read("out.prv"));
    assert_eq!(
        found.values().map(|it| [it[0].round(), it[1], it[6]]).collect_vec(),
        [[33.0, 384.0, 0.0], [50.0, 128.0, 0.0]]
    );
    let starts = lab.read("out.prv").lines().skip(1).map(|line| line.split(':').take(6).join(":")).collect_vec();
    assert_eq!(starts, ["c:1:1:1:1", "1:1:1:1:1:0", "2:0:2:1:1:100", "2:1:1:1:1:150", "2:0:2:1:1:200"]);
    assert!(lab.read("out.row").contains("LEVEL THREAD SIZE 2\nmain\nnode-a.Skt0\n"));
}

#[test]
fn a_malformed_file_is_named_with_its_line() {
    let lab = Lab::new();
    for (damage, message) in [
        ("sed -i 's/64/sixty/' config.json", "config.json:5:"),
        ("printf '0 100\\n\\n9000 x\\n' >curves/bwlat_50.txt", "bwlat_50.txt:3:"),
        ("printf '0 100\\n90 200\\n' >curves/bwlat_50.txt", "curves are in MB/s"),
        ("rm curves/*; printf '{\"50\":\\n[[0, 1], [2]]}' >curves/all.json", "all.json:2:"),
        (
            "printf 'pmu_type,cpu_microarchitecture,cpu_model,memory_system\\na,b,c,d' >curves/cpu_memory_db.csv",
            "it has c with d",
        ),
        ("echo 2:0:2:1:1:300:1 >>in.prv", "in.prv:7: the record is malformed"),
        ("echo 2:0:2:1:1:100:1:1 >>in.prv", "in.prv:7: the records are not sorted"),
        (
            "echo 2:0:2:1:1:200:1:1 >>in.prv; echo 2:0:2:1:1:300:1:1 >>in.prv",
            "in.prv:7: a counter has counted in no time",
        ),
        ("sed -i 2d in.pcf", "needs both its reads and its writes"),
        ("echo >in.pcf", "no samples of memory counters"),
    ] {
        write_trace(&lab);
        lab.ok(&format!("rm -rf curves; mkdir curves; printf '0 100\\n9000 200' >curves/bwlat_50.txt; {damage}"));
        let run = lab.run("nesmik-trace mess in.prv out.prv config.json --curves curves").says(message);
        assert!(matches!(run.status, 1 | 2) && !lab.path("out.prv").exists(), "{damage}");
    }
}
