//! `uprobe_multi`: thousands of probes in one link. aya has it from 0.15, which will replace this file.

use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_prog_type};

const ATTACH_TYPE: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;

/// The start of `bpf_attr` for `BPF_PROG_LOAD`.
#[derive(Default)]
#[repr(C)]
struct ProgramLoad {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    log_level: u32,
    log_size: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    interface: u32,
    attach_type: u32,
}

/// `bpf_attr` for `BPF_LINK_CREATE`.
#[derive(Default)]
#[repr(C)]
struct LinkCreate {
    program: u32,
    target: u32,
    attach_type: u32,
    flags: u32,
    path: u64,
    offsets: u64,
    reference_counters: u64,
    cookies: u64,
    count: u32,
    uprobe_flags: u32,
    pid: u32,
    padding: u32,
}

/// # Safety
/// `attributes` must suit the command, which must return a descriptor, and the addresses in it must be valid.
unsafe fn bpf<T>(command: bpf_cmd, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: passed on to the caller.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) }),
    }
}

fn load_instructions<T>(name: &str, instructions: &[T], license: &CString) -> io::Result<OwnedFd> {
    let mut attributes = ProgramLoad {
        program_type: bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32,
        instruction_count: (size_of_val(instructions) / 8) as u32,
        instructions: instructions.as_ptr() as u64,
        license: license.as_ptr() as u64,
        attach_type: ATTACH_TYPE,
        ..ProgramLoad::default()
    };
    attributes.name.iter_mut().zip(name.bytes().take(15)).for_each(|(slot, byte)| *slot = byte);
    // SAFETY: the instructions and the licence outlive the call.
    unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &attributes) }
}

/// Loads programs of `object` against the maps that aya has made from it.
pub fn load<const N: usize>(object: &[u8], maps: &HashMap<String, RawFd>, names: [&str; N]) -> Result<Vec<OwnedFd>> {
    let mut object = aya_obj::Object::parse(object)?;
    let definitions = std::mem::take(&mut object.maps);
    let text_sections = object.functions.keys().map(|(section, _)| *section).collect();
    let maps = definitions.iter().filter_map(|(name, definition)| Some((&**name, *maps.get(name)?, definition)));
    object.relocate_maps(maps, &text_sections)?;
    object.relocate_calls(&text_sections)?;
    let load = |name: &str| {
        let function = &object.functions[&object.programs[name].function_key()];
        load_instructions(name, &function.instructions, &object.license).with_context(|| format!("loading `{name}`"))
    };
    // Verifying them is most of our start-up.
    std::thread::scope(|scope| {
        let loading = names.map(|name| scope.spawn(move || load(name)));
        loading.into_iter().map(|thread| thread.join().ok().context("loading a probe failed")?).collect()
    })
}

/// `pid` 0 means every process.
pub fn link(program: BorrowedFd, path: &str, offsets: &[u64], cookies: &[u64], pid: u32) -> io::Result<OwnedFd> {
    assert_eq!(offsets.len(), cookies.len());
    let path = CString::new(path)?;
    let attributes = LinkCreate {
        program: program.as_raw_fd() as u32,
        attach_type: ATTACH_TYPE,
        path: path.as_ptr() as u64,
        offsets: offsets.as_ptr() as u64,
        cookies: cookies.as_ptr() as u64,
        count: offsets.len() as u32,
        pid,
        ..LinkCreate::default()
    };
    // SAFETY: the path and both arrays, of `count` entries each, outlive the call.
    unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, &attributes) }
}

/// Whether links exist, and their process filter lets all threads through. The fix for that filter also made a
/// negative pid invalid.
pub fn is_supported() -> bool {
    const RETURN_ZERO: [[u8; 8]; 2] = [[0xb7, 0, 0, 0, 0, 0, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]];
    let Ok(program) = load_instructions("feature", &RETURN_ZERO, &c"Dual MIT/GPL".into()) else { return false };
    let error = |pid| link(std::os::fd::AsFd::as_fd(&program), "/", &[0], &[0], pid).err()?.raw_os_error();
    error(0) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}
