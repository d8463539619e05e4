//! Splits bytes into JSON documents, be they one to a line or pretty-printed.

use memchr::{memchr_iter, memmem};
use serde_json::{Deserializer, Value};

use super::collector::TelemetryCollector;

pub fn each_document(
    bytes: &[u8],
    collector: &mut TelemetryCollector<'_>,
    read: fn(&Value, &mut TelemetryCollector<'_>),
) {
    let mut rest = bytes;
    while !rest.is_empty() {
        let whitespace = rest.len() - rest.trim_ascii_start().len();
        let length = if whitespace > 0 { whitespace } else { read_document(rest, collector, read) };
        let (passed, ahead) = rest.split_at(length);
        let newlines = u32::try_from(memchr_iter(b'\n', passed).count()).unwrap_or(u32::MAX);
        collector.line = collector.line.saturating_add(newlines);
        rest = ahead;
    }
}

/// Reads the document at the start of `bytes`, or rejects it. Returns how many bytes to pass.
fn read_document(
    bytes: &[u8],
    collector: &mut TelemetryCollector<'_>,
    read: fn(&Value, &mut TelemetryCollector<'_>),
) -> usize {
    let mut documents = Deserializer::from_slice(bytes).into_iter::<Value>();
    if let Some(Ok(document)) = documents.next() {
        read(&document, collector);
        return documents.byte_offset();
    }
    collector.reject("broken JSON");
    // In both layouts only a new document has a brace in the first column.
    memmem::find(bytes, b"\n{").map_or(bytes.len(), |at| at + 1)
}

/// The items of an array; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// A number, quoted or not.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}
