//! A whole node: cgroups, all its jobs, and `top`. Each test has a PID namespace, and so sees only its own jobs.

use crate::harness::{Finished, GCC, Lab, MPICH, OPEN_MPI, assert_near, installed};

fn on_own_node(lab: &Lab, script: &str) -> Finished {
    lab.write("script", format!("set -e; await() {{ until eval \"$1\"; do sleep 0.02; done; }}\n{script}"));
    lab.ok("unshare --pid --fork --kill-child --mount-proc bash script")
}

#[test]
fn a_job_and_a_cgroup_have_their_present_and_later_processes_under_both_versions() {
    let (lab, steps) = (Lab::new(), GCC.program("steps.c"));
    let id = std::process::id();
    let versions = [
        ("-t cgroup -o none,name=nesmik", format!("slurm_{id}/uid_0/job_7")),
        ("-t cgroup2", format!("slurmstepd_{id}.scope/job_7")),
    ];
    for ((mount, job), choice) in itertools::iproduct!(versions, ["--job 7 --local", "--cgroup $job"]) {
        let script = format!(
            r#"rm -rf out start* end* log; mkdir -p root; mount {mount} none root; job=root/{job}
            trap 'find root/slurm*_{id}* -depth -type d -delete' EXIT; mkdir -p $job/step_0 $job/step_1 ${{job}}1
            within() {{ sh -c 'echo $$ >$0/cgroup.procs; exec "$@"' "$@"; }}
            GATED=1 within $job/step_0 {steps} 10 & first=$!; await '[ -e start.ready ]'
            nesmik-trace {choice} -f t_step -o out 2>log & await 'grep -q attached log'
            touch start end; wait $first; sleep 0.2
            within $job/step_1 {steps} 200; within ${{job}}1 {steps} 3000; {steps} 3000
            kill -INT $!; wait $!"#
        );
        on_own_node(&lab, &script);
        lab.profile().assert_calls(&[("t_step", 210)]).assert_exact(choice);
    }
    lab.run("nesmik-trace --cgroup /etc").exits(1).says("/etc is no cgroup");
}

#[test]
fn all_keeps_jobs_apart_and_leaves_other_programs_alone() {
    let lab = Lab::alone();
    let script = format!(
        "GATED=1 SLURM_JOB_ID=5 {} 3 & first=$!; await '[ \"$(cat start.ready)\" = xx ]'
        nesmik-trace --all -f 't_*' -o out 2>log & await 'grep -q attached log'
        touch start; wait $first; {} 7; {} 5; kill -INT $!; wait $!",
        MPICH.job(2, "ring.c"),
        OPEN_MPI.job(2, "ring.c"),
        GCC.program("steps.c")
    );
    on_own_node(&lab, &script);
    assert!(lab.read("log").contains("ring, of job 5"));
    lab.profile().assert_calls(&[("t_round", 20), ("t_step", 0)]);
    let sent = ["world-1", "world-2"]
        .map(|world| lab.json(&format!("out/{world}/profile.json"))["messages"]["matched"].as_u64().unwrap());
    assert!(sent == [12, 28] || sent == [28, 12], "{sent:?}");
}

#[test]
fn top_shows_a_job_on_a_terminal_in_a_pipe_and_to_prometheus() {
    let lab = Lab::alone();
    lab.sysfs().live_memory().zone("intel-rapl:0", "package-0", 1 << 40);
    // Rank 1 stays at the gate, and the others wait for it. The name has what a label must escape.
    lab.ok(&format!("cp {} 'hung \"a\\b'", MPICH.build.program("hung.c")));
    let script = format!(
        r#"export TMUX_TMPDIR=$PWD; screen() {{ tmux capture-pane -p; }}
        tmux new-session -d -x 120 -y 30 'sh on-tree nesmik-trace top -i 300ms --renew 1s --prometheus live.prom; echo ended $?; sleep 60'
        await 'screen | grep -q "0 MPI jobs"'
        GATED=1 SLURM_JOB_ID=5 {} 4 ./hung* & await '[ -e start.ready ] || [ -e end.ready ]'
        await '[ $(screen | grep -o "100% MPI" | wc -l) = 3 ]'; sleep 1.5; await 'screen | grep -q "efficiency 0.25"'; screen >shown; cp live.prom kept.prom
        tmux send-keys q; await 'screen | grep -q "ended 0"'; tmux kill-server
        nesmik-trace top -n 2 -i 200ms | cat >piped
        {promtool} check metrics <kept.prom; {promtool} check metrics <live.prom; touch start end; wait"#,
        MPICH.launcher,
        promtool = installed("promtool")
    );
    on_own_node(&lab, &script);
    let (shown, piped, metrics) = (lab.read("shown"), lab.read("piped"), lab.read("kept.prom"));
    for text in [&shown, &piped] {
        assert!(
            text.contains("job 5: hung \"a\\b, 4 ranks")
                && text.contains("MPI efficiency 0.25")
                && text.contains("100% MPI ########## MPI_Recv"),
            "{text}"
        );
    }
    assert!(
        shown.contains("memory ") && shown.contains("power 0 W") && !piped.contains(['\x1b', 'W']),
        "{shown}{piped}"
    );
    assert_eq!(piped.matches("1 MPI job").count(), 2);
    let value = |start: &str| {
        metrics
            .lines()
            .find(|line| line.starts_with(start))
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            .into()
    };
    assert_near(&value("nesmik_job_load_balance_ratio{slurm_job=\"5\""), 0.25, 0.01);
    // Four controllers read a line in each nanosecond.
    assert_near(&value("nesmik_memory_bandwidth_bytes_per_second"), 256e9, 10e9);
    assert!(lab.read("live.prom").ends_with("nesmik_jobs 0\n"));
}
