//! Whole jobs, on a real Slurm whose two nodes have namespaces of their own.

use serde_json::Value;

use crate::harness::{Finished, Lab, OPEN_MPI, TOOL, checkout};

const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
const HELPERS: &str = r#"set -e
    await() { until eval "$1"; do sleep 0.02; done; }
    at_gate() { await '[ "$(cat start.ready 2>/dev/null)" = xxxx ]'; }
"#;

/// Runs a script on the login node, in a folder that anyone may use, with the tool and `./ring` in it.
fn on_cluster(lab: &Lab, script: &str) -> Finished {
    lab.ok(&format!("chmod 777 .; mkdir bin; cp {TOOL} bin; cp {} .", OPEN_MPI.build.program("ring.c")));
    lab.write("script", format!("{HELPERS}{script}"));
    lab.ok(&format!("PATH=$PWD/bin:$PATH {} bash script", checkout().join("tests/cluster").display()))
}

fn assert_two_nodes(profile: &Value) {
    let hosts = profile["threads"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["rank"].as_u64().unwrap_or_else(|| panic!("{it}")), it["host"].as_str().unwrap()));
    assert_eq!(hosts.collect::<Vec<_>>(), [(0, "n1"), (1, "n1"), (2, "n2"), (3, "n2")]);
    assert_eq!(profile["absent_nodes"], serde_json::json!([]));
    assert_eq!(profile["clocks"]["backward_messages"], 0);
}

/// One trace, with each message and collective of so many rounds.
fn assert_whole(lab: &Lab, folder: &str, rounds: u64) {
    let profile = lab.json(&format!("{folder}/profile.json"));
    assert_two_nodes(&profile);
    let counts = &profile["messages"];
    assert_eq!(
        [&counts["sent"], &counts["matched"], &counts["matched_collective_calls"]],
        [8 * rounds, 8 * rounds, 4 * rounds],
        "{counts}"
    );
    assert_eq!(lab.read_timelines(folder)["otf2"]["messages"].as_array().unwrap().len() as u64, 8 * rounds);
}

#[test]
fn a_step_is_traced_from_its_launch() {
    let lab = Lab::alone();
    let run = on_cluster(
        &lab,
        "salloc -N2 -n4 bash -ec \"nesmik-trace -f 't_*' -b TALP,OTF2,Paraver -o out -- srun ./ring 20
            nesmik-trace -o sums -- mpirun.openmpi --bind-to none -n 4 ./ring 5
            nesmik-trace -o failed -- srun sh -c 'exit 7' || echo status \\$?\"",
    );
    run.says("measuring srun on 2 nodes from its start").says("The clocks of the 2 nodes agree").prints("status 7");
    assert_whole(&lab, "out", 20);
    lab.profile().assert_calls(&[("t_round", 80), ("MPI_Init", 4)]).assert_exact("launched");
    assert_eq!(lab.json("out/talp.json")["resources"]["numNodes"], 2);
    let sums = lab.json("sums/profile.json");
    assert_two_nodes(&sums);
    assert_eq!([&sums["messages"]["matched"], &sums["messages"]["unmatched_sends"]], [40, 0]);
}

#[test]
fn another_users_job_is_attached_by_its_id_and_followed_into_its_next_step() {
    let lab = Lab::alone();
    let script = format!(
        "{NOBODY} sbatch -N2 -n4 --wrap 'GATED=1 srun ./ring 20; srun ./ring 3'; at_gate
        nesmik-trace status --job 1
        SUDO_UID=65534 SUDO_GID=65534 nesmik-trace --job 1 -b OTF2 -o out 2>log & await 'grep -q attached log'
        touch start; wait $!; cat log >&2; stat -c 'owner %u' out/recording/n2.nsk
        nesmik-trace --job 1 || true; nesmik-trace --job 99 || true"
    );
    let run = on_cluster(&lab, &script).prints("4 ranks in usleep from gate < main (ranks 0-3)").prints("owner 65534");
    run.says("world-2: ring, of job 1").says("job 1 is complet").says("Slurm tells nothing of job 99");
    assert_whole(&lab, "out/world-1", 20);
    assert_whole(&lab, "out/world-2", 3);
}

