//! The timeline as back ends see it. Each step knows all about its other side, and one that has none is left out.
//!
//! Steps wait in a queue until their links are complete. If one takes too long, a pass of its own finds all such.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use anyhow::{Context, Result};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Experiment;
use super::links::{Link, Linker, Message, Part, Team};
use super::stream::Recorded;
use crate::control::Level;
use crate::model::{Nanos, RegionId, RegionKind, Volume};
use crate::recording::{self, Id};

/// A step waits at least so long, to learn what its call did, and at most so long for its link.
const MIN_QUEUE: u64 = 1 << 11;
const MAX_QUEUE: u64 = 1 << 18;
const BATCH_EVENTS: usize = 1 << 12;
const BATCHES: usize = 8;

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
    Fork(Arc<Team>),
    Join,
    TeamBegin(Arc<Team>),
    TeamEnd(Arc<Team>),
    Send(Message),
    /// Of the request of the message with this id.
    SendComplete(Id),
    Post(Message),
    Receive(Message),
    CollectiveBegin(Part),
    CollectiveEnd(Part),
    Moved(Volume, u64),
    /// What one of [`Experiment::counters`] has counted since its last such step, or its level.
    Count(usize, u64),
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

struct Player<V> {
    visit: V,
    links: Links,
    /// The sends whose requests are yet to complete.
    requests: FxHashSet<Id>,
    /// Per thread, the teams that it is in.
    teams: Vec<Vec<Arc<Team>>>,
    /// The threads that are yet to begin or to end, last first.
    begins: Vec<(Nanos, usize)>,
    ends: Vec<(Nanos, usize)>,
    is_alive: Vec<bool>,
}

impl Experiment<'_> {
    /// Visits all events in the order of time. Each thread's are balanced, wherever the recording starts and ends.
    pub fn replay(&self, mut visit: impl FnMut(&Event) -> Result<()>) -> Result<()> {
        // Reading takes about as long as any back end, so it has a thread of its own.
        std::thread::scope(|scope| {
            let (sender, batches) = sync_channel(BATCHES);
            let reader = scope.spawn(move || {
                let mut batch = Vec::with_capacity(BATCH_EVENTS);
                self.read_events(|event| {
                    batch.push(event);
                    if batch.len() == BATCH_EVENTS {
                        sender.send(std::mem::replace(&mut batch, Vec::with_capacity(BATCH_EVENTS)))?;
                    }
                    Ok(())
                })?;
                Ok(sender.send(batch)?)
            });
            batches.into_iter().try_for_each(|batch| batch.iter().try_for_each(&mut visit))?;
            reader.join().ok().context("reading the timeline failed")?
        })
    }

    fn read_events(&self, visit: impl FnMut(Event) -> Result<()>) -> Result<()> {
        let mut player = Player::new(self, visit);
        let mut has_distant = false;
        let mut linker = Linker::new(self);
        let mut queue: VecDeque<Queued> = VecDeque::new();
        // Per thread, the number of the step that entered its MPI call.
        let mut calls = vec![0; self.threads.len()];
        self.stream(|recorded| {
            linker.feed(recorded);
            while let Some((id, first, link)) = linker.finished.pop() {
                if !has_distant || linker.steps - first < MAX_QUEUE / 2 {
                    player.links.insert(id, link);
                }
            }
            let is_interrupted = queue.back().is_some_and(|last| last.recorded.thread != recorded.thread);
            let call = (queue.len() as u64)
                .checked_sub(linker.steps - calls[recorded.thread])
                .and_then(|at| queue.get_mut(at as usize));
            match (&recorded.step, call) {
                (&recording::Step::Enter(region), _) if self.region(region).kind == RegionKind::Mpi => {
                    calls[recorded.thread] = linker.steps
                }
                (recording::Step::Miss, Some(call)) => call.misses = true,
                (recording::Step::Send(..) | recording::Step::Collective(..), Some(call))
                    if (call.recorded.time != recorded.time || is_interrupted)
                        && linker.steps - calls[recorded.thread] < MIN_QUEUE =>
                {
                    call.late.push(recorded.take());
                }
                _ => {}
            }
            let recorded = Recorded { step: recorded.take(), ..*recorded };
            queue.push_back(Queued { recorded, misses: false, late: Vec::new() });
            let awaits =
                |next: &Queued| std::iter::once(&next.recorded.step).chain(&next.late).any(|step| linker.awaits(step));
            while let Some(next) = queue.front().filter(|_| queue.len() as u64 > MIN_QUEUE) {
                if awaits(next) {
                    if (queue.len() as u64) < MAX_QUEUE {
                        break;
                    }
                    if !std::mem::replace(&mut has_distant, true) {
                        player.links.extend(self.distant_links()?);
                    }
                }
                player.play(next)?;
                queue.pop_front();
            }
            Ok(())
        })?;
        queue.iter().try_for_each(|next| player.play(next))?;
        player.reach(Nanos::MAX)
    }

    fn distant_links(&self) -> Result<Links> {
        if let Some(links) = self.distant.get() {
            return Ok(links.clone());
        }
        let (mut linker, mut links) = (Linker::new(self), Links::default());
        self.stream(|recorded| {
            linker.feed(recorded);
            let distant = linker.finished.drain(..).filter(|(_, first, _)| linker.steps - first >= MAX_QUEUE / 2);
            links.extend(distant.map(|(id, _, link)| (id, link)));
            Ok(())
        })?;
        Ok(self.distant.get_or_init(|| links).clone())
    }
}

