//! Writes a parsed log as Parquet files, split by time and by client. They stay hidden until they are committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt64Type};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use rayon::prelude::*;

use super::commit::{Commit, FileEntry, REDACTION};
use super::layout;
use super::layout::{BUCKETS, SHARDS_PER_BUCKET};
use super::place::{IfExists, Place};
use crate::link::driver::Row;
use crate::model::identity::ClientKey;
use crate::model::request::{NO_WAIT, Request, Traits};
use crate::model::time::{ALWAYS, MINUTE, Micros};
use crate::parse::sink::Log;
use crate::sql::columns::{COMMON, Column, Rows};
use crate::table::loads::for_each_run;
use crate::table::shards::SHARDS;
use crate::table::sort::SortedRequests;
use crate::telemetry::Sample;

const HOUR: Micros = 60 * MINUTE;
/// Fewer rows than this are not worth splitting by client, nor by hour.
pub const ROWS_WORTH_SPLITTING: u64 = 500_000;
const BATCH_ROWS: usize = 8192;
const MAX_FILE_ROWS: u64 = 2_000_000;
/// The columns that are stored as `requests` has them.
const AS_IN_REQUESTS: [&str; 16] = [
    "started_at",
    "client",
    "key",
    "ip",
    "org",
    "user_agent",
    "method",
    "host",
    "route",
    "path",
    "status",
    "outcome",
    "error_code",
    "wait_signal",
    "source",
    "line",
];

#[derive(Default)]
pub struct Written {
    pub files: Vec<FileEntry>,
    /// Records that were delivered twice, and left out.
    pub duplicates: u64,
}

/// Says which of its source's clocks a request is on. Requests on different clocks go in different files.
pub type TrackOf<'a> = &'a (dyn Fn(&Request) -> u8 + Sync);

/// The start of a file's period, and its track.
type FileKey = (Micros, u8);

/// Writes the log's requests and samples.
pub fn write(log: &Log, place: &Place, client_key: ClientKey, track_of: TrackOf<'_>) -> anyhow::Result<Written> {
    let rows = log.tally.requests + log.tally.events;
    let hours = log.tally.span.map_or(1, |(first, last)| (last - first) / HOUR + 1) as u64;
    let period = if rows / hours.min(24 * 31) * 10 >= ROWS_WORTH_SPLITTING { HOUR } else { 24 * HOUR };
    let buckets: Vec<Option<usize>> =
        if rows >= ROWS_WORTH_SPLITTING { (0..BUCKETS).map(Some).collect() } else { vec![None] };
    let mut writers: Vec<_> = buckets
        .into_iter()
        .map(|bucket| BucketWriter {
            place,
            bucket,
            period,
            client_key,
            track_of,
            open: BTreeMap::new(),
            written: Written::default(),
        })
        .collect();
    let written = writers.par_iter_mut().try_for_each(|writer| writer.write(log));
    let mut all = Written::default();
    for Written { files, duplicates } in writers.into_iter().map(|writer| writer.written) {
        all.files.extend(files);
        all.duplicates += duplicates;
    }
    match written.and_then(|()| write_samples(&log.samples, place)) {
        Ok(samples) => all.files.extend(samples),
        Err(error) => {
            Commit::abandon(place, &all.files);
            return Err(error.context(format!("cannot write to {}", place.locate(""))));
        }
    }
    Ok(all)
}

struct BucketWriter<'a> {
    place: &'a Place,
    bucket: Option<usize>,
    period: Micros,
    client_key: ClientKey,
    track_of: TrackOf<'a>,
    open: BTreeMap<FileKey, (ArrowWriter<Vec<u8>>, FileEntry)>,
    written: Written,
}

impl BucketWriter<'_> {
    fn write(&mut self, log: &Log) -> anyhow::Result<()> {
        let loads: Vec<Vec<usize>> = match self.bucket {
            Some(bucket) => (0..SHARDS_PER_BUCKET).map(|shard| vec![bucket * SHARDS_PER_BUCKET + shard]).collect(),
            None => vec![(0..SHARDS).collect()],
        };
        for load in loads {
            for_each_run(&log.table, &load, &ALWAYS, |arranged| {
                self.written.duplicates += arranged.copies;
                while arranged.next_piece(BATCH_ROWS) {
                    self.write_piece(arranged, log)?;
                }
                Ok(())
            })?;
        }
        while let Some(period) = self.open.keys().next().copied() {
            self.close(period)?;
        }
        Ok(())
    }

    fn write_piece(&mut self, piece: &SortedRequests, log: &Log) -> anyhow::Result<()> {
        self.written.duplicates += piece.duplicates;
        let mut periods = BTreeMap::<FileKey, Vec<Row<'_>>>::new();
        for request in piece.requests.iter().filter(|request| piece.run.contains(&request.started_at)) {
            periods
                .entry((request.started_at / self.period * self.period, (self.track_of)(request)))
                .or_default()
                .push(Row { request, linked: None });
        }
        for (&period, rows) in &periods {
            rows.chunks(2 * BATCH_ROWS).try_for_each(|rows| {
                self.append(period, &Rows { rows, names: &log.table.names, pages: &piece.pages })
            })?;
        }
        Ok(())
    }

    fn append(&mut self, key: FileKey, rows: &Rows<'_>) -> anyhow::Result<()> {
        let batch = facts(rows)?;
        let (writer, entry) = match self.open.get_mut(&key) {
            Some(open) => open,
            None => {
                let (period, track) = key;
                let path = layout::requests(period, self.bucket, rand::random());
                let entry = FileEntry { bucket: self.bucket, client_key: self.client_key, track, ..empty_entry(path) };
                self.open
                    .entry(key)
                    .or_insert((ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties()))?, entry))
            }
        };
        writer.write(&batch)?;
        for Row { request, .. } in rows.rows {
            entry.rows += 1;
            entry.events += u64::from(request.traits.has(Traits::CLIENT_SIDE));
            (entry.first, entry.last) = (entry.first.min(request.started_at), entry.last.max(request.started_at));
        }
        if entry.rows >= MAX_FILE_ROWS {
            return self.close(key);
        }
        // Many periods may be open at once, and rows take far less room once encoded.
        const MOST_BUFFERED: usize = 64 << 20;
        if self.open.values().map(|(writer, _)| writer.memory_size()).sum::<usize>() > MOST_BUFFERED {
            self.open.values_mut().try_for_each(|(writer, _)| writer.flush())?;
        }
        Ok(())
    }

    fn close(&mut self, key: FileKey) -> anyhow::Result<()> {
        if let Some((writer, entry)) = self.open.remove(&key) {
            self.written.files.push(put(self.place, writer, entry)?);
        }
        Ok(())
    }
}

