//! The PMUs that sysfs describes, and the terms in which their events are written.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::Event;

const DEVICES: &str = "/sys/bus/event_source/devices";
/// Their configuration holds addresses in the caller's memory.
const NO_COUNTERS: [&str; 3] = ["kprobe", "uprobe", "breakpoint"];
const CONFIGS: [&str; 3] = ["config", "config1", "config2"];

pub fn read_line(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

pub fn file_names(folder: impl AsRef<Path>) -> impl Iterator<Item = String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().display().to_string()).sorted_by_key(|name| (name.len(), name.clone()))
}

/// Reads `0-3,7`.
fn numbers(list: &str) -> impl Iterator<Item = u32> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().map(u32::from)
}

pub fn online_cpus() -> Vec<u32> {
    numbers(&read_line("/sys/devices/system/cpu/online").unwrap_or_default()).collect()
}

pub fn package_of(cpu: u32) -> Option<u32> {
    read_line(format!("/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id"))?.parse().ok()
}

pub struct Pmu {
    pub name: String,
    kind: u32,
    folder: PathBuf,
    /// One for each socket or die that it serves. A PMU of the cores has none.
    pub cpus: Vec<u32>,
}

pub struct Pmus(pub Vec<Pmu>);

impl Pmus {
    pub fn read() -> Self {
        let read = |name: String| {
            let folder = Path::new(DEVICES).join(&name);
            let kind = read_line(folder.join("type"))?.parse().ok()?;
            let cpus = numbers(&read_line(folder.join("cpumask")).unwrap_or_default()).collect();
            Some(Pmu { name, kind, folder, cpus })
        };
        Self(file_names(DEVICES).filter(|name| !NO_COUNTERS.contains(&&**name)).filter_map(read).collect())
    }

    pub fn get(&self, name: &str) -> Option<&Pmu> {
        self.0.iter().find(|pmu| pmu.name.eq_ignore_ascii_case(name))
    }

    /// `family_0`, `family_1` and so on, each with its number.
    pub fn numbered<'a>(&'a self, family: &str) -> impl Iterator<Item = (u32, &'a Pmu)> {
        self.0
            .iter()
            .filter_map(move |pmu| Some((pmu.name.strip_prefix(family)?.strip_prefix('_')?.parse().ok()?, pmu)))
    }
}

impl Pmu {
    /// Those of its events that have names.
    pub fn aliases(&self) -> impl Iterator<Item = String> + use<> {
        file_names(self.folder.join("events")).filter(|name| !name.contains('.'))
    }

    pub fn alias(&self, name: &str) -> Option<Event> {
        let name = self.aliases().find(|own| own.eq_ignore_ascii_case(name))?;
        self.encode(&self.attribute(&format!("events/{name}"))?).ok()
    }

    pub fn attribute(&self, path: &str) -> Option<String> {
        read_line(self.folder.join(path))
    }

    /// `terms` is what stands between perf's slashes: the name of an event, values such as `umask=0xcf`, or both.
    pub fn event(&self, terms: &str) -> Result<Event> {
        let (first, rest) = terms.split_once(',').unwrap_or((terms, ""));
        match self.alias(first.trim()) {
            Some(event) => self.apply(event, rest),
            None => self.encode(terms),
        }
    }

    fn encode(&self, terms: &str) -> Result<Event> {
        self.apply(Event::plain(self.kind, 0), terms)
    }

    fn apply(&self, mut event: Event, terms: &str) -> Result<Event> {
        let formats = || file_names(self.folder.join("format"));
        for term in terms.to_lowercase().split(',').map(str::trim).filter(|term| !term.is_empty()) {
            let (name, value) = term.split_once('=').map_or((term, "1"), |(name, value)| (name.trim(), value.trim()));
            let whole = CONFIGS.contains(&name).then(|| format!("{name}:0-63"));
            let format = whole.or_else(|| self.attribute(&format!("format/{}", formats().find(|it| it == name)?)));
            let format = format.with_context(|| {
                let known = self.aliases().chain(formats()).chain(["config".into()]);
                format!("{} has no event or term `{name}`; {}", self.name, super::suggest(name, known))
            })?;
            let number = value.strip_prefix("0x").map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16));
            set_bits(&mut event.config, &format, number.with_context(|| format!("`{value}` is no number"))?)
                .with_context(|| format!("`{term}` does not suit {}", self.name))?;
        }
        Ok(event)
    }
}

/// The value's low bits fill the ranges of a format such as `config:8-15,32-55` in order.
fn set_bits(config: &mut [u64; 3], format: &str, mut value: u64) -> Result<()> {
    let (field, ranges) = format.split_once(':').context("its format is malformed")?;
    let field = &mut config[CONFIGS.iter().position(|it| *it == field).context("its format is not supported")?];
    for bit in numbers(ranges).filter(|&bit| bit < u64::BITS) {
        *field = *field & !(1 << bit) | (value & 1) << bit;
        value >>= 1;
    }
    ensure!(value == 0, "the value is too large for bits {ranges}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_is_spread_over_its_ranges_and_nothing_else_changes(before: u64, value in 0u64..1 << 33) {
            let mut config = [0, before, 0];
            let set = set_bits(&mut config, "config1:8-15,32-55", value);
            prop_assert_eq!(set.is_ok(), value < 1 << 32);
            let spread = (value & 0xff) << 8 | (value >> 8 & 0xff_ffff) << 32;
            prop_assert_eq!(config, [0, before & !0x00ff_ffff_0000_ff00 | spread, 0]);
        }
    }
}
