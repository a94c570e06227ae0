//! Tables for the terminal.

use comfy_table::{CellAlignment, Table, presets};
use itertools::Itertools;

use crate::model::{Region, printable};

const MAX_NAME_CHARS: usize = 80;

/// The first `numbers` columns are aligned to the right.
pub fn render(header: &[&str], numbers: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().take(numbers).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.lines().map(|line| line.trim_end().to_owned()).join("\n")
}

/// Files have the whole name.
pub fn short_name(name: &str) -> String {
    match name.char_indices().nth(MAX_NAME_CHARS) {
        Some((end, _)) => printable(&name[..end]) + "...",
        None => printable(name),
    }
}

/// A region's label, with `~` if its figures are not exact.
pub fn marked(region: &Region) -> String {
    format!("{}{}", region.label, if region.doubts.is_empty() { "" } else { " ~" })
}
