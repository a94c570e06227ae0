//! Takes over the threads that spin in a hold, so that they sleep until their probes are in.
//!
//! A caught thread is on its way out of the kernel, with no system call left to interrupt. The kernel ends a ptrace
//! stop when the tracer dies, so no process can be left stopped.

use std::fs::{File, TryLockError};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use itertools::Itertools;
use nesmik_common::record::Notice;
use nesmik_common::state::{HOLD_PATIENCE_NS, Wait};
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::Stimulus;
use crate::kernel::Holds;
use crate::model::{Tid, now};

/// A thread that has waited longer may be about to go on by itself, into a system call.
const MAX_AGE: u64 = HOLD_PATIENCE_NS * 3 / 5;
/// A thread that yielded longer ago may have had the CPU again, unless its catcher runs in real time.
const MAX_YIELD_AGE: u64 = 5_000_000;
/// How long we keep a thread for another tracer.
const MAX_SHARING: u64 = 10_000_000_000;
/// By this, tracers know each other.
const THREAD_NAME: &str = "nesmik-catcher";
/// How soon we look again at a thread that has not stopped yet.
const RETRY: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000 };

pub struct Caught {
    pub notice: Notice,
    /// `None` if the thread has gone on.
    pub stop: Option<Stop>,
}

/// The thread stays stopped until this is dropped.
pub enum Stop {
    Seized(Tid, Mailbox),
    /// Another tracer like us has seized it, and keeps it while we have this lock.
    Shared {
        _lock: File,
    },
}

impl Drop for Stop {
    fn drop(&mut self) {
        if let Self::Seized(tid, mailbox) = self {
            mailbox.post(Some(*tid));
        }
    }
}

/// A file of the thread's that only its owner and root can lock.
fn lock_file(tid: Tid) -> Option<File> {
    File::open(format!("/proc/{tid}/auxv")).ok()
}

/// Takes a thread to release, or `None` to quit. Only the thread that seized another can release it.
#[derive(Clone)]
pub struct Mailbox(Sender<Option<Tid>>, Arc<OwnedFd>);

impl Mailbox {
    fn post(&self, message: Option<Tid>) {
        let _ = self.0.send(message);
        let _ = rustix::io::write(&self.1, &1u64.to_ne_bytes());
    }
}

/// Dropping it releases every thread.
pub struct Catchers {
    holds: Arc<Mutex<Holds>>,
    mailboxes: Vec<Mailbox>,
}

impl Catchers {
    pub fn start(holds: Holds, sender: &Sender<Stimulus>) -> Result<Self> {
        let cpus = holds.cpus;
        let holds = Arc::new(Mutex::new(holds));
        let mut mailboxes = Vec::new();
        for cpu in cpus.into_iter().dedup() {
            let (post, inbox) = channel();
            let mailbox = Mailbox(post, eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into());
            let (holds, caught) = (holds.clone(), sender.clone());
            mailboxes.push(mailbox.clone());
            let mut allowed = CpuSet::new();
            allowed.set(cpu as usize);
            std::thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
                let _ = sched_setaffinity(None, &allowed);
                hurry();
                let max_yield_age = if preempt_others() { MAX_AGE } else { MAX_YIELD_AGE };
                Catcher { holds, mailbox, inbox, caught, cpus, max_yield_age }.run()
            })?;
        }
        Ok(Self { holds, mailboxes })
    }
}

impl Drop for Catchers {
    fn drop(&mut self) {
        self.holds.lock().iter_mut().for_each(|holds| holds.close());
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(None));
    }
}

/// Asks to be run ahead of the job, which is waiting for us.
pub fn hurry() {
    let thread = rustix::thread::gettid();
    let _ = rustix::process::setpriority_process(Some(thread), -20);
}

/// Returns whether that is allowed.
fn preempt_others() -> bool {
    // SAFETY: the parameter outlives the call.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: 1 }) == 0 }
}

struct Catcher {
    holds: Arc<Mutex<Holds>>,
    mailbox: Mailbox,
    inbox: Receiver<Option<Tid>>,
    caught: Sender<Stimulus>,
    cpus: [u32; 2],
    max_yield_age: u64,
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
            while let Some(caught) = self.catch() {
                self.caught.send(Stimulus::Caught(caught)).ok()?;
            }
            loop {
                match self.inbox.try_recv() {
                    Ok(Some(tid)) => releasing.push((tid, now())),
                    Err(TryRecvError::Empty) => break,
                    _ => return None,
                }
            }
            releasing.retain(|&(tid, since)| !release(tid, since));
        }
    }

    fn catch(&self) -> Option<Caught> {
        // To sleep on the lock would give our CPU back to a thread that has yielded it.
        let start = now();
        let spin = std::iter::repeat_with(|| self.holds.try_lock().ok()).take_while(|_| now() - start < MAX_AGE);
        let mut holds = spin.flatten().next().or_else(|| self.holds.lock().ok())?;
        holds.answer(|notice, wait| {
            let is_waiting = wait.is_some_and(|wait| self.is_waiting(&notice, wait));
            Caught { notice, stop: is_waiting.then(|| self.stop(Tid(notice.tid))).flatten() }
        })
    }

    /// Whether the thread has not run any of its own code since the notice.
    fn is_waiting(&self, notice: &Notice, wait: Wait) -> bool {
        let is_queued_here = || crate::targets::queued_on(Tid(notice.tid)).is_some_and(|cpu| self.cpus.contains(&cpu));
        match wait.yielded {
            0 => now() - notice.time < MAX_AGE,
            time => is_queued_here() && now() - time < self.max_yield_age,
        }
    }

    /// Fails for a thread under a debugger.
    fn stop(&self, tid: Tid) -> Option<Stop> {
        let thread = nix::unistd::Pid::from_raw(tid.0 as i32);
        if ptrace::seize(thread, ptrace::Options::empty()).is_ok() {
            let _ = ptrace::interrupt(thread);
            return Some(Stop::Seized(tid, self.mailbox.clone()));
        }
        let lock = lock_file(tid).filter(|file| file.try_lock_shared().is_ok())?;
        (crate::targets::tracer_name(tid)? == THREAD_NAME).then_some(Stop::Shared { _lock: lock })
    }
}

/// Returns whether the thread is off our hands. It must have stopped before it can be released.
fn release(tid: Tid, since: u64) -> bool {
    let thread = nix::unistd::Pid::from_raw(tid.0 as i32);
    let is_shared = || lock_file(tid).is_some_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)));
    match ptrace::getsiginfo(thread) {
        Ok(_) if now() - since < MAX_SHARING && is_shared() => false,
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
