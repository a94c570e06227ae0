//! Asks a target's MPI library about its handles, by running the library's own getters on an emulated processor.
//!
//! The emulator reads the target's memory and keeps its writes to itself. So no layout of any MPI version is known
//! here, and the target is never changed.

mod mpi;
mod sandbox;

pub use mpi::{Inspector, Layouts, Membership};
pub use sandbox::Imports;
