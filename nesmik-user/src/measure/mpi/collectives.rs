//! Finds the calls that make up one collective: the members of a communicator make them in the same order.

use std::collections::{BTreeMap, VecDeque};

use super::{Half, Network};
use crate::control::Level;
use crate::measure::log::{Log, Origin};
use crate::model::{Collective, CommunicatorId, Nanos, Operation, Seat, Volume};
use crate::recording::{Entry, Id, Remote, Step, Tally, Turn};

/// If some member's calls go unseen, the others' must not pile up for ever.
const MAX_OPEN: usize = 1 << 18;

/// A member's call.
#[derive(Clone, Copy)]
struct Arrival {
    half: Half,
    operation: Operation,
    has_data: bool,
    time: Nanos,
}

struct Gathering {
    last: Arrival,
    parts: Vec<Half>,
    ended: usize,
    first_exit: Nanos,
}

/// Of the members on this node.
pub struct Gatherings {
    /// The communicator, if it has others.
    shared: Option<CommunicatorId>,
    /// Whether the members' counts of their calls agree. After an attach, they have to be seen to meet.
    is_aligned: bool,
    /// Per member, the number of its next call.
    next: Vec<u64>,
    /// From the number `first` on.
    open: VecDeque<Gathering>,
    first: u64,
    numbers: BTreeMap<Id, u64>,
    /// While not aligned: the blocking calls that members are in.
    inside: BTreeMap<usize, Arrival>,
    last_end: Nanos,
    /// The first and the last meeting that the recording lacks.
    meetings: Option<[Turn; 2]>,
}

impl Gatherings {
    pub fn new(size: usize, shared: Option<CommunicatorId>, is_aligned: bool) -> Self {
        let (open, first, numbers, inside, last_end, meetings) = Default::default();
        Self { shared, is_aligned, next: vec![0; size], open, first, numbers, inside, last_end, meetings }
    }

    pub fn restart(&mut self, is_aligned: bool, log: &mut Log) {
        let (size, first) = (self.next.len(), (self.first / Turn::EPOCH + 1) * Turn::EPOCH);
        let new = Self {
            first,
            next: vec![first; size],
            meetings: self.meetings,
            ..Self::new(size, self.shared, is_aligned)
        };
        let old = std::mem::replace(self, new);
        let unfinished = old.open.into_iter().filter(|it| it.ended < size).flat_map(|it| it.parts);
        unfinished
            .chain(old.inside.into_values().map(|it| it.half))
            .for_each(|it| it.abandon(Tally::UnmatchedCollective, log));
    }

    fn add(&mut self, member: usize, arrival: Arrival, log: &mut Log) {
        let number = self.next[member];
        let index = (number - self.first) as usize;
        if index == self.open.len() {
            self.open.push_back(Gathering { last: arrival, parts: Vec::new(), ended: 0, first_exit: Nanos::MAX });
        }
        let gathering = &mut self.open[index];
        let is_astray = gathering.last.operation != arrival.operation;
        gathering.last = Arrival { time: arrival.time.max(gathering.last.time), ..arrival };
        gathering.parts.push(arrival.half);
        self.numbers.insert(arrival.half.id, number);
        self.next[member] += 1;
        if is_astray || self.open.len() > MAX_OPEN {
            self.restart(false, log);
        }
    }

    /// If all are in a meeting, and nobody has left another since the member that now leaves came, it is the same for all.
    fn is_meeting(&self, member: usize, last_unknown: Nanos) -> bool {
        let Some(own) = self.inside.get(&member).filter(|own| own.operation.is_meeting()) else { return false };
        own.time > self.last_end.max(last_unknown)
            && self.inside.len() == self.next.len()
            && self.inside.values().all(|it| it.operation == own.operation)
    }

