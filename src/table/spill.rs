//! Where requests, derived tables and SQL operators spill: blocks of one temporary file that has no name.
//!
//! The system frees that file however the process ends, and any number of spills take one descriptor.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

const BLOCK_BYTES: u64 = 1 << 20;

static FILE: OnceLock<File> = OnceLock::new();
static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks { count: 0, free: BTreeSet::new() });

fn file() -> io::Result<&'static File> {
    match FILE.get() {
        Some(file) => Ok(file),
        None => tempfile::tempfile().map(|file| FILE.get_or_init(|| file)),
    }
}

#[derive(Default)]
struct Blocks {
    count: u64,
    free: BTreeSet<u64>,
}

impl Blocks {
    /// The lowest goes first, so that the end of the file comes free.
    fn take(&mut self) -> u64 {
        self.free.pop_first().unwrap_or_else(|| {
            self.count += 1;
            self.count - 1
        })
    }

    fn release(&mut self, blocks: &[u64]) {
        self.free.extend(blocks);
        while self.count > 0 && self.free.remove(&(self.count - 1)) {
            self.count -= 1;
        }
    }
}

/// Bytes on disk, which can be read while more are appended. Clones share them, and the last one frees them.
#[derive(Clone, Debug, Default)]
pub struct Spill(Arc<RwLock<SpillBlocks>>);

#[derive(Debug, Default)]
struct SpillBlocks {
    blocks: Vec<u64>,
    length: u64,
}

impl SpillBlocks {
    /// Where the byte `at` lies in the file, and how many of the `wanted` from there lie in the same block.
    fn locate(&self, at: u64, wanted: usize) -> (u64, usize) {
        let block = self.blocks[(at / BLOCK_BYTES) as usize];
        let within = at % BLOCK_BYTES;
        (block * BLOCK_BYTES + within, wanted.min((BLOCK_BYTES - within) as usize))
    }
}

impl Drop for SpillBlocks {
    fn drop(&mut self) {
        let mut blocks = BLOCKS.lock();
        let before = blocks.count;
        blocks.release(&self.blocks);
        if let Some(file) = FILE.get().filter(|_| blocks.count < before) {
            let _ = file.set_len(blocks.count * BLOCK_BYTES);
        }
    }
}

impl Spill {
    pub fn length(&self) -> u64 {
        self.0.read().length
    }

    /// Says where the bytes now lie.
    pub fn append(&self, mut bytes: &[u8]) -> io::Result<Range<u64>> {
        let mut content = self.0.write();
        let start = content.length;
        while !bytes.is_empty() {
            if content.length == content.blocks.len() as u64 * BLOCK_BYTES {
                content.blocks.push(BLOCKS.lock().take());
            }
            let (offset, length) = content.locate(content.length, bytes.len());
            file().and_then(|file| file.write_all_at(&bytes[..length], offset)).map_err(cannot_spill)?;
            content.length += length as u64;
            bytes = &bytes[length..];
        }
        Ok(start..content.length)
    }

    pub fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let content = self.0.read();
        if range.start > range.end || range.end > content.length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut filled = 0;
        while filled < bytes.len() {
            let (offset, length) = content.locate(range.start + filled as u64, bytes.len() - filled);
            file()?.read_exact_at(&mut bytes[filled..filled + length], offset)?;
            filled += length;
        }
        Ok(bytes)
    }
}

fn cannot_spill(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    io::Error::other(format!("cannot spill to {}: {error}. Set TMPDIR, or raise --memory-limit", folder.display()))
}

impl Write for Spill {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spills_that_grow_in_turn_keep_their_own_bytes() {
        let contents = [251, 241].map(|period| (0..2_500_000).map(|at| (at % period) as u8).collect::<Vec<u8>>());
        let mut spills = [Spill::default(), Spill::default()];
        for start in (0..2_500_000).step_by(500_000) {
            for (spill, bytes) in spills.iter_mut().zip(&contents) {
                spill.write_all(&bytes[start..start + 500_000]).unwrap();
            }
        }
        let [kept, dropped] = spills;
        assert!(dropped.read(0..dropped.length()).unwrap() == contents[1]);
        drop(dropped);
        assert!(kept.read(7..2_400_000).unwrap() == contents[0][7..2_400_000]);
        assert!(kept.read(0..2_500_001).is_err());
    }

    #[test]
    fn freed_blocks_are_used_again_and_the_file_shrinks() {
        let mut blocks = Blocks::default();
        assert_eq!([blocks.take(), blocks.take(), blocks.take()], [0, 1, 2]);
        blocks.release(&[0, 1]);
        assert_eq!((blocks.take(), blocks.count), (0, 3));
        blocks.release(&[2]);
        assert_eq!(blocks.count, 1);
    }
}
