//! Counts and efficiencies of MPI jobs.

use serde_json::Value;

use crate::harness::{Lab, MPICH, MPIS, OPEN_MPI, assert_near, installed, shared, traced_paths, wait_until};

#[track_caller]
fn assert_efficiencies(region: &Value, [parallel, communication, balance]: [f64; 3], tolerance: f64) {
    assert_near(&region["parallelEfficiency"], parallel, tolerance);
    assert_near(&region["mpiCommunicationEfficiency"], communication, tolerance);
    assert_near(&region["mpiLoadBalance"], balance, tolerance);
}

#[test]
fn known_waits_give_the_efficiencies_of_the_arithmetic() {
    // The ranks compute for 2, 2, 3 and 4 of 5 units.
    let expected = [2.75 / 5.0, 4.0 / 5.0, 2.75 / 4.0];
    let counts =
        [("compute", 5), ("run", 4), ("MPI_Allreduce", 4), ("MPI_Bcast", 4), ("MPI_Barrier", 4), ("MPI_Finalize", 4)];
    let lab = Lab::alone();
    for mpi in MPIS {
        lab.trace(&format!("-f run -f compute -- {}", mpi.job(4, "waits.c"))).ok().says("### Parallel efficiency:");
        lab.profile()
            .assert_calls(&counts)
            .assert_calls(&[("MPI_Init", 4), ("MPI_Comm_rank", 4)])
            .assert_exact(mpi.launcher);
        assert_eq!(lab.profile().ranks(), [0, 1, 2, 3]);
        let global = &lab.json("out/talp.json")["Application"]["Global"];
        assert_efficiencies(global, expected, 0.02);
        assert_eq!((&global["numMpiCalls"], &global["numCpus"]), (&24.into(), &4.into()));

        lab.trace_attached(&mpi.job(4, "waits.c"), 4, "-f run -f compute");
        lab.profile().assert_calls(&counts).assert_calls(&[("MPI_Init", 0)]).assert_exact(mpi.launcher);
        assert_eq!(lab.profile().ranks(), [0, 1, 2, 3]);
        assert_efficiencies(&lab.json("out/talp.json")["Application"]["run"], expected, 0.02);
    }
}

#[test]
fn the_blade_toy_gives_what_talp_gives() {
    let (Some(page), Some(samples)) = (shared("background/blade-viewer.txt"), shared("reference/data/talp")) else {
        return;
    };
    let lab = Lab::alone();
    let page = std::fs::read_to_string(page).unwrap();
    let toy = lab.write(
        "toy.cpp",
        format!("#define OMPI_SKIP_MPICXX\n#include <mpi.h>{}", page.split("#include <mpi.h>").nth(1).unwrap()),
    );
    lab.trace(&format!("-- {}", OPEN_MPI.job(4, &toy))).ok();
    let ours = lab.json("out/talp.json");
    assert_efficiencies(&ours["Application"]["Global"], [0.86, 0.93, 0.925], 0.01);

    let sample = |name: &str| std::fs::read_to_string(samples.join(name)).unwrap();
    let theirs: Value = serde_json::from_str(&sample("sample-4r.json")).unwrap();
    for pointer in ["", "/resources", "/Application/Global", "/Process/Global/0"] {
        let keys = |document: &Value| {
            document.pointer(pointer).unwrap().as_object().unwrap().keys().cloned().collect::<Vec<_>>()
        };
        assert_eq!(keys(&ours), keys(&theirs));
    }
    assert_eq!(ours["Application"]["Global"]["numMpiCalls"], theirs["Application"]["Global"]["numMpiCalls"]);
    for table in ["pop.csv", "process.csv"] {
        assert_eq!(
            lab.read(&format!("out/talp-{table}")).lines().next(),
            sample(&format!("sample-4r-{table}")).lines().next()
        );
    }
}

