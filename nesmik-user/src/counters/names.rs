//! The names of what can be counted per thread: PAPI's, perf's, sysfs's and those of `struct rusage`.

use anyhow::{Context, Result, bail, ensure};
use itertools::{Itertools, iproduct};
use perf_event_open_sys::bindings::{PERF_TYPE_HW_CACHE, PERF_TYPE_RAW, PERF_TYPE_SOFTWARE};
use procfs::Current;

use super::wishes::Wish;
use super::{Event, Pmus};
use crate::model::{Counter, Family, Unit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    UserTime,
    SystemTime,
    PeakMemory,
    MinorFaults,
    MajorFaults,
    BlocksIn,
    BlocksOut,
    Waits,
    Preemptions,
}

/// The fields that Linux maintains, with their places in the structure.
const USAGES: [(&str, u32, Usage, Unit, &str); 9] = [
    ("ru_utime", 0, Usage::UserTime, Unit::Microseconds, "CPU time in user mode"),
    ("ru_stime", 1, Usage::SystemTime, Unit::Microseconds, "CPU time in the kernel"),
    ("ru_maxrss", 2, Usage::PeakMemory, Unit::PeakKibibytes, "Peak resident memory of the process"),
    ("ru_minflt", 6, Usage::MinorFaults, Unit::Count, "Page faults without I/O"),
    ("ru_majflt", 7, Usage::MajorFaults, Unit::Count, "Page faults with I/O"),
    ("ru_inblock", 9, Usage::BlocksIn, Unit::Count, "Blocks of 512 bytes read from storage"),
    ("ru_oublock", 10, Usage::BlocksOut, Unit::Count, "Blocks of 512 bytes written to storage"),
    ("ru_nvcsw", 14, Usage::Waits, Unit::Count, "Voluntary context switches"),
    ("ru_nivcsw", 15, Usage::Preemptions, Unit::Count, "Involuntary context switches"),
];

/// By their number.
const SOFTWARE: [(&[&str], &str); 9] = [
    (&["cpu-clock"], "Nanoseconds on a CPU"),
    (&["task-clock"], "Nanoseconds on a CPU"),
    (&["page-faults", "faults"], "Page faults"),
    (&["context-switches", "cs"], "Context switches"),
    (&["cpu-migrations", "migrations"], "Moves to another CPU"),
    (&["minor-faults"], "Page faults without I/O"),
    (&["major-faults"], "Page faults with I/O"),
    (&["alignment-faults"], "Unaligned accesses that the kernel has fixed"),
    (&["emulation-faults"], "Instructions that the kernel has emulated"),
];

/// perf's short names for events of the `cpu` PMU.
const SHORT: [(&str, &str); 2] = [("cycles", "cpu-cycles"), ("branches", "branch-instructions")];

// The parts of the names of cache events, by their number.
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const ACCESSES: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Same,
    /// Elsewhere, the event counts something else.
    OnIntel,
    Approximate(&'static str),
}

