//! The view as lines of text.

use itertools::Itertools;

use super::{View, World, mpi_share};
use crate::model::printable;

const BAR_CELLS: f64 = 10.0;
const CELL_WIDTH: usize = 52;

/// Ranks stand side by side as far as the width allows. Where not all fit, those least in MPI are shown.
pub fn lines(view: &View, width: usize, height: usize) -> Vec<String> {
    let figures = [
        Some(format!("{} MPI job{}", view.worlds.len(), if view.worlds.len() == 1 { "" } else { "s" })),
        view.bytes_per_second.map(|bytes| format!("memory {:.1} GB/s", bytes / 1e9)),
        view.watts.map(|watts| format!("power {watts:.0} W")),
    ];
    let time = jiff::ZonedDateTime::now().strftime("%H:%M:%S").to_string();
    let mut lines = vec![format!("{} {time}  {}", printable(&view.host), figures.into_iter().flatten().join(", "))];
    let rows = (height.saturating_sub(1) / view.worlds.len().max(1)).saturating_sub(3).max(1);
    lines.extend(view.worlds.iter().flat_map(|world| of_world(world, (width / CELL_WIDTH).max(1), rows)));
    lines
}

fn of_world(world: &World, columns: usize, rows: usize) -> Vec<String> {
    let (count, ratios) = (world.ranks.len(), &world.efficiencies);
    let job = world.job.map(|id| format!("job {id}: ")).unwrap_or_default();
    let others = world.size.filter(|&size| size as usize > count).map(|size| format!(" of {size}")).unwrap_or_default();
    let mut lines = vec![
        String::new(),
        format!("{job}{}, {count}{others} ranks", printable(&world.program)),
        format!(
            "  MPI efficiency {:.2} = communication {:.2} x load balance {:.2}",
            ratios.mpi_parallel, ratios.communication, ratios.load_balance
        ),
    ];
    let room = rows.saturating_mul(columns);
    let shown = world
        .ranks
        .iter()
        .k_smallest_by_key(if count > room { room - 1 } else { count }, |(_, state)| state.mpi)
        .sorted_by_key(|it| it.0);
    let cells = shown.map(|(rank, state)| {
        let (share, call) = (mpi_share(state), state.call.as_deref().map(printable).unwrap_or_default());
        format!(
            "  rank {rank:<6}{:>3.0}% MPI {:.<10} {call}",
            100.0 * share,
            "#".repeat((share * BAR_CELLS).round() as usize)
        )
    });
    let cells = cells
        .chain((count > room).then(|| format!("  ... and {} more that are longer in MPI", count - (room - 1))))
        .collect_vec();
    lines.extend(
        cells
            .chunks(columns)
            .map(|row| row.iter().map(|cell| format!("{cell:<CELL_WIDTH$}")).join("").trim_end().to_owned()),
    );
    lines
}
