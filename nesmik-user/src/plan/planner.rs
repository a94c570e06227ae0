//! Keeps the set of sites that each file should have.

use std::collections::{BTreeSet, HashMap, VecDeque};

use nesmik_common::capture::Abi;
use nesmik_common::site::{Action, Role, Site, Tier};
use nesmik_common::state::{Alarm, RegionState};

use super::exits::{Exits, RegionPlan};
use super::file_plan::{FilePlan, Open, Probed, Sites};
use super::objects::{Class, FileId, Files, Layout};
use super::{Catalog, Selection, Selector};
use crate::apis::Meaning;
use crate::model::{Name, Nanos, Pattern, RegionId, Unprobed};
use crate::symbols::Binary;
use crate::targets::{self, AddressSpace};

const COPIED_CODE: &str = "its code is copied to anonymous memory, where probes do not work";

#[derive(Default)]
pub struct Planner {
    pub files: Files,
    pub catalog: Catalog,
    pub selector: Selector,
    pub(super) regions: Vec<RegionPlan>,
    pub(super) plans: Vec<FilePlan>,
    /// See [`RegionState::epoch`].
    epoch: u32,
    /// The regions whose call sites are probed only until then.
    pub(super) lingering: VecDeque<(Nanos, RegionId)>,
    /// The regions that may have shown their last caller.
    pub(super) unsettled: BTreeSet<RegionId>,
    // What the owner has yet to bring about.
    /// Code whose source line is wanted.
    pub added_bodies: Vec<(FileId, u64, RegionId)>,
    pub changed_sites: BTreeSet<(FileId, Role)>,
    pub changed_regions: BTreeSet<RegionId>,
    /// The keys of call sites that have their probe once the changed sites are attached.
    pub covered_callers: Vec<u64>,
    pub alarms: Vec<(RegionId, Alarm)>,
    pub removed: Vec<RegionId>,
}

impl Planner {
    pub fn new(selection: Selection) -> Self {
        Self { selector: Selector::new(selection), epoch: 1, ..Self::default() }
    }

    /// The runtimes' probes are about to come back.
    pub fn renew(&mut self) {
        self.epoch = (self.epoch + 1).min(RegionState::LASTING - 1);
        self.changed_regions
            .extend((0..).map(RegionId).zip(&self.regions).filter(|(_, it)| it.tier == Tier::Runtime).map(|it| it.0));
    }

    /// Plans for whatever is new in a process.
    pub fn survey(&mut self, space: &AddressSpace) -> Layout {
        let layout = self.files.layout(space);
        let known = self.plans.len();
        for (_, file) in self.files.iter().skip(known) {
            let barred = will_copy_code(&file.binary, space);
            self.plans.push(FilePlan::new(&file.binary, barred));
        }
        if self.plans.len() > known {
            self.bar_stale_files();
            let mut grown = BTreeSet::new();
            for file in (known..self.plans.len()).map(|index| FileId(index as u32)) {
                grown.extend(self.select(file));
                self.changed_sites.extend([Role::Enter, Role::Leave, Role::Runtime].map(|role| (file, role)));
            }
            for region in (0..self.regions.len() as u32).map(RegionId) {
                let first = if grown.contains(&region) { 0 } else { known };
                (first..self.plans.len()).for_each(|file| self.cover_direct_calls(region, FileId(file as u32)));
            }
        }
        for (file, moved) in &layout.moved {
            for probed in self.plans[file.0 as usize].bodies.range(moved.clone()).map(|(_, probed)| probed) {
                self.catalog.give_up(probed.region, &self.files[*file].binary.file_name(), COPIED_CODE);
            }
        }
        layout
    }

    /// Takes the probes out of files that were overwritten: they would now lie in the middle of other code.
    pub fn bar_stale_files(&mut self) {
        for ((id, file), plan) in self.files.iter().zip(&mut self.plans) {
            if !plan.barred && file.is_stale() {
                plan.barred = true;
                self.changed_sites.extend([Role::Enter, Role::Leave, Role::Runtime].map(|role| (id, role)));
            }
        }
    }

    /// Returns the regions that have code in the file.
    fn select(&mut self, file: FileId) -> Vec<RegionId> {
        let chosen = self.selector.choose(&self.files[file]);
        let (object, is_go) = (self.files[file].binary.file_name(), self.files[file].binary.is_go);
        let mut overloads: HashMap<String, BTreeSet<String>> = HashMap::new();
        let mut last_stages: HashMap<String, u8> = HashMap::new();
        for function in &chosen {
            overloads.entry(function.name.plain.clone()).or_default().insert(function.name.full.clone());
            let last = last_stages.entry(function.name.full.clone()).or_default();
            *last = function.stage.max(*last);
        }
        let mut regions = Vec::new();
        for function in chosen {
            let Some(region) =
                self.intern(&function.name, function.meaning, &object, overloads[&function.name.plain].len() > 1)
            else {
                let reason = "more functions are selected than the limit of 131,071".into();
                self.catalog.unprobed.push(Unprobed { name: function.name.plain, object, reason });
                break;
            };
            match function.body {
                Ok(_) if self.plans[file.0 as usize].barred => self.catalog.give_up(region, &object, COPIED_CODE),
                Err(reason) => self.catalog.give_up(region, &object, &reason.to_string()),
                Ok(body) => {
                    let is_head = function.stage < last_stages[&function.name.full];
                    self.add_body(file, Probed { region, body, stage: function.stage, is_head });
                    self.regions[region.index()].exports.extend(function.exports);
                    regions.push(region);
                    // Go fakes return addresses, and moves them with its stacks.
                    if is_go {
                        self.set_exits(region, Exits::OwnForGood);
                    }
                }
            }
        }
        regions
    }

