//! How Paraver numbers nodes, CPUs, tasks, threads and communicators, all from 1.

use anyhow::Result;
use itertools::Itertools;

use super::ascii;
use super::counters::Counters;
use crate::analysis::Experiment;

pub struct Layout {
    /// Per thread: `cpu:application:task:thread`. As in Extrae, each thread has a CPU of its own.
    pub objects: Vec<String>,
    /// The threads, by CPU.
    cpus: Vec<usize>,
    /// By the experiment's communicator.
    pub communicators: Vec<u64>,
    /// The lines that define them.
    definitions: Vec<String>,
    pub counters: Counters,
}

impl Layout {
    pub fn of(experiment: &Experiment) -> Self {
        let cpus: Vec<usize> =
            (0..experiment.threads.len()).sorted_by_key(|&thread| experiment.member_of(thread).host).collect();
        let mut objects = vec![String::new(); cpus.len()];
        for (&thread, cpu) in cpus.iter().zip(1..) {
            let (task, first) = (experiment.threads[thread].member + 1, experiment.member_of(thread).threads.start);
            objects[thread] = format!("{cpu}:1:{task}:{}", thread - first + 1);
        }
        let mut layout = Self {
            objects,
            cpus,
            communicators: vec![0; experiment.communicators.len()],
            definitions: Vec::new(),
            counters: Counters::of(experiment),
        };
        let ranks = experiment.ranks().len();
        if ranks > 0 {
            layout.define(&(0..ranks).collect_vec());
            (0..ranks).for_each(|member| _ = layout.define(&[member]));
        }
        for (id, communicator) in
            experiment.communicators.iter().enumerate().sorted_by_key(|(_, it)| (it.context, &it.groups))
        {
            let [first, second] =
                experiment.members_of(communicator).map(|group| group.into_iter().flatten().collect_vec());
            layout.communicators[id] = match (&*first, &*second) {
                _ if communicator.is_world => 1,
                ([], []) => continue,
                (&[only], []) if communicator.size() == 1 => only as u64 + 2,
                (group, []) | ([], group) => layout.define(group),
                _ => {
                    let groups = [&first, &second].map(|group| format!("{}:{}", layout.define(group), group[0] + 1));
                    layout.add(format_args!("i:1:{}:{}", layout.definitions.len() + 1, groups.join(":")).to_string())
                }
            };
        }
        layout
    }

    fn define(&mut self, members: &[usize]) -> u64 {
        self.add(format!(
            "c:1:{}:{}:{}",
            self.definitions.len() + 1,
            members.len(),
            members.iter().map(|member| member + 1).join(":")
        ))
    }

    fn add(&mut self, definition: String) -> u64 {
        self.definitions.push(definition + "\n");
        self.definitions.len() as u64
    }

    pub fn header(&self, experiment: &Experiment) -> Result<String> {
        let date = experiment.local_start()?.strftime("%d/%m/%Y at %H:%M").to_string();
        let threads = self.cpus.iter().counts_by(|&thread| experiment.member_of(thread).host);
        let nodes = (0..experiment.hosts.len()).map(|host| threads.get(&host).unwrap_or(&1)).join(",");
        let program = experiment.members.iter().map(|member| (member.threads.len(), member.host)).collect_vec();
        let sockets =
            self.counters.rows.chunk_by(|_, row| !row.is_socket).map(|rows| (rows.len(), rows[0].host)).collect_vec();
        let application = |tasks: Vec<(usize, usize)>| {
            format!(
                "{}({})",
                tasks.len(),
                tasks.iter().map(|(threads, host)| format!("{threads}:{}", host + 1)).join(",")
            )
        };
        let applications =
            [program, sockets].into_iter().filter(|tasks| !tasks.is_empty()).map(application).collect_vec();
        Ok(format!(
            "#Paraver ({date}):{}_ns:{}({nodes}):{}:{},{}\n{}",
            experiment.timeline_end(),
            experiment.hosts.len(),
            applications.len(),
            applications.join(":"),
            self.definitions.len(),
            self.definitions.concat()
        ))
    }

    pub fn row(&self, experiment: &Experiment) -> String {
        let (host, width) =
            (|thread| experiment.host_name(experiment.member_of(thread)), self.cpus.len().to_string().len());
        let by_host = self.cpus.iter().chunk_by(|&&thread| experiment.member_of(thread).host);
        let cpus = by_host
            .into_iter()
            .flat_map(|(_, threads)| threads.zip(1..))
            .map(|(&thread, cpu): (_, u32)| format!("{cpu:0width$}.{}", host(thread)));
        let threads = self.objects.iter().map(|object| format!("THREAD {}", object.split(':').skip(1).join(".")));
        let mut levels = vec![
            level("CPU", cpus.collect()),
            level("NODE", experiment.hosts.iter().map(|host| host.run.host.clone()).collect()),
            level("THREAD", threads.chain(self.counters.rows.iter().map(|row| row.name.clone())).collect()),
        ];
        // Elsewhere a task's number tells its rank.
        if !self.counters.rows.is_empty()
            || !experiment.members.iter().zip(0..).all(|(member, index)| member.rank() == Some(index))
        {
            let members = experiment.members.iter().map(|member| experiment.describe(member.threads.start));
            let sockets = self.counters.rows.iter().filter(|row| row.is_socket).map(|row| row.name.clone());
            levels.push(level("TASK", members.chain(sockets).collect()));
        }
        levels.join("\n")
    }
}

/// A part of a `.row`.
pub fn level(name: &str, rows: Vec<String>) -> String {
    format!("LEVEL {name} SIZE {}\n{}\n", rows.len(), rows.iter().map(|it| ascii(it)).join("\n"))
}
