//! Reading one generation of one log.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cursor::{CursorStep, without_nuls};
use super::listing::FoundFile;
use super::log_file::LogFile;
use super::output::{FileStatus, ReadLines};
use super::position::{Position, prefixes_of};

/// How long a rotated file must be quiet before its unfinished line is given up on and its handle closed.
pub const RETIRE_AFTER: Duration = Duration::from_secs(30);
const HEAD_BYTES: u64 = 64 << 10;

/// New lines are read first, and what a file held before it was found is read with the budget that is left.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadPriority {
    Live,
    History,
}

pub struct TrackedFile {
    pub position: Position,
    pub log_file: Option<LogFile>,
    /// The stamp of the file when it was last found intact.
    pub stamp: Option<u64>,
    /// Since when neither the file nor a copy of it can be found.
    pub lost_since: Option<Instant>,
    /// Reading pauses until a scan clears this.
    pub error: Option<String>,
    /// A read found other content, and the next scan must work out why.
    pub suspect: bool,
    /// Its handle stays open between reads.
    pub keeps_open: bool,
    /// Still under the name that its writer opens.
    current: bool,
    /// Bytes on disk.
    size: u64,
    /// Where the text ends; unknown, and so the maximum, until a compressed file has been read.
    end: u64,
    /// The `end` at which only an unfinished line was left.
    examined: u64,
    /// When it last changed size or was rotated.
    active_at: Option<Instant>,
    /// Its first whole lines, by which its format is recognised.
    head: Arc<[u8]>,
    /// How many bytes `head` was cut from.
    head_span: u64,
}

impl TrackedFile {
    pub fn new(position: Position) -> Self {
        Self {
            position,
            log_file: None,
            stamp: None,
            lost_since: None,
            error: None,
            suspect: false,
            keeps_open: false,
            current: false,
            size: 0,
            end: 0,
            examined: 0,
            active_at: None,
            head: Arc::default(),
            head_span: 0,
        }
    }

    /// Records that this generation is the file `found`.
    pub fn place(&mut self, found: &FoundFile, now: Instant) {
        self.position.path.clone_from(&found.path);
        self.position.id = Some(found.id);
        self.position.modified = found.modified;
        self.lost_since = None;
        self.set_current(found.matched && found.path == self.position.name, now);
        if self.stamp.replace(found.stamp) != Some(found.stamp) {
            self.resize(found.size, now);
        }
    }

    pub fn set_current(&mut self, current: bool, now: Instant) {
        if self.current != current {
            self.current = current;
            self.active_at = Some(now);
        }
    }

    fn resize(&mut self, size: u64, now: Instant) {
        self.size = size;
        self.end = if self.position.compressed { u64::MAX } else { size };
        self.examined = 0;
        self.active_at = Some(now);
    }

    /// Notices growth or truncation between scans, through the open handle.
    pub fn measure(&mut self, now: Instant) {
        if !self.position.compressed
            && let Some(Ok(size)) = self.log_file.as_ref().map(LogFile::size)
            && size != self.size
        {
            self.suspect |= size < self.size;
            self.resize(size, now);
        }
    }

    pub fn open(&self) -> io::Result<LogFile> {
        LogFile::open(&self.position.path, self.position.id.ok_or(io::ErrorKind::NotFound)?)
    }

    pub fn close(&mut self) {
        self.log_file = None;
        self.head = Arc::default();
        self.head_span = 0;
    }

    fn is_retired(&self, now: Instant) -> bool {
        !self.current && self.active_at.is_some_and(|at| now.duration_since(at) >= RETIRE_AFTER)
    }

    fn takes_unfinished_line(&self, now: Instant) -> bool {
        self.position.compressed || self.is_retired(now)
    }

    fn is_drained(&self) -> bool {
        self.position.cursor.offset >= self.end && self.position.backlog.is_none()
    }

    /// A compressed file cannot grow, so it is forgotten once read.
    pub fn is_finished(&self) -> bool {
        self.position.compressed && self.stamp.is_some() && self.is_drained()
    }

    pub fn has_history(&self) -> bool {
        self.position.archive || self.position.backlog.is_some()
    }

    /// Lets go of a file that is done with, so that deleting it frees its space.
    pub fn settle(&mut self, now: Instant) {
        if self.stamp.is_none() {
            return;
        }
        if self.current || !self.is_drained() {
            self.position.settled = false;
        } else if self.is_retired(now) {
            self.position.settled = true;
            self.close();
        }
    }

    pub fn has_work(&self, lane: ReadPriority, now: Instant) -> bool {
        if self.lost_since.is_some() || self.error.is_some() || self.suspect {
            return false;
        }
        let has_lines =
            self.position.cursor.offset < self.end && (self.examined != self.end || self.takes_unfinished_line(now));
        match lane {
            ReadPriority::Live => has_lines && !self.position.archive,
            ReadPriority::History => self.position.backlog.is_some() || (has_lines && self.position.archive),
        }
    }

