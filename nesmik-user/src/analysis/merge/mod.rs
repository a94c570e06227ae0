//! Makes one run of several nodes' recordings: one clock, and the traffic between them counted.

mod bounds;
mod footing;

use std::collections::BTreeMap;

use anyhow::Result;
use bounds::Bounds;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Experiment;
use super::crossing::{Crossing, Found, Party};
use crate::control::Level;
use crate::model::{CommunicatorId, Nanos, Volume};
use crate::recording::{Tally, Turn};

/// Each reads the timelines once: the first fits straight lines, and the others bend them.
const MAX_ROUNDS: usize = 12;

/// How well the nodes' clocks agree.
#[derive(Clone, Copy, Debug, Default)]
pub struct Alignment {
    /// `None` where nothing ties some node to the others in both directions, and its wall clock is all that we have.
    pub uncertainty: Option<Nanos>,
    /// Messages that are left out because they would still run backwards.
    pub backward: u64,
}

/// What one reading of the timelines has found.
#[derive(Default)]
struct Survey {
    bounds: Bounds,
    backward: u64,
    /// By sending and receiving member.
    messages: FxHashMap<[usize; 2], u64>,
    collectives: FxHashMap<CommunicatorId, u64>,
    /// By thread and call path.
    received: FxHashMap<(usize, u32), u64>,
}

