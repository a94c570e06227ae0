//! Finds out which site has fired.

use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::programs::ProbeContext;
use nesmik_common::arch::SavedRegisters;
use nesmik_common::site::{Role, Site};
use nesmik_common::state::site_key;

use crate::maps::{LOST_EVENTS, MAPPINGS, SITES, config, count, entry};
use crate::memory::user;
use crate::task::Task;
use crate::thread::Thread;

/// Positions on a goroutine's stack count down from here, because the stack itself moves as it grows.
const GO_STACK_TOP: u64 = 1 << 47;

/// An address this near to one on the thread's own stack is on it too: a signal's frame is larger.
const SAME_STACK_BYTES: u64 = 256;

pub struct Hit<'a> {
    pub site: Site,
    pub registers: &'a SavedRegisters,
    pub thread: &'static mut Thread,
    /// The address that the site's offset leads to.
    pub address: u64,
    /// The same, comparable with the positions of the thread's frames.
    pub position: u64,
}

impl<'a> Hit<'a> {
    #[inline(always)]
    pub fn of(context: &'a ProbeContext, role: Role) -> Option<Self> {
        // SAFETY: a uprobe's context is the thread's `pt_regs`.
        let registers = unsafe { &*context.regs.cast::<SavedRegisters>() };
        let mut thread = Thread::current()?;
        let site = if config!(cookies) != 0 {
            // SAFETY: the argument is the program's context.
            Site(unsafe { bpf_get_attach_cookie(context.regs.cast()) })
        } else {
            by_address(thread.pid, role, registers.ip)?
        };
        if site == Site::INERT {
            return None;
        }
        let address = registers.sp.wrapping_add_signed(site.offset());
        let is_plain = address.abs_diff(thread.plain) <= SAME_STACK_BYTES;
        let mut position = if is_plain { address } else { Task::current().position(address) };
        if role == Role::Enter {
            thread.plain = if position == address { address } else { 0 };
        }
        if site.has(Site::GO)
            && let Some([low, high]) = user::<[u64; 2]>(registers.goroutine())
            && (low..high).contains(&address)
        {
            thread = thread.goroutine(registers.goroutine())?;
            position = GO_STACK_TOP - (high - address);
        }
        Some(Self { site, registers, thread, address, position })
    }
}

/// Whether the probed instruction leaves the function this time.
#[inline(always)]
pub fn is_taken(site: Site, registers: &SavedRegisters) -> bool {
    site.condition().is_none_or(|condition| registers.satisfy(condition))
}

#[inline(always)]
fn by_address(pid: u32, role: Role, address: u64) -> Option<Site> {
    let key = entry(&MAPPINGS, &pid).and_then(|mappings| {
        let mapping = mappings.iter().take_while(|it| it.end != 0).find(|it| (it.start..it.end).contains(&address))?;
        Some(site_key(mapping.file, role, address - mapping.start + mapping.offset))
    });
    let Some(key) = key else {
        // A process that slipped past its hold.
        count(&LOST_EVENTS);
        return None;
    };
    entry(&SITES, &key).copied()
}
