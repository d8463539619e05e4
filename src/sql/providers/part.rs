//! Some rows of a table, in whichever form they came.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::FilterPredicate;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::Result;

use super::chunk::{Chunk, not_kept};
use super::column::{self, Column};
use crate::table::arena::{Arena, Extent};

#[derive(Debug)]
pub enum Part {
    /// Rows that were derived from a log, with the columns of their table that were kept.
    Chunk(Chunk, Arc<[Column]>),
    Batch(RecordBatch),
    /// A batch as an Arrow stream, which unlike the batch itself can spill.
    Stream {
        rows: usize,
        bytes: Extent,
    },
}

impl Part {
    pub fn spillable(batch: &RecordBatch, arena: &mut Arena<'_>) -> Result<Self> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        Ok(Self::Stream { rows: batch.num_rows(), bytes: arena.store(&writer.into_inner()?)? })
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Chunk(chunk, _) => chunk.rows,
            Self::Batch(batch) => batch.num_rows(),
            Self::Stream { rows, .. } => *rows,
        }
    }

    pub fn resident_bytes(&self) -> usize {
        match self {
            Self::Chunk(chunk, _) => chunk.resident_bytes(),
            Self::Batch(batch) => batch.get_array_memory_size(),
            Self::Stream { bytes, .. } => bytes.resident_bytes(),
        }
    }

    /// Builds every column that was kept.
    pub fn whole(&self) -> Result<RecordBatch> {
        match self {
            Self::Chunk(_, columns) => self.project(&column::schema(columns), None),
            Self::Batch(batch) => Ok(batch.clone()),
            Self::Stream { bytes, .. } => {
                let batch = StreamReader::try_new(&bytes.read()?[..], None)?.next().transpose()?;
                batch.ok_or_else(|| not_kept("a batch"))
            }
        }
    }

    /// Builds the columns that `schema` names, of all rows or of those in `selection`.
    pub fn project(&self, schema: &SchemaRef, selection: Option<&FilterPredicate>) -> Result<RecordBatch> {
        let names = schema.fields().iter().map(|field| field.name());
        let mut arrays = Vec::new();
        match self {
            Self::Chunk(chunk, columns) => {
                for name in names {
                    let column = columns.iter().find(|column| column.name == name).ok_or_else(|| not_kept(name))?;
                    arrays.push(chunk.array(column, selection)?);
                }
            }
            Self::Batch(batch) => {
                for name in names {
                    let array = batch.column_by_name(name).ok_or_else(|| not_kept(name))?;
                    arrays.push(selection.map_or(Ok(array.clone()), |selection| selection.filter(array))?);
                }
            }
            Self::Stream { .. } => return Self::Batch(self.whole()?).project(schema, selection),
        }
        let rows = selection.map_or(self.rows(), FilterPredicate::count);
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?)
    }
}
