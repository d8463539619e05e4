//! CSV in which log text stays text: a spreadsheet will not run it as a formula, nor a terminal obey it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::DataType;

use crate::sql::TIMESTAMP_FORMAT;
use crate::words;

pub struct Writer<W: std::io::Write>(arrow::csv::Writer<W>);

impl<W: std::io::Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self(arrow::csv::WriterBuilder::new().with_timestamp_format(TIMESTAMP_FORMAT.to_owned()).build(out))
    }

    /// The first batch gives the header, even if it is empty.
    pub fn write(&mut self, batch: &RecordBatch) -> anyhow::Result<()> {
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            columns.push((field.name().as_str(), escape_text(array)?));
        }
        let escaped = crate::table::arrays::batch(columns, batch.num_rows())?;
        Ok(self.0.write(&escaped)?)
    }
}

/// Escapes control characters, and puts a quote before a cell that a spreadsheet would take for a formula.
fn escape_text(array: &ArrayRef) -> anyhow::Result<ArrayRef> {
    if array.data_type().is_primitive() || *array.data_type() == DataType::Boolean {
        return Ok(array.clone());
    }
    let cell = |text: &str| {
        let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        format!("{guard}{}", words::printable(text))
    };
    let text = arrow::compute::cast(array, &DataType::Utf8)?;
    Ok(Arc::new(text.as_string::<i32>().iter().map(|text| text.map(cell)).collect::<StringArray>()))
}
