//! Turns containers whose records are not lines into JSON lines: arrays, pretty-printed JSON, export envelopes and Parquet.

use std::io::{self, BufRead, BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::reader::ChunkReader;
use regex::bytes::Regex;

use super::limits::MAX_LINE;
use super::reader::{Reader, refilled};

/// The keys under which exports hold their records, each with the depth of its object.
const ENVELOPES: [(&[u8], usize); 5] =
    [(b"\"records\":", 1), (b"\"logEvents\":", 1), (b"\"events\":", 1), (b"\"hits\":", 2), (b"\"values\":", 4)];
/// Keys that a record could have too, which hold an export's records only when they come first.
const LEADING_ENVELOPES: [&str; 5] = ["data", "logs", "results", "value", "entries"];

/// Whether a file that starts like this is a tar archive.
pub fn is_tar(head: &[u8]) -> bool {
    const MAGIC: std::ops::Range<usize> = 257..262;
    head.get(MAGIC) == Some(b"ustar") && head[..MAGIC.start].contains(&0)
}

pub fn is_parquet(head: &[u8]) -> bool {
    head.starts_with(b"PAR1")
}

/// Whether a file that starts like this is JSON with records that are not one to a line.
pub fn is_json_document(head: &[u8]) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let array = r"\[\s*[{\]]";
        let pretty = r#"\{[ \t\r]*\n\s*""#;
        let envelope = r#"\{\s*"(?:records|events)"\s*:\s*\[|\{\s*"(?:messageType|took)"|\{[^\n]{0,80}"resultType"\s*:\s*"streams""#;
        let leading = format!(r#"\{{\s*"(?:{})"\s*:\s*\[\s*\{{"#, LEADING_ENVELOPES.join("|"));
        Regex::new(&format!(r"(?-u)\A\s*(?:{array}|{pretty}|{envelope}|{leading})")).expect("a valid regex")
    });
    head.trim_ascii_start().first().is_some_and(|first| b"{[".contains(first)) && START.is_match(head)
}

/// The records of a text that starts with `head`, one to a line.
pub fn lines_of(head: &[u8], reader: Reader) -> Reader {
    if is_json_document(head) {
        json_records(reader)
    } else if !head.contains(&b'\n') && head.contains(&b'\r') {
        returns_as_newlines(reader)
    } else {
        reader
    }
}

/// Spreadsheets on macOS can end lines with a carriage return alone.
fn returns_as_newlines(mut reader: Reader) -> Reader {
    refilled(move |out| {
        let length = reader.by_ref().take(64 << 10).read_to_end(out)?;
        for byte in out.iter_mut().filter(|byte| **byte == b'\r') {
            *byte = b'\n';
        }
        Ok(length > 0)
    })
}

/// The Parquet library panics on some damaged files.
pub fn unless_damaged<T>(read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(io::Error::other("the Parquet file is damaged")))
}

pub fn parquet_rows(file: impl ChunkReader + 'static) -> io::Result<Reader> {
    let mut batches = unless_damaged(|| Ok(ParquetRecordBatchReaderBuilder::try_new(file)?.build()?))?;
    Ok(refilled(move |out| {
        unless_damaged(|| {
            let Some(batch) = batches.next().transpose().map_err(io::Error::other)? else { return Ok(false) };
            let builder = arrow::json::WriterBuilder::new().with_explicit_nulls(true);
            builder
                .build::<_, arrow::json::writer::LineDelimited>(&mut *out)
                .write(&batch)
                .map_err(io::Error::other)?;
            Ok(true)
        })
    }))
}

fn json_records(reader: Reader) -> Reader {
    let mut reader = BufReader::with_capacity(256 << 10, reader);
    let mut splitter = JsonSplitter::default();
    refilled(move |out| {
        let input = reader.fill_buf()?;
        let length = input.len();
        splitter.feed(input, out);
        reader.consume(length);
        match length {
            0 if splitter.depth > 0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the JSON is never closed")),
            _ => Ok(length > 0),
        }
    })
}

