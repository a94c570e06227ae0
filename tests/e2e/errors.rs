//! Bad input gets one clear message, before anything is launched.

use crate::harness::{GCC, Lab};

#[test]
fn mistakes_in_a_control_file_are_located() {
    let lab = Lab::new();
    for (text, place, cause) in [
        ("# first\n!trce(\"a\")", "bad.txt:2:2:", "annotate, profile, trace"),
        ("!trace(\"solve)", "bad.txt:1:8:", "never closed"),
        ("!trace(\"a\" \"9-3\")", "bad.txt:1:13:", "reversed"),
        ("!trace(\"a\" \"0\")", "bad.txt:1:13:", "count from 1"),
        ("!off(\"a\")\n!trace()", "bad.txt:2:1:", "must be the first"),
    ] {
        lab.write("bad.txt", text);
        lab.trace("-c bad.txt -- touch launched").exits(2).says(place).says(cause).says(text.lines().last().unwrap());
    }
    lab.trace("-c missing.txt -- touch launched").exits(2).says("cannot read the control file missing.txt");
    lab.trace("-c /dev/zero -- touch launched").exits(2).says("larger than");
    assert_eq!(lab.ok("ls").stdout, "bad.txt\n");
}

#[test]
fn unknown_names_list_the_valid_ones() {
    let lab = Lab::new();
    lab.trace("-b talpp -- true").exits(2).says("Default").says("TALP");
    lab.trace("--level high -- true").exits(2).says("annotate").says("forceoff");
    lab.trace("--duration soon -- true").exits(2).says("like 30s");
    lab.trace("").exits(2).says("--pid");
}

#[test]
fn missing_targets() {
    let lab = Lab::new();
    lab.trace("--pid 4194304").exits(1).says("there is no process 4194304").says("pgrep");
    lab.trace("-- ./absent").exits(1).says("cannot run ./absent");
    lab.run("nesmik-trace convert nowhere").exits(1).says("nowhere holds no recording");
    assert_eq!(lab.ok("ls").stdout, "");
}

#[test]
fn a_pattern_that_matches_nothing_says_where_it_looked_and_what_is_near() {
    let lab = Lab::new();
    let steps = format!("{} 1", GCC.program("steps.c"));
    lab.trace(&format!("-f t_stpe -- {steps}"))
        .ok()
        .says("`t_stpe` matches no function in steps")
        .says("did you mean `t_step`");
    lab.trace(&format!("-f 't_*@libnone' -- {steps}")).ok().says("none of the files in use");

    let job = lab.start_gated(&steps, 1);
    let stderr = lab.attach(&job, "-f 'T_ru*' --duration 10ms").finish().exits(1).stderr;
    let [warning, start] = ["did you mean `t_run`", "attached"].map(|text| stderr.find(text).expect(&stderr));
    assert!(warning < start, "a running program's patterns are checked at once");
}

#[test]
fn an_earlier_recording_is_never_overwritten() {
    let lab = Lab::new();
    lab.ok("nesmik-trace -o run -- true; cp -r run before");
    lab.run("nesmik-trace -o run -- touch launched").exits(1).says("earlier recording");
    lab.ok("diff -r run before; test ! -e launched; nesmik-trace -- true & nesmik-trace -- true; wait $!");
    assert_eq!(lab.ok("ls -d nesmik-true-*/profile.json | wc -l").stdout, "2\n");
}
