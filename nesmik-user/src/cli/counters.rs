//! `list --counters`, and the counters' part of `--dry-run`.

use anyhow::Result;
use itertools::Itertools;

use crate::counters::{Origin, Plan, Pmus, Wishes, catalog, memory_gauges};
use crate::model::{Family, printable};

/// A line per name, with tabs between that, its option, whether the machine has it, and what it counts.
pub fn list(patterns: &[String]) -> Result<()> {
    let pmus = Pmus::read();
    // As with papi_avail, presets are listed even where they are absent.
    let own = catalog(&pmus)
        .into_iter()
        .map(|it| (it.is_present(), it.counter))
        .filter(|(is_present, it)| *is_present || it.family == Family::Papi);
    let own = own.map(|(is_present, it)| (it.name, "--counters", is_present, it.description));
    let memory = memory_gauges(&pmus).into_iter().map(|it| (it.gauge.name, "--uncore", true, it.supply.to_string()));
    let sockets = pmus.0.iter().filter(|pmu| !pmu.cpus.is_empty()).flat_map(|pmu| {
        pmu.aliases()
            .filter_map(|name| Some((format!("{}/{name}/", pmu.name), "--uncore", true, pmu.alias(&name)?.to_string())))
    });
    let energy = Plan::of(&Wishes { energy: true, ..Wishes::default() })?.sampled;
    let energy = energy.into_iter().map(|it| (it.gauge.name, "--energy", true, it.supply.to_string()));
    let is_wanted = |name: &str| {
        patterns.is_empty() || patterns.iter().any(|it| wildmatch::WildMatch::new_case_insensitive(it).matches(name))
    };
    let lines = own.chain(memory).chain(sockets).chain(energy).filter(|line| is_wanted(&line.0));
    let mut lines = lines.map(|(name, option, is_present, text)| {
        format!(
            "{}\t{option}\t{}\t{}",
            printable(&name),
            if is_present { "available" } else { "absent" },
            printable(&text)
        )
    });
    super::print(&lines.join("\n"))
}

pub fn describe(wishes: &Wishes, plan: &Plan) -> String {
    let counted = plan.counted.iter().chain(&plan.optional).map(|it| {
        let origin =
            if let Origin::Event(event) = it.origin { event.to_string() } else { "from the kernel's task".into() };
        let remark = if it.counter.is_approximate { format!("\t{}", it.counter.description) } else { String::new() };
        format!("{}\t{origin}{remark}", printable(&it.counter.name))
    });
    let sampled = plan
        .sampled
        .iter()
        .map(|it| format!("{}\t{}\tsocket {}", printable(&it.gauge.name), it.supply, it.gauge.socket));
    let titles = [
        format!("{} counters at each entry and exit", plan.counted.len() + plan.optional.len()),
        format!("{} counters of sockets every {}", plan.sampled.len(), humantime::format_duration(wishes.period())),
    ];
    let [first, second] = titles.map(std::iter::once);
    first.chain(counted).chain(second).chain(sampled).join("\n")
}
