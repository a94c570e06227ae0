//! What a probe does when it fires, packed into the 64 bits of a BPF cookie.
//!
//! A frame is identified by its *position*: the address of its return address. Stacks grow down, so a frame is over
//! as soon as the thread is seen at or above that position.

wire_enum! {
    /// The program that serves a site. One address can hold a site of each role.
    pub enum Role {
        Enter,
        Leave,
        Runtime,
    }
}

wire_enum! {
    pub enum Action {
        /// The start of a function.
        Enter,
        /// A `ret`, or a way to one: ends the frame at this position if the condition holds.
        Return,
        /// The same for a jump into another function.
        TailJump,
        /// Code of a caller, after the call: ends the frames below it.
        AfterCall,
        /// The last jump of an unwinder or of `longjmp`: ends the frames below it.
        Land,
        /// The thread leaves this stack, to come back to it at the same position.
        Suspend,
        /// The thread arrives on a stack.
        Resume,
        /// The loader has changed its list of libraries. The site's offset leads to `_r_debug.r_state`.
        Load,
    }
}

impl Action {
    pub fn role(self) -> Role {
        match self {
            Self::Enter => Role::Enter,
            Self::Return | Self::TailJump | Self::AfterCall => Role::Leave,
            Self::Land | Self::Suspend | Self::Resume | Self::Load => Role::Runtime,
        }
    }
}

wire_enum! {
    /// Probes go, and come back, by tier: the first ones first.
    pub enum Tier {
        /// MPI's and OpenMP's.
        Runtime,
        /// Functions and annotations.
        Region,
        /// What tells of the program's course, and is never hot.
        Kept,
    }
}

/// Bits 0-17: region. 18-19: tier. 20-23: action. 24-28: condition. 29-36: flags. 37-38: ABI. 39-43: generation.
/// 44-63: signed offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Site(pub u64);

impl Site {
    /// The function can jump back to this entry within one call.
    pub const LOOPS: u64 = 1 << 29;
    /// This entry starts a call that may go on in another body of the same function.
    pub const HEAD: u64 = 1 << 30;
    /// This entry continues a call if its head was just entered.
    pub const CONTINUATION: u64 = 1 << 31;
    /// The entry's instruction also leaves the function.
    pub const LEAVES: u64 = 1 << 32;
    /// Go code, whose stacks move and wander between threads.
    pub const GO: u64 = 1 << 33;
    /// The call goes on after this exit, out of our sight.
    pub const EARLY: u64 = 1 << 34;
    /// This exit is also the site after a call that the function has made.
    pub const AFTER_CALL: u64 = 1 << 35;
    /// The kernel single-steps the instruction.
    pub const STEPPED: u64 = 1 << 36;

    const GENERATION: u64 = 31 << 39;
    /// Does nothing.
    pub const INERT: Self = Self(u64::MAX);

    pub const MAX_OFFSET: i32 = (1 << 19) - 1;

    pub fn new(action: Action, region: u32) -> Self {
        Self(u64::from(region) | (action as u64) << 20)
    }

    pub fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    /// The distance from the stack pointer to the site's position.
    pub fn with_offset(self, offset: i32) -> Self {
        Self(self.0 | (i64::from(offset) << 44) as u64)
    }

    /// The condition, in the processor's encoding, under which the probed jump is taken.
    pub fn with_condition(self, condition: Option<u8>) -> Self {
        condition.map_or(self, |code| Self(self.0 | u64::from(code | 0x10) << 24))
    }

    /// A probe that replaces another has a later generation. They wrap around.
    pub fn with_generation(self, generation: u8) -> Self {
        Self(self.0 | u64::from(generation) << 39 & Self::GENERATION)
    }

    /// Whether it is the same site in a later generation.
    #[inline(always)]
    pub fn replaces(self, other: Self) -> bool {
        (self.0 ^ other.0) & !Self::GENERATION == 0
            && (1..16).contains(&((self.0 >> 39).wrapping_sub(other.0 >> 39) & 31))
    }

    pub fn with_abi(self, abi: crate::capture::Abi) -> Self {
        Self(self.0 | (abi as u64) << 37)
    }

    #[inline(always)]
    pub fn abi(self) -> u8 {
        (self.0 >> 37) as u8 & 3
    }

    #[inline(always)]
    pub fn region(self) -> u32 {
        self.0 as u32 & 0x3_ffff
    }

    /// Raises the tier to at least this.
    pub fn with_tier(self, tier: Tier) -> Self {
        Self(self.0 & !(3 << 18) | (self.tier().max(tier) as u64) << 18)
    }

    pub fn tier(self) -> Tier {
        Tier::from_wire((self.0 >> 18) as u8 & 3).unwrap_or(Tier::Kept)
    }

    #[inline(always)]
    pub fn is(self, action: Action) -> bool {
        (self.0 >> 20) & 0xf == action as u64
    }

    #[inline(always)]
    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    #[inline(always)]
    pub fn condition(self) -> Option<u8> {
        self.has(0x10 << 24).then_some((self.0 >> 24) as u8 & 0xf)
    }

    #[inline(always)]
    pub fn offset(self) -> i64 {
        self.0 as i64 >> 44
    }
}

/// Names a call site without knowing where its file is mapped: by the return address's place in its page and the four
/// bytes of code before it.
#[inline(always)]
pub fn caller_key(region: u32, return_address: u64, code: u32) -> u64 {
    u64::from(region) << 44 | (return_address & 0xfff) << 32 | u64::from(code)
}

pub fn region_of_caller(key: u64) -> u32 {
    (key >> 44) as u32
}
