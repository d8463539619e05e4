//! A column of integers, stored as narrowly as its values allow.
//!
//! Each value is kept as its offset from the first, in 1, 2, 4 or 8 bytes. A column with one value throughout takes no
//! bytes, and neither does a null. Most logs leave many columns so.

use std::io;

use arrow::array::Int64Array;
use arrow::buffer::{BooleanBuffer, NullBuffer};

use crate::table::arena::{Arena, Extent};

#[derive(Debug)]
pub struct Lane {
    base: i64,
    /// The bytes in each offset.
    width: usize,
    /// One for each value that is not null.
    offsets: Extent,
    nulls: Option<NullBuffer>,
}

/// Makes lanes, and keeps its buffers from one to the next.
pub struct LaneWriter<'a> {
    pub arena: Arena<'a>,
    values: Vec<i64>,
    bytes: Vec<u8>,
}

impl<'a> LaneWriter<'a> {
    pub fn new(arena: Arena<'a>) -> Self {
        Self { arena, values: Vec::new(), bytes: Vec::new() }
    }

    pub fn required<T>(&mut self, rows: &[T], value: impl Fn(&T) -> i64) -> io::Result<Lane> {
        self.values.clear();
        self.values.extend(rows.iter().map(value));
        self.narrow(None)
    }

    pub fn optional<T>(&mut self, rows: &[T], value: impl Fn(&T) -> Option<i64>) -> io::Result<Lane> {
        self.values.clear();
        let is_valid = BooleanBuffer::collect_bool(rows.len(), |index| {
            let value = value(&rows[index]);
            if let Some(value) = value {
                self.values.push(value);
            }
            value.is_some()
        });
        let has_nulls = self.values.len() < rows.len();
        self.narrow(has_nulls.then(|| is_valid.into()))
    }

    fn narrow(&mut self, nulls: Option<NullBuffer>) -> io::Result<Lane> {
        let base = self.values.first().copied().unwrap_or(0);
        let mut all_bits = 0;
        for value in &self.values {
            let offset = value.wrapping_sub(base);
            // The sign moves to the lowest bit, so that a small negative offset has few bits too.
            all_bits |= (offset << 1 ^ offset >> 63) as u64;
        }
        let width = match all_bits {
            0 => self.write_offsets::<0>(base),
            1..=0xFF => self.write_offsets::<1>(base),
            0x100..=0xFFFF => self.write_offsets::<2>(base),
            0x1_0000..=0xFFFF_FFFF => self.write_offsets::<4>(base),
            _ => self.write_offsets::<8>(base),
        };
        Ok(Lane { base, width, offsets: self.arena.store(&self.bytes)?, nulls })
    }

    /// Returns the width.
    fn write_offsets<const WIDTH: usize>(&mut self, base: i64) -> usize {
        self.bytes.resize(self.values.len() * WIDTH, 0);
        if WIDTH > 0 {
            for (bytes, value) in self.bytes.chunks_exact_mut(WIDTH).zip(&self.values) {
                bytes.copy_from_slice(&value.wrapping_sub(base).to_le_bytes()[..WIDTH]);
            }
        }
        WIDTH
    }
}

impl Lane {
    /// `rows` is how many the lane was made of.
    pub fn read(&self, rows: usize) -> io::Result<Int64Array> {
        let bytes = self.offsets.read()?;
        let valid_rows = rows - self.nulls.as_ref().map_or(0, NullBuffer::null_count);
        let valid = match self.width {
            0 => vec![self.base; valid_rows],
            1 => self.widen(&bytes, |offset| i8::from_le_bytes(offset).into()),
            2 => self.widen(&bytes, |offset| i16::from_le_bytes(offset).into()),
            4 => self.widen(&bytes, |offset| i32::from_le_bytes(offset).into()),
            _ => self.widen(&bytes, i64::from_le_bytes),
        };
        let Some(nulls) = &self.nulls else { return Ok(valid.into()) };
        let mut values = vec![0; rows];
        for (index, value) in nulls.valid_indices().zip(valid) {
            values[index] = value;
        }
        Ok(Int64Array::new(values.into(), Some(nulls.clone())))
    }

    /// The value of every row, if all have the same.
    pub fn constant(&self) -> Option<i64> {
        (self.width == 0 && self.nulls.is_none()).then_some(self.base)
    }

    fn widen<const WIDTH: usize>(&self, bytes: &[u8], offset: impl Fn([u8; WIDTH]) -> i64) -> Vec<i64> {
        bytes.as_chunks().0.iter().map(|&bytes| self.base.wrapping_add(offset(bytes))).collect()
    }

    pub fn resident_bytes(&self) -> usize {
        size_of::<Self>() + self.offsets.resident_bytes() + self.nulls.as_ref().map_or(0, |nulls| nulls.len() / 8)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use bytes::BytesMut;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_lane_gives_back_its_values_from_a_page_the_heap_or_a_spill() {
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        let room = AtomicUsize::new(200_000);
        let mut writer = LaneWriter::new(Arena::new(&room));
        writer.arena.recycle(BytesMut::with_capacity(1 << 16));
        let mut lanes = Vec::new();
        for round in 0..2000 {
            let base: i64 = random.random();
            let shift = random.random_range(0..64);
            let valid_share = [0.0, 0.3, 1.0][round % 3];
            let mut value = || {
                let value = base.wrapping_add(random.random::<i64>() >> shift);
                random.random_bool(valid_share).then_some(value)
            };
            let values: Vec<Option<i64>> = (0..round % 200).map(|_| value()).collect();
            lanes.push((writer.optional(&values, |value| *value).unwrap(), values));
        }
        assert!(lanes.iter().any(|(lane, _)| matches!(lane.offsets, Extent::Spilled(..))));
        for (lane, values) in lanes {
            assert_eq!(lane.read(values.len()).unwrap().iter().collect::<Vec<_>>(), values);
        }
    }

    #[test]
    fn an_offset_takes_no_more_bytes_than_it_needs() {
        let room = AtomicUsize::new(usize::MAX);
        let mut writer = LaneWriter::new(Arena::new(&room));
        for (offset, width) in [(0, 0), (127, 1), (-128, 1), (128, 2), (-32_769, 4), (1 << 31, 8)] {
            let lane = writer.required(&[1 << 50, (1 << 50) + offset], |value| *value).unwrap();
            assert_eq!(lane.width, width, "{offset}");
        }
    }
}
