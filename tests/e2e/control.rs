//! The tool-control language. In `control.c`, each invocation of a region makes one call of `MPI_Barrier`.

use crate::harness::{GCC, Lab, MPICH, Profile, assert_near, shared, traced_paths};

/// The invocations of each region of the loop.
const ROUNDS: u64 = 250;
/// In each round 13 invocations, and 5 before the loop.
const BARRIERS: u64 = 13 * ROUNDS + 5;

struct Controlled {
    profile: Profile,
    /// The calls of `MPI_Barrier` that are on the timeline.
    traced: u64,
}

fn run(lab: &Lab, control: &str, arguments: &str) -> Controlled {
    lab.write("control.txt", control);
    lab.trace(&format!("-c control.txt {arguments} -- {}", MPICH.build.program("control.c"))).ok();
    let paths = traced_paths(&lab.ok("nesmik-trace convert out -b Default").stdout);
    let traced = paths.iter().filter(|(path, _)| path.ends_with("MPI_Barrier")).map(|(_, count)| count).sum();
    Controlled { profile: lab.profile(), traced }
}

const SYNTAX_EXAMPLE: &str = r#"# Comments and empty lines are ignored.

!trace()
!trace("my_region")
!profile("another_region")
!annotate("third_region")
!off("disabled_region")
!trace("my_region" "5")
!trace("my_region" "1-10")
!profile("my_region" "2, 5, 7-15")
"#;

const INITIAL_LEVEL_EXAMPLE: &str = "!trace()\n!annotate(\"important_region\")\n";

const LAST_EXAMPLE: &str = r#"!trace()
!profile("comm" "10-50")
!annotate("init")
!trace("compute" "1, 5, 100-200")
!forceoff("debug")
!profile("allreduce")
"#;

#[test]
fn the_examples_here_are_all_of_the_manual() {
    let Some(manual) = shared("background/nesmik-tool-control.txt") else { return };
    let directives =
        |text: &str| text.lines().filter(|line| line.starts_with('!')).map(str::to_owned).collect::<Vec<_>>();
    let ours = [SYNTAX_EXAMPLE, INITIAL_LEVEL_EXAMPLE, LAST_EXAMPLE].concat();
    assert_eq!(directives(&std::fs::read_to_string(manual).unwrap()), directives(&ours));
}

#[test]
fn core_the_examples_of_the_manual() {
    let lab = Lab::new();
    let Controlled { profile, traced } = run(&lab, SYNTAX_EXAMPLE, "");
    let profiled = BARRIERS - ROUNDS - 3 * ROUNDS;
    profile.assert_calls(&[
        ("my_region", ROUNDS),
        ("another_region", ROUNDS),
        ("third_region", ROUNDS),
        ("disabled_region", 0),
    ]);
    assert_eq!((profile.calls("MPI_Barrier"), traced), (profiled, profiled - ROUNDS - 11));

    let Controlled { profile, traced } = run(&lab, INITIAL_LEVEL_EXAMPLE, "--level off");
    assert_eq!(
        (profile.calls("important_region"), profile.calls("MPI_Barrier"), traced),
        (ROUNDS, BARRIERS - ROUNDS, BARRIERS - ROUNDS)
    );

    let Controlled { profile, traced } = run(&lab, LAST_EXAMPLE, "");
    profile.assert_calls(&[("comm", 41), ("init", ROUNDS), ("compute", 103), ("debug", 0), ("allreduce", ROUNDS)]);
    let profiled = BARRIERS - (ROUNDS - 41) - ROUNDS - (ROUNDS - 103) - 2 * ROUNDS;
    assert_eq!((profile.calls("MPI_Barrier"), traced), (profiled, profiled - 41 - ROUNDS));
}

#[test]
fn each_level_measures_what_it_says() {
    let lab = Lab::new();
    for (level, expected) in [
        ("off", (0, 0, 0)),
        ("annotate", (ROUNDS, 0, 0)),
        ("profile", (ROUNDS, BARRIERS, 0)),
        ("TRACE", (ROUNDS, BARRIERS, BARRIERS)),
        ("forceoff", (0, 0, 0)),
    ] {
        let Controlled { profile, traced } = run(&lab, "", &format!("-f comm --level {level}"));
        assert_eq!((profile.calls("comm"), profile.calls("MPI_Barrier"), traced), expected, "{level}");
    }
}

