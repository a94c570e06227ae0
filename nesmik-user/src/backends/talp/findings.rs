//! What stands out, in a few lines under the summary.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::analysis::{Experiment, Pop, Share};
use crate::model::{RegionKind, duration};
use crate::recording::Clock;

const NAMED: usize = 3;
/// How far from the median a rank's useful time must be.
const OUTLIER: f64 = 0.05;

pub fn outliers(experiment: &Experiment, global: &Pop) -> Option<String> {
    let times = global.shares.iter().map(|share| share.useful).sorted().collect_vec();
    let median = (*times.get(times.len() / 2)? as f64 + times[(times.len() - 1) / 2] as f64) / 2.0;
    let excess = |share: &Share| share.useful as f64 - median;
    // Against the median or, where that is next to nothing, against the run.
    let scale = median.max(global.elapsed() as f64 * OUTLIER);
    let far = global.shares.iter().filter(|share| excess(share).abs() > OUTLIER * scale);
    let far = far.sorted_by(|a, b| excess(b).abs().total_cmp(&excess(a).abs())).collect_vec();
    let named = far.iter().take(NAMED).map(|share| {
        format!("{} ({})", experiment.describe(experiment.members[share.member].threads.start), duration(share.useful))
    });
    let more = (far.len() > NAMED).then(|| format!("{} more", far.len() - NAMED));
    (!far.is_empty()).then(|| {
        format!(
            "Outliers in useful time, whose median is {}: {}",
            duration(median as u64),
            named.chain(more).join(", ")
        )
    })
}

pub fn dearest_calls(experiment: &Experiment) -> Option<String> {
    let calls = experiment
        .flat()
        .into_iter()
        .map(|(id, totals)| (experiment.region(id), totals.inclusive[Clock::Wall], totals.calls));
    let calls =
        calls.filter(|(region, ..)| region.kind == RegionKind::Mpi && !region.is_init() && !region.is_finalize());
    let calls = calls.k_smallest_by_key(NAMED, |&(_, time, _)| Reverse(time));
    let named =
        calls.map(|(region, time, calls)| format!("{} ({} in {calls})", region.label, duration(time))).join(", ");
    (!named.is_empty()).then(|| format!("Dearest MPI calls: {named}"))
}