fn empty_entry(path: String) -> FileEntry {
    let first = Micros::MAX;
    let last = Micros::MIN;
    let client_key = ClientKey::default();
    FileEntry {
        path,
        metrics: false,
        rows: 0,
        events: 0,
        bytes: 0,
        first,
        last,
        bucket: None,
        client_key,
        stored_at: jiff::Timestamp::now().as_microsecond(),
        redaction: REDACTION,
        track: 0,
    }
}

fn put(place: &Place, writer: ArrowWriter<Vec<u8>>, entry: FileEntry) -> anyhow::Result<FileEntry> {
    let bytes = writer.into_inner()?;
    let entry = FileEntry { bytes: bytes.len() as u64, ..entry };
    place.put(&layout::pending(&entry.path), bytes, IfExists::Replace)?;
    Ok(entry)
}

/// The stored columns. What a request lacks is null, so that a reader can skip a column that is all nulls.
fn facts(rows: &Rows<'_>) -> anyhow::Result<RecordBatch> {
    let shared: Vec<&Column> = COMMON.iter().filter(|column| AS_IN_REQUESTS.contains(&column.name)).collect();
    let shared = rows.batch(&shared)?;
    let requests = || rows.rows.iter().map(|row| row.request);
    let number = |absent: i64, value: fn(&Request) -> i64| {
        rows.numbers::<Int64Type>(|row| Some(value(row.request)).filter(|&value| value != absent))
    };
    let hash = |value: fn(&Request) -> u64| {
        rows.numbers::<UInt64Type>(|row| Some(value(row.request)).filter(|&value| value != 0))
    };
    let details = rows.texts().map(|joined| {
        let after_path = &joined[memchr::memchr(0, joined)? + 1..];
        Some(str::from_utf8(after_path).ok()?.trim_end_matches('\0')).filter(|details| !details.is_empty())
    });
    let client_ids = requests().map(|request| rows.names.callers[request.caller as usize].client_id);
    let mut all: Vec<(&str, ArrayRef)> =
        shared.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(shared.columns().to_vec()).collect();
    all.extend([
        ("client_id", crate::table::arrays::pick(&rows.names.strings, client_ids)),
        ("duration_us", number(0, |request| request.ended_at - request.started_at)),
        ("fingerprint", hash(|request| request.fingerprint)),
        ("operation_hash", hash(|request| request.operation_id)),
        ("request_id_hash", hash(|request| request.request_id)),
        ("request_length", number(0, |request| request.length.into())),
        ("wait_ms", number(NO_WAIT.into(), |request| request.wait_ms.into())),
        ("reset_ms", number(NO_WAIT.into(), |request| request.reset_ms.into())),
        ("stated_attempt", number(0, |request| request.stated_attempt.into())),
        ("upstream_retries", number(0, |request| request.upstream_retries.into())),
        ("traits", number(0, |request| (request.traits - Traits::DERIVED).bits().into())),
        ("details", Arc::new(details.collect::<StringViewArray>())),
    ]);
    Ok(crate::table::arrays::batch(all, rows.rows.len())?)
}

fn properties() -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(8192)
        .set_max_row_group_row_count(Some(256 << 10));
    for hashed in ["fingerprint", "operation_hash", "request_id_hash", "path", "details"] {
        properties = properties.set_column_dictionary_enabled(hashed.into(), false);
    }
    for rising in ["started_at", "line"] {
        properties = properties
            .set_column_dictionary_enabled(rising.into(), false)
            .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
    }
    properties.build()
}

fn write_samples(samples: &[Sample], place: &Place) -> anyhow::Result<Option<FileEntry>> {
    let times = || samples.iter().map(|sample| sample.at);
    let Some((first, last)) = times().min().zip(times().max()) else { return Ok(None) };
    let text = |name: &str| Field::new(name, DataType::Utf8, false);
    let schema = Arc::new(Schema::new(vec![
        Field::new("at", DataType::Int64, false),
        text("name"),
        Field::new_map("labels", "entries", text("key"), text("value"), false, false),
        Field::new("value", DataType::Float64, false),
        Field::new("cumulative", DataType::Boolean, false),
        Field::new("started_at", DataType::Int64, true),
        text("source"),
        Field::new("line", DataType::Int64, false),
    ]));
    let mut decoder = arrow::json::ReaderBuilder::new(schema.clone()).build_decoder()?;
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties()))?;
    decoder.serialize(samples)?;
    decoder.flush()?.iter().try_for_each(|batch| writer.write(batch))?;
    let entry = FileEntry {
        metrics: true,
        rows: samples.len() as u64,
        first,
        last,
        ..empty_entry(layout::metrics(rand::random()))
    };
    put(place, writer, entry).map(Some)
}
