//! The MPI calls whose arguments matter, and the public constants of each binary interface.

use nesmik_common::capture::{Abi, Capture, Element, Handle, HandleKind, Length, READS, Read};

use crate::model::Operation::{self, *};
use crate::model::Volume;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Sends if it has a destination, and receives if it has a source.
    Exchange,
    /// Takes a message off the queue, for `Claim`.
    Reserve,
    Claim,
    Start,
    Complete,
    Cancel,
    FreeRequest,
    FreeHandle,
    /// Looks for a message, and leaves it.
    Peek,
    Collective(Operation),
    /// One-sided, or to or from a file.
    Move(Volume),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Blocking,
    Immediate,
    Persistent,
}

/// Names, action, and parameters. Each also stands for its immediate, persistent and large-count forms. Parameters that
/// begin with `r` describe the receive buffer, and `_` is one that does not matter.
const CALLS: &[(&str, Action, &str)] = &[
    ("Send Bsend Ssend Rsend", Action::Exchange, "_ count type dest tag comm"),
    ("Recv", Action::Exchange, "_ _ _ source rtag comm status"),
    ("Sendrecv", Action::Exchange, "_ count type dest tag _ _ _ source rtag comm status"),
    ("Sendrecv_replace", Action::Exchange, "_ count type dest tag source rtag comm status"),
    ("Mprobe", Action::Reserve, "source rtag comm message status"),
    ("Improbe", Action::Reserve, "source rtag comm flag message status"),
    ("Mrecv", Action::Claim, "_ _ _ requests status"),
    ("Iprobe", Action::Peek, "_ _ _ flag"),
    ("Start", Action::Start, "requests"),
    ("Startall", Action::Start, "n requests"),
    ("Wait", Action::Complete, "requests status"),
    ("Waitall", Action::Complete, "n requests statuses"),
    ("Waitany", Action::Complete, "n requests index status"),
    ("Waitsome Testsome", Action::Complete, "n requests outcount indices statuses"),
    ("Test", Action::Complete, "requests flag status"),
    ("Testall", Action::Complete, "n requests flag statuses"),
    ("Testany", Action::Complete, "n requests index flag status"),
    ("Cancel", Action::Cancel, "requests"),
    ("Request_free", Action::FreeRequest, "requests"),
    ("Comm_free Comm_disconnect", Action::FreeHandle, "freedcomm"),
    ("Type_free", Action::FreeHandle, "freedtype"),
    ("Barrier", Action::Collective(Barrier), "comm"),
    ("Bcast", Action::Collective(Bcast), "_ count type root comm"),
    ("Gather", Action::Collective(Gather), "buffer count type _ rcount rtype root comm"),
    ("Gatherv", Action::Collective(Gatherv), "buffer count type _ rcounts _ rtype root comm"),
    ("Scatter", Action::Collective(Scatter), "_ count type buffer rcount rtype root comm"),
    ("Scatterv", Action::Collective(Scatterv), "_ counts _ type buffer rcount rtype root comm"),
    ("Allgather", Action::Collective(Allgather), "buffer count type _ rcount rtype comm"),
    ("Allgatherv", Action::Collective(Allgatherv), "buffer count type _ rcounts _ rtype comm"),
    ("Alltoall", Action::Collective(Alltoall), "buffer count type _ rcount rtype comm"),
    ("Alltoallv", Action::Collective(Alltoallv), "buffer counts _ type _ rcounts _ rtype comm"),
    ("Alltoallw", Action::Collective(Alltoallw), "_ _ _ _ _ _ _ _ comm"),
    ("Allreduce", Action::Collective(Allreduce), "buffer _ count type _ comm"),
    ("Reduce", Action::Collective(Reduce), "buffer _ count type _ root comm"),
    ("Reduce_scatter", Action::Collective(ReduceScatter), "buffer _ counts type _ comm"),
    ("Reduce_scatter_block", Action::Collective(ReduceScatterBlock), "buffer _ count type _ comm"),
    ("Scan", Action::Collective(Scan), "buffer _ count type _ comm"),
    ("Exscan", Action::Collective(Exscan), "buffer _ count type _ comm"),
    ("Neighbor_allgather", Action::Collective(NeighborAllgather), "_ count type _ rcount rtype comm"),
    ("Neighbor_allgatherv", Action::Collective(NeighborAllgatherv), "_ count type _ rcounts _ rtype comm"),
    ("Neighbor_alltoall", Action::Collective(NeighborAlltoall), "_ count type _ rcount rtype comm"),
    ("Neighbor_alltoallv", Action::Collective(NeighborAlltoallv), "_ counts _ type _ rcounts _ rtype comm"),
    ("Neighbor_alltoallw", Action::Collective(NeighborAlltoallw), "_ _ _ _ _ _ _ _ comm"),
    ("Put Rput Accumulate Raccumulate", Action::Move(Volume::Put), "_ count type"),
    ("Get Rget", Action::Move(Volume::Got), "_ count type"),
    ("Get_accumulate Rget_accumulate", Action::Move(Volume::Got), "_ _ _ _ count type"),
    ("Fetch_and_op", Action::Move(Volume::Got), "_ _ type"),
    ("Compare_and_swap", Action::Move(Volume::Got), "_ _ _ type"),
    ("File_write File_write_all File_write_shared File_write_ordered", Action::Move(Volume::Written), "_ _ count type"),
    ("File_iwrite File_iwrite_all File_iwrite_shared", Action::Move(Volume::Written), "_ _ count type"),
    ("File_write_all_begin File_write_ordered_begin", Action::Move(Volume::Written), "_ _ count type"),
    ("File_write_at File_write_at_all File_write_at_all_begin", Action::Move(Volume::Written), "_ _ _ count type"),
    ("File_iwrite_at File_iwrite_at_all", Action::Move(Volume::Written), "_ _ _ count type"),
    ("File_read File_read_all File_read_shared File_read_ordered", Action::Move(Volume::Read), "_ _ count type"),
    ("File_iread File_iread_all File_iread_shared", Action::Move(Volume::Read), "_ _ count type"),
    ("File_read_all_begin File_read_ordered_begin", Action::Move(Volume::Read), "_ _ count type"),
    ("File_read_at File_read_at_all File_read_at_all_begin", Action::Move(Volume::Read), "_ _ _ count type"),
    ("File_iread_at File_iread_at_all", Action::Move(Volume::Read), "_ _ _ count type"),
];

