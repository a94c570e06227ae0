//! Regions that programs name themselves, and what `Detection` and `CaPIColl` find in them.

use crate::harness::{CLANG, GCC, Lab, MPICH, assert_near};

const NAMES: &str =
    "nesmik-c nesmik-view dlb caliper caliper-scope kokkos likwid scorep scorep-handle meric roctx nvtx nvtx-range own";

fn annotated() -> String {
    GCC.with("-O2 -std=c++17").program("annotated.cpp")
}

#[test]
fn core_every_interface_and_one_of_the_users_own() {
    let lab = Lab::new();
    let check = || {
        assert_eq!(lab.profile().assert_exact("annotated").counts(), NAMES.split(' ').map(|name| (name, 10)).collect())
    };
    lab.trace(&format!("--annotation timer_on:2,timer_off:0 -- {}", annotated())).ok();
    check();
    lab.trace_attached(&annotated(), 1, "--annotation timer_on:2,timer_off:0");
    check();
}

#[test]
fn they_obey_the_control_file() {
    let lab = Lab::new();
    lab.write("control.txt", "!off()\n!annotate(\"roctx\" \"2-4\")\n!annotate(\"nvtx*\" \"1\")");
    let run = lab
        .trace(&format!("-c control.txt -f t_leaf -- {}", CLANG.with("-O0 -std=c++17").program("annotated.cpp")))
        .ok();
    assert_eq!(lab.profile().counts(), [("roctx", 3), ("t_leaf", 3), ("nvtx", 1), ("nvtx-range", 1)].into());
    assert!(!run.stderr.contains("matches no function"));
}

#[test]
fn pcontrol_stops_and_resumes_measuring() {
    let lab = Lab::new();
    lab.trace(&format!("-f t_step -b TALP,OTF2,Paraver -- {}", MPICH.job(2, "paused.c"))).ok();
    lab.profile().assert_calls(&[("t_step", 10), ("MPI_Barrier", 10), ("MPI_Pcontrol", 0)]);
    assert!(lab.json("out/talp.json")["Application"]["Global"]["elapsedTime"].as_u64() < Some(300_000_000));
    assert!(lab.read_timelines("out")["paraver"]["states"]["14"].as_u64() > Some(600_000_000));
}

fn trace_oddities(lab: &Lab, arguments: &str) -> crate::harness::Finished {
    lab.write("name.txt", "from a file");
    lab.trace(&format!("-f t_throw {arguments} -- {} name.txt", annotated())).ok()
}

#[test]
fn overlapping_regions_keep_their_times_and_any_name_survives_every_format() {
    let lab = Lab::alone();
    trace_oddities(&lab, "-b OTF2,Paraver,Perfetto,NSYS");
    let profile = lab.profile();
    profile.assert_calls(&[("first", 1), ("second", 1), ("from a file", 1), ("\"quoted\" <b>&\nGröße", 1)]);
    ["first", "second"].into_iter().for_each(|name| assert_near(&profile.region(name)["inclusive_ns"], 45e6, 5e6));
    assert_eq!(lab.read_timelines("out").as_object().unwrap().len(), 5);
}

#[test]
fn detection_names_what_is_odd() {
    let lab = Lab::new();
    trace_oddities(&lab, "-b Detection").says("5 regions have findings");
    lab.ok("cat out/detection.txt")
        .prints("first (1 visits)\n  overlaps `second`, which starts within it and stops after it: once at first > second, in process")
        .prints("stray (0 visits)\n  stops without a start: once outside all regions")
        .prints("endless (1 visits)\n  never stops")
        .prints("shared (2 visits)\n  is used from several threads")
        .prints("t_throw (1 visits)\n  is left by an exception or a longjmp");
    assert!(!lab.read("out/detection.txt").contains("from a file"));
    lab.ok("NESMIK_DETECTION_SHOW_ALL_REGIONS=on nesmik-trace convert out -b detection; cat out/detection.txt")
        .prints("from a file (1 visits)\n  is properly nested");
}

#[test]
fn a_hash_collision_is_reported_and_corrupts_nothing() {
    let lab = Lab::new();
    let (one, other) = ("8yn0iYCKYHlIj4-BwPqk", "GReLUrM4wMqfg9yzV3KQ");
    trace_oddities(&lab, "-b CaPIColl,TALP::Tree").says(&format!("hash collision: `{one}` and `{other}`"));
    let collisions = &lab.json("out/capinesmik_collision_detection.json")["collisions"];
    assert_eq!(collisions.as_array().unwrap().len(), 1);
    for (index, (name, visits)) in [(one, 1), (other, 2)].into_iter().enumerate() {
        let key = collisions[0]["paths"][index]["key"].as_str().unwrap();
        assert_eq!(lab.json("out/capinesmik.json")["regions"][key][0], name);
        assert_eq!(lab.json("out/capi-talp.json")["Application"][key]["numMeasurements"], visits);
        assert_eq!(lab.json("out/talp-tree.json")["Application"][name]["numMeasurements"], visits);
        assert_eq!(lab.profile().calls(name), visits);
    }
    lab.ok("NESMIK_JSON_FILE=mine.json nesmik-trace convert out -b CaPIColl; rm out/mine.json
            NESMIK_JSON_FILE=mine.json NESMIK_JSON_OUTPUT=0 nesmik-trace convert out -b CaPIColl; test ! -e out/mine.json");
}
