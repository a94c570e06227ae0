//! Pairs sends with receives, by MPI's own rule: per sender, receiver, communicator and tag, in the order of posting.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::{Half, Network};
use crate::measure::log::{Log, Origin};
use crate::model::{Envelope, Nanos, Seat, Volume};
use crate::recording::{Id, Remote, Route, Step, Tally};

/// A channel whose start we have missed collects this many receives, or for this long, before it pairs any.
const SETTLING_RECEIVES: usize = 16;
const SETTLING_TIME: Nanos = 1_000_000_000;
/// A receiver's channels collect no more than this together, or reading the timeline would have to look too far ahead.
const MAX_SETTLING: usize = 1 << 10;
/// Per receiver. Some programs take a new tag for every message.
const MAX_REMEMBERED: usize = 1 << 12;
/// So many of a receiver's channels stay while they are empty, so that its usual messages need no new memory.
const KEPT_CHANNELS: usize = 32;

/// A sender's rank and a tag.
type Address = (u32, i32);

/// What a receive takes; `None` is a wildcard.
#[derive(Clone, Copy)]
pub struct Filter {
    pub source: Option<u32>,
    pub tag: Option<i32>,
}

impl Filter {
    fn overlaps(self, other: Self) -> bool {
        self.source.zip(other.source).is_none_or(|(a, b)| a == b) && self.tag.zip(other.tag).is_none_or(|(a, b)| a == b)
    }
}

struct Sent {
    half: Half,
    bytes: Option<u64>,
    time: Nanos,
}

struct Posted {
    filter: Filter,
    /// Once it has completed: where, and when.
    done: Option<(Half, Nanos)>,
    may_be_cancelled: bool,
}

#[derive(Default)]
struct Channel {
    sends: VecDeque<Sent>,
    /// While it settles: its receives, and when they completed.
    receives: Vec<(Half, Nanos)>,
}

/// All that is on its way to one member of a communicator.
#[derive(Default)]
pub struct Inbox {
    channels: BTreeMap<Address, Channel>,
    /// In the order of posting, which is that of their ids.
    posted: BTreeMap<Id, Posted>,
    /// The receives that are done, but wait for an earlier one that may have taken an earlier message.
    blocked: Vec<Id>,
    /// Whether the next receive on a channel is known to take its first send. The default is `!has_gaps`.
    is_sure: FxHashMap<Address, bool>,
    /// Sends that we have given up on, but that have not been received yet.
    ghosts: usize,
    /// How many receives its channels have collected since all were last settled.
    collected: usize,
}

fn pair(sent: Sent, received: Half, log: &mut Log) {
    let (from, to) = (sent.half, received);
    log.count(from.origin, Tally::Matched, 1);
    to.origin
        .node
        .zip(sent.bytes)
        .into_iter()
        .for_each(|(node, bytes)| log.count(to.origin, Tally::Bytes(Volume::Received, node), bytes));
    if from.origin.level == to.origin.level {
        log.trace(to.origin, Step::Matched(from.id, to.id));
    } else {
        [from, to].into_iter().for_each(|half| log.trace(half.origin, Step::Unmatched(half.id)));
    }
}

impl Inbox {
    pub fn abandon(self, log: &mut Log) {
        self.channels
            .into_values()
            .flat_map(|it| it.sends)
            .for_each(|sent| sent.half.abandon(Tally::UnmatchedSend, log));
        self.posted
            .into_values()
            .filter_map(|it| it.done)
            .for_each(|(half, _)| half.abandon(Tally::UnmatchedReceive, log));
    }

    /// The channel that a receive has taken from. With a wildcard and no status, that is known if only one sender fits,
    /// and none on another node might.
    fn infer(&mut self, posted: &Posted, is_open: bool, log: &mut Log) -> Option<Address> {
        let (filter, (_, time)) = (posted.filter, posted.done?);
        let senders = filter.source.map_or((0, i32::MIN)..=(u32::MAX, i32::MAX), |it| (it, i32::MIN)..=(it, i32::MAX));
        if let (Some(address), false) = (filter.source.zip(filter.tag), posted.may_be_cancelled) {
            return Some(address);
        }
        let fitting = self.channels.range(senders).filter(|((_, tag), _)| filter.tag.is_none_or(|own| own == *tag));
        let heads =
            fitting.filter_map(|(&address, channel)| Some((address, channel.sends.get(channel.receives.len())?)));
        let heads: Vec<(Address, Id)> =
            heads.filter(|(_, sent)| sent.time <= time).map(|(address, sent)| (address, sent.half.id)).collect();
        let is_clear = !is_open
            && self.ghosts == 0
            && !posted.may_be_cancelled
            && heads.iter().all(|((sender, _), _)| *sender == heads[0].0.0);
        if is_clear {
            return heads.into_iter().min_by_key(|&(_, id)| id).map(|(address, _)| address);
        }
        for (address, _) in heads {
            self.settle(address, (0, 0), log);
            let sends = self.channels.remove(&address).unwrap_or_default().sends;
            self.ghosts += sends.len();
            sends.into_iter().for_each(|sent| sent.half.abandon(Tally::UnmatchedSend, log));
            self.remember(address, false);
        }
        self.ghosts = self.ghosts.saturating_sub(usize::from(!is_open));
        None
    }

