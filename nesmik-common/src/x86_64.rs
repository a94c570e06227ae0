//! The x86-64 facts that both sides need.

use bytemuck::{Pod, Zeroable};

/// Further ones lie above the return address.
pub const REGISTER_ARGUMENTS: usize = 6;

/// The kernel's `struct pt_regs`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SavedRegisters {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub bp: u64,
    pub bx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub ax: u64,
    pub cx: u64,
    pub dx: u64,
    pub si: u64,
    pub di: u64,
    pub orig_ax: u64,
    pub ip: u64,
    pub cs: u64,
    pub flags: u64,
    pub sp: u64,
    pub ss: u64,
}

impl SavedRegisters {
    /// Where the user registers may end in a kernel stack: 16 KiB or 32 KiB stacks, with or without FRED's padding.
    pub const ENDS: [u64; 4] = [0x4000, 0x4000 - 16, 0x8000, 0x8000 - 16];

    #[inline(always)]
    pub fn are_from_user_mode(&self) -> bool {
        self.cs as u16 == 0x33 && self.ss as u16 == 0x2b
    }

    #[inline(always)]
    pub fn arguments(&self) -> [u64; REGISTER_ARGUMENTS] {
        [self.di, self.si, self.dx, self.cx, self.r8, self.r9]
    }

    #[inline(always)]
    pub fn result(&self) -> u64 {
        self.ax
    }

    /// Go keeps the running goroutine in a register.
    #[inline(always)]
    pub fn goroutine(&self) -> u64 {
        self.r14
    }

    #[inline(always)]
    pub fn satisfy(&self, condition: u8) -> bool {
        holds(self.flags, condition)
    }
}

/// Evaluates the low four bits of a `jcc` opcode.
#[inline(always)]
pub fn holds(flags: u64, condition: u8) -> bool {
    let flag = |bit: u32| (flags >> bit) & 1;
    let (carry, parity, zero, sign, overflow) = (flag(0), flag(2), flag(6), flag(7), flag(11));
    let less = sign ^ overflow;
    let holding = overflow
        | carry << 1
        | zero << 2
        | (carry | zero) << 3
        | sign << 4
        | parity << 5
        | less << 6
        | (less | zero) << 7;
    (holding >> (condition >> 1 & 7)) & 1 != u64::from(condition & 1)
}
