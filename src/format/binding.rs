//! Which field a place in a line holds.

use crate::model::field::{FIELD_SLOTS, Field};

/// Binds a key, a column or a position in a line to a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    pub field: Field,
    /// Where a line has several values for one field, the one with the lowest rank is kept.
    pub rank: u8,
}

/// An `Option<Binding>` in a form that lets a scanner store a value without a branch on whether it is wanted.
#[derive(Clone, Copy, Debug)]
pub struct FieldSlot {
    pub bit: u64,
    /// The field's index, or [`Self::DISCARD`].
    pub index: u8,
    pub rank: u8,
}

impl FieldSlot {
    /// An index that no field has. Unwanted values are written there, and never read.
    const DISCARD: u8 = FIELD_SLOTS as u8 - 1;
}

const _: () = assert!((Field::FailedItems as u8) < FieldSlot::DISCARD);

impl From<Option<Binding>> for FieldSlot {
    fn from(binding: Option<Binding>) -> Self {
        match binding {
            Some(Binding { field, rank }) => Self { bit: field.bit(), index: field as u8, rank },
            None => Self { bit: 0, index: Self::DISCARD, rank: 0 },
        }
    }
}
