//! The ways into and out of a function's code.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use nesmik_common::site::{Action, Site};

use super::calls::slot_of_stub;
use super::epilogues::{Epilogues, Way};
use super::placement::{Place, cheapest};
use crate::arch::{self, Flow, Handling, Instruction, Target};
use crate::model::RegionId;
use crate::symbols::{Binary, Part, part_of};

/// The largest generated functions have a few megabytes.
const MAX_FUNCTION_BYTES: u64 = 32 << 20;
/// So many instructions take no time that a probe could show.
const MAX_TRIVIAL: usize = 8;
const MAX_PIECES: usize = 16;
const MAX_TABLE_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct TailJump {
    pub address: u64,
    pub target: Target,
    pub condition: Option<u8>,
}

impl TailJump {
    pub fn site(&self, region: RegionId) -> Site {
        let stepped = if let Target::Direct(_) = self.target { 0 } else { Site::STEPPED };
        Site::new(Action::TailJump, region.0).with_condition(self.condition).with(stepped)
    }
}

#[derive(Clone, Debug)]
pub struct Body {
    /// The main piece, then the cold ones.
    pub pieces: Vec<Range<u64>>,
    /// Runs once at the start of each call and, only if `loops`, again within it.
    pub entry: Place,
    pub loops: bool,
    pub returns: Vec<u64>,
    pub tail_jumps: Vec<TailJump>,
    /// For the single-stepped exits that have them, cheaper places that stand for them.
    pub shortcuts: BTreeMap<u64, Vec<Way>>,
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
        let (mut returns, mut tail_jumps) = (Vec::new(), Vec::new());
        for &Instruction { address, flow, handling, .. } in &code {
            match flow {
                Flow::Return => returns.push(address),
                Flow::Jump { target: Target::Direct(target), .. } if within(&pieces, target) => {
                    landings.insert(target);
                    continue;
                }
                Flow::Jump { target: Target::Computed { tabular: true }, .. } if !table_targets.is_empty() => continue,
                Flow::Jump { target, condition } => {
                    // Go has no frame information, and no computed tail jumps either.
                    let frameless = || binary.frames().is_frameless(address).unwrap_or(!binary.is_go);
                    if matches!(target, Target::Computed { .. }) && !frameless() {
                        continue;
                    }
                    tail_jumps.push(TailJump { address, target, condition });
                }
                _ => continue,
            }
            ensure!(handling != Handling::Unsafe, "the kernel cannot probe its exit at {address:#x}");
        }

        tail_jumps.sort_by_key(|jump| jump.address);
        let may_pass = |instruction: &Instruction| {
            !landings.contains(&instruction.end)
                && match freedom {
                    Freedom::Keeping(arguments) => instruction.clobbers & arguments == 0,
                    Freedom::PastMarker => instruction.is_marker,
                    Freedom::Any => true,
                }
        };
        let main_code = code.iter().copied().take_while(|instruction| pieces[0].contains(&instruction.address));
        let mut entry = cheapest(main_code, may_pass).context("the kernel cannot probe its first instructions")?;
        let mut shortcuts = BTreeMap::new();
        if freedom == Freedom::Any {
            let is_exit = |it: &Instruction| {
                it.flow == Flow::Return || tail_jumps.binary_search_by_key(&it.address, |jump| jump.address).is_ok()
            };
            entry = sole_exit(&code, &landings)
                .filter(|exit| entry.instruction.handling == Handling::Stepped && is_exit(&exit.instruction))
                .unwrap_or(entry);
            let epilogues = Epilogues::new(&code, &table_targets);
            let mut taken: BTreeSet<u64> = tail_jumps.iter().map(|jump| jump.address).collect();
            for (index, exit) in
                code.iter().enumerate().filter(|(_, it)| it.handling == Handling::Stepped && is_exit(it))
            {
                // A probe has one meaning. An entry that also leaves is hard to remove, and a `ret` can do without.
                let is_free = |way: &Way| {
                    let address = way.place.instruction.address;
                    !taken.contains(&address)
                        && (address > entry.instruction.address
                            || address == entry.instruction.address && exit.flow != Flow::Return)
                };
                let is_distinct = |ways: &[Way]| ways.iter().map(|way| way.place.instruction.address).all_unique();
                if let Some(ways) =
                    epilogues.ways_to(index).filter(|ways| ways.iter().all(is_free) && is_distinct(ways))
                {
                    taken.extend(ways.iter().map(|way| way.place.instruction.address));
                    shortcuts.insert(exit.address, ways);
                }
            }
        }
        Ok(Self { pieces, entry, loops: landings.contains(&start), returns, tail_jumps, shortcuts })
    }

    pub fn start(&self) -> u64 {
        self.pieces[0].start
    }
}

/// The end of a function that is a few instructions in a row. One probe there does for its entry and its exit.
fn sole_exit(code: &[Instruction], landings: &BTreeSet<u64>) -> Option<Place> {
    let (last, rest) =
        code.split_at_checked(code.iter().position(|it| it.flow != Flow::Next)?).map(|(rest, last)| (last[0], rest))?;
    let is_plain = |it: &Instruction| it.stack_change == Some(0) && !landings.contains(&it.end);
    (rest.len() <= MAX_TRIVIAL && rest.iter().all(is_plain)).then_some(Place { instruction: last, offset: 0 })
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
