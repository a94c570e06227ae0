//! `cargo install` gives a tool that works outside the checkout, with no eBPF toolchain.

use crate::harness::{GCC, Lab, checkout};

/// Unoptimised, and on the dependencies that the tests were built with.
fn check_install(lab: &Lab, origin: &str) {
    let built = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap().display();
    let own = "{ opt-level = 0, debug = false, incremental = false }";
    lab.write("quick.toml", format!("build.build-dir = '{built}'\n[profile.dev.package]\nnesmik-trace = {own}"));
    lab.slow(&format!("cargo install --locked --root tool --target-dir target --debug --config quick.toml {origin}"));
    lab.ok(&format!("rm -rf source; tool/bin/nesmik-trace -o out -f t_step -- {} 4", GCC.program("steps.c")));
    lab.profile().assert_calls(&[("t_step", 4)]);
}

/// Commits the checkout's files, as they are now, to a repository of their own.
fn copy_source(lab: &Lab) {
    lab.ok(&format!(
        "mkdir source; git -C {0} ls-files -zco --exclude-standard | tar -C {0} --null --ignore-failed-read -cT - | tar -C source -x
         cd source; git init -q; git add -A; git -c user.name=test -c user.email=test@localhost commit -qm source",
        checkout().display()
    ));
}

#[test]
fn from_a_git_url() {
    let lab = Lab::new();
    copy_source(&lab);
    check_install(&lab, &format!("--git file://{} nesmik-trace", lab.path("source").display()));
}

#[test]
fn from_the_packaged_crates() {
    let lab = Lab::new();
    copy_source(&lab);
    lab.ok("cd source; cargo package --no-verify --target-dir ../packed -p nesmik-common -p nesmik-trace; cd ..
            for name in nesmik-common nesmik-trace; do mkdir $name; tar -C $name --strip-components 1 -xf packed/package/$name-*.crate; done");
    check_install(&lab, "--path nesmik-trace --config 'patch.crates-io.nesmik-common.path=\"nesmik-common\"'");
}
