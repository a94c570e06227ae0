//! What measuring needs to know of each region, close at hand.

use std::collections::BTreeSet;
use std::ops::Index;

use nesmik_common::hash;

use crate::control::Rules;
use crate::model::{Doubt, Region, RegionId, RegionKind};

#[derive(Clone, Copy, PartialEq)]
pub enum Milestone {
    Init,
    Finalize,
}

pub struct Traits {
    pub kind: RegionKind,
    pub name_hash: u64,
    pub milestone: Option<Milestone>,
}

pub struct Regions {
    traits: Vec<Traits>,
    pub rules: Rules,
    /// Found since the last checkpoint.
    pub doubts: BTreeSet<(RegionId, Doubt)>,
}

impl Index<RegionId> for Regions {
    type Output = Traits;

    fn index(&self, id: RegionId) -> &Traits {
        &self.traits[id.index()]
    }
}

impl Regions {
    pub fn new(rules: Rules) -> Self {
        Self { traits: Vec::new(), rules, doubts: BTreeSet::new() }
    }

    /// Regions come in the order of their ids.
    pub fn add(&mut self, region: &Region) {
        let milestone = match (region.kind, &*region.name.plain) {
            (RegionKind::Mpi, "MPI_Init" | "MPI_Init_thread") => Some(Milestone::Init),
            (RegionKind::Mpi, "MPI_Finalize") => Some(Milestone::Finalize),
            _ => None,
        };
        self.traits.push(Traits { kind: region.kind, name_hash: hash::of_name(region.label.as_bytes()), milestone });
        self.rules.add_region(&region.name);
    }

    pub fn doubt(&mut self, region: RegionId, doubt: Doubt) {
        self.doubts.insert((region, doubt));
    }
}
