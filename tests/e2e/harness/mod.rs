//! Builds programs, runs them with and without the tool, and reads the results without the tool's own code.

mod build;
mod process;
mod results;
mod sysfs;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{PoisonError, RwLock};

pub use build::{Build, CLANG, GCC, MPICH, MPIS, Mpi, OPEN_MPI, builds, program_cache};
pub use process::{Finished, Running, wait_until};
pub use results::{Profile, assert_near, own_paths, traced_paths};
pub use sysfs::SOFTWARE;

pub const TOOL: &str = env!("CARGO_BIN_EXE_nesmik-trace");
/// Set for the tests that also run in the virtual machine, which is slow and has no compiler.
pub const GUEST: &str = "NESMIK_TEST_GUEST";

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The virtual machine has one.
pub fn has_two_cpus() -> bool {
    std::thread::available_parallelism().unwrap().get() > 1
}

/// What `cargo xtask test` has installed.
pub fn installed(path: &str) -> String {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tools").join(path).display().to_string()
}

/// Reference data from beside the checkout.
pub fn shared(path: &str) -> Option<PathBuf> {
    let found = Some(checkout().with_file_name("shared").join(path)).filter(|path| path.exists());
    found.or_else(|| {
        eprintln!("skipped: ../shared/{path} is absent");
        None
    })
}

static MACHINE: RwLock<()> = RwLock::new(());

/// A test's own folder, in which its commands run.
pub struct Lab {
    folder: tempfile::TempDir,
    _turn: Box<dyn std::any::Any + Sync>,
}

impl Lab {
    pub fn new() -> Self {
        Self::with_turn(Box::new(MACHINE.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// For tests that hold waits against the clock, or need every CPU.
    pub fn alone() -> Self {
        Self::with_turn(Box::new(MACHINE.write().unwrap_or_else(PoisonError::into_inner)))
    }

    fn with_turn(turn: Box<dyn std::any::Any + Sync>) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), _turn: turn }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Starts a line of shell, in which `nesmik-trace` is the tool. The last command keeps the process id.
    pub fn start(&self, line: &str) -> Running {
        let path = format!("{}:{}", Path::new(TOOL).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.args(["-ec", line]).current_dir(self.folder.path()).env("PATH", path).env_remove("SUDO_UID");
        command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        Running::start(command, line)
    }

    pub fn run(&self, line: &str) -> Finished {
        self.start(line).finish()
    }

    pub fn ok(&self, line: &str) -> Finished {
        self.run(line).ok()
    }

    pub fn slow(&self, line: &str) -> Finished {
        self.start(line).finish_slowly().ok()
    }

    /// Runs the tool with the output folder `out`, made afresh.
    pub fn trace(&self, arguments: &str) -> Finished {
        self.start_trace(arguments).finish()
    }

    pub fn start_trace(&self, arguments: &str) -> Running {
        let _ = std::fs::remove_dir_all(self.path("out"));
        self.start(&format!("nesmik-trace -o out --max-overhead off {arguments}"))
    }

    /// Starts a program, and waits until so many of its processes are at its gate "start".
    pub fn start_gated(&self, line: &str, processes: u64) -> Running {
        self.ok("rm -f start start.ready end end.ready");
        let running = self.start(&format!("GATED=1 {line}"));
        self.wait_at("start", processes);
        running
    }

    /// Starts `steps.c` for good, and waits until it is in its loop.
    pub fn start_stepping(&self, build: Build) -> Running {
        let job = self.start(&format!("{} 100000000000", build.program("steps.c")));
        wait_until("its loop", || {
            self.run(&format!("nesmik-trace status --pid {}", job.pid())).stdout.contains("t_step")
        });
        job
    }

    pub fn wait_at(&self, gate: &str, processes: u64) {
        wait_until(gate, || self.path(&format!("{gate}.ready")).metadata().is_ok_and(|it| it.len() == processes));
    }

    pub fn open(&self, gate: &str) {
        self.write(gate, "");
    }

    pub fn attach(&self, job: &Running, arguments: &str) -> Running {
        self.start_trace(&format!("--pid {} {arguments}", job.pid())).attached()
    }

    /// Attaches to a program at its gate, and lets it run to its end. Returns its results and the tool's.
    pub fn trace_attached(&self, line: &str, processes: u64, arguments: &str) -> (Finished, Finished) {
        let job = self.start_gated(line, processes);
        self.trace_to_end(job, arguments)
    }

    pub fn trace_to_end(&self, job: Running, arguments: &str) -> (Finished, Finished) {
        let tool = self.attach(&job, arguments);
        self.open("start");
        self.open("end");
        (job.finish().ok(), tool.finish().ok())
    }

    pub fn profile(&self) -> Profile {
        Profile(self.json("out/profile.json"))
    }

    /// Has independent readers check every timeline in a folder against its `profile.json`, and returns what they
    /// have read.
    pub fn read_timelines(&self, folder: &str) -> serde_json::Value {
        let script = checkout().join("tests/readers.py");
        let read = self.ok(&format!("PATH={}:$PATH python {} {folder}", installed("python/bin"), script.display()));
        serde_json::from_str(&read.stdout).unwrap()
    }

    /// The program behaves as it does untraced, and the trace has the call paths that the program has counted.
    pub fn check_paths(&self, pattern: &str, line: &str) {
        let untraced = self.run(line);
        let traced = self.trace(&format!("-f '{pattern}' -b Default --record-only -- {line}"));
        let sorted =
            |run: &Finished| (run.status, itertools::sorted(run.stdout.lines().map(str::to_owned)).collect::<Vec<_>>());
        assert_eq!(sorted(&traced), sorted(&untraced), "{line}: {}", traced.stderr);
        self.assert_paths(&untraced);
    }

    /// The recording has the program's own call paths, and is sure of them.
    pub fn assert_paths(&self, program: &Finished) {
        let (expected, events) = (own_paths(&program.stdout), self.ok("nesmik-trace convert out -b Default"));
        assert!(!expected.is_empty());
        assert_eq!(traced_paths(&events.stdout), expected, "{}", program.line);
        self.profile().assert_counts(&expected).assert_exact(&program.line);
    }
}
