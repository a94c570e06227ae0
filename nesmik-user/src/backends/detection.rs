//! `Detection`: regions that are not used as other tools would need.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;

use super::Output;
use crate::analysis::Experiment;
use crate::model::{RegionId, printable};
use crate::progress::say;
use crate::recording::{Anomaly, Tally, path};

const THREADS_NAMED: usize = 4;

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    let name = |region: RegionId| printable(&experiment.region(region).label);
    let list = |threads: &BTreeSet<usize>| {
        let more = threads.len().checked_sub(THREADS_NAMED).filter(|&more| more > 0).map(|more| format!("{more} more"));
        threads.iter().take(THREADS_NAMED).map(|&thread| experiment.describe(thread)).chain(more).join(", ")
    };
    let mut cases: BTreeMap<_, (u64, BTreeSet<usize>)> = BTreeMap::new();
    for (index, thread) in experiment.threads.iter().enumerate() {
        for (&tally, &count) in &thread.tallies {
            let Tally::Anomaly(anomaly, region, node) = tally else { continue };
            let (sum, threads) = cases.entry((region, anomaly, path(&thread.tree, node))).or_default();
            *sum = sum.saturating_add(count);
            threads.insert(index);
        }
    }
    let mut findings: BTreeMap<RegionId, Vec<String>> = BTreeMap::new();
    for ((region, anomaly, place), (count, threads)) in cases {
        let what = match anomaly {
            Anomaly::Overlaps(other) => {
                format!("overlaps `{}`, which starts within it and stops after it", name(other))
            }
            Anomaly::StopWithoutStart if experiment.hosts.iter().any(|host| host.run.is_late) => {
                "stops without a start, which may have been before the attach".into()
            }
            Anomaly::StopWithoutStart => "stops without a start".into(),
            Anomaly::NeverStops => "never stops".into(),
            Anomaly::Unwound => "is left by an exception or a longjmp".into(),
        };
        let place = if place.is_empty() {
            "outside all regions".into()
        } else {
            format!("at {}", place.into_iter().map(name).join(" > "))
        };
        let times = if count == 1 { "once".into() } else { format!("{count} times") };
        findings.entry(region).or_default().push(format!("{what}: {times} {place}, in {}", list(&threads)));
    }
    let mut shared: BTreeMap<RegionId, BTreeSet<usize>> = BTreeMap::new();
    for member in &experiment.members {
        let users = member
            .threads
            .clone()
            .flat_map(|thread| experiment.threads[thread].flat().into_keys().map(move |region| (region, thread)));
        let users = users.filter(|&(region, _)| experiment.region(region).kind.is_users()).into_group_map();
        users
            .into_iter()
            .filter(|(_, threads)| threads.len() > 1)
            .for_each(|(region, threads)| shared.entry(region).or_default().extend(threads));
    }
    shared.into_iter().for_each(|(region, threads)| {
        findings.entry(region).or_default().push(format!("is used from several threads: {}", list(&threads)))
    });

    let verdict =
        format!("{} {} findings", findings.len(), if findings.len() == 1 { "region has" } else { "regions have" });
    let flat = experiment.flat();
    for &region in flat
        .keys()
        .filter(|&&id| output.settings.show_all_regions == Some(true) && experiment.region(id).kind.is_users())
    {
        findings.entry(region).or_insert_with(|| vec!["is properly nested".into()]);
    }
    let sections = findings.into_iter().sorted_by_key(|&(region, _)| &experiment.region(region).label).map(
        |(region, mut lines)| {
            lines.extend(Some(experiment.region(region).caveat()).filter(|caveat| !caveat.is_empty()));
            let calls = flat.get(&region).map_or(0, |totals| totals.calls);
            format!("\n{} ({calls} visits)\n  {}\n", name(region), lines.join("\n  "))
        },
    );
    say(format_args!("Detection: {verdict}; see detection.txt"));
    output.text("detection.txt", &format!("{verdict}.\n{}", sections.format("")))
}
