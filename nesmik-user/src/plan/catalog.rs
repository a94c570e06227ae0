//! The regions of a run: one per source function, however many files and clones hold its code.

use std::collections::{BTreeSet, HashMap};

use nesmik_common::state::MAX_REGIONS;

use crate::model::{Doubt, Name, Region, RegionId, RegionKind, Unprobed};

#[derive(Default)]
pub struct Catalog {
    regions: Vec<Region>,
    by_name: HashMap<(Option<RegionKind>, String), RegionId>,
    by_label: HashMap<String, RegionId>,
    /// What the owner has yet to pass on.
    pub added: Vec<RegionId>,
    pub doubts: BTreeSet<(RegionId, Doubt)>,
    pub unprobed: Vec<Unprobed>,
}

impl Catalog {
    pub fn get(&self, id: RegionId) -> Option<&Region> {
        self.regions.get(id.index())
    }

    pub fn iter(&self) -> impl Iterator<Item = (RegionId, &Region)> {
        (0..).map(RegionId).zip(&self.regions)
    }

    fn find(&self, name: &Name, kind: Option<RegionKind>) -> Option<RegionId> {
        self.by_name.get(&(kind, name.full.clone())).copied()
    }

    /// `overloaded` says that another selected function has the same plain name. Returns `None` past the limit.
    pub fn intern(
        &mut self,
        name: &Name,
        kind: Option<RegionKind>,
        object: &str,
        overloaded: bool,
    ) -> Option<RegionId> {
        if let Some(id) = self.find(name, kind) {
            return Some(id);
        }
        let id = RegionId(u32::try_from(self.regions.len()).ok().filter(|&id| id < MAX_REGIONS - 1)?);
        let labels = [
            name.plain.clone(),
            name.full.clone(),
            format!("{}@{object}", name.full),
            format!("{}#{}", name.full, id.0),
        ];
        let label = labels.into_iter().skip(overloaded.into()).find(|label| !self.by_label.contains_key(label))?;
        self.by_label.insert(label.clone(), id);
        self.by_name.insert((kind, name.full.clone()), id);
        let (kind, hash) = (kind.unwrap_or_default(), nesmik_common::hash::of_name(label.as_bytes()));
        self.regions.push(Region { label, name: name.clone(), kind, hash, object: object.into(), ..Region::default() });
        self.added.push(id);
        Some(id)
    }

    pub fn doubt(&mut self, id: RegionId, doubt: Doubt) {
        if self.regions.get_mut(id.index()).is_some_and(|region| region.doubts.insert(doubt)) {
            self.doubts.insert((id, doubt));
        }
    }

    /// Says that some or all of a region's code goes unmeasured.
    pub fn give_up(&mut self, id: RegionId, object: &str, reason: &str) {
        if let Some(region) = self.get(id).filter(|region| !region.doubts.contains(&Doubt::PartlyProbed)) {
            self.unprobed.push(Unprobed { name: region.label.clone(), object: object.into(), reason: reason.into() });
            self.doubt(id, Doubt::PartlyProbed);
        }
    }
}
