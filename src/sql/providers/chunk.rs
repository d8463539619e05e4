//! A few thousand rows of a derived table, as lanes. Arrow arrays are built from them only when a query scans them.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringViewArray};
use arrow::compute::FilterPredicate;
use datafusion::common::{Result, exec_datafusion_err};

use super::column::{Column, Form, Storage};
use super::lane::{Lane, LaneWriter};
use crate::model::field::Field;
use crate::table::arena::Extent;
use crate::table::interner::Names;
use crate::table::texts;

/// So that the widest lane takes half of a page.
pub const CHUNK_ROWS: usize = 4096;
/// Strings are stored in pieces of this size, which fit well between lanes.
const TEXT_PIECE_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct Chunk {
    pub rows: usize,
    names: Arc<Names>,
    /// A lane that no projected column reads is left out.
    lanes: Vec<Option<Lane>>,
    texts: Option<StoredTexts>,
}

/// Each request's own strings, one request after another.
#[derive(Debug)]
struct StoredTexts {
    lengths: Lane,
    pieces: Vec<Extent>,
}

impl Chunk {
    /// Of the lanes `0..lane_count`, has `write_lane` write those that `columns` read.
    pub fn new(
        rows: usize,
        names: &Arc<Names>,
        columns: &[Column],
        lane_count: usize,
        mut write_lane: impl FnMut(usize) -> io::Result<Lane>,
    ) -> io::Result<Self> {
        let mut lanes = Vec::with_capacity(lane_count);
        for lane in 0..lane_count {
            let is_read = columns.iter().any(|column| column.reads_lane(lane));
            lanes.push(if is_read { Some(write_lane(lane)?) } else { None });
        }
        Ok(Self { rows, names: names.clone(), lanes, texts: None })
    }

    /// `texts` has each row's strings, still joined.
    pub fn add_texts(&mut self, texts: &[&[u8]], writer: &mut LaneWriter<'_>) -> io::Result<()> {
        let lengths = writer.required(texts, |text| text.len() as i64)?;
        let mut pieces = Vec::new();
        for piece in texts.concat().chunks(TEXT_PIECE_BYTES) {
            pieces.push(writer.arena.store(piece)?);
        }
        self.texts = Some(StoredTexts { lengths, pieces });
        Ok(())
    }

    /// Builds a column, of all rows or of those in `selection`.
    pub fn array(&self, column: &Column, selection: Option<&FilterPredicate>) -> Result<ArrayRef> {
        let values = match column.storage {
            Storage::Lane(lane) => self.values(column, lane, selection)?,
            Storage::SumOfLanes(first, second) => {
                let first = self.values(column, first, selection)?;
                let second = self.values(column, second, selection)?;
                let sums = first.values().iter().zip(&second).map(|(first, second)| first + second.unwrap_or(0));
                Int64Array::from_iter_values(sums)
            }
            Storage::Text(field) => {
                let strings = self.strings(column, field)?;
                let strings = selection.map_or(Ok(strings.clone()), |selection| selection.filter(&strings))?;
                if let Form::Text = column.form {
                    return Ok(strings);
                }
                strings.as_string_view().iter().map(|text| text?.parse().ok()).collect()
            }
        };
        Ok(column.form.build(values, &self.names))
    }

    fn values(&self, column: &Column, lane: usize, selection: Option<&FilterPredicate>) -> Result<Int64Array> {
        let lane = self.lanes[lane].as_ref().ok_or_else(|| not_kept(column.name))?;
        match (selection, lane.constant()) {
            (None, _) => Ok(lane.read(self.rows)?),
            (Some(selection), Some(value)) => Ok(Int64Array::from_value(value, selection.count())),
            (Some(selection), None) => Ok(selection.filter(&lane.read(self.rows)?)?.as_primitive().clone()),
        }
    }

    fn strings(&self, column: &Column, field: Field) -> Result<ArrayRef> {
        let StoredTexts { lengths, pieces } = self.texts.as_ref().ok_or_else(|| not_kept(column.name))?;
        let bytes = pieces.iter().map(Extent::read).collect::<io::Result<Vec<_>>>()?.concat();
        let lengths = lengths.read(self.rows)?;
        let mut end = 0;
        let strings = lengths.values().iter().map(|&length| {
            let start = end;
            end += length as usize;
            texts::read(&bytes[start..end], field)
        });
        Ok(Arc::new(strings.collect::<StringViewArray>()))
    }

    pub fn resident_bytes(&self) -> usize {
        let lanes = self.lanes.iter().flatten().chain(self.texts.iter().map(|texts| &texts.lengths));
        let pieces = self.texts.iter().flat_map(|texts| &texts.pieces);
        lanes.map(Lane::resident_bytes).chain(pieces.map(Extent::resident_bytes)).sum()
    }
}

pub fn not_kept(name: &str) -> datafusion::error::DataFusionError {
    exec_datafusion_err!("`{name}` was not kept when the log was read, which is a bug in retryscope")
}
