//! Moves the probes of exits back, to emulated instructions after which the call is as good as over.
//!
//! An instruction is in a *tail* if every path from it reaches a `ret` or a computed jump within a few instructions,
//! with no call and no loop on the way. Each way into a tail needs one probe.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use itertools::Itertools;
use nesmik_common::site::{Action, Site};

use super::placement::{MAX_INSTRUCTIONS, Place};
use crate::arch::{self, Flow, Handling, Instruction, Target};
use crate::model::RegionId;

/// So many branches may be probed in place of one single-stepped exit. Each costs a hit whichever way it goes.
const MAX_BRANCHES: usize = 4;

/// A place from which an exit is certain to follow: at once, or under a condition of its jump.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub place: Place,
    pub condition: Option<u8>,
    /// Whether that exit may be a jump into another function.
    pub may_jump: bool,
}

impl Way {
    pub fn at_exit(instruction: Instruction) -> Self {
        Self { place: Place { instruction, offset: 0 }, condition: None, may_jump: instruction.flow != Flow::Return }
    }

    pub fn address(&self) -> u64 {
        self.place.instruction.address
    }

    pub fn site(&self, region: RegionId) -> Site {
        let action = if self.may_jump { Action::TailJump } else { Action::Return };
        self.place.site(action, region.0).with_condition(self.condition)
    }

    /// Whether it can cost a call more than one emulated hit.
    pub fn is_dear(&self) -> bool {
        self.condition.is_some() || self.place.instruction.handling != Handling::Emulated
    }
}

/// What is left of a call, from an instruction in a tail on.
#[derive(Clone, Copy, Default)]
struct Rest {
    instructions: usize,
    /// What it adds to the stack pointer.
    offset: i32,
    may_jump: bool,
}

/// From one instruction to the next that runs.
#[derive(Clone, Copy)]
struct Edge {
    from: usize,
    to: usize,
    condition: Option<u8>,
}

pub struct Tails<'a> {
    code: &'a [Instruction],
    /// In the order of `from`.
    edges: Vec<Edge>,
    rests: Vec<Option<Rest>>,
    /// Whether each instruction may run many times in a call.
    looping: Vec<bool>,
    /// What is reached in a way that no edge shows: by the unwinder, or through a table.
    entrances: Vec<usize>,
}

impl<'a> Tails<'a> {
    /// `code` is in the order of its addresses. `None` if a jump leads into the middle of an instruction.
    pub fn of(code: &'a [Instruction], exits: &[Way], table_targets: &BTreeSet<u64>) -> Option<Self> {
        let index_of = |address| code.binary_search_by_key(&address, |it| it.address);
        let (mut edges, mut is_reached) = (Vec::new(), vec![false; code.len()]);
        for (from, instruction) in code.iter().enumerate() {
            if let Flow::Jump { target: Target::Direct(target), condition } = instruction.flow {
                match index_of(target) {
                    Ok(to) => edges.push(Edge { from, to, condition }),
                    Err(next) if next > 0 && target < code[next - 1].end => return None,
                    Err(_) => {}
                }
            }
            let condition = match instruction.flow {
                Flow::Return | Flow::Jump { condition: None, .. } => continue,
                Flow::Jump { condition, .. } => condition.map(arch::opposite),
                _ => None,
            };
            let is_followed = code.get(from + 1).is_some_and(|next| next.address == instruction.end);
            edges.extend(is_followed.then_some(Edge { from, to: from + 1, condition }));
        }
        let in_tables = table_targets.iter().filter_map(|&target| index_of(target).ok()).collect_vec();
        let jumped_to = edges.iter().filter(|edge| code[edge.from].flow != Flow::Next).map(|edge| edge.to);
        jumped_to.chain(in_tables.iter().copied()).for_each(|index| is_reached[index] = true);
        // Padding between blocks never runs.
        edges.retain(|edge| {
            let runs = is_reached[edge.from] || !code[edge.from].is_nop;
            is_reached[edge.to] |= runs;
            runs
        });
        let unreached = (0..code.len()).filter(|&index| !is_reached[index] && !code[index].is_nop);
        let entrances = unreached.chain(in_tables).collect();

        let reversed = edges.iter().map(|edge| (edge.to, edge.from)).sorted_unstable().collect_vec();
        let last_first = before_any_cycle(code.len(), &reversed);
        let first_first = before_any_cycle(code.len(), &edges.iter().map(|edge| (edge.from, edge.to)).collect_vec());
        let mut looping = vec![true; code.len()];
        last_first.iter().chain(&first_first).for_each(|&index| looping[index] = !table_targets.is_empty());

        let mut tails = Self { code, edges, rests: vec![None; code.len()], looping, entrances };
        for exit in exits {
            tails.rests[index_of(exit.address()).ok()?] = Some(Rest { may_jump: exit.may_jump, ..Rest::default() });
        }
        last_first.into_iter().for_each(|index| tails.rests[index] = tails.rests[index].or_else(|| tails.rest(index)));
        Some(tails)
    }

