//! Pairs the nth send of a route with its nth receive.
//!
//! Where either side has missed some, the count is found as on one node: the receives have taken the latest sends
//! that they could have, which is right if the route runs empty at some point.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Found, Half, PATIENCE, SETTLING_COUNT, SETTLING_TIME, Scene};
use crate::analysis::Experiment;
use crate::model::{CommunicatorId, Nanos};
use crate::recording::{Remote, Route};

/// Per channel. Some programs take a new tag for every message.
const MAX_REMEMBERED: usize = 1 << 12;

struct Sent {
    half: Half,
    bytes: Option<u64>,
    number: u64,
}

/// The messages of one tag.
#[derive(Default)]
struct Lane {
    sent: u64,
    received: u64,
    traced: VecDeque<Sent>,
}

#[derive(Clone, Copy)]
struct Receipt {
    tag: Option<i32>,
    time: Nanos,
    count: u64,
    /// With its call path, if it is traced.
    own: Option<(Half, Option<u32>)>,
}

/// From one rank to another, on one communicator.
#[derive(Default)]
struct Channel {
    /// The members that send and receive.
    ends: [usize; 2],
    lanes: FxHashMap<i32, Lane>,
    waiting: VecDeque<Receipt>,
    /// When the count of each tag was last found.
    settled: FxHashMap<Option<i32>, Nanos>,
    /// The last time that halves went untraced, and so cannot be counted by their times.
    skipped: Nanos,
}

/// Until when a member's halves may have gone unseen.
#[derive(Clone, Copy, Default)]
struct Doubts {
    sends: Option<Nanos>,
    receives: Option<Nanos>,
    /// As `receives`, of those that upset counts that were found before.
    counts: Option<Nanos>,
}

type Key = (CommunicatorId, u32, u32);

pub struct Messages {
    /// `None` if either end is not in the experiment.
    channels: FxHashMap<Key, Option<Channel>>,
    blocked: FxHashSet<Key>,
    doubts: Vec<Doubts>,
}

impl Doubts {
    fn until(time: Nanos) -> Self {
        Self { sends: Some(time), receives: Some(time), counts: Some(time) }
    }
}

impl Messages {
    pub fn new(experiment: &Experiment) -> Self {
        let hosts = experiment.members.iter().map(|member| &experiment.hosts[member.host]);
        let doubts = hosts.map(|host| if host.run.is_late { Doubts::until(host.time(0)) } else { Doubts::default() });
        Self { channels: FxHashMap::default(), blocked: FxHashSet::default(), doubts: doubts.collect() }
    }

    pub fn add(&mut self, thread: usize, mut remote: Remote, scene: &mut Scene) {
        let (experiment, now) = (scene.experiment, scene.now);
        let member = experiment.threads[thread].member;
        let route = match remote {
            Remote::Send(_, route, _) | Remote::Receive { route, .. } | Remote::Skipped { route, .. } => route,
            Remote::Unseen => return self.doubts[member].receives = Some(now),
            Remote::Unsure => {
                return self.doubts[member] = Doubts { sends: self.doubts[member].sends, ..Doubts::until(now) };
            }
            _ => {
                let own = experiment
                    .members
                    .iter()
                    .zip(&mut self.doubts)
                    .filter(|(it, _)| it.host == experiment.members[member].host);
                return own.for_each(|(_, doubts)| *doubts = Doubts::until(now));
            }
        };
        let Route { communicator, sender, receiver, tag } = route;
        let key = (communicator, sender, receiver);
        let channel = self.channels.entry(key).or_insert_with(|| {
            let [from, to] = [sender, receiver]
                .map(|rank| experiment.member_at(&experiment.communicators[communicator.index()].world, rank));
            Some(Channel { ends: [from?, to?], ..Channel::default() })
        });
        let Some(channel) = channel else { return scene.give_up(remote.ids().iter().copied()) };
        let is_exact = channel.ends.iter().all(|&end| self.doubts[end].sends.is_none());
        match remote {
            Remote::Send(id, _, bytes) => channel.send(tag.unwrap_or(0), Half { id, thread, time: now }, bytes, scene),
            Remote::Receive { id, ago, node, .. } => {
                let time = now.saturating_sub(ago);
                channel.waiting.push_back(Receipt {
                    tag,
                    time,
                    count: 1,
                    own: Some((Half { id, thread, time }, node)),
                });
            }
            Remote::Skipped { .. } if !is_exact || tag.is_none() => channel.skipped = now,
            Remote::Skipped { is_send: true, count, .. } => {
                let lane = channel.lanes.entry(tag.unwrap_or(0)).or_default();
                lane.sent = lane.sent.saturating_add(count);
            }
            Remote::Skipped { count, .. } => channel.waiting.push_back(Receipt { tag, time: now, count, own: None }),
            _ => {}
        }
        if !channel.serve(&self.doubts, scene) {
            self.blocked.insert(key);
        }
    }

    pub fn sweep(&mut self, scene: &mut Scene) {
        self.blocked.retain(|key| {
            self.channels.get_mut(key).and_then(Option::as_mut).is_some_and(|it| !it.serve(&self.doubts, scene))
        });
    }
}

