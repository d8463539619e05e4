//! Brings the followed files up to date with the file system: first those already known, then new ones.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Follower;
use super::listing::{FoundFile, Listing, origins};
use super::log_file::LogFile;
use super::output::FileStatus;
use super::position::{Position, prefixes_of};
use super::rotation::AGE_SLACK;
use super::tracked::TrackedFile;
use crate::input::identity::FileId;

/// A new file above this size is history, but for its last `LIVE_TAIL` bytes.
pub const LARGE: u64 = 4 << 20;
/// The same for the next generation of a followed log, which under load passes `LARGE` between two scans.
const LARGE_GENERATION: u64 = 256 << 20;
const LIVE_TAIL: u64 = 1 << 20;
/// A new file that has not been written for this many seconds is history to its end.
const STALE_SECONDS: i64 = 600;
/// A listing can miss a file that is being renamed, so one miss does not prove it gone.
const FORGET_AFTER: Duration = Duration::from_secs(10);
/// Well under the usual limit of 1024 descriptors. Other files are opened for each read.
const MAX_OPEN: usize = 256;

/// When each followed log was last written, as known before this scan.
type LastWrites = HashMap<PathBuf, i64>;

impl Follower {
    pub(super) fn scan(&mut self, now: Instant) {
        self.forget_removed_patterns();
        let logs = self.files.iter().map(|file| (file.position.name.clone(), file.position.label.clone())).collect();
        let mut listing = Listing::take(&self.patterns, &self.scanned, logs);
        self.notes = std::mem::take(&mut listing.problems);

        let mut last_writes = LastWrites::new();
        for Position { name, modified, .. } in self.files.iter().map(|file| &file.position) {
            let last = last_writes.entry(name.clone()).or_insert(*modified);
            *last = (*last).max(*modified);
        }
        let claimed = self.find_known(&listing, now);
        self.add_new(&listing, &claimed, &last_writes, now);
        self.hold_open(&listing);
        self.scanned.clone_from(&self.patterns);
        self.scanned_at = Some(now);
    }

    fn forget_removed_patterns(&mut self) {
        if self.scanned.iter().all(|pattern| self.patterns.contains(pattern)) {
            return;
        }
        let listing = Listing::take(&self.patterns, &[], HashMap::new());
        let wanted: HashSet<PathBuf> = listing.files.into_iter().map(|found| found.name).collect();
        self.files.retain(|file| wanted.contains(&file.position.name) || wanted.contains(&file.position.path));
    }

    /// Finds each followed file again, or a copy of it. Returns the files that are accounted for in this way.
    fn find_known(&mut self, listing: &Listing, now: Instant) -> HashSet<FileId> {
        let mut claimed = HashSet::new();
        let mut missing = Vec::new();
        for file in &mut self.files {
            if file.locate(listing, now) {
                claimed.extend(file.position.id);
            } else {
                missing.push(file);
            }
        }
        for file in missing {
            let is_free = |found: &FoundFile| !claimed.contains(&found.id) && !self.ignored.contains(&found.stamp);
            let candidates = file.candidates(listing, is_free);
            if file.move_to_copy(&candidates, now) || file.move_to_short_copy(&candidates, now) {
                claimed.extend(file.position.id);
            } else if file.lost_since.is_none() {
                file.lost_since = Some(now);
                file.stamp = None;
                let FileStatus { path, bytes_behind, .. } = file.status();
                if bytes_behind > 0 {
                    tracing::warn!(?path, bytes_behind, "a log was removed or truncated before it was read in full");
                }
            }
        }
        self.files.retain(|file| file.lost_since.is_none_or(|since| now.duration_since(since) < FORGET_AFTER));
        claimed
    }

