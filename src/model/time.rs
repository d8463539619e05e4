//! Instants, lengths of time, and the slices that time is cut into.

use std::ops::Range;

/// Microseconds: since the Unix epoch for an instant, or a length of time.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const MINUTE: Micros = 60 * SECOND;

/// All of time, with room to add context on either side.
pub const ALWAYS: Range<Micros> = Micros::MIN / 2..Micros::MAX / 2;

/// The length of a slice: a clock-aligned stretch of time within which a client's requests are linked together.
pub const SLICE: Micros = 300 * SECOND;
/// How far the linker sees on either side of a slice.
pub const CONTEXT: Micros = 60 * SECOND;

/// The start of the slice that holds `time`.
pub fn slice_of(time: Micros) -> Micros {
    time - time.rem_euclid(SLICE)
}
