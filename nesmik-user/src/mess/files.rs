//! The files of a MESS installation: a configuration, the table of systems, and their curves.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Curve, System};
use crate::model::read_text;

const TABLE: &str = "cpu_memory_db.csv";

#[derive(Deserialize)]
struct Config {
    memory_system: String,
    cpu_model: String,
    cpu_freq_ghz: f64,
    cache_line_bytes: f64,
}

#[derive(Deserialize)]
struct Row {
    pmu_type: String,
    cpu_microarchitecture: String,
    cpu_model: String,
    memory_system: String,
}

/// `curves` is the installation's data folder, or one system's.
pub fn load(path: &Path, curves: Option<&Path>) -> Result<System> {
    let config: Config = read_json(path, "MESS configuration")?;
    ensure!(
        config.cpu_freq_ghz > 0.0 && config.cache_line_bytes > 0.0,
        "{}: cpu_freq_ghz and cache_line_bytes must be above 0",
        path.display()
    );
    let folder = curves.map(|it| if it.join(TABLE).exists() { look_up(it, &config) } else { Ok(it.into()) });
    let curves = folder.transpose()?.map_or(Ok(Vec::new()), |folder| read_curves(&folder))?;
    Ok(System { line_bytes: config.cache_line_bytes, gigahertz: config.cpu_freq_ghz, curves })
}

fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    let text = read_text(path, what)?;
    serde_json::from_str(&text).map_err(|error| anyhow!("{}:{}: {error}", path.display(), error.line()))
}

fn look_up(data: &Path, config: &Config) -> Result<PathBuf> {
    let table = data.join(TABLE);
    let text = read_text(&table, "table of systems")?.to_lowercase();
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(text.trim_end().as_bytes());
    let rows: Vec<Row> =
        reader.deserialize().try_collect().with_context(|| format!("cannot read {}", table.display()))?;
    let name = |model: &str, memory: &str| format!("{} with {}", model.trim(), memory.trim()).to_lowercase();
    let wanted = name(&config.cpu_model, &config.memory_system);
    let Some(row) = rows.iter().find(|row| name(&row.cpu_model, &row.memory_system) == wanted) else {
        let known = rows.iter().map(|row| name(&row.cpu_model, &row.memory_system)).join(", ");
        bail!("{} has no {wanted}; it has {known}", table.display());
    };
    let system = [&row.memory_system, &row.pmu_type, &row.cpu_microarchitecture, &row.cpu_model].into_iter().join("__");
    let found = ["bw_lat_curves", "curves", ""]
        .map(|within| data.join(within).join(&system))
        .into_iter()
        .find(|it| it.is_dir());
    found.with_context(|| format!("{} has no folder {system}; name the folder of the curves itself", data.display()))
}

fn read_curves(folder: &Path) -> Result<Vec<Curve>> {
    let entries =
        std::fs::read_dir(folder).with_context(|| format!("cannot read the curves in {}", folder.display()))?;
    let paths = entries.flatten().map(|entry| entry.path()).sorted().collect_vec();
    let percent =
        |path: &Path| path.file_name()?.to_str()?.strip_prefix("bwlat_")?.strip_suffix(".txt")?.parse::<f64>().ok();
    let mut curves: Vec<Curve> = paths
        .iter()
        .filter_map(|path| Some((path, percent(path)?)))
        .map(|(path, it)| curve(path, it, read_points(path)?))
        .try_collect()?;
    if let (true, Some(path)) =
        (curves.is_empty(), paths.iter().find(|path| path.extension().is_some_and(|it| it == "json")))
    {
        for (key, points) in read_json::<BTreeMap<String, Vec<[f64; 2]>>>(path, "file of curves")? {
            let percent =
                key.parse().with_context(|| format!("{}: `{key}` is no percentage of reads", path.display()))?;
            curves.push(curve(path, percent, points)?);
        }
    }
    ensure!(!curves.is_empty(), "{} has neither {TABLE} nor curves (bwlat_N.txt, or one JSON file)", folder.display());
    curves.sort_by(|a, b| a.read_percent.total_cmp(&b.read_percent));
    Ok(curves)
}

fn curve(path: &Path, read_percent: f64, points: Vec<[f64; 2]>) -> Result<Curve> {
    // Mess-Results has files of the same shape in other units. No socket is limited to a gigabyte a second.
    let is_in_megabytes = points.iter().any(|point| point[0] > 1500.0);
    let curve = Curve::new(
        read_percent,
        points.into_iter().map(|[bandwidth, latency]| [bandwidth / 1000.0, latency]).collect(),
    );
    let curve = curve
        .with_context(|| format!("{}: a curve needs two points or more, and a latency that rises", path.display()))?;
    ensure!(is_in_megabytes, "{}: the bandwidths are too small; curves are in MB/s and cycles", path.display());
    Ok(curve)
}

fn read_points(path: &Path) -> Result<Vec<[f64; 2]>> {
    let text = read_text(path, "curve")?;
    let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let point = |(line, number): (&str, usize)| {
        let numbers: Option<Vec<f64>> =
            line.split_whitespace().map(|it| it.parse().ok().filter(|it: &f64| it.is_finite())).collect();
        numbers.and_then(|numbers| numbers.try_into().ok()).with_context(|| {
            format!(
                "{}:{number}: a line has a bandwidth in MB/s and a latency in cycles, and nothing else",
                path.display()
            )
        })
    };
    lines.map(point).collect()
}
