//! The seam behind which lies all that is particular to a processor. Another one needs a sibling of `x86_64` here and
//! in `nesmik-common`.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("nesmik-trace runs on x86-64 Linux only");

mod x86_64;

pub use x86_64::*;

/// Where a call or jump goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Direct(u64),
    /// To the address that is stored at this one.
    Slot(u64),
    /// To a computed address. `tabular` says that it is computed the way a `switch` does it.
    Computed {
        tabular: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call(Target),
    Jump {
        target: Target,
        condition: Option<u8>,
    },
    Return,
    /// Goes on, if at all, after a time that may be long: a system call, a trap, a string loop.
    Wait,
}

/// What the kernel does with a probed instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    /// Carries it out itself, within the probe's trap.
    Emulated,
    /// Runs a copy and takes a second trap, which costs 2 to 20 times as much.
    Stepped,
    /// Refuses it, or is known to get it wrong.
    Unsafe,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    pub handling: Handling,
    /// What it adds to the stack pointer, if that is a constant.
    pub stack_change: Option<i32>,
    /// The argument registers that it writes: bit 0 for the first.
    pub clobbers: u8,
    /// A constant address that it computes or indexes.
    pub reference: Option<u64>,
    /// Marks a branch target and does nothing else.
    pub is_marker: bool,
    pub is_nop: bool,
}
