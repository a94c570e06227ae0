//! `TALP`: the POP efficiencies in DLB's own layouts, so that its tools read them.

mod fields;
mod findings;
mod text;

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::output::{List, Object};
use super::{Output, table};
use crate::analysis::{CallTree, Experiment, Pop};
use crate::model::{RegionId, duration};
use crate::progress::{print, warn};

/// TALP-Pages chooses its parser by the start of this.
const DLB_VERSION: &str = "3.7.0+nesmik-trace";
const GLOBAL: &str = "Global";
/// The terminal gets the longest regions, and the files get all.
const REGIONS_SHOWN: usize = 5;
const PATHS_SHOWN: usize = 40;

pub struct Row {
    pub pop: Pop,
    pub is_exact: bool,
}

impl Row {
    /// The mark is left out where it can be, so that an exact result has TALP's keys and no others.
    fn fields(&self, experiment: &Experiment, is_marked: bool) -> fields::Fields {
        let mut fields = fields::of_region(experiment, &self.pop);
        fields.extend(is_marked.then_some(("exact", json!(self.is_exact))));
        fields
    }

    pub fn object(&self, experiment: &Experiment) -> Value {
        self.fields(experiment, !self.is_exact).into_iter().collect()
    }
}

/// Numbers the names that come more than once, or that TALP keeps for the whole run.
pub fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut taken = HashSet::new();
    let free = |name: String| {
        let numbered = (2..).map(|number| format!("{name}-{number}"));
        let mut names = (!name.eq_ignore_ascii_case(GLOBAL)).then(|| name.clone()).into_iter().chain(numbered);
        names.find(|name| taken.insert(name.clone())).unwrap_or_default()
    };
    names.map(free).collect()
}

/// The whole run, and the regions that have efficiencies.
fn rows(experiment: &Experiment, regions: impl Iterator<Item = (String, RegionId, Pop)>) -> Rows {
    let global = global(experiment);
    let row =
        |(name, id, pop)| (name, Row { pop, is_exact: experiment.region(id).doubts.is_empty() && global.is_exact });
    let mut rows: Rows = regions.map(row).collect();
    rows.insert(GLOBAL.into(), global);
    rows
}

/// `names` has one for each path.
pub fn rows_by_path(experiment: &Experiment, tree: &CallTree, names: &[String]) -> Rows {
    rows(
        experiment,
        tree.0
            .iter()
            .zip(names)
            .filter_map(|(path, name)| Some((name.clone(), path.region, experiment.path_pop(path)?))),
    )
}

/// `TALP::Tree`.
pub fn write_tree(experiment: &Experiment, output: &Output) -> Result<()> {
    let tree = experiment.call_tree();
    let names = distinct((0..tree.0.len()).map(|index| tree.names(index, experiment).join("/")));
    let rows = rows_by_path(experiment, &tree, &names);
    let paths = tree
        .0
        .iter()
        .zip(&names)
        .filter_map(|(path, name)| Some((path.depth + 1, &*experiment.region(path.region).label, rows.get(name)?)));
    let lines: Vec<_> = [(0, GLOBAL, &rows[GLOBAL])].into_iter().chain(paths).collect();
    let shortest = lines.iter().map(|(.., row)| row.pop.elapsed()).k_largest(PATHS_SHOWN).min().unwrap_or(0);
    let shown = lines.iter().filter(|(.., row)| row.pop.elapsed() >= shortest).take(PATHS_SHOWN).map(
        |&(depth, name, Row { pop, is_exact })| {
            let ratios = pop.efficiencies();
            let ratios = [ratios.parallel, ratios.communication, ratios.load_balance, ratios.omp_parallel]
                .map(|ratio| format!("{ratio:.2}"));
            let name =
                format!("{}{}{}", "  ".repeat(depth), table::short_name(name), if *is_exact { "" } else { " ~" });
            [duration(pop.elapsed())].into_iter().chain(ratios).chain([name]).collect()
        },
    );
    print(table::render(&["Elapsed", "Parallel", "Communication", "Load balance", "OpenMP", "Call path"], 5, shown));
    if lines.len() > PATHS_SHOWN {
        print(format_args!(" ... and {} shorter paths in talp-tree.json", lines.len() - PATHS_SHOWN));
    }
    output.json("talp-tree.json", &document(experiment, &rows)?)
}

