//! The global definitions and the anchor. Ids are dense from 0, and everything is defined before it is used.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::encoding::{DEFINITION_CHUNK_BYTES, END_OF_FILE, EVENT_CHUNK_BYTES, Fields, UNDEFINED, chunk_header};
use super::events::{PROGRAM_NAME, Summary, added_regions};
use super::{MPI, OPENMP, Term};
use crate::analysis::Experiment;
use crate::backends::Output;
use crate::model::{Name, Region, RegionKind};

const VERSION: [u8; 3] = [3, 0, 2];
const PROPERTIES: [&str; 4] = [
    "OTF2::MPI_COMMUNICATION_COMPLETE",
    "OTF2::THREAD_FORK_JOIN_EVENT_COMPLETE",
    "OTF2::THREAD_CREATE_WAIT_EVENT_COMPLETE",
    "OTF2::THREAD_LOCK_EVENT_COMPLETE",
];

#[derive(Clone, Copy)]
pub enum Kind {
    ClockProperties = 5,
    Paradigm,
    String = 10,
    SystemTreeNode = 12,
    LocationGroup,
    Location,
    Region,
    Group = 18,
    MetricMember,
    MetricClass,
    MetricInstance,
    Communicator,
    SystemTreeNodeDomain = 27,
    Intercommunicator = 43,
}

/// The types of groups.
const LOCATIONS: u8 = 4;
const MEMBERS: u8 = 5;
/// The types of locations.
const THREAD: u8 = 1;
const METRICS: u8 = 3;

#[derive(Default)]
pub struct Definitions {
    bytes: Vec<u8>,
    count: u64,
    strings: HashMap<String, u64>,
    groups: u64,
}

impl Definitions {
    pub fn add(&mut self, kind: Kind, fields: &mut Fields) {
        let used = self.bytes.len() % DEFINITION_CHUNK_BYTES;
        if used == 0 || used + fields.size() + END_OF_FILE.len() >= DEFINITION_CHUNK_BYTES {
            self.bytes.resize(self.bytes.len().next_multiple_of(DEFINITION_CHUNK_BYTES), 0);
            self.bytes.extend(chunk_header(1, 0));
        }
        fields.finish(kind as u8, true, &mut self.bytes);
        self.count += 1;
    }

    pub fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let id = self.strings.len() as u64;
            self.strings.insert(text.into(), id);
            self.add(Kind::String, Fields::default().number(id).text(text));
            id
        })
    }

    fn group(&mut self, kind: u8, paradigm: Term, members: impl IntoIterator<Item = usize>) -> u64 {
        let members = members.into_iter().map(|member| member as u64).collect_vec();
        let legacy = match (paradigm, kind) {
            (MPI, LOCATIONS) => 6,
            (MPI, _) => 4,
            _ => 0,
        };
        let mut fields = Fields::default();
        fields
            .numbers([self.groups, 0])
            .byte(legacy)
            .number(members.len() as u64)
            .numbers(members)
            .byte(kind)
            .byte(paradigm.0)
            .number(0);
        self.add(Kind::Group, &mut fields);
        self.groups += 1;
        self.groups - 1
    }

    pub fn tree_node(&mut self, id: u64, name: &str, class: &str, parent: u64, domain: u8) {
        let [name, class] = [name, class].map(|text| self.string(text));
        self.add(Kind::SystemTreeNode, Fields::default().numbers([id, name, class, parent]));
        self.add(Kind::SystemTreeNodeDomain, Fields::default().number(id).byte(domain));
    }

    fn process(&mut self, id: usize, name: &str, host: usize) {
        let name = self.string(name);
        self.add(
            Kind::LocationGroup,
            Fields::default().numbers([id as u64, name]).byte(1).numbers([host as u64 + 1, UNDEFINED]),
        );
    }

    fn location(&mut self, id: usize, name: &str, kind: u8, events: u64, process: usize) {
        let name = self.string(name);
        self.add(
            Kind::Location,
            Fields::default().numbers([id as u64, name]).byte(kind).numbers([events, process as u64]),
        );
    }

    fn system(&mut self, experiment: &Experiment, summary: &Summary) {
        self.tree_node(0, "Linux", "machine", UNDEFINED, 0);
        (1..).zip(&experiment.hosts).for_each(|(id, host)| self.tree_node(id, &host.run.host, "node", 0, 1));
        for (id, member) in experiment.members.iter().enumerate() {
            self.process(id, &super::process_name(experiment, id), member.host);
        }
        for (id, thread) in experiment.threads.iter().enumerate() {
            self.location(id, &super::thread_name(experiment, id), THREAD, summary.events[id], thread.member);
        }
        // As in Score-P, a host's metrics are recorded within its first process.
        let mut free = experiment.members.len()..;
        for recorder in &summary.recorders {
            let name = format!("Sockets of {}", experiment.hosts[recorder.host].run.host);
            let first = experiment.members.iter().position(|member| member.host == recorder.host);
            let process = first.or_else(|| free.next().inspect(|&id| self.process(id, &name, recorder.host)));
            self.location(recorder.location, &name, METRICS, recorder.events, process.unwrap_or_default());
        }
    }

    fn regions(&mut self, experiment: &Experiment) {
        let added = added_regions(experiment).map(|label| Region {
            label: label.into(),
            name: Name::verbatim(label),
            kind: RegionKind::Mpi,
            ..Region::default()
        });
        let added = added.collect_vec();
        for (id, region) in (0..).zip(experiment.regions.iter().chain(&added)) {
            // Scalasca tells OpenMP's constructs by their canonical names.
            let canonical = if super::paradigm(region) == OPENMP { &region.label } else { &region.name.symbol };
            let [name, description, file, canonical] =
                [&*region.label, &region.caveat(), super::file(region), canonical].map(|it| self.string(it));
            let line = region.source.as_ref().map_or(0, |source| source.line.into());
            self.region(
                [id, name, description],
                [file, line, 0, canonical],
                [super::role(region), super::paradigm(region)],
            );
        }
        // Scalasca looks the program up among the regions.
        let id = (experiment.regions.len() + added.len()) as u64;
        self.region([id, PROGRAM_NAME, 0], [0, 0, 0, PROGRAM_NAME], [(31, "artificial"), (6, "measurement")]);
    }

    fn region(&mut self, names: [u64; 3], source: [u64; 4], [role, paradigm]: [Term; 2]) {
        self.add(
            Kind::Region,
            Fields::default().numbers(names).byte(0).numbers(source).byte(role.0).byte(paradigm.0).number(0),
        );
    }

    fn communicators(&mut self, experiment: &Experiment, summary: &Summary) {
        if !experiment.ranks().is_empty() || !experiment.communicators.is_empty() {
            self.group(LOCATIONS, MPI, experiment.ranks().iter().map(|member| member.threads.start));
        }
        for (id, communicator) in (0..).zip(&experiment.communicators) {
            let name = self.string(if communicator.is_world { "MPI_COMM_WORLD" } else { "" });
            let [first, second] = experiment.members_of(communicator).map(|group| group.into_iter().flatten());
            let mut fields = Fields::default();
            fields.numbers([id, name, self.group(MEMBERS, MPI, first)]);
            if communicator.is_inter() {
                fields.number(self.group(MEMBERS, MPI, second));
            }
            self.add(
                if communicator.is_inter() { Kind::Intercommunicator } else { Kind::Communicator },
                fields.numbers([UNDEFINED, 0]),
            );
        }
        if !summary.teams.is_empty() {
            self.group(LOCATIONS, OPENMP, 0..experiment.threads.len());
        }
        for (threads, &number) in summary.teams.iter().sorted_by_key(|&(_, number)| number) {
            let (name, group) =
                (self.string(&format!("Thread team {number}")), self.group(MEMBERS, OPENMP, threads.iter().copied()));
            self.add(
                Kind::Communicator,
                Fields::default().numbers([
                    (experiment.communicators.len() + number) as u64,
                    name,
                    group,
                    UNDEFINED,
                    0,
                ]),
            );
        }
    }
}

