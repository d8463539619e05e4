//! Which field a place in a line holds.

use crate::model::field::{FIELD_SLOTS, Field, FieldSet};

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
    /// The one field, or none if the value is unwanted.
    pub field: FieldSet,
    /// The field's index, or [`Self::DISCARD`].
    index: u8,
    pub rank: u8,
}

impl FieldSlot {
    /// An index that no field has. Unwanted values are written there, and never read.
    const DISCARD: u8 = FIELD_SLOTS as u8 - 1;

    /// Where the value goes in an array that is indexed by field. The remainder spares a bounds check.
    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.index) % FIELD_SLOTS
    }
}

const _: () = assert!(FieldSet::bit_width() <= FieldSlot::DISCARD as u32);

impl From<Option<Binding>> for FieldSlot {
    fn from(binding: Option<Binding>) -> Self {
        match binding {
            Some(Binding { field, rank }) => Self { field: FieldSet::only(field), index: field as u8, rank },
            None => Self { field: FieldSet::empty(), index: Self::DISCARD, rank: 0 },
        }
    }
}
