//! Who sends how much to whom. With many ranks, a row or a column stands for some neighbours.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::Experiment;
use crate::recording::Tally;

const MOST_ROWS: u64 = 128;

#[derive(Default, Serialize)]
struct Cell {
    row: u64,
    column: u64,
    messages: u64,
    bytes: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Matrix {
    ranks: u64,
    per_cell: u64,
    cells: Vec<Cell>,
}

impl Matrix {
    pub fn of(experiment: &Experiment) -> Self {
        let sent = || {
            let threads = experiment.threads.iter();
            let ranks = threads.filter_map(|thread| Some((experiment.members[thread.member].rank()?, thread)));
            ranks.flat_map(|(from, thread)| {
                thread.tallies.iter().filter_map(move |(&tally, &sum)| match tally {
                    Tally::MessagesTo(to) => Some(([from, to], sum, 0)),
                    Tally::BytesTo(to) => Some(([from, to], 0, sum)),
                    _ => None,
                })
            })
        };
        let ranks = sent().flat_map(|(pair, ..)| pair).max().map_or(0, |last| u64::from(last) + 1);
        let (per_cell, mut cells) = (ranks.div_ceil(MOST_ROWS).max(1), BTreeMap::new());
        for (pair, messages, bytes) in sent() {
            let [row, column] = pair.map(|rank| u64::from(rank) / per_cell);
            let cell = cells.entry([row, column]).or_insert(Cell { row, column, ..Cell::default() });
            (cell.messages, cell.bytes) = (cell.messages.saturating_add(messages), cell.bytes.saturating_add(bytes));
        }
        Self { ranks, per_cell, cells: cells.into_values().collect() }
    }
}