impl Channel {
    fn send(&mut self, tag: i32, half: Half, bytes: Option<u64>, scene: &mut Scene) {
        let (lane, receiver) = (self.lanes.entry(tag).or_default(), &scene.experiment.members[self.ends[1]]);
        // What goes to a node that has stopped must not pile up.
        let is_too_late = scene.has_waited(scene.experiment.hosts[receiver.host].timeline_end(), SETTLING_TIME)
            && self.waiting.is_empty();
        if lane.sent < lane.received || is_too_late {
            scene.give_up([half.id]);
        } else {
            lane.traced.push_back(Sent { half, bytes, number: lane.sent });
        }
        lane.sent = lane.sent.saturating_add(1);
    }

    /// Gives the waiting receives their sends, in order. Returns whether none is left.
    fn serve(&mut self, doubts: &[Doubts], scene: &mut Scene) -> bool {
        let [from, to] = self.ends.map(|end| doubts[end]);
        let skipped = Some(self.skipped).filter(|&time| time > 0);
        while let Some(&Receipt { tag, time, count, own }) = self.waiting.front() {
            let upset = from.sends.max(to.counts).max(skipped);
            if own.is_some() && self.settled.get(&tag).copied() < upset.map(|time| time.min(scene.now)) {
                let has_enough = self.waiting.get(SETTLING_COUNT).is_some_and(|it| scene.now > scene.latest(it.time));
                if !has_enough && !scene.has_waited(scene.latest(time), SETTLING_TIME) {
                    return false;
                }
                self.settle(tag, from.sends.max(skipped).is_some(), to.receives.max(skipped), scene);
                continue;
            }
            let tag = tag.or_else(|| self.earliest());
            let has_send = tag.and_then(|tag| self.lanes.get(&tag)).is_some_and(|lane| lane.sent > lane.received);
            if own.is_some() && !has_send && !scene.has_waited(time, PATIENCE) {
                return false;
            }
            self.waiting.pop_front();
            let sent = tag.and_then(|tag| self.take(tag, count, own.is_some(), scene));
            match (sent, own) {
                (Some(Sent { half: send, bytes, .. }), Some((receive, node))) => {
                    scene.found.push(Found::Message { send, receive, bytes, node })
                }
                _ => scene.give_up(own.map(|(half, _)| half.id)),
            }
        }
        true
    }

    /// The tag of the first send that is still on its way.
    fn earliest(&self) -> Option<i32> {
        self.lanes.iter().filter_map(|(&tag, lane)| Some((lane.traced.front()?.half.id, tag))).min().map(|(_, tag)| tag)
    }

    /// Counts receives. One that `is_traced` gets its send, if that is traced too.
    fn take(&mut self, tag: i32, count: u64, is_traced: bool, scene: &mut Scene) -> Option<Sent> {
        let lane = self.lanes.entry(tag).or_default();
        let sent = lane.traced.pop_front_if(|sent| is_traced && sent.number == lane.received);
        lane.received = lane.received.saturating_add(count);
        scene.give_up(
            std::iter::from_fn(|| lane.traced.pop_front_if(|it| it.number < lane.received)).map(|it| it.half.id),
        );
        if lane.sent == lane.received {
            self.lanes.remove(&tag);
        }
        sent
    }

    /// Drops the sends that receives unseen `until` some time have taken, or the receives whose sends we have missed.
    fn settle(&mut self, tag: Option<i32>, lacks_sends: bool, until: Option<Nanos>, scene: &mut Scene) {
        // A receive of any tag makes all tags one queue.
        let class = tag.filter(|_| self.waiting.iter().take(SETTLING_COUNT).all(|it| it.tag.is_some()));
        let is_own = |other: Option<i32>| class.is_none() || other == class;
        let tags: Vec<i32> = class.map_or_else(|| self.lanes.keys().copied().collect(), |tag| vec![tag]);
        let lanes = || tags.iter().filter_map(|tag| self.lanes.get(tag));
        let begun = |time| {
            lanes().map(|lane| lane.traced.partition_point(|it| it.half.time <= scene.latest(time))).sum::<usize>()
        };
        let known = self.waiting.iter().take(SETTLING_COUNT).take_while(|it| scene.latest(it.time) < scene.now);
        let receipts = known.filter(|it| it.own.is_some() && is_own(it.tag));
        let backlog = receipts.zip(1..).map(|(it, count)| begun(it.time) as isize - count).min().unwrap_or(0);
        for _ in 0..backlog.min(until.map_or(0, begun) as isize) {
            class.or_else(|| self.earliest()).map(|tag| self.take(tag, 1, false, scene));
        }
        for _ in 0..if lacks_sends { -backlog } else { 0 } {
            let orphan = self.waiting.iter().position(|it| is_own(it.tag)).and_then(|index| self.waiting.remove(index));
            scene.give_up(orphan.and_then(|it| it.own).map(|(half, _)| half.id));
        }
        if self.settled.len() >= MAX_REMEMBERED {
            self.settled.clear();
        }
        self.settled.extend(tags.into_iter().map(Some).chain([tag, class]).map(|tag| (tag, scene.now)));
    }
}
