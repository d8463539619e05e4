//! Where the fields of many lines lie, with a column for each field.
//!
//! The steps of reading one line each wait for the one before. A loop that does one step for every line has no such
//! waits, so the processor overlaps its turns. Lines that need more work are gathered in a selection vector, which takes
//! no branch that could be mispredicted, and get that work in a loop of their own.
//!
//! Rows are often indexed as `row % ROWS`. That never changes the index, and lets the compiler drop the bounds check.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::values::ScannedLine;
use crate::input::bytes::{first_of, hash_of_short};
use crate::model::field::{FIELD_SLOTS, Field, FieldSet, indexes_of};

/// The most lines in a batch.
pub const ROWS: usize = 256;
// A selection vector stores each row's number in a byte.
const _: () = assert!(ROWS <= 1 << u8::BITS);

/// A range of the text for each row.
#[derive(Clone, Copy, bytemuck::Zeroable)]
pub struct Spans {
    pub starts: [u32; ROWS],
    pub ends: [u32; ROWS],
}

impl Spans {
    pub const EMPTY: Self = Self { starts: [0; ROWS], ends: [0; ROWS] };

    #[inline(always)]
    pub fn get(&self, row: usize) -> Range<usize> {
        self.starts[row % ROWS] as usize..self.ends[row % ROWS] as usize
    }

    #[inline(always)]
    pub fn set(&mut self, row: usize, span: Range<usize>) {
        self.starts[row % ROWS] = span.start as u32;
        self.ends[row % ROWS] = span.end as u32;
    }

    #[inline(always)]
    pub fn length(&self, row: usize) -> usize {
        self.ends[row % ROWS].wrapping_sub(self.starts[row % ROWS]) as usize
    }
}

/// A selection vector: the numbers of some of a batch's rows, in order.
pub struct Selection {
    rows: [u8; ROWS],
    count: usize,
}

/// The rows that pass `test`, found without a branch on its result.
#[inline(always)]
pub fn select(rows: impl Iterator<Item = usize>, mut test: impl FnMut(usize) -> bool) -> Selection {
    let mut selected = [0; ROWS];
    let mut count = 0;
    for row in rows {
        selected[count % ROWS] = row as u8;
        count += usize::from(test(row));
    }
    Selection { rows: selected, count }
}

/// The rows that pass `test`, and those that do not.
#[inline(always)]
pub fn partition(rows: Range<usize>, test: impl Fn(usize) -> bool) -> (Selection, Selection) {
    let mut passing = [0; ROWS];
    let mut failing = [0; ROWS];
    let mut count = 0;
    let all = rows.len();
    for (seen, row) in rows.enumerate() {
        passing[count % ROWS] = row as u8;
        failing[(seen - count) % ROWS] = row as u8;
        count += usize::from(test(row));
    }
    (Selection { rows: passing, count }, Selection { rows: failing, count: all - count })
}

impl Selection {
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.rows[..self.count].iter().map(|&row| usize::from(row) % ROWS)
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

/// Moves each row's `at` to the first of `needles`, or past its end if it has none.
///
/// The first pass looks `WIDTH` bytes ahead, which should be enough for most rows.
#[inline(always)]
pub fn seek_all<const WIDTH: usize, const N: usize>(
    text: &[u8],
    rows: Range<usize>,
    at: &mut [u32; ROWS],
    ends: &[u32; ROWS],
    needles: [u8; N],
) {
    let mut searching = select(rows, |row| {
        let (length, is_found) = first_of::<WIDTH, N>(text, at[row], needles);
        at[row] += length;
        !is_found
    });
    while !searching.is_empty() {
        searching = select(searching.iter(), |row| {
            let (length, is_found) = first_of::<48, N>(text, at[row], needles);
            at[row] += length;
            !is_found & (at[row] < ends[row])
        });
    }
}

/// Hashes a column whose values are mostly of at most `WIDTH` bytes.
#[inline(never)]
pub fn hash_column<const WIDTH: usize>(lines: BatchLines<'_>, column: &Spans, hashes: &mut [u64; ROWS]) {
    let long = select(lines.rows(), |row| {
        hashes[row] = hash_of_short::<WIDTH>(lines.text, column.starts[row] as usize, column.length(row).min(WIDTH));
        column.length(row) > WIDTH
    });
    for row in long.iter() {
        hashes[row] = xxh3_64(&lines.text[column.get(row)]);
    }
}

pub struct LineBatch {
    pub count: usize,
    /// The fields that have a column. A line with no value has an empty span in it.
    pub filled: FieldSet,
    /// The fields that are known to have the same value in every line.
    pub uniform: FieldSet,
    pub columns: Box<[Spans; FIELD_SLOTS]>,
    /// Each record as it was written.
    pub wholes: Spans,
    /// The fields that each line has a place for, with or without a value.
    pub logged: [FieldSet; ROWS],
    /// How many values each line has for [`Field::UpstreamTry`] after the first.
    pub upstream_tries: [u8; ROWS],
    /// Each line's number in its file.
    pub numbers: [u32; ROWS],
}

impl Default for LineBatch {
    fn default() -> Self {
        Self {
            count: 0,
            filled: FieldSet::empty(),
            uniform: FieldSet::empty(),
            columns: bytemuck::zeroed_box(),
            wholes: Spans::EMPTY,
            logged: [FieldSet::empty(); ROWS],
            upstream_tries: [0; ROWS],
            numbers: [0; ROWS],
        }
    }
}

impl LineBatch {
    pub fn clear(&mut self) {
        self.count = 0;
        self.filled.clear();
        self.uniform.clear();
    }

