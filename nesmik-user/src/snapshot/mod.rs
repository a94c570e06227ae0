//! Reads the call stacks of running threads without stopping or interrupting any.
//!
//! The kernel holds the registers of a thread that is off the CPU, and its stack stands still until it runs again. A
//! thread on a CPU is caught by a perf sample, which copies registers and stack at one instant.

mod sample;
mod unwind;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use nesmik_common::record::TaskState;
pub use sample::Sampler;
pub use unwind::{StackFrame, Unwinder};

use crate::kernel::Tasks;
use crate::model::{Nanos, Pid, Tid};
use crate::plan::{Files, Layout};

/// A thread can be where no unwinding starts from, as in a probe's single step. Later it is somewhere else.
const ATTEMPTS: u32 = 40;
const PATIENCE: Duration = Duration::from_secs(2);
const SAMPLE_PERIOD: Nanos = 100_000;
const PAUSE: Duration = Duration::from_micros(500);

pub struct ThreadStack {
    pub pid: Pid,
    pub tid: Tid,
    /// Innermost first.
    pub frames: Vec<StackFrame>,
    /// Whether the frames reach the start of the thread.
    pub is_whole: bool,
}

struct Pending {
    stack: ThreadStack,
    attempts: u32,
    sampler: Option<Sampler>,
    /// The context switches of the resting thread when its stack was read. If they are the same afterwards, it holds.
    read_at: Option<u64>,
}

/// Takes the stacks of all threads of the processes in `layouts`.
pub fn take(tasks: &mut Tasks, files: &Files, layouts: &HashMap<Pid, &Layout>) -> Result<Vec<ThreadStack>> {
    let mut states = tasks.list()?;
    let start = |state: &TaskState| {
        let stack = ThreadStack { pid: Pid(state.pid), tid: Tid(state.tid), frames: Vec::new(), is_whole: false };
        layouts
            .contains_key(&stack.pid)
            .then_some((stack.tid, Pending { stack, attempts: 0, sampler: None, read_at: None }))
    };
    let mut pending: HashMap<Tid, Pending> = states.iter().filter_map(start).collect();
    let mut stacks = Vec::new();
    let deadline = Instant::now() + PATIENCE;
    while !pending.is_empty() {
        let is_last = Instant::now() > deadline;
        // A thread that has exited is not listed again, and so drops out.
        let mut unfinished = HashMap::new();
        for state in &states {
            let Some(mut thread) = pending.remove(&Tid(state.tid)) else { continue };
            let Some(unwinder) = Unwinder::new(thread.stack.tid, files, layouts[&thread.stack.pid]) else { continue };
            if thread.advance(state, &unwinder) {
                stacks.push(thread.stack);
            } else if is_last || thread.attempts > ATTEMPTS {
                stacks.push(ThreadStack { is_whole: false, ..thread.stack });
            } else {
                unfinished.insert(thread.stack.tid, thread);
            }
        }
        pending = unfinished;
        std::thread::sleep(PAUSE);
        states = tasks.list()?;
    }
    stacks.sort_by_key(|stack| (stack.pid, stack.tid));
    Ok(stacks)
}

impl Pending {
    /// Returns whether the stack is as good as it gets.
    fn advance(&mut self, state: &TaskState, unwinder: &Unwinder) -> bool {
        let is_resting = state.resting != 0;
        let read_at = self.read_at.take();
        if is_resting && read_at == Some(state.switches) {
            // A thread that merely waits for a CPU will move on, so a broken stack is worth another look.
            self.attempts += 1;
            self.read_at = read_at;
            return self.stack.is_whole;
        }
        while let Some(sample) = self.sampler.as_mut().and_then(Sampler::take) {
            (self.stack.frames, self.stack.is_whole) = unwinder.unwind(sample.registers, &sample.stack);
            if self.stack.is_whole {
                return true;
            }
        }
        if is_resting {
            (self.stack.frames, self.stack.is_whole) = unwinder.unwind((&state.registers).into(), &[]);
            self.read_at = Some(state.switches);
        }
        if self.sampler.is_none() && (!is_resting || read_at.is_some()) {
            self.sampler =
                Sampler::open(self.stack.tid, SAMPLE_PERIOD).inspect_err(|error| log::debug!("sampling: {error}")).ok();
        }
        self.attempts += u32::from(!self.stack.frames.is_empty() && !self.stack.is_whole);
        false
    }
}
