//! Expands the name of a socket's counter over the controllers and sockets that the node has.

use anyhow::{Result, bail, ensure};
use itertools::{Itertools, iproduct};

use super::pmu::{Pmu, online_cpus, package_of};
use super::sampler::Supply;
use super::{Event, Pmus, Sampled};
use crate::model::{Gauge, Quantity};

const CAS_COUNT: &str = "UNC_M_CAS_COUNT";
type OfChannel = fn(u32) -> Quantity;
const DIRECTIONS: [(&str, OfChannel); 2] = [("RD", Quantity::Reads), ("WR", Quantity::Writes)];

/// How a kind of memory controller counts its reads and its writes. Several terms are added up.
struct Controller {
    family: &'static str,
    /// What libpfm4 calls the processor, as the start of its events' names.
    prefix: &'static str,
    terms: [&'static [&'static str]; 2],
    is: fn(&Pmus, &Pmu) -> bool,
}

const NAMED: [&[&str]; 2] = [&["cas_count_read"], &["cas_count_write"]];

fn reads_with(pmu: &Pmu, code: u64) -> bool {
    pmu.alias("cas_count_read").is_some_and(|event| event.config[0] == code)
}

/// The first that fits counts.
const CONTROLLERS: &[Controller] = &[
    Controller {
        family: "uncore_imc",
        prefix: "gnr",
        terms: [&["cas_count_read_sch0", "cas_count_read_sch1"], &["cas_count_write_sch0", "cas_count_write_sch1"]],
        is: |_, pmu| pmu.alias("cas_count_read_sch0").is_some(),
    },
    Controller { family: "uncore_imc", prefix: "spr", terms: NAMED, is: |_, pmu| reads_with(pmu, 0xcf05) },
    // Before Linux 6.4, its events have no names.
    Controller {
        family: "uncore_imc",
        prefix: "spr",
        terms: [&["event=0x05,umask=0xcf"], &["event=0x05,umask=0xf0"]],
        is: |pmus, _| {
            pmus.get("cpu").and_then(|cpu| cpu.attribute("caps/pmu_name")).is_some_and(|it| it == "sapphire_rapids")
        },
    },
    Controller { family: "uncore_imc", prefix: "icx", terms: NAMED, is: |_, pmu| reads_with(pmu, 0x0f04) },
    Controller {
        family: "uncore_imc",
        prefix: "skx",
        terms: NAMED,
        is: |_, pmu| pmu.alias("cas_count_read").is_some(),
    },
    Controller {
        family: "amd_umc",
        prefix: "amd",
        terms: [&["event=0x0a,rdwrmask=1"], &["event=0x0a,rdwrmask=2"]],
        is: |_, _| true,
    },
];

/// The CPUs through which these PMUs are read, one for each socket.
fn socket_cpus(pmus: &[&Pmu]) -> Vec<u32> {
    pmus.iter().flat_map(|pmu| pmu.cpus.iter().copied()).sorted().dedup().collect()
}

/// The reads and writes of every controller, named as `mess-prv` needs them.
pub fn memory_gauges(pmus: &Pmus) -> Vec<Sampled> {
    let find = |kind: &'static Controller| {
        let own = pmus.numbered(kind.family).filter(|(_, pmu)| (kind.is)(pmus, pmu)).collect_vec();
        (!own.is_empty()).then_some((kind, own))
    };
    let Some((kind, controllers)) = CONTROLLERS.iter().find_map(find) else { return Vec::new() };
    let mut gauges = Vec::new();
    for (socket, cpu) in (0..).zip(socket_cpus(&controllers.iter().map(|it| it.1).collect_vec())) {
        let own = controllers.iter().filter(|(_, pmu)| pmu.cpus.contains(&cpu)).collect_vec();
        for (&&(number, pmu), ((direction, quantity), terms)) in iproduct!(&own, DIRECTIONS.into_iter().zip(kind.terms))
        {
            // AMD numbers on from socket to socket.
            let channel = number - if socket > 0 && pmu.cpus.len() == 1 { own[0].0 } else { 0 };
            let name = format!("{}_unc_imc{channel}::{CAS_COUNT}:{direction}:cpu={cpu}", kind.prefix);
            let events: Result<_> = terms.iter().map(|terms| Ok((pmu.event(terms)?, cpu))).collect();
            let gauge = Gauge { name, socket, quantity: quantity(channel) };
            gauges.extend(events.map(|events| Sampled { gauge, supply: Supply::Events(events, 1.0) }));
        }
    }
    gauges
}

