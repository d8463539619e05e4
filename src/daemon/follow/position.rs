//! What is saved about each file, and how a file is recognised from it.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::cursor::{Cursor, SAMPLE};
use super::listing::{FileId, Found};
use super::source::Source;

/// Where reading stands in every file. It holds paths, offsets and hashes, and no text from a log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Positions {
    /// The patterns that have had their first scan.
    pub(super) patterns: Vec<String>,
    pub(super) files: Vec<Position>,
    /// Stamps of rotated files outside the patterns that were there before following began.
    pub(super) ignored: BTreeSet<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The log's path as the pattern gave it.
    pub label: PathBuf,
    /// The same with links resolved. Every generation of a log has the same name.
    pub name: PathBuf,
    /// Where this generation was last seen.
    pub path: PathBuf,
    /// None once the inode is known to hold something else.
    pub id: Option<FileId>,
    /// Seconds since the epoch.
    pub modified: i64,
    pub marks: Marks,
    /// The offset of the first line.
    pub start: u64,
    pub cursor: Cursor,
    pub backlog: Option<Backlog>,
    pub compressed: bool,
    /// All of the file is history.
    pub archive: bool,
    /// Rotated away, quiet and read to its end.
    pub settled: bool,
}

/// The part of a file before the place where live reading began.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    pub cursor: Cursor,
    pub end: u64,
    /// Whether its lines have been added to the live cursor's count. A file that never grows is spared the pass.
    pub counted: bool,
}

impl Position {
    /// The position of a new file. With `live_from`, the lines before that offset become a backlog.
    pub fn first(found: &Found, source: &mut Source, live_from: Option<u64>) -> io::Result<Self> {
        let compressed = source.is_compressed();
        let marks = Marks::of(source)?;
        let start = if compressed { 0 } else { source.first_text()? };
        let mut cursor = Cursor::at(source, start)?;
        let mut backlog = None;
        if let Some(offset) = live_from.filter(|_| !compressed) {
            let end = source.line_start_before(offset)?;
            if end > start {
                backlog = Some(Backlog { cursor, end, counted: false });
                cursor = Cursor::at(source, end)?;
            }
        }
        Ok(Self {
            label: found.label.clone(),
            name: found.name.clone(),
            path: found.path.clone(),
            id: Some(found.id),
            modified: found.modified,
            marks,
            start,
            cursor,
            backlog,
            compressed,
            archive: compressed,
            settled: false,
        })
    }

    /// Whether `source` still holds all that was seen of this file.
    pub fn is_intact_in(&self, source: &mut Source) -> io::Result<bool> {
        Ok(source.is_compressed() == self.compressed && Marks::of(source)?.extends(&self.marks) && self.fits(source)?)
    }

    /// Whether reading can go on in `source`, which is another file.
    pub fn continues_in(&self, source: &mut Source) -> io::Result<bool> {
        let marks = Marks::of(source)?;
        let has_evidence = self.cursor.offset > 0 || marks.overlaps(&self.marks);
        Ok(has_evidence && marks.agrees_with(&self.marks) && self.fits(source)?)
    }

    fn fits(&self, source: &mut Source) -> io::Result<bool> {
        let backlog_fits = self.backlog.map_or(Ok(true), |backlog| backlog.cursor.fits(source))?;
        Ok(backlog_fits && self.cursor.fits(source)?)
    }

    pub fn move_backlog(&mut self, cursor: Cursor) {
        let Some(backlog) = self.backlog.take() else { return };
        if cursor.offset < backlog.end {
            self.backlog = Some(Backlog { cursor, ..backlog });
        } else if !backlog.counted {
            self.cursor.lines += cursor.lines;
        }
    }

    /// Moves to the end of a copy of `size` bytes, made before the last lines that were read from the original.
    pub fn end_in(&mut self, source: &mut Source, size: u64) -> io::Result<()> {
        let lines = self.cursor.lines;
        self.cursor = Cursor::at(source, size)?;
        self.cursor.lines = lines;
        self.backlog = self
            .backlog
            .filter(|backlog| backlog.cursor.offset < size)
            .map(|backlog| Backlog { end: backlog.end.min(size), ..backlog });
        Ok(())
    }
}

/// Hashes of a file's first 8, 16, 32 ... 4096 bytes, so that files of different lengths can be compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marks(Vec<u32>);

impl Marks {
    pub fn of(source: &mut Source) -> io::Result<Self> {
        let head = source.read(0, SAMPLE)?;
        let prefixes = (3..=SAMPLE.ilog2()).map_while(|power| head.get(..1_usize << power));
        Ok(Self(prefixes.map(|prefix| xxh3_64(prefix) as u32).collect()))
    }

    pub fn extends(&self, earlier: &Self) -> bool {
        self.0.starts_with(&earlier.0)
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.extends(other) || other.extends(self)
    }

    /// Whether there is anything to compare.
    pub fn overlaps(&self, other: &Self) -> bool {
        !self.0.is_empty() && !other.0.is_empty()
    }
}
