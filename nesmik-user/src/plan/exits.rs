//! Chooses, per region and while the program runs, where the end of its calls is seen.

use std::collections::BTreeSet;

use nesmik_common::record::Topic;
use nesmik_common::site::{Role, Tier, caller_key};
use nesmik_common::state::RegionState;

use super::objects::{Class, FileId};
use super::placement::{AfterCall, after_call};
use super::{Body, Planner};
use crate::apis::Meaning;
use crate::apis::annotations::{Mark, Marker};
use crate::arch::Handling;
use crate::model::{Nanos, RegionId, now};

/// After about this many dear hits on its exits, a function looks for its callers.
const HOT_RETURNS: u64 = 128;
/// A single-stepped hit costs about as much as this many others.
const STEP: u64 = 16;
/// What exits cost that are never single-stepped, but fire in vain now and then.
const BRANCHES: u64 = 2;
/// Probes after call sites are given up when so many samples show that they cost more than the function's own would.
const MIN_SAMPLES: u32 = 32;
/// They stay this much longer, for the threads that were past the `ret` when it got its probe.
const GRACE: Nanos = 250_000_000;
/// A function's other call sites are probed in advance once so many have held a thread. Most have only a few.
const FEW_HOLDS: u32 = 8;
/// Each new call site holds a thread for some milliseconds, so a region may bring only this many.
const MAX_HOLDS: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exits {
    /// On its own exits, which is always right. If they can take more than one trap, the entry reports its callers.
    Own,
    /// After its call sites. The entry checks that each call comes from one of them, and else holds the thread.
    Callers,
    /// On its own exits for good, because some call site is impossible or too dear to probe.
    OwnForGood,
    /// Its probes are removed.
    Nowhere,
}

pub(super) struct RegionPlan {
    pub exits: Exits,
    pub meaning: Meaning,
    pub tier: Tier,
    /// Its flags for alarms.
    rings: u32,
    /// Where its code starts.
    pub bodies: Vec<(FileId, u64)>,
    pub exports: BTreeSet<String>,
    /// The return addresses that calls have shown.
    callers: BTreeSet<(FileId, u64)>,
    /// Whether no other call can come, so that its entry need not check.
    has_all_callers: bool,
    holds: u32,
    returns: u64,
    /// What its own exits cost a call, in hits.
    own_cost: u64,
    /// What the probes after its call sites have cost, in hits.
    spent: u64,
    samples: u32,
}

impl RegionPlan {
    pub fn new(meaning: Meaning, tier: Tier, rings: u32) -> Self {
        let exits = match meaning {
            Meaning::Function => Exits::Own,
            // Its result may be gone by the time of a probe after the call.
            Meaning::Annotation(Marker { mark: Mark::Begin(_), .. }) => Exits::OwnForGood,
            // Calls into runtimes are often hot, and often end in code that their own exits do not show.
            _ => Exits::Callers,
        };
        let own_cost = if exits == Exits::Own { 1 } else { STEP };
        let (bodies, exports, callers) = Default::default();
        Self {
            exits,
            meaning,
            tier,
            rings,
            bodies,
            exports,
            callers,
            has_all_callers: false,
            holds: 0,
            returns: 0,
            own_cost,
            spent: 0,
            samples: 0,
        }
    }

    pub fn add_body(&mut self, file: FileId, body: &Body) {
        self.bodies.push((file, body.start()));
        self.has_all_callers = false;
        if body.ways.iter().any(|way| !way.may_jump && way.is_dear() && way.address() != body.entry.instruction.address)
        {
            self.own_cost = self.own_cost.max(BRANCHES);
        }
    }

    pub fn flags(&self) -> u32 {
        let family = match self.meaning {
            Meaning::Mpi => RegionState::RUNTIME | RegionState::MPI,
            Meaning::Annotation(_) => RegionState::RUNTIME | RegionState::ANNOTATION,
            meaning if meaning == Meaning::Function || meaning.is_outlined() => 0,
            _ => RegionState::RUNTIME,
        };
        family
            | self.rings
            | match self.exits {
                Exits::Own if self.own_cost > 1 => RegionState::REPORT_CALLERS,
                Exits::Callers if !self.has_all_callers => RegionState::HOLD_FOR_CALLERS,
                _ => 0,
            }
    }
}

impl Planner {
    /// A call returns to `caller`, or to code in no file.
    pub fn saw_caller(&mut self, id: RegionId, caller: Option<(FileId, u64)>) {
        let Some(region) = self.regions.get_mut(id.index()) else { return };
        let Some((file, address)) = caller else { return self.set_exits(id, Exits::OwnForGood) };
        if region.callers.insert((file, address)) && region.exits == Exits::Callers {
            region.holds += u32::from(!self.plans[file.0 as usize].call_sites.contains_key(&(id, address)));
            if region.holds > MAX_HOLDS || !self.cover(id, file, address) {
                self.set_exits(id, Exits::OwnForGood);
            } else if self.regions[id.index()].holds == FEW_HOLDS {
                (0..self.plans.len() as u32).for_each(|file| self.cover_direct_calls(id, FileId(file)));
            }
            self.unsettled.insert(id);
        }
    }

    /// Call once all that is planned is attached. A function whose file names it only in the calls that we have seen
    /// needs no check at its entry, which saves a twentieth of its cost.
    pub fn drop_needless_checks(&mut self) {
        for id in std::mem::take(&mut self.unsettled) {
            let region = &self.regions[id.index()];
            let mentions = |&(file, start): &(FileId, u64)| {
                let ends = self.plans[file.0 as usize].mentions(&self.files[file].binary, start)?;
                Some(ends.iter().map(move |&end| (file, end)))
            };
            let all = || region.bodies.iter().map(mentions).collect::<Option<Vec<_>>>();
            if (region.exits, region.meaning) == (Exits::Callers, Meaning::Function)
                && all().is_some_and(|all| all.into_iter().flatten().collect::<BTreeSet<_>>() == region.callers)
            {
                log::debug!("all callers of {} are known", self.catalog.get(id).map_or("", |region| &region.label));
                self.regions[id.index()].has_all_callers = true;
                self.changed_regions.insert(id);
            }
        }
    }

