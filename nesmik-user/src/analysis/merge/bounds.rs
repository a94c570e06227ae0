//! What causality says about the nodes' clocks: nothing arrives before it was sent.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use itertools::Itertools;

use crate::analysis::Host;
use crate::analysis::crossing::Party;
use crate::model::Nanos;

/// The most that NTP lets a clock's rate be off.
const MAX_DRIFT: f64 = 5e-4;
/// Covers rounding to whole nanoseconds.
const MARGIN: f64 = 4.0;

/// A time, and how much later than its cause something seems to have happened then.
type Delay = (f64, f64);

/// An offset, and a drift from time 0.
type Line = (f64, f64);

#[derive(Default)]
pub struct Bounds {
    /// From one host to another. Only the lower hull can bind a straight line, so the rest is dropped now and then.
    delays: BTreeMap<(usize, usize), Vec<Delay>>,
    /// By host: where it is too early, and by how much. Of those close together, the worst stands for all.
    early: BTreeMap<usize, Vec<Delay>>,
}

fn keep_lower_hull(points: &mut Vec<Delay>) {
    let sorted = std::mem::take(points).into_iter().sorted_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    for point in sorted {
        while let [.., a, b] = points[..]
            && (b.1 - a.1) * (point.0 - a.0) >= (point.1 - a.1) * (b.0 - a.0)
        {
            points.pop();
        }
        points.push(point);
    }
}

/// The edges that reach every host, heaviest first, each from a host that is reached already.
pub fn spanning_tree(hosts: usize, edges: impl Iterator<Item = (usize, usize, u64)>) -> Vec<(usize, usize)> {
    let neighbors = edges.flat_map(|(a, b, weight)| [(a, (b, weight)), (b, (a, weight))]).into_group_map();
    let (mut is_reached, mut tree) = (vec![false; hosts], Vec::new());
    for root in 0..hosts {
        let mut next = BinaryHeap::from([(0, Reverse(0), root, root)]);
        while let Some((_, Reverse(depth), from, host)) = next.pop() {
            if !std::mem::replace(&mut is_reached[host], true) {
                tree.extend((from != host).then_some((from, host)));
                next.extend(
                    neighbors
                        .get(&host)
                        .into_iter()
                        .flatten()
                        .map(|&(to, weight)| (weight, Reverse(depth + 1), host, to)),
                );
            }
        }
    }
    tree
}

/// Bellman and Ford's. `None` if some circle has a negative length.
fn shortest_paths(edges: &[(usize, usize, f64)], mut lengths: Vec<f64>) -> Option<Vec<f64>> {
    for _ in 0..=lengths.len() {
        let mut is_done = true;
        for &(from, to, length) in edges.iter().chain(edges.iter().rev()) {
            if lengths[from] + length < lengths[to] {
                (lengths[to], is_done) = (lengths[from] + length, false);
            }
        }
        if is_done {
            return Some(lengths);
        }
    }
    None
}

impl Bounds {
    pub fn add(&mut self, (from, cause): (usize, Nanos), (to, effect): (usize, Nanos)) {
        if from == to {
            return;
        }
        let (time, delay) = (effect as f64, effect as f64 - cause as f64);
        let delays = self.delays.entry((from, to)).or_default();
        if delays.len() == delays.capacity() {
            keep_lower_hull(delays);
            delays.reserve(delays.len() + 8);
        }
        delays.push((time, delay));
        if delay < 0.0 {
            let early = self.early.entry(to).or_default();
            match early.last_mut().filter(|last| (time - last.0).abs() < 1e6) {
                // What a lift loses over that millisecond is added.
                Some(last) => last.1 = last.1.max(MARGIN + 200.0 - delay),
                None => early.push((time, MARGIN - delay)),
            }
        }
    }

    /// Nobody leaves before the last has come. Each host is also tied to the first, so that all are tied both ways.
    pub fn add_meeting(&mut self, parties: &[Party]) {
        let (first, last) = (parties.iter().min_by_key(|it| it.host), parties.iter().max_by_key(|it| it.turn.entered));
        let Some((first, last)) = first.zip(last).filter(|_| parties.iter().all(|it| it.turn.is_meeting)) else {
            return;
        };
        for (from, to) in parties.iter().flat_map(|party| [(first, party), (party, first), (last, party)]) {
            let delay = to.turn.left as f64 - from.turn.entered as f64;
            // Other pairs are too many to keep, unless they bind.
            if from.host == first.host || to.host == first.host || delay < 0.0 {
                self.add((from.host, from.turn.entered), (to.host, to.turn.left));
            }
        }
    }

