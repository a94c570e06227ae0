//! The sites of one file.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use itertools::Itertools;
use nesmik_common::capture::Abi;
use nesmik_common::site::{Action, Role, Site, Tier};

use super::body::{Body, Freedom};
use super::calls::CallIndex;
use super::exits::{Exits, RegionPlan};
use super::hooks;
use super::mentions::Mentions;
use super::placement::Place;
use super::select::mpi_abi;
use super::tails::Way;
use crate::model::RegionId;
use crate::symbols::Binary;

/// How many tail jumps we follow to find the end of a call into a runtime.
const MAX_TAIL_JUMPS: u32 = 3;

/// By file offset.
pub type Sites = BTreeMap<u64, Site>;

pub(super) struct Probed {
    pub region: RegionId,
    pub body: Body,
    pub stage: u8,
    /// Whether the region has a later stage.
    pub is_head: bool,
}

/// A call that is open on a thread's stack.
#[derive(Clone, Copy)]
pub struct Open {
    pub region: RegionId,
    pub stage: u8,
}

#[derive(Default)]
pub(super) struct FilePlan {
    /// By start address.
    pub bodies: BTreeMap<u64, Probed>,
    /// The start of the body to which each piece of code belongs, by the piece's start.
    pieces: BTreeMap<u64, u64>,
    /// By region and return address; `None` where the call never returns.
    pub call_sites: BTreeMap<(RegionId, u64), Option<Place>>,
    pub calls: CallIndex,
    mentions: OnceCell<Mentions>,
    pub loader: Option<(u64, Site)>,
    pub control_flow: Vec<(u64, Site)>,
    /// If it is an MPI library.
    pub abi: Option<Abi>,
    pub is_openmp_runtime: bool,
    /// No probe may go here: the file has changed, or its program would copy our breakpoints along with its code.
    pub barred: bool,
}

impl FilePlan {
    pub fn new(binary: &Binary, barred: bool) -> Self {
        let (loader, control_flow) = (hooks::loader(binary), hooks::control_flow(binary));
        let is_openmp_runtime = binary.find(crate::apis::openmp::SIGN).is_some();
        Self { loader, control_flow, abi: mpi_abi(binary), is_openmp_runtime, barred, ..Self::default() }
    }

    pub fn add(&mut self, probed: Probed) {
        self.pieces.extend(probed.body.pieces.iter().map(|piece| (piece.start, probed.body.start())));
        self.bodies.insert(probed.body.start(), probed);
    }

    /// See [`Mentions`].
    pub fn mentions(&self, binary: &Binary, start: u64) -> Option<&[u64]> {
        // Most of a library's functions are exported, which is known without a search.
        if !binary.is_program && binary.symbols_around(start).any(|symbol| symbol.is_global) {
            return None;
        }
        self.mentions.get_or_init(|| Mentions::find(binary, self.bodies.keys().copied())).of(start)
    }

    fn body_at(&self, address: u64) -> Option<&Probed> {
        let probed = &self.bodies[self.pieces.range(..=address).next_back()?.1];
        probed.body.pieces.iter().any(|piece| piece.contains(&address)).then_some(probed)
    }

    /// Whether a thread that is at `address` has its entry probe yet to fire.
    pub fn is_entering(&self, address: u64) -> bool {
        self.body_at(address).is_some_and(|it| (it.body.start()..=it.body.entry.instruction.address).contains(&address))
    }

    /// The call of a thread that is at `address`.
    pub fn open_at(&self, address: u64) -> Option<Open> {
        self.body_at(address)
            .filter(|it| !self.is_entering(address) && !it.body.tails.iter().any(|tail| tail.contains(&address)))
            .map(|it| Open { region: it.region, stage: it.stage })
    }

