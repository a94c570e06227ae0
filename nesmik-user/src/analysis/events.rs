//! The timeline as back ends see it. Each step knows all about its other side, and one that has none is left out.
//!
//! Steps wait in a queue until their links are complete. A first pass finds the few links that take longer than that.

use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Experiment;
use super::links::{Link, Linker, Message, Part, Team};
use super::stream::Recorded;
use crate::control::Level;
use crate::model::{Nanos, RegionId, RegionKind, Volume};
use crate::recording::{self, Id};

/// Fits a processor's cache.
const QUEUE_STEPS: u64 = 1 << 13;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The thread's first and last step.
    Begin,
    End,
    /// A call that is not `is_new` has been counted before. One that `misses` is a poll that will find nothing.
    Enter {
        region: RegionId,
        is_new: bool,
        misses: bool,
    },
    Leave(RegionId),
    Level(Level),
    Fork(Rc<Team>),
    Join,
    TeamBegin(Rc<Team>),
    TeamEnd(Rc<Team>),
    Send(Message),
    /// Of the request of the message with this id.
    SendComplete(Id),
    Post(Message),
    Receive(Message),
    CollectiveBegin(Part),
    CollectiveEnd(Part),
    Moved(Volume, u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub time: Nanos,
    /// An index of [`Experiment::threads`].
    pub thread: usize,
    pub step: Step,
}

pub(super) type Links = FxHashMap<Id, Link>;

struct Queued {
    recorded: Recorded,
    misses: bool,
    /// What the call has begun, if that was learnt only after other threads had gone on.
    late: Vec<recording::Step>,
}

struct Player<'a, V> {
    visit: V,
    links: Links,
    /// The sends whose requests are yet to complete.
    requests: FxHashSet<Id>,
    /// Per thread, the teams that it is in.
    teams: Vec<Vec<Rc<Team>>>,
    /// The threads that are yet to begin or to end, last first.
    begins: Vec<(Nanos, usize)>,
    ends: Vec<(Nanos, usize)>,
    experiment: &'a Experiment<'a>,
}

impl Experiment<'_> {
    /// Visits all events in the order of time. Each thread's are balanced, wherever the recording starts and ends.
    pub fn replay(&self, visit: impl FnMut(&Event) -> Result<()>) -> Result<()> {
        let mut player = Player::new(self, self.distant_links()?, visit);
        let mut linker = Linker::new(self);
        let mut queue: VecDeque<Queued> = VecDeque::new();
        // Per thread, the number of the step that entered its MPI call.
        let mut calls = vec![0; self.threads.len()];
        self.stream(|mut recorded| {
            linker.feed(&recorded);
            let near = linker.finished.drain(..).filter(|(_, first, _)| linker.steps - first < QUEUE_STEPS / 2);
            player.links.extend(near.map(|(id, _, link)| (id, link)));
            let call = (queue.len() as u64)
                .checked_sub(linker.steps - calls[recorded.thread])
                .and_then(|at| queue.get_mut(at as usize));
            match (&recorded.step, call) {
                (&recording::Step::Enter(region), _) if self.region(region).kind == RegionKind::Mpi => {
                    calls[recorded.thread] = linker.steps
                }
                (recording::Step::Miss, Some(call)) => call.misses = true,
                (recording::Step::Send(..) | recording::Step::Collective(..), Some(call))
                    if call.recorded.time != recorded.time
                        && linker.steps - calls[recorded.thread] < QUEUE_STEPS / 2 =>
                {
                    call.late.push(std::mem::replace(&mut recorded.step, recording::Step::Miss));
                }
                _ => {}
            }
            queue.push_back(Queued { recorded, misses: false, late: Vec::new() });
            (queue.len() as u64 > QUEUE_STEPS)
                .then(|| queue.pop_front())
                .flatten()
                .map_or(Ok(()), |next| player.play(next))
        })?;
        queue.into_iter().try_for_each(|next| player.play(next))?;
        player.reach(Nanos::MAX)
    }

    fn distant_links(&self) -> Result<Links> {
        if let Some(links) = self.distant.get() {
            return Ok(links.clone());
        }
        let (mut linker, mut links) = (Linker::new(self), Links::default());
        self.stream(|recorded| {
            linker.feed(&recorded);
            let distant = linker.finished.drain(..).filter(|(_, first, _)| linker.steps - first >= QUEUE_STEPS / 2);
            links.extend(distant.map(|(id, _, link)| (id, link)));
            Ok(())
        })?;
        Ok(self.distant.get_or_init(|| links).clone())
    }
}