    fn end(&mut self, id: Id, log: &mut Log) {
        let Some(number) = self.numbers.remove(&id) else { return };
        let (size, gathering) = (self.next.len(), &mut self.open[(number - self.first) as usize]);
        (gathering.ended, gathering.first_exit) = (gathering.ended + 1, gathering.first_exit.min(log.time));
        if gathering.ended == size {
            let (parts, Arrival { operation, has_data, time: entered, .. }) =
                (std::mem::take(&mut gathering.parts), gathering.last);
            let (is_meeting, left) = (operation.is_meeting() && has_data, gathering.first_exit);
            let turn =
                self.shared.map(|communicator| Turn { communicator, number, operation, is_meeting, entered, left });
            self.report(&parts, turn, log);
        }
        while self.open.pop_front_if(|gathering| gathering.ended == size).is_some() {
            self.first += 1;
        }
    }

    fn report(&mut self, parts: &[Half], turn: Option<Turn>, log: &mut Log) {
        let tally = self.shared.map_or(Tally::MatchedCollective, Tally::SharedCollective);
        parts.iter().for_each(|part| log.count(part.origin, tally, 1));
        if let Some(turn) = turn.filter(|turn| turn.is_meeting && turn.number < Turn::EPOCH) {
            self.meetings.get_or_insert([turn; 2])[1] = turn;
        }
        if parts.iter().any(|part| part.origin.level != Level::Trace) {
            return parts.iter().for_each(|part| log.trace(part.origin, Step::Unmatched(part.id)));
        }
        let ids = parts.iter().map(|part| part.id).collect();
        let step = match turn {
            Some(turn) => Step::Remote(Remote::Gathered(ids, turn.into())),
            None => Step::Gathered(ids),
        };
        log.emit(parts[0].origin.thread, step);
    }
}

impl Network {
    /// Of the worlds that other nodes share.
    pub fn take_meetings(&mut self) -> impl Iterator<Item = Entry> {
        let worlds = self.groups.iter_mut().filter(|group| group.definition.is_world);
        worlds.filter_map(|group| group.gatherings.meetings.take()).flatten().map(Entry::Meeting)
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
        let has_data =
            collective.operation == Operation::Barrier || collective.buffers.is_some_and(|[_, bytes]| bytes > 0);
        let arrival = Arrival { half, operation: collective.operation, has_data, time: log.time };
        let group = &mut self.groups[seat.communicator.index()];
        match (group.find(seat.side, seat.rank), &mut group.gatherings) {
            (Some(member), gatherings) if gatherings.is_aligned => gatherings.add(member, arrival, log),
            (Some(member), gatherings) if !collective.is_request => _ = gatherings.inside.insert(member, arrival),
            _ => half.abandon(Tally::UnmatchedCollective, log),
        }
        half.id
    }

    pub(super) fn end_collective(&mut self, seat: Seat, id: Id, log: &mut Log) {
        let index = seat.communicator.index();
        let Some(member) = self.groups[index].find(seat.side, seat.rank) else { return };
        let gatherings = &mut self.groups[index].gatherings;
        if gatherings.is_meeting(member, self.last_unknown) {
            gatherings.is_aligned = true;
            std::mem::take(&mut gatherings.inside)
                .into_iter()
                .for_each(|(member, arrival)| gatherings.add(member, arrival, log));
            self.align_subsets(index, log);
        }
        let gatherings = &mut self.groups[index].gatherings;
        gatherings.last_end = log.time;
        if gatherings.inside.get(&member).is_some_and(|it| it.half.id == id) {
            gatherings
                .inside
                .remove(&member)
                .into_iter()
                .for_each(|it| it.half.abandon(Tally::UnmatchedCollective, log));
        }
        gatherings.end(id, log);
    }

    /// Where all of a world's ranks on this node meet, the calls on all its communicators line up.
    fn align_subsets(&mut self, index: usize, log: &mut Log) {
        let world = self.groups[index].definition.world.clone();
        if self.ranks[&world].len() == self.groups[index].local.len() {
            let others =
                self.groups.iter_mut().filter(|group| group.definition.world == world && !group.gatherings.is_aligned);
            others.for_each(|group| group.gatherings.restart(true, log));
            self.met.insert(world);
        }
    }
}
