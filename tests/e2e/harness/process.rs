use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

const TICK: Duration = Duration::from_millis(3);

/// Only a hang takes this long.
fn patience() -> Duration {
    Duration::from_secs(if std::env::var_os(super::GUEST).is_some() { 200 } else { 45 })
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < patience(), "gave up waiting for {what}");
        std::thread::sleep(TICK);
    }
}

/// A process group of our own, which is killed when this is dropped.
pub struct Running {
    child: Child,
    line: String,
    streams: [NamedTempFile; 2],
}

pub struct Finished {
    pub line: String,
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub(super) fn start(mut command: Command, line: &str) -> Self {
        let streams = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout, stderr] = streams.each_ref().map(|file| std::fs::File::options().append(true).open(file).unwrap());
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).process_group(0).spawn().unwrap();
        Self { child, line: line.into(), streams }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn children(&self) -> Vec<Pid> {
        let list = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid())).unwrap();
        list.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
    }

    fn stream(&self, index: usize) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.streams[index]).unwrap()).into()
    }

    pub fn stdout(&self) -> String {
        self.stream(0)
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until the tool says that it measures.
    pub fn attached(mut self) -> Self {
        wait_until("the attach", || self.has_ended() || self.stream(1).contains("attached"));
        assert!(self.stream(1).contains("attached"), "{}: {}", self.line, self.stream(1));
        self
    }

    pub fn signal(self, signal: Signal) -> Self {
        kill(self.pid(), signal).unwrap();
        self
    }

    /// As a terminal does.
    pub fn signal_group(self, signal: Signal) -> Self {
        killpg(self.pid(), signal).unwrap();
        self
    }

    pub fn finish(self) -> Finished {
        self.finish_within(patience())
    }

    /// For a build, or a virtual machine.
    pub fn finish_slowly(self) -> Finished {
        self.finish_within(patience() * 12)
    }

    fn finish_within(mut self, patience: Duration) -> Finished {
        let start = Instant::now();
        while !self.has_ended() {
            assert!(
                start.elapsed() < patience,
                "gave up waiting for {}\n{}\n{}",
                self.line,
                self.stream(0),
                self.stream(1)
            );
            std::thread::sleep(TICK);
        }
        let status = self.child.wait().unwrap();
        let status = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        let finished = Finished { line: self.line.clone(), status, stdout: self.stream(0), stderr: self.stream(1) };
        assert!(!finished.stderr.contains("panicked"), "{}: {}", finished.line, finished.stderr);
        finished
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A launcher takes its ranks along only if it is asked nicely.
        if !self.has_ended() && killpg(self.pid(), Signal::SIGTERM).is_ok() {
            std::thread::sleep(Duration::from_secs(1));
            let _ = killpg(self.pid(), Signal::SIGKILL);
        }
        let _ = self.child.wait();
    }
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}\n{}\n{}", self.line, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "`{text}` is missing from the messages of {}:\n{}", self.line, self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "`{text}` is missing from the output of {}:\n{}", self.line, self.stdout);
        self
    }
}
