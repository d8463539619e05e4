//! Follows log files by polling, through rotation and restarts, returning each line once.
//!
//! A file is known by its inode together with hashes of its first bytes and of the bytes last read. When the inode
//! is gone or holds something else, the hashes find the copy in which reading goes on.
//!
//! Lines can still be lost in three ways: copytruncate destroys those written between its copy and its truncation;
//! a generation may be deleted before it is read; and one that is both written and compressed between two scans is
//! taken for a rotated copy. A new file that only repeats the beginning of a followed one is not read until it differs.

mod cursor;
mod listing;
mod log_file;
mod output;
mod position;
mod rotation;
mod scan;
#[cfg(test)]
mod tests;
mod tracked;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use log_file::{BLOCK, LogFile};
pub use output::{FileStatus, ReadLines};
pub use position::Positions;
use tracked::{ReadPriority, TrackedFile};

/// How often folders are listed. Open files are checked at every poll.
const SCAN_INTERVAL: Duration = Duration::from_millis(200);

pub struct Follower {
    patterns: Vec<String>,
    /// The patterns that have had their first scan.
    scanned: Vec<String>,
    scanned_at: Option<Instant>,
    /// Generations of one log are in the order in which they were written.
    files: Vec<TrackedFile>,
    /// Stamps of rotated files outside the patterns that were there before following began.
    ignored: BTreeSet<u64>,
    /// Stamps of compressed files that are not to be read, to save opening them at every scan.
    passed: HashSet<u64>,
    /// What the last scan found besides followed files.
    notes: Vec<FileStatus>,
    damaged: Vec<FileStatus>,
    /// Rotates the log that is served first.
    turn: usize,
}

impl Follower {
    /// Each pattern is a file, a folder or a glob. Nothing is read before the first poll.
    pub fn new(patterns: Vec<String>, resume: Positions) -> Self {
        Self {
            patterns,
            scanned: resume.patterns,
            scanned_at: None,
            files: resume.files.into_iter().map(TrackedFile::new).collect(),
            ignored: resume.ignored,
            passed: HashSet::new(),
            notes: Vec::new(),
            damaged: Vec::new(),
            turn: 0,
        }
    }

    /// Returns new lines: live ones first, then history with the budget that is left. One line may overrun the budget.
    pub fn poll(&mut self, budget_bytes: usize, now: Instant) -> Vec<ReadLines> {
        for file in &mut self.files {
            file.measure(now);
        }
        let is_due = self.scanned_at.is_none_or(|at| now.duration_since(at) >= SCAN_INTERVAL);
        if is_due || self.files.iter().any(|file| file.suspect) {
            self.scan(now);
        }
        let mut chunks = Vec::new();
        let mut left = self.read_live(budget_bytes, now, &mut chunks);
        for file in self.files.iter_mut().filter(|file| file.has_work(ReadPriority::History, now)) {
            left = left.saturating_sub(file.read(ReadPriority::History, left, now, &mut chunks));
        }
        self.release(now);
        chunks
    }

    /// Shares the budget among the logs that have new lines, and returns what is left of it.
    fn read_live(&mut self, mut left: usize, now: Instant, chunks: &mut Vec<ReadLines>) -> usize {
        while left > 0 {
            let mut logs: BTreeMap<PathBuf, Vec<&mut TrackedFile>> = BTreeMap::new();
            for file in self.files.iter_mut().filter(|file| file.has_work(ReadPriority::Live, now)) {
                logs.entry(file.position.name.clone()).or_default().push(file);
            }
            let mut logs: Vec<Vec<&mut TrackedFile>> = logs.into_values().collect();
            if logs.is_empty() {
                break;
            }
            let share = (left / logs.len()).max(BLOCK);
            self.turn = (self.turn + 1) % logs.len();
            logs.rotate_left(self.turn);
            for generations in logs {
                let mut allowed = share.min(left);
                for file in generations {
                    let used = file.read(ReadPriority::Live, allowed, now, chunks);
                    allowed = allowed.saturating_sub(used);
                    left = left.saturating_sub(used);
                }
            }
        }
        left
    }

    fn release(&mut self, now: Instant) {
        for file in self.files.extract_if(.., |file| file.is_finished()) {
            if let Some(damage) = file.log_file.as_ref().and_then(LogFile::damage) {
                self.damaged.push(FileStatus::failed(&file.position.path, format!("read only in part: {damage}")));
            }
        }
        for file in &mut self.files {
            file.settle(now);
        }
    }

    /// Just past everything returned so far.
    pub fn positions(&self) -> Positions {
        Positions {
            patterns: self.scanned.clone(),
            files: self.files.iter().map(|file| file.position.clone()).collect(),
            ignored: self.ignored.clone(),
        }
    }

    /// As of the last poll. Rotated files that are done with are left out.
    pub fn status(&self) -> Vec<FileStatus> {
        let followed = self.files.iter().filter(|file| file.lost_since.is_none() && !file.position.settled);
        followed.map(TrackedFile::status).chain(self.notes.iter().chain(&self.damaged).cloned()).collect()
    }

    /// The paths of the logs that still have a file.
    pub fn labels(&self) -> HashSet<&Path> {
        self.files.iter().filter(|file| file.lost_since.is_none()).map(|file| file.position.label.as_path()).collect()
    }

    /// Whether history that can be read is still to come.
    pub fn has_history(&self) -> bool {
        self.files.iter().any(|file| file.has_history() && file.lost_since.is_none() && file.error.is_none())
    }
}
