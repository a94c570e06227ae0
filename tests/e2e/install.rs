//! `cargo install` and the packages give a tool that works outside the checkout, with no eBPF toolchain.

use crate::harness::{GCC, Lab, checkout, installed};

/// Unoptimised, and on the dependencies that the tests were built with.
fn check_install(lab: &Lab, origin: &str) {
    let built = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap().display();
    let own = "{ opt-level = 0, debug = false, incremental = false }";
    // A packaged crate has lost the workspace's profile.
    let profile = "[profile.dev]\nopt-level = 1\ndebug = false\nbuild-override.opt-level = 0";
    lab.write("quick.toml", format!("build.build-dir = '{built}'\n{profile}\npackage.nesmik-trace = {own}"));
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

/// Traces a static program in a root that has nothing else but the kernel's own file systems.
fn check_in_root(lab: &Lab, tool: &str) {
    lab.ok(&format!("cp {} root; mkdir root/proc root/sys", GCC.with("-O2 -static").program("steps.c")));
    let mounts = "mount --rbind /proc root/proc; mount --rbind /sys root/sys";
    lab.ok(&format!(
        "unshare --mount sh -ec '{mounts}; chroot root {tool} -o /out -f t_step -- /steps 4'; mv root/out ."
    ));
    lab.profile().assert_calls(&[("t_step", 4)]);
}

#[test]
fn the_tarball_needs_nothing_installed() {
    let lab = Lab::new();
    lab.ok(&format!("mkdir root; tar -C root --strip-components 1 -xf {}/*.tar.gz", installed("../dist")));
    check_in_root(&lab, "/bin/nesmik-trace");
}

#[test]
fn the_deb_installs_with_its_manual_and_completions() {
    let lab = Lab::new();
    lab.ok(&format!(
        "mkdir -p root/var/lib/dpkg; dpkg --root root --log /dev/null --install {}/*.deb",
        installed("../dist")
    ));
    check_in_root(&lab, "/usr/bin/nesmik-trace");
    lab.ok("zcat root/usr/share/man/man1/nesmik-trace.1.gz").prints(".TH nesmik-trace 1").prints("duration");
    let complete = "COMP_WORDS=(nesmik-trace --dur) COMP_CWORD=1; $(complete -p nesmik-trace | grep -o '_nesmik[^ ]*') nesmik-trace --dur; echo $COMPREPLY";
    lab.ok(&format!(". root/usr/share/bash-completion/completions/nesmik-trace; {complete}")).prints("--duration");
    lab.ok("visudo --check --file root/usr/share/nesmik-trace/configs/sudoers");
}
