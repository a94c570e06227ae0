//! Joins the steps that belong together: the two sides of a message, the parts of a collective, the members of a team.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Experiment;
use super::stream::Recorded;
use crate::model::{Collective, Envelope, Nanos, RegionKind};
use crate::recording::{Id, Step};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message {
    pub id: Id,
    pub envelope: Envelope,
    /// Threads.
    pub sender: usize,
    pub receiver: usize,
    /// The entry and the return of the sending call.
    pub sent: [Nanos; 2],
    /// The entry of a blocking receive or the return of any other, and the completion.
    pub received: [Nanos; 2],
    /// Whether an earlier call has posted the receive.
    pub is_posted: bool,
}

/// One member's part in a collective.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub id: Id,
    pub collective: Collective,
    /// The same for all parts.
    pub gathering: Id,
    pub size: usize,
    /// When the last member came, and when the root did.
    pub last_entry: Nanos,
    pub root_entry: Nanos,
}

#[derive(Debug, PartialEq)]
pub struct Team {
    pub id: Id,
    /// The master comes first.
    pub threads: Vec<usize>,
}

#[derive(Clone)]
pub(super) enum Link {
    Message(Message),
    Part(Part),
    Team(Arc<Team>),
}

#[derive(Clone, Copy)]
enum Side {
    Send(Envelope),
    Receive { is_posted: bool },
    Collective(Collective),
}

struct Open {
    /// The number of its first step.
    first: u64,
    thread: usize,
    side: Side,
    began: Nanos,
    /// When the call that began it returned.
    returned: Option<Nanos>,
    ended: Option<Nanos>,
    /// A send's receive, if that was known before the sending call returned.
    partner: Option<Id>,
}

#[derive(Clone, Default)]
struct Lane {
    entered: Nanos,
    /// What the thread's present MPI call has begun.
    begun: Vec<Id>,
}

pub(super) struct Linker<'a> {
    experiment: &'a Experiment<'a>,
    pub steps: u64,
    open: FxHashMap<Id, Open>,
    teams: FxHashMap<Id, (u64, Vec<usize>)>,
    lanes: Vec<Lane>,
    /// The ids whose links are complete, each with the number of its first step.
    pub finished: Vec<(Id, u64, Link)>,
}

impl<'a> Linker<'a> {
    pub fn new(experiment: &'a Experiment) -> Self {
        let (steps, open, teams, finished) = Default::default();
        Self { experiment, steps, open, teams, lanes: vec![Lane::default(); experiment.threads.len()], finished }
    }

    pub fn feed(&mut self, &Recorded { time, thread, ref step }: &Recorded) {
        self.steps += 1;
        let is_mpi = |region| self.experiment.region(region).kind == RegionKind::Mpi;
        match *step {
            Step::Enter(region) | Step::Resume(region) if is_mpi(region) => self.lanes[thread].entered = time,
            Step::Leave(region) if is_mpi(region) => {
                while let Some(id) = self.lanes[thread].begun.pop() {
                    let partner = self.open.get_mut(&id).and_then(|open| {
                        open.returned = Some(time);
                        open.partner
                    });
                    partner.into_iter().for_each(|receive| self.pair(id, receive));
                }
            }
            Step::Send(id, envelope) => self.begin(id, thread, Side::Send(envelope)),
            Step::Post(id) => self.begin(id, thread, Side::Receive { is_posted: true }),
            Step::Collective(id, ref collective) => self.begin(id, thread, Side::Collective(**collective)),
            Step::Receive(id) => {
                if !self.open.contains_key(&id) {
                    self.begin(id, thread, Side::Receive { is_posted: false });
                }
                self.open.entry(id).and_modify(|open| (open.thread, open.ended) = (thread, Some(time)));
            }
            Step::Complete(id) => _ = self.open.entry(id).and_modify(|open| open.ended = Some(time)),
            Step::Unmatched(id) => _ = self.open.remove(&id),
            Step::Matched(send, receive) => self.pair(send, receive),
            Step::Gathered(ref ids) => self.gather(ids),
            Step::Fork(id) | Step::TeamBegin(id) => {
                let (_, threads) = self.teams.entry(id).or_insert((self.steps, Vec::new()));
                if !threads.contains(&thread) {
                    threads.insert(if matches!(step, Step::Fork(_)) { 0 } else { threads.len() }, thread);
                }
            }
            Step::Join(id) => {
                let team = self
                    .teams
                    .remove(&id)
                    .map(|(first, threads)| (id, first, Link::Team(Arc::new(Team { id, threads }))));
                self.finished.extend(team);
            }
            _ => {}
        }
    }

    /// Whether the step's link may yet be completed.
    pub fn awaits(&self, step: &Step) -> bool {
        match step {
            Step::Send(id, _) | Step::Post(id) | Step::Receive(id) | Step::Collective(id, _) => {
                self.open.contains_key(id)
            }
            Step::Fork(id) | Step::TeamBegin(id) => self.teams.contains_key(id),
            _ => false,
        }
    }

    fn begin(&mut self, id: Id, thread: usize, side: Side) {
        let lane = &mut self.lanes[thread];
        lane.begun.push(id);
        self.open.insert(
            id,
            Open { first: self.steps, thread, side, began: lane.entered, returned: None, ended: None, partner: None },
        );
    }

    fn pair(&mut self, id: Id, receive: Id) {
        if let Some(open) = self.open.get_mut(&id).filter(|open| open.returned.is_none()) {
            open.partner = Some(receive);
            return;
        }
        if let (Some(from), Some(to)) = (self.open.remove(&id), self.open.remove(&receive))
            && let (Side::Send(envelope), Side::Receive { is_posted }) = (from.side, to.side)
            && let (Some(returned), Some(ended)) = (from.returned, to.ended)
        {
            let received = [to.returned.filter(|_| is_posted).unwrap_or(to.began), ended];
            let message = Message {
                id,
                envelope,
                sender: from.thread,
                receiver: to.thread,
                sent: [from.began, returned],
                received,
                is_posted,
            };
            self.finished
                .extend([(id, from.first, Link::Message(message)), (receive, to.first, Link::Message(message))]);
        }
    }

    fn gather(&mut self, ids: &[Id]) {
        let take = |&id: &Id| match self.open.remove(&id)? {
            Open { side: Side::Collective(collective), ended: Some(_), first, began, .. } => {
                Some((id, first, began, collective))
            }
            _ => None,
        };
        let parts: Vec<_> = ids.iter().filter_map(take).collect();
        let Some(last_entry) = parts.iter().map(|&(_, _, began, _)| began).max().filter(|_| parts.len() == ids.len())
        else {
            return;
        };
        let root_entry = parts.iter().find(|(.., collective)| collective.is_root).map_or(0, |&(_, _, began, _)| began);
        let part = |id, collective| {
            Link::Part(Part { id, collective, gathering: ids[0], size: ids.len(), last_entry, root_entry })
        };
        self.finished.extend(parts.into_iter().map(|(id, first, _, collective)| (id, first, part(id, collective))));
    }
}
