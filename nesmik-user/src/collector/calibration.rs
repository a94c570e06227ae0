//! Measures what a hit costs on this machine, by probing ourselves with the real programs.

use std::fs::File;

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use nesmik_common::capture::{Capture, Element, Length, Read};
use nesmik_common::site::{Action, Role, Site};
use nesmik_common::state::{MAX_REGIONS, RegionState};

use crate::arch::calibration::{EXIT_OFFSET, emulated, stepped};
use crate::kernel::{Batch, Links, Maps, Rings, Scope};
use crate::model::{Costs, Nanos, RegionId, now};
use crate::plan::{FileId, Placed};
use crate::targets::AddressSpace;

const ROUNDS: usize = 15;
const CALLS: u64 = 16;
/// No run gets this far.
const OWN_FILE: FileId = FileId(u32::MAX);
const OWN_REGION: u32 = MAX_REGIONS - 1;

/// Nothing else may be using the rings yet.
pub fn calibrate(links: &mut Links, maps: &mut Maps, rings: &mut Rings) -> Result<Costs> {
    let pid = super::own_pid();
    let [first, second] = [emulated, stepped].map(|function| function as usize as u64);
    let space = AddressSpace::of(pid.main_thread())?;
    let code = space.files.iter().find(|it| it.addresses.contains(&first)).context("our own code is in no file")?;
    maps.set_mappings(pid, [Placed { addresses: code.addresses.clone(), offset: code.offset, file: OWN_FILE }].iter())?;
    maps.adopt(pid, 0);
    let file = File::open("/proc/self/exe")?;
    for (role, action, distance) in [(Role::Leave, Action::Return, EXIT_OFFSET), (Role::Enter, Action::Enter, 0)] {
        let site = |start| (start + distance - code.addresses.start + code.offset, Site::new(action, OWN_REGION));
        links.plan(maps, OWN_FILE, role, [first, second].map(site).into())?;
        links.attach(maps, OWN_FILE, &file, role, Scope::Process(pid, pid.main_thread()), &mut Vec::new())?;
    }
    let [both_emulated, one_stepped] = [emulated, stepped].map(time_call);
    // As much as a typical call of MPI has.
    let read = [Read::new(1, Element::Word, Length::One), Read::default(), Read::default()];
    let capture = Capture { arguments: 6, on_entry: read, on_exit: read, ..Capture::default() };
    maps.set_region(RegionId(OWN_REGION), RegionState { capture, ..RegionState::zeroed() })?;
    let both_captured = time_call(emulated);
    // The probes stay, unused: to close a link starts a wait for RCU that others would queue behind.
    maps.disown(pid);
    rings.drain(&mut Batch::default());
    Ok(Costs {
        emulated: both_emulated / 2,
        stepped: one_stepped.saturating_sub(both_emulated / 2),
        capture: both_captured.saturating_sub(both_emulated) / 2,
    })
}

fn time_call(function: extern "C" fn(&[u32; 8])) -> Nanos {
    let mut rounds = [(); ROUNDS].map(|()| {
        let start = now();
        (0..CALLS).for_each(|_| function(&[0; 8]));
        (now() - start) / CALLS
    });
    *rounds.select_nth_unstable(ROUNDS / 2).1
}
