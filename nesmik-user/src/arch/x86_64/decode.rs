//! x86-64 code, and what `arch/x86/kernel/uprobes.c` makes of it.

use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, FlowControl, InstructionInfoFactory, InstructionInfoOptions, Mnemonic,
    OpAccess, OpKind, Register,
};

use crate::arch::{Flow, Handling, Instruction, Target};

pub(super) const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
/// How many instructions before a computed jump may take part in a table look-up.
const LOOKUP_REACH: u32 = 4;

/// Decodes straight through `bytes`. What is no instruction comes as `None`, and ends the list.
pub fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Option<Instruction>> {
    let mut factory = InstructionInfoFactory::new();
    let mut since_lookup = u32::MAX;
    let mut valid = true;
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().map_while(move |raw| {
        if !std::mem::replace(&mut valid, !raw.is_invalid()) {
            return None;
        }
        since_lookup = if looks_up(&raw) { 0 } else { since_lookup.saturating_add(1) };
        let written = factory.info_options(&raw, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers().iter();
        let written = written.filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead));
        let (mut clobbers, mut moves_stack) = (0, false);
        for register in written.map(|used| used.register().full_register()) {
            clobbers |= ARGUMENTS.iter().position(|&it| it == register).map_or(0, |index| 1 << index);
            moves_stack |= register == Register::RSP;
        }
        Some(valid.then(|| Instruction {
            address: raw.ip(),
            end: raw.next_ip(),
            flow: flow(&raw, since_lookup <= LOOKUP_REACH),
            handling: handling(&raw),
            stack_change: if moves_stack { stack_change(&raw) } else { Some(0) },
            clobbers,
            reference: reference(&raw),
            is_marker: raw.code() == Code::Endbr64,
            is_nop: raw.mnemonic() == Mnemonic::Nop,
        }))
    })
}

/// The target and return address of each call in `bytes`. Much quicker than [`decode`].
pub fn calls(bytes: &[u8], address: u64) -> impl Iterator<Item = (Target, u64)> {
    let instructions = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter();
    instructions
        .take_while(|raw| !raw.is_invalid())
        .filter(|raw| matches!(raw.code(), Code::Call_rel32_64 | Code::Call_rm64))
        .map(|raw| (target(&raw, false), raw.next_ip()))
}

/// Passes on each address that some of `bytes` could name by its distance, wherever instructions begin, with the end of
/// those bytes.
pub fn distances(bytes: &[u8], address: u64, mut take: impl FnMut(u64, u64)) {
    let padded = [&[0], bytes, &[0; 4]].concat();
    for (&[before, byte, a, b, c, d], next) in padded.array_windows().zip(address + 1..) {
        // A call, a jump or a branch, or an operand that counts from the instruction's end.
        if matches!([before, byte], [_, 0xe8 | 0xe9] | [0x0f, 0x80..=0x8f]) || byte & 0xc7 == 0x05 {
            take((next + 4).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()), next + 4);
        } else if let 0x70..=0x7f | 0xe0..=0xe3 | 0xeb = byte {
            take((next + 1).wrapping_add_signed(a.cast_signed().into()), next + 1);
        }
    }
}

/// The readings of `bytes`, found at `address`, as a jump table: with relative and with absolute entries.
pub fn jump_table(bytes: &[u8], address: u64) -> [Box<dyn Iterator<Item = u64> + '_>; 2] {
    let relative =
        bytes.as_chunks().0.iter().map(move |&it| address.wrapping_add_signed(i32::from_le_bytes(it).into()));
    [Box::new(relative), Box::new(bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)))]
}

fn looks_up(raw: &iced_x86::Instruction) -> bool {
    raw.memory_index() != Register::None && matches!(raw.memory_index_scale(), 4 | 8)
}

fn target(raw: &iced_x86::Instruction, tabular: bool) -> Target {
    match raw.op0_kind() {
        OpKind::NearBranch64 => Target::Direct(raw.near_branch_target()),
        OpKind::Memory if raw.is_ip_rel_memory_operand() => Target::Slot(raw.ip_rel_memory_address()),
        // `notrack` is spelt as a segment prefix, and compilers use it for `switch` alone.
        _ => Target::Computed { tabular: tabular || raw.segment_prefix() == Register::DS },
    }
}

fn flow(raw: &iced_x86::Instruction, tabular: bool) -> Flow {
    let target = target(raw, tabular);
    match raw.flow_control() {
        _ if raw.is_call_near() || raw.is_call_near_indirect() => Flow::Call(target),
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Flow::Jump { target, condition: None },
        // Iced numbers the conditions as the processor does, from 1. `loop` and `jrcxz` have none of them.
        FlowControl::ConditionalBranch => {
            Flow::Jump { target, condition: Some((raw.condition_code() as u8).saturating_sub(1)) }
        }
        FlowControl::Return => Flow::Return,
        FlowControl::Next if !raw.is_string_instruction() && raw.mnemonic() != Mnemonic::Hlt => Flow::Next,
        _ => Flow::Wait,
    }
}

