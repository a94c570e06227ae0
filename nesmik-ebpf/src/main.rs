//! The kernel side of nesmik-trace.
//!
//! The programs keep to what Linux 4.18 with ring buffers offers: bounded loops, no atomic instruction but `add`,
//! and no sleeping.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(clippy::needless_borrows_for_generic_args, reason = "a copy of a large value would not fit the stack")]

mod alarms;
mod callers;
mod capture;
mod counters;
mod hold;
mod journal;
mod lifecycle;
mod maps;
mod memory;
mod probes;
mod rings;
mod sites;
mod snapshot;
mod stack;
mod task;
mod thread;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects this loop, so a program that could panic never loads.
    loop {}
}
