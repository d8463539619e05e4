//! A place that log bytes come from, opened to plain text.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;

use super::compression::decompress;
use super::container;
use super::reader::{Reader, peek};
use crate::model::time::Micros;

/// Enough of a file to recognise it by.
const HEAD_BYTES: u64 = 64 << 10;

pub struct Source {
    pub name: String,
    pub body: Body,
    /// Bytes as stored, where that is known.
    pub size: u64,
    /// How many of its first lines are known to have been read before.
    pub repeated_lines: u64,
    /// The number that its first line gets.
    pub first_line: u64,
    /// The time of the line before its first, where it continues a log.
    pub follows: Option<Micros>,
    /// Set for an object in a bucket.
    pub version: Option<ObjectVersion>,
}

/// What tells an object from another that had the same key.
#[derive(Clone)]
pub struct ObjectVersion {
    pub e_tag: Option<String>,
    pub modified_at: Micros,
}

pub enum Body {
    /// At most `limit` bytes are read.
    File { path: PathBuf, limit: u64 },
    /// A pipe's bytes, in a temporary file that has no name. One reader at a time can have them.
    Spooled(Arc<File>),
    /// What can be read only once.
    Stream(Reader),
    /// Lines from the middle of a file, with the start of that file to recognise them by.
    Excerpt { head: Bytes, lines: Bytes },
}

/// What a source turns out to hold, once it is decompressed.
pub enum Content {
    /// One record to a line, as made from the rows of a Parquet file.
    Lines(Reader),
    /// Text whose records may not be lines, with its first bytes. [`container::lines_of`] makes lines of it.
    Text {
        head: Bytes,
        reader: Reader,
    },
    /// Lines from the middle of a file, with the start of that file.
    Excerpt {
        head: Bytes,
        reader: Reader,
    },
    Archive(Reader),
}

impl Source {
    pub fn new(name: impl Into<String>, size: u64, body: Body) -> Self {
        Self { name: name.into(), body, size, repeated_lines: 0, first_line: 1, follows: None, version: None }
    }

    pub fn from_bytes(name: impl Into<String>, bytes: impl Into<Bytes>) -> Self {
        let bytes: Bytes = bytes.into();
        Self::new(name, bytes.len() as u64, Body::Stream(Box::new(Cursor::new(bytes))))
    }

    pub fn pipe(name: impl Into<String>, pipe: impl Read + AsRawFd + Send + 'static) -> Self {
        crate::hints::widen(&pipe);
        Self::new(name, 0, Body::Stream(Box::new(pipe)))
    }

    pub fn file(path: PathBuf) -> Self {
        let size = path.metadata().map_or(0, |metadata| metadata.len());
        Self::new(path.display().to_string(), size, Body::File { path, limit: u64::MAX })
    }
}

/// Another handle on the file, at its start. The two share their position.
pub fn rewound(file: &File) -> io::Result<File> {
    let mut file = file.try_clone()?;
    file.rewind()?;
    Ok(file)
}

impl Body {
    pub fn open(self, progress: &ProgressBar) -> io::Result<Content> {
        let (raw, path): (Reader, _) = match self {
            Self::File { path, limit } => (Box::new(File::open(&path)?.take(limit)), Some(path)),
            Self::Spooled(file) => (Box::new(rewound(&file)?), None),
            Self::Stream(reader) => (reader, None),
            Self::Excerpt { head, lines } => {
                return Ok(Content::Excerpt { head, reader: Box::new(Cursor::new(lines)) });
            }
        };
        let (magic, mut reader) = peek(decompress(Box::new(progress.wrap_read(raw)))?, 512);
        if container::is_tar(&magic) {
            return Ok(Content::Archive(reader));
        }
        if container::is_parquet(&magic) {
            // A file named so is not compressed, and can be read in place. Anything else cannot seek.
            if let Some(path) = path.filter(|path| path.extension().is_some_and(|ending| ending == "parquet")) {
                return Ok(Content::Lines(container::parquet_rows(File::open(path)?)?));
            }
            let mut whole = Vec::new();
            reader.read_to_end(&mut whole)?;
            return Ok(Content::Lines(container::parquet_rows(Bytes::from(whole))?));
        }
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
        let (head, reader) = peek(Box::new(text), HEAD_BYTES);
        Ok(Content::Text { head, reader })
    }
}
