//! `doctor`: what this machine offers, each with its remedy.

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;
use itertools::Itertools;

use crate::collector::has_privilege;
use crate::kernel::{Kernel, Options, Tracefs, has_uprobe_multi};
use crate::model::printable;
use crate::plan::mpi_abi;
use crate::symbols::{Binary, open_regular};

const PMUS: &str = "/sys/bus/event_source/devices";

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Good,
    /// Tracing works without it.
    Limited,
    Fatal,
}

type Finding = (Verdict, String);

pub fn doctor(options: Options) -> Result<ExitCode> {
    let kernel = [
        ("privilege", privilege()),
        ("BTF", btf()),
        ("eBPF programs", programs(options)),
        ("uprobe_multi", batching()),
    ];
    // What follows reads files and runs programs that the user chooses.
    super::user::become_caller()?;
    let machine = [
        ("perf_event_paranoid", paranoia()),
        ("hardware counters", pmus(&["cpu", "cpu_core"], "none; a virtual machine needs a virtual PMU from its host")),
        ("uncore counters", pmus(&["uncore_imc", "amd_umc"], "none; on bare metal, load intel_uncore or amd_uncore")),
        ("energy counters", pmus(&["power"], "none; on bare metal, load the rapl module")),
        ("MPI libraries", mpi_libraries()),
    ];
    let findings = kernel.iter().chain(&machine).collect_vec();
    let lines = findings.iter().map(|(topic, (verdict, text))| {
        let mark = match verdict {
            Verdict::Good => "ok",
            Verdict::Limited => "note",
            Verdict::Fatal => "FAIL",
        };
        format!("{mark:<5}{topic:<21}{}", printable(text))
    });
    let system = rustix::system::uname();
    super::print(&format!("Linux {}\n{}", system.release().to_string_lossy(), lines.format("\n")))?;
    Ok(if findings.iter().any(|(_, (verdict, _))| *verdict == Verdict::Fatal) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn privilege() -> Finding {
    let may_sudo = || {
        let mut sudo = Command::new("sudo");
        sudo.args(["--non-interactive", "--list"]).args(std::env::current_exe()).arg("collect");
        sudo.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
    };
    match has_privilege() {
        true if rustix::process::geteuid().is_root() => (Verdict::Good, "root".into()),
        true => (Verdict::Good, "capabilities; you may trace what you could ptrace".into()),
        false if may_sudo() => (Verdict::Good, "the collector is started through sudo".into()),
        false => (
            Verdict::Fatal,
            "none without a password; use sudo, or have an admin run `setcap cap_bpf,cap_perfmon,cap_sys_ptrace=ep` on this program".into(),
        ),
    }
}

fn btf() -> Finding {
    match Path::new("/sys/kernel/btf/vmlinux").exists() {
        true => (Verdict::Good, "present".into()),
        false => (Verdict::Fatal, "missing; mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF".into()),
    }
}

const UNTESTED: &str = "not tested without privilege; run `sudo nesmik-trace doctor`";

fn programs(options: Options) -> Finding {
    let load = || {
        let mut kernel = Kernel::new(options, &mut Default::default())?;
        kernel.start()?;
        kernel.tasks().map(drop)
    };
    crate::kernel::start_logging(options);
    match has_privilege().then(load) {
        None => (Verdict::Limited, UNTESTED.into()),
        Some(Ok(())) => (Verdict::Good, "the kernel accepts them".into()),
        Some(Err(error)) => {
            (Verdict::Fatal, format!("{error:#}; they need Linux 5.8 or RHEL 8.4, with uprobes and not in lockdown"))
        }
    }
}

fn batching() -> Finding {
    if !has_privilege() {
        return (Verdict::Limited, UNTESTED.into());
    }
    match has_uprobe_multi().then_some(()).ok_or_else(Tracefs::open) {
        Ok(()) => (Verdict::Good, "present".into()),
        Err(Ok(_)) => {
            (Verdict::Limited, "missing, so tracefs is used: same results, but it needs root; Linux 6.10 has it".into())
        }
        Err(Err(error)) => (Verdict::Fatal, format!("missing, and {error:#}")),
    }
}

fn paranoia() -> Finding {
    match std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").map(|text| text.trim().parse::<i32>()) {
        Ok(Ok(level @ ..=2)) => (Verdict::Good, format!("{level}, which does not restrict the collector")),
        Ok(Ok(level)) => (
            Verdict::Limited,
            format!("{level}, which may bar capabilities; use sudo, or `sysctl kernel.perf_event_paranoid=2`"),
        ),
        _ => (Verdict::Fatal, "missing; boot a kernel built with CONFIG_PERF_EVENTS".into()),
    }
}

fn pmus(prefixes: &[&str], remedy: &str) -> Finding {
    let names =
        std::fs::read_dir(PMUS).into_iter().flatten().flatten().map(|entry| entry.file_name().display().to_string());
    let is_wanted =
        |name: &String| prefixes.contains(&name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '_'));
    match names.filter(is_wanted).sorted().join(", ") {
        none if none.is_empty() => (Verdict::Limited, remedy.into()),
        names => (Verdict::Good, names),
    }
}

fn mpi_libraries() -> Finding {
    let path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let usual =
        ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib64/openmpi/lib", "/usr/lib64/mpich/lib", "/usr/local/lib"];
    let entries = std::env::split_paths(&path)
        .chain(usual.map(Into::into))
        .filter_map(|it| it.read_dir().ok())
        .flatten()
        .flatten();
    let paths = entries
        .filter(|it| it.file_name().as_encoded_bytes().starts_with(b"libmpi"))
        .filter_map(|it| it.path().canonicalize().ok());
    let is_mpi = |path: &std::path::PathBuf| {
        open_regular(path)
            .is_ok_and(|file| Binary::read(file, path, "/".as_ref()).is_ok_and(|binary| mpi_abi(&binary).is_some()))
    };
    match paths.unique().filter(is_mpi).map(|path| path.display().to_string()).join(", ") {
        none if none.is_empty() => {
            (Verdict::Limited, "none on the library path; load your MPI module (a job's own is found anyway)".into())
        }
        paths => (Verdict::Good, paths),
    }
}
