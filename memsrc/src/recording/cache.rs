//! A cache with one place for each key, which is much cheaper than a hash table.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

pub struct Cache<K, V, const SLOTS: usize>(Box<[Option<(K, V)>]>);

impl<K: Copy + Eq + Hash, V: Copy, const SLOTS: usize> Cache<K, V, SLOTS> {
    pub fn new() -> Self {
        Self(vec![None; SLOTS].into())
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<V> {
        let (known, value) = self.0[Self::slot(key)]?;
        (known == key).then_some(value)
    }

    pub fn set(&mut self, key: K, value: V) -> V {
        self.0[Self::slot(key)] = Some((key, value));
        value
    }

    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "it is below `SLOTS`")]
    fn slot(key: K) -> usize {
        FxBuildHasher.hash_one(key) as usize % SLOTS
    }
}
