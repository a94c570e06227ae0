//! The launched command, and the signals that end a measurement.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

use super::client::Stopper;
use super::user::Environment;

const STOPPING: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
/// Batch systems announce the end of a job's time with these.
const PASSED_ON: [i32; 2] = [SIGUSR1, SIGUSR2];

#[derive(Default)]
pub struct Launched {
    child: Option<Child>,
    /// Until it is reaped, and its id may be another's.
    pid: Arc<Mutex<Option<Pid>>>,
}

impl Launched {
    /// A signal ends the measurement. One that a process sent to us is meant for the command too; one from the
    /// terminal has reached that already.
    pub fn handle_signals(&self, stopper: Stopper) -> Result<()> {
        // The command inherits what is ignored, as under nohup, but not what is handled.
        let ignored = procfs::process::Process::myself()?.stat()?.sigignore;
        let is_wanted = |signal: &i32| ignored >> (signal - 1) & 1 == 0 || *signal == SIGINT;
        let signals = STOPPING.into_iter().chain(PASSED_ON).chain([SIGXFSZ]).filter(is_wanted);
        let mut signals = SignalsInfo::<WithOrigin>::new(signals)?;
        let command = self.pid.clone();
        std::thread::spawn(move || {
            for origin in signals.forever().filter(|origin| origin.signal != SIGXFSZ) {
                if STOPPING.contains(&origin.signal) {
                    stopper.stop();
                }
                if let (Some(_), Ok(signal), Ok(pid)) =
                    (origin.process, Signal::try_from(origin.signal), command.lock())
                {
                    let _ = pid.map(|pid| kill(pid, signal));
                }
            }
        });
        Ok(())
    }

    pub fn start(&mut self, command: &[OsString], environment: &Environment) -> Result<()> {
        let Some((program, arguments)) = command.split_first() else { return Ok(()) };
        let child =
            Command::new(program).args(arguments).envs(environment.iter().cloned()).spawn().map_err(|error| {
                let is_path_reset = error.kind() == ErrorKind::NotFound && std::env::var_os("SUDO_UID").is_some();
                let advice = if is_path_reset { "; sudo resets PATH, so start nesmik-trace without it" } else { "" };
                anyhow::anyhow!("cannot run {}: {error}{advice}", program.display())
            })?;
        self.pid.lock().iter_mut().for_each(|pid| **pid = Some(Pid::from_raw(child.id() as i32)));
        self.child = Some(child);
        Ok(())
    }

    pub fn pid(&self) -> Option<crate::model::Pid> {
        self.child.as_ref().map(|child| crate::model::Pid(child.id()))
    }

    /// Asks without reaping it.
    fn wait_until_ended(&self, flags: WaitPidFlag) -> Option<bool> {
        let id = Id::Pid(Pid::from_raw(self.child.as_ref()?.id() as i32));
        let status = waitid(id, flags | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
        Some(status.map_or_else(|error| error == nix::Error::ECHILD, |status| status.pid().is_some()))
    }

    /// `None` if nothing was launched.
    pub fn has_ended(&self) -> Option<bool> {
        self.wait_until_ended(WaitPidFlag::WNOHANG)
    }

    /// The command's exit status, as a shell would give it.
    pub fn wait(&mut self) -> Result<Option<ExitCode>> {
        self.wait_until_ended(WaitPidFlag::empty());
        self.pid.lock().iter_mut().for_each(|pid| **pid = None);
        let Some(child) = &mut self.child else { return Ok(None) };
        let status = child.wait().context("cannot learn how the command ended")?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).map(|code| ExitCode::from(code as u8)))
    }
}
