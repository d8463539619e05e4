//! Parsed requests, split by client into pages that move to a temporary file once memory is short.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::BytesMut;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

/// Enough that a shard of ten million lines fits in the processor's cache.
pub const SHARDS: usize = 256;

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
    spill: OnceLock<File>,
    spilled: AtomicU64,
}

impl Shards {
    /// Keeps at most `budget` bytes of pages in memory.
    pub fn new(budget: usize) -> Self {
        let pages = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { pages, resident: AtomicUsize::new(0), budget, spill: OnceLock::new(), spilled: AtomicU64::new(0) }
    }

    /// Makes a page of `bytes`, and leaves it empty.
    pub fn seal(&self, bytes: &mut BytesMut) -> io::Result<Page> {
        if self.resident.load(Relaxed) + bytes.capacity() <= self.budget {
            self.resident.fetch_add(bytes.capacity(), Relaxed);
            return Ok(Page::Resident(std::mem::take(bytes)));
        }
        let file = match self.spill.get() {
            Some(file) => file,
            None => {
                let file = tempfile::tempfile()?;
                self.spill.get_or_init(|| file)
            }
        };
        let offset = self.spilled.fetch_add(bytes.len() as u64, Relaxed);
        file.write_all_at(bytes, offset)?;
        let page = Page::Spilled { offset, length: bytes.len() };
        bytes.clear();
        Ok(page)
    }

    pub fn add(&self, shard: usize, page: Page) {
        self.pages[shard].lock().push(page);
    }

    pub fn size(&self, shard: usize) -> usize {
        self.pages[shard].lock().iter().map(Page::size).sum()
    }

    /// Shows each of the shard's pages to `look`, and leaves them where they are.
    pub fn visit(&self, shard: usize, mut look: impl FnMut(&BytesMut)) -> io::Result<()> {
        for page in self.pages[shard].lock().iter() {
            match page {
                Page::Resident(bytes) => look(bytes),
                spilled => look(&self.copy(spilled)?),
            }
        }
        Ok(())
    }

    pub fn take(&self, shard: usize) -> Vec<Page> {
        std::mem::take(&mut self.pages[shard].lock())
    }

    pub fn copy(&self, page: &Page) -> io::Result<BytesMut> {
        match *page {
            Page::Resident(ref bytes) => Ok(bytes.clone()),
            Page::Spilled { offset, length } => {
                let mut bytes = BytesMut::zeroed(length);
                self.spill.get().ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut bytes, offset)?;
                Ok(bytes)
            }
        }
    }

    /// The page's bytes, which no longer count against the budget.
    pub fn open(&self, page: Page) -> io::Result<BytesMut> {
        let Page::Resident(bytes) = page else { return self.copy(&page) };
        self.resident.fetch_sub(bytes.capacity(), Relaxed);
        Ok(bytes)
    }
}
