//! Splits bytes into JSON documents, be they one to a line or pretty-printed.

use memchr::{memchr_iter, memmem};
use serde_json::{Deserializer, Value};

use super::collector::Collector;

pub fn each_document(bytes: &[u8], collector: &mut Collector<'_>, read: fn(&Value, &mut Collector<'_>)) {
    let mut rest = bytes;
    while !rest.is_empty() {
        let mut length = rest.len() - rest.trim_ascii_start().len();
        if length == 0 {
            let mut documents = Deserializer::from_slice(rest).into_iter::<Value>();
            length = if let Some(Ok(document)) = documents.next() {
                read(&document, collector);
                documents.byte_offset()
            } else {
                collector.reject("broken JSON");
                // In both layouts only a new document has a brace in the first column.
                memmem::find(rest, b"\n{").map_or(rest.len(), |at| at + 1)
            };
        }
        let (passed, ahead) = rest.split_at(length);
        let newlines = u32::try_from(memchr_iter(b'\n', passed).count()).unwrap_or(u32::MAX);
        collector.line = collector.line.saturating_add(newlines);
        rest = ahead;
    }
}

/// The items of an array; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// A number, quoted or not.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}
