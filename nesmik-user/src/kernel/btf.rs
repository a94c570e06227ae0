//! Rust eBPF has no CO-RE relocations, so the offsets of kernel fields are looked up here.

use anyhow::{Context, Result};
use btf_rs::{Btf, Type};
use nesmik_common::state::KernelOffsets;

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";

pub fn offsets() -> Result<KernelOffsets> {
    let btf = std::fs::read(VMLINUX)
        .map_err(anyhow::Error::from)
        .and_then(|bytes| Ok(Btf::from_bytes(&bytes)?))
        .with_context(|| format!("cannot read {VMLINUX}; the kernel must be built with CONFIG_DEBUG_INFO_BTF"))?;
    let field = |structure: &str, name: &str| {
        let types = btf.resolve_types_by_name(structure).unwrap_or_default();
        types
            .iter()
            .find_map(|it| offset(&btf, it, name))
            .with_context(|| format!("this kernel has no {structure}.{name}"))
    };
    let task = |name| field("task_struct", name);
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
        signal_live: field("signal_struct", "live")?,
        signal_flags: field("signal_struct", "flags")?,
        pid_level: field("pid", "level")?,
        pid_numbers: field("pid", "numbers")?,
        pid_namespace_inum: field("pid_namespace", "ns")? + field("ns_common", "inum")?,
    })
}

/// Also looks into anonymous members, with which vendors keep their ABI.
fn offset(btf: &Btf, outer: &Type, name: &str) -> Option<u32> {
    let (Type::Struct(outer) | Type::Union(outer)) = outer else { return None };
    outer.members.iter().find_map(|member| {
        let inner = match btf.resolve_name(member).unwrap_or_default() {
            own if own == name => 0,
            own if own.is_empty() => offset(btf, &btf.resolve_chained_type(member).ok()?, name)?,
            _ => return None,
        };
        Some(member.bit_offset() / 8 + inner)
    })
}