fn handling(raw: &iced_x86::Instruction) -> Handling {
    let bad_prefix = raw.has_lock_prefix() || !matches!(raw.segment_prefix(), Register::None | Register::FS);
    // Kernels read a vector instruction's opcode as a legacy one, and so take `vzeroupper` for a jump.
    if bad_prefix || raw.encoding() != EncodingKind::Legacy {
        return Handling::Unsafe;
    }
    if raw.is_jcc_short_or_near() || raw.is_jmp_short_or_near() || raw.is_call_near() {
        return Handling::Emulated;
    }
    match raw.mnemonic() {
        Mnemonic::Push if raw.code() == Code::Push_r64 && raw.op0_register() != Register::RSP => Handling::Emulated,
        // Newer kernels patch a probed nop of 5 or 10 bytes into a call, which some let overwrite the red zone.
        Mnemonic::Nop if matches!(raw.len(), 5 | 10) => Handling::Unsafe,
        Mnemonic::Nop => Handling::Emulated,
        Mnemonic::Call | Mnemonic::Jmp | Mnemonic::Ret => Handling::Stepped,
        // These see the trap flag, or put off the trap.
        Mnemonic::Pushfq | Mnemonic::Popfq => Handling::Unsafe,
        Mnemonic::Mov if raw.op0_register().is_segment_register() => Handling::Unsafe,
        _ if flow(raw, false) == Flow::Next && !raw.is_privileged() => Handling::Stepped,
        _ => Handling::Unsafe,
    }
}

fn stack_change(raw: &iced_x86::Instruction) -> Option<i32> {
    match raw.code() {
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 => Some(raw.immediate(1) as i32),
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => (raw.immediate(1) as i32).checked_neg(),
        Code::Pop_r64 if raw.op0_register() == Register::RSP => None,
        _ => matches!(raw.mnemonic(), Mnemonic::Push | Mnemonic::Pop).then(|| raw.stack_pointer_increment()),
    }
}

fn reference(raw: &iced_x86::Instruction) -> Option<u64> {
    if raw.is_ip_rel_memory_operand() {
        (raw.mnemonic() == Mnemonic::Lea).then(|| raw.ip_rel_memory_address())
    } else if matches!(raw.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32) {
        Some(raw.immediate(1))
    } else {
        (looks_up(raw) && raw.memory_base() == Register::None).then(|| raw.memory_displacement64())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use nesmik_common::arch::SavedRegisters;
    use proptest::prelude::*;

    use super::*;

    fn one(bytes: &[u8]) -> Instruction {
        decode(bytes, 0x1000).next().flatten().unwrap()
    }

    #[test]
    fn instructions_that_kernels_mishandle_are_never_probed() {
        let vzeroupper = [0xc5, 0xf8, 0x77];
        let cs_nop = [0x2e, 0x0f, 0x1f, 0x00];
        let nop5 = [0x0f, 0x1f, 0x44, 0x00, 0x00];
        let lock_inc = [0xf0, 0xff, 0x07];
        for bytes in [&vzeroupper[..], &cs_nop, &nop5, &lock_inc, &[0x0f, 0x05], &[0xcc], &[0xf3, 0xa4], &[0x9c]] {
            assert_eq!(one(bytes).handling, Handling::Unsafe, "{bytes:x?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_target_or_computed_address_escapes_the_search(bytes in prop::collection::vec(any::<u8>(), 0..256)) {
            let mut found = BTreeSet::new();
            distances(&bytes, 0x1000, |target, end| _ = found.insert((target, end)));
            for start in 0..bytes.len() {
                let raw = Decoder::with_ip(64, &bytes[start..], 0x1000 + start as u64, DecoderOptions::NONE).decode();
                let is_branch = raw.op0_kind() == OpKind::NearBranch64 && raw.mnemonic() != Mnemonic::Xbegin;
                let computed = reference(&raw).filter(|_| raw.memory_base() == Register::RIP && raw.mnemonic() == Mnemonic::Lea);
                for target in is_branch.then(|| raw.near_branch_target()).into_iter().chain(computed) {
                    prop_assert!(found.contains(&(target, raw.next_ip())), "{:x?}", &bytes[start..][..raw.len()]);
                }
            }
        }
    }

    #[test]
    fn conditions_mean_what_the_processor_means() {
        let mut registers: SavedRegisters = bytemuck::Zeroable::zeroed();
        // The flags after comparing 1 with 2: carry, parity and sign.
        registers.flags = 0x85;
        let taken = |opcode| match one(&[opcode, 0]).flow {
            Flow::Jump { condition: Some(condition), .. } => registers.satisfy(condition),
            flow => panic!("{flow:?}"),
        };
        let (jno, jb, jne, jbe, js, jp, jl, jle) = (0x71, 0x72, 0x75, 0x76, 0x78, 0x7a, 0x7c, 0x7e);
        assert_eq!(
            (0x70..0x80).filter(|&opcode| taken(opcode)).collect::<Vec<_>>(),
            [jno, jb, jne, jbe, js, jp, jl, jle]
        );
    }
}
