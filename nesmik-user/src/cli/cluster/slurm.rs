//! Slurm's commands.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use crate::cli::client::Stopper;

const ADVICE: &str = "put Slurm's commands on the PATH, or measure this node alone with --local";
/// Shares the job's resources, takes none from it, and outlives any of its own tasks.
const OVERLAP: [&str; 5] = ["--overlap", "--whole", "--mem=0", "--gres=none", "--no-kill"];
const ALWAYS: [&str; 7] = [
    "--ntasks-per-node=1",
    "--mpi=none",
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--export=ALL",
    "--quiet",
    "--job-name=nesmik-trace",
];

fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    std::env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_"))
        .for_each(|(name, _)| _ = command.env_remove(name));
    let output = command
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {program}; {ADVICE}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Expands a list such as `n[1-2]`.
pub fn host_names(list: &str) -> Result<Vec<String>> {
    Ok(ask("scontrol", &["show", "hostnames", list])?.lines().map(String::from).collect())
}

pub struct Job {
    pub id: u32,
    pub user: u32,
    pub nodes: Vec<String>,
}

/// The state, the user and the nodes. Asking for a job array's own id shows all its tasks.
fn describe(id: u32) -> Result<Option<[String; 3]>> {
    let text = ask("squeue", &["--noheader", "--states=all", "--format=%A|%T|%U|%N", &format!("--jobs={id}")])?;
    let own = text.lines().find_map(|line| line.strip_prefix(&format!("{id}|")));
    Ok(own.and_then(|line| line.split('|').map(String::from).collect_array()))
}

impl Job {
    pub fn find(id: u32) -> Result<Self> {
        let unknown = || format!("Slurm tells nothing of job {id}; `squeue` shows the ids of what is running");
        let [state, user, list] = describe(id).with_context(unknown)?.with_context(unknown)?;
        ensure!(state == "RUNNING", "job {id} is {}, and not running", state.to_lowercase());
        Ok(Self { id, user: user.parse()?, nodes: host_names(&list)? })
    }

    /// A controller that does not answer is no reason to stop.
    pub fn has_ended(&self) -> bool {
        let is_over = |[state, ..]: [String; 3]| !["RUNNING", "SUSPENDED"].contains(&&*state);
        describe(self.id)
            .map_or_else(|error| error.to_string().contains("Invalid job id"), |found| found.is_none_or(is_over))
    }

    /// Runs this program on each of these nodes.
    pub fn start_step(&self, nodes: &[String], arguments: &[OsString]) -> Result<Step> {
        let mut srun = Command::new("srun");
        // They describe the user's own steps.
        let is_setting =
            |name: &str| ["SLURM_", "SRUN_"].iter().any(|it| name.starts_with(it)) && !name.starts_with("SLURM_CONF");
        std::env::vars_os()
            .filter(|(name, _)| name.to_str().is_some_and(is_setting))
            .for_each(|(name, _)| _ = srun.env_remove(name));
        match rustix::process::geteuid().as_raw() {
            user if user == self.user => srun.args(OVERLAP).arg(format!("--jobid={}", self.id)),
            // Slurm lets nobody but its owner into a job, and lets root onto any node.
            0 => srun.arg("--no-allocate"),
            _ => bail!("job {} is another user's; run as its owner, or with sudo", self.id),
        };
        let count = nodes.len();
        srun.args(ALWAYS)
            .args([format!("--nodes={count}"), format!("--ntasks={count}"), format!("--nodelist={}", nodes.join(","))])
            .arg(std::env::current_exe()?)
            .args(arguments);
        // Ctrl-C is ours to handle.
        srun.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut srun = srun.spawn().with_context(|| format!("cannot run srun; {ADVICE}"))?;
        let (sender, lines) = channel();
        pass_on(srun.stdout.take(), sender.clone(), Line::Output);
        pass_on(srun.stderr.take(), sender, Line::Message);
        Ok(Step { input: Stopper::new(srun.stdin.take().context("srun has no input")?), lines, srun })
    }
}

pub enum Line {
    Output(String),
    Message(String),
}

fn pass_on(stream: Option<impl Read + Send + 'static>, sender: Sender<Line>, kind: fn(String) -> Line) {
    let lines = stream.into_iter().flat_map(|stream| BufReader::new(stream).split(b'\n').map_while(Result::ok));
    std::thread::spawn(move || {
        lines.for_each(|line| _ = sender.send(kind(String::from_utf8_lossy(&line).into_owned())))
    });
}

pub struct Step {
    /// Every node reads all of it.
    pub input: Stopper,
    pub lines: Receiver<Line>,
    srun: Child,
}

impl Drop for Step {
    /// The nodes end by themselves once their input does, so nothing waits for one that hangs.
    fn drop(&mut self) {
        self.input.stop();
        if self.srun.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = rustix::process::kill_process(
                rustix::process::Pid::from_child(&self.srun),
                rustix::process::Signal::TERM,
            );
        }
    }
}
