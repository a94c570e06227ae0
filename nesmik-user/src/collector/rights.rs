//! What the collector may do, and for whom.

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::kernel::{Options, has_uprobe_multi};
use crate::model::{Pid, Tid};

const ESSENTIAL: CapabilitySet = CapabilitySet::BPF.union(CapabilitySet::PERFMON);
/// To read other users' processes and deleted files, to answer holds in time, and to map rings.
const USEFUL: CapabilitySet = CapabilitySet::SYS_PTRACE
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::CHECKPOINT_RESTORE)
    .union(CapabilitySet::SYS_NICE)
    .union(CapabilitySet::IPC_LOCK);

fn permitted() -> CapabilitySet {
    thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.permitted)
}

/// Whether this process could load eBPF programs.
pub fn has_privilege() -> bool {
    permitted().contains(ESSENTIAL) || permitted().contains(CapabilitySet::SYS_ADMIN)
}

/// Applies to this thread and to those that it starts.
pub fn set_capabilities(effective: CapabilitySet, permitted: CapabilitySet) -> Result<()> {
    Ok(thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() })?)
}

#[derive(Clone, Copy)]
pub struct Rights {
    /// The privilege comes from file capabilities, so the caller is no more than a user.
    pub is_borrowed: bool,
}

impl Rights {
    /// Gives up the capabilities that we have no use for.
    pub fn limit(options: Options) -> Result<Self> {
        ensure!(has_privilege(), "tracing needs root, or the capabilities CAP_BPF and CAP_PERFMON; run it with sudo");
        // A link per process and file; and kernels before 5.11 charge maps to the locked memory.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });

        set_capabilities(permitted(), permitted())?;
        let is_modern = permitted().contains(ESSENTIAL) && !options.without_uprobe_multi && has_uprobe_multi();
        let for_tracefs = if is_modern { CapabilitySet::empty() } else { CapabilitySet::SYS_ADMIN };
        let kept = permitted() & (ESSENTIAL | USEFUL | for_tracefs);
        set_capabilities(kept, kept)?;
        thread::set_no_new_privs(true)?;
        Ok(Self { is_borrowed: !geteuid().is_root() })
    }

    /// Lets the kernel say whether the caller could attach a debugger.
    pub fn check_target(self, pid: Pid) -> Result<()> {
        let thread = crate::targets::live_thread(pid).unwrap_or(pid.main_thread());
        ensure!(
            self.may_open(thread, "mem"),
            "you may not ptrace process {pid}, and so may not trace it; run as its owner, or with sudo"
        );
        Ok(())
    }

    /// Narrows whose programs we watch to those that the caller may trace.
    pub fn watched(self, user: Option<u32>) -> Option<u32> {
        self.is_borrowed.then(|| geteuid().as_raw()).or(user)
    }

    /// Only the caller may have its children followed.
    pub fn check_parent(self, pid: Pid) -> Result<()> {
        ensure!(!self.is_borrowed || pid.0 == std::os::unix::process::parent_id(), "process {pid} is not the caller");
        Ok(())
    }

    /// A descendant is out of bounds once it has other credentials, as after running a set-user-ID program.
    pub fn may_follow(self, thread: Tid) -> bool {
        self.may_open(thread, "auxv")
    }

    fn may_open(self, thread: Tid, file: &str) -> bool {
        !self.is_borrowed || self.as_caller(|| Ok(std::fs::File::open(format!("/proc/{thread}/{file}"))?)).is_ok()
    }

    /// Does something with no more rights than the caller has.
    pub fn as_caller<T>(self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.is_borrowed {
            return action();
        }
        let own = permitted();
        let done = set_capabilities(CapabilitySet::empty(), own).and_then(|()| action());
        set_capabilities(own, own).and(done)
    }
}
