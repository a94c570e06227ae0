//! Loads the eBPF object.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use aya::maps::{Array, Map, MapData};
use aya::programs::{Iter, ProgramError, RawTracePoint, UProbe};
use aya::{Btf, BtfError, Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use nesmik_common::counters::Layout;
use nesmik_common::record::TaskState;
use nesmik_common::state::{Config, MAX_RINGS};

use super::btf::Structures;
use super::journals::possible_cpus;
use super::links::Mechanism;
use super::rings::RING_BYTES;
use super::{Formula, Holds, Links, Maps, Rings, Tracefs, multi, readings};
use crate::counters::{Opened, Place, Plan, online_cpus};

/// Regenerate with `cargo xtask build-ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("nesmik.bpf.o");

/// In the order of `Role`.
const PROBE_PROGRAMS: [&str; 3] = ["enter", "leave", "runtime"];
/// In order of execution: a hold comes after the bookkeeping.
const LIFECYCLE_PROGRAMS: [(&str, &str); 5] = [
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("hold_exec", "sched_process_exec"),
    ("hold_fork", "sched_process_fork"),
];

const MALFORMED: &str = "the kernel's BTF is malformed";

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Options {
    pub verbose: bool,
    /// Use the mechanism of older kernels, even where the newer one exists.
    pub without_uprobe_multi: bool,
    /// Whether the end of a call can raise the level while probes are out.
    pub exit_alarms: bool,
}

pub fn start_logging(options: Options) {
    let level = if options.verbose { log::LevelFilter::Debug } else { log::LevelFilter::Off };
    let start = Instant::now();
    let mut logger = env_logger::Builder::new();
    logger
        .filter_module("nesmik", level)
        .format(move |line, record| writeln!(line, "[{:.4}] {}", start.elapsed().as_secs_f64(), record.args()))
        .init();
}

pub use multi::is_supported as has_uprobe_multi;

pub struct Kernel {
    ebpf: Ebpf,
    /// Until the task iterator is loaded.
    btf: Option<JoinHandle<Result<Btf, BtfError>>>,
    /// Of each map, by name.
    descriptors: HashMap<String, i32>,
    cookies: bool,
    rings: u32,
    catcher_cpus: [u32; 2],
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    /// Of a reading of a thread's counters, and how each follows from that.
    pub layout: Layout,
    pub formulas: Vec<Formula>,
    /// The events count while these are open.
    _events: Vec<(Array<MapData, i32>, Vec<Opened>)>,
}

impl Kernel {
    /// Creates the maps. No program runs yet.
    pub fn new(options: Options, counters: &mut Plan) -> Result<Self> {
        let cookies = !options.without_uprobe_multi && multi::is_supported();
        let rings = (std::thread::available_parallelism()?.get() as u32).next_power_of_two().min(MAX_RINGS);
        let allowed = crate::targets::cpus(crate::model::Tid(0));
        let catcher_cpus = [allowed.first(), allowed.last()].map(|cpu| cpu.copied().unwrap_or(0));
        // Each of the three reads all of the kernel's BTF.
        let loader = std::thread::spawn(EbpfLoader::new);
        let structures = Structures::read()?;
        let offsets = structures.offsets()?;
        let btf = Some(std::thread::spawn(Btf::from_sys_fs));
        let mut loader = loader.join().ok().context(MALFORMED)?;
        let cpus = online_cpus();
        let opened = counters.open(&cpus.iter().map(|&cpu| Place::Cpu(cpu)).collect::<Vec<_>>())?;
        let (layout, formulas) = readings::lay_out(counters, &structures)?;
        let config = Config {
            first_catcher_cpu: catcher_cpus[0],
            last_catcher_cpu: catcher_cpus[1],
            pid_namespace: std::fs::metadata("/proc/self/ns/pid")?.ino() as u32,
            ring_mask: rings - 1,
            cookies: cookies.into(),
            verbose: options.verbose.into(),
            exit_alarms: options.exit_alarms.into(),
            offsets,
            counters: layout,
        };
        let ring_names: Vec<String> = (0..rings).map(|index| format!("RING{index}")).collect();
        loader.btf(None).override_global("CONFIG", bytemuck::bytes_of(&config), true);
        for name in &ring_names {
            loader.map_max_entries(name, RING_BYTES);
        }
        loader.map_max_entries("JOURNALS", possible_cpus()?);
        if !cookies {
            loader.map_max_entries("MAPPINGS", 1 << 12).map_max_entries("SITES", 1 << 18);
        }
        if layout.values > 0 {
            loader.map_max_entries("METERS", 1 << 15);
        }
        let mut ebpf = loader.load(OBJECT).context("cannot create eBPF maps; `nesmik-trace doctor` may tell why")?;
        let descriptors =
            ebpf.maps().map(|(name, map)| Ok((name.to_owned(), descriptor(map)?))).collect::<Result<_>>()?;
        let fill = |(number, opened): (usize, Vec<Opened>)| {
            // aya's own type for such a map takes only events for output.
            let Some(Map::PerfEventArray(map)) = ebpf.take_map(&format!("EVENT{number}")) else {
                bail!("too many events")
            };
            let mut map = Array::try_from(Map::Array(map))?;
            cpus.iter().zip(&opened).try_for_each(|(&cpu, event)| map.set(cpu, event.as_fd().as_raw_fd(), 0))?;
            Ok((map, opened))
        };
        let events = opened.into_iter().enumerate().map(fill).collect::<Result<_>>()?;
        Ok(Self {
            ebpf,
            btf,
            descriptors,
            cookies,
            rings,
            catcher_cpus,
            logger: None,
            layout,
            formulas,
            _events: events,
        })
    }

    fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
    {
        Ok(self.ebpf.program_mut(name).with_context(|| format!("the eBPF object has no `{name}`"))?.try_into()?)
    }

    pub fn maps(&mut self) -> Result<Maps> {
        Maps::take(&mut self.ebpf, self.cookies)
    }

    pub fn rings(&mut self) -> Result<Rings> {
        Rings::take(&mut self.ebpf, self.rings)
    }

    pub fn holds(&mut self) -> Result<Holds> {
        Holds::take(&mut self.ebpf, self.catcher_cpus)
    }

    /// Shows what the programs have logged.
    pub fn flush_log(&mut self) {
        self.logger.iter_mut().for_each(EbpfLogger::flush);
    }

    /// Loads the probe programs, and those that make the descendants of targets targets.
    pub fn start(&mut self) -> Result<Links> {
        if self.cookies {
            let descriptors = self.descriptors.clone();
            return std::thread::scope(|scope| {
                let programs = scope.spawn(|| multi::load(OBJECT, &descriptors, PROBE_PROGRAMS));
                self.follow_processes()?;
                Ok(Links::new(Mechanism::Multi, programs.join().ok().context("loading the probes failed")??))
            });
        }
        self.follow_processes()?;
        let programs = PROBE_PROGRAMS.into_iter().map(|name| -> Result<OwnedFd> {
            let program: &mut UProbe = self.program(name)?;
            explain(name, program.load())?;
            Ok(program.fd()?.as_fd().try_clone_to_owned()?)
        });
        let programs = programs.collect::<Result<_>>()?;
        Ok(Links::new(Mechanism::Tracefs(Arc::new(Tracefs::open()?)), programs))
    }

    fn follow_processes(&mut self) -> Result<()> {
        let switches = (self.layout.events > 0).then_some(("on_switch", "sched_switch"));
        for (name, tracepoint) in LIFECYCLE_PROGRAMS.into_iter().chain(switches) {
            let program: &mut RawTracePoint = self.program(name)?;
            explain(name, program.load())?;
            program.attach(tracepoint)?;
        }
        self.logger = log::log_enabled!(log::Level::Debug).then(|| EbpfLogger::init(&mut self.ebpf)).transpose()?;
        Ok(())
    }

    pub fn tasks(&mut self) -> Result<Tasks<'_>> {
        let btf = self.btf.take();
        let program: &mut Iter = self.program("tasks")?;
        if let Some(btf) = btf {
            explain("tasks", program.load("task", &btf.join().ok().context(MALFORMED)??))?;
        }
        Ok(Tasks(program))
    }
}

