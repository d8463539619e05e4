//! Small builders of Arrow arrays and batches, for the tables and for datasets.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringViewArray, TimestampMicrosecondArray, UInt32Array,
};
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;

use super::interner::Name;

pub fn timestamps(times: impl Into<TimestampMicrosecondArray>) -> ArrayRef {
    Arc::new(times.into().with_timezone_utc())
}

/// The strings of `pool` that `indexes` pick, where index 0 is null.
pub fn pick(pool: &StringViewArray, indexes: impl Iterator<Item = Name>) -> ArrayRef {
    let indexes = UInt32Array::from(indexes.collect::<Vec<_>>());
    let is_null = |index: &Name| *index == 0 && pool.null_count() > 0;
    if indexes.values().iter().all(is_null) {
        return Arc::new(StringViewArray::new_null(indexes.len()));
    }
    arrow::compute::take(pool, &indexes, None).expect("names index their pool")
}

pub fn batch(columns: Vec<(&str, ArrayRef)>, rows: usize) -> Result<RecordBatch, ArrowError> {
    let fields: Vec<Field> =
        columns.iter().map(|(name, array)| Field::new(*name, array.data_type().clone(), true)).collect();
    let arrays = columns.into_iter().map(|(_, array)| array).collect();
    RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        arrays,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )
}

/// The batch with strings of its own, in place of views into the name tables, which would travel with it whole.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let compacted =
        |array: &ArrayRef| array.as_string_view_opt().map_or_else(|| array.clone(), |views| Arc::new(views.gc()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), batch.columns().iter().map(compacted).collect(), &options)
}