#[test]
fn convert_gives_the_outputs_of_a_run_and_talp_pages_accepts_them() {
    let lab = Lab::new();
    lab.trace(&format!("-f 't_*' -- {} 5", MPICH.job(2, "busy.cpp"))).ok();
    lab.ok("mkdir -p runs/copy; cp -r out/recording runs/copy; nesmik-trace convert runs/copy; diff -r out runs/copy");
    lab.ok(&format!(
        "mkdir -p pages/job; cp out/talp.json pages/job; {} ci-report -i pages -o site --no-badge",
        installed("python/bin/talp")
    ));
    lab.ok("grep -rq t_step site");

    lab.trace(&format!("--record-only -- {} 5", MPICH.job(2, "busy.cpp"))).ok();
    assert_eq!(lab.ok("ls out").stdout, "recording\n");
    lab.ok("nesmik-trace convert out -b Default").says("lacks a timeline");
    lab.profile().assert_calls(&[("MPI_Allreduce", 10)]);
}

#[test]
fn many_ranks_share_their_links() {
    let lab = Lab::alone();
    lab.trace(&format!("-f 't_*' -- {} 5", OPEN_MPI.job(12, "busy.cpp"))).ok();
    lab.profile().assert_calls(&[("MPI_Init", 12), ("t_step", 60), ("MPI_Allreduce", 60)]).assert_exact("12 ranks");
}

#[test]
fn two_worlds_get_a_folder_each() {
    let lab = Lab::new();
    lab.trace(&format!("-- sh -c '{0} 3; {0} 3'", MPICH.job(2, "busy.cpp"))).ok();
    lab.profile().assert_calls(&[("MPI_Allreduce", 12)]);
    for world in ["world-1", "world-2"] {
        assert_eq!(lab.json(&format!("out/{world}/talp.json"))["resources"]["numMpiRanks"], 2);
    }
}

/// LAMMPS's melt example, for so many steps.
pub fn melt(lab: &Lab, steps: u32) -> String {
    lab.ok(&format!(
        "sed 's/^run.*/thermo_modify flush yes\\nrun {steps}/' /usr/share/lammps/examples/melt/in.melt >in.melt"
    ));
    format!("{} 2 lmp -in in.melt -log melt.log -screen none", OPEN_MPI.launcher)
}

fn physics(lab: &Lab) -> Vec<String> {
    let log = lab.read("melt.log");
    let table = log
        .lines()
        .skip_while(|line| !line.trim().starts_with("Step"))
        .take_while(|line| !line.starts_with("Loop time"));
    table.map(str::to_owned).collect()
}

#[test]
fn lammps_keeps_its_results_launched_and_attached() {
    let lab = Lab::alone();
    let line = melt(&lab, 2500);
    lab.ok(&line);
    let expected = physics(&lab);
    assert_eq!(expected.len(), 52);

    lab.trace(&format!("-f 'LAMMPS_NS::Verlet::*' -- {line}")).ok();
    assert_eq!(physics(&lab), expected);
    lab.profile()
        .assert_calls(&[("LAMMPS_NS::Verlet::run", 2), ("LAMMPS_NS::Verlet::setup", 2)])
        .assert_exact("launched");

    lab.ok("rm melt.log");
    let mut job = lab.start(&line);
    wait_until("the first step", || lab.path("melt.log").exists() && physics(&lab).len() > 1);
    lab.attach(&job, "-f 'LAMMPS_NS::Verlet::*' --duration 300ms").finish().ok().says("MPI Parallel efficiency");
    assert!(!job.has_ended());
    job.finish().ok();
    assert_eq!(physics(&lab), expected);
    lab.profile().assert_calls(&[("LAMMPS_NS::Verlet::run", 2)]).assert_exact("attached");
    assert!(lab.profile().calls("MPI_Send") > 0);
}

#[test]
fn lammps_with_every_function_selected() {
    let lab = Lab::alone();
    let line = melt(&lab, 50);
    lab.ok(&line);
    let expected = physics(&lab);
    assert!(
        lab.ok("nesmik-trace list /usr/lib/x86_64-linux-gnu/liblammps.so.0 | wc -l")
            .stdout
            .trim()
            .parse::<u32>()
            .unwrap()
            > 9000
    );
    lab.trace(&format!("-f '*@liblammps' --level trace -- {line}")).ok();
    assert_eq!(physics(&lab), expected);
    lab.profile().assert_calls(&[("LAMMPS_NS::PairLJCut::compute", 102)]).assert_exact("every function");
    let paths = traced_paths(&lab.ok("nesmik-trace convert out -b Default").stdout);
    assert_eq!(paths["MPI_Finalize"], 2, "a frame was left open");
}
