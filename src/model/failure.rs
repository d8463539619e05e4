//! A file or object that could not be read in full. Decisions rest on its fields, and never on its wording.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReadFailure {
    /// The path or URL.
    pub source: String,
    pub kind: FailureKind,
    /// For people only.
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FailureKind {
    /// There is no such file.
    Missing,
    /// None of it can be relied on.
    Unreadable,
    /// Reading stopped at this line, and those before it were read.
    Interrupted { line: u64 },
}

impl ReadFailure {
    pub fn unreadable(source: impl Into<String>, cause: impl fmt::Display) -> Self {
        Self { source: source.into(), kind: FailureKind::Unreadable, cause: format!("{cause:#}") }
    }

    pub fn of_io(source: impl Into<String>, error: &io::Error) -> Self {
        let is_missing = error.kind() == io::ErrorKind::NotFound;
        let kind = if is_missing { FailureKind::Missing } else { FailureKind::Unreadable };
        Self { source: source.into(), kind, cause: describe(error) }
    }

    pub fn interrupted(source: impl Into<String>, line: u64, error: &io::Error) -> Self {
        Self { source: source.into(), kind: FailureKind::Interrupted { line }, cause: describe(error) }
    }
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the file is cut off".to_owned(),
        _ => format!("{error:#}"),
    }
}

impl fmt::Display for ReadFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, kind, cause } = self;
        match kind {
            FailureKind::Interrupted { line } => {
                write!(formatter, "{source}:{line}: {cause}; the lines before were read")
            }
            FailureKind::Missing | FailureKind::Unreadable => write!(formatter, "{source}: {cause}"),
        }
    }
}

/// Each failure as a sentence.
pub fn messages(failures: &[ReadFailure]) -> Vec<String> {
    failures.iter().map(ReadFailure::to_string).collect()
}
