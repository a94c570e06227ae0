//! Functions that exist to be probed: on their first instruction, and on a `nop` before their return. Their
//! argument is there to be captured.

use std::arch::naked_asm;

pub const EXIT_OFFSET: u64 = 2;

/// Its first instruction is emulated.
// SAFETY: it changes nothing and returns.
#[unsafe(naked)]
pub extern "C" fn emulated(_: &[u32; 8]) {
    naked_asm!("push rbp", "pop rbp", "nop", "ret")
}

/// Its first instruction is single-stepped.
// SAFETY: it changes nothing that a caller relies on, and returns.
#[unsafe(naked)]
pub extern "C" fn stepped(_: &[u32; 8]) {
    naked_asm!("xor eax, eax", "nop", "ret")
}
