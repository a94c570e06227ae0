//! The questions that we ask an MPI library.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use nesmik_common::capture::{Abi, Known};

use super::sandbox::{Imports, Sandbox};
use crate::apis::mpi::constants;
use crate::arch::Bus;
use crate::plan::{FileId, Files, Layout};
use crate::targets::Memory;

const MAX_RANKS: u32 = 1 << 22;
/// How far a communicator's context id may lie from its rank.
const CONTEXT_REACH: i64 = 160;
/// A value that no getter returns by chance.
const TELLTALE: u32 = 0x5a5a5;

/// Where a communicator has its context id.
#[derive(Clone, Copy, Debug)]
struct Field {
    /// From its rank.
    offset: i64,
    bytes: usize,
}

/// What a library has shown of itself.
#[derive(Clone, Copy, Debug)]
pub struct Layouts {
    context: Field,
    /// See [`crate::apis::mpi::Library::cancelled`].
    pub cancelled: Option<usize>,
}

pub struct Membership {
    /// World ranks: the process's own group, and the remote one.
    pub groups: [Vec<u32>; 2],
    pub rank: u32,
    pub context: u32,
    pub is_world: bool,
    /// Sources and destinations in its topology.
    pub neighbors: [u32; 2],
}

pub struct Inspector<'a> {
    sandbox: Sandbox<'a>,
    abi: Abi,
}

impl<'a> Inspector<'a> {
    pub fn new(
        files: &'a Files,
        layout: &'a Layout,
        imports: &'a mut Imports,
        memory: Memory,
        library: FileId,
        abi: Abi,
    ) -> Self {
        Self { sandbox: Sandbox::new(files, layout, imports, memory, library), abi }
    }

    /// Calls a getter that has `N` results after its arguments.
    fn ask<const N: usize>(&mut self, getter: &str, arguments: &[u64]) -> Result<[u64; N]> {
        let room = self.sandbox.allocate(8 * N as u64)?;
        let results: [u64; N] = std::array::from_fn(|index| room + 8 * index as u64);
        let error = self.sandbox.call(&format!("PMPI_{getter}"), &[arguments, &results].concat())?;
        ensure!(error as u32 == 0, "MPI_{getter} fails");
        let values: Vec<u64> =
            results.iter().map(|&at| self.sandbox.load(at, 8).map(|value| value as u64)).try_collect()?;
        Ok(std::array::from_fn(|index| values[index]))
    }

    fn get(&mut self, getter: &str, arguments: &[u64]) -> Result<u64> {
        self.ask(getter, arguments).map(|[value]| value)
    }

    /// A getter's answer, and the address that it comes from: the one whose change changes the answer.
    fn trace(&mut self, getter: &str, handle: u64, bytes: usize) -> Result<(u64, Option<u64>)> {
        self.sandbox.loads = Some(Vec::new());
        let answer = self.get(getter, &[handle]);
        let (loads, answer) = (self.sandbox.loads.take().unwrap_or_default(), answer?);
        for (address, _) in loads.into_iter().rev().filter(|&(_, value)| value == answer).unique() {
            let original = self.sandbox.load(address, bytes)?;
            self.sandbox.store(address, bytes, TELLTALE.into())?;
            let is_source =
                original == u128::from(answer) && self.get(getter, &[handle]).is_ok_and(|it| it == u64::from(TELLTALE));
            self.sandbox.store(address, bytes, original)?;
            if is_source {
                return Ok((answer, Some(address)));
            }
        }
        Ok((answer, None))
    }

    pub fn datatype(&mut self, handle: u64) -> Result<Known> {
        let (value, address) = self.trace("Type_size_x", handle, 8)?;
        Ok(Known { value, address: address.unwrap_or(0), ..Known::default() })
    }

    /// `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
    fn predefined(&self) -> Result<[u64; 2]> {
        let by_symbol =
            || Ok([self.sandbox.symbol("ompi_mpi_comm_world")?, self.sandbox.symbol("ompi_mpi_comm_self")?]);
        constants(self.abi).handles.map_or_else(by_symbol, |[world, own, _]| Ok([world, own]))
    }

    /// A communicator's rank, and where that is stored.
    fn rank(&mut self, communicator: u64) -> Result<(u32, u64)> {
        let (rank, address) = self.trace("Comm_rank", communicator, 4)?;
        Ok((rank as u32, address.context("the library does not show where a communicator lies")?))
    }