    /// That of the instructions after it must be known.
    fn rest(&self, index: usize) -> Option<Rest> {
        let instruction = &self.code[index];
        let edges = self.edges[self.edges.partition_point(|edge| edge.from < index)..].iter();
        let mut after = edges.take_while(|edge| edge.from == index).map(|edge| self.rests[edge.to]);
        let one = after.next()??;
        let other = match instruction.flow {
            Flow::Next | Flow::Jump { condition: None, .. } => one,
            Flow::Jump { .. } => after.next()?.filter(|other| other.offset == one.offset)?,
            _ => return None,
        };
        let rest = Rest {
            instructions: one.instructions.max(other.instructions) + 1,
            offset: one.offset.checked_add(instruction.stack_change?)?,
            may_jump: one.may_jump || other.may_jump,
        };
        (rest.instructions < MAX_INSTRUCTIONS && rest.offset.unsigned_abs() < Site::MAX_OFFSET as u32).then_some(rest)
    }

    fn way(&self, index: usize, Rest { offset, may_jump, .. }: Rest, condition: Option<u8>) -> Way {
        Way { place: Place { instruction: self.code[index], offset }, condition, may_jump }
    }

    /// The first emulated instruction from one in a tail on, or else its exit.
    fn onward(&self, index: usize) -> Option<Way> {
        let is_end =
            |(index, rest): &(usize, Rest)| self.code[*index].handling == Handling::Emulated || rest.instructions == 0;
        let (index, rest) = (index..self.code.len()).map_while(|it| Some((it, self.rests[it]?))).find(is_end)?;
        Some(self.way(index, rest, None))
    }

    /// The instruction before a tail, if it is cheap.
    fn before(&self, Edge { from, to, condition }: Edge) -> Option<Way> {
        let (instruction, rest) = (&self.code[from], self.rests[to]?);
        let offset = rest.offset.checked_add(instruction.stack_change?)?;
        let is_plain = matches!(instruction.flow, Flow::Next | Flow::Jump { .. }) && !self.looping[from];
        (is_plain && instruction.handling == Handling::Emulated && offset.unsigned_abs() < Site::MAX_OFFSET as u32)
            .then(|| self.way(from, Rest { offset, ..rest }, condition))
    }

    /// Together they see every exit of a call whose entry is probed at this address. Those in `taken` have other probes.
    pub fn ways(&self, entry: u64, mut taken: BTreeSet<u64>) -> Vec<Way> {
        let index = self.code.partition_point(|it| it.address < entry);
        if let Some(&Some(rest)) = self.rests.get(index) {
            return vec![self.way(index, rest, None)];
        }
        // By the place that follows within the tail: what could stand for it, if all that leads there has such.
        let mut choices: BTreeMap<u64, (Way, Option<Vec<Way>>)> = BTreeMap::new();
        let inward = self.edges.iter().filter(|edge| self.rests[edge.from].is_none());
        let inward =
            inward.map(|&edge| (edge.to, self.before(edge))).chain(self.entrances.iter().map(|&to| (to, None)));
        for (onward, before) in inward.filter_map(|(to, before)| Some((self.onward(to)?, before))) {
            let (_, earlier) = choices.entry(onward.address()).or_insert((onward, onward.is_dear().then(Vec::new)));
            match (earlier, before.filter(|it| it.address() >= entry)) {
                (Some(ways), Some(way)) if ways.len() < MAX_BRANCHES && taken.insert(way.address()) => ways.push(way),
                (earlier, _) => *earlier = None,
            }
        }
        choices.into_values().flat_map(|(onward, earlier)| earlier.unwrap_or_else(|| vec![onward])).collect()
    }