    fn remember(&mut self, address: Address, is_sure: bool) {
        if self.is_sure.len() >= MAX_REMEMBERED {
            self.is_sure.clear();
        }
        self.is_sure.insert(address, is_sure);
    }

    /// Pairs a channel's receives with the latest sends that had begun when they completed. That is right if the
    /// channel ran empty at some point. At most `unseen` sends `until` some time, and those from before the attach, can have been taken
    /// by receives that we have missed. Returns how many of `unseen` are used up.
    fn settle(&mut self, address: Address, (unseen, until): (usize, Nanos), log: &mut Log) -> usize {
        let Some(Channel { sends, receives }) = self.channels.get_mut(&address).filter(|it| !it.receives.is_empty())
        else {
            return 0;
        };
        let begun = |time| sends.partition_point(|sent| sent.time <= time) as isize;
        let backlog = receives.iter().zip(1..).map(|(&(_, time), count)| begun(time) - count).min().unwrap_or(0);
        let early = begun(0) as usize;
        let (extra_sends, extra_receives) =
            ((backlog.max(0) as usize).min(early + unseen).min(begun(until) as usize), (-backlog).max(0) as usize);
        sends.drain(..extra_sends).for_each(|sent| sent.half.abandon(Tally::UnmatchedSend, log));
        receives.drain(..extra_receives).for_each(|(half, _)| half.abandon(Tally::UnmatchedReceive, log));
        sends.drain(..receives.len()).zip(receives.drain(..)).for_each(|(sent, (half, _))| pair(sent, half, log));
        self.ghosts = self.ghosts.saturating_sub(extra_receives);
        if sends.is_empty() {
            self.channels.remove(&address);
        }
        extra_sends.saturating_sub(early)
    }
}

impl Network {
    pub(super) fn send(&mut self, seat: Seat, envelope: Envelope, origin: Origin, log: &mut Log) -> Option<Id> {
        let group = &self.groups[seat.communicator.index()];
        let side = group.definition.other_side(seat.side);
        let (own, peer) = (group.world_rank(seat.side, seat.rank)?, group.world_rank(side, envelope.receiver)?);
        let half = Half { id: log.new_id(), origin };
        log.trace(origin, Step::Send(half.id, envelope));
        log.count(origin, Tally::MessagesTo(peer), 1);
        if let Some((bytes, node)) = envelope.bytes.zip(origin.node) {
            log.count(origin, Tally::BytesTo(peer), bytes);
            log.count(origin, Tally::Bytes(Volume::Sent, node), bytes);
        }
        if group.find(side, envelope.receiver).is_some() {
            let inbox = self.inboxes.or_default(Seat { side, rank: envelope.receiver, ..seat }.into());
            inbox.channels.entry((seat.rank, envelope.tag)).or_default().sends.push_back(Sent {
                half,
                bytes: envelope.bytes,
                time: log.time,
            });
        } else {
            let route = Route { communicator: seat.communicator, sender: own, receiver: peer, tag: Some(envelope.tag) };
            self.border.send(half, route, envelope.bytes, log);
        }
        Some(half.id)
    }

    pub(super) fn post(&mut self, seat: Seat, filter: Filter, log: &mut Log) -> Id {
        let id = log.new_id();
        self.inboxes.or_default(seat.into()).posted.insert(id, Posted { filter, done: None, may_be_cancelled: false });
        id
    }

    pub(super) fn doubt_receive(&mut self, seat: Seat, id: Id) {
        self.inboxes
            .get_mut(&seat.into())
            .and_then(|it| it.posted.get_mut(&id))
            .into_iter()
            .for_each(|it| it.may_be_cancelled = true);
    }

    /// Takes back a receive that has got nothing.
    pub(super) fn withdraw(&mut self, seat: Seat, id: Id, log: &mut Log) {
        self.inboxes.get_mut(&seat.into()).map(|inbox| inbox.posted.remove(&id));
        self.unblock(seat, log);
    }