    pub fn are_met(&self) -> bool {
        self.early.is_empty()
    }

    /// Gives each host the offset and the drift that fit best.
    pub fn fit(&self, hosts: &mut [Host]) {
        let weighted = self.delays.keys().map(|&(a, b)| (a, b, self.delays.contains_key(&(b, a)).into()));
        let mut lines: Vec<Line> = vec![(0.0, 0.0); hosts.len()];
        for (known, host) in spanning_tree(hosts.len(), weighted) {
            let (offset, drift) = self.between(known, host);
            lines[host] = (lines[known].0 + offset, lines[known].1 + drift);
        }
        // The pairs that are not in the tree have their say too, unless no straight lines can meet them all.
        let slack = self.slack(&lines).into_iter().map(|(from, to, slack)| (from, to, slack - MARGIN)).collect_vec();
        let lowered = shortest_paths(&slack, vec![0.0; hosts.len()]).unwrap_or_else(|| vec![0.0; hosts.len()]);
        for (host, (offset, drift), lowered) in itertools::izip!(hosts, lines, lowered) {
            host.timebase.correct(offset - lowered, drift);
        }
    }

    /// The correction of `host`, against `known`, that leaves the most room on both sides.
    fn between(&self, known: usize, host: usize) -> Line {
        let [there, back] =
            [(known, host), (host, known)].map(|pair| self.delays.get(&pair).map_or(&[][..], Vec::as_slice));
        let (first, last) = there.iter().chain(back).map(|it| it.0).minmax().into_option().unwrap_or_default();
        let middle = first.midpoint(last);
        let least =
            |delays: &[Delay], drift: f64| delays.iter().map(|it| it.1 + drift * (it.0 - middle)).reduce(f64::min);
        let room = |drift: f64| least(there, drift).unwrap_or(0.0) + least(back, -drift).unwrap_or(0.0);
        let (mut low, mut high) = (-MAX_DRIFT, MAX_DRIFT);
        for _ in 0..60 {
            let third = (high - low) / 3.0;
            if room(low + third) < room(high - third) { low += third } else { high -= third }
        }
        // At the limit, the delays say nothing about the drift.
        let drift = if low.abs() < MAX_DRIFT * 0.99 { low } else { 0.0 };
        let offset = match (least(there, drift), least(back, -drift)) {
            (Some(there), Some(back)) => (back - there) / 2.0,
            (there, back) => back.unwrap_or(0.0).min(0.0) - there.unwrap_or(0.0).min(0.0),
        };
        (offset - drift * middle, drift)
    }

    /// The least delay of each pair, after corrections.
    fn slack(&self, lines: &[Line]) -> Vec<(usize, usize, f64)> {
        let least = |(&(from, to), delays): (&(usize, usize), &Vec<Delay>)| {
            let corrected = delays
                .iter()
                .map(|&(time, delay)| delay + lines[to].0 - lines[from].0 + (lines[to].1 - lines[from].1) * time);
            (from, to, corrected.fold(f64::MAX, f64::min))
        };
        self.delays.iter().map(least).collect()
    }

    /// Bends the clocks where they are too early.
    pub fn lift(&self, hosts: &mut [Host]) {
        self.early.iter().for_each(|(&host, early)| hosts[host].timebase.lift(early));
    }

    /// How far any of these hosts' clocks could move against the first one's before something ran backwards.
    pub fn uncertainty(&self, hosts: usize, used: &[usize]) -> Option<Nanos> {
        let there = self
            .slack(&vec![(0.0, 0.0); hosts])
            .into_iter()
            .map(|(from, to, slack)| (from, to, slack.max(0.0)))
            .collect_vec();
        let back = there.iter().map(|&(from, to, slack)| (to, from, slack)).collect_vec();
        let start = (0..hosts).map(|host| if used.first() == Some(&host) { 0.0 } else { f64::INFINITY }).collect_vec();
        let lengths = [shortest_paths(&there, start.clone())?, shortest_paths(&back, start)?];
        let most = lengths.iter().flat_map(|lengths| used.iter().map(|&host| lengths[host])).fold(0.0, f64::max);
        most.is_finite().then_some(most as Nanos)
    }
}
