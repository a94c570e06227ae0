use std::ops::{AddAssign, Index, IndexMut, Sub};

use serde::{Deserialize, Serialize};

/// Something that adds up while a thread runs. Part of the format: variants may be appended.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    Wall,
    /// What our probes and holds have taken.
    Probes,
    /// The rest of the time at `profile` level or above.
    Measured,
    // Parts of that.
    Mpi,
    MpiCalls,
    /// In OpenMP's runtime.
    Wait,
    InTeam,
    MpiInTeam,
    Tasks,
    // Of the teams that the thread has led, with their workers.
    Parallels,
    WorkerUseful,
    WorkerMpi,
    Imbalance,
    Scheduling,
    // Of useful time, with that of those workers.
    Cycles,
    Instructions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<u64>", into = "Vec<u64>")]
pub struct Clocks([u64; Clock::Instructions as usize + 1]);

impl Clocks {
    pub fn map(self, change: impl Fn(u64) -> u64) -> Self {
        Self(self.0.map(change))
    }

    /// The thread's own work.
    pub fn useful(&self) -> u64 {
        self[Clock::Measured].saturating_sub(self[Clock::Mpi]).saturating_sub(self[Clock::Wait])
    }
}

impl From<Vec<u64>> for Clocks {
    fn from(values: Vec<u64>) -> Self {
        Self(std::array::from_fn(|index| values.get(index).copied().unwrap_or(0)))
    }
}

impl From<Clocks> for Vec<u64> {
    fn from(Clocks(values): Clocks) -> Self {
        values[..values.iter().rposition(|&value| value != 0).map_or(0, |last| last + 1)].to_vec()
    }
}

impl Index<Clock> for Clocks {
    type Output = u64;

    fn index(&self, clock: Clock) -> &u64 {
        &self.0[clock as usize]
    }
}

impl IndexMut<Clock> for Clocks {
    fn index_mut(&mut self, clock: Clock) -> &mut u64 {
        &mut self.0[clock as usize]
    }
}

impl AddAssign for Clocks {
    fn add_assign(&mut self, other: Self) {
        self.0 = std::array::from_fn(|index| self.0[index].wrapping_add(other.0[index]));
    }
}

impl Sub for Clocks {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].wrapping_sub(other.0[index])))
    }
}
