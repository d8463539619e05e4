//! Scans a batch of lines that are laid out alike, one field of all of them at a time.
//!
//! It takes only what is plain. A line with an escape, a list or another layout goes astray, and is scanned by itself.

use super::batch::{Batch, ROWS, Spans, each_bit, pick};
use super::bytes::{Piece, find, first_of};
use super::values::Slot;
use crate::ingest::field::Field;

pub struct Lockstep<'a> {
    text: &'a [u8],
    batch: &'a mut Batch,
    count: usize,
    /// The last field that was found. Its end is where each line has got to, and never moves back.
    field: Spans,
    is_astray: [bool; ROWS],
    /// By field, the rank of each line's value.
    ranks: &'a mut [[u8; ROWS]; 64],
    logged: u64,
}

impl<'a> Lockstep<'a> {
    /// Begins on the batch's `wholes`.
    pub fn new(text: &'a [u8], batch: &'a mut Batch, ranks: &'a mut [[u8; ROWS]; 64]) -> Self {
        (batch.filled, batch.upstream_tries) = (0, [0; ROWS]);
        let field = Spans { starts: batch.wholes.starts, ends: batch.wholes.starts };
        Self { text, count: batch.count, batch, field, is_astray: [false; ROWS], ranks, logged: 0 }
    }

    #[inline(always)]
    fn rows(&self) -> std::ops::Range<usize> {
        0..self.count.min(ROWS)
    }

    /// The first line's next byte.
    pub fn peek(&self) -> Option<u8> {
        self.text.get(self.field.ends[0] as usize).copied()
    }

    /// Passes over fixed text.
    #[inline(never)]
    pub fn expect(&mut self, literal: &[u8]) {
        for piece in literal.chunks(16) {
            let (text, wanted) = (self.text, Piece::new(piece));
            for row in self.rows() {
                self.is_astray[row] |= !wanted.is_at(text, self.field.ends[row] as usize);
            }
            self.pass(piece.len());
        }
    }

    /// Passes over bytes that are known to be there.
    pub fn pass(&mut self, bytes: usize) {
        self.field.ends.iter_mut().for_each(|at| *at = at.wrapping_add(bytes as u32));
    }

    /// Takes all up to the first of `needles` as a field. Where a line has none, the field runs past its end.
    #[inline(never)]
    pub fn seek<const N: usize>(&mut self, needles: [u8; N]) {
        self.field.starts = self.field.ends;
        let (text, from) = (self.text, self.field.starts[0] as usize);
        let is_short = find(text, from, from + 16, needles) < from + 14;
        let (rows, at, ends) = (self.rows(), &mut self.field.ends, &self.batch.wholes.ends);
        let mut advance = |row: usize, (length, is_found): (u32, bool)| {
            at[row] += length;
            !is_found & (at[row] < ends[row])
        };
        let starts = &self.field.starts;
        let mut open = match is_short {
            true => pick(rows, |row| advance(row, first_of::<16, N>(text, starts[row], needles))),
            false => pick(rows, |row| advance(row, first_of::<32, N>(text, starts[row], needles))),
        };
        while !open.is_empty() {
            open = pick(open.iter(), |row| {
                let (length, is_found) = first_of::<32, N>(text, at[row], needles);
                at[row] += length;
                !is_found & (at[row] < ends[row])
            });
        }
    }

    /// Takes the rest of each line as a field.
    pub fn take_rest(&mut self) {
        self.field.starts = self.field.ends;
        self.field.ends.iter_mut().zip(&self.batch.wholes.ends).for_each(|(at, &end)| *at = end.max(*at));
    }

    /// Ends the field at the end of its line, if it ran past.
    pub fn stop_at_end(&mut self) {
        for row in self.rows() {
            self.field.ends[row] = self.field.ends[row].min(self.batch.wholes.ends[row]).max(self.field.starts[row]);
        }
    }

    /// Keeps only the lines that pass `test`, which is given the text and the field's start and end.
    #[inline(always)]
    pub fn require(&mut self, test: impl Fn(&[u8], usize, usize) -> bool) {
        for row in self.rows() {
            self.is_astray[row] |= !test(self.text, self.field.starts[row] as usize, self.field.ends[row] as usize);
        }
    }

    /// Stores the field. A value of at most `longest_missing` bytes that begins with `missing` counts as none.
    #[inline(never)]
    pub fn keep(&mut self, slot: Slot, (missing, longest_missing): (u8, u32)) {
        if slot.bit == 0 {
            return;
        }
        let (index, rows) = (slot.bit.trailing_zeros() as usize, self.rows());
        let (Spans { starts, ends }, column) = (&self.field, &mut self.batch.columns[index]);
        let is_short = |row: usize| ends[row].wrapping_sub(starts[row]) <= longest_missing;
        let end_of = |row: usize| {
            let is_missing = is_short(row) & (self.text.get(starts[row] as usize) == Some(&missing));
            std::hint::select_unpredictable(is_missing, starts[row], ends[row])
        };
        self.logged |= slot.bit;
        if self.batch.filled & slot.bit == 0 {
            (*column, self.ranks[index]) = (self.field, [slot.rank; ROWS]);
            if rows.clone().fold(false, |any, row| any | is_short(row)) {
                rows.clone().for_each(|row| column.ends[row] = end_of(row));
            }
            self.batch.filled |= slot.bit * u64::from(column.starts[rows.clone()] != column.ends[rows]);
            return;
        }
        for row in rows {
            let (had_value, end) = (column.length(row) > 0, end_of(row));
            let tries = &mut self.batch.upstream_tries[row];
            *tries = tries.saturating_add(u8::from(had_value && slot.bit == Field::UpstreamTry.bit()));
            if !had_value || (end > starts[row] && slot.rank < self.ranks[index][row]) {
                (column.starts[row], column.ends[row], self.ranks[index][row]) = (starts[row], end, slot.rank);
            }
        }
    }

    /// Empties each line that went astray, or that goes on with anything but one of `more`.
    pub fn finish(self, more: &[u8]) {
        self.batch.logged = [self.logged; ROWS];
        let doubtful =
            pick(self.rows(), |row| self.is_astray[row] | (self.field.ends[row] != self.batch.wholes.ends[row]));
        for row in doubtful.iter() {
            let at = self.field.ends[row];
            if self.is_astray[row] || at > self.batch.wholes.ends[row] || !more.contains(&self.text[at as usize]) {
                each_bit(self.batch.filled).for_each(|field| self.batch.columns[field].set(row, 0..0));
                self.batch.logged[row] = 0;
            }
        }
    }
}

/// For [`Lockstep::keep`]: how text logs and JSON write that there is no value.
pub const DASH: (u8, u32) = (b'-', 1);
pub const NULL: (u8, u32) = (b'n', u32::MAX);
