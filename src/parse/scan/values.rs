//! Where each field of one line lies. The scalar path scans a line into this, and undoes its escapes here.

use std::ops::Range;

use crate::format::binding::FieldSlot;
use crate::format::pattern::Escaping;
use crate::input::bytes::PADDING;
use crate::model::field::{FIELD_SLOTS, Field, FieldSet};

#[derive(Clone, Debug)]
pub struct Values {
    spans: [(u32, u32); FIELD_SLOTS],
    ranks: [u8; FIELD_SLOTS],
    /// Fields that have a value.
    pub present: FieldSet,
    /// Fields that the line has a place for, with or without a value.
    pub logged: FieldSet,
    /// Fields whose values have escapes in them.
    escaped: FieldSet,
    /// The format's marks that were seen, a bit each.
    pub marks: u32,
    pub upstream_tries: u8,
}

impl Default for Values {
    fn default() -> Self {
        Self {
            spans: [(0, 0); FIELD_SLOTS],
            ranks: [0; FIELD_SLOTS],
            present: FieldSet::empty(),
            logged: FieldSet::empty(),
            escaped: FieldSet::empty(),
            marks: 0,
            upstream_tries: 0,
        }
    }
}

/// Whether a value is empty or a dash, given its length and the byte where it starts.
#[inline(always)]
pub fn is_missing(length: usize, first: u8) -> bool {
    length <= usize::from(first == b'-')
}

impl Values {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.present.clear();
        self.logged.clear();
        self.escaped.clear();
        self.marks = 0;
        self.upstream_tries = 0;
    }

    #[inline(always)]
    pub fn set(&mut self, slot: FieldSlot, span: Range<usize>, is_missing: bool) {
        let index = slot.index();
        if !self.present.is_disjoint(slot.field) && !self.is_better(slot, is_missing) {
            return;
        }
        self.logged |= slot.field;
        self.present |= if is_missing { FieldSet::empty() } else { slot.field };
        self.spans[index] = (span.start as u32, if is_missing { span.start } else { span.end } as u32);
        self.ranks[index] = slot.rank;
    }

    /// Like [`Self::set`], for a value that may have escapes in it.
    #[inline]
    pub fn set_with_escapes(&mut self, slot: FieldSlot, text: &[u8], span: Range<usize>, is_escaped: bool) {
        self.set(slot, span.clone(), is_missing(span.len(), text.get(span.start).copied().unwrap_or(0)));
        if is_escaped && self.spans[slot.index()].0 == span.start as u32 {
            self.escaped |= slot.field;
        }
    }

    /// Whether a second value for a field should replace the first.
    #[inline(never)]
    fn is_better(&mut self, slot: FieldSlot, is_missing: bool) -> bool {
        self.upstream_tries = self.upstream_tries.saturating_add(u8::from(slot.field.contains(Field::UpstreamTry)));
        let is_better = !is_missing && slot.rank < self.ranks[slot.index()];
        if is_better {
            self.escaped -= slot.field;
        }
        is_better
    }

    pub fn has_escapes(&self) -> bool {
        !self.escaped.is_empty()
    }

    /// The field's place in the text; empty when it has no value.
    #[inline(always)]
    pub fn span(&self, field: Field) -> Range<usize> {
        if self.present.contains(field) { self.span_at(field as usize) } else { 0..0 }
    }

    /// The place in the text of a field that has a value, by the field's index.
    #[inline(always)]
    pub fn span_at(&self, field: usize) -> Range<usize> {
        let (start, end) = self.spans[field];
        start as usize..end as usize
    }

    /// Ends a scan, and gives the text that the spans point into: the line itself, or `scratch` if escapes
    /// had to be undone.
    #[inline(always)]
    pub fn resolve<'a>(&mut self, text: &'a [u8], escaping: Escaping, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        if self.escaped.is_empty() {
            return text;
        }
        self.copy_unescaped(text, escaping, scratch);
        scratch
    }

    fn copy_unescaped(&mut self, text: &[u8], escaping: Escaping, out: &mut Vec<u8>) {
        out.clear();
        for field in self.present {
            let (start, end) = self.spans[field as usize];
            let value = &text[start as usize..end as usize];
            let copy_start = out.len();
            match escaping {
                _ if !self.escaped.contains(field) => out.extend_from_slice(value),
                Escaping::Backslash => undo_backslashes(value, out),
                Escaping::DoubledQuotes => undo_doubled_quotes(value, out),
            }
            self.spans[field as usize] = (copy_start as u32, out.len() as u32);
        }
        out.extend_from_slice(&[0; PADDING]);
    }
}

fn undo_doubled_quotes(mut value: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'"', value) {
        out.extend_from_slice(&value[..=at]);
        value = value.get(at + 2..).unwrap_or_default();
    }
    out.extend_from_slice(value);
}

/// Undoes JSON's escapes and the `\xNN` of nginx and Apache, which also turns up inside hand-made JSON.
pub fn undo_backslashes(mut value: &[u8], out: &mut Vec<u8>) {
    let hex = |digits: Option<&[u8]>| u16::from_str_radix(str::from_utf8(digits?).ok()?, 16).ok();
    while let Some(at) = memchr::memchr(b'\\', value) {
        out.extend_from_slice(&value[..at]);
        value = &value[at..];
        let mut units = Vec::new();
        while let Some(unit) = value.strip_prefix(b"\\u").and_then(|rest| hex(rest.get(..4))) {
            units.push(unit);
            value = &value[6..];
        }
        if !units.is_empty() {
            out.extend_from_slice(String::from_utf16_lossy(&units).as_bytes());
            continue;
        }
        let (byte, used) = match value.get(1) {
            Some(b'x') => hex(value.get(2..4)).map_or((b'\\', 1), |byte| (byte as u8, 4)),
            Some(b'n') => (b'\n', 2),
            Some(b'r') => (b'\r', 2),
            Some(b't') => (b'\t', 2),
            Some(b'b') => (8, 2),
            Some(b'f') => (12, 2),
            Some(&byte @ (b'"' | b'\\' | b'/')) => (byte, 2),
            _ => (b'\\', 1),
        };
        out.push(byte);
        value = &value[used..];
    }
    out.extend_from_slice(value);
}

/// A line that was scanned by itself: its values and the text that they point into.
#[derive(Clone, Copy)]
pub struct ScannedLine<'a> {
    pub values: &'a Values,
    pub text: &'a [u8],
    /// The record as it was written, and where it starts in the text unless escapes were undone.
    pub whole: &'a [u8],
    pub start: usize,
}

impl<'a> ScannedLine<'a> {
    /// The field's value; empty when it has none.
    pub fn get(&self, field: Field) -> &'a [u8] {
        &self.text[self.values.span(field)]
    }

    pub fn logs(&self, field: Field) -> bool {
        self.values.logged.contains(field)
    }
}
