//! What MPI calls do: their messages and collectives, and who the other side is.
//!
//! All of a node's calls pass through here in the order of time and at every level, so they are matched once, and
//! exactly even where only some are recorded.

mod calls;
mod collectives;
mod messages;
mod remote;
mod sizes;

pub use calls::Caller;
use collectives::Gatherings;
use itertools::Itertools;
use messages::Inbox;
use remote::Border;
use rustc_hash::{FxHashMap, FxHashSet};

use super::hot_map::WideHotMap;
use super::log::{Log, Origin};
use crate::model::{Communicator, CommunicatorId, Nanos, Process, Seat};
use crate::recording::{Id, Step, Tally};

/// One side of a message, or one member's part in a collective.
#[derive(Clone, Copy)]
struct Half {
    id: Id,
    origin: Origin,
}

impl Half {
    /// Its other side will never be known.
    fn abandon(self, tally: Tally, log: &mut Log) {
        log.count(self.origin, tally, 1);
        log.trace(self.origin, Step::Unmatched(self.id));
    }
}

struct Group {
    definition: Communicator,
    /// The members that are targets here, by their index in both groups together.
    local: Vec<usize>,
    gatherings: Gatherings,
}

impl Group {
    /// A member's index among the local ones.
    fn find(&self, side: usize, rank: u32) -> Option<usize> {
        self.local.binary_search(&(side * self.definition.groups[0].len() + rank as usize)).ok()
    }

    fn is_shared(&self) -> bool {
        self.local.len() < self.definition.size()
    }

    fn world_rank(&self, side: usize, rank: u32) -> Option<u32> {
        self.definition.groups[side].get(rank as usize)
    }
}

#[derive(Default)]
pub struct Network {
    /// Whether there was traffic that we have not seen: before the attach, or in lost events.
    has_gaps: bool,
    ranks: FxHashMap<String, FxHashSet<u32>>,
    groups: Vec<Group>,
    inboxes: WideHotMap<u64, Inbox>,
    /// The worlds whose ranks we have seen meet, since the last gap.
    met: FxHashSet<String>,
    /// The last return of a call whose entry we have not seen.
    last_unknown: Nanos,
    /// Per rank, how many receives of which we know nothing may have ended, and when the last did.
    unknown_receives: FxHashMap<(String, u32), (usize, Nanos)>,
    border: Border,
}

impl Network {
    pub fn new(is_late: bool) -> Self {
        Self { has_gaps: is_late, ..Self::default() }
    }

    pub fn add_rank(&mut self, process: &Process) {
        let Some(rank) = &process.rank else { return };
        self.ranks.entry(rank.world.clone()).or_default().insert(rank.rank);
    }

    /// They come in the order of their ids, and after `MPI_Init`, so all ranks are known.
    pub fn add_communicator(&mut self, definition: Communicator) {
        let ranks = self.ranks.entry(definition.world.clone()).or_default();
        let members = definition.groups.iter().flat_map(|group| group.iter());
        let local: Vec<usize> = members.positions(|rank| ranks.contains(&rank)).collect();
        let shared = (local.len() < definition.size()).then_some(CommunicatorId(self.groups.len() as u32));
        let gatherings = Gatherings::new(local.len(), shared, !self.has_gaps || self.met.contains(&definition.world));
        self.groups.push(Group { definition, local, gatherings });
    }

    /// Measuring begins. Returns whether there has been traffic before, which takes a rank.
    pub fn start(&mut self) -> bool {
        self.has_gaps &= !self.ranks.is_empty();
        self.has_gaps
    }

    fn definition(&self, id: CommunicatorId) -> &Communicator {
        &self.groups[id.index()].definition
    }

    /// A probe's word for a communicator, if that is a known one.
    fn seat(&self, word: u64) -> Option<Seat> {
        Some(Seat::from(word)).filter(|seat| seat.communicator.index() < self.groups.len())
    }

    /// Gives up on all that is under way, and finds its footing again as after an attach.
    pub fn finish(&mut self, log: &mut Log) {
        self.settle(Nanos::MAX, log);
        self.inboxes.drain(..).for_each(|(_, inbox)| inbox.abandon(log));
        self.groups.iter_mut().for_each(|group| group.gatherings.restart(false, log));
        self.met.clear();
        self.border.note_gap(log);
        self.has_gaps = true;
    }
}
