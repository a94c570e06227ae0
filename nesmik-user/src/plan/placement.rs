//! Moves a probe along straight-line code to an instruction that is cheap to probe.

use nesmik_common::site::{Action, Site};

use crate::arch::{self, Flow, Handling, Instruction};
use crate::symbols::Binary;

/// How far a probe may move. What it passes is booked on the wrong side of it: a few nanoseconds.
pub const MAX_INSTRUCTIONS: usize = 48;
const MAX_INSTRUCTION_BYTES: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub instruction: Instruction,
    /// What to add to the stack pointer there to get what it was at the start.
    pub offset: i32,
}

impl Place {
    pub fn site(&self, action: Action, region: u32) -> Site {
        let stepped = if self.instruction.handling == Handling::Stepped { Site::STEPPED } else { 0 };
        Site::new(action, region).with_offset(self.offset).with(stepped)
    }
}

/// The best of the instructions that are certain to follow the first one at once. `may_pass` can end the search
/// before the instruction after the given one.
pub fn cheapest(code: impl Iterator<Item = Instruction>, may_pass: impl Fn(&Instruction) -> bool) -> Option<Place> {
    let (mut emulated, mut stepped) = (None, None);
    let mut offset = 0;
    for instruction in code.take(MAX_INSTRUCTIONS) {
        match instruction.handling {
            // For a `push` or a call, the kernel has to write to the stack, which makes the hit dearer.
            Handling::Emulated if instruction.stack_change == Some(0) => return Some(Place { instruction, offset }),
            Handling::Emulated => emulated = emulated.or(Some(Place { instruction, offset })),
            Handling::Stepped => stepped = stepped.or(Some(Place { instruction, offset })),
            Handling::Unsafe => {}
        }
        let moved = instruction.stack_change.and_then(|change| offset.checked_sub(change));
        match moved.filter(|moved| moved.unsigned_abs() < Site::MAX_OFFSET as u32) {
            Some(moved) if instruction.flow == Flow::Next && may_pass(&instruction) => offset = moved,
            _ => break,
        }
    }
    emulated.or(stepped)
}

pub enum AfterCall {
    Probe(Place),
    /// The call is its function's last instruction.
    NeverReturns,
    Impossible,
}

/// Where to see the return to `address`. Other paths may run through that place too, which does no harm to the
/// figures: the probe only says that the frames below the caller are over.
pub fn after_call(binary: &Binary, address: u64) -> AfterCall {
    let Some(caller) = binary.function_around(address.wrapping_sub(1)) else { return AfterCall::Impossible };
    if address == caller.end {
        return AfterCall::NeverReturns;
    }
    let reach = address.saturating_add(MAX_INSTRUCTIONS as u64 * MAX_INSTRUCTION_BYTES);
    let bytes = binary.bytes(address..caller.end.min(reach));
    let code: Vec<Instruction> = arch::decode(&bytes, address).flatten().take(MAX_INSTRUCTIONS).collect();
    match code.as_slice() {
        [first, ..] if first.flow == Flow::Wait && first.end == caller.end => AfterCall::NeverReturns,
        // Unwinders know the trampoline that ends a signal handler by its bytes.
        [_, second, ..] if second.flow == Flow::Wait && second.end == caller.end => AfterCall::Impossible,
        _ => cheapest(code.into_iter(), |_| true).map_or(AfterCall::Impossible, AfterCall::Probe),
    }
}