    pub fn stretches(&self) -> Vec<Range<u64>> {
        let own =
            self.code.iter().zip(&self.rests).filter(|(_, rest)| rest.is_some()).map(|(it, _)| it.address..it.end);
        own.coalesce(|a, b| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) }).collect()
    }
}

/// The nodes that no cycle leads to, each after all that lead to it. The edges are sorted by their start.
fn before_any_cycle(nodes: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut awaited = vec![0u32; nodes];
    edges.iter().for_each(|&(_, to)| awaited[to] += 1);
    let (mut order, mut next) = (awaited.iter().positions(|&count| count == 0).collect_vec(), 0);
    while let Some(&node) = order.get(next) {
        next += 1;
        for &(_, to) in edges[edges.partition_point(|edge| edge.0 < node)..].iter().take_while(|edge| edge.0 == node) {
            awaited[to] -= 1;
            order.extend((awaited[to] == 0).then_some(to));
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn decoded(bytes: &[u8]) -> Vec<Instruction> {
        arch::decode(bytes, 0).flatten().collect()
    }

    /// With the entry's probe on the first instruction.
    fn ways(code: &[Instruction]) -> Vec<Way> {
        let exits = code.iter().filter(|it| it.flow == Flow::Return).map(|&it| Way::at_exit(it)).collect_vec();
        Tails::of(code, &exits, &BTreeSet::new()).unwrap().ways(0, BTreeSet::new())
    }

    fn places(bytes: &[u8]) -> Vec<(u64, i32, Option<u8>)> {
        ways(&decoded(bytes)).iter().map(|way| (way.address(), way.place.offset, way.condition)).collect()
    }

    #[test]
    fn probes_move_to_where_only_a_few_instructions_are_left() {
        // push; je past a mov; pop; ret
        assert_eq!(places(&[0x53, 0x74, 2, 0x89, 0xc0, 0x5b, 0xc3]), [(0, 0, None)]);
        // push; call *%rax; jne to a block that calls and jumps back; pop; ret
        assert_eq!(
            places(&[0x53, 0xff, 0xd0, 0x75, 2, 0x5b, 0xc3, 0xff, 0xd0, 0xeb, 0xfa]),
            [(3, 8, Some(4)), (9, 8, None)]
        );
        // push; a loop; pop; ret
        assert_eq!(places(&[0x53, 0xff, 0xcf, 0x75, 0xfc, 0x5b, 0xc3]), [(6, 0, None)]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Instructions of two bytes: a `mov`, a `nop`, a call, a `ret`, a jump and a branch.
        #[test]
        fn every_return_is_seen_and_no_call_or_loop_follows_that(
            kinds in prop::collection::vec((0..7usize, any::<u8>()), 1..60),
            branches in prop::collection::vec(any::<bool>(), 200),
        ) {
            let encode = |(index, &(kind, target)): (usize, &(usize, u8))| {
                let distance = (2 * (target as usize % kinds.len() + 1)).wrapping_sub(2 * index + 4) as u8;
                let all = [[0x89, 0xc0], [0x66, 0x90], [0xff, 0xd0], [0xf3, 0xc3], [0xeb, distance], [0x74, distance]];
                all[kind.min(5)]
            };
            let bytes = [0x89, 0xc0].into_iter().chain(kinds.iter().enumerate().flat_map(encode)).collect_vec();
            let (code, mut index, mut since_seen) = (decoded(&bytes), 0, None);
            let ways = ways(&code);
            prop_assert!(ways.iter().map(Way::address).all_unique());
            for is_taken in branches {
                let Some(instruction) = code.get(index) else { break };
                let holding = Some(if is_taken { 4 } else { 5 });
                let fires = |way: &Way| way.address() == instruction.address && [None, holding].contains(&way.condition);
                since_seen = since_seen.map(|count| count + 1).or(ways.iter().any(fires).then_some(0));
                prop_assert!(since_seen <= Some(MAX_INSTRUCTIONS));
                index = match instruction.flow {
                    Flow::Return => {
                        prop_assert!(since_seen.is_some());
                        break;
                    }
                    Flow::Call(_) => {
                        prop_assert!(since_seen.is_none());
                        index + 1
                    }
                    Flow::Jump { target: Target::Direct(to), condition } if is_taken || condition.is_none() => to as usize / 2,
                    _ => index + 1,
                };
            }
        }
    }
}
