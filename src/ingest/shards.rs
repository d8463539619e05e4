//! Parsed requests, split by client into pages that move to a temporary file once memory is short.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::BytesMut;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

/// Enough that a shard of ten million lines fits in the processor's cache.
pub const SHARDS: usize = 256;
pub const PAGE_BYTES: usize = 32 << 10;

/// Stored datasets are split by this, so it must never change.
pub fn shard_of(client: &str) -> u8 {
    (xxh3_64(client.as_bytes()) >> 56) as u8
}

pub enum Page {
    Resident(BytesMut),
    Spilled { offset: u64, length: usize },
}

impl Page {
    pub fn size(&self) -> usize {
        match self {
            Self::Resident(bytes) => bytes.len(),
            Self::Spilled { length, .. } => *length,
        }
    }
}

pub struct Shards {
    pages: Vec<Mutex<Vec<Page>>>,
    resident: AtomicUsize,
    budget: usize,
    spill: Mutex<Option<File>>,
}

impl Shards {
    /// Keeps at most `budget` bytes of pages in memory.
    pub fn new(budget: usize) -> Self {
        let pages = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { pages, resident: AtomicUsize::new(0), budget, spill: Mutex::default() }
    }

    /// Makes a page of `bytes`, and leaves it empty.
    pub fn seal(&self, bytes: &mut BytesMut) -> io::Result<Page> {
        if self.resident.load(Relaxed) + bytes.capacity() <= self.budget {
            self.resident.fetch_add(bytes.capacity(), Relaxed);
            return Ok(Page::Resident(std::mem::take(bytes)));
        }
        let mut spill = self.spill.lock();
        let file = match &mut *spill {
            Some(file) => file,
            None => spill.insert(tempfile::tempfile()?),
        };
        let page = Page::Spilled { offset: file.seek(SeekFrom::End(0))?, length: bytes.len() };
        file.write_all(bytes)?;
        bytes.clear();
        Ok(page)
    }

    pub fn add(&self, shard: usize, page: Page) {
        self.pages[shard].lock().push(page);
    }

    pub fn size(&self, shard: usize) -> usize {
        self.pages[shard].lock().iter().map(Page::size).sum()
    }

    pub fn take(&self, shard: usize) -> Vec<Page> {
        std::mem::take(&mut self.pages[shard].lock())
    }

    /// Appends the page's bytes to `out`.
    pub fn read(&self, page: &Page, out: &mut Vec<u8>) -> io::Result<()> {
        match *page {
            Page::Resident(ref bytes) => out.extend_from_slice(bytes),
            Page::Spilled { offset, length } => {
                let mut spill = self.spill.lock();
                let file = spill.as_mut().ok_or(io::ErrorKind::NotFound)?;
                file.seek(SeekFrom::Start(offset))?;
                let start = out.len();
                out.resize(start + length, 0);
                file.read_exact(&mut out[start..])?;
            }
        }
        Ok(())
    }

    pub fn release(&self, page: Page) {
        if let Page::Resident(bytes) = page {
            self.resident.fetch_sub(bytes.capacity(), Relaxed);
        }
    }
}