pub fn write(experiment: &Experiment, summary: &Summary, output: &Output) -> Result<()> {
    let mut definitions = Definitions::default();
    definitions.add(
        Kind::ClockProperties,
        Fields::default().numbers([1_000_000_000, 0, experiment.timeline_end(), experiment.started]),
    );
    let [_, program] = ["", Some(experiment.program()).filter(|name| !name.is_empty()).unwrap_or("program")]
        .map(|it| definitions.string(it));
    ensure!(program == PROGRAM_NAME, "the strings are out of order");
    for (paradigm, name, class, is_used) in
        [(MPI, "MPI", 0, !experiment.ranks().is_empty()), (OPENMP, "OpenMP", 1, !summary.teams.is_empty())]
    {
        if is_used {
            let name = definitions.string(name);
            definitions.add(Kind::Paradigm, Fields::default().byte(paradigm.0).number(name).byte(class));
        }
    }
    definitions.system(experiment, summary);
    definitions.regions(experiment);
    definitions.metrics(experiment, &summary.recorders);
    definitions.communicators(experiment, summary);
    output.file("traces.def", |file| Ok(file.write_all(&[&definitions.bytes[..], &END_OF_FILE].concat())?))?;

    let words = |numbers: [u64; 2]| numbers.map(u64::to_le_bytes).concat();
    let caveat = Region { doubts: experiment.doubts.clone(), ..Region::default() }.caveat();
    let anchor = [
        &b"\x03\x42OTF2\0\x03\x02"[..],
        &VERSION,
        &words([EVENT_CHUNK_BYTES as u64, DEFINITION_CHUNK_BYTES as u64]),
        // Plain files, not compressed.
        &[1, 1],
        &words([(experiment.threads.len() + summary.recorders.len()) as u64, definitions.count]),
        format!("\0nesmik-trace {}\0{caveat}\0", env!("CARGO_PKG_VERSION")).as_bytes(),
        &(PROPERTIES.len() as u32).to_le_bytes(),
        PROPERTIES.map(|name| format!("{name}\0true\0")).concat().as_bytes(),
        // The trace's id, and no snapshots or thumbnails.
        &words([experiment.started, 0]),
        &[0x02, 0x01, 0x00],
    ]
    .concat();
    output.file("traces.otf2", |file| Ok(file.write_all(&anchor)?))
}