pub fn expand(pmus: &Pmus, text: &str) -> Result<Vec<Sampled>> {
    let memory = memory_gauges(pmus);
    let mut found = if text.to_uppercase().contains(CAS_COUNT) {
        ensure!(
            !memory.is_empty(),
            "this machine has no counter `{text}`: sysfs shows no memory controller (uncore_imc_N or amd_umc_N). Virtual \
             machines seldom do; on bare metal, load the module intel_uncore or amd_uncore"
        );
        memory.iter().filter(|it| is_meant(text, &it.gauge.name)).cloned().collect()
    } else {
        by_sysfs_name(pmus, text)?
    };
    // Under whatever name they were asked for, reads and writes are the memory's.
    for sampled in found.iter_mut().filter(|it| it.gauge.quantity == Quantity::Other) {
        memory.iter().rfind(|it| it.supply == sampled.supply).into_iter().for_each(|it| *sampled = it.clone());
    }
    if found.is_empty() {
        let general =
            memory.iter().take(2).zip(DIRECTIONS).map(|(_, (direction, _))| format!("{CAS_COUNT}:{direction}"));
        let named = pmus.0.iter().flat_map(|pmu| pmu.aliases().map(|name| format!("{}/{name}/", pmu.name)));
        let known = general.chain(memory.iter().map(|it| it.gauge.name.clone())).chain(named);
        bail!(
            "this machine has no uncore counter `{text}`; {}",
            super::suggest(text, known.chain(["software/config=2/".into()]))
        );
    }
    Ok(found)
}

/// Whether `[PROCESSOR_unc_imcN::]UNC_M_CAS_COUNT:RD[:cpu=C]`, or the like, includes the gauge with this name.
fn is_meant(text: &str, name: &str) -> bool {
    let parts = |text: &str| {
        let text = text.to_uppercase().replace('.', ":");
        let (pmu, event) = text.split_once("::").unwrap_or(("", &text));
        let controller = pmu.split_once('_').map_or(pmu, |(_, controller)| controller);
        std::iter::once(controller).chain(event.split(':')).map(String::from).collect_vec()
    };
    let (wanted, own) = (parts(text), parts(name));
    let is_open = |index: usize, part: &str| index == 0 && part.is_empty() || index == 2 && part == "ALL";
    (3..=4).contains(&wanted.len())
        && wanted.iter().zip(&own).enumerate().all(|(index, (a, b))| a == b || is_open(index, a))
}

/// `pmu/terms/`, where `pmu` may stand for a numbered family, or an event's name alone.
fn by_sysfs_name(pmus: &Pmus, text: &str) -> Result<Vec<Sampled>> {
    let (terms, chosen): (_, Vec<&Pmu>) = match text.strip_suffix('/').and_then(|it| it.split_once('/')) {
        Some((name, terms)) => {
            let family =
                |name: String| pmus.get(&name).into_iter().chain(pmus.numbered(&name).map(|it| it.1)).collect_vec();
            (
                terms,
                [name.to_lowercase(), format!("uncore_{}", name.to_lowercase())].into_iter().flat_map(family).collect(),
            )
        }
        None => (text, pmus.0.iter().filter(|pmu| pmu.alias(text).is_some()).collect()),
    };
    let (sockets, mut found) = (socket_cpus(&chosen), Vec::new());
    for pmu in chosen {
        let event: Event = pmu.event(terms)?;
        // A PMU of the cores is summed over each socket's.
        let groups = match &*pmu.cpus {
            [] => online_cpus().into_iter().into_group_map_by(|&cpu| package_of(cpu).unwrap_or(0)),
            cpus => cpus.iter().copied().into_group_map_by(|cpu| sockets.partition_point(|it| it < cpu) as u32),
        };
        for (socket, cpus) in groups.into_iter().sorted() {
            let gauge =
                Gauge { name: format!("{}/{terms}/:cpu={}", pmu.name, cpus[0]), socket, quantity: Quantity::Other };
            found.push(Sampled { gauge, supply: Supply::Events(cpus.iter().map(|&cpu| (event, cpu)).collect(), 1.0) });
        }
    }
    Ok(found)
}
