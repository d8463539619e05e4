//! An open log, plain or compressed, read by the offset of its text.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use crate::input::compression::{Compression, MAGIC_BYTES, decompress};
use crate::input::identity::FileId;
use crate::input::reader::Reader;
use crate::input::source::rewound;

/// How much is read at a time when only scanning.
pub const BLOCK: usize = 256 << 10;

pub struct LogFile {
    file: File,
    stream: Option<DecodedText>,
}

impl LogFile {
    /// Fails with `NotFound` if `path` has come to name another file than `id`.
    pub fn open(path: &Path, id: FileId) -> io::Result<Self> {
        let file = File::open(path)?;
        if FileId::of(&file.metadata()?) != id {
            return Err(io::ErrorKind::NotFound.into());
        }
        let magic = read_plain(&file, 0, MAGIC_BYTES)?;
        let stream = match Compression::detect(&magic)? {
            Some(_) => Some(DecodedText::start(&file)?),
            None => None,
        };
        Ok(Self { file, stream })
    }

    pub fn is_compressed(&self) -> bool {
        self.stream.is_some()
    }

    /// Bytes on disk.
    pub fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Bytes on disk that the decoder has taken.
    pub fn decoded(&self) -> u64 {
        (&self.file).stream_position().unwrap_or(0)
    }

    /// Why a compressed file ended early.
    pub fn damage(&self) -> Option<&str> {
        self.stream.as_ref()?.damage.as_deref()
    }

    /// Returns fewer than `length` bytes only at the end of the text. Going back in a compressed file starts it over.
    pub fn read(&mut self, from: u64, length: usize) -> io::Result<Vec<u8>> {
        let Some(stream) = &mut self.stream else { return read_plain(&self.file, from, length) };
        if from < stream.offset {
            *stream = DecodedText::start(&self.file)?;
        }
        Ok(stream.read(from, length))
    }

    /// Where the text begins. A writer without `O_APPEND` leaves NULs before it after a truncation.
    pub fn first_text(&mut self) -> io::Result<u64> {
        let mut offset = 0;
        loop {
            let block = self.read(offset, BLOCK)?;
            let zeros = block.iter().take_while(|&&byte| byte == 0).count();
            offset += zeros as u64;
            if zeros < BLOCK {
                return Ok(offset);
            }
        }
    }

    /// The offset just past the last newline before `end`, or 0.
    pub fn line_start_before(&mut self, mut end: u64) -> io::Result<u64> {
        while end > 0 {
            let from = end.saturating_sub(BLOCK as u64);
            if let Some(newline) = memchr::memrchr(b'\n', &self.read(from, (end - from) as usize)?) {
                return Ok(from + newline as u64 + 1);
            }
            end = from;
        }
        Ok(0)
    }

    pub fn count_lines(&mut self, mut from: u64, end: u64) -> io::Result<u64> {
        let mut lines = 0;
        while from < end {
            let block = self.read(from, (end - from).min(BLOCK as u64) as usize)?;
            if block.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            lines += memchr::memchr_iter(b'\n', &block).count() as u64;
            from += block.len() as u64;
        }
        Ok(lines)
    }
}

fn read_plain(mut file: &File, from: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    file.seek(SeekFrom::Start(from))?;
    file.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A decoder that remembers its last read, because consecutive reads overlap.
struct DecodedText {
    decoder: Reader,
    /// Where `buffer` begins in the text.
    offset: u64,
    buffer: Vec<u8>,
    damage: Option<String>,
}

impl DecodedText {
    fn start(file: &File) -> io::Result<Self> {
        let decoder = decompress(Box::new(rewound(file)?))?;
        Ok(Self { decoder, offset: 0, buffer: Vec::new(), damage: None })
    }

    fn read(&mut self, from: u64, length: usize) -> Vec<u8> {
        while self.offset < from {
            let passed = (from - self.offset).min(BLOCK as u64) as usize;
            let passed = self.fill(passed);
            if passed == 0 {
                return Vec::new();
            }
            self.buffer.drain(..passed);
            self.offset += passed as u64;
        }
        let filled = self.fill(length);
        self.buffer[..filled].to_vec()
    }

    /// Returns how many of `length` bytes the buffer now holds. What precedes any damage is still good.
    fn fill(&mut self, length: usize) -> usize {
        let missing = length.saturating_sub(self.buffer.len()) as u64;
        if self.damage.is_none()
            && let Err(error) = self.decoder.by_ref().take(missing).read_to_end(&mut self.buffer)
        {
            self.damage = Some(error.to_string());
        }
        self.buffer.len().min(length)
    }
}
