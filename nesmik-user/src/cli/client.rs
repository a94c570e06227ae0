//! The front end's handle on the collector.

use std::fs::File;
use std::io::BufReader;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};

use super::user::{self, Environment};
use crate::collector::{Job, Report, Request, has_privilege, receive, send};
use crate::kernel::Options;
use crate::model::Pid;

const NO_PRIVILEGE: &str = "tracing needs root, and sudo did not grant it. Run `sudo nesmik-trace ...`, or ask your admin \
    for a sudoers rule or file capabilities; `nesmik-trace doctor` tells more";

pub struct Collector {
    process: Child,
    reports: BufReader<ChildStdout>,
    requests: Stopper,
}

/// Closing the collector's input ends its work; so does our death.
#[derive(Clone)]
pub struct Stopper(Arc<Mutex<Option<ChildStdin>>>);

impl Stopper {
    pub fn stop(&self) {
        self.0.lock().iter_mut().for_each(|input| **input = None);
    }
}

impl Collector {
    /// Starts the collector with privilege, and leaves this process without. `prepare` runs as the user, before anyone
    /// is asked for a password.
    pub fn start<T>(prepare: impl FnOnce(Environment) -> Result<T>) -> Result<(Self, T)> {
        let direct = has_privilege().then(|| Self::spawn(Command::new("/proc/self/exe"))).transpose()?;
        let prepared = prepare(user::become_caller()?)?;
        let mut collector = direct.map_or_else(Self::through_sudo, Ok)?;
        match receive(&mut collector.reports) {
            Some(Report::Hello) => Ok((collector, prepared)),
            _ => bail!(NO_PRIVILEGE),
        }
    }

    fn through_sudo() -> Result<Self> {
        let mut sudo = Command::new("sudo");
        if File::open("/dev/tty").is_err() {
            sudo.arg("--non-interactive");
        }
        sudo.arg("--prompt=nesmik-trace needs root for its collector; password for %p: ")
            .arg("--")
            .arg(std::env::current_exe()?);
        Self::spawn(sudo).map_err(|_| anyhow!(NO_PRIVILEGE))
    }

    fn spawn(mut command: Command) -> Result<Self> {
        let mut process = command
            .arg("collect")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the collector")?;
        let reports = BufReader::new(process.stdout.take().context("the collector has no output")?);
        Ok(Self { requests: Stopper(Arc::new(Mutex::new(process.stdin.take()))), reports, process })
    }

    pub fn ask(&mut self, options: Options, job: Job) -> Result<()> {
        let request = Request { front_end: Pid(std::process::id()), options, job };
        self.requests.0.lock().iter_mut().flat_map(|input| input.as_mut()).try_for_each(|input| send(input, &request))
    }

    pub fn stopper(&self) -> Stopper {
        self.requests.clone()
    }

    /// `None` once the collector has ended.
    pub fn next(&mut self) -> Result<Option<Report>> {
        match receive(&mut self.reports) {
            Some(Report::Failed(message)) => Err(anyhow!(message)),
            report => Ok(report),
        }
    }
}

impl Drop for Collector {
    /// When this returns, the probes are gone.
    fn drop(&mut self) {
        self.requests.stop();
        let _ = std::io::copy(&mut self.reports, &mut std::io::sink());
        let _ = self.process.wait();
    }
}
