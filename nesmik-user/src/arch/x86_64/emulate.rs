//! Enough of an x86-64 processor to run a library's getters. Any other instruction is an error, never a guess.

use anyhow::{Context, Result, bail};
use iced_x86::{ConditionCode, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use nesmik_common::arch::holds;
use rustc_hash::FxHashMap;

use super::decode::ARGUMENTS;

/// Where the outermost call returns to.
const END: u64 = 8;
const CARRY: u64 = 1;

pub trait Bus {
    fn load(&mut self, address: u64, bytes: usize) -> Result<u128>;
    fn store(&mut self, address: u64, bytes: usize, value: u128) -> Result<()>;
}

/// A call or jump through the address that is stored at a fixed place.
pub struct Slot {
    pub address: u64,
    /// The address of the instruction.
    pub user: u64,
}

#[derive(Default)]
pub struct Cpu {
    general: [u64; 16],
    vector: [u128; 16],
    next: u64,
    flags: u64,
    thread_pointer: u64,
    decoded: FxHashMap<u64, Instruction>,
}

fn mask(bytes: usize) -> u128 {
    u128::MAX >> (128 - 8 * bytes.clamp(1, 16))
}

fn signed(value: u128, bytes: usize) -> i128 {
    let unused = 128 - 8 * bytes.clamp(1, 16);
    (value << unused) as i128 >> unused
}

/// Applies `operation` to each pair of lanes.
fn lanes(a: u128, b: u128, bytes: usize, operation: impl Fn(u128, u128) -> u128) -> u128 {
    (0..128)
        .step_by(8 * bytes)
        .map(|at| (operation(a >> at & mask(bytes), b >> at & mask(bytes)) & mask(bytes)) << at)
        .sum()
}

impl Cpu {
    pub fn calling(
        function: u64,
        arguments: &[u64],
        stack: u64,
        thread_pointer: u64,
        bus: &mut impl Bus,
    ) -> Result<Self> {
        let mut cpu = Self { next: function, thread_pointer, ..Self::default() };
        ARGUMENTS.iter().zip(arguments).for_each(|(register, &value)| cpu.general[register.number()] = value);
        cpu.general[Register::RSP.number()] = stack;
        cpu.push(END, bus).map(|()| cpu)
    }

    pub fn has_returned(&self) -> bool {
        self.next == END
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn result(&self) -> u64 {
        self.general[Register::RAX.number()]
    }

    pub fn arguments<const N: usize>(&self) -> [u64; N] {
        std::array::from_fn(|index| self.general[ARGUMENTS[index].number()])
    }

    pub fn jump(&mut self, address: u64) {
        self.next = address;
    }

    pub fn return_with(&mut self, result: u64, bus: &mut impl Bus) -> Result<()> {
        self.general[Register::RAX.number()] = result;
        self.pop(bus).map(|address| self.next = address)
    }

    fn push(&mut self, value: u64, bus: &mut impl Bus) -> Result<()> {
        let top = &mut self.general[Register::RSP.number()];
        *top = top.wrapping_sub(8);
        bus.store(*top, 8, value.into())
    }

    fn pop(&mut self, bus: &mut impl Bus) -> Result<u64> {
        let top = &mut self.general[Register::RSP.number()];
        Ok(bus.load(std::mem::replace(top, top.wrapping_add(8)), 8)? as u64)
    }

    fn register(&self, register: Register) -> Option<u128> {
        let is_high = (Register::AH..=Register::BH).contains(&register);
        match register {
            _ if register.is_gpr() => Some(
                u128::from(self.general[register.full_register().number()] >> (8 * u8::from(is_high)))
                    & mask(register.size()),
            ),
            _ if register.is_xmm() => self.vector.get(register.number()).copied(),
            Register::FS => Some(self.thread_pointer.into()),
            _ => register.is_segment_register().then_some(0),
        }
    }

    fn set_register(&mut self, register: Register, value: u128) -> Option<()> {
        if register.is_xmm() {
            return self.vector.get_mut(register.number()).map(|slot| *slot = value);
        }
        let slot = &mut self.general[register.is_gpr().then(|| register.full_register().number())?];
        let shift = 8 * u8::from((Register::AH..=Register::BH).contains(&register));
        let changed = if register.size() == 4 { u64::MAX } else { (mask(register.size()) as u64) << shift };
        *slot = *slot & !changed | ((value & mask(register.size())) as u64) << shift;
        Some(())
    }

    fn address(&self, code: &Instruction, operand: u32) -> Result<u64> {
        code.virtual_address(operand, 0, |register, _, _| self.register(register).map(|it| it as u64))
            .context("an unknown address")
    }

    fn size(code: &Instruction, operand: u32) -> usize {
        if code.op_kind(operand) == OpKind::Register {
            code.op_register(operand).size()
        } else {
            code.memory_size().size()
        }
    }

    fn read(&self, code: &Instruction, operand: u32, bus: &mut impl Bus) -> Result<u128> {
        match code.op_kind(operand) {
            OpKind::Register => self.register(code.op_register(operand)).context("an unknown register"),
            OpKind::NearBranch64 => Ok(code.near_branch64().into()),
            _ => code
                .try_immediate(operand)
                .map_or_else(|_| bus.load(self.address(code, operand)?, code.memory_size().size()), |it| Ok(it.into())),
        }
    }

    fn write(&mut self, code: &Instruction, operand: u32, value: u128, bus: &mut impl Bus) -> Result<()> {
        match code.op_kind(operand) {
            OpKind::Register => self.set_register(code.op_register(operand), value).context("an unknown register"),
            _ => bus.store(self.address(code, operand)?, code.memory_size().size(), value),
        }
    }

    /// Sets the flags for a result, and returns it.
    fn flag(&mut self, result: u128, bytes: usize, carry: bool, overflow: bool) -> u128 {
        let (parity, zero, sign) =
            ((result as u8).count_ones().is_multiple_of(2), result & mask(bytes) == 0, signed(result, bytes) < 0);
        self.flags = [(carry, 0), (parity, 2), (zero, 6), (sign, 7), (overflow, 11)]
            .into_iter()
            .map(|(is_set, bit)| u64::from(is_set) << bit)
            .sum();
        result & mask(bytes)
    }

    /// `a` plus or minus `b` and the carry, as `sign` says.
    fn add(&mut self, a: u128, b: u128, sign: i128, carry: u64, bytes: usize) -> u128 {
        let bytes = bytes.min(8);
        let unsigned = (a & mask(bytes)) as i128 + sign * ((b & mask(bytes)) as i128 + i128::from(carry));
        let exact = signed(a, bytes) + sign * (signed(b, bytes) + i128::from(carry));
        self.flag(unsigned as u128, bytes, unsigned as u128 > mask(bytes), exact != signed(exact as u128, bytes))
    }

    /// Carries out one instruction.
    pub fn step(&mut self, bus: &mut impl Bus) -> Result<Option<Slot>> {
        let code = match self.decoded.get(&self.next) {
            Some(&code) => code,
            None => {
                let bytes = bus.load(self.next, 16)?.to_le_bytes();
                *self
                    .decoded
                    .entry(self.next)
                    .or_insert(Decoder::with_ip(64, &bytes, self.next, DecoderOptions::NONE).decode())
            }
        };
        self.next = code.next_ip();
        self.execute(&code, bus).with_context(|| format!("{:?} at {:#x}", code.mnemonic(), code.ip()))?;
        let is_slot = matches!(code.mnemonic(), Mnemonic::Call | Mnemonic::Jmp) && code.is_ip_rel_memory_operand();
        Ok(is_slot.then(|| Slot { address: code.ip_rel_memory_address(), user: code.ip() }))
    }

    fn execute(&mut self, code: &Instruction, bus: &mut impl Bus) -> Result<()> {
        use Mnemonic::*;
        let (rax, rdx) = (Register::RAX.number(), Register::RDX.number());
        let condition = code.condition_code();
        let is_met = || holds(self.flags, (condition as u8).wrapping_sub(1));
        match code.mnemonic() {
            Nop | Endbr64 | Pause | Mfence | Lfence | Sfence | Vzeroupper | Prefetcht0 | Prefetchw => {}
            Push => self.push(self.read(code, 0, bus)? as u64, bus)?,
            Pop => {
                let value = self.pop(bus)?;
                self.write(code, 0, value.into(), bus)?;
            }
            Leave => {
                self.general[Register::RSP.number()] = self.general[Register::RBP.number()];
                self.general[Register::RBP.number()] = self.pop(bus)?;
            }
            Call => {
                self.next = self.read(code, 0, bus)? as u64;
                self.push(code.next_ip(), bus)?;
            }
            Jmp => self.next = self.read(code, 0, bus)? as u64,
            Ret => self.next = self.pop(bus)?,
            _ if code.is_jcc_short_or_near() => self.next = if is_met() { code.near_branch64() } else { self.next },
            // What is left with a condition sets a byte or moves.
            _ if condition != ConditionCode::None && code.op0_kind() != OpKind::NearBranch64 => {
                let value = if code.op_count() == 1 { is_met().into() } else { self.read(code, is_met().into(), bus)? };
                self.write(code, 0, value, bus)?;
            }
            Cdqe => self.general[rax] = self.general[rax] as i32 as u64,
            Cwde => self.general[rax] = u64::from(self.general[rax] as i16 as u32),
            Cdq => self.general[rdx] = u64::from((self.general[rax] as i32 >> 31) as u32),
            Cqo => self.general[rdx] = (self.general[rax] as i64 >> 63) as u64,
            Lea => self.write(code, 0, self.address(code, 1)?.into(), bus)?,
            Stosb | Stosd | Stosq | Movsb | Movsd | Movsq if code.is_string_instruction() => self.repeat(code, bus)?,
            Mov | Movzx | Movaps | Movups | Movapd | Movupd | Movdqa | Movdqu => {
                self.write(code, 0, self.read(code, 1, bus)?, bus)?
            }
            Movd => self.write(code, 0, self.read(code, 1, bus)? & mask(4), bus)?,
            Movq => self.write(code, 0, self.read(code, 1, bus)? & mask(8), bus)?,
            Movsx | Movsxd => {
                self.write(code, 0, signed(self.read(code, 1, bus)?, Self::size(code, 1)) as u128, bus)?
            }
            Mul | Imul | Div | Idiv if code.op_count() == 1 => self.multiply_or_divide(code, bus)?,
            _ => self.compute(code, bus)?,
        }
        Ok(())
    }

    /// The instructions that combine their first operand with the others.
    fn compute(&mut self, code: &Instruction, bus: &mut impl Bus) -> Result<()> {
        use Mnemonic::*;
        let mut operands = [0; 3];
        for (operand, value) in (0..code.op_count()).zip(&mut operands) {
            *value = self.read(code, operand, bus)?;
        }
        let ([a, b, c], bytes, carry) = (operands, Self::size(code, 0).clamp(1, 16), self.flags & CARRY);
        let shift = b as u32 & if bytes == 8 { 63 } else { 31 };
        let result = match code.mnemonic() {
            Add => self.add(a, b, 1, 0, bytes),
            Adc => self.add(a, b, 1, carry, bytes),
            Sub | Cmp => self.add(a, b, -1, 0, bytes),
            Sbb => self.add(a, b, -1, carry, bytes),
            Neg => self.add(0, a, -1, 0, bytes),
            Inc | Dec => {
                let result = self.add(a, 1, if code.mnemonic() == Inc { 1 } else { -1 }, 0, bytes);
                self.flags = self.flags & !CARRY | carry;
                result
            }
            And | Test => self.flag(a & b, bytes, false, false),
            Or => self.flag(a | b, bytes, false, false),
            Xor => self.flag(a ^ b, bytes, false, false),
            Not => !a,
            Shl | Shr | Sar | Rol | Ror if shift == 0 => a,
            Shl => self.flag(a << shift, bytes, (a << shift) & !mask(bytes) & mask(bytes) << 1 != 0, false),
            Shr => self.flag(a >> shift, bytes, a >> (shift - 1) & 1 != 0, false),
            Sar => self.flag((signed(a, bytes) >> shift) as u128, bytes, a >> (shift - 1) & 1 != 0, false),
            Rol if bytes >= 4 => a << shift | a >> (8 * bytes as u32 - shift),
            Ror if bytes >= 4 => a >> shift | a << (8 * bytes as u32 - shift),
            Imul => {
                let (x, y) = if code.op_count() == 3 { (b, c) } else { (a, b) };
                let product = signed(x, bytes).wrapping_mul(signed(y, bytes));
                let overflow = product != signed(product as u128, bytes);
                self.flag(product as u128, bytes, overflow, overflow)
            }
            Bt | Bts | Btr if code.op0_kind() == OpKind::Register || code.op1_kind() != OpKind::Register => {
                self.flags = self.flags & !CARRY | (a >> shift) as u64 & 1;
                if code.mnemonic() == Bts { a | 1 << shift } else { a & !(1 << shift) }
            }
            Xchg => self.write(code, 1, a, bus).map(|()| b)?,
            Xadd => self.write(code, 1, a, bus).map(|()| self.add(a, b, 1, 0, bytes))?,
            Cmpxchg => {
                let expected = self.result().into();
                let is_equal = self.add(expected, a, -1, 0, bytes) == 0;
                if !is_equal {
                    self.general[Register::RAX.number()] = a as u64;
                }
                if is_equal { b } else { a }
            }
            Pxor | Xorps | Xorpd => a ^ b,
            Por => a | b,
            Pand => a & b,
            Paddd => lanes(a, b, 4, |x, y| x + y),
            Paddq => lanes(a, b, 8, |x, y| x + y),
            Psubd => lanes(a, b, 4, u128::wrapping_sub),
            Pcmpeqd => lanes(a, b, 4, |x, y| if x == y { u128::MAX } else { 0 }),
            Pshufd => (0..4).map(|lane| (b >> (32 * (c >> (2 * lane) & 3)) & mask(4)) << (32 * lane)).sum(),
            Punpckldq => a & mask(4) | (b & mask(4)) << 32 | (a >> 32 & mask(4)) << 64 | (b >> 32 & mask(4)) << 96,
            Movhps if code.op0_kind() != OpKind::Register => b >> 64,
            Punpcklqdq | Movlhps | Movhps => a & mask(8) | b << 64,
            _ => bail!("it is not emulated"),
        };
        if matches!(code.mnemonic(), Cmp | Test | Bt) { Ok(()) } else { self.write(code, 0, result, bus) }
    }

    fn multiply_or_divide(&mut self, code: &Instruction, bus: &mut impl Bus) -> Result<()> {
        let (bytes, operand) = (Self::size(code, 0), self.read(code, 0, bus)?);
        let [low, high] =
            [Register::RAX, Register::RDX].map(|register| u128::from(self.general[register.number()]) & mask(bytes));
        let (wide, halves) = (high << (8 * bytes) | low, |product: u128| (product, product >> (8 * bytes)));
        let (low, high) = match code.mnemonic() {
            _ if bytes < 4 => None,
            Mnemonic::Mul => Some(halves(low * operand)),
            Mnemonic::Imul => Some(halves((signed(low, bytes) * signed(operand, bytes)) as u128)),
            Mnemonic::Div => wide.checked_div(operand).zip(wide.checked_rem(operand)),
            _ => {
                let (wide, operand) = (signed(wide, 2 * bytes), signed(operand, bytes));
                wide.checked_div(operand).map(|quotient| (quotient as u128, (wide % operand) as u128))
            }
        }
        .context("it is not emulated, or divides by zero")?;
        self.flag(low, bytes, high & mask(bytes) != 0, high & mask(bytes) != 0);
        self.general[Register::RAX.number()] = (low & mask(bytes)) as u64;
        self.general[Register::RDX.number()] = (high & mask(bytes)) as u64;
        Ok(())
    }

    /// One round of a string instruction, which comes again while it has more.
    fn repeat(&mut self, code: &Instruction, bus: &mut impl Bus) -> Result<()> {
        if code.has_rep_prefix() {
            let Some(left) = self.general[Register::RCX.number()].checked_sub(1) else { return Ok(()) };
            (self.general[Register::RCX.number()], self.next) = (left, code.ip());
        }
        self.write(code, 0, self.read(code, 1, bus)?, bus)?;
        for register in
            [Register::RDI].into_iter().chain((code.op1_kind() != OpKind::Register).then_some(Register::RSI))
        {
            self.general[register.number()] =
                self.general[register.number()].wrapping_add(code.memory_size().size() as u64);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// 64 KiB, repeated over the address space.
    struct Ram(Vec<u8>);

    impl Bus for Ram {
        fn load(&mut self, address: u64, bytes: usize) -> Result<u128> {
            Ok((0..bytes.min(16))
                .map(|at| u128::from(self.0[(address as u16).wrapping_add(at as u16) as usize]) << (8 * at))
                .sum())
        }

        fn store(&mut self, address: u64, bytes: usize, value: u128) -> Result<()> {
            (0..bytes.min(16))
                .for_each(|at| self.0[(address as u16).wrapping_add(at as u16) as usize] = (value >> (8 * at)) as u8);
            Ok(())
        }
    }

    fn run(code: &[u8], arguments: &[u64]) -> Option<u64> {
        let mut ram = Ram(vec![0; 1 << 16]);
        ram.0[0x100..][..code.len()].copy_from_slice(code);
        let mut cpu = Cpu::calling(0x100, arguments, 0x8000, 0, &mut ram).ok()?;
        (0..100)
            .find_map(|_| cpu.step(&mut ram).map_or(Some(None), |_| cpu.has_returned().then(|| Some(cpu.result()))))?
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn arithmetic_is_the_processors(a: u64, b in 1..u64::MAX) {
            let (x, y) = (a as i32, b as i32);
            // cmp edi, esi; mov eax, esi; cmovl eax, edi
            prop_assert_eq!(run(&[0x39, 0xf7, 0x89, 0xf0, 0x0f, 0x4c, 0xc7, 0xc3], &[a, b]), Some(u64::from(x.min(y) as u32)));
            // cmp rdi, rsi; sbb rax, rax
            prop_assert_eq!(run(&[0x48, 0x39, 0xf7, 0x48, 0x19, 0xc0, 0xc3], &[a, b]), Some(0u64.wrapping_sub((a < b).into())));
            // mov rax, rdi; cqo; idiv rsi
            prop_assert_eq!(run(&[0x48, 0x89, 0xf8, 0x48, 0x99, 0x48, 0xf7, 0xfe, 0xc3], &[a, b]), Some((a as i64 / b as i64) as u64));
            // mov eax, edi; sar eax, 3; movzx eax, ah
            prop_assert_eq!(run(&[0x89, 0xf8, 0xc1, 0xf8, 0x03, 0x0f, 0xb6, 0xc4, 0xc3], &[a, b]), Some(u64::from((x >> 11) as u8)));
        }

        #[test]
        fn no_code_makes_it_panic(code in prop::collection::vec(any::<u8>(), 2000), arguments: [u64; 4]) {
            let returned = code.windows(15).filter_map(|code| run(&[code, &[0xc3]].concat(), &arguments)).count();
            prop_assert!(returned > 0);
        }
    }
}
