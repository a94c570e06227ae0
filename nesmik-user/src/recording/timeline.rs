//! The events of all threads of a node, in the order of time.

use postcard::Deserializer;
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
        let mut stored = Event { time: event.time - std::mem::replace(&mut self.time, event.time), ..event.clone() };
        stored.step.change_ids(|id| *id -= std::mem::replace(&mut self.id, *id));
        postcard::to_io(&stored, &mut self.bytes).expect("a vector takes any event");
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

    /// Adds up to so many events. Ends early at what is no event.
    pub fn read(&mut self, count: usize, events: &mut Vec<Event>) {
        let (first, mut bytes) = (events.len(), Deserializer::from_bytes(&self.bytes[self.at..]));
        events.extend(std::iter::from_fn(|| Event::deserialize(&mut bytes).ok()).take(count));
        let is_whole = events.len() - first == count;
        self.at = self.bytes.len() - bytes.finalize().ok().filter(|_| is_whole).map_or(0, <[u8]>::len);
        for event in &mut events[first..] {
            self.time = self.time.saturating_add(event.time);
            event.time = self.time;
            event.step.change_ids(|id| {
                self.id = self.id.wrapping_add(*id);
                *id = self.id;
            });
        }
    }
}
