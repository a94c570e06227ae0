//! The privileged process. It keeps the probes in place and passes on what they see; it reads no configuration,
//! starts no program and writes no file.

mod calibration;
mod catcher;
mod describer;
mod handles;
mod pauses;
mod polls;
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
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::Result;
pub use protocol::{
    Call, Job, Measuring, Mode, Order, Pause, Poll, Report, Request, Stack, ThreadAtAttach, receive, send,
};
pub use rights::{has_privilege, set_capabilities};
pub use sampling::announce_counters;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTOU};

use crate::model::Pid;

const MAX_REQUEST_BYTES: u64 = 16 << 20;
/// Lets a batch of records through in one write.
const PIPE_BYTES: usize = 1 << 20;

/// What the planning thread waits for.
enum Stimulus {
    Caught(catcher::Caught),
    Order(Order),
}

struct Inbox {
    post: Sender<Stimulus>,
    stimuli: Receiver<Stimulus>,
    stop: Arc<AtomicBool>,
}

impl Inbox {
    fn has_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

/// Serves one request from standard input, until that is closed.
pub fn serve() -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    // Suspended, we would keep threads waiting.
    [SIGTSTP, SIGTTOU].into_iter().try_for_each(ignore)?;
    let _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), PIPE_BYTES);
    let mut output = BufWriter::with_capacity(PIPE_BYTES, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    send(&mut output, &Report::Hello)?;
    let Some(request) = receive::<Request>(io::stdin().take(MAX_REQUEST_BYTES)) else { return Ok(()) };
    crate::kernel::start_logging(request.options);
    let served = rights::Rights::limit(request.options).and_then(|rights| {
        let (post, stimuli) = channel();
        let inbox = Inbox { post: post.clone(), stimuli, stop: stop.clone() };
        std::thread::spawn(move || {
            let orders = std::iter::from_fn(|| receive(io::stdin().take(MAX_REQUEST_BYTES)));
            orders.for_each(|order| _ = post.send(Stimulus::Order(order)));
            stop.store(true, Ordering::Relaxed);
        });
        match &request.job {
            Job::Stacks(targets) => send(&mut output, &Report::Stacks(stacks::take(targets, &request, rights)?)),
            Job::Measure(targets, measuring) => loop {
                session::run(&request, targets, measuring, rights, &inbox, &mut output)?;
                if measuring.mode != Mode::Monitor || inbox.has_stopped() {
                    return Ok(());
                }
            },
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
