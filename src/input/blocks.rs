//! Cuts a stream of bytes into blocks of whole lines.

use std::io::{self, Read};

use super::bytes::PADDING;
use super::limits::{MAX_LINE, SHORTEST_PIECE};
use super::reader::Reader;

/// Small enough to stay in the processor's cache between reading and parsing.
const BLOCK_BYTES: usize = 256 << 10;
/// CRI-O cuts lines at 8 KiB, and other container runtimes at 16 KiB.
const SHORTEST_CUT_LINE: usize = 8_000;

pub struct LineBlocks {
    reader: Reader,
    /// What was read past the last block's end.
    carried: Vec<u8>,
    /// Why the stream ended early, if it did.
    pub failure: Option<io::Error>,
    /// The part of a line that it ended in.
    pub unfinished: Vec<u8>,
    /// The reader has nothing more to give.
    is_at_end: bool,
}

impl LineBlocks {
    pub fn new(reader: Reader) -> Self {
        Self { reader, carried: Vec::new(), failure: None, unfinished: Vec::new(), is_at_end: false }
    }

    pub fn is_finished(&self) -> bool {
        self.is_at_end && self.carried.is_empty()
    }

    /// Puts a block back, to be returned again.
    pub fn unread(&mut self, block: &[u8]) {
        self.carried.splice(..0, block.iter().copied());
    }

    /// Fills `buffer` with whole lines and returns their length, which is 0 at the end.
    ///
    /// In a CSV file, newlines in quoted cells become spaces. An endless line is cut just past the longest allowed.
    pub fn next_block(&mut self, buffer: &mut Vec<u8>, csv_separator: Option<u8>) -> usize {
        let mut filled = self.carried.len();
        let mut wanted = filled + BLOCK_BYTES;
        buffer.resize(buffer.len().max(wanted + PADDING), 0);
        buffer[..filled].copy_from_slice(&self.carried);
        self.carried.clear();
        loop {
            buffer.resize(buffer.len().max(wanted + PADDING), 0);
            filled = self.fill(&mut buffer[..wanted], filled);
            if let Some(separator) = csv_separator {
                join_quoted_lines(&mut buffer[..filled], separator, self.is_at_end);
            }
            let cut = memchr::memrchr(b'\n', &buffer[..filled]).map_or(0, |at| at + 1);
            if self.is_at_end {
                return self.finish(buffer, cut, filled);
            }
            // The pieces of a line that a container runtime split must stay in one block.
            let last_line = memchr::memrchr(b'\n', &buffer[..cut.saturating_sub(1)]).map_or(cut, |at| cut - at - 1);
            if cut > 0 && (last_line < SHORTEST_CUT_LINE || filled > 4 * MAX_LINE) {
                self.carried.extend_from_slice(&buffer[cut..filled]);
                return cut;
            }
            filled = filled.min(cut + MAX_LINE + PADDING);
            wanted = filled + BLOCK_BYTES;
        }
    }

    /// The length of the last block, whose whole lines end at `cut`.
    fn finish(&mut self, buffer: &mut [u8], cut: usize, filled: usize) -> usize {
        let last = &buffer[cut..filled];
        // A last line needs no newline, but one that ends inside quotes or braces is still being written.
        let quotes =
            last.iter().enumerate().filter(|(at, byte)| **byte == b'"' && !last[..*at].ends_with(b"\\")).count();
        let is_open = quotes % 2 == 1
            || (last.starts_with(b"{") && !last.trim_ascii_end().ends_with(b"}") && !last.ends_with(b"},"));
        if self.failure.is_some() || (is_open && last.len() <= MAX_LINE) {
            self.unfinished.extend_from_slice(last);
        } else if !last.is_empty() {
            buffer[filled] = b'\n';
            return filled + 1;
        }
        cut
    }

    fn fill(&mut self, buffer: &mut [u8], mut filled: usize) -> usize {
        while filled < buffer.len() && !self.is_at_end {
            match self.reader.read(&mut buffer[filled..]) {
                Ok(0) => self.is_at_end = true,
                Ok(length) => filled += length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.failure = Some(error);
                    self.is_at_end = true;
                }
            }
        }
        filled
    }
}

/// Whether the lines on either side of a newline have equally many cells. Two rows do, and two lines of a quoted cell seldom do.
fn separates_whole_rows(text: &[u8], newline: usize, separator: u8) -> bool {
    let is_in_line = |byte: &&u8| **byte != b'\n';
    let before = text[..newline].iter().rev().take_while(is_in_line).filter(|&&byte| byte == separator).count();
    let after = text[newline + 1..].iter().take_while(is_in_line).filter(|&&byte| byte == separator).count();
    before >= 2 && before == after
}

/// Replaces the line breaks inside quoted cells with spaces. With `is_last`, no text follows that could close a quote.
fn join_quoted_lines(text: &mut [u8], separator: u8, is_last: bool) {
    let mut at = 0;
    while let Some(open) = memchr::memchr(b'"', &text[at..]).map(|length| at + length) {
        at = open + 1;
        if open > 0 && ![separator, b'\n', b'"'].contains(&text[open - 1]) {
            continue;
        }
        let close = memchr::memchr(b'"', &text[at..]).map(|length| at + length);
        // A quote that nothing closes is a stray one, and must not swallow the rows after it.
        let is_cell = match close {
            Some(close) => text.get(close + 1).is_none_or(|next| [separator, b'\r', b'\n', b'"', b' '].contains(next)),
            None => !is_last && text.len() - at < SHORTEST_PIECE,
        };
        if is_cell {
            let end = close.unwrap_or(text.len());
            if let Some(length) = memchr::memchr(b'\n', &text[at..end]) {
                if separates_whole_rows(&text[..end], at + length, separator) {
                    continue;
                }
                for byte in text[at..end].iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')) {
                    *byte = b' ';
                }
            }
            at = (end + 1).min(text.len());
        }
    }
}
