//! A map for keys that come again and again. Each record takes a dozen look-ups, and hash tables took half of our time.

use std::cell::Cell;
use std::hash::{BuildHasher, Hash};
use std::ops::{Deref, DerefMut};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// It remembers where it has last found a key. That is only a hint, so the map within may change in any way.
pub struct HotMap<K, V, const HINTS: usize = 64> {
    map: IndexMap<K, V, FxBuildHasher>,
    hints: [Cell<u16>; HINTS],
}

/// For a map in which one key is used many times over before the next.
pub type NarrowHotMap<K, V> = HotMap<K, V, 1>;
/// For a map that has keys of all of a node's ranks.
pub type WideHotMap<K, V> = HotMap<K, V, 2048>;

impl<K: Copy + Eq + Hash, V, const HINTS: usize> HotMap<K, V, HINTS> {
    #[inline(always)]
    fn hint(&self, key: K) -> &Cell<u16> {
        &self.hints[FxBuildHasher.hash_one(key) as usize % HINTS]
    }

    #[inline(always)]
    fn hinted(&self, key: K) -> Option<usize> {
        Some(self.hint(key).get().into()).filter(|&index| self.map.get_index(index).is_some_and(|(own, _)| *own == key))
    }

    #[cold]
    fn search(&self, key: K) -> Option<usize> {
        self.map.get_index_of(&key).inspect(|&index| self.hint(key).set(index as u16))
    }

    #[cold]
    fn search_or_add(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let index = self.search(key).unwrap_or_else(|| self.map.insert_full(key, make()).0);
        &mut self.map[index]
    }

    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&V> {
        match self.hinted(*key) {
            Some(index) => Some(&self.map[index]),
            None => self.map.get_index(self.search(*key)?).map(|(_, value)| value),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        match self.hinted(*key) {
            Some(index) => Some(&mut self.map[index]),
            None => self.search(*key).and_then(|index| self.map.get_index_mut(index)).map(|(_, value)| value),
        }
    }

    #[inline(always)]
    pub fn or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        match self.hinted(key) {
            Some(index) => &mut self.map[index],
            None => self.search_or_add(key, make),
        }
    }

    #[inline(always)]
    pub fn or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.or_insert_with(key, V::default)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.map.swap_remove(key)
    }
}

impl<K, V, const HINTS: usize> Default for HotMap<K, V, HINTS> {
    fn default() -> Self {
        Self { map: IndexMap::default(), hints: [const { Cell::new(0) }; HINTS] }
    }
}

impl<K, V, const HINTS: usize> Deref for HotMap<K, V, HINTS> {
    type Target = IndexMap<K, V, FxBuildHasher>;

    fn deref(&self) -> &Self::Target {
        &self.map
    }
}

impl<K, V, const HINTS: usize> DerefMut for HotMap<K, V, HINTS> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.map
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn stale_and_shared_hints_change_no_answer(steps in prop::collection::vec((0..12u8, 0..3), 0..200)) {
            let (mut hot, mut plain) = (HotMap::<u8, usize, 4>::default(), BTreeMap::new());
            for (value, (key, step)) in steps.into_iter().enumerate() {
                match step {
                    0 => prop_assert_eq!(hot.remove(&key), plain.remove(&key)),
                    1 => prop_assert_eq!(hot.or_insert_with(key, || value), plain.entry(key).or_insert(value)),
                    _ => prop_assert_eq!(hot.get(&key), plain.get(&key)),
                }
            }
        }
    }
}
