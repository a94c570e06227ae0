//! The privileged process. It keeps the probes in place and passes on what they see; it reads no configuration,
//! starts no program and writes no file.

mod calibration;
mod catcher;
mod describer;
mod handles;
mod protocol;
mod pump;
mod rights;
mod sampling;
mod seeding;
mod session;
mod stacks;
mod tracker;

use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
pub use protocol::{Call, Job, Report, Request, Stack, Targets, ThreadAtAttach, receive, send};
pub use rights::{has_privilege, set_capabilities};
pub use sampling::announce_counters;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTOU};

use crate::model::Pid;

const MAX_REQUEST_BYTES: u64 = 16 << 20;
/// Lets a batch of records through in one write.
const PIPE_BYTES: usize = 1 << 20;

/// Serves one request from standard input, until that is closed.
pub fn serve() -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    // Suspended, we would keep threads waiting.
    [SIGTSTP, SIGTTOU].into_iter().try_for_each(ignore)?;
    let _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), PIPE_BYTES);
    let mut output = BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    send(&mut output, &Report::Hello)?;
    let Some(request) = receive::<Request>(io::stdin().take(MAX_REQUEST_BYTES)) else { return Ok(()) };
    crate::kernel::start_logging(request.options);
    let served = rights::Rights::limit(request.options).and_then(|rights| {
        let closed = stop.clone();
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            closed.store(true, Ordering::Relaxed);
        });
        match request.job {
            Job::Stacks(ref pids) => send(&mut output, &Report::Stacks(stacks::take(pids, &request, rights)?)),
            Job::Measure { .. } => session::run(&request, rights, &stop, &mut output),
        }
    });
    // If the front end is gone, nobody is left to tell.
    let _ = served.or_else(|error| send(&mut output, &Report::Failed(format!("{error:#}"))));
    Ok(())
}

fn own_pid() -> Pid {
    Pid(std::process::id())
}

/// Unlike `SIG_IGN`, this is not passed on to other programs.
pub fn ignore(signal: i32) -> Result<()> {
    signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    Ok(())
}
