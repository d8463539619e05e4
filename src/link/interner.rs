//! Gives dense numbers to the keys of one window.

use crate::hints::prefetch;

/// The multiplier of Fibonacci hashing: 2^64 divided by the golden ratio.
pub const HASH_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;
/// The table is at most a quarter full, which keeps linear probes short.
const SLOTS_PER_KEY: usize = 4;

/// Numbers keys in order of first sight. Unlike a hash map, it resets in time proportional to the window at hand.
#[derive(Default)]
pub struct KeyInterner {
    /// One more than the index into `keys`; 0 for an empty slot.
    slots: Vec<u32>,
    keys: Vec<u64>,
}

impl KeyInterner {
    /// Forgets everything, and makes room for `most` distinct keys.
    pub fn reset(&mut self, most: usize) {
        self.keys.clear();
        self.slots.clear();
        self.slots.resize((SLOTS_PER_KEY * most).next_power_of_two(), 0);
    }

    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        ((key ^ (key >> 32)).wrapping_mul(HASH_MULTIPLIER) >> 32) as usize & (self.slots.len() - 1)
    }

    /// Starts to load the slot of a key that will soon be interned.
    #[inline(always)]
    pub fn prefetch(&self, key: u64) {
        prefetch(&self.slots, self.home(key));
    }

    /// The number of `key`. A new key gets the next one.
    #[inline(always)]
    pub fn intern(&mut self, key: u64) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = self.home(key);
        loop {
            match self.slots[slot] as usize {
                0 => {
                    self.keys.push(key);
                    self.slots[slot] = self.keys.len() as u32;
                    return self.keys.len() - 1;
                }
                taken if self.keys[taken - 1] == key => return taken - 1,
                _ => slot = (slot + 1) & mask,
            }
        }
    }
}
