//! The bytes that a call moves.

use nesmik_common::capture::{Length, UNKNOWN};

use crate::apis::Captured;
use crate::apis::mpi::{Buffer, Constants, Signature};
use crate::model::{Collective, Communicator, Flow, Operation, Seat};

pub struct Sizes<'a> {
    pub signature: &'a Signature,
    pub captured: &'a Captured,
}

/// A buffer with a block for each peer.
#[derive(Clone, Copy, Default)]
struct Blocks {
    total: u64,
    /// The one for the caller itself.
    own: u64,
}

impl Sizes<'_> {
    fn bytes(&self, buffer: Buffer, count: u64) -> Option<u64> {
        let count = if self.signature.is_large { count as i64 } else { (count as i32).into() };
        let size = self.captured.argument(buffer.datatype);
        if count == 0 {
            Some(0)
        } else {
            u64::try_from(count).ok()?.checked_mul(Some(size).filter(|&it| it != UNKNOWN && buffer.datatype != 0)?)
        }
    }

    /// Of a buffer with one count, or of one element.
    pub fn block(&self, buffer: Buffer) -> Option<u64> {
        self.bytes(buffer, if buffer.count == 0 { 1 } else { self.captured.argument(buffer.count) })
    }

    fn blocks(&self, buffer: Buffer, peers: usize, own: usize) -> Option<Blocks> {
        if buffer.counts == 0 {
            return self.block(buffer).and_then(|own| Some(Blocks { total: own.checked_mul(peers as u64)?, own }));
        }
        let block = |peer| {
            self.bytes(buffer, self.captured.number(buffer.counts, if self.signature.is_large { 8 } else { 4 }, peer)?)
        };
        Some(Blocks {
            total: (0..peers).try_fold(0, |sum: u64, peer| sum.checked_add(block(peer)?))?,
            own: block(own).unwrap_or(0),
        })
    }

    pub fn collective(
        &self,
        operation: Operation,
        seat: Seat,
        communicator: &Communicator,
        constants: &Constants,
    ) -> Collective {
        let at = &self.signature.at;
        let named = (at.root != 0).then(|| self.captured.int(at.root));
        let is_root =
            named.is_some_and(
                |root| if communicator.is_inter() { root == constants.root } else { root == seat.rank as i32 },
            );
        let root = if is_root { Some(seat.rank) } else { named.and_then(|root| root.try_into().ok()) };
        // The other members of the root's group in an intercommunicator take no part.
        let is_idle = named.is_some() && root.is_none();
        let in_place = at.buffer != 0 && self.captured.argument(at.buffer) == constants.in_place;
        let sizes =
            if is_idle { Some([[0; 2]; 2]) } else { self.sizes(operation, seat, communicator, is_root, in_place) };
        let (buffers, traffic) = (sizes.map(|it| it[0]), sizes.map(|it| it[1]));
        let is_request = self.signature.form != crate::apis::mpi::Form::Blocking;
        Collective { operation, communicator: seat.communicator, root, is_root, buffers, traffic, is_request }
    }

    /// [`Collective::buffers`] and [`Collective::traffic`].
    fn sizes(
        &self,
        operation: Operation,
        seat: Seat,
        communicator: &Communicator,
        is_root: bool,
        in_place: bool,
    ) -> Option<[[u64; 2]; 2]> {
        use Operation::*;
        let (at, rank, neighbors) = (&self.signature.at, seat.rank as usize, self.captured.argument(0));
        let [to, from] = self.signature.lengths().map(|length| match length {
            Length::Members => communicator.groups[seat.side].len(),
            Length::Sources => (neighbors >> 32) as usize,
            Length::Destinations => neighbors as u32 as usize,
            _ => communicator.peers(seat.side).len(),
        });
        let (sent, received) = (|| self.blocks(at.send, to, rank), || self.blocks(at.receive, from, rank));
        // The root of an intercommunicator has no block of its own.
        let has_own = !communicator.is_inter();
        let times = |bytes: u64, count: usize| bytes.checked_mul(count as u64);
        let (buffers, traffic, own) = match operation {
            Barrier => ([0, 0], [0, 0], 0),
            _ if !is_root && operation.flow() == Flow::ToRoot => self.block(at.send).map(|it| ([it, 0], [it, 0], 0))?,
            _ if !is_root && operation.flow() == Flow::FromRoot => {
                self.block(if operation == Bcast { at.send } else { at.receive }).map(|it| ([0, it], [0, it], 0))?
            }
            Bcast => sent().map(|it| ([it.own, 0], [it.total, it.own * u64::from(has_own)], 0))?,
            Reduce => sent()
                .map(|it| (it, it.own * u64::from(has_own)))
                .map(|(it, own)| ([own, it.own], [own, it.total], own))?,
            Gather | Gatherv => received()
                .map(|it| (it.total, it.own * u64::from(has_own)))
                .map(|(all, own)| ([own, all], [own, all], own))?,
            Scatter | Scatterv => sent()
                .map(|it| (it.total, it.own * u64::from(has_own)))
                .map(|(all, own)| ([all, own], [all, own], own))?,
            Allgather | Allgatherv | NeighborAllgather | NeighborAllgatherv => {
                let received = received()?;
                let own = if in_place { received.own } else { self.block(at.send)? };
                ([own, received.total], [times(own, to)?, received.total], own)
            }
            Alltoall | Alltoallv | NeighborAlltoall | NeighborAlltoallv => {
                let received = received()?;
                let both = [if in_place { received.total } else { sent()?.total }, received.total];
                (both, both, received.own)
            }
            Allreduce => sent().map(|it| ([it.own; 2], [it.total; 2], it.own))?,
            ReduceScatter | ReduceScatterBlock => {
                sent().and_then(|it| Some(([it.total, it.own], [it.total, times(it.own, to)?], it.own)))?
            }
            Scan | Exscan => {
                let block = self.block(at.send)?;
                ([block; 2], [times(block, to.checked_sub(rank)?)?, times(block, rank + 1)?], block)
            }
            // Each block has a datatype of its own.
            Alltoallw | NeighborAlltoallw => return None,
        };
        Some([
            buffers,
            if in_place || operation == Exscan { traffic.map(|bytes| bytes.saturating_sub(own)) } else { traffic },
        ])
    }
}
