//! Finds the calls that make up one collective: the members of a communicator make them in the same order.

use std::collections::{BTreeMap, VecDeque};

use super::{Half, Network};
use crate::control::Level;
use crate::measure::log::{Log, Origin};
use crate::model::{Collective, Nanos, Operation, Seat, Volume};
use crate::recording::{Id, Step, Tally};

/// If some member's calls go unseen, the others' must not pile up for ever.
const MAX_OPEN: usize = 1 << 18;

struct Gathering {
    operation: Operation,
    parts: Vec<Half>,
    ended: usize,
}

pub struct Gatherings {
    /// Whether the members' counts of their calls agree. After an attach, they have to be seen to meet.
    is_aligned: bool,
    /// Per member, the number of its next call.
    next: Vec<u64>,
    /// From the number `first` on.
    open: VecDeque<Gathering>,
    first: u64,
    numbers: BTreeMap<Id, u64>,
    /// While not aligned: the blocking calls that members are in, and since when.
    inside: BTreeMap<usize, (Operation, Half, Nanos)>,
    last_end: Nanos,
}

impl Gatherings {
    pub fn new(size: usize, is_aligned: bool) -> Self {
        let (open, first, numbers, inside, last_end) = Default::default();
        Self { is_aligned, next: vec![0; size], open, first, numbers, inside, last_end }
    }

    pub fn restart(&mut self, is_aligned: bool, log: &mut Log) {
        let old = std::mem::replace(self, Self::new(self.next.len(), is_aligned));
        let unfinished = old.open.into_iter().filter(|it| it.ended < old.next.len()).flat_map(|it| it.parts);
        unfinished
            .chain(old.inside.into_values().map(|(_, half, _)| half))
            .for_each(|it| it.abandon(Tally::UnmatchedCollective, log));
    }

    fn add(&mut self, member: usize, operation: Operation, half: Half, log: &mut Log) {
        let number = self.next[member];
        let index = (number - self.first) as usize;
        if index == self.open.len() {
            self.open.push_back(Gathering { operation, parts: Vec::new(), ended: 0 });
        }
        self.open[index].parts.push(half);
        self.numbers.insert(half.id, number);
        self.next[member] += 1;
        if self.open[index].operation != operation || self.open.len() > MAX_OPEN {
            self.restart(false, log);
        }
    }

    /// Nobody leaves one of these before all have entered it. So if all are in one, and nobody has left another since
    /// the member that now leaves came, it is the same for all.
    fn is_meeting(&self, member: usize, last_unknown: Nanos) -> bool {
        use Operation::{Allgather, Allreduce, Alltoall, Barrier};
        let Some(&(operation @ (Barrier | Allreduce | Allgather | Alltoall), _, since)) = self.inside.get(&member)
        else {
            return false;
        };
        since > self.last_end.max(last_unknown)
            && self.inside.len() == self.next.len()
            && self.inside.values().all(|it| it.0 == operation)
    }

    fn end(&mut self, id: Id, log: &mut Log) {
        let Some(number) = self.numbers.remove(&id) else { return };
        let (size, gathering) = (self.next.len(), &mut self.open[(number - self.first) as usize]);
        gathering.ended += 1;
        if gathering.ended == size {
            let parts = std::mem::take(&mut gathering.parts);
            parts.iter().for_each(|part| log.count(part.origin, Tally::MatchedCollective, 1));
            if parts.iter().all(|part| part.origin.level == Level::Trace) {
                log.emit(parts[0].origin.thread, Step::Gathered(parts.iter().map(|part| part.id).collect()));
            } else {
                parts.iter().for_each(|part| log.trace(part.origin, Step::Unmatched(part.id)));
            }
        }
        while self.open.pop_front_if(|gathering| gathering.ended == size).is_some() {
            self.first += 1;
        }
    }
}

impl Network {
    fn member(&self, seat: Seat) -> usize {
        seat.side * self.definition(seat.communicator).groups[0].len() + seat.rank as usize
    }

    pub(super) fn begin_collective(&mut self, seat: Seat, collective: Collective, origin: Origin, log: &mut Log) -> Id {
        let half = Half { id: log.new_id(), origin };
        log.trace(origin, Step::Collective(half.id, collective.into()));
        if let Some((traffic, node)) = collective.traffic.zip(origin.node) {
            [Volume::Sent, Volume::Received]
                .into_iter()
                .zip(traffic)
                .for_each(|(way, bytes)| log.count(origin, Tally::Bytes(way, node), bytes));
        }
        let member = self.member(seat);
        let group = &mut self.groups[seat.communicator.index()];
        match &mut group.gatherings {
            _ if group.is_present.iter().flatten().any(|is_present| !is_present) => {
                half.abandon(Tally::UnmatchedCollective, log)
            }
            gatherings if gatherings.is_aligned => gatherings.add(member, collective.operation, half, log),
            _ if collective.is_request => half.abandon(Tally::UnmatchedCollective, log),
            gatherings => _ = gatherings.inside.insert(member, (collective.operation, half, log.time)),
        }
        half.id
    }

    pub(super) fn end_collective(&mut self, seat: Seat, id: Id, log: &mut Log) {
        let (member, index) = (self.member(seat), seat.communicator.index());
        let gatherings = &mut self.groups[index].gatherings;
        if gatherings.is_meeting(member, self.last_unknown) {
            gatherings.is_aligned = true;
            std::mem::take(&mut gatherings.inside)
                .into_iter()
                .for_each(|(member, (operation, half, _))| gatherings.add(member, operation, half, log));
            self.align_subsets(index, log);
        }
        let gatherings = &mut self.groups[index].gatherings;
        gatherings.last_end = log.time;
        if gatherings.inside.get(&member).is_some_and(|(_, half, _)| half.id == id) {
            gatherings
                .inside
                .remove(&member)
                .into_iter()
                .for_each(|(_, half, _)| half.abandon(Tally::UnmatchedCollective, log));
        }
        gatherings.end(id, log);
    }

    /// Where a whole world meets, the calls on all its communicators line up.
    fn align_subsets(&mut self, index: usize, log: &mut Log) {
        let definition = &self.groups[index].definition;
        let world = definition.world.clone();
        if self.ranks[&world].len() == definition.size() {
            let others =
                self.groups.iter_mut().filter(|group| group.definition.world == world && !group.gatherings.is_aligned);
            others.for_each(|group| group.gatherings.restart(true, log));
            self.met.insert(world);
        }
    }
}