/// By name.
pub type Rows = BTreeMap<String, Row>;

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    let pops = experiment.region_pops();
    let names = distinct(pops.keys().map(|&id| experiment.region(id).label.clone()));
    let rows = rows(experiment, names.into_iter().zip(pops).map(|(name, (id, pop))| (name, id, pop)));
    show(experiment, &rows);
    output.json("talp.json", &document(experiment, &rows)?)?;

    let is_marked = rows.values().any(|row| !row.is_exact);
    let pop_rows =
        rows.iter().map(|(name, row)| [vec![("name", json!(name))], row.fields(experiment, is_marked)].concat());
    write_csv(output, "talp-pop.csv", pop_rows)?;
    let process_rows = rows.iter().flat_map(|(name, row)| row.pop.shares.iter().map(move |share| (name, share))).map(
        |(name, share)| {
            let fields =
                fields::of_process(experiment, share).into_iter().map(|(key, value)| (fields::column(key), value));
            [("Region", json!(name))].into_iter().chain(fields).collect()
        },
    );
    write_csv(output, "talp-process.csv", process_rows)
}

pub fn global(experiment: &Experiment) -> Row {
    let is_doubted = |id| !experiment.region(id).kind.is_users() && !experiment.region(id).doubts.is_empty();
    Row {
        pop: experiment.global_pop(),
        is_exact: experiment.doubts.is_empty() && !experiment.flat().into_keys().any(is_doubted),
    }
}

fn show(experiment: &Experiment, rows: &Rows) {
    let mut regions: Vec<_> = rows.iter().filter(|(name, _)| *name != GLOBAL).collect();
    regions.sort_by_key(|(_, row)| std::cmp::Reverse(row.pop.elapsed()));
    print(text::summary(GLOBAL, &rows[GLOBAL]));
    regions.iter().take(REGIONS_SHOWN).for_each(|(name, row)| print(text::summary(name, row)));
    if regions.len() > REGIONS_SHOWN {
        print(format_args!("### ... and {} more regions in talp.json", regions.len() - REGIONS_SHOWN));
    }
    findings::outliers(experiment, &rows[GLOBAL].pop)
        .into_iter()
        .chain(findings::dearest_calls(experiment))
        .for_each(print);
    if rows[GLOBAL].pop.shares.is_empty() && !experiment.members.is_empty() {
        warn("TALP lacks time at `profile` level or above; record with `-b TALP` or `--level profile`");
    }
    if let Some(size) = experiment.larger_world() {
        warn(format_args!("the efficiencies cover {} of the job's {size} ranks", experiment.ranks().len()));
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Document<A, P> {
    #[serde(flatten)]
    head: Value,
    application: A,
    process: P,
}

pub fn document<'a>(experiment: &'a Experiment, rows: &'a Rows) -> Result<impl Serialize + use<'a>> {
    let head = json!({
        "dlbVersion": DLB_VERSION,
        "timestamp": experiment.local_start()?.strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        "resources": {
            "numCpus": rows[GLOBAL].pop.sum(|share| share.cpus),
            "numAvailableCpus": experiment.hosts.iter().map(|host| u64::from(host.run.cpus)).sum::<u64>(),
            "numNodes": experiment.hosts.len(),
            "numMpiRanks": experiment.ranks().len(),
            "numGpus": 0,
        },
    });
    let processes = move |row: &'a Row| {
        List(move || row.pop.shares.iter().map(move |share| Object(move || fields::of_process(experiment, share))))
    };
    Ok(Document {
        head,
        application: Object(move || rows.iter().map(move |(name, row)| (name, row.object(experiment)))),
        process: Object(move || rows.iter().map(move |(name, row)| (name, processes(row)))),
    })
}

fn write_csv(output: &Output, name: &str, rows: impl Iterator<Item = fields::Fields>) -> Result<()> {
    output.file(name, |file| {
        let mut table = csv::Writer::from_writer(file);
        for (index, row) in rows.enumerate() {
            if index == 0 {
                table.write_record(row.iter().map(|(key, _)| key))?;
            }
            table.write_record(row.into_iter().map(|(key, value)| match value {
                // A spreadsheet would take it for a formula.
                Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{text}"),
                Value::String(text) => text,
                Value::Number(number) if number.is_f64() && key != "avgCpus" => {
                    format!("{:.2}", number.as_f64().unwrap_or_default())
                }
                other => other.to_string(),
            }))?;
        }
        Ok(table.flush()?)
    })
}
