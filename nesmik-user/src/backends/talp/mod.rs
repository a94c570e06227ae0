//! `TALP`: the POP efficiencies in DLB's own layouts, so that its tools read them.

mod fields;
mod text;

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::Output;
use crate::analysis::{Experiment, Pop};
use crate::progress::{print, warn};

/// TALP-Pages chooses its parser by the start of this.
const DLB_VERSION: &str = "3.7.0+nesmik-trace";
const GLOBAL: &str = "Global";
/// The terminal gets the longest regions, and the files get all.
const REGIONS_SHOWN: usize = 5;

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
}

/// By name.
pub type Rows = BTreeMap<String, Row>;

pub fn write(experiment: &Experiment, output: &Output) -> Result<()> {
    let mut rows = Rows::from([(GLOBAL.into(), global(experiment))]);
    for (id, pop) in experiment.region_pops() {
        let region = experiment.region(id);
        let name = if region.label.eq_ignore_ascii_case(GLOBAL) {
            format!("{}()", region.label)
        } else {
            region.label.clone()
        };
        rows.insert(name, Row { pop, is_exact: region.doubts.is_empty() && rows[GLOBAL].is_exact });
    }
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

fn global(experiment: &Experiment) -> Row {
    let is_doubted =
        |id| experiment.region(id).kind == crate::model::RegionKind::Mpi && !experiment.region(id).doubts.is_empty();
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
    if rows[GLOBAL].pop.shares.is_empty() && !experiment.members.is_empty() {
        warn("TALP lacks time at `profile` level or above; record with `-b TALP` or `--level profile`");
    }
    if let Some(size) = experiment.larger_world() {
        warn(format_args!("the efficiencies cover {} of the job's {size} ranks", experiment.ranks().len()));
    }
}

fn document(experiment: &Experiment, rows: &Rows) -> Result<Value> {
    let object = |fields: fields::Fields| {
        Value::Object(fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
    };
    let by_name = |value: &dyn Fn(&Row) -> Value| {
        rows.iter().map(|(name, row)| (name.clone(), value(row))).collect::<Map<_, _>>()
    };
    let started =
        jiff::Timestamp::from_nanosecond(experiment.started.into())?.to_zoned_datetime(jiff::tz::TimeZone::system());
    Ok(json!({
        "dlbVersion": DLB_VERSION,
        "timestamp": started.strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        "resources": {
            "numCpus": rows[GLOBAL].pop.sum(|share| share.cpus),
            "numAvailableCpus": experiment.hosts.iter().map(|host| u64::from(host.run.cpus)).sum::<u64>(),
            "numNodes": experiment.hosts.len(),
            "numMpiRanks": experiment.ranks().len(),
            "numGpus": 0,
        },
        "Application": by_name(&|row| object(row.fields(experiment, !row.is_exact))),
        "Process": by_name(&|row| row.pop.shares.iter().map(|share| object(fields::of_process(experiment, share))).collect()),
    }))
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
