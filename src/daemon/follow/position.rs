//! What is saved about each file, and how a file is recognised from it.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cursor::{Cursor, SAMPLE};
use super::listing::FoundFile;
use super::log_file::LogFile;
use crate::input::identity::{FileId, PrefixHashes};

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
    #[serde(rename = "marks")]
    pub prefixes: PrefixHashes,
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
    pub fn first(found: &FoundFile, log_file: &mut LogFile, live_from: Option<u64>) -> io::Result<Self> {
        let compressed = log_file.is_compressed();
        let prefixes = prefixes_of(log_file)?;
        let start = if compressed { 0 } else { log_file.first_text()? };
        let mut cursor = Cursor::at(log_file, start)?;
        let mut backlog = None;
        if let Some(offset) = live_from.filter(|_| !compressed) {
            let end = log_file.line_start_before(offset)?;
            if end > start {
                backlog = Some(Backlog { cursor, end, counted: false });
                cursor = Cursor::at(log_file, end)?;
            }
        }
        Ok(Self {
            label: found.label.clone(),
            name: found.name.clone(),
            path: found.path.clone(),
            id: Some(found.id),
            modified: found.modified,
            prefixes,
            start,
            cursor,
            backlog,
            compressed,
            archive: compressed,
            settled: false,
        })
    }

    /// Whether `log_file` still holds all that was seen of this file.
    pub fn is_intact_in(&self, log_file: &mut LogFile) -> io::Result<bool> {
        Ok(log_file.is_compressed() == self.compressed
            && prefixes_of(log_file)?.extends(&self.prefixes)
            && self.fits(log_file)?)
    }

    /// Whether reading can go on in `log_file`, which is another file.
    pub fn continues_in(&self, log_file: &mut LogFile) -> io::Result<bool> {
        let prefixes = prefixes_of(log_file)?;
        let has_evidence = self.cursor.offset > 0 || prefixes.overlaps(&self.prefixes);
        Ok(has_evidence && prefixes.agrees_with(&self.prefixes) && self.fits(log_file)?)
    }

    fn fits(&self, log_file: &mut LogFile) -> io::Result<bool> {
        let backlog_fits = self.backlog.map_or(Ok(true), |backlog| backlog.cursor.fits(log_file))?;
        Ok(backlog_fits && self.cursor.fits(log_file)?)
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
    pub fn end_in(&mut self, log_file: &mut LogFile, size: u64) -> io::Result<()> {
        let lines = self.cursor.lines;
        self.cursor = Cursor::at(log_file, size)?;
        self.cursor.lines = lines;
        self.backlog = self
            .backlog
            .filter(|backlog| backlog.cursor.offset < size)
            .map(|backlog| Backlog { end: backlog.end.min(size), ..backlog });
        Ok(())
    }
}

/// Hashes of the file's first 8, 16, 32 ... 4096 bytes.
pub fn prefixes_of(log_file: &mut LogFile) -> io::Result<PrefixHashes> {
    const SHORTEST_PREFIX: u64 = 8;
    Ok(PrefixHashes::of(&log_file.read(0, SAMPLE)?, SHORTEST_PREFIX))
}
