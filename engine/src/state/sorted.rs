//! An ordered collection that is nearly as compact, and at its ends as fast, as a deque.

use std::collections::VecDeque;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Small enough that a removal in the middle moves little, and large enough that the heap grows in
/// few system calls. Tests need many chunks.
const CHUNK_ITEMS: usize = if cfg!(test) { 64 } else { 1024 };
const NEAR_CHUNKS: usize = 4;

pub(crate) trait Keyed {
    fn key(&self) -> u64;
}

/// A B-tree filled in order stays half empty, which would double the memory of a deep backlog.
pub(crate) struct Sorted<T> {
    /// Only a sole chunk can be empty. It is kept so that a queue that keeps running dry does not
    /// allocate each time.
    chunks: VecDeque<VecDeque<T>>,
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Self { chunks: VecDeque::new() }
    }
}

impl<T: Keyed> Sorted<T> {
    pub(crate) fn first(&self) -> Option<&T> {
        self.chunks.front()?.front()
    }

    pub(crate) fn len(&self) -> usize {
        self.chunks.iter().map(VecDeque::len).sum()
    }

    pub(crate) fn last(&self) -> Option<&T> {
        self.chunks.back()?.back()
    }

    /// The chunk and index of the first item at or above `key`. The index may be the chunk's end.
    fn position(&self, key: u64) -> (usize, usize) {
        if self.first().is_none_or(|first| key <= first.key()) {
            return (0, 0);
        }
        let starts_by_key =
            |chunk: &VecDeque<T>| chunk.front().is_some_and(|item| item.key() <= key);
        // Most work is near the head of a queue, and a deep one would cost a cache miss per step.
        let near = self.chunks.iter().take(NEAR_CHUNKS).position(|chunk| !starts_by_key(chunk));
        let at = near.unwrap_or_else(|| self.chunks.partition_point(starts_by_key)) - 1;
        let chunk = &self.chunks[at];
        // Keys often have no gaps.
        let guess = chunk.front().and_then(|front| usize::try_from(key - front.key()).ok());
        let guess = guess.filter(|index| chunk.get(*index).is_some_and(|item| item.key() == key));
        (at, guess.unwrap_or_else(|| chunk.partition_point(|item| item.key() < key)))
    }

    pub(crate) fn get(&self, key: u64) -> Option<&T> {
        let (chunk, index) = self.position(key);
        self.chunks.get(chunk)?.get(index).filter(|item| item.key() == key)
    }

    pub(crate) fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let (chunk, index) = self.position(key);
        self.chunks.get_mut(chunk)?.get_mut(index).filter(|item| item.key() == key)
    }

    pub(crate) fn iter_from(&self, key: u64) -> impl Iterator<Item = &T> {
        let (chunk, index) = self.position(key);
        let mut chunks = self.chunks.range(chunk..);
        let first = chunks.next().into_iter().flat_map(move |chunk| chunk.range(index..));
        first.chain(chunks.flatten())
    }

    pub(crate) fn first_from(&self, key: u64) -> Option<&T> {
        let (chunk, index) = self.position(key);
        self.chunks.get(chunk)?.get(index).or_else(|| self.chunks.get(chunk + 1)?.front())
    }

    /// The key must not be there already.
    #[inline]
    pub(crate) fn insert(&mut self, item: T) {
        if let Some(last) = self.chunks.back_mut()
            && last.len() < CHUNK_ITEMS
            && last.back().is_none_or(|back| back.key() < item.key())
        {
            return last.push_back(item);
        }
        self.insert_anywhere(item);
    }

    fn insert_anywhere(&mut self, item: T) {
        let (at, index) = self.position(item.key());
        let Some(chunk) = self.chunks.get_mut(at) else {
            return self.chunks.push_back(VecDeque::from([item]));
        };
        if chunk.len() < CHUNK_ITEMS {
            return chunk.insert(index, item);
        }
        // Split where the item goes, so that a run of rising keys goes on to fill whole chunks.
        let mut upper = chunk.split_off(index);
        if chunk.len() < CHUNK_ITEMS {
            chunk.push_back(item);
            if chunk.len() < CHUNK_ITEMS / 2 {
                chunk.shrink_to_fit();
            }
        } else {
            upper.reserve_exact(CHUNK_ITEMS);
            upper.push_back(item);
        }
        self.chunks.insert(at + 1, upper);
    }

    pub(crate) fn remove(&mut self, key: u64) -> Option<T> {
        if self.first()?.key() == key {
            return self.pop_first();
        }
        let (at, index) = self.position(key);
        let is_sole = self.chunks.len() == 1;
        let chunk = self.chunks.get_mut(at)?;
        if chunk.get(index)?.key() != key {
            return None;
        }
        let item = if index == 0 { chunk.pop_front() } else { chunk.remove(index) };
        if chunk.is_empty() && !is_sole {
            self.chunks.remove(at);
        } else if at > 0 && chunk.len() < chunk.capacity() / 4 {
            chunk.shrink_to_fit();
        }
        item
    }

    #[inline]
    pub(crate) fn pop_first(&mut self) -> Option<T> {
        let chunk = self.chunks.front_mut()?;
        let item = chunk.pop_front();
        if chunk.is_empty() && self.chunks.len() > 1 {
            self.chunks.pop_front();
        }
        item
    }

    pub(crate) fn into_items(self) -> impl Iterator<Item = T> {
        self.chunks.into_iter().flatten()
    }
}

impl<T: Keyed + Serialize> Serialize for Sorted<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.iter_from(0).collect::<Vec<_>>().serialize(serializer)
    }
}

impl<'de, T: Keyed + Deserialize<'de>> Deserialize<'de> for Sorted<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut sorted = Self::default();
        Vec::deserialize(deserializer)?.into_iter().for_each(|item| sorted.insert(item));
        Ok(sorted)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    impl Keyed for u64 {
        fn key(&self) -> u64 {
            *self
        }
    }

    #[test]
    fn agrees_with_a_btree_under_runs_and_scattered_changes() {
        let (mut sorted, mut expected) = (Sorted::default(), BTreeSet::new());
        let mut state = 1u64;
        for round in 0..400 {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (start, step) = ((state >> 33) % 4000, 1 + (state >> 20) % 3);
            for key in (0..(state >> 50) % 700).map(|n| start + n * step) {
                if round % 3 == 2 {
                    assert_eq!(sorted.remove(key), expected.take(&key));
                } else if expected.insert(key) {
                    sorted.insert(key);
                }
            }
            assert!(sorted.iter_from(start).eq(expected.range(start..)));
            assert_eq!(sorted.first_from(start), expected.range(start..).next());
            assert_eq!(sorted.get(start), expected.get(&start));
        }
        for key in expected {
            assert_eq!(sorted.first(), Some(&key));
            assert_eq!(
                if key % 2 == 0 { sorted.remove(key) } else { sorted.pop_first() },
                Some(key)
            );
        }
        assert_eq!(sorted.first(), None);
    }

    #[test]
    fn interleaved_runs_fill_their_chunks() {
        let mut sorted = Sorted::default();
        for n in 0..30_000u64 {
            sorted.insert(((n % 3) << 60) | n);
        }
        let capacity: usize = sorted.chunks.iter().map(VecDeque::capacity).sum();
        assert!(capacity < 33_000, "room for {capacity} items");
    }
}
