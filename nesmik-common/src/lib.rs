//! What the eBPF programs and user space must agree on: the meaning of a probe site, the records in the rings, and
//! the layout of the maps.
#![no_std]

/// Declares an enum that crosses the kernel boundary as a number, with a checked way back.
macro_rules! wire_enum {
    ($(#[$doc:meta])* pub enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            #[inline(always)]
            pub fn from_wire(number: u8) -> Option<Self> {
                $(if number == Self::$variant as u8 { return Some(Self::$variant); })*
                None
            }
        }
    };
}

pub mod capture;
pub mod counters;
pub mod hash;
pub mod journal;
pub mod record;
pub mod site;
pub mod state;
pub mod x86_64;

pub use x86_64 as arch;
