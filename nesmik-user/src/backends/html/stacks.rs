//! Numbers the call stacks that occur on the timeline. They lack the callers that were not measured, which the call
//! tree has.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::analysis::{Event, Experiment, Step};
use crate::control::Level;
use crate::model::{Nanos, RegionId};

/// 0 is the empty one.
pub type Stack = u32;

/// What an event does to its thread's row.
#[derive(Clone, Copy)]
pub enum Move {
    Enter(Stack),
    Leave { stack: Stack, entered: Nanos },
    Level { is_untraced: bool },
    End,
}

#[derive(Default)]
pub struct Stacks {
    /// From the stack 1 on: the one around it, and its innermost region.
    pub table: Vec<(Stack, RegionId)>,
    known: FxHashMap<(Stack, RegionId), Stack>,
}

impl Stacks {
    fn within(&mut self, outer: Stack, region: RegionId) -> Stack {
        *self.known.entry((outer, region)).or_insert_with(|| {
            self.table.push((outer, region));
            self.table.len() as Stack
        })
    }

    /// A worker goes on at the stack at which its master has forked the team.
    pub fn replay(&mut self, experiment: &Experiment, mut visit: impl FnMut(&Event, Option<Move>)) -> Result<()> {
        let mut calls: Vec<Vec<(Stack, Nanos)>> = vec![Vec::new(); experiment.threads.len()];
        let mut forks: Vec<Stack> = vec![0; experiment.threads.len()];
        experiment.replay(|event| {
            let open = &mut calls[event.thread];
            let present = open.last().map_or(0, |&(stack, _)| stack);
            let step = match &event.step {
                &Step::Enter { region, .. } => Some(Move::Enter(self.within(present, region))),
                Step::TeamBegin(team) => Some(Move::Enter(team.threads.first().map_or(present, |&it| forks[it]))),
                Step::Leave(_) | Step::TeamEnd(_) => open.pop().map(|(stack, entered)| Move::Leave { stack, entered }),
                &Step::Level(level) => Some(Move::Level { is_untraced: level != Level::Trace }),
                Step::End => Some(Move::End),
                Step::Fork(_) => {
                    forks[event.thread] = present;
                    None
                }
                _ => None,
            };
            if let Some(Move::Enter(stack)) = step {
                open.push((stack, event.time));
            }
            visit(event, step);
            Ok(())
        })
    }
}
