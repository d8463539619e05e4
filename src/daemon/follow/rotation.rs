//! Finding a followed file again after it was renamed, copied, truncated or compressed.

use std::collections::HashSet;
use std::io;
use std::time::Instant;

use super::cursor::SAMPLE;
use super::listing::{FoundFile, Listing, origins, siblings};
use super::log_file::LogFile;
use super::position::prefixes_of;
use super::tracked::TrackedFile;
use crate::input::identity::{FileId, PrefixHashes};

/// A copy or a later generation is not older than what was last seen of a log by more than this many seconds.
pub const AGE_SLACK: i64 = 60;

impl TrackedFile {
    /// Looks for the file by its inode and checks its content. Returns false if a copy must be sought.
    pub fn locate(&mut self, listing: &Listing, now: Instant) -> bool {
        self.error = None;
        let suspect = std::mem::take(&mut self.suspect);
        let Some(id) = self.position.id else { return false };
        let found = listing
            .get(id)
            .cloned()
            .or_else(|| FoundFile::at(&self.position.path).filter(|found| found.id == id))
            .or_else(|| siblings(&self.position.path).into_iter().find(|found| found.id == id));
        if found.is_none() && self.log_file.is_none() {
            return false;
        }
        if let Some(found) = &found {
            self.position.path.clone_from(&found.path);
        }
        let unchanged = found.as_ref().is_none_or(|found| self.stamp == Some(found.stamp));
        // A stamp misses a rewrite to the same size within one clock tick, so check whenever that is cheap.
        let is_cheap = self.log_file.is_some() && !self.position.compressed;
        let intact = if suspect || is_cheap || !unchanged { self.verify() } else { Ok(true) };
        match intact {
            Ok(true) => match &found {
                Some(found) => self.place(found, now),
                // Deleted or moved far away: the open handle is the only way left to its last lines.
                None => self.set_current(false, now),
            },
            Ok(false) => {
                self.position.id = None;
                self.close();
                return false;
            }
            Err(error) => {
                self.stamp = None;
                self.error = Some(error.to_string());
            }
        }
        true
    }

    fn verify(&mut self) -> io::Result<bool> {
        if let Some(log_file) = &mut self.log_file {
            return self.position.is_intact_in(log_file);
        }
        self.position.is_intact_in(&mut self.open()?)
    }

    /// Files that could be a copy of this one, oldest first.
    pub fn candidates(&self, listing: &Listing, is_free: impl Fn(&FoundFile) -> bool) -> Vec<FoundFile> {
        let position = &self.position;
        let stem = position.name.file_stem().unwrap_or_default().as_encoded_bytes();
        let mut candidates = siblings(&position.path);
        candidates.retain(|found| found.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(stem)));
        let beside: HashSet<FileId> = candidates.iter().map(|found| found.id).collect();
        candidates.extend(listing.files.iter().filter(|found| !beside.contains(&found.id)).cloned());
        // Whatever appears under the log's own name after the loss was seen is its next generation.
        let may_have_the_name = self.lost_since.is_none();
        candidates.retain(|found| {
            is_free(found)
                && found.modified >= position.modified.saturating_sub(AGE_SLACK)
                && (may_have_the_name || found.path != position.name)
        });
        candidates.sort_by_key(|found| found.modified);
        candidates
    }

    /// Goes on in a candidate that holds all that was read. A plain one comes first: gzip may not have finished.
    pub fn move_to_copy(&mut self, candidates: &[FoundFile], now: Instant) -> bool {
        // Unpacking a file that was already read to its end would only hold up the live logs.
        let kinds: &[bool] = if self.position.settled { &[false] } else { &[false, true] };
        for &compressed in kinds {
            for found in candidates {
                if let Ok(mut log_file) = LogFile::open(&found.path, found.id)
                    && log_file.is_compressed() == compressed
                    && let Ok(prefixes) = prefixes_of(&mut log_file)
                    && self.position.continues_in(&mut log_file).unwrap_or(false)
                {
                    self.move_to(found, log_file, prefixes, now);
                    return true;
                }
            }
        }
        false
    }

    /// Claims a copy that lacks the last lines read, which were written between the copy and the truncation.
    pub fn move_to_short_copy(&mut self, candidates: &[FoundFile], now: Instant) -> bool {
        if self.lost_since.is_some() || self.position.path != self.position.name {
            return false;
        }
        for found in candidates {
            if found.size < self.position.cursor.offset
                && origins(&found.path).contains(&self.position.name)
                && let Ok(mut log_file) = LogFile::open(&found.path, found.id)
                && !log_file.is_compressed()
                && let Ok(prefixes) = prefixes_of(&mut log_file)
                && prefixes.overlaps(&self.position.prefixes)
                && self.position.prefixes.extends(&prefixes)
                && self.position.end_in(&mut log_file, found.size).is_ok()
            {
                self.move_to(found, log_file, prefixes, now);
                return true;
            }
        }
        false
    }

    /// Goes on in a longer version that took this file's place, as rsync leaves one.
    pub fn move_to_rewrite(&mut self, found: &FoundFile, now: Instant) -> bool {
        if found.path == self.position.name
            && self.position.path == found.path
            && !self.position.compressed
            && let Some(old) = &mut self.log_file
            && let Ok(mut log_file) = LogFile::open(&found.path, found.id)
            && let Ok(size) = old.size()
            && begins_with(&mut log_file, old, size).unwrap_or(false)
            && let Ok(prefixes) = prefixes_of(&mut log_file)
        {
            self.move_to(found, log_file, prefixes, now);
            return true;
        }
        false
    }

    fn move_to(&mut self, found: &FoundFile, log_file: LogFile, prefixes: PrefixHashes, now: Instant) {
        self.close();
        self.position.prefixes = prefixes;
        self.position.compressed = log_file.is_compressed();
        self.log_file = Some(log_file);
        self.stamp = None;
        self.place(found, now);
    }

    /// Whether the new file `found` is a copy of this one, whole or still being made.
    pub fn is_copied_by(&mut self, found: &FoundFile, copy: &mut LogFile, prefixes: &PrefixHashes) -> bool {
        if self.lost_since.is_some()
            || self.position.compressed
            || found.path == self.position.name
            || !prefixes.agrees_with(&self.position.prefixes)
        {
            return false;
        }
        // If the original was truncated since this scan began, the two cannot be compared. The new file then counts
        // as a copy for now, and the next scan decides.
        let position = &self.position;
        let mut compare = |original: &mut LogFile| -> io::Result<bool> {
            Ok(begins_with(original, copy, found.size)? || !position.is_intact_in(original)?)
        };
        let copied = match self.log_file.as_mut() {
            Some(original) => compare(original),
            None => self.open().and_then(|mut original| compare(&mut original)),
        };
        copied.unwrap_or_else(|error| error.kind() == io::ErrorKind::NotFound)
    }
}

/// Whether `whole` begins with the first `size` bytes of `part`, going by both ends of them.
fn begins_with(whole: &mut LogFile, part: &mut LogFile, size: u64) -> io::Result<bool> {
    let length = size.min(SAMPLE as u64);
    for from in [0, size - length] {
        if whole.read(from, length as usize)? != part.read(from, length as usize)? {
            return Ok(false);
        }
    }
    Ok(true)
}