    /// One hit of many on a site that ends calls.
    pub fn saw_sample(&mut self, id: RegionId, topic: Topic, is_stepped: bool) {
        let Some(region) = self.regions.get_mut(id.index()) else { return };
        region.returns += u64::from(topic != Topic::Idle) * topic.period();
        region.spent += u64::from(topic != Topic::Returned) * topic.period() * if is_stepped { STEP } else { 1 };
        region.samples = region.samples.saturating_add((topic != Topic::Returned).into());
        if topic == Topic::Returned && is_stepped {
            region.own_cost = STEP;
        }
        let wasteful = region.samples >= MIN_SAMPLES && region.spent >= region.returns * region.own_cost * 5 / 4;
        match region.exits {
            Exits::Own if region.returns >= HOT_RETURNS => self.set_exits(id, Exits::Callers),
            Exits::Callers if wasteful => self.set_exits(id, Exits::OwnForGood),
            _ => {}
        }
    }

    /// Takes out a region's probes for good.
    pub fn remove(&mut self, id: RegionId) {
        let Some(region) = self.regions.get(id.index()).filter(|region| region.exits != Exits::Nowhere) else { return };
        self.changed_sites.extend(region.bodies.iter().map(|&(file, _)| (file, Role::Enter)));
        self.removed.push(id);
        self.set_exits(id, Exits::Nowhere);
    }

    pub(super) fn set_exits(&mut self, id: RegionId, exits: Exits) {
        let region = &mut self.regions[id.index()];
        if region.exits == Exits::Nowhere || std::mem::replace(&mut region.exits, exits) == exits {
            return;
        }
        log::debug!("exits of {}: {exits:?}", self.catalog.get(id).map_or("", |region| &region.label));
        self.changed_regions.insert(id);
        self.changed_sites.extend(region.bodies.iter().map(|&(file, _)| (file, Role::Leave)));
        if exits == Exits::Callers {
            let callers = region.callers.clone();
            if !callers.into_iter().all(|(file, address)| self.cover(id, file, address)) {
                return self.set_exits(id, Exits::OwnForGood);
            }
            (0..self.plans.len() as u32).for_each(|file| self.cover_direct_calls(id, FileId(file)));
            self.unsettled.insert(id);
        } else if exits == Exits::Nowhere {
            self.uncover(id);
        } else {
            self.lingering.push_back((now() + GRACE, id));
        }
    }

    /// Takes out the probes after call sites that a function's own exits have long replaced.
    pub fn drop_lingering(&mut self) {
        while let Some((_, id)) = self.lingering.pop_front_if(|(until, _)| *until <= now()) {
            self.uncover(id);
        }
    }

    fn uncover(&mut self, id: RegionId) {
        for (file, plan) in (0..).map(FileId).zip(&mut self.plans) {
            if plan.call_sites.extract_if((id, 0)..=(id, u64::MAX), |_, _| true).count() > 0 {
                self.changed_sites.insert((file, Role::Leave));
            }
        }
    }

    /// Probes the call sites that the file's code shows, so that they need no hold.
    pub(super) fn cover_direct_calls(&mut self, id: RegionId, file: FileId) {
        let (region, plan, loaded) = (&self.regions[id.index()], &self.plans[file.0 as usize], &self.files[file]);
        // An MPI library's calls to itself do not count.
        let is_nested = region.meaning == Meaning::Mpi && plan.abi.is_some() && loaded.class == Class::Mpi;
        let has_few = region.meaning == Meaning::Function && region.holds < FEW_HOLDS;
        if region.exits != Exits::Callers
            || has_few
            || is_nested
            || matches!(loaded.class, Class::Launcher | Class::System)
        {
            return;
        }
        let own = region.bodies.iter().filter(|(home, _)| *home == file);
        let own = own.flat_map(|&(_, start)| plan.calls.to_address(&loaded.binary, start));
        let imported = region.exports.iter().flat_map(|symbol| plan.calls.to_import(&loaded.binary, symbol));
        for address in own.chain(imported).collect::<Vec<_>>() {
            // A site that cannot be probed matters only once a call comes from it, and the entry will tell.
            self.cover(id, file, address);
        }
    }

    /// Returns whether the return to `address` will be seen, at no greater cost than on the function's own exits.
    fn cover(&mut self, id: RegionId, file: FileId, address: u64) -> bool {
        let (plan, binary) = (&mut self.plans[file.0 as usize], &self.files[file].binary);
        if plan.call_sites.contains_key(&(id, address)) {
            return true;
        }
        let has_cheaper = self.regions[id.index()].own_cost < STEP;
        let place = match after_call(binary, address) {
            _ if plan.barred => return false,
            AfterCall::Impossible => return false,
            AfterCall::NeverReturns => None,
            AfterCall::Probe(place) if place.instruction.handling != Handling::Emulated && has_cheaper => return false,
            AfterCall::Probe(place) => Some(place),
        };
        plan.call_sites.insert((id, address), place);
        self.changed_sites.insert((file, Role::Leave));
        let code = binary.bytes(address.saturating_sub(4)..address).try_into().map(u32::from_ne_bytes);
        self.covered_callers.extend(code.map(|code| caller_key(id.0, address, code)));
        true
    }
}
