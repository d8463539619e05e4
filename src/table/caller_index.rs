//! Finds a caller by the hash of its fields. Every thread reads one table without a lock, while one at a time adds to it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::hints::prefetch;
use crate::model::request::Traits;

/// What is needed to file a request under its caller.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallerRef(u64);

impl CallerRef {
    pub fn new(index: u32, traits: Traits, shard: u8) -> Self {
        Self(u64::from(index) | u64::from(traits.bits()) << 32 | u64::from(shard) << 56)
    }

    pub fn index(self) -> u32 {
        self.0 as u32
    }

    pub fn traits(self) -> Traits {
        Traits::from_bits_retain((self.0 >> 32) as u16)
    }

    pub fn shard(self) -> usize {
        (self.0 >> 56) as usize
    }
}

#[derive(Default)]
#[repr(align(16))]
struct Slot {
    /// 0 while it is empty.
    hash: AtomicU64,
    caller: AtomicU64,
}

/// A clone sees later additions until the table grows, and after that only misses them.
#[derive(Clone)]
pub struct CallerIndex {
    slots: Arc<[Slot]>,
    shift: u32,
    used: usize,
}

impl Default for CallerIndex {
    fn default() -> Self {
        Self::with_slots(256)
    }
}

impl CallerIndex {
    fn with_slots(count: usize) -> Self {
        Self { slots: (0..count).map(|_| Slot::default()).collect(), shift: 64 - count.ilog2(), used: 0 }
    }

    /// The top bits, so that growing writes the new table in order.
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        (hash >> self.shift) as usize
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        prefetch(&self.slots, self.home(hash));
    }

    /// What the first slot to try holds, and whether that is the caller.
    #[inline(always)]
    pub fn guess(&self, hash: u64) -> (CallerRef, bool) {
        let slot = &self.slots[self.home(hash)];
        let is_right = slot.hash.load(Acquire) == hash | 1;
        (CallerRef(slot.caller.load(Relaxed)), is_right)
    }

    /// The slot that holds `hash`, or else the empty one where it belongs.
    #[inline(always)]
    fn search(&self, hash: u64) -> Result<&Slot, &Slot> {
        let mut at = self.home(hash);
        loop {
            match self.slots[at].hash.load(Acquire) {
                found if found == hash | 1 => return Ok(&self.slots[at]),
                0 => return Err(&self.slots[at]),
                _ => at = (at + 1) & (self.slots.len() - 1),
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, hash: u64) -> Option<CallerRef> {
        self.search(hash).ok().map(|slot| CallerRef(slot.caller.load(Relaxed)))
    }

    /// Only the original may be added to, never a clone.
    pub fn insert(&mut self, hash: u64, caller: CallerRef) {
        if self.used * 8 >= self.slots.len() * 5 {
            let old = std::mem::replace(self, Self::with_slots(self.slots.len() * 2));
            let held = old.slots.iter().map(|slot| (slot.hash.load(Relaxed), CallerRef(slot.caller.load(Relaxed))));
            for (hash, caller) in held.filter(|(hash, _)| *hash != 0) {
                self.place(hash, caller);
            }
        }
        self.place(hash, caller);
    }

    #[inline(always)]
    fn place(&mut self, hash: u64, caller: CallerRef) {
        if let Err(slot) = self.search(hash) {
            slot.caller.store(caller.0, Relaxed);
            slot.hash.store(hash | 1, Release);
            self.used += 1;
        }
    }

    /// Makes a clone see all that `original` has.
    pub fn catch_up(&mut self, original: &Self) {
        if self.shift != original.shift {
            *self = original.clone();
        }
    }
}
