//! Recognises compression by a file's first bytes, and undoes it.

use std::io;

use super::reader::{Reader, peek};

/// How many bytes [`Compression::detect`] looks at.
pub const MAGIC_BYTES: usize = 4;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// `None` for a file that is not compressed. Fails for a compression that is known and cannot be read.
    pub fn detect(head: &[u8]) -> io::Result<Option<Self>> {
        let unsupported = |kind: &str, tool: &str| {
            io::Error::other(format!("it is {kind}, and only gzip and zstd are read; pipe it through `{tool}`"))
        };
        match head {
            [0x1f, 0x8b, ..] => Ok(Some(Self::Gzip)),
            // The second is a skippable frame, which pzstd writes first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Some(Self::Zstd)),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Err(unsupported("bzip2", "bzcat")),
            [0xfd, b'7', b'z', b'X', ..] => Err(unsupported("xz", "xzcat")),
            [b'P', b'K', 3, 4, ..] => Err(unsupported("a zip archive", "unzip -p")),
            _ => Ok(None),
        }
    }
}

/// Undoes up to two layers, since delivery services may compress what was compressed already.
pub fn decompress(reader: Reader) -> io::Result<Reader> {
    decompress_once(decompress_once(reader)?)
}

fn decompress_once(reader: Reader) -> io::Result<Reader> {
    let (magic, reader) = peek(reader, MAGIC_BYTES as u64);
    Ok(match Compression::detect(&magic)? {
        Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(reader)),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::new(reader)?),
        None => reader,
    })
}
