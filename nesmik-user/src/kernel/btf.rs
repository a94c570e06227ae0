//! Rust eBPF has no CO-RE relocations, so the offsets of kernel fields are looked up here.

use anyhow::{Context, Result};
use btf_rs::{Backend, Btf, Type};
use nesmik_common::counters::PeakOffsets;
use nesmik_common::state::KernelOffsets;

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";

pub struct Structures(Btf);

impl Structures {
    pub fn read() -> Result<Self> {
        // Mapping it is several times quicker, but only newer kernels allow that.
        Btf::from_file_with_backend(VMLINUX, Backend::Mmap)
            .or_else(|_| Btf::from_file(VMLINUX))
            .map(Self)
            .with_context(|| format!("cannot read {VMLINUX}; the kernel must be built with CONFIG_DEBUG_INFO_BTF"))
    }

    fn named(&self, structure: &str) -> Vec<Type> {
        self.0.resolve_types_by_name(structure).unwrap_or_default()
    }

    pub fn offset(&self, structure: &str, name: &str) -> Result<u32> {
        let found = self.named(structure).iter().find_map(|it| self.offset_in(it, name));
        found.with_context(|| format!("this kernel has no {structure}.{name}"))
    }

    /// Also looks into anonymous members, with which vendors keep their ABI.
    fn offset_in(&self, outer: &Type, name: &str) -> Option<u32> {
        let (Type::Struct(outer) | Type::Union(outer)) = outer else { return None };
        outer.members.iter().find_map(|member| {
            let inner = match self.0.resolve_name(member).unwrap_or_default() {
                own if own == name => 0,
                own if own.is_empty() => self.offset_in(&self.0.resolve_chained_type(member).ok()?, name)?,
                _ => return None,
            };
            Some(member.bit_offset() / 8 + inner)
        })
    }

    pub fn offsets(&self) -> Result<KernelOffsets> {
        let task = |name| self.offset("task_struct", name);
        Ok(KernelOffsets {
            task_pid: task("pid")?,
            task_thread_pid: task("thread_pid")?,
            task_group_leader: task("group_leader")?,
            task_signal: task("signal")?,
            task_stack: task("stack")?,
            task_on_cpu: task("on_cpu")?,
            task_nvcsw: task("nvcsw")?,
            task_nivcsw: task("nivcsw")?,
            task_sas_ss_sp: task("sas_ss_sp")?,
            signal_live: self.offset("signal_struct", "live")?,
            signal_flags: self.offset("signal_struct", "flags")?,
            pid_level: self.offset("pid", "level")?,
            pid_numbers: self.offset("pid", "numbers")?,
            pid_namespace_inum: self.offset("pid_namespace", "ns")? + self.offset("ns_common", "inum")?,
        })
    }

    pub fn peak_offsets(&self) -> Result<PeakOffsets> {
        const FILE_ANONYMOUS_SHARED: [u32; 3] = [0, 1, 3];
        // The counts of resident pages were plain words before they became counters per CPU.
        let (size, count) = match (self.offset("mm_rss_stat", "count"), self.named("percpu_counter").first()) {
            (Err(_), Some(Type::Struct(counter))) => (counter.size() as u32, self.offset("percpu_counter", "count")?),
            (count, _) => (8, count?),
        };
        let resident = self.offset("mm_struct", "rss_stat")? + count;
        Ok(PeakOffsets {
            task_mm: self.offset("task_struct", "mm")?,
            signal_maxrss: self.offset("signal_struct", "maxrss")?,
            mm_hiwater_rss: self.offset("mm_struct", "hiwater_rss")?,
            mm_resident: FILE_ANONYMOUS_SHARED.map(|kind| resident + kind * size),
        })
    }
}
