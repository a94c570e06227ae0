pub mod calibration;
mod decode;
mod emulate;
mod registers;

pub use decode::{calls, decode, distances, jump_table};
pub use emulate::{Bus, Cpu, Slot};
pub use registers::{FRAME_POINTER, PROGRAM_COUNTER, Registers, SAMPLED_REGISTERS, STACK_POINTER};

pub const ELF_ARCHITECTURE: object::Architecture = object::Architecture::X86_64;
/// How far a frame's position lies below its canonical frame address.
pub const RETURN_ADDRESS_BYTES: u64 = 8;

/// What the kernel writes over a probed instruction. Its trap leaves the program counter behind it, for a moment.
pub const BREAKPOINT: [u8; 1] = [0xCC];

/// `mov rsp, r8`, with which glibc's `longjmp` changes the stack.
pub const LONG_JUMP_MARK: &[u8] = &[0x4c, 0x89, 0xc4];

/// Of the condition of a jump.
pub fn opposite(condition: u8) -> u8 {
    condition ^ 1
}

/// Whether `/proc/PID/status` shows a feature that probes would upset. Kernels emulate a probed `call` without pushing
/// onto the shadow stack, and the return then faults.
pub fn forbids_probes(status: &str) -> Option<&'static str> {
    let shadow = status.lines().any(|line| line.starts_with("x86_Thread_features:") && line.contains("shstk"));
    shadow.then_some("it runs with a hardware shadow stack")
}
