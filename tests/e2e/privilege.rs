//! Who runs as whom. The users and sudoers rules here exist only in a mount namespace.

use crate::harness::{Finished, GCC, Lab, TOOL};

const ALICE: u32 = 61001;

/// Has `alice`, who may use sudo and is also in group `hpc`, and `bob`, who may not.
fn site() -> Lab {
    let lab = Lab::new();
    lab.ok(&format!(
        "chmod 755 .; mkdir -m 777 home; mkdir -m 700 private; cp {TOOL} {} .
         cp nesmik-trace capable; setcap cap_bpf,cap_perfmon,cap_sys_ptrace=ep capable
         cp /etc/passwd /etc/group /etc/shadow .
         echo 'alice:x:{ALICE}:{ALICE}::'$PWD'/home:/bin/sh' >>passwd; echo 'bob:x:61002:61002::/:/bin/sh' >>passwd
         echo 'alice:*:1::::::' >>shadow; echo 'bob:*:1::::::' >>shadow; echo 'hpc:x:61500:alice' >>group
         printf 'Defaults env_reset,!fqdn\\nalice ALL=NOPASSWD: %s/nesmik-trace\\n' $PWD >sudoers; chmod 440 sudoers",
        GCC.program("steps.c")
    ));
    lab
}

fn as_user(lab: &Lab, user: &str, line: &str) -> Finished {
    lab.write("line", line);
    let mounts = "for file in passwd group shadow sudoers; do mount --bind $file /etc/$file; done";
    let login = format!("setsid -w setpriv --reuid {user} --regid $(id -g {user}) --init-groups");
    lab.run(&format!(
        "rm -rf home/out; unshare --mount sh -ec '{mounts}; cd home; PATH=/usr/bin:/bin {login} bash -e ../line'"
    ))
}

fn assert_measured_for(lab: &Lab, uid: u32) {
    crate::harness::Profile(lab.json("home/out/profile.json")).assert_calls(&[("t_step", 5)]).assert_exact("privilege");
    assert_eq!(lab.ok("find home/out -printf '%U\\n' | sort -u").stdout, format!("{uid}\n"));
}

#[test]
fn under_sudo_the_command_and_the_files_are_the_callers() {
    let lab = site();
    let run = as_user(
        &lab,
        "alice",
        "sudo ../nesmik-trace -o out -f t_step -- sh -c 'id; echo $USER; grep CapPrm /proc/$$/status; ../steps 5'",
    );
    run.ok().prints("uid=61001(alice)").prints("61500(hpc)\nalice\n").prints("CapPrm:\t0000000000000000");
    assert_measured_for(&lab, ALICE);

    lab.ok("echo '!secret' >private/control; ln -s ../private home/planted");
    let refused =
        as_user(&lab, "alice", "sudo ../nesmik-trace -c ../private/control -- true").exits(2).says("Permission denied");
    assert!(!refused.stderr.contains("secret"));
    as_user(&lab, "alice", "sudo ../nesmik-trace -o planted/out -- true").exits(1).says("Permission denied");
    as_user(
        &lab,
        "alice",
        "mkdir out; ln -s ../../private/target out/profile.json; sudo ../nesmik-trace -o out -- true",
    )
    .ok();
    assert_eq!(lab.ok("ls private").stdout, "control\n");
}

#[test]
fn without_sudo_only_the_collector_is_elevated_and_the_environment_stays() {
    let lab = site();
    let line = "-o out -f t_step -- sh -c 'id -u; echo $LD_LIBRARY_PATH; ../steps 5'";
    as_user(&lab, "alice", &format!("LD_LIBRARY_PATH=/mine ../nesmik-trace {line}")).ok().prints("61001\n/mine\n");
    assert_measured_for(&lab, ALICE);
    as_user(&lab, "bob", &format!("LD_LIBRARY_PATH=/mine ../capable {line}")).ok().prints("61002\n/mine\n");
    assert_measured_for(&lab, 61002);

    let refused = as_user(&lab, "bob", "../nesmik-trace -o out -- touch launched")
        .exits(1)
        .says("tracing needs root")
        .says("sudo nesmik-trace");
    assert!(
        refused.stderr.lines().count() <= 2 && !lab.path("home/launched").exists() && !lab.path("home/out").exists()
    );
    as_user(&lab, "bob", "../nesmik-trace doctor").exits(1).prints("FAIL privilege").prints("setcap");
    as_user(&lab, "alice", "../nesmik-trace doctor").ok().prints("through sudo");
}

#[test]
fn capabilities_reach_only_what_the_caller_could_ptrace() {
    let lab = site();
    let roots = lab.start_gated("./steps 5", 1);
    for command in ["-o out --duration 10ms", "status"] {
        as_user(&lab, "bob", &format!("../capable {command} --pid {}", roots.pid())).exits(1).says("may not ptrace");
    }
    as_user(&lab, "bob", &format!("../capable list --pid {}", roots.pid())).exits(1).says("cannot read process");
    let own = "GATED=1 ../steps 5 & until test -e start.ready; do sleep 0.01; done; ../capable -o out -f t_step --pid $! 2>log & \
               until grep -q attached log; do sleep 0.01; done; touch start end; wait $!";
    as_user(&lab, "bob", own).ok();
    assert_measured_for(&lab, 61002);

    lab.ok("cp steps elevated; chmod u+s elevated");
    as_user(&lab, "bob", "../capable -o out -f t_step -- sh -c '../steps 5; ../elevated 100'")
        .ok()
        .says("is not measured: you may not ptrace it");
    assert_measured_for(&lab, 61002);
}

#[test]
fn the_collector_keeps_only_the_capabilities_that_it_needs() {
    let lab = Lab::new();
    let job = lab.start_gated(&format!("{} 1", GCC.program("steps.c")), 1);
    let tool = lab.attach(&job, "-f t_step");
    let collector = procfs::process::Process::new(tool.children()[0].as_raw()).unwrap();
    // DAC_READ_SEARCH, IPC_LOCK, SYS_PTRACE, SYS_NICE, PERFMON, BPF and CHECKPOINT_RESTORE.
    let needed: u64 = [2, 14, 19, 23, 38, 39, 40].iter().map(|bit| 1 << bit).sum();
    for task in collector.tasks().unwrap().flatten() {
        assert_eq!(task.status().unwrap().capprm & !needed, 0);
    }
    lab.open("start");
    lab.open("end");
    tool.finish().ok();
}

#[test]
fn core_doctor_reports_each_topic() {
    let report = Lab::new().ok("nesmik-trace doctor").prints("ok   privilege").prints("ok   eBPF programs");
    report.prints("uprobe_multi").prints("perf_event_paranoid").prints("hardware counters").prints("libmpich");
}
