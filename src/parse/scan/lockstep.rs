//! Scans a batch of lines that have one layout, one field of all of them at a time. This is the vector path's scanner.
//!
//! Each line has a cursor. A format's scanner walks its layout once for the whole batch, and moves every cursor at each
//! step: [`Lockstep::expect`] passes fixed text, [`Lockstep::seek`] finds the end of a field, [`Lockstep::require`]
//! checks the value, and [`Lockstep::store`] copies its spans into the batch's column. A line that does not fit a step,
//! because of an escape, a list or another layout, is only marked as diverged, and its cursor goes on through text that
//! means nothing. That keeps branches out of the loops. [`Lockstep::finish`] empties such lines, and the scalar path
//! reads them afterwards.
//!
//! Neighbouring lines often have the same bytes for a stretch, such as the stamp of a busy second. Such a stretch is
//! compared once, and the fields within it are scanned in the first line only.

use std::ops::Range;

use super::batch::{LineBatch, ROWS, Spans, seek_all, select};
use crate::format::binding::FieldSlot;
use crate::input::bytes::{ByteVector, find};
use crate::model::field::{FIELD_SLOTS, Field, FieldSet, indexes_of};

/// How a log writes that there is no value: with at most `longest` bytes that begin with `first`.
#[derive(Clone, Copy)]
pub struct NoValue {
    first: u8,
    longest: u32,
}

pub const DASH: NoValue = NoValue { first: b'-', longest: 1 };
/// No other bare JSON value begins with an `n`.
pub const NULL: NoValue = NoValue { first: b'n', longest: u32::MAX };

/// How far ahead the lines are compared for text that they all share.
const MOST_SHARED_BYTES: usize = 96;

pub struct Lockstep<'a> {
    text: &'a [u8],
    batch: &'a mut LineBatch,
    /// The last field that was found. Its end is each line's cursor, and never moves back.
    field: Spans,
    /// That field is the same in every line.
    is_uniform: bool,
    /// This many bytes after the cursor are known to be the same in every line.
    shared: usize,
    has_diverged: [bool; ROWS],
    /// By field, the rank of each line's value.
    ranks: &'a mut [[u8; ROWS]; FIELD_SLOTS],
    logged: FieldSet,
}

impl<'a> Lockstep<'a> {
    /// Puts a cursor at the start of each of the batch's lines.
    pub fn new(text: &'a [u8], batch: &'a mut LineBatch, ranks: &'a mut [[u8; ROWS]; FIELD_SLOTS]) -> Self {
        batch.filled.clear();
        batch.uniform.clear();
        batch.upstream_tries = [0; ROWS];
        let field = Spans { starts: batch.wholes.starts, ends: batch.wholes.starts };
        Self {
            text,
            batch,
            field,
            is_uniform: false,
            shared: 0,
            has_diverged: [false; ROWS],
            ranks,
            logged: FieldSet::empty(),
        }
    }

    #[inline(always)]
    fn rows(&self) -> Range<usize> {
        0..self.batch.count.min(ROWS)
    }

