//! The ways into and out of a function's code.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use nesmik_common::site::{Action, Site};

use super::calls::slot_of_stub;
use super::placement::{Place, cheapest};
use super::tails::{Tails, Way};
use crate::arch::{self, Flow, Handling, Instruction, Target};
use crate::model::RegionId;
use crate::symbols::{Binary, Part, part_of};

/// The largest generated functions have a few megabytes.
const MAX_FUNCTION_BYTES: u64 = 32 << 20;
const MAX_PIECES: usize = 16;
const MAX_TABLE_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct TailJump {
    pub address: u64,
    pub target: u64,
    pub condition: Option<u8>,
}

impl TailJump {
    pub fn site(&self, region: RegionId) -> Site {
        Site::new(Action::TailJump, region.0).with_condition(self.condition)
    }
}

#[derive(Clone, Debug)]
pub struct Body {
    /// The main piece, then the cold ones.
    pub pieces: Vec<Range<u64>>,
    /// Runs once at the start of each call and, only if `loops`, again within it.
    pub entry: Place,
    pub loops: bool,
    /// The direct jumps into other functions.
    pub tail_jumps: Vec<TailJump>,
    /// Where all other exits are seen. They are the exits themselves, unless the freedom is [`Freedom::Any`].
    pub ways: Vec<Way>,
    /// The code in which a call may have been seen to end.
    pub tails: Vec<Range<u64>>,
}

/// How far the entry probe may move.
#[derive(Clone, Copy, PartialEq)]
pub enum Freedom {
    /// While it leaves these argument registers intact: bit 0 for the first.
    Keeping(u8),
    /// As far as it likes, and the probes of its exits may move too.
    Any,
    /// Other functions may jump into this one, anywhere after its branch marker.
    PastMarker,
}

pub fn instructions(binary: &Binary, extent: &Range<u64>) -> Result<Vec<Instruction>> {
    ensure!(binary.is_code(extent.start), "it lies outside the file's code");
    ensure!(extent.end.saturating_sub(extent.start) <= MAX_FUNCTION_BYTES, "it is larger than 32 MiB");
    let code: Option<Vec<_>> = arch::decode(&binary.bytes(extent.clone()), extent.start).collect();
    code.filter(|code| code.last().is_some_and(|last| last.end == extent.end)).context("its code cannot be decoded")
}

impl Body {
    pub fn analyse(binary: &Binary, start: u64, freedom: Freedom) -> Result<Self> {
        let main =
            binary.function_around(start).filter(|extent| extent.start == start).context("its size is unknown")?;
        let mut code = instructions(binary, &main)?;
        let mut pieces = vec![main];
        let within = |pieces: &[Range<u64>], address| pieces.iter().any(|piece| piece.contains(&address));

        let mut next = 0;
        while let Some(&Instruction { address, flow, .. }) = code.get(next) {
            next += 1;
            if let Flow::Jump { target: Target::Direct(target), .. } = flow
                && !within(&pieces, target)
                && let Some((piece, more)) = cold_piece(binary, &pieces[0], address, target)
            {
                ensure!(pieces.len() < MAX_PIECES, "its code is scattered over too many pieces");
                pieces.push(piece);
                code.extend(more);
            }
        }

        let table_targets = table_targets(binary, &code, |address| within(&pieces, address));
        let mut landings = table_targets.clone();
        let (mut ways, mut tail_jumps) = (Vec::new(), Vec::new());
        for &instruction @ Instruction { address, flow, handling, .. } in &code {
            match flow {
                Flow::Return => ways.push(Way::at_exit(instruction)),
                Flow::Jump { target: Target::Direct(target), .. } if within(&pieces, target) => {
                    landings.insert(target);
                    continue;
                }
                Flow::Jump { target: Target::Computed { tabular: true }, .. } if !table_targets.is_empty() => continue,
                Flow::Jump { target: Target::Direct(target), condition } => {
                    tail_jumps.push(TailJump { address, target, condition })
                }
                Flow::Jump { target, .. } => {
                    // Go has no frame information, and no computed tail jumps either.
                    let frameless = || binary.frames().is_frameless(address).unwrap_or(!binary.is_go);
                    if matches!(target, Target::Computed { .. }) && !frameless() {
                        continue;
                    }
                    ways.push(Way::at_exit(instruction));
                }
                _ => continue,
            }
            ensure!(handling != Handling::Unsafe, "the kernel cannot probe its exit at {address:#x}");
        }

        let may_pass = |instruction: &Instruction| {
            !landings.contains(&instruction.end)
                && match freedom {
                    Freedom::Keeping(arguments) => instruction.clobbers & arguments == 0,
                    Freedom::PastMarker => instruction.is_marker,
                    Freedom::Any => true,
                }
        };
        let main_code = code.iter().copied().take_while(|instruction| pieces[0].contains(&instruction.address));
        let entry = cheapest(main_code, may_pass).context("the kernel cannot probe its first instructions")?;
        code.sort_by_key(|instruction| instruction.address);
        let tails = (freedom == Freedom::Any).then(|| Tails::of(&code, &ways, &table_targets)).flatten();
        let taken = tail_jumps.iter().map(|jump| jump.address).collect();
        let (ways, tails) =
            tails.map_or((ways, Vec::new()), |it| (it.ways(entry.instruction.address, taken), it.stretches()));
        Ok(Self { pieces, entry, loops: landings.contains(&start), tail_jumps, ways, tails })
    }

    pub fn start(&self) -> u64 {
        self.pieces[0].start
    }
}

/// The code at `target`, if the jump at `from` stays within its source function.
fn cold_piece(binary: &Binary, main: &Range<u64>, from: u64, target: u64) -> Option<(Range<u64>, Vec<Instruction>)> {
    let name = binary.symbols_around(target).next().map(|symbol| binary.name(symbol));
    if name.is_some_and(|name| part_of(name) != Part::Cold) || slot_of_stub(binary, Target::Direct(target)).is_some() {
        return None;
    }
    let piece = binary.function_around(target)?;
    let code = instructions(binary, &piece).ok()?;
    let jumps_back = |it: &Instruction| matches!(it.flow, Flow::Jump { target: Target::Direct(to), .. } if main.contains(&to) && to != main.start);
    // In a stripped file: no tail jump leaves a frame behind, or is followed by a jump into the middle of its function.
    let is_cold = name.is_some() || binary.frames().is_frameless(from) == Some(false) || code.iter().any(jumps_back);
    is_cold.then_some((piece, code))
}

/// Where the function's computed jumps may lead within it. May hold too much, but never too little.
fn table_targets(binary: &Binary, code: &[Instruction], is_inside: impl Fn(u64) -> bool) -> BTreeSet<u64> {
    let mut targets = BTreeSet::new();
    if !code.iter().any(|it| matches!(it.flow, Flow::Jump { target: Target::Computed { .. }, .. })) {
        return targets;
    }
    let start = code[0].address;
    for reference in code.iter().filter_map(|instruction| instruction.reference).collect::<BTreeSet<_>>() {
        if is_inside(reference) {
            // A label's address, unless the function is passing itself on.
            targets.extend((reference != start).then_some(reference));
        } else {
            let bytes = binary.bytes(reference..reference.saturating_add(MAX_TABLE_BYTES));
            // A case may lie in a cold piece that no direct jump reveals.
            for reading in arch::jump_table(&bytes, reference) {
                targets.extend(reading.take_while(|&it| binary.is_code(it)).filter(|&it| is_inside(it) && it != start));
            }
        }
    }
    targets
}
