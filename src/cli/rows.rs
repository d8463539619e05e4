//! Prints a query's rows.

use std::io::{BufWriter, IsTerminal, Write};

use anyhow::ensure;
use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;

use crate::{sql, words};

/// A table is held in memory to align it, and nobody reads more than this on a screen.
const MOST_TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum RowFormat {
    Table,
    Json,
    Csv,
    Parquet,
}

pub async fn print(mut stream: SendableRecordBatchStream, output: RowFormat) -> anyhow::Result<()> {
    let schema = stream.schema();
    let mut out = BufWriter::with_capacity(1 << 16, super::Stdout);
    let mut next = async || stream.next().await.transpose().map_err(sql::explain);
    match output {
        RowFormat::Table => {
            let mut batches = vec![RecordBatch::new_empty(schema)];
            while let Some(batch) = next().await? {
                batches.push(batch);
                if batches.iter().map(RecordBatch::num_rows).sum::<usize>() > MOST_TABLE_ROWS {
                    eprintln!(
                        "Showing the first {} rows; --output csv gives them all.",
                        words::count(MOST_TABLE_ROWS as u64)
                    );
                    break;
                }
            }
            writeln!(out, "{}", table(&batches)?)?;
        }
        RowFormat::Json => {
            let mut writer = sql::json_writer(&mut out);
            while let Some(batch) = next().await? {
                writer.write(&batch)?;
            }
            writer.finish()?;
            writeln!(out)?;
        }
        RowFormat::Csv => {
            let mut writer = crate::render::csv::Writer::new(&mut out);
            writer.write(&RecordBatch::new_empty(schema))?;
            while let Some(batch) = next().await? {
                writer.write(&batch)?;
            }
        }
        RowFormat::Parquet => {
            ensure!(!std::io::stdout().is_terminal(), "Parquet is binary; send it to a file with `> result.parquet`");
            let properties = parquet::file::properties::WriterProperties::builder()
                .set_compression(parquet::basic::Compression::SNAPPY);
            let mut writer = parquet::arrow::ArrowWriter::try_new(&mut out, schema, Some(properties.build()))?;
            while let Some(batch) = next().await? {
                writer.write(&batch)?;
            }
            writer.close()?;
        }
    }
    Ok(out.flush()?)
}

fn table(batches: &[RecordBatch]) -> anyhow::Result<Table> {
    let mut table = Table::new();
    let schema = batches[0].schema();
    table.load_preset(presets::UTF8_BORDERS_ONLY).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(schema.fields().iter().map(|field| words::printable(field.name()).into_owned()));
    let options = FormatOptions::new().with_timestamp_format(Some(sql::TIMESTAMP_FORMAT));
    for batch in batches {
        let columns = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options))
            .collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows().min(MOST_TABLE_ROWS - table.row_count()) {
            table.add_row(columns.iter().map(|column| words::printable(&column.value(row).to_string()).into_owned()));
        }
    }
    for (column, field) in table.column_iter_mut().zip(schema.fields()) {
        if field.data_type().is_numeric() {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    Ok(table)
}