#[test]
fn a_window_in_mid_run_is_matched_and_a_node_that_fails_is_named() {
    let lab = Lab::alone();
    // A node's processes are known by its name.
    let script = r#"GATED=1 sbatch -N2 -n4 --wrap 'srun ./ring 0 1000'; at_gate; touch start
        nesmik-trace --job 1 -b OTF2,Paraver --duration 1500ms -o out
        on_n2() { for pid in $(pgrep -x nesmik-trace); do if [ "$(nsenter -u -t $pid hostname)" = n2 ]; then kill $1 $pid; fi; done; }
        nesmik-trace --job 1 -o killed 2>log & await 'grep -q attached log'
        sleep 0.6; on_n2 -KILL; kill -INT $!; wait $!; cat log >&2
        pkill -STOP -nx slurmd; nesmik-trace --job 1 -o missing --node-timeout 2s --duration 100ms
        pkill -CONT -x slurmd; touch end; await '[ -z "$(squeue -h)" ]'; scontrol show job 1"#;
    on_cluster(&lab, script).says("partial: n2 was cut short").says(" is missing").prints("ExitCode=0:0");
    assert_two_nodes(&lab.profile().0);
    let counts = &lab.profile().0["messages"];
    let [sent, matched] = ["sent", "matched"].map(|key| counts[key].as_u64().unwrap());
    // A round or two at either edge have only one side.
    assert!(sent > 40 && sent - matched <= 24, "{counts}");
    lab.read_timelines("out");
    crate::merging::assert_rounds_agree(&lab, "out");
    assert_eq!(lab.json("missing/profile.json")["absent_nodes"][0]["how"], "is missing");
    assert_eq!(lab.json("killed/profile.json")["regions"][0]["exact"], false);
}

#[test]
fn the_prolog_and_epilog_serve_the_jobs_that_ask_and_drain_no_node() {
    let lab = Lab::alone();
    let configs = checkout().join("configs/slurm");
    // Slurm gives its scripts no PATH.
    lab.write("site.conf", format!("Prolog={0}/prolog\nEpilog={0}/epilog\nPrologFlags=Alloc\n", configs.display()));
    let script = format!(
        "for pid in $(pgrep -x slurmd); do nsenter -m -t $pid mount --bind $PWD/bin /usr/local/bin; done
        submit() {{ {NOBODY} sbatch -N2 -n4 \"$@\"; await '[ -z \"$(squeue -h)\" ]'; }}
        submit --comment=nesmik:TALP,OTF2 --wrap 'srun ./ring 20'; await '[ -e nesmik-job-1/summary.txt ]'
        submit --wrap 'srun ./ring 1'
        submit --comment=nesmik --chdir=/usr --output=$PWD/third --wrap 'echo ran'
        submit --comment=nesmik:Nonsense --wrap true
        sinfo -ho 'nodes %D %T'; cat third; echo owners $(stat -c %u nesmik-job-1/*.* nesmik-job-1/*/* | sort -u)
        echo left $(pgrep -x nesmik-trace)."
    );
    on_cluster(&lab, &script).prints("nodes 2 idle\nran\nowners 65534\nleft .");
    assert_whole(&lab, "nesmik-job-1", 20);
    assert!(lab.read("nesmik-job-1/summary.txt").contains("Parallel efficiency"));
    assert!(!lab.path("nesmik-job-2").exists());
    assert!(lab.read("nesmik-job-4/logs/n1").contains("unknown back end"));
}

#[test]
fn without_slurm_collectors_share_a_folder() {
    let lab = Lab::alone();
    // Here srun only stands in for pdsh, and for mpirun's ssh.
    let script = "GATED=1 sbatch -N2 -n4 --wrap 'srun ./ring 20'; at_gate
        srun --no-allocate -w n1,n2 -n2 --mpi=none nesmik-trace --all --record-only -b OTF2 -o out 2>log &
        await '[ $(grep -c attached log) = 2 ]'; touch start; await '[ -z \"$(squeue -h)\" ]'
        pkill -INT -x nesmik-trace; wait; nesmik-trace convert out -b OTF2";
    on_cluster(&lab, script);
    assert_whole(&lab, "out", 20);
}
