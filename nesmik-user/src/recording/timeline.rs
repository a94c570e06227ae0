//! The events of all threads of a node, in the order of time.

use serde::{Deserialize, Serialize};

use super::{Remote, ThreadId};
use crate::control::Level;
use crate::model::{Collective, Envelope, Nanos, RegionId, Volume};

/// Names a team, a send, a receive, or a member's part in a collective.
pub type Id = i64;

/// Part of the format: variants may be appended, and nothing else changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Enter(RegionId),
    Leave(RegionId),
    /// The level in force changes. A thread begins at the run's.
    Level(Level),
    /// As `Enter`, for a call that was counted before: its fiber has its turn again, or a forked child goes on in it.
    Resume(RegionId),
    Fork(Id),
    Join(Id),
    TeamBegin(Id),
    TeamEnd(Id),
    Send(Id, Envelope),
    /// A receive that will complete in a later call.
    Post(Id),
    Receive(Id),
    Collective(Id, Box<Collective>),
    /// Of a collective, or of a send's request.
    Complete(Id),
    /// A send and its receive. This and the next two come when that is known, on any thread.
    Matched(Id, Id),
    /// All parts of a collective.
    Gathered(Vec<Id>),
    Unmatched(Id),
    Moved(Volume, u64),
    /// The call has polled in vain.
    Miss,
    /// What a counter has counted since its last such step, or its level. It comes before the step that has read it.
    Count(u8, u64),
    Remote(Remote),
}

impl Step {
    #[inline]
    pub fn change_ids(&mut self, mut change: impl FnMut(&mut Id)) {
        match self {
            Self::Enter(_)
            | Self::Leave(_)
            | Self::Level(_)
            | Self::Resume(_)
            | Self::Moved(..)
            | Self::Miss
            | Self::Count(..) => {}
            Self::Fork(id) | Self::Join(id) | Self::TeamBegin(id) | Self::TeamEnd(id) => change(id),
            Self::Send(id, _) | Self::Post(id) | Self::Receive(id) | Self::Collective(id, _) => change(id),
            Self::Complete(id) | Self::Unmatched(id) => change(id),
            Self::Matched(send, receive) => [send, receive].into_iter().for_each(change),
            Self::Gathered(ids) => ids.iter_mut().for_each(change),
            Self::Remote(remote) => remote.ids().iter_mut().for_each(change),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub time: Nanos,
    pub thread: ThreadId,
    pub step: Step,
}

/// The content of one chunk. Each time and each id is stored as its difference from the one before.
#[derive(Default)]
pub struct Encoder {
    pub bytes: Vec<u8>,
    time: Nanos,
    id: Id,
}

impl Encoder {
    pub fn push(&mut self, event: &Event) {
        let passed = event.time - std::mem::replace(&mut self.time, event.time);
        let mut step = event.step.clone();
        step.change_ids(|id| *id -= std::mem::replace(&mut self.id, *id));
        postcard::to_io(&(passed, event.thread, step), &mut self.bytes).expect("a vector takes any event");
    }
}

#[derive(Default)]
pub struct Decoder {
    bytes: Vec<u8>,
    at: usize,
    time: Nanos,
    id: Id,
}

impl Decoder {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl Iterator for Decoder {
    type Item = Event;

    /// Ends early at what is no event.
    #[inline]
    fn next(&mut self) -> Option<Event> {
        let ((passed, thread, mut step), rest) =
            postcard::take_from_bytes::<(_, _, Step)>(&self.bytes[self.at..]).ok()?;
        step.change_ids(|id| {
            self.id = self.id.wrapping_add(*id);
            *id = self.id;
        });
        (self.time, self.at) = (self.time.checked_add(passed)?, self.bytes.len() - rest.len());
        Some(Event { time: self.time, thread, step })
    }
}
