//! Which arguments and memory a probe copies from a call into a runtime.
//!
//! The copy follows its record as *pieces*: a section number, a byte of padding, a `u16` length, and that many bytes.
//! The pieces of a section join up in order. Section 0 is the arguments, with what is known of each handle in its
//! place; the reads on entry follow, and then those on exit.

use bytemuck::{Pod, Zeroable};

use crate::record::Record;
use crate::state::Pair;

/// `MPI_Sendrecv` has 12. Arguments are numbered from 1, and 0 means none.
pub const MAX_ARGUMENTS: usize = 15;
/// Reads on entry, and on exit.
pub const READS: usize = 3;
pub const HEAD_BYTES: usize = 4;
pub const PIECE_BYTES: usize = 8192;
pub const MAX_RECORD_BYTES: usize = size_of::<Record>() + 2 * (PIECE_BYTES + HEAD_BYTES);
/// Per entry or exit: at least 3,000 statuses, or 12,000 requests.
pub const MAX_PIECES: usize = 15;
/// Of a name, with its NUL.
pub const MAX_TEXT_BYTES: usize = 1024;
/// Stands for the value of a handle that could not be resolved.
pub const UNKNOWN: u64 = u64::MAX;

wire_enum! {
    /// The public binary interfaces of MPI.
    pub enum Abi {
        OpenMpi,
        Mpich,
        Standard,
    }
}

impl Abi {
    #[inline(always)]
    pub fn handle_bytes(self) -> u32 {
        u32::from_le_bytes([8, 4, 8, 0]) >> (8 * self as u32) & 0xff
    }

    #[inline(always)]
    pub fn status_bytes(self) -> u32 {
        u32::from_le_bytes([24, 20, 32, 0]) >> (8 * self as u32) & 0xff
    }
}

wire_enum! {
    pub enum HandleKind {
        Communicator,
        Datatype,
        /// A function that OpenMP's runtime is to run.
        Code,
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Handle {
    pub argument: u8,
    pub kind: u8,
}

impl Handle {
    /// Its key among the known handles.
    #[inline(always)]
    pub fn key(self, pid: u32, abi: Abi, value: u64) -> Pair {
        let is_short = abi == Abi::Mpich && self.kind != HandleKind::Code as u8;
        Pair(u64::from(pid) << 8 | u64::from(self.kind), if is_short { value & 0xffff_ffff } else { value })
    }
}

/// What the collector has found out about a handle.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Known {
    pub value: u64,
    /// If not 0, where the value is to be read. That holds for whatever gets the handle next, too.
    pub address: u64,
    /// A communicator's lengths of arrays, by [`Length`].
    pub lengths: [u64; 4],
}

wire_enum! {
    pub enum Element {
        Int,
        Word,
        Handle,
        Status,
        /// A C string.
        Text,
        /// A C string whose address is `detail` bytes into what the argument points to.
        TextBehind,
        /// The call's result, and no memory.
        Result,
    }
}

/// How many elements a read has, where no argument says so. These follow the arguments in [`CallState::values`].
#[derive(Clone, Copy)]
pub enum Length {
    /// As many as the communicator's group has members...
    Members = MAX_ARGUMENTS as isize + 1,
    /// ...as its remote group has, if it has one...
    Peers,
    /// ...or as its topology has neighbours.
    Sources,
    Destinations,
    One,
    /// One flag or count. Unless it is positive, nothing more is read.
    Gate,
    /// The value of the gate.
    Gated,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(4))]
pub struct Read {
    pub argument: u8,
    pub element: u8,
    /// A [`Length`], or an argument.
    pub length: u8,
    pub detail: u8,
}

impl Read {
    pub fn new(argument: u8, element: Element, length: Length) -> Self {
        Self { argument, element: element as u8, length: length as u8, detail: 0 }
    }

    #[inline(always)]
    pub fn is(self, element: Element) -> bool {
        self.element == element as u8
    }

    /// The address and size of an array. A special address such as `MPI_STATUS_IGNORE` has nothing.
    #[inline(always)]
    pub fn extent(self, call: &CallState) -> (u64, u64) {
        // Tables in place of branches, each of which the verifier would follow.
        let size = (call.sizes >> (8 * (self.element & 7))) as u8;
        let (address, length) = (call.value(self.argument), call.value(self.length) as u32);
        (address, if address < 4096 { 0 } else { u64::from(length) * u64::from(size) })
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Capture {
    /// The last argument that matters.
    pub arguments: u8,
    pub padding: [u8; 7],
    pub handles: [Handle; 3],
    /// An argument that points to a handle which the call frees.
    pub frees: Handle,
    pub on_entry: [Read; READS],
    pub on_exit: [Read; READS],
}

/// A call that is being captured.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CallState {
    /// The arguments by their number, and then each [`Length`].
    pub values: [u64; 32],
    /// A byte for each [`Element`].
    sizes: u64,
    pub abi: u64,
}

impl CallState {
    #[inline(always)]
    pub fn begin(&mut self, abi: Abi) {
        self.sizes = u64::from_le_bytes([4, 8, abi.handle_bytes() as u8, abi.status_bytes() as u8, 8, 8, 8, 8]);
        (self.abi, self.values[Length::One as usize], self.values[Length::Gate as usize]) = (abi as u64, 1, 1);
    }

    #[inline(always)]
    pub fn value(&self, index: u8) -> u64 {
        self.values[usize::from(index) % self.values.len()]
    }

    /// Of its values.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.values)
    }

    /// Puts what is known of a handle in its place. Argument 0 gets a topology's numbers of neighbours.
    #[inline(always)]
    pub fn put(&mut self, handle: Handle, known: &Known, read: impl FnOnce(u64) -> Option<u64>) {
        let value = if known.address == 0 { known.value } else { read(known.address).unwrap_or(UNKNOWN) };
        self.values[usize::from(handle.argument) & MAX_ARGUMENTS] = value;
        if handle.kind == HandleKind::Communicator as u8 {
            self.values[Length::Members as usize..][..4].copy_from_slice(&known.lengths);
            let [.., sources, destinations] = known.lengths;
            self.values[0] = sources << 32 | destinations;
        }
    }
}

/// A thread's room for capturing.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Scratch {
    /// The last call that has nothing to read on exit, and the last that has. Calls within that may be captured meanwhile.
    pub calls: [CallState; 2],
    pub on_exit: [Read; READS + 1],
    // The copy in progress.
    /// An index of `calls`.
    pub current: u64,
    pub reads: [Read; READS + 1],
    pub address: u64,
    pub left: u64,
    pub next: u32,
    pub used: u32,
    /// The bytes that it has written since the last [`crate::record::Topic::Flood`].
    pub written: u64,
    // These two are written as one.
    pub record: Record,
    pub pieces: [u8; MAX_RECORD_BYTES - size_of::<Record>()],
}

impl Scratch {
    #[inline(always)]
    pub fn call(&mut self) -> &mut CallState {
        &mut self.calls[self.current as usize & 1]
    }
}
