use gimli::{Register, X86_64};
use nesmik_common::arch::SavedRegisters;

pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
pub const PROGRAM_COUNTER: Register = X86_64::RA;

/// `ax` to `ip` and `r8` to `r15`, as `perf_event_attr.sample_regs_user` numbers them.
pub const SAMPLED_REGISTERS: u64 = 0xff_01ff;

/// The general registers and the program counter, by DWARF number.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers([u64; Self::COUNT]);

impl Registers {
    pub const COUNT: usize = 17;

    /// From the values of [`SAMPLED_REGISTERS`].
    pub fn from_sample(values: [u64; Self::COUNT]) -> Self {
        Self([0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8].map(|index| values[index]))
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        self.0.get(usize::from(register.0)).copied()
    }

    pub fn set(&mut self, register: Register, value: u64) {
        if let Some(slot) = self.0.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0[usize::from(STACK_POINTER.0)]
    }

    pub fn program_counter(&self) -> u64 {
        self.0[usize::from(PROGRAM_COUNTER.0)]
    }
}

impl From<&SavedRegisters> for Registers {
    fn from(saved: &SavedRegisters) -> Self {
        let SavedRegisters { ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15, ip, .. } = *saved;
        Self([ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15, ip])
    }
}
