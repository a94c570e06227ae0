//! The front end's handle on the collector.

use std::fs::File;
use std::io::{BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};

use super::user::{self, Environment};
use crate::collector::{Job, Order, Report, Request, has_privilege, receive, send};
use crate::kernel::Options;
use crate::model::Pid;

pub const NO_PRIVILEGE: &str = "tracing needs root, and sudo did not grant it. Run `sudo nesmik-trace ...`, or ask your admin \
    for a sudoers rule or file capabilities; `nesmik-trace doctor` tells more";

pub struct Collector {
    process: Child,
    reports: BufReader<ChildStdout>,
    requests: Stopper,
}

/// Closing the collector's input ends its work; so does our death.
#[derive(Clone)]
pub struct Stopper(Arc<Mutex<Option<Box<dyn Write + Send>>>>);

impl Stopper {
    pub fn new(input: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Some(Box::new(input)))))
    }

    pub fn stop(&self) {
        self.0.lock().iter_mut().for_each(|input| **input = None);
    }

    /// Does nothing once stopped.
    pub fn tell(&self, write: impl Fn(&mut Box<dyn Write + Send>) -> Result<()>) -> Result<()> {
        self.0.lock().iter_mut().flat_map(|input| input.as_mut()).try_for_each(write)
    }

    /// That the collector has died shows in its reports.
    pub fn order(&self, order: &Order) {
        let _ = self.tell(|input| send(input, order));
    }

    pub fn has_stopped(&self) -> bool {
        self.0.lock().is_ok_and(|input| input.is_none())
    }
}

impl Collector {
    /// Starts the collector if we have privilege, and leaves this process without.
    pub fn start_directly() -> Result<(Option<Self>, Environment)> {
        let direct = has_privilege().then(|| Self::spawn(Command::new("/proc/self/exe"))).transpose()?;
        Ok((direct, user::become_caller()?))
    }

    /// Call once the user's input is checked, as sudo may ask for a password.
    pub fn or_through_sudo(direct: Option<Self>) -> Option<Self> {
        let mut collector = direct.or_else(|| Self::through_sudo().ok())?;
        matches!(receive(&mut collector.reports), Some(Report::Hello)).then_some(collector)
    }

    fn through_sudo() -> Result<Self> {
        let mut sudo = Command::new("sudo");
        if File::open("/dev/tty").is_err() {
            sudo.arg("--non-interactive");
        }
        sudo.arg("--prompt=nesmik-trace needs root for its collector; password for %p: ")
            .arg("--")
            .arg(std::env::current_exe()?);
        Self::spawn(sudo)
    }

    fn spawn(mut command: Command) -> Result<Self> {
        let mut process = command
            .arg("collect")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the collector")?;
        let reports = BufReader::new(process.stdout.take().context("the collector has no output")?);
        Ok(Self {
            requests: Stopper::new(process.stdin.take().context("the collector has no input")?),
            reports,
            process,
        })
    }

    pub fn ask(&mut self, options: Options, job: Job) -> Result<()> {
        let request = Request { front_end: Pid(std::process::id()), options, job };
        self.requests.tell(|input| send(input, &request))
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
