//! Moves the probe of an exit back, to the emulated instructions from which the code runs straight to it.

use std::collections::BTreeSet;

use nesmik_common::site::Site;

use super::placement::{MAX_INSTRUCTIONS, Place};
use crate::arch::{Flow, Handling, Instruction, Target};

/// More hits than these cost what one probe after the call does.
const MAX_WAYS: usize = 2;

/// A place from which an exit is certain to follow: at once, or under a condition of its jump.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub place: Place,
    pub condition: Option<u8>,
}

pub struct Epilogues<'a> {
    code: &'a [Instruction],
    /// Where computed jumps may land.
    table_targets: &'a BTreeSet<u64>,
    /// The direct jumps, by their target.
    jumps: Vec<(u64, usize)>,
    /// What may be within a loop, where a probe would fire in every round.
    looping: Vec<(u64, u64)>,
}

impl<'a> Epilogues<'a> {
    pub fn new(code: &'a [Instruction], table_targets: &'a BTreeSet<u64>) -> Self {
        let target = |it: &Instruction| {
            if let Flow::Jump { target: Target::Direct(to), .. } = it.flow { Some(to) } else { None }
        };
        let mut jumps: Vec<_> = code.iter().enumerate().filter_map(|(index, it)| Some((target(it)?, index))).collect();
        jumps.sort_unstable();
        // A jump from a cold piece leads back to somewhere.
        let back = jumps.iter().filter(|&&(to, _)| to >= code[0].address).map(|&(to, from)| (to, code[from].address));
        let mut reach = 0;
        let looping = back.filter(|&(to, from)| to <= from || from < code[0].address).map(|(to, from)| {
            reach = reach.max(if from < to { u64::MAX } else { from });
            (to, reach)
        });
        Self { code, table_targets, looping: looping.collect(), jumps }
    }

    fn may_loop(&self, address: u64) -> bool {
        let last = self.looping[..self.looping.partition_point(|&(to, _)| to <= address)].last();
        !self.table_targets.is_empty()
            || address < self.code[0].address
            || last.is_some_and(|&(_, reach)| address <= reach)
    }

    /// All ways to the exit with this index, if each can be probed cheaply.
    pub fn ways_to(&self, exit: usize) -> Option<Vec<Way>> {
        let (mut ways, mut offset) = (Vec::new(), 0i32);
        let way = |instruction: Instruction, offset, condition| {
            let is_cheap = instruction.handling == Handling::Emulated && !self.may_loop(instruction.address);
            is_cheap.then_some(Way { place: Place { instruction, offset }, condition })
        };
        for index in (1..=exit).rev().take(MAX_INSTRUCTIONS) {
            let (here, before) = (self.code[index], self.code[index - 1]);
            let landing = &self.jumps[self.jumps.partition_point(|it| it.0 < here.address)
                ..self.jumps.partition_point(|it| it.0 <= here.address)];
            for jump in landing.iter().take(MAX_WAYS + 1).map(|&(_, from)| self.code[from]) {
                let Flow::Jump { condition, .. } = jump.flow else { return None };
                ways.push(way(jump, offset, condition)?);
            }
            match before.flow {
                _ if before.end != here.address => return None,
                Flow::Jump { condition: Some(condition), .. } => {
                    ways.push(way(before, offset, Some(crate::arch::opposite(condition)))?)
                }
                // What no jump leads to is reached by the unwinder.
                Flow::Jump { .. } | Flow::Return if !landing.is_empty() => {}
                Flow::Next => {
                    offset = offset
                        .checked_add(before.stack_change?)
                        .filter(|it| it.unsigned_abs() < Site::MAX_OFFSET as u32)?;
                    if before.handling != Handling::Emulated {
                        continue;
                    }
                    ways.push(way(before, offset, None)?);
                }
                _ => return None,
            }
            return Some(ways).filter(|ways| ways.len() <= MAX_WAYS);
        }
        None
    }
}
