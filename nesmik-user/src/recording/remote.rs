//! A node's side of the traffic with other nodes, which merging matches. Part of the format, like the timeline.

use serde::{Deserialize, Serialize};

use super::Id;
use crate::model::{CommunicatorId, Nanos, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    pub communicator: CommunicatorId,
    /// World ranks.
    pub sender: u32,
    pub receiver: u32,
    /// `None` for a receive of any tag, without a status.
    pub tag: Option<i32>,
}

/// A collective, as far as one node's members go.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub communicator: CommunicatorId,
    /// How many came before it since the node last began to count, plus a multiple of [`Self::EPOCH`].
    pub number: u64,
    pub operation: Operation,
    /// Whether its times bound those of the other nodes: an operation without data may return at once.
    pub is_meeting: bool,
    /// The last entry and the first exit.
    pub entered: Nanos,
    pub left: Nanos,
}

impl Turn {
    /// What the number gains, at least, when the node begins to count anew.
    pub const EPOCH: u64 = 1 << 40;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Remote {
    /// With its bytes.
    Send(Id, Route, Option<u64>),
    /// They come in the order in which they have taken their messages, so this may have completed some time `ago`.
    Receive {
        id: Id,
        route: Route,
        ago: Nanos,
        node: Option<u32>,
    },
    /// So many were not traced.
    Skipped {
        route: Route,
        is_send: bool,
        count: u64,
    },
    /// The thread has completed receives of which nothing is known.
    Unseen,
    /// The thread has received from an unknown sender.
    Unsure,
    /// The node has missed calls.
    Gap,
    Gathered(Vec<Id>, Box<Turn>),
}

impl Remote {
    pub fn ids(&mut self) -> &mut [Id] {
        match self {
            Self::Send(id, ..) | Self::Receive { id, .. } => std::slice::from_mut(id),
            Self::Gathered(ids, _) => ids,
            _ => &mut [],
        }
    }

    pub fn communicator(&mut self) -> Option<&mut CommunicatorId> {
        match self {
            Self::Send(_, route, _) | Self::Receive { route, .. } | Self::Skipped { route, .. } => {
                Some(&mut route.communicator)
            }
            Self::Gathered(_, turn) => Some(&mut turn.communicator),
            _ => None,
        }
    }
}
