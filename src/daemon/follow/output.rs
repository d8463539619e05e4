//! What a follower hands out: lines, and the status of each file.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

/// Consecutive lines of one file.
#[derive(Clone, Debug)]
pub struct ReadLines {
    /// The path under which the log was found; rotation does not change it.
    pub path: PathBuf,
    /// The file's first whole lines, up to 64 KB, for format recognition.
    pub head: Arc<[u8]>,
    /// From 1, within the file.
    pub first_line: u64,
    /// Whole lines, each with its newline.
    pub bytes: Vec<u8>,
    /// Written well before the file was found.
    pub history: bool,
    /// When the file was last written, in seconds since the epoch.
    pub modified: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FileStatus {
    /// Where the file is now, or a pattern that matches nothing.
    pub path: PathBuf,
    /// Bytes on disk that have not been returned, including an unfinished last line.
    pub bytes_behind: u64,
    pub error: Option<String>,
}

impl FileStatus {
    pub(super) fn failed(path: &Path, error: impl Display) -> Self {
        Self { path: path.to_string_lossy().into_owned().into(), bytes_behind: 0, error: Some(error.to_string()) }
    }
}
