//! Call-frame information: where each function lies, and how to get from its frame to its caller's.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, Encoding, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, NativeEndian, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
    UnwindTableRow, Value,
};

use crate::arch::{PROGRAM_COUNTER, RETURN_ADDRESS_BYTES, Registers, STACK_POINTER};

type Slice<'a> = EndianSlice<'a, NativeEndian>;

#[derive(Default)]
pub struct FrameInfo {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// By address.
    functions: Vec<(Range<u64>, EhFrameOffset)>,
}

/// The result of unwinding one frame.
pub enum Step {
    /// `interrupted` says that the caller made no call: a signal took it.
    Caller {
        registers: Registers,
        interrupted: bool,
    },
    Outermost,
}

impl FrameInfo {
    /// From the contents and address of `.eh_frame`.
    pub fn new(bytes: Vec<u8>, address: u64) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let section = EhFrame::new(&bytes, NativeEndian);
        let mut functions = Vec::new();
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
            {
                functions.push((fde.initial_address()..fde.end_address(), EhFrameOffset(fde.offset())));
            }
        }
        functions.sort_by_key(|(extent, _)| extent.start);
        Self { bytes, bases, functions }
    }

    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        self.functions.iter().map(|(extent, _)| extent.clone())
    }

    fn entry(&self, address: u64) -> Option<&(Range<u64>, EhFrameOffset)> {
        let before = &self.functions[..self.functions.partition_point(|(extent, _)| extent.start <= address)];
        before.last().filter(|(extent, _)| extent.contains(&address))
    }

    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|(extent, _)| extent.clone())
    }

    fn section(&self) -> EhFrame<Slice<'_>> {
        EhFrame::new(&self.bytes, NativeEndian)
    }

    fn row(&self, address: u64) -> Option<(FrameDescriptionEntry<Slice<'_>>, UnwindTableRow<usize>)> {
        let section = self.section();
        let fde = section.fde_from_offset(&self.bases, self.entry(address)?.1, EhFrame::cie_from_offset).ok()?;
        let row = fde.unwind_info_for_address(&section, &self.bases, &mut UnwindContext::new(), address).ok()?.clone();
        Some((fde, row))
    }

    /// Whether nothing but the return address is on the function's stack at `address`.
    pub fn is_frameless(&self, address: u64) -> Option<bool> {
        let bare = CfaRule::RegisterAndOffset { register: STACK_POINTER, offset: RETURN_ADDRESS_BYTES as i64 };
        self.row(address).map(|(_, row)| *row.cfa() == bare)
    }

    /// Unwinds a frame that is at `address` in this file.
    pub fn step(&self, address: u64, registers: &Registers, read: &impl Fn(u64) -> Option<u64>) -> Option<Step> {
        let (fde, row) = self.row(address)?;
        let evaluate = |expression: UnwindExpression<usize>, initial| {
            self.evaluate(expression, fde.cie().encoding(), initial, registers, read)
        };
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => registers.get(register)?.wrapping_add_signed(offset),
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        if matches!(row.register(PROGRAM_COUNTER), None | Some(RegisterRule::Undefined)) {
            return Some(Step::Outermost);
        }
        let mut caller = *registers;
        caller.set(STACK_POINTER, cfa);
        for register in (0..Registers::COUNT as u16).map(Register) {
            let value = match row.register(register) {
                Some(RegisterRule::Offset(offset)) => read(cfa.wrapping_add_signed(offset))?,
                Some(RegisterRule::ValOffset(offset)) => cfa.wrapping_add_signed(offset),
                Some(RegisterRule::Register(other)) => registers.get(other)?,
                Some(RegisterRule::Expression(expression)) => read(evaluate(expression, Some(cfa))?)?,
                Some(RegisterRule::ValExpression(expression)) => evaluate(expression, Some(cfa))?,
                _ => continue,
            };
            caller.set(register, value);
        }
        Some(Step::Caller { registers: caller, interrupted: fde.is_signal_trampoline() })
    }

    fn evaluate(
        &self,
        expression: UnwindExpression<usize>,
        encoding: Encoding,
        initial: Option<u64>,
        registers: &Registers,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let mut evaluation = expression.get(&self.section()).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(64);
        initial.into_iter().for_each(|value| evaluation.set_initial_value(value));
        let mut result = evaluation.evaluate();
        loop {
            result = match result.ok()? {
                EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(read(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register)?))
                }
                _ => return None,
            };
        }
    }
}
