//! After an attach, no two nodes have counted from the same message, and their wall clocks may be many messages apart.
//! But the gaps between a program's steps vary more than the network's delay does, so two nodes' series of the same
//! steps fit together in one place only.

use anyhow::Result;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::bounds::spanning_tree;
use crate::analysis::Experiment;
use crate::model::Nanos;
use crate::recording::{Remote, Step, Tally};

const MAX_STEPS: usize = 1 << 13;
/// How many steps are compared, at most and at least.
const COMPARED: [usize; 2] = [64, 8];
/// The series start this long before the last node does, by the wall clocks.
const LEAD: Nanos = 100_000_000;
const MAX_SKEW: f64 = 1e9;
/// How far off a clock may be that is tied one way only, and one that has only its wall clock.
const ONE_WAY: f64 = 20e3;
const UNTIED: f64 = 5e6;

/// When each step could first have had an effect elsewhere, and when it was over.
type Series = Vec<[f64; 2]>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    /// The world's, on a host.
    Meetings(usize),
    /// From one member to another.
    Sends([usize; 2]),
    Receives([usize; 2]),
}

/// The series as far as they are the same steps, where that is clear.
fn line_up<'a>(
    a: &'a [[f64; 2]],
    b: &'a [[f64; 2]],
    are_meetings: bool,
) -> Option<impl Iterator<Item = (&'a [f64; 2], &'a [f64; 2])> + Clone> {
    let length = (a.len().min(b.len()) * 3).div_ceil(4).min(COMPARED[0]).max(2);
    let fits = a
        .windows(length)
        .zip(std::iter::repeat(b.get(..length)?))
        .chain(std::iter::repeat(a.get(..length)?).zip(b.windows(length).skip(1)));
    let distance = |(a, b): (&[[f64; 2]], &[[f64; 2]])| (b[0][1] - a[0][1]).abs();
    // A receiver may come late, so only the steadiest quarter counts.
    let jitter = |(a, b): (&[[f64; 2]], &[[f64; 2]])| {
        let delays = a.iter().zip(b).map(|(a, b)| b[1] - a[1]);
        let mut changes = delays.tuple_windows().map(|(before, after)| (after - before).abs()).collect_vec();
        // Wall clocks are mostly right, so a fit in which they already make all meetings overlap has a head start.
        let is_plausible = are_meetings && a.iter().zip(b).all(|(a, b)| a[0] <= b[1] && b[0] <= a[1]);
        *changes.select_nth_unstable_by(length / 4, f64::total_cmp).1 / if is_plausible { 4.0 } else { 1.0 }
    };
    let fits = fits.filter(|&fit| distance(fit) < MAX_SKEW);
    let best = |score: &dyn Fn(_) -> f64, lead: f64| {
        let ranked =
            fits.clone().map(|fit| (score(fit), fit)).k_smallest_by(2, |a, b| a.0.total_cmp(&b.0)).collect_vec();
        ranked.first().filter(|first| ranked.get(1).is_none_or(|second| first.0 * lead < second.0)).map(|first| first.1)
    };
    // Meetings that are few are far apart, so the wall clocks tell.
    let (a, b) = (length >= COMPARED[1])
        .then(|| best(&jitter, 2.0))
        .flatten()
        .or_else(|| (are_meetings && length < COMPARED[0]).then(|| best(&distance, 4.0))?)?;
    Some(a.iter().zip(b))
}

/// The least time from a step of the first series to the end of the same step in the second.
fn least_delay<'a>(pairs: impl Iterator<Item = (&'a [f64; 2], &'a [f64; 2])>) -> f64 {
    pairs.map(|(a, b)| b[1] - a[0]).fold(f64::MAX, f64::min)
}

