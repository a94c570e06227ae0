//! Chores: `cargo xtask --help` lists them.

mod bench;
mod dist;
mod ebpf;
mod install;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Build the tool and trace the bundled example
    Demo,
    /// Install what the tests need, then run the lints and every test
    Test,
    /// Regenerate the eBPF object that is kept in the repository
    BuildEbpf,
    /// Make a tarball and a .deb in target/dist
    Dist,
    /// Time the tool beside its peers
    Bench {
        /// Only these
        #[arg(value_parser = bench::names())]
        names: Vec<String>,
    },
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(root());
    match Task::parse() {
        Task::Demo => demo(&shell),
        Task::Test => test(&shell),
        Task::BuildEbpf => ebpf::regenerate(&shell),
        Task::Dist => dist::run(&shell, "release"),
        Task::Bench { names } => bench::run(&shell, &names),
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

fn target_dir() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Builds the release binary and returns its path.
fn build_tool(shell: &Shell) -> Result<PathBuf> {
    cmd!(shell, "cargo build --locked --release --package nesmik-trace --bins --examples").run()?;
    Ok(target_dir().join("release/nesmik-trace"))
}

fn demo(shell: &Shell) -> Result<()> {
    let tool = build_tool(shell)?;
    let example = target_dir().join("release/examples/heat");
    Ok(cmd!(shell, "{tool} -f heat::* -- {example}").run()?)
}

fn test(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    let own = ["--locked", "--package", "nesmik-trace"];
    // Installing mostly waits for the network, so the compiler works meanwhile.
    let install_and_check = |shell: &Shell| install::test_tools(shell).and_then(|()| check_source(shell));
    beside(shell, install_and_check, || {
        cmd!(shell, "cargo build {own...} --test e2e --example synthetic").run()?;
        dist::run(shell, "dev")
    })?;
    // Nothing runs beside these: even a task in idle time changes the waits and switches that they measure.
    test_end_to_end(shell)
}

/// A busy host can push a time past its tolerance, so tests that fail only by that get a second run. No others do.
fn test_end_to_end(shell: &Shell) -> Result<()> {
    let (test, log) =
        (["cargo", "test", "--locked", "--package", "nesmik-trace", "--test", "e2e"], target_dir().join("e2e.log"));
    let script = r#""$@" | tee "$0""#;
    let Err(error) = cmd!(shell, "bash -o pipefail -c {script} {log} {test...}").run() else { return Ok(()) };
    let output = shell.read_file(log)?;
    let failures = output.split("\n---- ").filter_map(|failure| failure.split_once(" stdout ----"));
    let (names, reasons): (Vec<_>, Vec<_>) = failures.unzip();
    if names.is_empty() || !reasons.iter().all(|reason| reason.contains(" ± ")) {
        return Err(error.into());
    }
    let [cargo, arguments @ ..] = test;
    Ok(cmd!(shell, "{cargo} {arguments...} -- --exact {names...}").run()?)
}

/// Runs both to their end, the first in a thread of its own.
fn beside(
    shell: &Shell,
    first: impl FnOnce(&Shell) -> Result<()> + Send,
    second: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let own = shell.clone();
    std::thread::scope(|scope| {
        let first = scope.spawn(move || first(&own));
        second().and(first.join().expect("a chore does not panic"))
    })
}

/// The lints and the unit tests. They have a build folder of their own, whose lock keeps nobody waiting.
fn check_source(shell: &Shell) -> Result<()> {
    let ruff = install::tools_dir().join("python/bin/ruff");
    cmd!(shell, "{ruff} check --no-cache tests xtask").run()?;
    cmd!(shell, "{ruff} format --no-cache --line-length 120 --check tests xtask").run()?;
    let biome = install::biome();
    cmd!(shell, "{biome} check --error-on-warnings").run()?;
    ebpf::check(shell)?;
    cmd!(shell, "cargo clippy --locked --profile quick --all-targets -- -D warnings").run()?;
    Ok(cmd!(shell, "cargo test --locked --profile quick --package nesmik-trace --lib").run()?)
}