    /// Reads until `budget` bytes are passed or no work is left, and returns how many were passed.
    pub fn read(&mut self, lane: ReadPriority, budget: usize, now: Instant, chunks: &mut Vec<ReadLines>) -> usize {
        let mut used = 0;
        while used < budget && self.has_work(lane, now) {
            match self.open_and_step(lane, budget - used, now, chunks) {
                Ok(passed) => used += passed,
                Err(error) if error.kind() == io::ErrorKind::NotFound => self.suspect = true,
                Err(error) => self.error = Some(error.to_string()),
            }
        }
        if !self.keeps_open && !self.position.compressed {
            self.close();
        }
        used
    }

    fn open_and_step(
        &mut self,
        lane: ReadPriority,
        want: usize,
        now: Instant,
        chunks: &mut Vec<ReadLines>,
    ) -> io::Result<usize> {
        let mut log_file = match self.log_file.take() {
            Some(log_file) => log_file,
            None => self.open()?,
        };
        let passed = self.step(&mut log_file, lane, want, now, chunks);
        self.log_file = Some(log_file);
        passed
    }

    /// Moves a cursor only when it succeeds, so that the position never passes a line that was not returned.
    fn step(
        &mut self,
        log_file: &mut LogFile,
        lane: ReadPriority,
        want: usize,
        now: Instant,
        chunks: &mut Vec<ReadLines>,
    ) -> io::Result<usize> {
        self.load_head(log_file)?;
        let backlog = self.position.backlog.filter(|_| lane == ReadPriority::History);
        let (before, end, flush) = match backlog {
            Some(backlog) => (backlog.cursor, backlog.end, true),
            None => {
                self.count_backlog(log_file)?;
                (self.position.cursor, self.end, self.takes_unfinished_line(now))
            }
        };
        let mut cursor = before;
        let step = cursor.advance(log_file, want, end, flush)?;
        let same_file = self.renew_prefixes(log_file)?;
        match step {
            CursorStep::Moved(bytes) if same_file => {
                match backlog {
                    Some(_) => self.position.move_backlog(cursor),
                    None => self.position.cursor = cursor,
                }
                if !bytes.is_empty() {
                    chunks.push(ReadLines {
                        path: self.position.label.clone(),
                        head: Arc::clone(&self.head),
                        first_line: before.lines + 1,
                        bytes,
                        history: lane == ReadPriority::History,
                        modified: self.position.modified,
                    });
                }
                return Ok((cursor.offset - before.offset) as usize);
            }
            CursorStep::Waiting if same_file && backlog.is_none() && flush => self.end = before.offset,
            CursorStep::Waiting if same_file && backlog.is_none() => self.examined = end,
            _ => self.suspect = true,
        }
        Ok(0)
    }

    /// Adds the backlog's lines to the live cursor's count, so that live lines get their true numbers.
    fn count_backlog(&mut self, log_file: &mut LogFile) -> io::Result<()> {
        if let Some(backlog) = self.position.backlog.as_mut().filter(|backlog| !backlog.counted) {
            let unread = log_file.count_lines(backlog.cursor.offset, backlog.end)?;
            self.position.cursor.lines += backlog.cursor.lines + unread;
            backlog.counted = true;
        }
        Ok(())
    }

    /// Returns whether the file still begins as it did.
    fn renew_prefixes(&mut self, log_file: &mut LogFile) -> io::Result<bool> {
        if self.position.compressed {
            return Ok(true);
        }
        let prefixes = prefixes_of(log_file)?;
        let same_file = prefixes.extends(&self.position.prefixes);
        if same_file {
            self.position.prefixes = prefixes;
        }
        Ok(same_file)
    }

    fn load_head(&mut self, log_file: &mut LogFile) -> io::Result<()> {
        let span = self.end.saturating_sub(self.position.start).min(HEAD_BYTES);
        if span > self.head_span {
            let bytes = log_file.read(self.position.start, span as usize)?;
            let whole = memchr::memrchr(b'\n', &bytes).map_or(0, |newline| newline + 1);
            self.head = without_nuls(&bytes[..whole]).into();
            self.head_span = span;
        }
        Ok(())
    }

    pub fn status(&self) -> FileStatus {
        let bytes_behind = if self.position.compressed {
            self.size.saturating_sub(self.log_file.as_ref().map_or(0, LogFile::decoded))
        } else {
            let history = self.position.backlog.map_or(0, |backlog| backlog.end.saturating_sub(backlog.cursor.offset));
            history + self.end.saturating_sub(self.position.cursor.offset)
        };
        FileStatus { path: self.position.path.clone(), bytes_behind, error: self.error.clone() }
    }
}
