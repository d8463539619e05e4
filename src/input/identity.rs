//! Tells whether a file has been seen before: by its inode, or by how its text begins.
//!
//! A log grows at its end, so its beginning stays the same through renaming, copying and compression.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::container;
use super::reader::Reader;
use super::source::{Content, Source};

/// A device and an inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

/// Hashes of a text's prefixes, each twice as long as the last, so that texts of different lengths can be compared.
///
/// Datasets and read positions store them: each is the low half of the prefix's 64-bit XXH3.
/// Only those that start from the same shortest prefix can be compared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PrefixHashes(Vec<u32>);

impl PrefixHashes {
    pub fn of(text: &[u8], shortest_prefix: u64) -> Self {
        let mut hasher = PrefixHasher::new(shortest_prefix);
        hasher.update(text);
        hasher.prefixes
    }

    /// Whether this text begins with the earlier one, as far as the hashes show.
    pub fn extends(&self, earlier: &Self) -> bool {
        self.0.starts_with(&earlier.0)
    }

    /// Whether either text begins with the other.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.extends(other) || other.extends(self)
    }

    /// Whether both texts are long enough to be compared at all.
    pub fn overlaps(&self, other: &Self) -> bool {
        !self.0.is_empty() && !other.0.is_empty()
    }
}

/// Takes the [`PrefixHashes`] of a text that comes in parts, and a hash of the whole.
pub struct PrefixHasher {
    hasher: Xxh3,
    length: u64,
    next_prefix: u64,
    prefixes: PrefixHashes,
}

impl PrefixHasher {
    pub fn new(shortest_prefix: u64) -> Self {
        Self { hasher: Xxh3::new(), length: 0, next_prefix: shortest_prefix.max(1), prefixes: PrefixHashes::default() }
    }

    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let used = (self.next_prefix - self.length).min(bytes.len() as u64);
            let (part, rest) = bytes.split_at(used as usize);
            self.hasher.update(part);
            self.length += used;
            if self.length == self.next_prefix {
                self.prefixes.0.push(self.hasher.digest() as u32);
                self.next_prefix *= 2;
            }
            bytes = rest;
        }
    }

    /// How many bytes it has been given.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The 128-bit XXH3 of those bytes.
    pub fn hash(&self) -> u128 {
        self.hasher.digest128()
    }

    pub fn into_prefixes(self) -> PrefixHashes {
        self.prefixes
    }
}

/// The files of one run by how they begin, to find those that are copies or earlier states of one another.
#[derive(Default)]
pub struct SeenFiles {
    by_start: Mutex<HashMap<u64, Vec<PathBuf>>>,
}

impl SeenFiles {
    /// Files that share this much of their start, or are the same and shorter, are compared.
    const START_BYTES: usize = 2048;
    /// Each comparison opens both files again, so a file is compared with only so many.
    const MAX_COMPARISONS: usize = 8;

    /// Adds a file whose text begins with `head`. Returns the most leading lines that it shares with an earlier one.
    pub fn add(&self, path: &Path, head: &[u8]) -> u64 {
        let start = xxh3_64(&head[..head.len().min(Self::START_BYTES)]);
        let earlier: Vec<PathBuf> = {
            let mut by_start = self.by_start.lock();
            let alike = by_start.entry(start).or_default();
            let earlier = alike.iter().take(Self::MAX_COMPARISONS).cloned().collect();
            alike.push(path.to_owned());
            earlier
        };
        // A file that cannot be compared shares nothing, and its own reading reports why.
        earlier.iter().filter_map(|other| shared_lines(other, path).ok()).max().unwrap_or(0)
    }
}

fn open_lines(path: &Path) -> io::Result<BufReader<Reader>> {
    let lines = match Source::file(path.to_owned()).body.open(&ProgressBar::hidden())? {
        Content::Text { head, reader } => container::lines_of(&head, reader),
        Content::Lines(reader) | Content::Excerpt { reader, .. } => reader,
        Content::Archive(_) => return Err(io::ErrorKind::InvalidData.into()),
    };
    Ok(BufReader::with_capacity(64 << 10, lines))
}

/// How many lines two files have in common from their start.
fn shared_lines(one: &Path, other: &Path) -> io::Result<u64> {
    let mut one = open_lines(one)?;
    let mut other = open_lines(other)?;
    let mut lines = 0;
    loop {
        let ours = one.fill_buf()?;
        let theirs = other.fill_buf()?;
        let length = ours.len().min(theirs.len());
        let same = if ours[..length] == theirs[..length] {
            length
        } else {
            ours.iter().zip(theirs).take_while(|(a, b)| a == b).count()
        };
        lines += memchr::memchr_iter(b'\n', &ours[..same]).count() as u64;
        if same == 0 || same < length {
            return Ok(lines);
        }
        one.consume(same);
        other.consume(same);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_prefix_hashes_never_change() {
        let text: Vec<u8> = (0..10_000_u32).map(|number| (number % 251) as u8).collect();
        let expected = |lengths: &[usize]| -> PrefixHashes {
            PrefixHashes(lengths.iter().map(|&length| xxh3_64(&text[..length]) as u32).collect())
        };
        assert_eq!(PrefixHashes::of(&text[..4096], 8), expected(&[8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096]));

        let mut hasher = PrefixHasher::new(2048);
        for part in text.chunks(999) {
            hasher.update(part);
        }
        assert_eq!(hasher.hash(), xxhash_rust::xxh3::xxh3_128(&text));
        assert_eq!(hasher.into_prefixes(), expected(&[2048, 4096, 8192]));
    }
}