impl Experiment<'_> {
    pub fn merge(&mut self) -> Result<()> {
        let used = self.ranks().iter().map(|member| member.host).sorted().dedup().collect_vec();
        let mut survey = None;
        if used.len() > 1 {
            let meetings = self.meetings();
            if !meetings.are_met() {
                self.retime(|hosts| meetings.fit(hosts));
            }
            survey = self.has_timeline().then(|| self.tighten(&used)).transpose()?;
            let uncertainty = |bounds: &Bounds| bounds.uncertainty(self.hosts.len(), &used);
            let uncertainty =
                survey.as_ref().and_then(|it| uncertainty(&it.bounds)).or_else(|| uncertainty(&self.meetings()));
            // A clock that had to be bent is known no better than that.
            let bent = self.hosts.iter().map(|host| host.timebase.highest_lift()).max().unwrap_or(0);
            let uncertainty = uncertainty.map(|time| time + bent);
            self.alignment = Some(Alignment { uncertainty, backward: survey.as_ref().map_or(0, |it| it.backward) });
        }
        self.count_crossings(survey.filter(|_| self.level() == Level::Trace));
        Ok(())
    }

    /// What the totals say about the clocks. After an attach, equal numbers need not be the same meeting.
    fn meetings(&self) -> Bounds {
        let mut meetings: BTreeMap<_, Vec<Party>> = BTreeMap::new();
        for (index, host) in self.hosts.iter().enumerate().filter(|(_, host)| !host.run.is_late) {
            for &turn in host.recording.tables.meetings.values().flatten().dedup() {
                let turn = Turn { entered: host.time(turn.entered), left: host.time(turn.left), ..turn };
                let key = (host.communicators[turn.communicator.index()], turn.number);
                meetings.entry(key).or_default().push(Party { host: index, ids: Vec::new(), turn });
            }
        }
        let mut bounds = Bounds::default();
        meetings.values().for_each(|parties| bounds.add_meeting(parties));
        bounds
    }

    fn tighten(&mut self, used: &[usize]) -> Result<Survey> {
        if used.iter().any(|&host| self.hosts[host].run.is_late) {
            self.find_footing(used)?;
            self.retime(|_| {});
        }
        let mut survey = self.survey()?;
        for round in 0..MAX_ROUNDS {
            if survey.bounds.are_met() {
                break;
            }
            self.retime(|hosts| if round == 0 { survey.bounds.fit(hosts) } else { survey.bounds.lift(hosts) });
            survey = self.survey()?;
        }
        Ok(survey)
    }

    fn survey(&self) -> Result<Survey> {
        let (mut crossing, mut survey) = (Crossing::new(self), Survey::default());
        self.merged(|recorded| {
            crossing.feed(recorded);
            crossing.found().for_each(|found| survey.add(found, self));
            Ok(())
        })?;
        crossing.sweep(Nanos::MAX);
        crossing.found().for_each(|found| survey.add(found, self));
        Ok(survey)
    }

    /// Turns the nodes' counts of halves into those of matched and unmatched ones. Without a survey of all of them,
    /// as many are matched as both sides have counted.
    fn count_crossings(&mut self, survey: Option<Survey>) {
        // By pair: what was sent and received. By communicator and member: its calls.
        let (mut pairs, mut calls) = (FxHashMap::<[usize; 2], [u64; 2]>::default(), BTreeMap::new());
        let mut added = Vec::new();
        for thread in &self.threads {
            let (member, first) = (thread.member, self.members[thread.member].threads.start);
            for (&tally, &count) in &thread.tallies {
                let sum = match tally {
                    Tally::SentAway(rank) | Tally::ReceivedFrom(rank) => {
                        match (self.peer_of(member, rank), tally == Tally::SentAway(rank)) {
                            (Some(peer), true) => &mut pairs.entry([member, peer]).or_default()[0],
                            (Some(peer), false) => &mut pairs.entry([peer, member]).or_default()[1],
                            (None, is_send) => {
                                &mut added
                                    .push_mut((
                                        first,
                                        if is_send { Tally::UnmatchedSend } else { Tally::UnmatchedReceive },
                                        0,
                                    ))
                                    .2
                            }
                        }
                    }
                    Tally::SharedCollective(id) => {
                        calls.entry(id).or_insert_with(BTreeMap::new).entry(member).or_default()
                    }
                    _ => continue,
                };
                *sum = count.saturating_add(*sum);
            }
        }
        let first = |member: usize| self.members[member].threads.start;
        for ([from, to], [sent, received]) in pairs {
            let matched = sent
                .min(received)
                .min(survey.as_ref().map_or(u64::MAX, |it| it.messages.get(&[from, to]).copied().unwrap_or(0)));
            added.extend([
                (first(from), Tally::Matched, matched),
                (first(from), Tally::UnmatchedSend, sent - matched),
                (first(to), Tally::UnmatchedReceive, received - matched),
            ]);
        }
        for (id, counts) in calls {
            let least = counts
                .values()
                .copied()
                .min()
                .filter(|_| counts.len() == self.communicators[id.index()].size())
                .unwrap_or(0);
            let matched =
                least.min(survey.as_ref().map_or(u64::MAX, |it| it.collectives.get(&id).copied().unwrap_or(0)));
            for (member, count) in counts {
                added.extend([
                    (first(member), Tally::MatchedCollective, matched),
                    (first(member), Tally::UnmatchedCollective, count - matched),
                ]);
            }
        }
        let received = survey
            .into_iter()
            .flat_map(|it| it.received)
            .filter(|&((thread, node), _)| (node as usize) < self.threads[thread].tree.len());
        added.extend(received.map(|((thread, node), bytes)| (thread, Tally::Bytes(Volume::Received, node), bytes)));
        for (thread, tally, count) in added.into_iter().filter(|&(.., count)| count > 0) {
            let sum = self.threads[thread].tallies.entry(tally).or_default();
            *sum = sum.saturating_add(count);
        }
    }
}

impl Survey {
    fn add(&mut self, found: Found, experiment: &Experiment) {
        match found {
            Found::Message { send, receive, bytes, node } => {
                let [from, to] = [send, receive].map(|half| (experiment.member_of(half.thread).host, half.time));
                self.bounds.add(from, to);
                self.backward += u64::from(send.time > receive.time);
                if send.time <= receive.time {
                    *self
                        .messages
                        .entry([send, receive].map(|half| experiment.threads[half.thread].member))
                        .or_default() += 1;
                    if let Some((node, bytes)) = node.zip(bytes) {
                        let sum = self.received.entry((receive.thread, node)).or_default();
                        *sum = sum.saturating_add(bytes);
                    }
                }
            }
            Found::Collective(parties) => {
                self.bounds.add_meeting(&parties);
                *self.collectives.entry(parties[0].turn.communicator).or_default() += 1;
            }
            Found::Unmatched(_) => {}
        }
    }
}