    /// Adds a line that was scanned by itself, and appends its bytes to the batch's `text`.
    pub fn push(&mut self, line: &ScannedLine<'_>, number: u32, text: &mut Vec<u8>) {
        let row = self.count % ROWS;
        let present = line.values.present;
        let mut start = text.len();
        let mut origin = line.start;
        text.extend_from_slice(line.whole);
        self.wholes.set(row, start..text.len());
        if line.values.has_escapes() {
            start = text.len();
            origin = 0;
            text.extend_from_slice(line.text);
        }
        for field in indexes_of(present - self.filled) {
            self.columns[field] = Spans::EMPTY;
        }
        for field in indexes_of(present) {
            let span = line.values.span_at(field);
            self.columns[field].set(row, start + span.start - origin..start + span.end - origin);
        }
        self.filled |= present;
        self.logged[row] = line.values.logged;
        self.upstream_tries[row] = line.values.upstream_tries;
        self.numbers[row] = number;
        self.count += 1;
    }
}

/// A batch, and the text that its spans point into.
#[derive(Clone, Copy)]
pub struct BatchLines<'a> {
    pub batch: &'a LineBatch,
    pub text: &'a [u8],
}

impl<'a> BatchLines<'a> {
    #[inline(always)]
    pub fn rows(&self) -> Range<usize> {
        0..self.batch.count.min(ROWS)
    }

    #[inline(always)]
    pub fn line(&self, row: usize) -> BatchLine<'a> {
        BatchLine { batch: self.batch, text: self.text, row: row % ROWS }
    }

    /// Whether some line may have a value for one of `fields`.
    #[inline(always)]
    pub fn may_have_any(&self, fields: FieldSet) -> bool {
        !self.batch.filled.is_disjoint(fields)
    }

    #[inline(always)]
    pub fn may_have(&self, field: Field) -> bool {
        self.batch.filled.contains(field)
    }

    #[inline(always)]
    pub fn column(&self, field: Field) -> &'a Spans {
        if self.may_have(field) { &self.batch.columns[field as usize] } else { &Spans::EMPTY }
    }
}

/// One row of a batch.
#[derive(Clone, Copy)]
pub struct BatchLine<'a> {
    batch: &'a LineBatch,
    pub text: &'a [u8],
    row: usize,
}

impl<'a> BatchLine<'a> {
    /// The field's place in the text; empty when it has no value.
    #[inline(always)]
    pub fn span(&self, field: Field) -> Range<usize> {
        if self.batch.filled.contains(field) { self.batch.columns[field as usize].get(self.row) } else { 0..0 }
    }

    #[inline(always)]
    pub fn has(&self, field: Field) -> bool {
        !self.span(field).is_empty()
    }

    #[inline(always)]
    pub fn has_any(&self, fields: FieldSet) -> bool {
        indexes_of(self.batch.filled & fields).any(|field| self.batch.columns[field].length(self.row) > 0)
    }

    /// The field's value; empty when it has none.
    #[inline(always)]
    pub fn get(&self, field: Field) -> &'a [u8] {
        &self.text[self.span(field)]
    }

    #[inline(always)]
    pub fn value(&self, field: Field) -> Option<&'a [u8]> {
        self.has(field).then(|| self.get(field))
    }

    #[inline]
    pub fn str(&self, field: Field) -> Option<&'a str> {
        self.value(field).map(|value| str::from_utf8(value).unwrap_or("?").trim())
    }

    /// Whether the line has a place for one of `fields`.
    #[inline(always)]
    pub fn logs_any(&self, fields: FieldSet) -> bool {
        !self.batch.logged[self.row % ROWS].is_disjoint(fields)
    }

    #[inline(always)]
    pub fn logs(&self, field: Field) -> bool {
        self.batch.logged[self.row % ROWS].contains(field)
    }

    pub fn whole(&self) -> &'a [u8] {
        &self.text[self.batch.wholes.get(self.row)]
    }

    pub fn upstream_tries(&self) -> u8 {
        self.batch.upstream_tries[self.row % ROWS]
    }
}