    fn add_new(&mut self, listing: &Listing, claimed: &HashSet<FileId>, last_writes: &LastWrites, now: Instant) {
        let mut new: Vec<&FoundFile> = listing.files.iter().filter(|found| !claimed.contains(&found.id)).collect();
        // An original must be followed before its copy can be told from a new log.
        new.sort_by_cached_key(|found| (!origins(&found.path).is_empty(), Reverse(found.size), found.path.clone()));
        let known = self.files.len();
        let mut ignored = BTreeSet::new();
        let mut passed = HashSet::new();
        for found in new {
            let is_older = last_writes.get(&found.name).is_some_and(|last| found.modified < last - AGE_SLACK);
            if !found.matched && (found.first_scan || is_older || self.ignored.contains(&found.stamp)) {
                ignored.insert(found.stamp);
            } else if found.size == 0 {
                // It may yet turn out to be a copy or an archive.
                self.notes.push(FileStatus { path: found.path.clone(), bytes_behind: 0, error: None });
            } else if self.passed.contains(&found.stamp) {
                passed.insert(found.stamp);
            } else {
                let outcome = match LogFile::open(&found.path, found.id) {
                    Ok(log_file) if log_file.is_compressed() && !is_history(found, listing, last_writes) => {
                        passed.insert(found.stamp);
                        continue;
                    }
                    Ok(log_file) => self.follow(found, log_file, last_writes, now),
                    Err(error) => Err(error),
                };
                // A file that has gone since it was listed is found under its new name by the next scan.
                if let Err(error) = outcome
                    && error.kind() != io::ErrorKind::NotFound
                {
                    self.notes.push(FileStatus::failed(&found.path, error));
                }
            }
        }
        self.ignored = ignored;
        self.passed = passed;
        // Oldest first; among equals, `.2` was written before `.1`, and that before the bare name.
        self.files[known..].sort_by_cached_key(|file| (file.position.modified, Reverse(file.position.path.clone())));
    }

    /// Begins to follow a new file, unless it is a copy or a longer version of one that is followed already.
    fn follow(
        &mut self,
        found: &FoundFile,
        mut log_file: LogFile,
        last_writes: &LastWrites,
        now: Instant,
    ) -> io::Result<()> {
        if !log_file.is_compressed() {
            let prefixes = prefixes_of(&mut log_file)?;
            let is_known = |file: &mut TrackedFile| {
                file.move_to_rewrite(found, now) || file.is_copied_by(found, &mut log_file, &prefixes)
            };
            if self.files.iter_mut().any(is_known) {
                return Ok(());
            }
        }
        let large = if last_writes.contains_key(&found.name) { LARGE_GENERATION } else { LARGE };
        let live_from = if found.modified < Timestamp::now().as_second() - STALE_SECONDS {
            Some(found.size)
        } else {
            (found.size > large).then(|| found.size - LIVE_TAIL)
        };
        let mut file = TrackedFile::new(Position::first(found, &mut log_file, live_from)?);
        file.place(found, now);
        self.files.push(file);
        Ok(())
    }

    /// An open handle still reaches a file's last lines after it is deleted. The newest files get one.
    fn hold_open(&mut self, listing: &Listing) {
        let unsettled = |file: &&mut TrackedFile| !file.position.compressed && !file.position.settled;
        for (rank, file) in self.files.iter_mut().rev().filter(unsettled).enumerate() {
            let is_listed = file.position.id.is_some_and(|id| listing.get(id).is_some());
            file.keeps_open = rank < MAX_OPEN || !is_listed;
            if !file.keeps_open {
                file.close();
            } else if file.log_file.is_none() && file.stamp.is_some() {
                file.log_file = file.open().ok();
            }
        }
    }
}

/// Whether a compressed file holds lines from before following began, rather than a rotated copy of lines read.
fn is_history(found: &FoundFile, listing: &Listing, last_writes: &LastWrites) -> bool {
    let unpacked = found.path.with_extension("");
    found.first_scan
        && !origins(&found.path).iter().any(|origin| last_writes.contains_key(origin))
        && !listing.files.iter().any(|other| other.matched && other.id != found.id && other.path == unpacked)
}
