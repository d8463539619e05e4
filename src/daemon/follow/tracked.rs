//! Reading one generation of one log.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cursor::{Step, without_nuls};
use super::listing::Found;
use super::position::{Marks, Position};
use super::source::Source;
use super::{Chunk, FileStatus};

/// How long a rotated file must be quiet before its unfinished line is given up on and its handle closed.
pub const RETIRE_AFTER: Duration = Duration::from_secs(30);
const HEAD_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Live,
    History,
}

pub struct Tracked {
    pub position: Position,
    pub source: Option<Source>,
    /// The stamp of the file when it was last found intact.
    pub stamp: Option<u64>,
    /// Since when neither the file nor a copy of it can be found.
    pub lost_since: Option<Instant>,
    /// Reading pauses until a scan clears this.
    pub error: Option<String>,
    /// A read found other content, and the next scan must work out why.
    pub suspect: bool,
    pub keeps_open: bool,
    /// Still under the name that its writer opens.
    current: bool,
    /// Bytes on disk.
    size: u64,
    /// Where the text ends; unknown, and so the maximum, until a compressed file has been read.
    end: u64,
    /// The `end` at which only an unfinished line was left.
    examined: u64,
    active_at: Option<Instant>,
    head: Arc<[u8]>,
    /// How many bytes `head` was cut from.
    head_span: u64,
}

impl Tracked {
    pub fn new(position: Position) -> Self {
        Self {
            position,
            source: None,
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
    pub fn place(&mut self, found: &Found, now: Instant) {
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
            && let Some(Ok(size)) = self.source.as_ref().map(Source::size)
            && size != self.size
        {
            self.suspect |= size < self.size;
            self.resize(size, now);
        }
    }

    pub fn open(&self) -> io::Result<Source> {
        Source::open(&self.position.path, self.position.id.ok_or(io::ErrorKind::NotFound)?)
    }

    pub fn close(&mut self) {
        self.source = None;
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

    pub fn has_work(&self, lane: Lane, now: Instant) -> bool {
        if self.lost_since.is_some() || self.error.is_some() || self.suspect {
            return false;
        }
        let has_lines =
            self.position.cursor.offset < self.end && (self.examined != self.end || self.takes_unfinished_line(now));
        match lane {
            Lane::Live => has_lines && !self.position.archive,
            Lane::History => self.position.backlog.is_some() || (has_lines && self.position.archive),
        }
    }

    /// Reads until `budget` bytes are passed or no work is left, and returns how many were passed.
    pub fn read(&mut self, lane: Lane, budget: usize, now: Instant, chunks: &mut Vec<Chunk>) -> usize {
        let mut used = 0;
        while used < budget && self.has_work(lane, now) {
            let passed = self.source.take().map_or_else(|| self.open(), Ok).and_then(|mut source| {
                let passed = self.step(&mut source, lane, budget - used, now, chunks);
                self.source = Some(source);
                passed
            });
            match passed {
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

    /// Moves a cursor only when it succeeds, so that the position never passes a line that was not returned.
    fn step(
        &mut self,
        source: &mut Source,
        lane: Lane,
        want: usize,
        now: Instant,
        chunks: &mut Vec<Chunk>,
    ) -> io::Result<usize> {
        self.load_head(source)?;
        let backlog = self.position.backlog.filter(|_| lane == Lane::History);
        let (before, end, flush) = match backlog {
            Some(backlog) => (backlog.cursor, backlog.end, true),
            None => {
                self.count_backlog(source)?;
                (self.position.cursor, self.end, self.takes_unfinished_line(now))
            }
        };
        let mut cursor = before;
        let step = cursor.advance(source, want, end, flush)?;
        let same_file = self.renew_marks(source)?;
        match step {
            Step::Moved(bytes) if same_file => {
                match backlog {
                    Some(_) => self.position.move_backlog(cursor),
                    None => self.position.cursor = cursor,
                }
                if !bytes.is_empty() {
                    chunks.push(Chunk {
                        path: self.position.label.clone(),
                        head: Arc::clone(&self.head),
                        first_line: before.lines + 1,
                        bytes,
                        history: lane == Lane::History,
                        modified: self.position.modified,
                    });
                }
                return Ok((cursor.offset - before.offset) as usize);
            }
            Step::Waiting if same_file && backlog.is_none() && flush => self.end = before.offset,
            Step::Waiting if same_file && backlog.is_none() => self.examined = end,
            _ => self.suspect = true,
        }
        Ok(0)
    }

    fn count_backlog(&mut self, source: &mut Source) -> io::Result<()> {
        if let Some(backlog) = self.position.backlog.as_mut().filter(|backlog| !backlog.counted) {
            let unread = source.count_lines(backlog.cursor.offset, backlog.end)?;
            self.position.cursor.lines += backlog.cursor.lines + unread;
            backlog.counted = true;
        }
        Ok(())
    }

    /// Returns whether the file still begins as it did.
    fn renew_marks(&mut self, source: &mut Source) -> io::Result<bool> {
        if self.position.compressed {
            return Ok(true);
        }
        let marks = Marks::of(source)?;
        let same_file = marks.extends(&self.position.marks);
        if same_file {
            self.position.marks = marks;
        }
        Ok(same_file)
    }

    fn load_head(&mut self, source: &mut Source) -> io::Result<()> {
        let span = self.end.saturating_sub(self.position.start).min(HEAD_BYTES);
        if span > self.head_span {
            let bytes = source.read(self.position.start, span as usize)?;
            let whole = memchr::memrchr(b'\n', &bytes).map_or(0, |newline| newline + 1);
            self.head = without_nuls(&bytes[..whole]).into();
            self.head_span = span;
        }
        Ok(())
    }

    pub fn status(&self) -> FileStatus {
        let bytes_behind = if self.position.compressed {
            self.size.saturating_sub(self.source.as_ref().map_or(0, Source::decoded))
        } else {
            let history = self.position.backlog.map_or(0, |backlog| backlog.end.saturating_sub(backlog.cursor.offset));
            history + self.end.saturating_sub(self.position.cursor.offset)
        };
        FileStatus { path: self.position.path.clone(), bytes_behind, error: self.error.clone() }
    }
}
