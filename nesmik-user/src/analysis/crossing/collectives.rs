//! Joins the nodes' parts of a collective by their numbers. Where the nodes have not counted from the start, the
//! numbers are lined up at a meeting that all were in at once.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Found, PATIENCE, Party, SETTLING_COUNT, SETTLING_TIME, Scene};
use crate::model::CommunicatorId;
use crate::recording::Turn;

#[derive(Default)]
struct Seat {
    /// Its number for the collective at which all were lined up.
    origin: u64,
    /// While they are not.
    queue: VecDeque<Party>,
}

struct Group {
    /// By host.
    seats: BTreeMap<usize, Seat>,
    is_aligned: bool,
    open: BTreeMap<u64, Vec<Party>>,
}

#[derive(Default)]
pub struct Collectives {
    /// `None` if some member is not in the experiment.
    groups: FxHashMap<CommunicatorId, Option<Group>>,
}

fn give_up(parties: impl IntoIterator<Item = Party>, scene: &mut Scene) {
    scene.give_up(parties.into_iter().flat_map(|party| party.ids));
}

impl Collectives {
    pub fn add(&mut self, party: Party, scene: &mut Scene) {
        let (experiment, id) = (scene.experiment, party.turn.communicator);
        let group = self.groups.entry(id).or_insert_with(|| {
            let members = experiment.members_of(&experiment.communicators[id.index()]).into_iter().flatten();
            let seats: BTreeMap<_, _> = members
                .map(|member| Some((experiment.members[member?].host, Seat::default())))
                .collect::<Option<_>>()?;
            let is_aligned = seats.keys().all(|&host| !experiment.hosts[host].run.is_late);
            Some(Group { seats, is_aligned, open: BTreeMap::new() })
        });
        match group {
            Some(group) => group.add(party, scene),
            None => give_up([party], scene),
        }
    }

    pub fn sweep(&mut self, scene: &mut Scene) {
        for group in self.groups.values_mut().flatten() {
            while !group.is_aligned && group.align(scene) {}
            while let Some(first) =
                group.open.first_entry().filter(|it| scene.has_waited(it.get()[0].turn.left, PATIENCE))
            {
                give_up(first.remove(), scene);
            }
        }
    }
}

impl Group {
    fn add(&mut self, party: Party, scene: &mut Scene) {
        let Some(seat) = self.seats.get_mut(&party.host) else { return give_up([party], scene) };
        let number = party.turn.number.checked_sub(seat.origin);
        if self.is_aligned && party.turn.number / Turn::EPOCH != seat.origin / Turn::EPOCH {
            self.is_aligned = false;
            give_up(std::mem::take(&mut self.open).into_values().flatten(), scene);
        }
        if !self.is_aligned {
            return seat.queue.push_back(party);
        }
        let Some(number) = number else { return give_up([party], scene) };
        let parties = self.open.entry(number).or_default();
        parties.push(party);
        if parties.len() == self.seats.len()
            && let Some(parties) = self.open.remove(&number)
        {
            match parties.iter().map(|party| party.turn.operation).all_equal() {
                true => scene.found.push(Found::Collective(parties)),
                false => give_up(parties, scene),
            }
        }
    }

    /// Tries the first in each queue as the meeting. Returns whether it got any further.
    fn align(&mut self, scene: &mut Scene) -> bool {
        for seat in self.seats.values_mut() {
            let is_useless = |it: &mut Party| {
                !it.turn.is_meeting || scene.now != u64::MAX && scene.has_waited(it.turn.left, PATIENCE)
            };
            give_up(std::iter::from_fn(|| seat.queue.pop_front_if(is_useless)).collect_vec(), scene);
        }
        let known = self.seats.values().map(|seat| seat.queue.len()).min().unwrap_or(0).min(SETTLING_COUNT);
        let earliest = self.seats.iter().filter_map(|(&host, seat)| Some((seat.queue.front()?.turn.left, host))).min();
        let Some((_, earliest)) =
            earliest.filter(|&(time, _)| known == SETTLING_COUNT || known > 0 && scene.has_waited(time, SETTLING_TIME))
        else {
            return false;
        };
        if !(0..known).all(|index| self.agree(index, scene)) {
            give_up(self.seats.get_mut(&earliest).and_then(|seat| seat.queue.pop_front()), scene);
            return true;
        }
        self.is_aligned = true;
        self.seats.values_mut().for_each(|seat| seat.origin = seat.queue[0].turn.number);
        let queued = self.seats.values_mut().flat_map(|seat| std::mem::take(&mut seat.queue)).collect_vec();
        queued.into_iter().for_each(|party| self.add(party, scene));
        false
    }

    /// Whether what stands at this place of each queue can be one collective, or is not meant to be.
    fn agree(&self, index: usize, scene: &Scene) -> bool {
        let turns = || self.seats.values().map(|seat| &seat.queue[index].turn);
        let is_same =
            self.seats.values().map(|it| it.queue[index].turn.number.wrapping_sub(it.queue[0].turn.number)).all_equal();
        let meetings = || turns().filter(|turn| turn.is_meeting);
        let overlap = meetings().map(|turn| turn.entered).max() <= meetings().map(|turn| scene.latest(turn.left)).min();
        !is_same || overlap && turns().map(|turn| turn.operation).all_equal()
    }
}
