//! Generated recordings of several nodes, whose clocks disagree.

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;

use crate::harness::{Lab, TOOL, assert_near};

const SKEWED: &str = "--skew 50000 --drift 50";

fn generate(lab: &Lab, folder: &str, options: &str) {
    let generator = Path::new(TOOL).with_file_name("examples/synthetic");
    lab.ok(&format!("rm -rf {folder}; {} {folder} --nodes 4 --ranks 2 {options}", generator.display()));
}

/// In a program whose messages have their round as their size: none runs backwards, and each arrives in that round,
/// which the receiver's own sends show.
pub fn assert_rounds_agree(lab: &Lab, folder: &str) {
    let trace = lab.read(&format!("{folder}/trace.prv"));
    let messages = trace.lines().filter(|line| line.starts_with("3:")).map(|line| {
        let fields: Vec<u64> = line.split(':').map(|field| field.parse().unwrap()).collect();
        (fields[3], fields[5], fields[9], fields[12], fields[13])
    });
    let messages = messages.collect_vec();
    let starts: HashMap<_, u64> =
        messages.iter().map(|&(from, sent, .., round)| ((from, round), sent)).into_grouping_map().min();
    assert!(messages.len() > 20);
    for (_, sent, to, received, round) in messages {
        assert!(sent <= received, "round {round} runs backwards");
        assert!(
            starts.get(&(to, round + 1)).is_none_or(|&next| received <= next),
            "round {round} arrives in a later one"
        );
        // At the edges, a rank's first send may be one that is left out.
        let own = starts
            .get(&(to, round))
            .filter(|_| [round.saturating_sub(12), round + 3].iter().all(|&it| starts.contains_key(&(to, it))));
        assert!(own.is_none_or(|&own| received >= own), "round {round} arrives in an earlier one");
    }
}

/// Converts, and returns TALP's figures of the whole run and OTF-CPT's.
fn efficiencies(lab: &Lab, options: &str) -> Vec<f64> {
    generate(lab, "out", &format!("--rounds 600 {options}"));
    lab.ok("nesmik-trace convert out -b TALP,Paraver,OTF-CPT");
    let global = &lab.json("out/talp.json")["Application"]["Global"];
    let keys = ["parallelEfficiency", "mpiCommunicationEfficiency", "mpiLoadBalanceIn", "mpiLoadBalanceOut"];
    let replayed = std::fs::read_to_string(lab.path("out/critical-path.txt")).unwrap_or_default();
    let replayed = replayed
        .lines()
        .filter(|line| line.contains("Efficiency"))
        .filter_map(|line| line.split_whitespace().last()?.parse().ok());
    keys.into_iter().map(|key| global[key].as_f64().unwrap()).chain(replayed).collect()
}

#[test]
fn skew_and_drift_change_no_figure_and_turn_no_message_round() {
    let lab = Lab::new();
    for kind in [
        "",
        "--timeline",
        "--timeline --attached",
        "--timeline --no-collectives",
        "--timeline --attached --no-collectives",
    ] {
        let expected = efficiencies(&lab, kind);
        let counts = lab.profile().0["messages"].clone();
        assert!(kind.is_empty() || expected.len() > 4);
        for clocks in [SKEWED.into(), format!("{SKEWED} --swing 15")] {
            efficiencies(&lab, &format!("{kind} {clocks}"))
                .into_iter()
                .zip_eq(&expected)
                .for_each(|(found, &it)| assert_near(&found.into(), it, 0.01));
            let profile = lab.profile().0;
            assert_eq!(profile["messages"], counts, "{kind} {clocks}");
            assert!(
                profile["clocks"]["backward_messages"] == 0
                    && profile["clocks"]["uncertainty_ns"].as_u64().unwrap() < 30_000,
                "{}",
                profile["clocks"]
            );
            if !kind.is_empty() {
                assert_rounds_agree(&lab, "out");
            }
        }
        let unmatched = counts["unmatched_sends"].as_u64().unwrap();
        assert!(unmatched <= if kind.contains("attached") { 30 } else { 0 }, "{kind}: {counts}");
    }
}

#[test]
fn a_merged_trace_is_whole_in_every_format_and_can_be_cut() {
    let lab = Lab::new();
    generate(&lab, "out", &format!("--rounds 50 --timeline {SKEWED}"));
    lab.ok("nesmik-trace convert out -b OTF2,Paraver,Perfetto").says("The clocks of the 4 nodes agree to within");
    assert_eq!(lab.read_timelines("out")["perfetto"]["flows"], 400);
    assert_eq!(lab.profile().region("MPI_Recv")["bytes"]["bytes_received"], 8 * 50 * 51 / 2);
    lab.ok("nesmik-trace convert out -o part --from 10ms --to 30ms --ranks 1-4 -b OTF2,Paraver,Perfetto");
    assert!(lab.read_timelines("part")["perfetto"]["flows"].as_u64() > Some(30));
}

#[test]
fn a_damaged_node_leaves_a_partial_result() {
    let lab = Lab::new();
    generate(&lab, "out", "--rounds 50 --timeline");
    lab.ok("truncate -s 5 out/recording/node0001.nsk; truncate -s -9 out/recording/node0002.nsk");
    lab.ok("nesmik-trace convert out -b TALP,OTF2")
        .says("node0001.nsk: it is not a recording")
        .says("node0002 was cut short");
    assert_eq!(lab.profile().region("step")["exact"], false);
}

#[test]
fn recordings_of_different_runs_are_not_mixed() {
    let lab = Lab::new();
    generate(&lab, "out", "--skew 3600000000");
    lab.run("nesmik-trace convert out")
        .exits(1)
        .says("holds several runs")
        .says("node0000 had ended before node0003 began");
    for job in [1, 2] {
        lab.ok(&format!(
            "SLURMD_NODENAME=n{job} unshare --pid --fork --mount-proc nesmik-trace --job {job} --local --record-only --duration 1ms -o jobs"
        ));
    }
    lab.run("nesmik-trace convert jobs").exits(1).says("were not started together");
}
