//! From a file, a folder or a glob to the local files that it names.

use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

pub const WILDCARDS: [char; 3] = ['*', '?', '['];

/// A path that could not be listed.
pub struct PathError {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// A file that exists is never a glob, whatever its name holds.
pub fn is_glob(pattern: &str) -> bool {
    pattern.contains(WILDCARDS) && !Path::new(pattern).exists()
}

/// Hidden files are no logs, whether in a folder or in an archive.
pub fn is_hidden(name: &[u8]) -> bool {
    name.starts_with(b".") && name != b"." && name != b".."
}

/// Whether `path` is the pattern itself, lies under it, or matches it as a glob.
pub fn covers(pattern: &str, path: &Path) -> bool {
    path.starts_with(pattern) || glob::Pattern::new(pattern).is_ok_and(|glob| glob.matches_path(path))
}

/// The pattern itself if there is such a path, or else the files and folders that match it as a glob.
pub fn expand(pattern: &str) -> Vec<Result<PathBuf, PathError>> {
    if Path::new(pattern).exists() {
        return vec![Ok(pattern.into())];
    }
    let unreadable =
        |error: glob::GlobError| PathError { path: error.path().to_owned(), cause: io::Error::other(error) };
    match glob::glob(pattern) {
        Ok(matches) => matches.map(|path| path.map_err(unreadable)).collect(),
        Err(error) => vec![Err(PathError { path: pattern.into(), cause: io::Error::other(error) })],
    }
}

pub enum WalkEntry {
    File(PathBuf),
    /// What it holds comes next, unless [`FolderWalk::skip_folder`] is called.
    Folder(PathBuf),
}

/// A folder and all that is under it, in order of name and through links. Hidden and special files are left out.
pub struct FolderWalk {
    root: PathBuf,
    entries: walkdir::IntoIter,
}

impl FolderWalk {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), entries: WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter() }
    }

    /// Leaves out what is under the folder that was just returned.
    pub fn skip_folder(&mut self) {
        self.entries.skip_current_dir();
    }
}

impl Iterator for FolderWalk {
    type Item = Result<WalkEntry, PathError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let entry = match self.entries.next()? {
                Ok(entry) => entry,
                Err(error) => {
                    let path = error.path().unwrap_or(&self.root).to_owned();
                    return Some(Err(PathError { path, cause: error.into() }));
                }
            };
            let is_shown = entry.depth() == 0 || !is_hidden(entry.file_name().as_encoded_bytes());
            if entry.file_type().is_dir() {
                if is_shown {
                    return Some(Ok(WalkEntry::Folder(entry.into_path())));
                }
                self.skip_folder();
            } else if is_shown && entry.file_type().is_file() {
                return Some(Ok(WalkEntry::File(entry.into_path())));
            }
        }
    }
}