/// PAPI's name and number, perf's event, how well that fits, and what it counts.
const PRESETS: [(&str, u32, &str, Fit, &str); 13] = [
    ("PAPI_TOT_CYC", Counter::CYCLES, "cycles", Fit::Same, "Total cycles"),
    ("PAPI_TOT_INS", Counter::INSTRUCTIONS, "instructions", Fit::Same, "Instr completed"),
    ("PAPI_BR_INS", 55, "branches", Fit::Same, "Branches"),
    ("PAPI_REF_CYC", 107, "ref-cycles", Fit::Same, "Reference cycles"),
    ("PAPI_BR_MSP", 46, "branch-misses", Fit::Approximate("branches of all kinds"), "Mispredicted branches"),
    ("PAPI_L3_TCM", 8, "cache-misses", Fit::OnIntel, "L3 cache misses"),
    ("PAPI_L3_TCA", 90, "cache-references", Fit::OnIntel, "L3 cache accesses"),
    ("PAPI_L1_DCM", 0, "L1-dcache-load-misses", Fit::Approximate("loads only"), "L1D cache misses"),
    ("PAPI_L1_ICM", 1, "L1-icache-load-misses", Fit::Approximate("the kernel's generic event"), "L1I cache misses"),
    ("PAPI_LD_INS", 53, "L1-dcache-loads", Fit::OnIntel, "Loads"),
    ("PAPI_SR_INS", 54, "L1-dcache-stores", Fit::OnIntel, "Stores"),
    ("PAPI_TLB_DM", 20, "dTLB-load-misses", Fit::Approximate("loads only"), "Data TLB misses"),
    ("PAPI_TLB_IM", 21, "iTLB-load-misses", Fit::Approximate("the kernel's generic event"), "Instruction TLB misses"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Event(Event),
    Usage(Usage),
}

#[derive(Clone)]
pub struct Counted {
    pub counter: Counter,
    pub origin: Origin,
}

/// A name that we know, and where it comes from if this machine has it.
pub struct Entry {
    pub counter: Counter,
    pub origin: Option<Origin>,
}

impl Entry {
    fn perf(name: &str, description: &str, event: Option<Event>) -> Self {
        let preset = PRESETS.iter().find(|it| it.2 == name && it.3 == Fit::Same).map(|it| it.1);
        let counter = Counter { name: name.into(), description: description.into(), preset, ..Counter::default() };
        Self { counter, origin: event.map(Origin::Event) }
    }

    /// Asks the kernel.
    pub fn is_present(&self) -> bool {
        self.origin.is_some_and(|origin| !matches!(origin, Origin::Event(event) if event.is_absent()))
    }

    fn counted(self) -> Option<Counted> {
        Some(Counted { origin: self.origin.filter(|_| self.is_present())?, counter: self.counter })
    }
}

/// As in PAPI, the processor's events leave out the kernel, and with it our own probes.
fn in_user_mode(event: Event) -> Event {
    Event { excludes_kernel: true, ..event }
}

fn hardware(pmus: &Pmus) -> Vec<Entry> {
    let cpu = pmus.get("cpu");
    let generic = PRESETS.iter().map(|it| it.2).filter(|name| !CACHES[..5].iter().any(|it| name.starts_with(it)));
    let named = generic.map(String::from).chain(cpu.into_iter().flat_map(|cpu| cpu.aliases())).unique().map(|name| {
        let alias = SHORT.iter().find(|(short, _)| *short == name).map_or(&*name, |(_, alias)| alias);
        Entry::perf(&name, "Hardware event", cpu.and_then(|cpu| cpu.alias(alias)).map(in_user_mode))
    });
    let caches = iproduct!(0..CACHES.len(), 0..ACCESSES.len(), 0..2).map(|(cache, access, miss)| {
        let event = Event::plain(PERF_TYPE_HW_CACHE, (cache | access << 8 | miss << 16) as u64);
        Entry::perf(
            &format!("{}-{}", CACHES[cache], ACCESSES[access][miss]),
            "Cache event",
            cpu.map(|_| in_user_mode(event)),
        )
    });
    named.chain(caches).collect()
}

/// Every name, presets first.
pub fn catalog(pmus: &Pmus) -> Vec<Entry> {
    let hardware = hardware(pmus);
    let is_intel = pmus.get("cpu").is_some()
        && procfs::CpuInfo::current().is_ok_and(|info| info.vendor_id(0) == Some("GenuineIntel"));
    let presets = PRESETS.map(|(name, number, event, fit, description)| {
        let description = match fit {
            Fit::Approximate(how) => format!("{description}, approximate: {how}"),
            _ => description.into(),
        };
        let counter = Counter {
            name: name.into(),
            description,
            family: Family::Papi,
            preset: Some(number),
            is_approximate: matches!(fit, Fit::Approximate(_)),
            ..Counter::default()
        };
        let origin = hardware.iter().find(|it| it.counter.name == event).and_then(|it| it.origin);
        Entry { counter, origin: origin.filter(|_| is_intel || fit != Fit::OnIntel) }
    });
    let software = (0..).zip(SOFTWARE).flat_map(|(number, (names, description))| {
        names.iter().map(move |name| Entry::perf(name, description, Some(Event::plain(PERF_TYPE_SOFTWARE, number))))
    });
    let others = pmus.0.iter().filter(|pmu| pmu.cpus.is_empty() && pmu.name != "cpu").flat_map(|pmu| {
        pmu.aliases().map(move |name| Entry::perf(&format!("{}/{name}/", pmu.name), "PMU event", pmu.alias(&name)))
    });
    let usages = USAGES.map(|(name, place, usage, unit, description)| Entry {
        counter: Counter { family: Family::Usage(place), unit, ..Entry::perf(name, description, None).counter },
        origin: Some(Origin::Usage(usage)),
    });
    presets.into_iter().chain(hardware).chain(software).chain(others).chain(usages).collect()
}

/// Cycles and instructions, if the processor has both.
pub fn for_ipc(pmus: &Pmus) -> Vec<Counted> {
    let found = catalog(pmus).into_iter().take(2).map(Entry::counted);
    found.collect::<Option<_>>().unwrap_or_default()
}

pub fn find(pmus: &Pmus, wish: &Wish) -> Result<Vec<Counted>> {
    let mut found = match wish.name.eq_ignore_ascii_case("all") {
        true => catalog(pmus)
            .into_iter()
            .filter(|it| it.counter.name.starts_with("ru_"))
            .filter_map(Entry::counted)
            .collect(),
        false => vec![find_one(pmus, &wish.name)?],
    };
    for Counted { counter, origin } in &mut found {
        counter.is_per_process = wish.is_per_process;
        if let (Some(domain), Origin::Event(event @ Event { excludes_kernel: true, .. })) = (&wish.domain, origin) {
            count_in(event, domain);
        }
    }
    Ok(found)
}

/// `modes` has `u` for user mode and `k` for the kernel.
fn count_in(event: &mut Event, modes: &str) {
    (event.excludes_user, event.excludes_kernel) = (!modes.contains('u'), !modes.contains('k'));
}

fn find_one(pmus: &Pmus, text: &str) -> Result<Counted> {
    let is_modes = |modes: &str| ["u", "k", "uk", "ku"].contains(&modes);
    if let Some(at) = text.rfind([':', '/']).filter(|at| is_modes(&text[at + 1..])) {
        let mut found = find_one(pmus, text[..=at].trim_end_matches(':'))?;
        let Origin::Event(event) = &mut found.origin else { bail!("{} takes no modifier", found.counter.name) };
        count_in(event, &text[at + 1..]);
        found.counter.name = text.into();
        return Ok(found);
    }
    let mut catalog = catalog(pmus);
    let known = catalog.iter().position(|it| it.counter.name.eq_ignore_ascii_case(text));
    let entry = known.map(|index| Ok(catalog.remove(index))).or_else(|| spelt_out(pmus, text)).transpose()?;
    let what = if entry.is_some() { "this machine has no counter" } else { "there is no counter named" };
    entry.and_then(Entry::counted).with_context(|| {
        let present = catalog.into_iter().filter(Entry::is_present).map(|it| it.counter.name);
        format!("{what} `{text}`; {}", super::suggest(text, present))
    })
}

/// `r00c0` or `cpu/event=0xc0/`.
fn spelt_out(pmus: &Pmus, text: &str) -> Option<Result<Entry>> {
    if let Some(code) = text.strip_prefix('r').and_then(|hex| u64::from_str_radix(hex, 16).ok()) {
        let event = pmus.get("cpu").map(|_| in_user_mode(Event::plain(PERF_TYPE_RAW, code)));
        return Some(Ok(Entry::perf(text, "Raw event", event)));
    }
    let (name, terms) = text.strip_suffix('/')?.split_once('/')?;
    let event = pmus.get(name).map(|pmu| {
        ensure!(pmu.cpus.is_empty(), "{text} counts for a whole socket; name it with --uncore");
        pmu.event(terms).map(|event| if pmu.name == "cpu" { in_user_mode(event) } else { event })
    });
    Some(event.transpose().map(|event| Entry::perf(text, "PMU event", event)))
}

/// The perf events that these counters need, each once, under the name of the first to need it.
pub fn events(counted: &[Counted]) -> Vec<(&str, Event)> {
    let event = |it: &Counted| match it.origin {
        Origin::Event(event) => Some(event),
        Origin::Usage(Usage::UserTime | Usage::SystemTime) => Some(Event::CPU_CLOCK),
        Origin::Usage(_) => None,
    };
    counted.iter().filter_map(|it| Some((&*it.counter.name, event(it)?))).unique_by(|&(_, event)| event).collect()
}