    /// `status` is where the message came from, if the program has asked.
    pub(super) fn receive(&mut self, seat: Seat, id: Id, status: Option<Address>, origin: Origin, log: &mut Log) {
        let inbox = self.inboxes.or_default(seat.into());
        let Some(posted) = inbox.posted.get_mut(&id) else { return };
        log.trace(origin, Step::Receive(id));
        if let Some((source, tag)) = status {
            posted.filter =
                Filter { source: posted.filter.source.or(Some(source)), tag: posted.filter.tag.or(Some(tag)) };
            posted.may_be_cancelled = false;
        }
        posted.done = Some((Half { id, origin }, log.time));
        inbox.blocked.insert(inbox.blocked.partition_point(|&other| other < id), id);
        self.unblock(seat, log);
    }

    fn unblock(&mut self, seat: Seat, log: &mut Log) {
        let Some(inbox) = self.inboxes.get_mut(&seat.into()) else { return };
        let (mut blocked, mut ripe) = (std::mem::take(&mut inbox.blocked), Vec::new());
        let group = &self.groups[seat.communicator.index()];
        let side = group.definition.other_side(seat.side);
        blocked.retain(|id| {
            let filter = inbox.posted[id].filter;
            if inbox.posted.range(..id).any(|(_, earlier)| earlier.filter.overlaps(filter)) {
                return true;
            }
            let Some(posted @ Posted { done: Some((half, time)), .. }) = inbox.posted.remove(id) else { return false };
            let is_open = group.is_shared() && filter.source.is_none_or(|source| group.find(side, source).is_none());
            if is_open {
                let sender =
                    filter.source.filter(|_| !posted.may_be_cancelled).and_then(|it| group.world_rank(side, it));
                if let Some((sender, receiver)) = sender.zip(group.world_rank(seat.side, seat.rank)) {
                    let route = Route { communicator: seat.communicator, sender, receiver, tag: filter.tag };
                    self.border.receive(half, route, time, log);
                    return false;
                }
                log.emit(half.origin.thread, Step::Remote(Remote::Unsure));
            }
            let Some(address) = inbox.infer(&posted, is_open, log) else {
                if posted.may_be_cancelled {
                    log.trace(half.origin, Step::Unmatched(half.id));
                } else {
                    half.abandon(Tally::UnmatchedReceive, log);
                }
                return false;
            };
            let receives = &mut inbox.channels.entry(address).or_default().receives;
            receives.push((half, time));
            let has_enough = receives.len() >= SETTLING_RECEIVES && time > 0;
            if inbox.is_sure.get(&address).copied().unwrap_or(!self.has_gaps) {
                inbox.pair_first(address, log);
            } else {
                inbox.collected += 1;
                ripe.extend(has_enough.then_some(address));
            }
            false
        });
        if inbox.collected >= MAX_SETTLING {
            inbox.collected = 0;
            ripe.extend(inbox.channels.iter().filter(|(_, it)| !it.receives.is_empty()).map(|(&address, _)| address));
        }
        inbox.blocked = blocked;
        ripe.into_iter().for_each(|address| self.settle_channel(seat, address, log));
    }

    fn settle_channel(&mut self, seat: Seat, address: Address, log: &mut Log) {
        let group = &self.groups[seat.communicator.index()];
        let rank = (group.definition.world.clone(), group.world_rank(seat.side, seat.rank).unwrap_or(0));
        let (Some(inbox), unseen) =
            (self.inboxes.get_mut(&seat.into()), self.unknown_receives.entry(rank).or_default())
        else {
            return;
        };
        unseen.0 -= inbox.settle(address, *unseen, log);
        inbox.remember(address, true);
    }

    /// Settles the channels that have waited since before `time`.
    pub(super) fn settle(&mut self, time: Nanos, log: &mut Log) {
        let channels =
            self.inboxes.iter().flat_map(|(&seat, inbox)| inbox.channels.iter().map(move |channel| (seat, channel)));
        let is_old = |channel: &Channel| channel.receives.first().is_some_and(|&(_, since)| since < time);
        let old: Vec<_> =
            channels.filter(|(_, (_, channel))| is_old(channel)).map(|(seat, (&address, _))| (seat, address)).collect();
        old.into_iter().for_each(|(seat, address)| self.settle_channel(seat.into(), address, log));
    }

    pub fn settle_old(&mut self, log: &mut Log) {
        self.settle(log.time.saturating_sub(SETTLING_TIME), log);
    }
}

