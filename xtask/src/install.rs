//! Installs what the tests and benchmarks need, on Debian and its relatives, and says so.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::target_dir;

const BPF_LINKER: &str = "0.10.4";
const BIOME: &str = "biome=2.4.10";

const TEST_PACKAGES: &str = "g++ gfortran clang golang-go binutils openmpi-bin libopenmpi-dev mpich libmpich-dev \
    lammps lammps-examples python3-venv python3-mpi4py bubblewrap sudo libcap2-bin bpftrace qemu-system-x86 \
    busybox-static cpio xz-utils libomp-dev hpcc elk-lapw otf2-tools python3-otf2 time \
    slurmctld slurmd slurm-client munge iproute2 tmux chromium";

/// Independent readers of our outputs, and the linter for the scripts that use them.
const PYTHON_PACKAGES: &[&str] = &[
    "talp-pages==3.8.0",
    "pycubexr==2.1.1",
    "pertalde==0.1.5",
    "perfetto==0.59.1",
    "protobuf",
    "playwright==1.66.1",
    "ruff",
];

const NEWER_MPIS: &[(&str, &str)] = &[("openmpi-5", "openmpi=5.0.11"), ("mpich-5", "mpich=5.0.2")];

pub fn test_tools(shell: &Shell) -> Result<()> {
    debian_packages(shell, TEST_PACKAGES)?;
    python_readers(shell)?;
    for (folder, package) in
        NEWER_MPIS.iter().filter(|(folder, _)| !tools_dir().join(folder).join("bin/mpicc").exists())
    {
        announce(&format!("conda-forge's {package} into {}", tools_dir().join(folder).display()));
        conda_packages(shell, &tools_dir().join(folder), &[package])?;
    }
    if !biome().exists() {
        announce(&format!("conda-forge's {BIOME} as {}", biome().display()));
        conda_packages(shell, &tools_dir().join("biome"), &[BIOME])?;
    }
    // The first has no `uprobe_multi`, and the second can preempt a probe.
    ["6.1", "6.12"].into_iter().try_for_each(|version| kernel(shell, version))?;
    if !tools_dir().join("promtool").exists() {
        unpack(shell, "prometheus", "usr/bin/promtool", &tools_dir().join("promtool"))?;
    }
    Ok(())
}

/// Where the tests look for what no system package holds.
pub fn tools_dir() -> PathBuf {
    target_dir().join("tools")
}

/// Lints and formats the report's scripts.
pub fn biome() -> PathBuf {
    tools_dir().join("biome/bin/biome")
}

fn announce(what: &str) {
    eprintln!("xtask: installing {what}");
}

pub fn debian_packages(shell: &Shell, packages: &str) -> Result<()> {
    let installed = |package: &&str| {
        let status = cmd!(shell, "dpkg-query --status {package}").ignore_stderr().read();
        status.is_ok_and(|status| status.contains("install ok installed"))
    };
    let missing: Vec<&str> = packages.split_whitespace().filter(|package| !installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    announce(&missing.join(" "));
    let elevate = if cmd!(shell, "id -u").read()? == "0" { "env" } else { "sudo" };
    cmd!(shell, "{elevate} apt-get update -qq").run()?;
    cmd!(shell, "{elevate} DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends {missing...}")
        .run()
        .context("install these packages with your system's package manager")
}

fn python_readers(shell: &Shell) -> Result<()> {
    let environment = tools_dir().join("python");
    let stamp = environment.join("installed");
    let wanted = PYTHON_PACKAGES.join(" ");
    if shell.read_file(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    announce(&format!("{wanted} into {}", environment.display()));
    cmd!(shell, "/usr/bin/python3 -m venv --system-site-packages {environment}").run()?;
    cmd!(shell, "{environment}/bin/pip install --quiet {PYTHON_PACKAGES...}").run()?;
    Ok(shell.write_file(stamp, wanted)?)
}

pub fn kernel_image(version: &str) -> PathBuf {
    tools_dir().join(format!("vmlinuz-{version}"))
}

/// Unpacks one of Debian's kernels, for the tests to boot.
fn kernel(shell: &Shell, version: &str) -> Result<()> {
    let image = kernel_image(version);
    if image.exists() {
        return Ok(());
    }
    let pattern =
        format!(r"^linux-image-{}\.[0-9]+(-[0-9]+|\+deb12)-cloud-amd64-unsigned$", version.replace('.', r"\."));
    let found = cmd!(shell, "apt-cache search --names-only {pattern}").read()?;
    let package = found.lines().filter_map(|line| line.split(' ').next()).max_by_key(|name| (name.len(), *name));
    let package = package
        .with_context(|| format!("no Linux {version} package is known; the tests need Debian 12's package lists"))?;
    unpack(shell, package, "boot/vmlinuz-*", &image)
}

/// Takes one file of a Debian package, without installing that.
fn unpack(shell: &Shell, package: &str, pattern: &str, to: &Path) -> Result<()> {
    announce(&format!("{pattern} of {package} as {}", to.display()));
    let scratch = shell.create_temp_dir()?;
    let _inside = shell.push_dir(scratch.path());
    cmd!(shell, "apt-get download -qq {package}").run()?;
    let line = format!("dpkg -x *.deb . && mv {pattern} \"$0\"");
    Ok(cmd!(shell, "sh -c {line} {to}").run()?)
}

pub fn bpf_linker(shell: &Shell) -> Result<()> {
    if cmd!(shell, "bpf-linker --version").read().is_ok_and(|version| version.contains(BPF_LINKER)) {
        return Ok(());
    }
    announce(&format!("bpf-linker {BPF_LINKER}"));
    Ok(cmd!(shell, "cargo install --locked --debug bpf-linker@{BPF_LINKER}").run()?)
}

/// Returns the source folder of the standard library: rustup's or, where rustup cannot download, conda-forge's.
pub fn rust_src(shell: &Shell) -> Result<PathBuf> {
    let version = cmd!(shell, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    let conda = tools_dir().join(format!("rust-src-{version}"));
    let prefixes = [PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?), conda.clone()];
    let find = || prefixes.iter().map(|prefix| prefix.join("lib/rustlib/src/rust/library")).find(|it| it.exists());
    if find().is_none() {
        announce("rust-src");
        if cmd!(shell, "rustup component add rust-src").ignore_stderr().run().is_err() {
            conda_packages(shell, &conda, &["--no-deps", &format!("rust-src={version}")])?;
        }
    }
    find().context("rust-src is missing; run `rustup component add rust-src`")
}

fn conda_packages(shell: &Shell, prefix: &PathBuf, packages: &[&str]) -> Result<()> {
    cmd!(shell, "micromamba create --quiet --yes --prefix {prefix} --channel conda-forge {packages...}")
        .run()
        .context("this needs micromamba: https://mamba.readthedocs.io")
}