    /// The text from the first line's cursor on. It is empty if that line has diverged and run past the block's end.
    pub fn ahead(&self) -> &'a [u8] {
        self.text.get(self.field.ends[0] as usize..).unwrap_or_default()
    }

    /// How many bytes from here, up to about `most`, the lines at `places` have in common with the first.
    #[inline(always)]
    fn common_length(&self, places: &[u32], most: usize) -> usize {
        let text = self.text;
        let mut length = 0;
        while length < most {
            let first = ByteVector::at(text, self.field.ends[0] as usize + length);
            let same = first.common_length(places.iter().map(|&at| ByteVector::at(text, at as usize + length)));
            length += same;
            if same < ByteVector::WIDTH {
                break;
            }
        }
        length
    }

    /// Whether every line goes on with the same `length` bytes.
    #[inline(never)]
    fn is_shared(&mut self, length: usize) -> bool {
        if self.shared < length {
            let places = &self.field.ends[self.rows()];
            // A few lines are compared first, which shows cheaply when there is little to share.
            let probes = [1, 2, 3, 4].map(|quarter| places[(places.len() - 1) * quarter / 4]);
            let most = self.common_length(&probes, MOST_SHARED_BYTES.max(length));
            if most >= length {
                // The last bytes that the probes share are often equal only by chance, so they are not compared.
                self.shared = self.common_length(places, length.max(most.saturating_sub(2)));
            }
        }
        self.shared >= length
    }

    /// Passes over fixed text.
    #[inline(never)]
    pub fn expect(&mut self, literal: &[u8]) {
        if literal.is_empty() || (self.ahead().starts_with(literal) && self.is_shared(literal.len())) {
            return self.pass(literal.len());
        }
        for piece in literal.chunks(ByteVector::WIDTH) {
            let text = self.text;
            let wanted = ByteVector::of(piece);
            for row in self.rows() {
                self.has_diverged[row] |=
                    wanted.common_length([ByteVector::at(text, self.field.ends[row] as usize)]) < piece.len();
            }
            self.pass(piece.len());
        }
    }

    /// Passes over bytes that are known to be there.
    pub fn pass(&mut self, bytes: usize) {
        for at in &mut self.field.ends {
            *at = at.wrapping_add(bytes as u32);
        }
        self.shared = self.shared.saturating_sub(bytes);
    }

    /// Takes all up to the first of `needles` as a field. Where a line has none, the field runs past its end.
    #[inline(never)]
    pub fn seek<const N: usize>(&mut self, needles: [u8; N]) {
        self.field.starts = self.field.ends;
        let length = find(self.ahead(), 0, MOST_SHARED_BYTES, needles);
        self.is_uniform = length < MOST_SHARED_BYTES && self.is_shared(length + 1);
        if self.is_uniform {
            return self.pass(length);
        }
        let text = self.text;
        let rows = self.rows();
        let ends = &self.batch.wholes.ends;
        match length {
            ..14 => seek_all::<16, N>(text, rows, &mut self.field.ends, ends, needles),
            _ => seek_all::<32, N>(text, rows, &mut self.field.ends, ends, needles),
        }
        self.shared = 0;
    }

    /// Takes the rest of each line as a field.
    pub fn take_rest(&mut self) {
        self.field.starts = self.field.ends;
        self.is_uniform = false;
        self.shared = 0;
        for (at, &end) in self.field.ends.iter_mut().zip(&self.batch.wholes.ends) {
            *at = end.max(*at);
        }
    }

    /// Ends the field at the end of its line, if it ran past.
    pub fn stop_at_end(&mut self) {
        self.is_uniform = false;
        self.shared = 0;
        for row in self.rows() {
            self.field.ends[row] = self.field.ends[row].min(self.batch.wholes.ends[row]).max(self.field.starts[row]);
        }
    }

    /// Keeps only the lines that pass `test`. It is given the text and the field's start and end, and may look a byte past.
    #[inline(always)]
    pub fn require(&mut self, test: impl Fn(&[u8], usize, usize) -> bool) {
        let text = self.text;
        let field = &self.field;
        let rows = self.rows();
        let passes = |row: usize| test(text, field.starts[row] as usize, field.ends[row] as usize);
        if !(self.is_uniform && self.shared >= 2 && passes(0)) {
            for row in rows {
                self.has_diverged[row] |= !passes(row);
            }
        }
    }

    /// Stores the field in its column. Where the column is already filled, each line keeps the value of the better rank.
    #[inline(never)]
    pub fn store(&mut self, slot: FieldSlot, no_value: NoValue) {
        if slot.field.is_empty() {
            return;
        }
        let index = slot.index();
        let rows = self.rows();
        let Spans { starts, ends } = &self.field;
        let column = &mut self.batch.columns[index];
        let is_short = |row: usize| ends[row].wrapping_sub(starts[row]) <= no_value.longest;
        let end_of = |row: usize| {
            let is_missing = is_short(row) & (self.text.get(starts[row] as usize) == Some(&no_value.first));
            std::hint::select_unpredictable(is_missing, starts[row], ends[row])
        };
        self.logged |= slot.field;
        if self.batch.filled.is_disjoint(slot.field) {
            if self.is_uniform && end_of(0) == starts[0] {
                return;
            }
            *column = self.field;
            self.ranks[index] = [slot.rank; ROWS];
            let count_short = || rows.clone().map(|row| u32::from(is_short(row))).sum::<u32>();
            if !self.is_uniform && count_short() > 0 {
                for row in rows.clone() {
                    column.ends[row] = end_of(row);
                }
            }
            if column.starts[rows.clone()] != column.ends[rows] {
                self.batch.filled |= slot.field;
            }
            if self.is_uniform {
                self.batch.uniform |= slot.field;
            }
            return;
        }
        self.batch.uniform -= slot.field;
        for row in rows {
            let had_value = column.length(row) > 0;
            let end = end_of(row);
            let tries = &mut self.batch.upstream_tries[row];
            *tries = tries.saturating_add(u8::from(had_value && slot.field.contains(Field::UpstreamTry)));
            if !had_value || (end > starts[row] && slot.rank < self.ranks[index][row]) {
                column.starts[row] = starts[row];
                column.ends[row] = end;
                self.ranks[index][row] = slot.rank;
            }
        }
    }

    /// Empties each line that diverged, or that goes on with anything but one of `more`.
    pub fn finish(self, more: &[u8]) {
        self.batch.logged = [self.logged; ROWS];
        let rows = self.rows();
        let at = &self.field.ends;
        let ends = &self.batch.wholes.ends;
        if self.has_diverged == [false; ROWS] && at[rows.clone()] == ends[rows.clone()] {
            return;
        }
        for row in select(rows, |row| self.has_diverged[row] | (at[row] != ends[row])).iter() {
            if self.has_diverged[row] || at[row] > ends[row] || !more.contains(&self.text[at[row] as usize]) {
                for field in indexes_of(self.batch.filled) {
                    self.batch.columns[field].set(row, 0..0);
                }
                self.batch.logged[row].clear();
            }
        }
    }
}