#[test]
fn the_first_level_comes_from_the_file_the_flag_the_variable_or_the_back_end() {
    let lab = Lab::new();
    lab.write("annotate.txt", "!annotate()");
    for (settings, arguments, expected) in [
        ("", "", (ROUNDS, BARRIERS)),
        ("NESMIK_BACKEND=Default", "", (ROUNDS, 0)),
        ("NESMIK_BACKEND=Default", "-b talp", (ROUNDS, BARRIERS)),
        ("", "-b Default,TALP", (ROUNDS, BARRIERS)),
        ("NESMIK_MEASUREMENT_LEVEL=off", "", (0, 0)),
        ("NESMIK_MEASUREMENT_LEVEL=off", "--level profile", (ROUNDS, BARRIERS)),
        ("NESMIK_MEASUREMENT_LEVEL=off NESMIK_CONFIG_FILE=annotate.txt", "--level profile", (ROUNDS, 0)),
        ("NESMIK_CONFIG_FILE=missing.txt", "-c annotate.txt", (ROUNDS, 0)),
        ("NESMIK_CONFIG_FILE= NESMIK_BACKEND= NESMIK_MEASUREMENT_LEVEL=", "", (ROUNDS, BARRIERS)),
    ] {
        lab.ok(&format!(
            "rm -rf out; {settings} nesmik-trace -o out -f comm {arguments} -- {}",
            MPICH.build.program("control.c")
        ));
        assert_eq!(
            (lab.profile().calls("comm"), lab.profile().calls("MPI_Barrier")),
            expected,
            "{settings} {arguments}"
        );
    }
}

#[test]
fn regions_inherit_and_may_switch_on_again_unless_forced_off() {
    let lab = Lab::new();
    let control = "!off()\n!off(\"disabled_region\")\n!forceoff(\"debug\")\n!profile(\"inner\")";
    run(&lab, control, "-f plain").profile.assert_calls(&[("inner", ROUNDS), ("plain", 0), ("MPI_Barrier", ROUNDS)]);
    let control = "!off()\n!annotate(\"disabled_region\" \"3-4\")";
    run(&lab, control, "-f plain").profile.assert_calls(&[("disabled_region", 2), ("plain", 2), ("MPI_Barrier", 0)]);
    // Invocations count while they are off, too.
    let control = "!off()\n!profile(\"inner\" \"499-600\")\n!forceoff(\"debug\")";
    run(&lab, control, "").profile.assert_calls(&[("inner", 1)]);
}

#[test]
fn the_last_matching_line_wins_and_other_names_are_globs() {
    let lab = Lab::new();
    let control = "!off()\n!off(\"third_region\")\n!annotate(\"*_region\" \"1-20\")\n!off(\"my_region\" \"11-99\")";
    run(&lab, control, "").profile.assert_calls(&[("my_region", 10), ("third_region", 20), ("another_region", 20)]);

    lab.write("control.txt", "!off()\n!annotate(\"mesh::Grid::operator*\")\n!annotate(\"original\" \"2-3\")");
    lab.trace(&format!("-c control.txt -f 'mesh::*' -- {}", GCC.program("names.cpp"))).ok();
    // Invocations count per thread, and two threads make three each.
    assert_eq!(lab.profile().counts(), [("mesh::Grid::operator*", 1), ("original", 4)].into());
}

#[test]
fn an_invocation_that_is_already_open_is_in_no_range() {
    let lab = Lab::new();
    for (ranges, expected) in [("\"1\"", 1), ("\"2\"", 0), ("", 2)] {
        lab.write("control.txt", format!("!off()\n!profile(\"held\" {ranges})"));
        lab.trace_attached(&MPICH.build.program("control.c"), 1, "-c control.txt -f plain");
        lab.profile().assert_calls(&[("held", expected), ("plain", expected)]);
    }
}

#[test]
fn time_below_profile_is_not_in_the_efficiencies() {
    let lab = Lab::alone();
    let elapsed = |control| {
        lab.write("control.txt", control);
        lab.trace(&format!("-c control.txt -- {}", MPICH.build.program("control.c"))).ok();
        lab.json("out/talp.json")["Application"]["Global"]["usefulTime"].clone()
    };
    assert_near(&elapsed("!off()\n!profile(\"nap\")"), 200e6, 20e6);
    assert_near(&elapsed("!annotate(\"nap\")"), 0.0, 100e6);
}

#[test]
fn files_as_editors_save_them() {
    let lab = Lab::new();
    let text = "# Größe\r\n\t!OFF ( )\r\n!Annotate( \"t_step\",\"2 - 4\" ) # why\r\n";
    let utf16: Vec<u8> = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), text.replace('\n', "").into_bytes(), utf16] {
        lab.write("control.txt", bytes);
        lab.trace(&format!("-c control.txt -- {} 9", GCC.program("steps.c"))).ok();
        lab.profile().assert_calls(&[("t_step", 3)]);
    }
}

#[test]
fn the_example_configurations_work() {
    let lab = Lab::new();
    let steps = GCC.program("steps.c");
    for name in ["skip-warm-up.nesmik", "lammps.nesmik"] {
        lab.trace(&format!("-c {}/configs/{name} -- {steps} 1", crate::harness::checkout().display()))
            .ok()
            .says("matches no function");
    }
}
