//! Metric samples as the rows of a Parquet file, and back.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::properties::WriterProperties;

use crate::telemetry::Sample;

/// The columns are named as serde names the fields of a [`Sample`].
fn schema() -> Schema {
    let text = |name: &str| Field::new(name, DataType::Utf8, false);
    Schema::new(vec![
        Field::new("at", DataType::Int64, false),
        text("name"),
        Field::new_map("labels", "entries", text("key"), text("value"), false, false),
        Field::new("value", DataType::Float64, false),
        Field::new("cumulative", DataType::Boolean, false),
        Field::new("started_at", DataType::Int64, true),
        text("source"),
        Field::new("line", DataType::Int64, false),
    ])
}

pub fn encode(samples: &[Sample], properties: WriterProperties) -> anyhow::Result<Vec<u8>> {
    let schema = Arc::new(schema());
    let mut decoder = arrow::json::ReaderBuilder::new(schema.clone()).build_decoder()?;
    decoder.serialize(samples)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties))?;
    if let Some(batch) = decoder.flush()? {
        writer.write(&batch)?;
    }
    Ok(writer.into_inner()?)
}

pub fn decode(file: Bytes) -> anyhow::Result<Vec<Sample>> {
    let mut json: arrow::json::ArrayWriter<Vec<u8>> =
        arrow::json::WriterBuilder::new().with_explicit_nulls(true).build(Vec::new());
    for batch in ParquetRecordBatchReaderBuilder::try_new(file)?.build()? {
        json.write(&batch?)?;
    }
    json.finish()?;
    Ok(serde_json::from_slice(&json.into_inner())?)
}
