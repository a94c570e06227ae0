//! Decides which probes go and when they come back: for the budget, and where they can no longer matter.

use std::cell::LazyCell;

use itertools::Itertools;
use nesmik_common::site::Tier;
use rustc_hash::FxHashSet;

use super::budget::{Budget, Class, Verdict};
use super::processes::Processes;
use super::regions::ProbeId;
use crate::apis::Meaning;
use crate::collector::{Order, Pause};
use crate::control::Level;
use crate::model::{Nanos, RegionId, cpu_time};
use crate::recording::Clock;

/// What must be saved up before the runtimes' probes come back. A timeline needs longer stretches than an estimate does.
const WINDOW: f64 = 30e6;
const STRETCH: f64 = 100e6;
/// Links are closed in the background, and should be gone before they come back. A refused order is repeated as often.
const SHORTEST_GAP: Nanos = 250_000_000;
/// A window that has lasted longer may hold another phase of the program, so only its end stands for the gap.
const LONGEST_WINDOW: Nanos = 300_000_000;
/// Going without the runtimes' probes costs the messages at the edges, so it takes at least this much to gain.
const WORTH_A_PAUSE: f64 = 1e-3;
const FEW_HITS: u64 = 1500;
/// A call of this length is slowed by about 1%.
const LONG_CALL: Nanos = 100_000;
const MAX_TOO_HOT: usize = 1000;

pub struct Governor {
    budget: Budget,
    cpus: u64,
    /// Whether gaps are filled with estimates. With a timeline they are not, so that it agrees with the totals.
    pub estimates: bool,
    pub orders: Vec<Order>,
    pub too_hot: Vec<String>,
    /// How long the budget has kept the runtimes' probes out.
    pub gaps: Nanos,
    /// When we last looked, when probes last went or came back, and when we last asked for that.
    looked: Nanos,
    changed: Nanos,
    asked: Option<Nanos>,
    /// Whether a gap is on its way. However long that takes, the windows stay as they are, and nothing more is asked.
    is_closing: bool,
    /// What it has lately cost to bring them back.
    switching: f64,
    /// Our own CPU time when we last looked.
    used: Option<Nanos>,
    /// Since when nothing has needed the runtimes' probes, and whether those have cost anything meanwhile.
    idle: (Nanos, bool),
}

impl Governor {
    pub fn new(limit: f64, cpus: u32, estimates: bool) -> Self {
        let (orders, too_hot, gaps, looked, changed, asked, is_closing, switching, used, idle) = Default::default();
        Self {
            budget: Budget::new(limit),
            cpus: cpus.max(1).into(),
            estimates,
            orders,
            too_hot,
            gaps,
            looked,
            changed,
            asked,
            is_closing,
            switching,
            used,
            idle,
        }
    }

    /// The collector has taken probes out, or brought them back, at this cost to the job.
    pub fn note_change(&mut self, time: Nanos, cost: Nanos) {
        (self.changed, self.asked, self.is_closing, self.idle) = (time, None, false, (time, false));
        self.budget.balance -= cost as f64;
        self.switching = if cost > 0 { cost as f64 } else { self.switching.max(WINDOW) };
    }

    pub fn govern(&mut self, processes: &mut Processes) {
        let now = processes.context.log.time;
        let elapsed = now - std::mem::replace(&mut self.looked, now);
        let costs = processes.context.regions.take_costs();
        let worst = self.dearest_thread(processes, costs.iter().map(|it| it.1).sum());
        if processes.paused == Some(Pause::Budget) {
            self.gaps += elapsed;
            processes.for_threads(|thread| {
                if !thread.is_polled() {
                    thread.estimate_until(now)
                }
            });
        }
        let class = |index: usize| processes.class(ProbeId(index as u32));
        self.budget.charge(elapsed, worst, &costs, class);
        if processes.needs_runtimes() {
            self.idle = (now, false);
        }
        self.idle.1 |= self.budget.rate(|index| class(index) == Class::Pausable) > WORTH_A_PAUSE;

        let mut change = self.next_change(processes);
        let long = LazyCell::new(|| processes.long_regions());
        let is_long =
            |index| processes.context.regions.probe(ProbeId(index as u32)).region.is_some_and(|id| long.contains(&id));
        let verdict = self.budget.judge(class, is_long);
        drop(long);
        match verdict {
            Verdict::Remove(hottest) => self.remove(&hottest, processes),
            Verdict::Pause(hottest)
                if processes.paused.is_none() && change.is_none() && now - self.changed > WINDOW as Nanos =>
            {
                self.blame(&hottest, processes);
                change = Some(Order::Pause(Pause::Budget));
            }
            _ => {}
        }
        let is_due = !self.is_closing && self.asked.is_none_or(|time| now - time > SHORTEST_GAP);
        // The probes' return has opened a window, but the start has not.
        let has_fresh_window = self.changed > 0 && now - self.changed <= LONGEST_WINDOW;
        if self.estimates && processes.paused.is_none() && !self.is_closing && !has_fresh_window {
            let (is_hot, is_last) = (self.budget.is_exceeded_lately(), change.is_some());
            processes.for_threads(|thread| thread.renew_window(now, is_hot, is_last));
        }
        if let Some(order) = change.filter(|_| is_due) {
            (self.asked, self.is_closing) = (Some(now), matches!(order, Order::Pause(Pause::Budget)));
            self.orders.push(order);
        }
    }

    /// What the thread that the others wait for has lost since we last looked.
    fn dearest_thread(&mut self, processes: &mut Processes, all: Nanos) -> Nanos {
        let (mut most, mut busy) = (0, 0);
        processes.for_threads(|thread| {
            (most, busy) = (thread.spent.max(most), busy + u64::from(thread.spent > 0));
            thread.spent = 0;
        });
        let used = cpu_time();
        let own = used - self.used.replace(used).unwrap_or(used);
        // Threads that come and go share the CPUs; and where the job has them all, we run in place of one of its threads.
        most.max(all / self.cpus) + if busy >= self.cpus { own } else { 0 }
    }

