use serde::{Deserialize, Serialize};

use super::Ranks;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CommunicatorId(pub u32);

impl CommunicatorId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The same for all of its members. One that is freed and made again as it was counts as the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Communicator {
    pub world: String,
    /// World ranks. Only an intercommunicator has a second group.
    pub groups: [Ranks; 2],
    /// What the library tells its duplicates apart by.
    pub context: u32,
    pub is_world: bool,
}

impl Communicator {
    pub fn is_inter(&self) -> bool {
        !self.groups[1].is_empty()
    }

    pub fn size(&self) -> usize {
        self.groups[0].len() + self.groups[1].len()
    }

    /// The side that the members of `side` address.
    pub fn other_side(&self, side: usize) -> usize {
        if self.is_inter() { 1 - side } else { 0 }
    }

    pub fn peers(&self, side: usize) -> &Ranks {
        &self.groups[self.other_side(side)]
    }
}

/// A process's place in a communicator, which the probes put in place of its handle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seat {
    pub communicator: CommunicatorId,
    /// Its group.
    pub side: usize,
    pub rank: u32,
}

impl From<Seat> for u64 {
    fn from(seat: Seat) -> Self {
        u64::from(seat.communicator.0) << 32 | (seat.side as u64) << 31 | u64::from(seat.rank)
    }
}

impl From<u64> for Seat {
    fn from(word: u64) -> Self {
        Self {
            communicator: CommunicatorId((word >> 32) as u32),
            side: (word >> 31) as usize & 1,
            rank: word as u32 & i32::MAX as u32,
        }
    }
}

/// In the order of OTF2, as far as that has them. Part of the recording's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Barrier,
    Bcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Alltoallw,
    Allreduce,
    Reduce,
    ReduceScatter,
    Scan,
    Exscan,
    ReduceScatterBlock,
    NeighborAllgather,
    NeighborAllgatherv,
    NeighborAlltoall,
    NeighborAlltoallv,
    NeighborAlltoallw,
}

/// Which way the data of a collective flow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    FromRoot,
    ToRoot,
    AllToAll,
    Other,
}

impl Operation {
    pub fn is_among_neighbors(self) -> bool {
        self as u8 >= Self::NeighborAllgather as u8
    }

    /// Whether nobody leaves it before all have entered it.
    pub fn is_meeting(self) -> bool {
        matches!(self, Self::Barrier | Self::Allreduce | Self::Allgather | Self::Alltoall)
    }

    pub fn flow(self) -> Flow {
        match self {
            Self::Bcast | Self::Scatter | Self::Scatterv => Flow::FromRoot,
            Self::Reduce | Self::Gather | Self::Gatherv => Flow::ToRoot,
            Self::Scan | Self::Exscan => Flow::Other,
            _ if self.is_among_neighbors() => Flow::Other,
            _ => Flow::AllToAll,
        }
    }
}

/// One member's call of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collective {
    pub operation: Operation,
    pub communicator: CommunicatorId,
    /// A rank of the root's group. Unknown to the others of that group in an intercommunicator.
    pub root: Option<u32>,
    pub is_root: bool,
    /// The bytes of the send and the receive buffer, where they are known.
    pub buffers: Option<[u64; 2]>,
    /// The bytes to and from all members, oneself included, as Score-P counts them.
    pub traffic: Option<[u64; 2]>,
    pub is_request: bool,
}

/// A send.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    pub communicator: CommunicatorId,
    /// Ranks within their groups.
    pub sender: u32,
    pub receiver: u32,
    pub tag: i32,
    pub bytes: Option<u64>,
    pub is_request: bool,
}

/// The ways in which MPI moves bytes. Part of the recording's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Volume {
    Sent,
    Received,
    Put,
    Got,
    Written,
    Read,
}

impl Volume {
    /// With Score-P's names.
    pub const ALL: [(Self, &str); 6] = [
        (Self::Sent, "bytes_sent"),
        (Self::Received, "bytes_received"),
        (Self::Put, "bytes_put"),
        (Self::Got, "bytes_get"),
        (Self::Written, "io_bytes_written"),
        (Self::Read, "io_bytes_read"),
    ];
}