impl Experiment<'_> {
    /// Aligns the clocks well enough to tell which halves belong together.
    pub(super) fn find_footing(&mut self, used: &[usize]) -> Result<()> {
        let busiest = self.busiest_pairs();
        let neighbors = spanning_tree(self.hosts.len(), busiest.iter().map(|(&(a, b), &(count, _))| (a, b, count)));
        let pairs =
            neighbors.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).filter_map(|hosts| Some(busiest.get(&hosts)?.1));
        let sources = pairs
            .flat_map(|pair| [Source::Sends(pair), Source::Receives(pair)])
            .chain(used.iter().map(|&host| Source::Meetings(host)));
        let series = self.collect(sources)?;

        // By host: how far ahead of the first it is, and how wrong that may be.
        let mut leads: FxHashMap<usize, (f64, f64)> = FxHashMap::from_iter([(used[0], (0.0, 0.0))]);
        let between = |there: f64, back: f64| ((there - back) / 2.0, (there + back).abs() / 4.0);
        for &host in &used[1..] {
            let [a, b] = [used[0], host].map(|host| &series[&Source::Meetings(host)]);
            let pairs = line_up(a, b, true);
            leads
                .extend(pairs.map(|it| (host, between(least_delay(it.clone()), least_delay(it.map(|(a, b)| (b, a)))))));
        }
        for (known, host) in neighbors {
            let delay = |hosts| {
                let (_, pair) = *busiest.get(&hosts)?;
                line_up(&series[&Source::Sends(pair)], &series[&Source::Receives(pair)], false).map(least_delay)
            };
            let base = leads.get(&known).map_or(0.0, |lead| lead.0);
            leads.entry(host).or_insert_with(|| match (delay((known, host)), delay((host, known))) {
                (Some(there), Some(back)) => (base + between(there, back).0, between(there, back).1),
                (None, None) => (0.0, UNTIED),
                (there, back) => (base + there.unwrap_or(0.0) - back.unwrap_or(0.0), ONE_WAY),
            });
        }
        self.tolerance =
            used.iter().map(|host| leads.get(host).map_or(UNTIED, |lead| lead.1)).fold(0.0, f64::max) as Nanos;
        leads.into_iter().for_each(|(host, (lead, _))| self.hosts[host].timebase.correct(-lead, 0.0));
        Ok(())
    }

    /// From one host to another: the two members with the most messages, and how many those are.
    fn busiest_pairs(&self) -> FxHashMap<(usize, usize), (u64, [usize; 2])> {
        let mut busiest = FxHashMap::default();
        for (thread, (tally, &count)) in
            self.threads.iter().flat_map(|thread| std::iter::repeat(thread).zip(&thread.tallies))
        {
            if let &Tally::SentAway(rank) = tally
                && let Some(peer) = self.peer_of(thread.member, rank)
            {
                let most = busiest.entry((self.members[thread.member].host, self.members[peer].host)).or_default();
                *most = (count, [thread.member, peer]).max(*most);
            }
        }
        busiest
    }

    fn collect(&self, sources: impl Iterator<Item = Source>) -> Result<FxHashMap<Source, Series>> {
        let mut all: FxHashMap<Source, Series> = sources.map(|source| (source, Series::new())).collect();
        let from = self
            .hosts
            .iter()
            .filter(|host| !host.run.is_tardy)
            .map(|host| host.time(0))
            .max()
            .unwrap_or(0)
            .saturating_sub(LEAD);
        self.merged(|recorded| {
            let (member, time) = (self.threads[recorded.thread].member, recorded.time);
            let step = match recorded.take() {
                Step::Remote(Remote::Send(_, route, _)) => {
                    self.peer_of(member, route.receiver).map(|peer| (Source::Sends([member, peer]), [time; 2]))
                }
                Step::Remote(Remote::Receive { route, ago, .. }) => self
                    .peer_of(member, route.sender)
                    .map(|peer| (Source::Receives([peer, member]), [time.saturating_sub(ago); 2])),
                Step::Remote(Remote::Gathered(_, turn))
                    if turn.is_meeting && self.communicators[turn.communicator.index()].is_world =>
                {
                    Some((Source::Meetings(self.members[member].host), [turn.entered, turn.left]))
                }
                _ => None,
            };
            if let Some((source, times)) = step.filter(|_| time >= from)
                && let Some(series) = all.get_mut(&source)
                && series.len() < MAX_STEPS
            {
                series.push(times.map(|time| time as f64));
            }
            Ok(())
        })?;
        Ok(all)
    }
}