    /// Other than for going over the budget.
    fn next_change(&self, processes: &Processes) -> Option<Order> {
        let now = processes.context.log.time;
        let is_idle = now - self.idle.0 > Pause::QUIET;
        let has_saved = self.budget.balance >= self.switching + if self.estimates { WINDOW } else { STRETCH }
            && now - self.changed > SHORTEST_GAP;
        match processes.paused {
            Some(Pause::Budget) => has_saved.then_some(Order::Resume),
            // No alarm has told the collector, as when an exception has ended the region that was off.
            Some(_) if processes.needs_runtimes() => Some(Order::Resume),
            None | Some(Pause::Off) if is_idle && processes.is_off_for_good() => Some(Order::Pause(Pause::OffForGood)),
            None if is_idle && self.idle.1 && !processes.directs_runtimes() => Some(Order::Pause(Pause::Off)),
            _ => None,
        }
    }

    fn blame(&mut self, hottest: &[usize], processes: &Processes) {
        for name in hottest.iter().filter_map(|&index| processes.context.regions.pattern(ProbeId(index as u32))) {
            if self.too_hot.len() < MAX_TOO_HOT && !self.too_hot.iter().any(|own| own == name) {
                self.too_hot.push(name.into());
            }
        }
    }

    /// A start without its stop would be worse than neither, so annotations go all together.
    fn remove(&mut self, hottest: &[usize], processes: &mut Processes) {
        let regions = &processes.context.regions;
        let is_annotation = |id: &ProbeId| matches!(regions.probe(*id).meaning, Meaning::Annotation(_));
        let mut removed = hottest.iter().map(|&index| ProbeId(index as u32)).collect_vec();
        if removed.iter().any(is_annotation) {
            removed =
                removed.into_iter().chain(regions.probe_ids().filter(is_annotation)).unique_by(|id| id.0).collect();
        }
        self.blame(&removed.iter().map(|id| id.0 as usize).collect_vec(), processes);
        removed.iter().for_each(|&id| processes.context.regions.probe_mut(id).is_doomed = true);
        self.orders.push(Order::Remove(removed.into_iter().map(|id| RegionId(id.0)).collect()));
    }
}

impl Processes {
    fn class(&self, id: ProbeId) -> Class {
        let (probe, regions) = (self.context.regions.probe(id), &self.context.regions);
        let can_raise = |region| self.can_raise(region, self.level);
        match probe.tier {
            _ if probe.is_doomed || self.is_out(id) => Class::Leaving,
            Tier::Runtime => Class::Pausable,
            Tier::Kept => Class::Exempt,
            Tier::Region if probe.region.map_or_else(|| regions.annotations().any(can_raise), can_raise) => {
                Class::Exempt
            }
            Tier::Region if probe.hits < FEW_HITS => Class::Young,
            Tier::Region => Class::Removable,
        }
    }

    /// Those whose calls are long on average.
    fn long_regions(&self) -> FxHashSet<RegionId> {
        let nodes = self.live.values().flat_map(|live| live.threads.values()).flat_map(|thread| thread.tree.nodes());
        let figures = nodes.map(|node| (node.region, (node.inclusive[Clock::Wall], node.calls)));
        let sums = figures.into_grouping_map().reduce(|a, _, b| (a.0.saturating_add(b.0), a.1 + b.1));
        sums.into_iter().filter(|&(_, (time, calls))| time / calls.max(1) >= LONG_CALL).map(|(id, _)| id).collect()
    }

    /// Whether the region's directives can still raise the level above this one. Ranges are used up once each rank,
    /// and each thread that has entered the region, is past them; unless such threads come and go.
    fn can_raise(&self, region: RegionId, level: Level) -> bool {
        let Some(last) = self.context.regions.rules.last_above(region, level).filter(|_| level != Level::ForceOff)
        else {
            return false;
        };
        let counts = self
            .live
            .values()
            .map(|live| (live, live.threads.values().filter_map(|thread| thread.invocations(region)).min()));
        let mut counts = counts.filter(|(live, least)| least.is_some() || live.process.rank.is_some()).peekable();
        counts.peek().is_none()
            || counts.any(|(live, least)| live.has_lost_visitors || least.is_none_or(|count| count < last))
    }

    /// Without an alarm at the exit of a region, what lies outside it counts too.
    fn needs_runtimes(&self) -> bool {
        let rings_on_exit = self.level >= Level::Profile;
        self.live.values().any(|live| {
            let users = live.threads.values().filter(|thread| {
                live.process.rank.is_some() && thread.summary.tid == live.process.pid.main_thread()
                    || thread.uses_runtimes
            });
            let mut levels = users
                .filter(|thread| !thread.summary.is_worker)
                .map(|it| if rings_on_exit { it.wanted_level() } else { it.highest_level() });
            live.has_parked_fibers() || levels.any(|level| level >= Level::Profile)
        })
    }

    fn directs_runtimes(&self) -> bool {
        let regions = &self.context.regions;
        regions.ids().any(|id| !regions.kind(id).is_users() && regions.rules.directs(id))
    }

    fn is_off_for_good(&self) -> bool {
        let (regions, mut threads) = (&self.context.regions, self.live.values().flat_map(|live| live.threads.values()));
        self.level == Level::ForceOff
            || self.level == Level::Off
                && threads.all(|thread| thread.highest_level() <= Level::Off)
                && !regions.ids().any(|id| self.can_raise(id, Level::Off))
                && !regions.rules.awaits_above(Level::Off)
    }
}
