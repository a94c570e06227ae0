//! Names, sources, and `list`.

use crate::harness::{GCC, Lab};

#[test]
fn cpp_functions_have_their_source_names_pie_or_not() {
    let lab = Lab::new();
    for flags in ["-O0 -fPIE -pie", "-O2 -fno-pie -no-pie"] {
        lab.trace(&format!(
            "-f 'mesh::*' -f original -f alias -x '*operator+' -- {}",
            GCC.with(flags).program("names.cpp")
        ))
        .ok();
        let expected = [
            ("alias", 6),
            ("mesh::Grid::Grid", 1),
            ("mesh::Grid::operator*", 1),
            ("mesh::Grid::refine(double)", 2),
            ("mesh::Grid::refine(int)", 1),
            ("mesh::Grid::~Grid", 1),
            ("mesh::twice<int>", 1),
        ];
        let profile = lab.profile();
        assert_eq!(profile.counts(), expected.into(), "{flags}");
        let region = profile.region("mesh::Grid::refine(int)");
        assert!(
            region["file"].as_str().unwrap().ends_with("tests/programs/names.cpp") && region["line"] == 11,
            "{region}"
        );
    }
}

#[test]
fn fortran_names_match_in_any_case() {
    let lab = Lab::new();
    lab.trace(&format!("-f MESH::Refine -f 'SMO*' -- {}", GCC.with("-O0").program("modules.f90"))).ok().prints("17");
    assert_eq!(lab.profile().counts(), [("mesh::refine", 4), ("smooth", 1)].into());
}

#[test]
fn wildcards_stay_out_of_the_runtimes_unless_they_are_named() {
    let lab = Lab::new();
    let steps = format!("{} 5 1", GCC.program("steps.c"));
    lab.trace(&format!("-f '*' -- {steps}")).ok();
    lab.profile().assert_calls(&[("main", 1), ("t_step", 5), ("usleep", 0)]);
    for pattern in ["'usle*@libc'", "usleep"] {
        lab.trace(&format!("-f {pattern} -- {steps}")).ok();
        assert_eq!(lab.profile().counts(), [("usleep", 5)].into());
    }
}

#[test]
fn list_shows_functions_and_why_some_cannot_be_probed() {
    let lab = Lab::new();
    let hidden = GCC.program("hidden.c");
    let listed =
        lab.ok(&format!("nesmik-trace list {hidden} 't_*'")).prints("hidden.c:6\tcannot be probed: it is inlined");
    assert_eq!(
        listed.stdout.lines().map(|line| line.split('\t').next().unwrap()).collect::<Vec<_>>(),
        ["t_gone", "t_partly", "t_plain"]
    );
    let job = lab.start_gated(&hidden, 1);
    lab.ok(&format!("nesmik-trace list --pid {} -f t_plain -f usleep", job.pid()))
        .prints("t_plain\thidden")
        .prints("usleep\tlibc.so.6");
    lab.run(&format!("nesmik-trace list {hidden} t_plian")).exits(1).says("did you mean `t_plain`");
    lab.open("start");
    job.finish().ok();
}

#[test]
fn a_name_cannot_reach_the_terminal_or_a_spreadsheet_as_a_command() {
    let lab = Lab::new();
    lab.ok(&format!("objcopy --redefine-sym t_step=$'=t,\"\\e[2J\\n' {} odd", GCC.program("steps.c")));
    assert!(!lab.trace("-f '=t*' -- ./odd 3").ok().stderr.contains('\u{1b}'));
    lab.profile().assert_calls(&[("=t,\"\u{1b}[2J\n", 3)]);
    assert!(lab.read("out/talp-pop.csv").contains("\"'=t,\"\"\u{1b}[2J\n\","));
}
