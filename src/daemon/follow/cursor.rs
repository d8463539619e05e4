//! A place in a file that can tell whether the file is still the same, and cuts whole lines from there.

use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::log_file::LogFile;

/// The rest of a longer line is skipped.
pub const MAX_LINE: usize = 2 << 20;
/// How many bytes are compared to tell two files apart.
pub const SAMPLE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub offset: u64,
    /// Newlines passed.
    pub lines: u64,
    /// Hash of the bytes just before `offset`. It gives away a file that was truncated and has regrown.
    anchor: u64,
    /// Inside an overlong line whose beginning has been passed on.
    skipping: bool,
}

pub enum CursorStep {
    /// Holds whole lines, or nothing if the bytes were skipped.
    Moved(Vec<u8>),
    /// No whole line is left.
    Waiting,
    /// The file no longer holds what was read from it.
    Replaced,
}

impl Cursor {
    pub fn at(log_file: &mut LogFile, offset: u64) -> io::Result<Self> {
        let mut cursor = Self { offset, lines: 0, anchor: 0, skipping: false };
        cursor.anchor = xxh3_64(&cursor.window(log_file, 0)?);
        Ok(cursor)
    }

    pub fn fits(&self, log_file: &mut LogFile) -> io::Result<bool> {
        Ok(self.after_anchor(&self.window(log_file, 0)?).is_some())
    }

    /// Takes about `want` bytes of lines before `end`, and at least one line. `flush` takes an unfinished one too.
    pub fn advance(&mut self, log_file: &mut LogFile, want: usize, end: u64, flush: bool) -> io::Result<CursorStep> {
        let mut size = want.clamp(1, MAX_LINE);
        loop {
            // One read fetches the anchor and the new bytes, so that no truncation can come between them.
            let window = self.window(log_file, end.saturating_sub(self.offset).min(size as u64) as usize)?;
            let Some(fresh) = self.after_anchor(&window) else { return Ok(CursorStep::Replaced) };
            let at_end = fresh.len() < size;
            if let Some((used, text)) = self.cut(fresh, at_end && flush) {
                let passed = &window[..self.anchor_length() + used];
                self.anchor = xxh3_64(&passed[passed.len().saturating_sub(SAMPLE)..]);
                self.lines += memchr::memchr_iter(b'\n', &fresh[..used]).count() as u64;
                self.offset += used as u64;
                return Ok(CursorStep::Moved(text));
            }
            if at_end {
                return Ok(CursorStep::Waiting);
            }
            size = (size * 4).min(MAX_LINE);
        }
    }

    /// How many bytes of `fresh` to pass, and the lines that they give.
    fn cut(&mut self, fresh: &[u8], flush: bool) -> Option<(usize, Vec<u8>)> {
        if *fresh.first()? == 0 {
            return Some((fresh.iter().take_while(|&&byte| byte == 0).count(), Vec::new()));
        }
        if self.skipping {
            let newline = memchr::memchr(b'\n', fresh);
            self.skipping = newline.is_none();
            return Some((newline.map_or(fresh.len(), |at| at + 1), Vec::new()));
        }
        if let Some(newline) = memchr::memrchr(b'\n', fresh) {
            return Some((newline + 1, without_nuls(&fresh[..=newline])));
        }
        self.skipping = fresh.len() == MAX_LINE;
        if !self.skipping && !flush {
            return None;
        }
        let mut line = without_nuls(fresh);
        line.push(b'\n');
        Some((fresh.len(), line))
    }

    fn anchor_length(&self) -> usize {
        self.offset.min(SAMPLE as u64) as usize
    }

    /// The anchor's bytes, and up to `ahead` bytes after them.
    fn window(&self, log_file: &mut LogFile, ahead: usize) -> io::Result<Vec<u8>> {
        log_file.read(self.offset - self.anchor_length() as u64, self.anchor_length() + ahead)
    }

    /// The rest of a window, if it begins with the anchor.
    fn after_anchor<'a>(&self, window: &'a [u8]) -> Option<&'a [u8]> {
        let (anchor, fresh) = window.split_at_checked(self.anchor_length())?;
        (xxh3_64(anchor) == self.anchor).then_some(fresh)
    }
}

pub fn without_nuls(bytes: &[u8]) -> Vec<u8> {
    let mut text = bytes.to_vec();
    if memchr::memchr(0, bytes).is_some() {
        text.retain(|&byte| byte != 0);
    }
    text
}
