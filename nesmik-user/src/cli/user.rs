//! Gives up the privilege that the front end was started with.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid, User};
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
    let user = User::from_uid(uid)?;
    match &user {
        Some(user) => unistd::initgroups(&CString::new(&*user.name)?, gid)?,
        None => unistd::setgroups(&[gid])?,
    }
    unistd::setresgid(gid, gid, gid)?;
    unistd::setresuid(uid, uid, uid)?;
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    let variables = |user: User| {
        let name = OsString::from(user.name);
        [("HOME", user.dir.into()), ("SHELL", user.shell.into()), ("USER", name.clone()), ("LOGNAME", name)]
    };
    Ok(user.into_iter().flat_map(variables).map(|(name, value)| (name.into(), value)).collect())
}
