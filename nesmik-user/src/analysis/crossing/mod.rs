//! Matches the messages and collectives that cross between nodes, as the nodes' steps pass by in the order of time.

mod collectives;
mod messages;

use collectives::Collectives;
use messages::Messages;

use super::Experiment;
use super::stream::Recorded;
use crate::model::Nanos;
use crate::recording::{Id, Remote, Step, Turn};

/// How long a half waits for the other one, by clocks that may not be aligned yet.
const PATIENCE: Nanos = 60_000_000_000;
/// Where the start was missed, so many halves are collected, or for so long, before any is matched.
const SETTLING_COUNT: usize = 32;
const SETTLING_TIME: Nanos = 1_000_000_000;
const SWEEP_PERIOD: Nanos = 20_000_000;
/// One part in this many is the most that two clocks drift apart.
const DRIFT: u64 = 10_000;

#[derive(Clone, Copy)]
pub(super) struct Half {
    pub id: Id,
    pub thread: usize,
    pub time: Nanos,
}

/// One host's part in a collective.
pub(super) struct Party {
    pub host: usize,
    pub ids: Vec<Id>,
    pub turn: Turn,
}

pub(super) enum Found {
    /// `node` is the receiver's call path.
    Message {
        send: Half,
        receive: Half,
        bytes: Option<u64>,
        node: Option<u32>,
    },
    Collective(Vec<Party>),
    Unmatched(Id),
}

impl Found {
    /// The steps that one node would have recorded. A message that runs backwards is left out.
    pub fn into_steps(self) -> impl Iterator<Item = Step> {
        let steps = match self {
            Self::Message { send, receive, .. } if send.time <= receive.time => {
                [Some(Step::Matched(send.id, receive.id)), None]
            }
            Self::Message { send, receive, .. } => [send, receive].map(|half| Some(Step::Unmatched(half.id))),
            Self::Collective(parties) => {
                [Some(Step::Gathered(parties.into_iter().flat_map(|it| it.ids).collect())), None]
            }
            Self::Unmatched(id) => [Some(Step::Unmatched(id)), None],
        };
        steps.into_iter().flatten()
    }
}

/// What both kinds of matching work with.
struct Scene<'a> {
    experiment: &'a Experiment<'a>,
    now: Nanos,
    found: Vec<Found>,
}

impl Scene<'_> {
    /// The latest that another node's clock may show at this time.
    fn latest(&self, time: Nanos) -> Nanos {
        time.saturating_add(self.experiment.tolerance).saturating_add(time / DRIFT)
    }

    fn has_waited(&self, since: Nanos, wait: Nanos) -> bool {
        self.now == Nanos::MAX || self.now.saturating_sub(since) > wait
    }

    fn give_up(&mut self, ids: impl IntoIterator<Item = Id>) {
        self.found.extend(ids.into_iter().map(Found::Unmatched));
    }
}

pub(super) struct Crossing<'a> {
    scene: Scene<'a>,
    messages: Messages,
    collectives: Collectives,
    swept: Nanos,
}

impl<'a> Crossing<'a> {
    pub fn new(experiment: &'a Experiment) -> Self {
        let scene = Scene { experiment, now: 0, found: Vec::new() };
        Self { scene, messages: Messages::new(experiment), collectives: Collectives::default(), swept: 0 }
    }

    /// Takes the step if it is a remote one, and says so.
    #[inline]
    pub fn feed(&mut self, recorded: &mut Recorded) -> bool {
        let Recorded { time, thread, .. } = *recorded;
        if time > self.swept.saturating_add(SWEEP_PERIOD) {
            self.sweep(time);
        }
        let is_remote = matches!(recorded.step, Step::Remote(_));
        if is_remote && let Step::Remote(remote) = recorded.take() {
            self.add(time, thread, remote);
        }
        is_remote
    }

    fn add(&mut self, time: Nanos, thread: usize, remote: Remote) {
        self.scene.now = time;
        let host = self.scene.experiment.member_of(thread).host;
        match remote {
            Remote::Gathered(ids, turn) => self.collectives.add(Party { host, ids, turn: *turn }, &mut self.scene),
            other => self.messages.add(thread, other, &mut self.scene),
        }
    }

    /// Decides on what has waited long enough. At `Nanos::MAX`, that is all.
    pub fn sweep(&mut self, now: Nanos) {
        (self.swept, self.scene.now) = (now, now);
        self.messages.sweep(&mut self.scene);
        self.collectives.sweep(&mut self.scene);
    }

    /// What has been decided since the last time.
    #[inline]
    pub fn found(&mut self) -> impl Iterator<Item = Found> {
        std::iter::from_fn(|| self.scene.found.pop())
    }
}