impl<V: FnMut(Event) -> Result<()>> Player<V> {
    fn new(experiment: &Experiment, visit: V) -> Self {
        let last = experiment.timeline_end();
        let times = |time: fn(&recording::ThreadSummary) -> Nanos| {
            experiment.threads.iter().map(|thread| time(&thread.summary).min(last)).zip(0..).sorted().rev().collect()
        };
        let (begins, ends) = (times(|it| it.begin), times(|it| it.end.max(it.begin)));
        Self {
            visit,
            links: Links::default(),
            requests: FxHashSet::default(),
            teams: vec![Vec::new(); experiment.threads.len()],
            begins,
            ends,
            is_alive: vec![false; experiment.threads.len()],
        }
    }

    /// Threads begin before all else of their time, and end after it.
    #[inline]
    fn reach(&mut self, now: Nanos) -> Result<()> {
        loop {
            let next_end = self.ends.last().map_or(Nanos::MAX, |&(time, _)| time);
            let begin = self.begins.pop_if(|&mut (time, _)| time <= now.min(next_end)).map(|it| (it, Step::Begin));
            let Some(((time, thread), step)) =
                begin.or_else(|| Some((self.ends.pop_if(|&mut (time, _)| time < now)?, Step::End)))
            else {
                return Ok(());
            };
            self.is_alive[thread] = step == Step::Begin;
            (self.visit)(Event { time, thread, step })?;
        }
    }

    #[inline]
    fn play(&mut self, queued: &Queued) -> Result<()> {
        let Queued { recorded: Recorded { time, thread, ref step }, misses, ref late } = *queued;
        self.reach(time)?;
        if !self.is_alive[thread] {
            return Ok(());
        }
        for step in std::iter::once(step).chain(late) {
            self.link(thread, step, misses).map_or(Ok(()), |step| (self.visit)(Event { time, thread, step }))?;
        }
        Ok(())
    }

    #[inline]
    fn link(&mut self, thread: usize, step: &recording::Step, misses: bool) -> Option<Step> {
        use recording::Step as Recorded;
        let message = |link: Option<&Link>| if let Some(&Link::Message(message)) = link { Some(message) } else { None };
        let part = |link: Option<&Link>| if let Some(&Link::Part(part)) = link { Some(part) } else { None };
        let team = |links: &Links, id| match links.get(&id) {
            Some(Link::Team(team)) => team.clone(),
            _ => Arc::new(Team { id, threads: vec![thread] }),
        };
        Some(match *step {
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
            Recorded::Count(counter, count) => Step::Count(counter.into(), count),
            Recorded::Moved(volume, bytes) => Step::Moved(volume, bytes),
            Recorded::Matched(..)
            | Recorded::Gathered(_)
            | Recorded::Unmatched(_)
            | Recorded::Miss
            | Recorded::Remote(_) => return None,
        })
    }
}