/// The argument numbers of one buffer's description; 0 for what the call has not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Buffer {
    pub count: u8,
    pub counts: u8,
    pub datatype: u8,
}

/// A call's action, and the numbers of its arguments.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    pub action: Action,
    pub form: Form,
    /// Counts have 64 bits.
    pub is_large: bool,
    pub at: Parameters,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Parameters {
    pub send: Buffer,
    pub receive: Buffer,
    /// The buffer that may be `MPI_IN_PLACE`.
    pub buffer: u8,
    pub destination: u8,
    pub tag: u8,
    pub source: u8,
    pub receive_tag: u8,
    pub root: u8,
    pub communicator: u8,
    /// Requests or a message that the call is given, and how many.
    pub requests: u8,
    pub length: u8,
    /// A request or message that the call makes.
    pub made: u8,
    pub flag: u8,
    pub outcount: u8,
    pub indices: u8,
    pub status: u8,
    pub statuses: u8,
    freed_communicator: u8,
    freed_datatype: u8,
}

impl Signature {
    pub fn of(name: &str) -> Option<Self> {
        let name = name.strip_prefix("MPI_")?;
        let (name, is_large) = name.strip_suffix("_c").map_or((name, false), |name| (name, true));
        let find =
            |name: &str| CALLS.iter().find(|(names, ..)| names.split(' ').any(|own| own.eq_ignore_ascii_case(name)));
        let forms = [
            (Some(name), Form::Blocking),
            (name.strip_prefix('I'), Form::Immediate),
            (name.strip_suffix("_init"), Form::Persistent),
        ];
        let (&(_, action, parameters), form) = forms.into_iter().find_map(|(name, form)| Some((find(name?)?, form)))?;

        let mut words: Vec<&str> = parameters.split(' ').collect();
        if form != Form::Blocking {
            words.pop_if(|last| *last == "status");
            words.extend((form == Form::Persistent && matches!(action, Action::Collective(_))).then_some("_"));
            words.push("request");
        }
        let mut at = Parameters::default();
        for (word, number) in words.into_iter().zip(1..) {
            *match word {
                "count" => &mut at.send.count,
                "counts" => &mut at.send.counts,
                "type" => &mut at.send.datatype,
                "rcount" => &mut at.receive.count,
                "rcounts" => &mut at.receive.counts,
                "rtype" => &mut at.receive.datatype,
                "buffer" => &mut at.buffer,
                "dest" => &mut at.destination,
                "tag" => &mut at.tag,
                "source" => &mut at.source,
                "rtag" => &mut at.receive_tag,
                "root" => &mut at.root,
                "comm" => &mut at.communicator,
                "requests" => &mut at.requests,
                "n" => &mut at.length,
                "request" | "message" => &mut at.made,
                "flag" => &mut at.flag,
                "outcount" => &mut at.outcount,
                "index" | "indices" => &mut at.indices,
                "status" => &mut at.status,
                "statuses" => &mut at.statuses,
                "freedcomm" => &mut at.freed_communicator,
                "freedtype" => &mut at.freed_datatype,
                _ => continue,
            } = number;
        }
        Some(Self { action, form, is_large, at })
    }

    /// How many blocks the send and the receive buffer have.
    pub fn lengths(&self) -> [Length; 2] {
        match self.action {
            Action::Collective(ReduceScatter | ReduceScatterBlock) => [Length::Members; 2],
            Action::Collective(operation) if operation.is_among_neighbors() => [Length::Destinations, Length::Sources],
            _ => [Length::Peers; 2],
        }
    }