/// Finds the records in a stream of JSON by counting brackets, without parsing their values.
#[derive(Default)]
struct JsonSplitter {
    /// The current record, less its white space.
    record: Vec<u8>,
    depth: usize,
    /// The depth inside the array of records, while in one.
    array: Option<usize>,
    /// The current top-level value has turned out to be an envelope, and is no record itself.
    is_envelope: bool,
    in_string: bool,
    after_backslash: bool,
}

impl JsonSplitter {
    fn feed(&mut self, mut input: &[u8], out: &mut Vec<u8>) {
        while let Some((&byte, rest)) = input.split_first() {
            if self.in_string {
                let skipped = usize::from(std::mem::take(&mut self.after_backslash));
                let stop = memchr::memchr3(b'"', b'\\', b'\n', &input[skipped..]).map(|length| skipped + length);
                let (piece, rest) = input.split_at(stop.map_or(input.len(), |stop| stop + 1));
                let last = stop.map(|stop| input[stop]);
                self.keep(piece.strip_suffix(b"\n").unwrap_or(piece));
                self.in_string = !matches!(last, Some(b'"' | b'\n'));
                self.after_backslash = last == Some(b'\\');
                input = rest;
            } else {
                self.punctuation(byte, out);
                input = rest;
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.record.len() <= MAX_LINE {
            self.record.extend_from_slice(bytes);
        }
    }

    fn punctuation(&mut self, byte: u8, out: &mut Vec<u8>) {
        let between_records = self.array.map_or(self.depth == 0, |depth| depth == self.depth);
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => {}
            b'[' if self.array.is_none() && (self.depth == 0 || self.opens_envelope()) => {
                self.depth += 1;
                self.array = Some(self.depth);
                self.is_envelope = true;
                self.record.clear();
            }
            b',' if between_records => self.emit(out),
            b'}' | b']' => {
                if between_records {
                    self.emit(out);
                    self.array = None;
                } else {
                    self.keep(&[byte]);
                }
                self.depth = self.depth.saturating_sub(1);
                if self.depth == 0 && std::mem::take(&mut self.is_envelope) {
                    self.record.clear();
                } else if self.depth == self.array.unwrap_or(0) {
                    self.emit(out);
                }
            }
            _ => {
                self.depth += usize::from(matches!(byte, b'{' | b'['));
                self.in_string = byte == b'"';
                self.keep(&[byte]);
            }
        }
    }

    fn opens_envelope(&self) -> bool {
        let first_key = self.record.strip_prefix(b"{\"").and_then(|rest| rest.strip_suffix(b"\":"));
        ENVELOPES.iter().any(|(key, depth)| self.depth == *depth && self.record.ends_with(key))
            || LEADING_ENVELOPES.iter().any(|key| first_key == Some(key.as_bytes()))
    }

    fn emit(&mut self, out: &mut Vec<u8>) {
        if !self.record.is_empty() {
            out.append(&mut self.record);
            out.push(b'\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(text: &'static str) -> String {
        assert!(is_json_document(text.as_bytes()));
        io::read_to_string(json_records(Box::new(text.as_bytes()))).unwrap()
    }

    #[test]
    fn each_record_gets_a_line() {
        let expected = "{\"a\":\"x ]\\\"\"}\n{\"a\":[2]}\n";
        assert_eq!(records("[\n {\"a\": \"x ]\\\"\"},\n {\"a\": [2]}\n]"), expected);
        assert_eq!(records("{\n \"a\": \"x ]\\\"\"\n}\n{\n \"a\": [2]\n}"), expected);
        assert_eq!(records(r#"{"records":[{"a":"x ]\""}],"next":"b"}{"records":[{"a":[2]}]}"#), expected);
        assert_eq!(records(r#"{"data":[{"a":"x ]\""},{"a":[2]}],"meta":{"page":1}}"#), expected);
        let loki = r#"{"data":{"resultType":"streams","result":[{"values":[["1","a"]]},{"values":[["2","b"]]}]}}"#;
        assert_eq!(records(loki), "[\"1\",\"a\"]\n[\"2\",\"b\"]\n");
    }
}
