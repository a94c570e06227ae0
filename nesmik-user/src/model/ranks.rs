//! Lists of ranks. Every node's recording has the whole world's, so their size must not grow with the job.

use serde::{Deserialize, Serialize};

const MAX_RANKS: u32 = 1 << 24;

/// Ranks at even steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Stride {
    last: u32,
    step: i32,
    /// The length of the list up to its last rank.
    end: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<Stride>")]
pub struct Ranks(Vec<Stride>);

impl Ranks {
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |stride| stride.end as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<u32> {
        let stride = self.0.get(self.0.partition_point(|stride| stride.end as usize <= index))?;
        Some(stride.last.wrapping_sub((stride.end - 1 - index as u32).wrapping_mul(stride.step as u32)))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        (0..).map_while(|index| self.get(index))
    }
}

impl FromIterator<u32> for Ranks {
    fn from_iter<T: IntoIterator<Item = u32>>(ranks: T) -> Self {
        let (mut strides, mut is_single) = (Vec::<Stride>::new(), false);
        for (rank, end) in ranks.into_iter().zip(1..) {
            let step = strides.last().map_or(0, |stride| rank.wrapping_sub(stride.last) as i32);
            is_single = strides.pop_if(|stride| is_single || stride.step == step).is_none();
            strides.push(Stride { last: rank, step, end });
        }
        Self(strides)
    }
}

impl TryFrom<Vec<Stride>> for Ranks {
    type Error = &'static str;

    fn try_from(strides: Vec<Stride>) -> Result<Self, Self::Error> {
        let ends = std::iter::once(0).chain(strides.iter().map(|stride| stride.end)).chain([MAX_RANKS + 1]);
        ends.is_sorted_by(|a, b| a < b).then_some(Self(strides)).ok_or("a list of ranks is malformed")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_list_comes_back(list in prop::collection::vec(0..5u32, 0..30)) {
            let stored = rmp_serde::to_vec(&list.iter().copied().collect::<Ranks>()).unwrap();
            prop_assert_eq!(rmp_serde::from_slice::<Ranks>(&stored).unwrap().iter().collect::<Vec<_>>(), list);
        }
    }

    #[test]
    fn a_regular_list_is_one_stride() {
        assert_eq!((5..100_000).step_by(7).collect::<Ranks>().0.len(), 1);
    }
}
