//! What the calls into runtimes mean, as tables.

pub mod annotations;
mod captured;
pub mod mpi;
pub mod openmp;

pub use captured::Captured;
use nesmik_common::capture::Capture;
use nesmik_common::site::Tier;
use serde::{Deserialize, Serialize};

use crate::model::RegionKind;

/// What a probed function is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Meaning {
    #[default]
    Function,
    /// [`mpi::Signature::of`] tells the rest from its name.
    Mpi,
    /// `MPI_Pcontrol`.
    Switch,
    OpenMp(openmp::Construct),
    Annotation(annotations::Marker),
}

impl Meaning {
    pub fn capture(&self, name: &str) -> Capture {
        match self {
            Self::Function => Capture::default(),
            Self::Mpi => mpi::Signature::of(name).map(|signature| signature.capture()).unwrap_or_default(),
            Self::Switch => Capture { arguments: 1, ..Capture::default() },
            Self::OpenMp(construct) => construct.capture(),
            Self::Annotation(marker) => marker.capture(),
        }
    }

    /// Calls of no kind are probed, but are no regions.
    pub fn kind(&self) -> Option<RegionKind> {
        match self {
            Self::Function => Some(RegionKind::Function),
            Self::Mpi => Some(RegionKind::Mpi),
            Self::OpenMp(construct) => construct.region(),
            Self::Switch | Self::Annotation(_) => None,
        }
    }

    /// Where MPI begins and ends is known even between measured stretches.
    pub fn tier(&self, name: &str) -> Tier {
        match self {
            Self::Function | Self::Annotation(_) => Tier::Region,
            Self::Switch => Tier::Kept,
            Self::Mpi if matches!(name, "MPI_Init" | "MPI_Init_thread" | "MPI_Finalize") => Tier::Kept,
            Self::Mpi | Self::OpenMp(_) => Tier::Runtime,
        }
    }

    /// A tail jump ends a function, but a runtime goes on in the code that it jumps to.
    pub fn outlasts_jumps(&self) -> bool {
        *self != Self::Function
    }

    /// Whether it is a part of the program that OpenMP's runtime calls. Its frame lies a byte above its return
    /// address, so that a function to which it jumps nests within it.
    pub fn is_outlined(&self) -> bool {
        matches!(self, Self::OpenMp(openmp::Construct::ParallelBody | openmp::Construct::TaskBody))
    }
}
