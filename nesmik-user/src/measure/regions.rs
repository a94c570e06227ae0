//! The probed functions, and the regions that their calls count as.

use std::collections::BTreeSet;

use nesmik_common::capture::Capture;
use nesmik_common::hash;
use nesmik_common::site::Tier;
use rustc_hash::FxHashMap;

use crate::apis::Meaning;
use crate::apis::mpi::Signature;
use crate::control::Rules;
use crate::model::{Doubt, Name, Nanos, Region, RegionId, RegionKind, Source};
use crate::recording::Entry;

/// A program that makes up names without end must not fill our memory.
const MAX_ANNOTATIONS: usize = 1 << 16;
const OTHER_ANNOTATIONS: &str = "(further annotations)";

#[derive(Clone, Copy, PartialEq)]
pub enum Milestone {
    Init,
    Finalize,
}

/// The collector's number for a probed function.
#[derive(Clone, Copy, PartialEq)]
pub struct ProbeId(pub u32);

#[derive(Clone, Copy)]
pub struct Probe {
    pub region: Option<RegionId>,
    pub meaning: Meaning,
    pub hash: u64,
    pub milestone: Option<Milestone>,
    pub tier: Tier,
    pub hits: u64,
    /// Whether we have asked for its removal, and whether that has begun.
    pub is_doomed: bool,
    pub is_removed: bool,
}

#[derive(Default)]
pub struct Regions {
    probes: Vec<(Probe, Capture, Option<Signature>)>,
    /// By probe: what `-x` would take, and what its hits have cost since the budget last looked.
    patterns: Vec<Option<String>>,
    costs: Vec<Nanos>,
    /// About all the runtimes' regions, later ones too.
    runtime_doubt: Option<Doubt>,
    regions: Vec<Region>,
    by_label: FxHashMap<String, RegionId>,
    annotations: FxHashMap<Vec<u8>, RegionId>,
    pub rules: Rules,
    /// The regions that the recording lacks, or has an older version of.
    changed: BTreeSet<RegionId>,
}

impl Regions {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn all(&self) -> &[Region] {
        &self.regions
    }

    pub fn kind(&self, id: RegionId) -> RegionKind {
        self.regions[id.index()].kind
    }

    pub fn probe(&self, id: ProbeId) -> Probe {
        self.probes[id.0 as usize].0
    }

    pub fn probe_mut(&mut self, id: ProbeId) -> &mut Probe {
        &mut self.probes[id.0 as usize].0
    }

    pub fn probe_ids(&self) -> impl Iterator<Item = ProbeId> + use<> {
        (0..self.probes.len() as u32).map(ProbeId)
    }

    pub fn ids(&self) -> impl Iterator<Item = RegionId> + use<> {
        (0..self.regions.len() as u32).map(RegionId)
    }

    pub fn annotations(&self) -> impl Iterator<Item = RegionId> {
        self.annotations.values().copied()
    }

    pub fn pattern(&self, id: ProbeId) -> Option<&str> {
        self.patterns[id.0 as usize].as_deref()
    }

    #[inline]
    pub fn charge(&mut self, id: ProbeId, cost: Nanos) {
        self.costs[id.0 as usize] += cost;
        self.probe_mut(id).hits += 1;
    }

    pub fn take_costs(&mut self) -> Vec<(usize, Nanos)> {
        self.costs.iter_mut().map(std::mem::take).enumerate().filter(|&(_, cost)| cost > 0).collect()
    }

    pub fn doubt_runtimes(&mut self, doubt: Doubt) {
        self.runtime_doubt = Some(doubt);
        self.ids().for_each(|id| self.doubt(Some(id).filter(|&id| !self.kind(id).is_users()), doubt));
    }

    pub fn capture(&self, id: ProbeId) -> Capture {
        self.probes[id.0 as usize].1
    }

    pub fn signature(&self, id: ProbeId) -> Option<&Signature> {
        self.probes[id.0 as usize].2.as_ref()
    }

    /// Probes come in the order of their ids.
    pub fn add_probe(&mut self, region: Region, meaning: Meaning) {
        let name = &*region.name.plain;
        let milestone =
            region.is_init().then_some(Milestone::Init).or(region.is_finalize().then_some(Milestone::Finalize));
        let (hash, capture, signature) =
            (region.hash, meaning.capture(name), Signature::of(name).filter(|_| meaning == Meaning::Mpi));
        let tier = meaning.tier(name);
        self.patterns.push((!meaning.is_outlined()).then(|| name.into()));
        self.costs.push(0);
        let region = meaning.kind().map(|kind| if kind.is_wait() { self.of_kind(kind) } else { self.add(region) });
        self.probes.push((
            Probe { region, meaning, hash, milestone, tier, hits: 0, is_doomed: false, is_removed: false },
            capture,
            signature,
        ));
    }

    fn add(&mut self, mut region: Region) -> RegionId {
        let id = RegionId(self.regions.len() as u32);
        while self.by_label.contains_key(&region.label) {
            region.label = format!("{} ({})", region.label, region.kind.name());
            region.hash = hash::of_name(region.label.as_bytes());
        }
        region.doubts.extend(self.runtime_doubt.filter(|_| !region.kind.is_users()));
        self.by_label.insert(region.label.clone(), id);
        self.rules.add_region(&region.name);
        self.regions.push(region);
        self.changed.insert(id);
        id
    }

    fn add_named(&mut self, label: &str, kind: RegionKind) -> RegionId {
        let hash = hash::of_name(label.as_bytes());
        self.add(Region { label: label.into(), name: Name::verbatim(label), kind, hash, ..Region::default() })
    }

    /// The one region of a kind of OpenMP's.
    pub fn of_kind(&mut self, kind: RegionKind) -> RegionId {
        let label = kind.label().unwrap_or_default();
        self.by_label.get(label).copied().unwrap_or_else(|| self.add_named(label, kind))
    }

    pub fn annotation(&mut self, name: &[u8]) -> RegionId {
        let is_room = self.annotations.len() < MAX_ANNOTATIONS || self.annotations.contains_key(name);
        let name = if is_room { name } else { OTHER_ANNOTATIONS.as_bytes() };
        self.annotations.get(name).copied().unwrap_or_else(|| {
            let id = self.add_named(&String::from_utf8_lossy(name), RegionKind::Annotation);
            self.annotations.insert(name.into(), id);
            id
        })
    }

    /// An outlined function has had its address in place of its line.
    pub fn set_source(&mut self, probe: ProbeId, source: Source) {
        let Probe { region: Some(id), meaning, .. } = self.probe(probe) else { return };
        let region = &mut self.regions[id.index()];
        if region.source.is_some() || region.kind.is_wait() {
            return;
        }
        if let Some((start, _)) = region.label.rsplit_once(':').filter(|_| meaning.is_outlined()) {
            let label = format!("{start}:{}", source.line);
            if *self.by_label.entry(label.clone()).or_insert(id) == id {
                region.label = label;
            }
        }
        region.source = Some(source);
        self.changed.insert(id);
    }

    pub fn doubt(&mut self, id: Option<RegionId>, doubt: Doubt) {
        self.changed.extend(id.filter(|id| self.regions[id.index()].doubts.insert(doubt)));
    }

    pub fn take_entries(&mut self) -> impl Iterator<Item = Entry> {
        std::mem::take(&mut self.changed).into_iter().map(|id| Entry::Region(id, self.regions[id.index()].clone()))
    }
}