    /// A context id is two numbers in MPICH, of which the two sides of an intercommunicator have each other's.
    fn context(&mut self, rank: u64, Field { offset, bytes }: Field) -> Result<[u32; 2]> {
        let second = if self.abi == Abi::OpenMpi { 0 } else { bytes as i64 };
        let mut read = |offset| self.sandbox.load(rank.wrapping_add_signed(offset), bytes).map(|id| id as u32);
        Ok([read(offset)?, read(offset + second)?])
    }

    /// No getter gives the context id, but the predefined communicators have the first ones.
    pub fn layouts(&mut self) -> Result<Layouts> {
        let mut anchors: Vec<u64> =
            self.predefined()?.into_iter().map(|it| self.rank(it).map(|(_, address)| address)).try_collect()?;
        if self.abi == Abi::OpenMpi {
            let [null, world] = ["ompi_mpi_comm_null", "ompi_mpi_comm_world"].map(|name| self.sandbox.symbol(name));
            anchors.push(anchors[0].wrapping_add(null?).wrapping_sub(world?));
        }
        let fields = [4, 2].into_iter().cartesian_product((-CONTEXT_REACH..CONTEXT_REACH).step_by(4));
        let context = fields.map(|(bytes, offset)| Field { offset, bytes }).find(|&field| {
            let ids: Result<Vec<_>> = anchors.iter().map(|&anchor| self.context(anchor, field)).collect();
            match ids.as_deref() {
                Ok([[0, 0], [1, 1], [2, 2]]) => true,
                Ok([[0, 0], [send, receive]]) => send == receive && *send > 1 && send.is_power_of_two(),
                _ => false,
            }
        });
        let status_bytes = self.abi.status_bytes();
        let cancelled = (0..status_bytes as usize).step_by(4).find(|&offset| {
            let mut is_cancelled = || {
                let status = self.sandbox.allocate(status_bytes.into())?;
                self.sandbox.store(status + offset as u64, 1, 1)?;
                self.get("Test_cancelled", &[status])
            };
            is_cancelled().is_ok_and(|flag| flag != 0)
        });
        Ok(Layouts { context: context.context("the library does not show its context ids")?, cancelled })
    }

    pub fn communicator(&mut self, handle: u64, layouts: Layouts) -> Result<Membership> {
        let [world, _] = self.predefined()?;
        let (rank, anchor) = self.rank(handle)?;
        let [send, receive] = self.context(anchor, layouts.context)?;
        let everyone = self.get("Comm_group", &[world])?;
        let mut groups = [self.world_ranks("Comm_group", handle, everyone)?, Vec::new()];
        if self.get("Comm_test_inter", &[handle])? != 0 {
            groups[1] = self.world_ranks("Comm_remote_group", handle, everyone)?;
        }
        ensure!((rank as usize) < groups[0].len(), "it is no member");
        let neighbors = self.neighbors(handle, rank).unwrap_or_default();
        Ok(Membership { groups, rank, context: send.min(receive), is_world: handle == world, neighbors })
    }

    fn world_ranks(&mut self, getter: &str, communicator: u64, everyone: u64) -> Result<Vec<u32>> {
        let group = self.get(getter, &[communicator])?;
        let size = self.get("Group_size", &[group])?;
        ensure!(size <= MAX_RANKS.into(), "it is too large");
        if group == everyone {
            return Ok((0..size as u32).collect());
        }
        let (own, global) = (self.sandbox.allocate(4 * size)?, self.sandbox.allocate(4 * size)?);
        (0..size).try_for_each(|rank| self.sandbox.store(own + 4 * rank, 4, rank.into()))?;
        self.ask::<0>("Group_translate_ranks", &[group, size, own, everyone, global])?;
        let ranks: Vec<u32> =
            (0..size).map(|rank| self.sandbox.load(global + 4 * rank, 4).map(|it| it as u32)).try_collect()?;
        ensure!(ranks.iter().all(|&rank| rank < MAX_RANKS), "it has members from another world");
        Ok(ranks)
    }

    fn neighbors(&mut self, communicator: u64, rank: u32) -> Result<[u32; 2]> {
        let [cartesian, graph, distributed] = constants(self.abi).topologies;
        let counts = match self.get("Topo_test", &[communicator])? as u32 {
            kind if kind == cartesian => [2 * (self.get("Cartdim_get", &[communicator])? & 0xffff); 2],
            kind if kind == graph => [self.get("Graph_neighbors_count", &[communicator, rank.into()])?; 2],
            kind if kind == distributed => {
                self.ask("Dist_graph_neighbors_count", &[communicator]).map(|[from, to, _]| [from, to])?
            }
            _ => [0; 2],
        };
        Ok(counts.map(|count| count as u32))
    }
}
