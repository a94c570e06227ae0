//! The events of all threads of a node, in the order of time.

use serde::{Deserialize, Serialize};

use super::ThreadId;
use crate::control::Level;
use crate::model::{Nanos, RegionId};

/// Part of the format: variants may be appended, and nothing else changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Enter(RegionId),
    Leave(RegionId),
    /// The level in force changes. A thread begins at the run's.
    Level(Level),
    /// As `Enter`, for a call that was counted before: its fiber has its turn again, or a forked child goes on in it.
    Resume(RegionId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub time: Nanos,
    pub thread: ThreadId,
    pub step: Step,
}

/// The content of one chunk.
#[derive(Default)]
pub struct Encoder {
    pub bytes: Vec<u8>,
    time: Nanos,
}

impl Encoder {
    pub fn push(&mut self, event: &Event) {
        let passed = event.time - std::mem::replace(&mut self.time, event.time);
        postcard::to_io(&(passed, event.thread, &event.step), &mut self.bytes).expect("a vector takes any event");
    }
}

/// Ends early at what is no event.
pub fn decode(bytes: Vec<u8>) -> impl Iterator<Item = Event> {
    let (mut time, mut at): (Nanos, usize) = (0, 0);
    std::iter::from_fn(move || {
        let ((passed, thread, step), rest) = postcard::take_from_bytes(&bytes[at..]).ok()?;
        (time, at) = (time.checked_add(passed)?, bytes.len() - rest.len());
        Some(Event { time, thread, step })
    })
}
