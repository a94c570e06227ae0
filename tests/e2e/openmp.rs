//! Teams under libgomp and libomp.

use crate::harness::{Build, CLANG, GCC, Lab, MPICH, assert_near, traced_paths};

fn runtimes() -> [Build; 2] {
    [GCC, CLANG].map(|build| build.with("-O2 -fopenmp"))
}

#[test]
fn designed_imbalance_under_both_runtimes_even_when_they_spin() {
    let lab = Lab::alone();
    for build in runtimes() {
        lab.trace(&format!("-f t_uneven -b TALP,OTF-CPT -- env OMP_WAIT_POLICY=active {}", build.program("teams.c")))
            .ok()
            .says("OpenMP Parallel");
        let region = &lab.json("out/talp.json")["Application"]["t_uneven"];
        assert_eq!((&region["numCpus"], &region["numOmpParallels"]), (&2.into(), &1.into()));
        for (key, expected) in [
            ("parallelEfficiency", 4.0 / 6.0),
            ("ompSerializationEfficiency", 4.0 / 5.0),
            ("ompLoadBalance", 5.0 / 6.0),
            ("ompSchedulingEfficiency", 1.0),
        ] {
            assert_near(&region[key], expected, 0.02);
        }
        // Both threads work for 2 units, and the path through them has 3.
        assert_near(&crate::summaries::reported(&lab, "OMP Serialisation Efficiency:"), 2.0 / 3.0, 0.03);
    }
}

#[test]
fn a_hybrid_program_has_both_kinds_of_efficiency() {
    let lab = Lab::alone();
    let job = MPICH.with("-O2 -fopenmp -DWITH_MPI").job(2, "teams.c");
    lab.trace(&format!("-f 't_*' -b TALP,OTF2,Paraver,Perfetto,NSYS -- env OMP_WAIT_POLICY=passive {job}")).ok();
    let region = &lab.json("out/talp.json")["Application"]["t_uneven"];
    // Of 12 units, 7 are work, 1 is MPI, 2 are imbalance and 2 are serial, one of those during MPI.
    for (key, expected) in
        [("parallelEfficiency", 7.0 / 12.0), ("ompParallelEfficiency", 8.0 / 12.0), ("mpiLoadBalance", 2.5 / 3.0)]
    {
        assert_near(&region[key], expected, 0.02);
    }
    let read = lab.read_timelines("out");
    assert_eq!((&read["otf2"]["teams"]["2"], &read["otf2"]["threads"]), (&4.into(), &4.into()));
    assert_near(&read["paraver"]["states"]["5"], 2.0 * 250e6, 50e6);
    assert!(
        lab.read("out/trace.pcf").find("   60000018").unwrap() < lab.read("out/trace.pcf").find("   60000019").unwrap()
    );
}

fn assert_constructs(lab: &Lab, rounds: u64, context: &str) {
    let (profile, threads) = (lab.profile(), 3 * rounds);
    let sum = |prefix| {
        profile.counts().into_iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, calls)| calls).sum::<u64>()
    };
    assert_eq!(
        [sum("!$omp parallel @"), sum("!$omp task @")],
        [threads, 5 * rounds],
        "{context}: {:?}",
        profile.counts()
    );
    let counts = [
        ("!$omp barrier", threads),
        ("!$omp implicit barrier", threads),
        ("!$omp critical", threads),
        ("!$omp taskwait", rounds),
    ];
    profile.assert_calls(&counts).assert_calls(&[("!$omp create task", 5 * rounds)]).assert_exact(context);
}

#[test]
fn constructs_are_counted_and_named_by_function_and_line() {
    let lab = Lab::new();
    for build in runtimes().into_iter().chain([GCC, CLANG].map(|build| build.with("-O0 -fopenmp"))) {
        let program = build.program("teams.c");
        lab.trace(&format!("-f t_constructs -f t_leaf -b CaPI,OTF2,Paraver -- {program} 20")).ok();
        assert_constructs(&lab, 20, &program);
        lab.profile().assert_calls(&[
            ("t_leaf", 160),
            ("!$omp parallel @t_constructs:31", 60),
            ("!$omp task @t_constructs:40", 100),
        ]);
        // Workers go on in their master's call path.
        assert!(
            lab.json("out/capinesmik.json")["regions"]
                .as_object()
                .unwrap()
                .values()
                .all(|path| path[0] == "t_constructs")
        );
        lab.read_timelines("out");
    }
}

#[test]
fn a_stripped_program_and_an_attach_within_a_parallel_region() {
    let lab = Lab::new();
    for build in runtimes() {
        lab.ok(&format!("strip -o stripped {}", build.program("teams.c")));
        lab.trace("-- ./stripped 4").ok();
        assert_constructs(&lab, 4, "stripped");
        lab.trace_attached("./stripped 4", 3, "-b OTF2");
        assert_constructs(&lab, 4, "attached");
        assert_eq!(lab.read_timelines("out")["otf2"]["teams"]["3"], 12);
    }
}

#[test]
fn workers_take_the_level_of_their_master() {
    let lab = Lab::new();
    lab.write("control.txt", "!off()\n!trace(\"t_constructs\" \"2-3\")");
    lab.trace(&format!("-c control.txt -f t_leaf -- {} 5", runtimes()[0].program("teams.c"))).ok();
    assert_constructs(&lab, 2, "controlled");
    let paths = traced_paths(&lab.ok("nesmik-trace convert out -b Default").stdout);
    assert_eq!(paths.iter().filter(|(path, _)| path.ends_with("t_leaf")).map(|(_, calls)| calls).sum::<u64>(), 16);
}