    pub fn sites(&self, binary: &Binary, role: Role, regions: &[RegionPlan]) -> Sites {
        let mut sites: Vec<(u64, Site)> = Vec::new();
        let bodies = self
            .bodies
            .values()
            .map(|probed| (probed, &regions[probed.region.index()]))
            .filter(|(_, region)| region.exits != Exits::Nowhere);
        match role {
            _ if self.barred => {}
            Role::Enter => sites.extend(bodies.map(|(probed, region)| self.entry(binary, probed, region))),
            Role::Leave => {
                for (&(id, _), place) in &self.call_sites {
                    let site = |it: Place| it.site(Action::AfterCall, id.0).with_tier(regions[id.index()].tier);
                    sites.extend(place.map(|place| (place.instruction.address, site(place))));
                }
                for (probed, region) in bodies {
                    let exits = self.exits(binary, probed, region).into_iter();
                    let exits = exits.filter(|(address, _)| *address != probed.body.entry.instruction.address);
                    sites.extend(exits.map(|(address, exit)| (address, exit.with_tier(region.tier))));
                }
                sites.sort_by_key(|&(address, _)| address);
                let join =
                    |a: (u64, Site), b: (u64, Site)| if a.0 == b.0 { Ok((a.0, shared(a.1, b.1))) } else { Err((a, b)) };
                sites = sites.into_iter().coalesce(join).collect();
            }
            Role::Runtime => sites.extend(
                self.control_flow.iter().chain(&self.loader).map(|&(at, site)| (at, site.with_tier(Tier::Kept))),
            ),
        }
        let is_go = if binary.is_go { Site::GO } else { 0 };
        sites.into_iter().filter_map(|(address, site)| Some((binary.offset_of(address)?, site.with(is_go)))).collect()
    }

    fn entry(&self, binary: &Binary, probed: &Probed, region: &RegionPlan) -> (u64, Site) {
        let Place { instruction, offset } = probed.body.entry;
        let place = Place { instruction, offset: offset + i32::from(region.meaning.is_outlined()) };
        let flags =
            [(probed.body.loops, Site::LOOPS), (probed.is_head, Site::HEAD), (probed.stage > 0, Site::CONTINUATION)];
        let flags = flags.into_iter().filter(|(applies, _)| *applies).map(|(_, flag)| flag).sum();
        let site = place
            .site(Action::Enter, probed.region.0)
            .with(flags)
            .with_tier(region.tier)
            .with_abi(self.abi.unwrap_or(Abi::OpenMpi));
        // Two probes on one instruction fire in no certain order, so the entry does the exit's work.
        let exit = self.exits(binary, probed, region).into_iter().find(|(address, _)| *address == instruction.address);
        (instruction.address, exit.map_or(site, |(_, exit)| site.with(Site::LEAVES).with_condition(exit.condition())))
    }

    fn exits(&self, binary: &Binary, probed: &Probed, region: &RegionPlan) -> Vec<(u64, Site)> {
        let Probed { region: id, body, .. } = probed;
        if region.meaning.outlasts_jumps() {
            let mut sites = Vec::new();
            if region.exits != Exits::Callers {
                final_exits(binary, body, *id, MAX_TAIL_JUMPS, &mut sites);
            }
            return sites
                .into_iter()
                .map(|(at, site)| (at, site.with_offset(region.meaning.is_outlined().into())))
                .collect();
        }
        let is_needed = |way: &&Way| {
            region.exits != Exits::Callers || way.may_jump || way.address() == body.entry.instruction.address
        };
        let is_later_stage =
            |start| self.bodies.get(&start).is_some_and(|it| it.region == *id && it.stage > probed.stage);
        let jumps =
            body.tail_jumps.iter().filter(|jump| !is_later_stage(jump.target)).map(|it| (it.address, it.site(*id)));
        body.ways.iter().filter(is_needed).map(|way| (way.address(), way.site(*id))).chain(jumps).collect()
    }
}

/// One site for two on an instruction. An exit ends all that a site after a call would, and more; otherwise the first
/// region keeps the site, so that later ones change nothing.
fn shared(first: Site, second: Site) -> Site {
    let site = match (first.is(Action::AfterCall) || first.has(Site::AFTER_CALL), second.is(Action::AfterCall)) {
        (_, true) => first,
        (true, false) => second.with(Site::AFTER_CALL),
        (false, false) => second,
    };
    site.with_tier(first.tier().max(second.tier()))
}

/// The exits of a call that goes on in the code that it jumps to.
fn final_exits(binary: &Binary, body: &Body, region: RegionId, jumps_left: u32, sites: &mut Vec<(u64, Site)>) {
    let early = |way: &Way| if way.may_jump { Site::EARLY } else { 0 };
    sites.extend(body.ways.iter().map(|way| (way.address(), way.site(region).with(early(way)))));
    let mut followed = BTreeMap::new();
    for jump in &body.tail_jumps {
        let is_followed = *followed.entry(jump.target).or_insert_with(|| {
            let next = (jumps_left > 0).then(|| Body::analyse(binary, jump.target, Freedom::PastMarker).ok()).flatten();
            next.map(|next| final_exits(binary, &next, region, jumps_left - 1, sites)).is_some()
        });
        if !is_followed {
            let site = jump.site(region).with(Site::EARLY);
            sites.push((jump.address, site));
        }
    }
}
