//! Probes in the runtimes that tell us of new libraries, and of control flow that is no call or return.

use std::ops::Range;

use nesmik_common::site::{Action, Site};

use super::body::instructions;
use super::placement::{Place, cheapest};
use crate::arch::{Flow, Handling, Instruction, LONG_JUMP_MARK, Target};
use crate::symbols::Binary;

/// Each ends by switching to the stack pointer of an outer frame, and jumping there.
const UNWINDERS: &[&str] =
    &["_Unwind_RaiseException", "_Unwind_ForcedUnwind", "_Unwind_Resume", "_Unwind_Resume_or_Rethrow"];

/// For unwinders whose last jump we cannot find. Each is called by the frame that has caught the exception.
const CATCHES: &[&str] = &["__cxa_begin_catch"];

const MAX_LONG_JUMP_BYTES: u64 = 1024;

fn code_of(binary: &Binary, name: &str) -> Vec<Instruction> {
    binary.find(name).map(|symbol| code_at(binary, symbol.address)).unwrap_or_default()
}

fn code_at(binary: &Binary, address: u64) -> Vec<Instruction> {
    let extent = binary.function_around(address).filter(|extent| extent.start == address);
    extent.and_then(|extent| instructions(binary, &extent).ok()).unwrap_or_default()
}

fn at_entry(code: Vec<Instruction>, action: Action) -> Option<(u64, Site)> {
    let place = cheapest(code.into_iter(), |_| true)?;
    Some((place.instruction.address, place.site(action, 0)))
}

/// The function that the loader calls for debuggers.
pub fn loader(binary: &Binary) -> Option<(u64, Site)> {
    const R_STATE: u64 = 24;
    let address = cheapest(code_of(binary, "_dl_debug_state").into_iter(), |_| true)?.instruction.address;
    let to_state = binary.find("_r_debug").map(|it| it.address.wrapping_add(R_STATE).wrapping_sub(address) as i64);
    let offset = to_state.filter(|offset| offset.unsigned_abs() <= Site::MAX_OFFSET as u64).unwrap_or(0);
    Some((address, Site::new(Action::Load, 0).with_offset(offset as i32)))
}

/// The C library has several kinds of `longjmp`, none with a symbol, so they are found by their code.
fn long_jumps(binary: &Binary) -> Vec<Vec<Instruction>> {
    let is_c_library = ["siglongjmp", "__libc_longjmp", "__longjmp_chk"].iter().any(|name| binary.find(name).is_some());
    let find = |segment: Range<u64>| {
        let found = memchr::memmem::find_iter(&binary.bytes(segment.clone()), LONG_JUMP_MARK).collect::<Vec<_>>();
        found.into_iter().map(move |offset| segment.start + offset as u64)
    };
    let function = |address| {
        let extent =
            binary.function_around(address).filter(|extent| extent.end - extent.start <= MAX_LONG_JUMP_BYTES)?;
        Some(code_at(binary, extent.start)).filter(|code| code.iter().any(|it| it.address == address))
    };
    binary.code().filter(|_| is_c_library).flat_map(find).filter_map(function).collect()
}

pub fn control_flow(binary: &Binary) -> Vec<(u64, Site)> {
    let leaps = |it: &Instruction| matches!(it.flow, Flow::Jump { target: Target::Computed { tabular: false }, .. });
    let mut sites = Vec::new();
    let mut add = |code: &[Instruction], action, wanted: &dyn Fn(&Instruction) -> bool| {
        let found = code.iter().filter(|it| wanted(it) && it.handling != Handling::Unsafe);
        sites.extend(found.map(|it| (it.address, Place { instruction: *it, offset: 0 }.site(action, 0))));
    };
    for code in UNWINDERS.iter().map(|name| code_of(binary, name)).chain(long_jumps(binary)) {
        add(&code, Action::Land, &leaps);
    }
    for name in ["swapcontext", "setcontext"] {
        add(&code_of(binary, name), Action::Resume, &|it| it.flow == Flow::Return);
    }
    sites.extend(at_entry(code_of(binary, "swapcontext"), Action::Suspend));
    sites.extend(CATCHES.iter().filter_map(|name| at_entry(code_of(binary, name), Action::Land)));
    sites
}
