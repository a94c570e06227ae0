//! `.cfg` files that show the trace's own types.

use itertools::Itertools;

use super::calls::{IO, POINT_TO_POINT};
use super::counters::{Counters, MEMORY, POWER};
use super::labels::{Labels, PARALLEL_FUNCTION, REGION_STACK, USER_FUNCTION};
use crate::mess::Metric;

/// Deeper ones are in the stacked view.
const DEPTHS_SHOWN: usize = 8;

/// The files' names and contents.
pub fn all(labels: &Labels) -> impl Iterator<Item = (String, String)> {
    let depths = labels
        .depths()
        .take(DEPTHS_SHOWN)
        .map(|kind| (format!("regions-level-{}", kind - REGION_STACK), kind..=kind, false));
    let fixed = [
        ("mpi-calls", POINT_TO_POINT..=IO, false),
        ("regions", USER_FUNCTION..=USER_FUNCTION, true),
        ("parallel-functions", PARALLEL_FUNCTION..=PARALLEL_FUNCTION, false),
    ];
    fixed.into_iter().map(|(name, types, is_stacked)| (name.to_owned(), types, is_stacked)).chain(depths).filter_map(
        |(name, types, is_stacked)| {
            let types = labels.used.range(types).collect_vec();
            (!types.is_empty()).then(|| {
                (
                    format!("{name}.cfg"),
                    view(&name, &types, "Last Evt Val", if is_stacked { "Stacked Val" } else { "As Is" }, ""),
                )
            })
        },
    )
}

/// A sample stands at the end of its interval.
pub fn of_sockets(counters: &Counters) -> impl Iterator<Item = (String, String)> {
    let memory = [
        ("bandwidth", Metric::Bandwidth),
        ("write-ratio", Metric::WriteRatio),
        ("latency", Metric::Latency),
        ("stress", Metric::Stress),
    ];
    let all = memory
        .into_iter()
        .map(|(name, metric)| (format!("memory-{name}"), MEMORY + metric as u32))
        .chain([("power".into(), POWER)]);
    all.filter(|(_, kind)| counters.shows(*kind)).map(|(name, kind)| {
        let more = "window_color_mode window_in_null_gradient_mode\nwindow_compute_y_max\n";
        (format!("{name}.cfg"), view(&name, &[&kind], "Next Evt Val", "As Is", more))
    })
}

fn view(name: &str, types: &[&u32], function: &str, compose: &str, more: &str) -> String {
    let name = name.replace('-', " ");
    format!(
        "#ParaverCFG\nConfigFile.Version: 3.4\nConfigFile.NumWindows: 1\n\n\
         < NEW DISPLAYING WINDOW {name} >\n\
         window_name {name}\nwindow_type single\nwindow_id 1\nwindow_level thread\nwindow_units Nanoseconds\n\
         window_begin_time_relative 0.0\nwindow_end_time_relative 1.0\nwindow_open true\n\
         window_selected_functions {{ 2, {{ {{thread, {function}}}, {{evt_type, =}} }} }}\n\
         window_compose_functions {{ 1, {{ {{compose_thread, {compose}}} }} }}\n\
         window_filter_module evt_type {} {}\n{more}",
        types.len(),
        types.iter().join(" "),
    )
}
