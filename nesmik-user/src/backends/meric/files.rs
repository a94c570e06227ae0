//! MERIC's directory: a folder for each region, whose file has all times and then all energies.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write as _;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;

use crate::analysis::{Experiment, Load, Measure};
use crate::model::{Nanos, Quantity};

/// The file of the untuned run, and its second half while that is written.
const FILES: [&str; 2] = ["default.csv", "energy.part"];
/// The text that may wait, for all files together.
const BUFFER_BYTES: usize = 8 << 20;

pub struct Invocation {
    /// Its ancestors, each after a `;`.
    pub call_tree: String,
    pub start: Nanos,
    /// By host.
    pub loads: BTreeMap<usize, Load>,
}

type Energy = (&'static str, fn(&Load) -> f64);

pub struct Files<'a> {
    experiment: &'a Experiment<'a>,
    folder: &'a Path,
    energies: Vec<Energy>,
    /// By region, for each of `FILES`.
    texts: HashMap<String, [String; 2]>,
    bytes: usize,
}

impl<'a> Files<'a> {
    pub fn new(experiment: &'a Experiment, folder: &'a Path) -> Self {
        let has =
            |quantity| experiment.hosts.iter().flat_map(|host| &host.run.gauges).any(|it| it.quantity == quantity);
        let all: [(bool, Energy); 3] = [
            (has(Quantity::PackageEnergy), ("PCKG", |it| it.package_joules)),
            (has(Quantity::MemoryEnergy), ("RAM", |it| it.memory_joules)),
            (true, ("Energy consumption", Load::joules)),
        ];
        let energies =
            all.into_iter().filter(|it| it.0 && experiment.measures(Measure::Power)).map(|it| it.1).collect();
        Self { experiment, folder, energies, texts: HashMap::new(), bytes: 0 }
    }

    pub fn add(&mut self, region: &str, Invocation { call_tree, start, loads }: &Invocation) -> Result<()> {
        let [times, energies] = self.texts.entry(region.into()).or_default();
        let (before, is_mpi) = (times.len() + energies.len(), !self.experiment.ranks().is_empty());
        let seconds = loads.values().map(|load| load.seconds).collect_vec();
        let mean = seconds.iter().sum::<f64>() / seconds.len().max(1) as f64;
        let (least, most) = seconds.iter().copied().minmax().into_option().unwrap_or_default();
        let runtimes = if is_mpi { &[("AVG ", mean), ("MIN ", least), ("MAX ", most)][..] } else { &[("", mean)] };
        writeln!(times, "# CALLTREE;init_0{call_tree}\n# Job info")?;
        runtimes
            .iter()
            .try_for_each(|(prefix, value)| writeln!(times, "{prefix}Runtime of function [s],{value:.6}"))?;
        let start = self.experiment.started.saturating_add(*start);
        writeln!(times, "Function start timestamp,{}.{:09}000000", start / 1_000_000_000, start % 1_000_000_000)?;
        if !self.energies.is_empty() {
            writeln!(energies, "# CALLTREE;init_0{call_tree}\n# COUNTERS - RAPL:")?;
        }
        for (name, joules) in &self.energies {
            writeln!(
                energies,
                "{}{name} [J],{:.6}",
                if is_mpi { "SUM " } else { "" },
                loads.values().map(joules).sum::<f64>()
            )?;
        }
        self.bytes += times.len() + energies.len() - before;
        if self.bytes > BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        for (region, texts) in self.texts.drain() {
            let folder = self.folder.join(region);
            std::fs::create_dir_all(&folder)?;
            for (name, text) in FILES.iter().zip(texts).filter(|(_, text)| !text.is_empty()) {
                append_to(&folder.join(name))?.write_all(text.as_bytes())?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        for region in std::fs::read_dir(self.folder)?.filter(|_| !self.energies.is_empty()) {
            let region = region?.path();
            let [whole, part] = FILES.map(|name| region.join(name));
            std::io::copy(&mut File::open(&part)?, &mut append_to(&whole)?)?;
            std::fs::remove_file(part)?;
        }
        let experiment = self.experiment;
        let doubted = experiment
            .flat()
            .into_keys()
            .map(|id| experiment.region(id))
            .filter(|it| it.kind.is_users() && !it.doubts.is_empty());
        let notes = doubted.map(|region| format!("{} is {}", region.label, region.caveat()));
        let notes = notes.chain(self.energies.is_empty().then(|| "Energy is unavailable".into()));
        let information = json!({
            "Execution ID": "0",
            "Timestamp": experiment.local_start()?.strftime("%a %b %e %H:%M:%S %Y").to_string(),
            "System": experiment.hosts.first().map(|host| &host.run.host),
            "DataFormat": "default",
            "Note": notes.format(". ").to_string(),
        });
        Ok(std::fs::write(self.folder.join("measurementInfo.json"), format!("{information:#}\n"))?)
    }
}

fn append_to(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).open(path)
}