impl<'a, V: FnMut(&Event) -> Result<()>> Player<'a, V> {
    fn new(experiment: &'a Experiment, links: Links, visit: V) -> Self {
        let last = experiment.timeline_end();
        let times = |time: fn(&recording::ThreadSummary) -> Nanos| {
            experiment.threads.iter().map(|thread| time(&thread.summary).min(last)).zip(0..).sorted().rev().collect()
        };
        let (begins, ends) = (times(|it| it.begin), times(|it| it.end.max(it.begin)));
        Self {
            visit,
            links,
            requests: FxHashSet::default(),
            teams: vec![Vec::new(); experiment.threads.len()],
            begins,
            ends,
            experiment,
        }
    }

    /// Threads begin before all else of their time, and end after it.
    fn reach(&mut self, now: Nanos) -> Result<()> {
        loop {
            let next_end = self.ends.last().map_or(Nanos::MAX, |&(time, _)| time);
            let begin = self.begins.pop_if(|&mut (time, _)| time <= now.min(next_end)).map(|it| (it, Step::Begin));
            let Some(((time, thread), step)) =
                begin.or_else(|| Some((self.ends.pop_if(|&mut (time, _)| time < now)?, Step::End)))
            else {
                return Ok(());
            };
            (self.visit)(&Event { time, thread, step })?;
        }
    }

    fn play(&mut self, Queued { recorded: Recorded { time, thread, step }, misses, late }: Queued) -> Result<()> {
        self.reach(time)?;
        let summary = &self.experiment.threads[thread].summary;
        let is_alive = (summary.begin..=summary.end).contains(&time);
        for step in std::iter::once(step).chain(late).filter(|_| is_alive) {
            self.link(thread, step, misses).map_or(Ok(()), |step| (self.visit)(&Event { time, thread, step }))?;
        }
        Ok(())
    }

    fn link(&mut self, thread: usize, step: recording::Step, misses: bool) -> Option<Step> {
        use recording::Step as Recorded;
        let message = |link: Option<&Link>| if let Some(&Link::Message(message)) = link { Some(message) } else { None };
        let part = |link: Option<&Link>| if let Some(&Link::Part(part)) = link { Some(part) } else { None };
        let team = |links: &Links, id| match links.get(&id) {
            Some(Link::Team(team)) => team.clone(),
            _ => Rc::new(Team { id, threads: vec![thread] }),
        };
        Some(match step {
            Recorded::Enter(region) => Step::Enter { region, is_new: true, misses },
            Recorded::Resume(region) => Step::Enter { region, is_new: false, misses },
            Recorded::Leave(region) => Step::Leave(region),
            Recorded::Level(level) => Step::Level(level),
            Recorded::Fork(id) => Step::Fork(team(&self.links, id)),
            Recorded::Join(id) => {
                self.links.remove(&id);
                Step::Join
            }
            Recorded::TeamBegin(id) => Step::TeamBegin(self.teams[thread].push_mut(team(&self.links, id)).clone()),
            Recorded::TeamEnd(_) => Step::TeamEnd(self.teams[thread].pop()?),
            Recorded::Send(id, envelope) => {
                let message = message(self.links.remove(&id).as_ref())?;
                self.requests.extend(envelope.is_request.then_some(id));
                Step::Send(message)
            }
            Recorded::Post(id) => Step::Post(message(self.links.get(&id))?),
            Recorded::Receive(id) => Step::Receive(message(self.links.remove(&id).as_ref())?),
            Recorded::Collective(id, _) => Step::CollectiveBegin(part(self.links.get(&id))?),
            Recorded::Complete(id) if self.requests.remove(&id) => Step::SendComplete(id),
            Recorded::Complete(id) => Step::CollectiveEnd(part(self.links.remove(&id).as_ref())?),
            Recorded::Moved(volume, bytes) => Step::Moved(volume, bytes),
            Recorded::Matched(..) | Recorded::Gathered(_) | Recorded::Unmatched(_) | Recorded::Miss => return None,
        })
    }
}
