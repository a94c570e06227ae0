//! Gives up the privilege that the front end was started with.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::Command;

use anyhow::{Context, Result};
use itertools::Itertools;
use nix::unistd::{self, Gid, Uid};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::CapabilitySet;

use crate::collector::{has_privilege, set_capabilities};

/// Variables to set for a launched command, so that it does not notice how we were started.
pub type Environment = Vec<(OsString, OsString)>;

/// Becomes the user who ran sudo, or drops file capabilities. Root itself stays root.
pub fn become_caller() -> Result<Environment> {
    if unistd::geteuid().is_root() {
        let id = |name| std::env::var(name).ok()?.parse::<u32>().ok();
        let (Some(uid @ 1..), Some(gid)) = (id("SUDO_UID"), id("SUDO_GID")) else { return Ok(Vec::new()) };
        return become_user(uid.into(), gid.into()).with_context(|| format!("cannot become user {uid}, who ran sudo"));
    }
    if !has_privilege() {
        return Ok(Vec::new());
    }
    set_capabilities(CapabilitySet::empty(), CapabilitySet::empty())?;
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    // The loader hides `LD_LIBRARY_PATH` and others from a program with capabilities.
    let variables = std::fs::read("/proc/self/environ")?;
    let split = |variable: &[u8]| {
        let (name, value) = variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
        Some((OsString::from_vec(name.into()), OsString::from_vec(value[1..].into())))
    };
    Ok(variables.split(|&byte| byte == 0).filter_map(split).collect())
}

fn become_user(uid: Uid, gid: Gid) -> Result<Environment> {
    // The system's own programs ask LDAP and the like, which a static binary cannot.
    let ask = |program: &str, arguments: [&str; 2]| {
        let output = Command::new(program).args(arguments).env_clear().env("PATH", "/usr/bin:/bin").output();
        String::from_utf8_lossy(&output.map(|it| it.stdout).unwrap_or_default()).trim_end().to_owned()
    };
    let (entry, groups) = (ask("getent", ["passwd", &uid.to_string()]), ask("id", ["-G", &uid.to_string()]));
    let groups = groups.split(' ').filter_map(|group| group.parse().ok().map(Gid::from_raw));
    unistd::setgroups(&groups.chain([gid]).unique().collect_vec())?;
    unistd::setresgid(gid, gid, gid)?;
    unistd::setresuid(uid, uid, uid)?;
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    let [name, _, _, _, _, home, shell] = entry.split(':').collect_vec()[..] else { return Ok(Vec::new()) };
    Ok([("HOME", home), ("SHELL", shell), ("USER", name), ("LOGNAME", name)]
        .map(|(name, value)| (name.into(), value.into()))
        .into())
}
