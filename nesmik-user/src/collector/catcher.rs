//! Takes over the threads that spin in a hold, so that they sleep until their probes are in.
//!
//! A caught thread is on its way out of the kernel, with no system call left to interrupt. The kernel ends a ptrace
//! stop when the tracer dies, so no process can be left stopped.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use nesmik_common::record::Notice;
use nesmik_common::state::HOLD_PATIENCE_NS;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::kernel::Holds;
use crate::model::{Tid, now};

/// A thread that has waited longer may be about to go on by itself, into a system call.
const MAX_AGE: u64 = HOLD_PATIENCE_NS * 3 / 5;
/// How soon we look again at a thread that has not stopped yet.
const RETRY: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000 };

pub struct Caught {
    pub notice: Notice,
    /// `None` if the thread has gone on.
    pub stop: Option<Stop>,
}

/// The thread stays stopped until this is dropped.
pub struct Stop(Tid, Mailbox);

impl Drop for Stop {
    fn drop(&mut self) {
        self.1.post(Some(self.0));
    }
}

/// Takes a thread to release, or `None` to quit. Only the thread that seized another can release it.
#[derive(Clone)]
struct Mailbox(Sender<Option<Tid>>, Arc<OwnedFd>);

impl Mailbox {
    fn post(&self, message: Option<Tid>) {
        let _ = self.0.send(message);
        let _ = rustix::io::write(&self.1, &1u64.to_ne_bytes());
    }
}

/// Dropping it releases every thread.
pub struct Catchers {
    pub caught: Receiver<Caught>,
    holds: Arc<Mutex<Holds>>,
    mailboxes: Vec<Mailbox>,
}

impl Catchers {
    pub fn start(holds: Holds) -> Result<Self> {
        let (sender, caught) = channel();
        let holds = Arc::new(Mutex::new(holds));
        // A kernel that does not preempt would leave one catcher queued behind the very thread that waits for it.
        let cpus = crate::targets::cpus(Tid(0));
        let mut mailboxes = Vec::new();
        for half in cpus.chunks(cpus.len().div_ceil(2).max(1)) {
            let (post, inbox) = channel();
            let mailbox = Mailbox(post, eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into());
            let catcher = Catcher { holds: holds.clone(), mailbox: mailbox.clone(), inbox, caught: sender.clone() };
            let mut allowed = CpuSet::new();
            half.iter().for_each(|&cpu| allowed.set(cpu as usize));
            std::thread::spawn(move || {
                let _ = sched_setaffinity(None, &allowed);
                hurry();
                catcher.run()
            });
            mailboxes.push(mailbox);
        }
        Ok(Self { caught, holds, mailboxes })
    }
}

impl Drop for Catchers {
    fn drop(&mut self) {
        self.holds.lock().iter_mut().for_each(|holds| holds.set_attended(false));
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(None));
    }
}

/// Asks to be run ahead of the job, which is waiting for us.
pub fn hurry() {
    let thread = rustix::thread::gettid();
    let _ = rustix::process::setpriority_process(Some(thread), -20);
}

struct Catcher {
    holds: Arc<Mutex<Holds>>,
    mailbox: Mailbox,
    inbox: Receiver<Option<Tid>>,
    caught: Sender<Caught>,
}

impl Catcher {
    /// When this thread ends, the kernel releases what it still holds.
    fn run(self) -> Option<()> {
        let ring = self.holds.lock().ok()?.as_fd().try_clone_to_owned().ok()?;
        let mut releasing = Vec::new();
        loop {
            let mut sources = [PollFd::new(&ring, PollFlags::IN), PollFd::new(&self.mailbox.1, PollFlags::IN)];
            let _ = poll(&mut sources, (!releasing.is_empty()).then_some(&RETRY));
            let _ = rustix::io::read(&self.mailbox.1, &mut [0; 8]);
            while let Some(notice) = self.next_request() {
                let stop = self.catch(&notice);
                self.caught.send(Caught { notice, stop }).ok()?;
            }
            loop {
                match self.inbox.try_recv() {
                    Ok(Some(tid)) => releasing.push(tid),
                    Err(TryRecvError::Empty) => break,
                    _ => return None,
                }
            }
            releasing.retain(|&tid| !release(tid));
        }
    }

    fn next_request(&self) -> Option<Notice> {
        self.holds.lock().ok()?.next_request()
    }

    fn catch(&self, notice: &Notice) -> Option<Stop> {
        let (tid, thread) = (Tid(notice.tid), nix::unistd::Pid::from_raw(notice.tid as i32));
        let waits = || now() - notice.time < MAX_AGE && self.holds.lock().is_ok_and(|holds| holds.is_waiting(tid));
        // A thread that we are still releasing is ours already; so is one under a debugger, which we leave to it.
        let is_seized = waits() && ptrace::seize(thread, ptrace::Options::empty()).is_ok();
        let stop = is_seized.then(|| {
            let _ = ptrace::interrupt(thread);
            Stop(tid, self.mailbox.clone())
        });
        let mut holds = self.holds.lock().ok()?;
        holds.end_wait(tid);
        holds.set_attended(true);
        stop
    }
}

/// Returns whether the thread is off our hands. It must have stopped before it can be released.
fn release(tid: Tid) -> bool {
    let thread = nix::unistd::Pid::from_raw(tid.0 as i32);
    match ptrace::getsiginfo(thread) {
        Ok(info) => {
            let is_our_stop = info.si_code >> 8 == libc::PTRACE_EVENT_STOP;
            ptrace::detach(thread, Signal::try_from(info.si_signo).ok().filter(|_| !is_our_stop)).is_ok()
        }
        // A parent hears of a seized thread's death only after we have.
        Err(_) => matches!(
            waitpid(thread, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)),
            Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..)) | Err(Errno::ECHILD)
        ),
    }
}