impl Inbox {
    /// Pairs the one receive of a channel that we are sure of.
    fn pair_first(&mut self, address: Address, log: &mut Log) {
        let Some(channel) = self.channels.get_mut(&address) else { return };
        for (half, time) in channel.receives.drain(..) {
            match channel.sends.pop_front_if(|sent| sent.time <= time) {
                Some(sent) => pair(sent, half, log),
                None => half.abandon(Tally::UnmatchedReceive, log),
            }
        }
        if channel.sends.is_empty() && self.channels.len() > KEPT_CHANNELS {
            self.channels.remove(&address);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::control::Level;
    use crate::model::{Communicator, Process, Rank};

    const ORIGIN: Origin = Origin { thread: crate::recording::ThreadId(0), node: None, level: Level::Trace };

    fn two_ranks(is_late: bool) -> (Network, [Seat; 2]) {
        let mut network = Network::new(is_late);
        for rank in 0..2 {
            network.add_rank(&Process {
                rank: Some(Rank { world: String::new(), rank, size: None }),
                ..Process::default()
            });
        }
        network.add_communicator(Communicator {
            groups: [(0..2).collect(), Default::default()],
            ..Communicator::default()
        });
        (network, [0, 1].map(Seat::from))
    }

    fn send(network: &mut Network, from: Seat, tag: i32, log: &mut Log) -> Id {
        log.time += 1;
        let envelope = Envelope {
            communicator: from.communicator,
            sender: from.rank,
            receiver: 1,
            tag,
            bytes: None,
            is_request: false,
        };
        network.send(from, envelope, ORIGIN, log).unwrap()
    }

    fn matches(log: &Log) -> BTreeMap<Id, Id> {
        log.events
            .iter()
            .filter_map(|it| if let Step::Matched(send, receive) = it.step { Some((send, receive)) } else { None })
            .collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn receives_get_their_messages_in_whatever_order_they_complete(
            messages in prop::collection::vec((0..2usize, 0..3, any::<[bool; 2]>(), any::<u8>()), 1..20),
        ) {
            let ((mut network, seats), mut log) = (two_ranks(false), Log::default());
            let (mut expected, mut posted) = (BTreeMap::new(), Vec::new());
            for (source, tag, [any_source, any_tag], order) in messages {
                let filter = Filter { source: (!any_source).then_some(source as u32), tag: (!any_tag).then_some(tag) };
                let id = network.post(seats[1], filter, &mut log);
                expected.insert(send(&mut network, seats[source], tag, &mut log), id);
                posted.push((order, id, (source as u32, tag)));
            }
            posted.sort();
            posted.into_iter().for_each(|(_, id, status)| network.receive(seats[1], id, Some(status), ORIGIN, &mut log));
            prop_assert_eq!(matches(&log), expected);
        }

        #[test]
        fn a_channel_that_was_busy_at_the_attach_finds_its_footing(in_flight in 0..4usize, unseen in 0..4usize, bursts in prop::collection::vec(1..4usize, 2..20)) {
            let ((mut network, seats), mut log) = (two_ranks(true), Log::default());
            let mut queue: VecDeque<Option<Id>> = vec![None; in_flight].into();
            let (mut unseen, mut expected) = (unseen, BTreeMap::new());
            for burst in bursts {
                (0..burst).for_each(|_| queue.push_back(Some(send(&mut network, seats[0], 0, &mut log))));
                for sent in queue.drain(..) {
                    if unseen > 0 {
                        unseen -= 1;
                        let unknown = network.unknown_receives.entry((String::new(), 1)).or_default();
                        *unknown = (unknown.0 + 1, log.time);
                        continue;
                    }
                    let id = network.post(seats[1], Filter { source: Some(0), tag: Some(0) }, &mut log);
                    network.receive(seats[1], id, None, ORIGIN, &mut log);
                    expected.extend(sent.map(|sent| (sent, id)));
                }
            }
            network.finish(&mut log);
            prop_assert_eq!(matches(&log), expected);
        }
    }

    #[test]
    fn after_an_attach_messages_with_ever_new_tags_do_not_pile_up() {
        let ((mut network, seats), mut log) = (two_ranks(true), Log::default());
        for tag in 0..3 * MAX_SETTLING as i32 {
            send(&mut network, seats[0], tag, &mut log);
            let id = network.post(seats[1], Filter { source: Some(0), tag: Some(tag) }, &mut log);
            network.receive(seats[1], id, None, ORIGIN, &mut log);
        }
        assert_eq!(matches(&log).len(), 3 * MAX_SETTLING);
    }

    #[test]
    fn a_wildcard_without_a_status_is_never_guessed() {
        let ((mut network, seats), mut log) = (two_ranks(false), Log::default());
        let receive = |network: &mut Network, log: &mut Log| {
            let id = network.post(seats[1], Filter { source: None, tag: None }, log);
            network.receive(seats[1], id, None, ORIGIN, log);
            id
        };
        seats.into_iter().for_each(|seat| _ = send(&mut network, seat, 0, &mut log));
        (0..2).for_each(|_| _ = receive(&mut network, &mut log));
        let only = (send(&mut network, seats[0], 5, &mut log), receive(&mut network, &mut log));
        assert_eq!(matches(&log), [only].into());
    }
}
