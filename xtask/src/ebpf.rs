//! Builds the eBPF object with stable Rust, reproducibly.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{install, root, target_dir};

const KEPT_OBJECT: &str = "nesmik-user/src/kernel/nesmik.bpf.o";

pub fn regenerate(shell: &Shell) -> Result<()> {
    Ok(shell.write_file(KEPT_OBJECT, build(shell)?)?)
}

/// Lints the source, and fails unless it reproduces the kept object.
pub fn check(shell: &Shell) -> Result<()> {
    cargo(shell, "clippy")?.args(["--", "-D", "warnings"]).run()?;
    ensure!(
        build(shell)? == shell.read_binary_file(KEPT_OBJECT)?,
        "{KEPT_OBJECT} is not what its source gives with this toolchain; run `cargo xtask build-ebpf`"
    );
    Ok(())
}

fn build(shell: &Shell) -> Result<Vec<u8>> {
    cargo(shell, "build")?.run()?;
    Ok(shell.read_binary_file(target_dir().join("ebpf-build/bpfel-unknown-none/ebpf/nesmik-ebpf"))?)
}

fn cargo<'a>(shell: &'a Shell, verb: &str) -> Result<Cmd<'a>> {
    install::bpf_linker(shell)?;
    let library = install::rust_src(shell)?;
    let cargo_home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(std::env::home_dir()?.join(".cargo"))).unwrap_or_default();
    let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
    let flags = [
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        // Before Linux 6.7, the verifier refuses a loop that falls through into its head, as rotated ones do.
        "-Clink-arg=--llvm-args=-disable-block-placement".to_owned(),
        remap(root(), "nesmik-trace"),
        remap(&cargo_home, "cargo"),
        remap(&library, "library"),
    ];
    let build_dir = target_dir().join("ebpf-build");
    Ok(cmd!(shell, "cargo {verb} --locked --package nesmik-ebpf --profile ebpf --target bpfel-unknown-none")
        .args(["-Z", "build-std=core", "--target-dir"])
        .arg(build_dir)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}
