//! A thread's own cache of what it has looked up in the shared interner, by hash.

const FIRST_SLOTS: usize = 1024;
/// Past this size it starts over, since the shared tables still know every name.
const MOST_SLOTS: usize = 1 << 20;

/// An open-addressed table that is at most a quarter full, so that a value is nearly always in the first slot tried.
/// Unlike a general hash map, it can try that slot without a branch.
pub struct Cache<V> {
    /// A hash of 0 marks an empty slot, so every stored hash has its lowest bit set.
    slots: Vec<(u64, V)>,
    used: usize,
}

impl<V: Copy + Default> Default for Cache<V> {
    fn default() -> Self {
        Self { slots: vec![(0, V::default()); FIRST_SLOTS], used: 0 }
    }
}

impl<V: Copy + Default> Cache<V> {
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        (hash >> 32) as usize & (self.slots.len() - 1)
    }

    /// The slot that holds `hash`, or the empty one where it belongs.
    #[inline(always)]
    fn slot(&self, hash: u64) -> usize {
        let mut slot = self.home(hash);
        while self.slots[slot].0 != hash | 1 && self.slots[slot].0 != 0 {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    #[inline(always)]
    pub fn get(&self, hash: u64) -> Option<V> {
        let (found, value) = self.slots[self.slot(hash)];
        (found != 0).then_some(value)
    }

    /// What the first slot to try holds, and whether that is the value.
    #[inline(always)]
    pub fn guess(&self, hash: u64) -> (V, bool) {
        let (found, value) = self.slots[self.home(hash)];
        (value, found == hash | 1)
    }

    pub fn insert(&mut self, hash: u64, value: V) -> V {
        if self.used * 4 >= self.slots.len() {
            let size = (self.slots.len() * 2).min(MOST_SLOTS);
            let old = std::mem::replace(self, Self { slots: vec![(0, V::default()); size], used: 0 });
            if old.slots.len() < size {
                for (hash, value) in old.slots {
                    if hash != 0 {
                        self.insert(hash, value);
                    }
                }
            }
        }
        let slot = self.slot(hash);
        self.slots[slot] = (hash | 1, value);
        self.used += 1;
        value
    }
}
