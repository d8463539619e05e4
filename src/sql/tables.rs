//! Derived tables: in memory while they fit, and spilled as Parquet once they do not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::DataType;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::spare_pages::SparePages;
use crate::table::spill::Spill;

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub batches: Vec<RecordBatch>,
    /// Each holds a Parquet file.
    pub spills: Vec<Spill>,
    /// Parquet files that a cluster's nodes wrote.
    pub urls: Vec<String>,
}

/// Storage that a cluster's nodes share. They cannot see this process's memory, so every table must go there.
pub trait Shared: Send + Sync {
    /// Writes a file, and returns its URL.
    fn publish(&self, batches: &[RecordBatch]) -> anyhow::Result<String>;
}

#[derive(Clone, Default)]
pub struct Tables {
    pub shared: Option<Arc<dyn Shared>>,
    /// `--where` has left rows out.
    pub is_filtered: bool,
    pub by_name: BTreeMap<String, Table>,
    /// SQL sees only the rows of this time, if it is set.
    pub shown: Option<std::ops::Range<crate::model::time::Micros>>,
}

impl Tables {
    pub fn merge(&mut self, other: &Self) {
        for (name, table) in &other.by_name {
            let ours = self.by_name.entry(name.clone()).or_default();
            ours.batches.extend_from_slice(&table.batches);
            ours.spills.extend_from_slice(&table.spills);
            ours.urls.extend_from_slice(&table.urls);
        }
    }

    pub fn resident_bytes(&self) -> usize {
        self.by_name.values().flat_map(|table| &table.batches).map(own_bytes).sum()
    }
}

/// The size of a batch, less the name tables and the constant columns that all batches share.
fn own_bytes(batch: &RecordBatch) -> usize {
    let size = |(field, array): (&arrow::datatypes::FieldRef, &ArrayRef)| match array.data_type() {
        _ if constant(array).is_some() => 0,
        DataType::Utf8View if !super::columns::TEXT_COLUMNS.contains(&field.name().as_str()) => {
            array.len() * size_of::<u128>()
        }
        _ => array.get_buffer_memory_size(),
    };
    batch.schema_ref().fields().iter().zip(batch.columns()).map(size).sum()
}

/// The hash of an array's string if it has only one, or 0 if it is all nulls.
fn constant(array: &ArrayRef) -> Option<u128> {
    if array.null_count() == array.len() {
        return Some(0);
    }
    let strings = array.as_string_view_opt().filter(|strings| strings.null_count() == 0)?;
    let views = strings.views();
    views.iter().all(|view| *view == views[0]).then(|| xxhash_rust::xxh3::xxh3_128(strings.value(0).as_bytes()))
}

const MOST_CONSTANTS: usize = 128;

/// One thread's output. `room` is the memory that all threads may still fill.
pub struct TableWriter<'a> {
    tables: Tables,
    spilling: BTreeMap<String, ArrowWriter<Spill>>,
    room: &'a AtomicUsize,
    /// By table, column and value, the longest array so far of that one value.
    constants: BTreeMap<String, BTreeMap<(usize, u128), ArrayRef>>,
    pub spare: SparePages,
}

impl<'a> TableWriter<'a> {
    pub fn new(room: &'a AtomicUsize) -> Self {
        Self {
            tables: Tables::default(),
            spilling: BTreeMap::new(),
            room,
            constants: BTreeMap::new(),
            spare: SparePages::default(),
        }
    }

    pub fn push(&mut self, name: &str, batch: RecordBatch) -> anyhow::Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = self.share_constants(name, batch)?;
        let table = self.tables.by_name.entry(name.to_owned()).or_default();
        let size = own_bytes(&batch);
        if size == 0 || self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(size)).is_ok() {
            table.batches.push(batch);
            return Ok(());
        }
        let writer = match self.spilling.get_mut(name) {
            Some(writer) => writer,
            None => {
                let spill = Spill::default();
                table.spills.push(spill.clone());
                let writer = ArrowWriter::try_new(spill, batch.schema(), Some(spill_properties(&batch)))?;
                self.spilling.entry(name.to_owned()).or_insert(writer)
            }
        };
        Ok(writer.write(&batch)?)
    }

    /// Most logs leave many columns with one value throughout, or none. Those are kept once, and each batch gets a slice.
    fn share_constants(&mut self, table: &str, batch: RecordBatch) -> anyhow::Result<RecordBatch> {
        let known = self.constants.entry(table.to_owned()).or_default();
        let shared = batch.columns().iter().enumerate().map(|(column, array)| {
            let Some(value) = constant(array) else { return self.spare.rehouse(array) };
            // A column that is constant only within each batch, such as a busy client's name, has too many values to keep.
            if known.len() >= MOST_CONSTANTS && !known.contains_key(&(column, value)) {
                return self.spare.rehouse(array);
            }
            let longest = known.entry((column, value)).or_insert_with(|| array.clone());
            if longest.len() < array.len() {
                *longest = array.clone();
            }
            longest.slice(0, array.len())
        });
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(batch.schema(), shared.collect(), &options)?)
    }

    pub fn finish(self) -> anyhow::Result<Tables> {
        self.spilling.into_values().try_for_each(|writer| writer.close().map(drop))?;
        Ok(self.tables)
    }
}

/// Quick to write and to read back, rather than small.
pub fn spill_properties(batch: &RecordBatch) -> WriterProperties {
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_write_batch_size(8192)
        .set_max_row_group_row_count(Some(128 << 10));
    let strings = batch.schema_ref().fields().iter().filter(|field| *field.data_type() == DataType::Utf8View);
    strings
        .fold(properties, |properties, field| {
            properties.set_column_dictionary_enabled(field.name().as_str().into(), true)
        })
        .build()
}