    pub(super) fn add_body(&mut self, file: FileId, probed: Probed) {
        self.regions[probed.region.index()].add_body(file, &probed.body);
        self.changed_regions.insert(probed.region);
        self.added_bodies.push((file, probed.body.start(), probed.region));
        self.plans[file.0 as usize].add(probed);
    }

    pub(super) fn intern(&mut self, name: &Name, meaning: Meaning, object: &str, overloaded: bool) -> Option<RegionId> {
        let id = self.catalog.intern(name, meaning.kind(), object, overloaded)?;
        if id.index() == self.regions.len() {
            let (rings, alarm) = self.selector.alarms().of(name, meaning);
            self.alarms.extend(alarm.map(|alarm| (id, alarm)));
            self.regions.push(RegionPlan::new(meaning, meaning.tier(&name.plain), rings));
            self.changed_regions.insert(id);
        }
        Some(id)
    }

    /// About each pattern that has found nothing, once.
    pub fn explain_unmatched(&mut self) -> Vec<(Pattern, String)> {
        let files: Vec<_> = self.files.iter().map(|(_, file)| file).collect();
        self.selector
            .take_unmatched()
            .into_iter()
            .map(|pattern| (pattern.clone(), super::explain_unmatched(&pattern, &files)))
            .collect()
    }

    pub fn sites(&self, file: FileId, role: Role) -> Sites {
        self.plans[file.0 as usize].sites(&self.files[file].binary, role, &self.regions)
    }

    pub fn state(&self, id: RegionId) -> RegionState {
        let (name_hash, name) = self.catalog.get(id).map_or((0, ""), |region| (region.hash, &region.name.plain));
        let region = &self.regions[id.index()];
        let epoch = match region.tier {
            Tier::Runtime => self.epoch,
            _ if region.meaning == Meaning::Mpi => RegionState::LASTING,
            _ => 0,
        };
        RegionState { name_hash, flags: region.flags(), epoch, capture: self.meaning(id).capture(name) }
    }

    pub fn meaning(&self, id: RegionId) -> Meaning {
        self.regions[id.index()].meaning
    }

    pub fn is_loader(&self, file: FileId) -> bool {
        self.plans[file.0 as usize].loader.is_some()
    }

    /// The MPI library that a process calls.
    pub fn mpi_library(&self, layout: &Layout) -> Option<(FileId, Abi)> {
        let libraries = layout.files.iter().filter_map(|&file| Some((file, self.plans[file.0 as usize].abi?)));
        // One with the standard interface may rest on another.
        libraries.max_by_key(|(_, abi)| *abi == Abi::Standard)
    }

    /// The kernel would not take a site.
    pub fn refused(&mut self, file: FileId, site: Site) {
        let id = RegionId(site.region());
        if site.is(Action::AfterCall) {
            self.set_exits(id, Exits::OwnForGood);
        } else if [Action::Enter, Action::Return, Action::TailJump].into_iter().any(|action| site.is(action)) {
            self.catalog.give_up(
                id,
                &self.files[file].binary.file_name(),
                "the kernel refuses one of its instructions",
            );
        }
    }

    /// The call that a frame stands for, given where it is and where it returns to.
    pub fn open_call(&mut self, at: (FileId, u64), caller: Option<(FileId, u64)>) -> Option<Open> {
        let plan = &self.plans[at.0.0 as usize];
        if let Some(open) = plan.open_at(at.1) {
            return Some(open).filter(|_| self.regions[open.region.index()].exits != Exits::Nowhere);
        }
        // A call that has jumped on into its runtime leaves no trace but its call site.
        let (file, (caller, address)) = (&self.files[at.0], caller?);
        let in_entry_point = plan.is_entering(at.1);
        let is_its_runtime = |id| match self.meaning(id) {
            Meaning::Mpi => plan.abi.is_some() || file.class == Class::Mpi,
            meaning @ Meaning::OpenMp(_) => plan.is_openmp_runtime && !meaning.is_outlined(),
            _ => false,
        };
        let called =
            self.plans[caller.0 as usize].call_sites.keys().find(|&&(id, to)| to == address && is_its_runtime(id));
        let is_unprobed = file.binary.symbols_around(at.1).any(|it| file.binary.name(it).starts_with("PMPI_"));
        let from_program = file.class == Class::Mpi && self.files[caller].is_application();
        let region = match called {
            _ if in_entry_point || is_unprobed => return None,
            Some(&(region, _)) => region,
            None if plan.abi.is_some() && from_program => {
                self.intern(&Name::verbatim("MPI (unknown call)"), Meaning::Mpi, "", false)?
            }
            None => return None,
        };
        Some(Open { region, stage: 0 })
    }
}

/// Whether a program is known to move its code onto huge pages as it starts. It would take our breakpoints along, and
/// die at the first one.
fn will_copy_code(binary: &Binary, space: &AddressSpace) -> bool {
    const SYMBOLS: [&str; 2] = ["__bolt_hugify_self", "MapStaticCodeToLargePages"];
    const SETTINGS: [(&str, &str); 3] =
        [("HUGETLB_ELFMAP", "R"), ("HUGETLB_ELFMAP", "yes"), ("LD_PRELOAD", "liblppreload")];
    let is_told_to = || {
        let environment = targets::environment(space.thread);
        SETTINGS.iter().any(|(name, word)| environment.get(*name).is_some_and(|value| value.contains(word)))
    };
    SYMBOLS.iter().any(|name| binary.find(name).is_some())
        || binary.file_name() == targets::program(space.thread) && is_told_to()
}
