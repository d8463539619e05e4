//! Which files the patterns name, and which of their neighbours are rotated generations of them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::output::FileStatus;
use crate::input::identity::FileId;
use crate::input::paths::{self, FolderWalk, PathError, WalkEntry};

/// A file as a scan found it.
#[derive(Clone, Debug)]
pub struct FoundFile {
    /// With links resolved.
    pub path: PathBuf,
    /// The log that this file is a generation of.
    pub name: PathBuf,
    /// That log's path as the pattern gave it.
    pub label: PathBuf,
    pub id: FileId,
    pub size: u64,
    /// Seconds since the epoch.
    pub modified: i64,
    /// Changes with every write, and not with a rename.
    pub stamp: u64,
    /// A pattern names it.
    pub matched: bool,
    /// This is the first scan of its pattern.
    pub first_scan: bool,
}

impl FoundFile {
    /// None unless `path` is a regular file. Positions are saved as text, so the path must be UTF-8 too.
    pub fn at(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok().filter(|metadata| metadata.is_file() && path.to_str().is_some())?;
        let state = [metadata.ino(), metadata.len(), metadata.mtime() as u64, metadata.mtime_nsec() as u64];
        Some(Self {
            path: path.to_owned(),
            name: path.to_owned(),
            label: path.to_owned(),
            id: FileId::of(&metadata),
            size: metadata.len(),
            modified: metadata.mtime(),
            stamp: xxh3_64(state.map(u64::to_le_bytes).as_flattened()),
            matched: false,
            first_scan: false,
        })
    }
}

#[derive(Default)]
pub struct Listing {
    /// Each file once, however many links lead to it.
    pub files: Vec<FoundFile>,
    pub problems: Vec<FileStatus>,
    by_id: HashMap<FileId, usize>,
}

impl Listing {
    /// `scanned` are the patterns seen before; `logs` maps the names already followed to their labels.
    pub fn take(patterns: &[String], scanned: &[String], logs: HashMap<PathBuf, PathBuf>) -> Self {
        let mut listing = Self::default();
        for pattern in patterns {
            listing.add_pattern(pattern, !scanned.contains(pattern));
        }
        listing.add_generations(logs);
        listing
    }

    pub fn get(&self, id: FileId) -> Option<&FoundFile> {
        self.by_id.get(&id).map(|&index| &self.files[index])
    }

    fn add(&mut self, found: FoundFile) {
        if let Entry::Vacant(slot) = self.by_id.entry(found.id) {
            slot.insert(self.files.len());
            self.files.push(found);
        }
    }

    fn add_pattern(&mut self, pattern: &str, first_scan: bool) {
        let paths = files_of(pattern);
        if paths.is_empty() {
            self.problems.push(FileStatus::failed(Path::new(pattern), "no file matches"));
        }
        for path in paths {
            let path = path.map_err(|error| FileStatus::failed(&error.path, error.cause));
            match path.and_then(|label| resolve(&label)) {
                Ok(found) => self.add(FoundFile { matched: true, first_scan, ..found }),
                Err(problem) => self.problems.push(problem),
            }
        }
    }

    /// Names each rotated file after its log, and adds those that lie beside a log without matching a pattern.
    fn add_generations(&mut self, followed: HashMap<PathBuf, PathBuf>) {
        let mut logs: HashMap<PathBuf, (PathBuf, bool)> =
            self.files.iter().map(|found| (found.name.clone(), (found.label.clone(), found.first_scan))).collect();
        logs.extend(followed.into_iter().map(|(name, label)| (name, (label, false))));
        let log_of = |path: &Path| origins(path).iter().find_map(|origin| logs.get_key_value(origin));

        for found in self.files.iter_mut().filter(|found| !found.first_scan) {
            if let Some((name, (label, _))) = log_of(&found.path) {
                found.name = name.clone();
                found.label = label.clone();
            }
        }
        let matched: HashSet<PathBuf> = self.files.iter().map(|found| found.path.clone()).collect();
        let folders: BTreeSet<&Path> = logs.keys().filter_map(|name| name.parent()).collect();
        for path in folders.into_iter().flat_map(entries).filter(|path| !matched.contains(path)) {
            if let Some((name, (label, first_scan))) = log_of(&path)
                && let Some(found) = FoundFile::at(&path)
            {
                self.add(FoundFile { name: name.clone(), label: label.clone(), first_scan: *first_scan, ..found });
            }
        }
    }
}

/// The files that a pattern names, with those under any folder that it names.
fn files_of(pattern: &str) -> Vec<Result<PathBuf, PathError>> {
    let mut files = Vec::new();
    for matched in paths::expand(pattern) {
        match matched {
            Ok(folder) if folder.is_dir() => {
                for entry in FolderWalk::new(&folder) {
                    match entry {
                        Ok(WalkEntry::File(path)) => files.push(Ok(path)),
                        Ok(WalkEntry::Folder(_)) => {}
                        Err(error) => files.push(Err(error)),
                    }
                }
            }
            file_or_error => files.push(file_or_error),
        }
    }
    files
}

fn resolve(label: &Path) -> Result<FoundFile, FileStatus> {
    let path = fs::canonicalize(label).map_err(|error| FileStatus::failed(label, error))?;
    match FoundFile::at(&path) {
        Some(found) if label.to_str().is_some() => Ok(FoundFile { label: label.to_owned(), ..found }),
        _ => Err(FileStatus::failed(label, "not a regular file with a UTF-8 name")),
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// The files in the same folder as `path`, as they are now.
pub fn siblings(path: &Path) -> Vec<FoundFile> {
    path.parent().into_iter().flat_map(entries).filter_map(|path| FoundFile::at(&path)).collect()
}

/// The logs that `path` could be a rotated generation of, going by its name.
pub fn origins(path: &Path) -> Vec<PathBuf> {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return Vec::new() };
    let name = name.strip_suffix(".gz").or_else(|| name.strip_suffix(".zst")).unwrap_or(name);
    let mut origins: Vec<PathBuf> = before_suffix(name, 1).map(|origin| path.with_file_name(origin)).collect();
    if let Some((stem, extension)) = name.rsplit_once('.') {
        // Before the extension only a date counts: `gateway-2.log` is likely another gateway's log.
        origins.extend(before_suffix(stem, 8).map(|origin| path.with_file_name(format!("{origin}.{extension}"))));
    }
    origins
}

/// Each beginning of `name` that is followed by a separator and a number or time of at least `digits` digits.
fn before_suffix(name: &str, digits: usize) -> impl Iterator<Item = &str> {
    name.match_indices(['.', '-', '_']).filter_map(move |(at, _)| {
        let suffix = &name[at + 1..];
        let is_suffix = suffix.starts_with(|first: char| first.is_ascii_digit())
            && suffix.bytes().all(|byte| byte.is_ascii_digit() || b".-_:TZ".contains(&byte))
            && suffix.bytes().filter(u8::is_ascii_digit).count() >= digits;
        (at > 0 && is_suffix).then_some(&name[..at])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_lead_back_to_their_log() {
        let is_generation = |name: &str| origins(Path::new(name)).contains(&PathBuf::from("edge.log"));
        for name in ["edge.log.1", "edge.log.12.gz", "edge.log-20270102", "edge-2027-01-02T03-04-05.678.log"] {
            assert!(is_generation(name), "{name}");
        }
        for name in ["edge.log", "edge-2.log", "edge.log.swp", "edge.logs.1", "other.log.1"] {
            assert!(!is_generation(name), "{name}");
        }
    }
}
