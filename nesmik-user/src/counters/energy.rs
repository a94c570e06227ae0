//! Where RAPL's energy can be read.

use std::path::Path;

use super::pmu::{file_names, read_line};
use super::sampler::Supply;
use super::{Pmus, Sampled};
use crate::model::{Gauge, Quantity};

const POWERCAP: &str = "/sys/class/powercap";

/// perf's name and the start of powercap's. RAPL's other domains overlap these.
const DOMAINS: [(Quantity, &str, &str); 2] =
    [(Quantity::PackageEnergy, "energy-pkg", "package"), (Quantity::MemoryEnergy, "energy-ram", "dram")];

pub fn find(pmus: &Pmus) -> Vec<Sampled> {
    Some(through_perf(pmus)).filter(|found| !found.is_empty()).unwrap_or_else(through_powercap)
}

fn gauge(domain: &str, socket: u32, quantity: Quantity) -> Gauge {
    Gauge { name: format!("{domain}:socket={socket}"), socket, quantity }
}

fn through_perf(pmus: &Pmus) -> Vec<Sampled> {
    let Some(pmu) = pmus.get("power") else { return Vec::new() };
    let find = |((socket, &cpu), (quantity, name, _)): ((u32, &u32), (Quantity, &str, &str))| {
        let joules: f64 = pmu.attribute(&format!("events/{name}.scale"))?.parse().ok()?;
        Some(Sampled {
            gauge: gauge(name, socket, quantity),
            supply: Supply::Events(vec![(pmu.alias(name)?, cpu)], joules * 1e6),
        })
    };
    itertools::iproduct!((0..).zip(&pmu.cpus), DOMAINS).filter_map(find).collect()
}

fn through_powercap() -> Vec<Sampled> {
    let find = |zone: String| {
        let socket = zone.strip_prefix("intel-rapl:")?.split(':').next()?.parse().ok()?;
        let folder = Path::new(POWERCAP).join(&zone);
        let domain = read_line(folder.join("name"))?;
        let (quantity, name, _) = DOMAINS.into_iter().find(|(.., start)| domain.starts_with(start))?;
        let range = read_line(folder.join("max_energy_range_uj"))?.parse().ok()?;
        Some(Sampled {
            gauge: gauge(name, socket, quantity),
            supply: Supply::Powercap(folder.join("energy_uj"), range),
        })
    };
    file_names(POWERCAP).filter_map(find).collect()
}