/// The verifier's log is for developers, so only `--verbose` shows it.
fn explain(name: &str, loaded: Result<(), ProgramError>) -> Result<()> {
    match loaded {
        Err(ProgramError::LoadError { io_error, verifier_log }) => {
            log::debug!("{verifier_log}");
            bail!("the kernel rejects the eBPF program `{name}` ({io_error}); `nesmik-trace doctor` may tell why")
        }
        other => Ok(other?),
    }
}

fn descriptor(map: &Map) -> Result<i32> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::PerCpuArray(data)
        | Map::PerfEventArray(data)
        | Map::RingBuf(data) => Ok(data.fd().as_fd().as_raw_fd()),
        _ => bail!("the eBPF object has a map of an unexpected kind"),
    }
}

pub struct Tasks<'a>(&'a mut Iter);

impl Tasks<'_> {
    /// Every thread of every target.
    pub fn list(&mut self) -> Result<Vec<TaskState>> {
        let link = self.0.attach()?;
        let mut file: File = self.0.take_link(link)?.into_file()?;
        let mut bytes = Vec::new();
        // The iterator gives up for a moment after a million tasks without output.
        while file.read_to_end(&mut bytes).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {}
        Ok(bytes.chunks_exact(size_of::<TaskState>()).map(bytemuck::pod_read_unaligned).collect())
    }
}