    pub fn capture(&self) -> Capture {
        let at = &self.at;
        let listed = |argument, element| match (at.outcount, at.length) {
            (1.., _) if argument != at.requests => Read::new(argument, element, Length::Gated),
            (_, 1..) => Read { length: at.length, ..Read::new(argument, element, Length::One) },
            _ => Read::new(argument, element, Length::One),
        };
        let (count, [to, from]) = (if self.is_large { Element::Word } else { Element::Int }, self.lengths());
        let on_entry = [
            listed(at.requests, Element::Handle),
            Read::new(at.send.counts, count, to),
            Read::new(at.receive.counts, count, from),
        ];
        let on_exit = [
            Read::new(at.flag.max(at.outcount), Element::Int, Length::Gate),
            if at.outcount == 0 {
                Read::new(at.indices, Element::Int, Length::One)
            } else {
                listed(at.indices, Element::Int)
            },
            Read::new(at.made, Element::Handle, Length::One),
            Read::new(at.status, Element::Status, Length::One),
            listed(at.statuses, Element::Status),
        ];
        let handle = |argument, kind: HandleKind| Handle { argument, kind: kind as u8 };
        let handles = [
            handle(at.communicator, HandleKind::Communicator),
            handle(at.send.datatype, HandleKind::Datatype),
            handle(at.receive.datatype, HandleKind::Datatype),
        ];
        let frees = match at.freed_datatype {
            0 => handle(at.freed_communicator, HandleKind::Communicator),
            argument => handle(argument, HandleKind::Datatype),
        };
        let used = on_entry
            .iter()
            .chain(&on_exit)
            .map(|it| it.argument)
            .chain(handles.iter().chain([&frees]).map(|it| it.argument));
        Capture {
            arguments: used.max().unwrap_or(0),
            handles: pack(handles.into_iter().filter(|it| it.argument != 0)),
            frees,
            on_entry: pack::<_, READS>(on_entry.into_iter().filter(|it| it.argument != 0)),
            on_exit: pack(on_exit.into_iter().filter(|it| it.argument != 0)),
            ..Capture::default()
        }
    }
}

fn pack<T: Default, const N: usize>(mut items: impl Iterator<Item = T>) -> [T; N] {
    std::array::from_fn(|_| items.next().unwrap_or_default())
}

/// What `mpi.h` fixes for all versions of a family.
pub struct Constants {
    pub any_source: i32,
    pub any_tag: i32,
    pub root: i32,
    pub in_place: u64,
    /// Where a status has its source. The tag follows.
    pub status_source: usize,
    /// `MPI_CART`, `MPI_GRAPH` and `MPI_DIST_GRAPH`.
    pub topologies: [u32; 3],
    /// `MPI_COMM_WORLD`, `MPI_COMM_SELF` and `MPI_REQUEST_NULL`, unless they are the addresses of symbols.
    pub handles: Option<[u64; 3]>,
}

pub fn constants(abi: Abi) -> Constants {
    let (any_source, any_tag, root, in_place, status_source, topologies, handles) = match abi {
        Abi::OpenMpi => (-1, -1, -4, 1, 0, [1, 2, 3], None),
        Abi::Mpich => (-2, -1, -3, u64::MAX, 8, [2, 1, 3], Some([0x4400_0000, 0x4400_0001, 0x2c00_0000])),
        Abi::Standard => (-1, -2, -4, 1, 0, [211, 212, 213], Some([0x101, 0x102, 0x180])),
    };
    Constants { any_source, any_tag, root, in_place, status_source, topologies, handles }
}

/// What it takes to read the calls of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Library {
    abi: u8,
    pub null_request: u64,
    /// Where a status has the bit that says that its request was cancelled.
    pub cancelled: Option<usize>,
}

impl Library {
    pub fn new(abi: Abi, symbol: impl Fn(&str) -> Option<u64>) -> Self {
        let null_request = constants(abi).handles.map(|[.., null]| null).or_else(|| symbol("ompi_request_null"));
        Self { abi: abi as u8, null_request: null_request.unwrap_or(0), cancelled: None }
    }

    pub fn abi(&self) -> Abi {
        Abi::from_wire(self.abi).unwrap_or(Abi::OpenMpi)
    }
}

/// Not communication, and either called very often or added by the bindings. TALP leaves them out too.
pub fn is_trivial(call: &str) -> bool {
    let conversions = ["_c2f", "_f2c", "_c2f08", "_f082c", "_f2f08", "_f082f", "_toint", "_fromint", "_f", "_f08"];
    ["Wtime", "Wtick", "Aint_add", "Aint_diff"].contains(&call)
        || call.starts_with("T_")
        || conversions.iter().any(|it| call.ends_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_put_the_request_where_the_standard_has_it() {
        let calls = [
            ("Isend", 7),
            ("Irecv_c", 7),
            ("Recv_init", 7),
            ("Isendrecv", 12),
            ("Imrecv", 5),
            ("Ibarrier", 2),
            ("Bcast_init", 7),
            ("Ialltoallw", 10),
        ];
        for (name, request) in calls {
            assert_eq!(Signature::of(&format!("MPI_{name}")).unwrap().at.made, request, "{name}");
        }
        assert!(["MPI_Init", "MPI_Probe", "MPI_Info_get"].into_iter().all(|name| Signature::of(name).is_none()));
    }
}
