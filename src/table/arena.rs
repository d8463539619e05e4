//! Where the derived tables keep their bytes: in the pages that linking has emptied, or in a spill once memory is short.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};

use super::spill::Spill;

/// Further empty pages go back to the allocator.
const MOST_SPARE_PAGES: usize = 256;
/// A page with less room than this is full.
const SMALLEST_ROOM: usize = 4 << 10;

/// Some bytes that an [`Arena`] has stored.
#[derive(Clone, Debug)]
pub enum Extent {
    Resident(Bytes),
    Spilled(Spill, Range<u64>),
}

impl Extent {
    pub fn read(&self) -> io::Result<Bytes> {
        match self {
            Self::Resident(bytes) => Ok(bytes.clone()),
            Self::Spilled(spill, range) => Ok(spill.read(range.clone())?.into()),
        }
    }

    pub fn resident_bytes(&self) -> usize {
        match self {
            Self::Resident(bytes) => bytes.len(),
            Self::Spilled(..) => 0,
        }
    }
}

/// One thread's store of bytes.
pub struct Arena<'a> {
    /// The memory that all threads together may still fill.
    room: &'a AtomicUsize,
    /// The empty pages come first, and those that are partly filled last.
    spare_pages: VecDeque<BytesMut>,
    spill: Spill,
}

impl<'a> Arena<'a> {
    pub fn new(room: &'a AtomicUsize) -> Self {
        Self { room, spare_pages: VecDeque::new(), spill: Spill::default() }
    }

    /// Takes a page that is no longer needed. Fresh memory would cost a page fault for every 4 KiB.
    pub fn recycle(&mut self, mut page: BytesMut) {
        if self.spare_pages.len() < MOST_SPARE_PAGES {
            page.clear();
            self.spare_pages.push_front(page);
        }
    }

    pub fn store(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        if bytes.is_empty() {
            return Ok(Extent::Resident(Bytes::new()));
        }
        if self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(bytes.len())).is_err() {
            return Ok(Extent::Spilled(self.spill.clone(), self.spill.append(bytes)?));
        }
        let Some(index) = self.spare_pages.iter().rposition(|page| page.capacity() >= bytes.len()) else {
            return Ok(Extent::Resident(Bytes::copy_from_slice(bytes)));
        };
        let page = &mut self.spare_pages[index];
        page.extend_from_slice(bytes);
        let stored = page.split().freeze();
        if page.capacity() < SMALLEST_ROOM {
            self.spare_pages.remove(index);
        }
        Ok(Extent::Resident(stored))
    }
}
