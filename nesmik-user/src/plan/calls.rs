//! Finds the direct calls to a function, in its own file and through other files' PLT and GOT.

use std::cell::OnceCell;
use std::collections::HashMap;

use crate::arch::{self, Flow, Target};
use crate::symbols::Binary;

/// A PLT entry: a branch marker and a jump.
const STUB_BYTES: u64 = 16;

/// Built lazily, because most files are never asked.
#[derive(Default)]
pub struct CallIndex {
    slots: OnceCell<HashMap<String, Vec<u64>>>,
    /// The return addresses of the calls to each target. Calls to a PLT entry stand under its slot.
    calls: OnceCell<HashMap<Target, Vec<u64>>>,
}

impl CallIndex {
    /// The return addresses of the calls to the code at `address`.
    pub fn to_address(&self, binary: &Binary, address: u64) -> Vec<u64> {
        self.calls(binary).get(&Target::Direct(address)).cloned().unwrap_or_default()
    }

    /// The return addresses of the calls that the loader binds to `symbol`.
    pub fn to_import(&self, binary: &Binary, symbol: &str) -> Vec<u64> {
        let slots = self.slots.get_or_init(|| {
            let mut slots: HashMap<String, Vec<u64>> = HashMap::new();
            binary.imports().into_iter().for_each(|(slot, name)| slots.entry(name).or_default().push(slot));
            slots
        });
        let slots = slots.get(symbol).into_iter().flatten();
        slots.filter_map(|&slot| self.calls(binary).get(&Target::Slot(slot))).flatten().copied().collect()
    }

    fn calls(&self, binary: &Binary) -> &HashMap<Target, Vec<u64>> {
        self.calls.get_or_init(|| {
            let mut calls: HashMap<Target, Vec<u64>> = HashMap::new();
            let extents = binary.extents();
            for segment in binary.code() {
                let bytes = binary.bytes(segment.clone());
                for extent in extents.iter().filter(|extent| segment.contains(&extent.start)) {
                    let within = (extent.start - segment.start) as usize..(extent.end - segment.start) as usize;
                    for (target, address) in arch::calls(bytes.get(within).unwrap_or_default(), extent.start) {
                        calls.entry(target).or_default().push(address);
                    }
                }
            }
            let stubs: Vec<_> =
                calls.keys().filter_map(|&target| Some((target, slot_of_stub(binary, target)?))).collect();
            for (stub, slot) in stubs {
                let addresses = calls.remove(&stub).unwrap_or_default();
                calls.entry(slot).or_default().extend(addresses);
            }
            calls
        })
    }
}

pub fn slot_of_stub(binary: &Binary, target: Target) -> Option<Target> {
    let Target::Direct(address) = target else { return None };
    if binary.symbols_around(address).next().is_some() {
        return None;
    }
    let bytes = binary.bytes(address..address.saturating_add(STUB_BYTES));
    match arch::decode(&bytes, address).flatten().find(|instruction| !instruction.is_marker)?.flow {
        Flow::Jump { target: slot @ Target::Slot(_), .. } => Some(slot),
        _ => None,
    }
}
