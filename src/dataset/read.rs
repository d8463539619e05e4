//! Reads a dataset's files back into a collector, as if their lines had just been parsed.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Context;
use arrow::array::{Array, AsArray, DictionaryArray, RecordBatch, StringArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Int32Type, Int64Type, Schema, TimestampMicrosecondType, UInt64Type,
};
use bytemuck::Contiguous;
use bytes::Bytes;
use indicatif::ProgressBar;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::commit::{Dataset, FileEntry, REDACTION};
use super::layout;
use super::layout::{BUCKETS, SHARDS_PER_BUCKET};
use super::place::Place;
use crate::input::container::unless_damaged;
use crate::model::failure::ReadFailure;
use crate::model::identity::Identity;
use crate::model::request::{Outcome, Request, Traits, WaitSignal};
use crate::model::time::{Micros, SECOND};
use crate::parse::Options;
use crate::parse::sink::{Collector, Log, Origin, Sink, Timing};
use crate::redact;
use crate::sql::to_json;
use crate::table::caller_index::CallerRef;
use crate::table::copies::{Recording, Sighting};
use crate::table::interner::ByHash;
use crate::telemetry::Sample;

const BATCH_ROWS: usize = 8192;
/// Strings that differ from row to row. The others are read as dictionaries.
const OWN_STRINGS: [&str; 2] = ["path", "details"];

/// Which of the files' rows are wanted.
pub struct Selection {
    pub span: Range<Micros>,
    pub buckets: Range<usize>,
    /// Sources, each with a track whose rows are left out.
    pub without: Vec<(String, u8)>,
}

impl Selection {
    pub fn within(span: Range<Micros>) -> Self {
        Self { span, buckets: 0..BUCKETS, without: Vec::new() }
    }
}

/// What the dataset holds of the time that `log` covers, which the log may repeat.
pub fn overlapping(
    dataset: &Dataset,
    log: &Log,
    options: &Options,
    compares_formats: bool,
) -> anyhow::Result<Option<crate::table::RequestTable>> {
    let Some((first, last)) = log.tally.span else { return Ok(None) };
    // The margin keeps the place where the stored rows are cut from looking like the end of a file.
    let span = first - 2 * SECOND..last + 2 * SECOND;
    let files = dataset.contents.files.iter().filter(|file| !file.metrics && file.overlaps(&(first..last + 1)));
    let files: Vec<_> = files.map(|file| (&dataset.place, file)).collect();
    if files.is_empty() {
        return Ok(None);
    }
    let options = Options { keep_text: false, routes: Vec::new(), ..options.clone() };
    let collector = Collector::new(&options);
    if compares_formats {
        collector.compare_formats();
    }
    read_all(&files, &Selection::within(span), &collector, &ProgressBar::hidden());
    Ok(Some(collector.finish()?.table))
}

/// A file that cannot be read is reported in the tally, and does not stop the others.
pub fn read_all(
    files: &[(&Place, &FileEntry)],
    selection: &Selection,
    collector: &Collector<'_>,
    progress: &ProgressBar,
) {
    let next = AtomicUsize::new(0);
    let mut places: Vec<&Place> = files.iter().map(|(place, _)| *place).collect();
    places.dedup_by(|one, other| std::ptr::eq(*one, *other));
    let work = || {
        let mut reader = FileReader {
            sink: Sink::new(collector),
            selection,
            dataset: 0,
            sources: ByHash::default(),
            text: Vec::new(),
        };
        while let Some((place, file)) = files.get(next.fetch_add(1, Relaxed)) {
            reader.dataset = places.iter().take_while(|&&other| !std::ptr::eq(other, *place)).count();
            if let Err(error) =
                unless_damaged(|| reader.read(fetch(place, &file.path)?, file).map_err(io::Error::other))
            {
                reader.sink.tally.failures.push(ReadFailure::of_io(place.locate(&file.path), &error));
            }
            progress.inc(file.bytes);
        }
    };
    std::thread::scope(|scope| {
        (1..rayon::current_num_threads().min(files.len())).for_each(|_| drop(scope.spawn(work)));
        work();
    });
}

pub fn fetch(place: &Place, path: &str) -> io::Result<Bytes> {
    // The second try of the final name covers a rename between the first two.
    let mut found = [path, &layout::pending(path), path].map(str::to_owned).into_iter().map(|path| place.get(&path));
    found
        .find(|bytes| !matches!(bytes, Err(error) if error.kind() == io::ErrorKind::NotFound))
        .unwrap_or_else(|| Err(io::Error::new(io::ErrorKind::NotFound, "the file is missing")))
}

struct FileReader<'a> {
    sink: Sink<'a>,
    selection: &'a Selection,
    /// Which of the datasets the file at hand is in.
    dataset: usize,
    sources: ByHash<u32>,
    text: Vec<u8>,
}

impl FileReader<'_> {
    fn read(&mut self, bytes: Bytes, file: &FileEntry) -> anyhow::Result<()> {
        if file.metrics {
            let batches = ParquetRecordBatchReaderBuilder::try_new(bytes)?.build()?.collect::<Result<Vec<_>, _>>()?;
            let samples: Vec<Sample> = serde_json::from_slice(&to_json(&batches)?)?;
            self.sink.collector.samples.lock().extend(samples);
            return Ok(());
        }
        let stored = ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        let fields = stored.schema().fields().iter().map(|field| match field.data_type() {
            DataType::Utf8 if !OWN_STRINGS.contains(&field.name().as_str()) => field
                .as_ref()
                .clone()
                .with_data_type(DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))),
            _ => field.as_ref().clone(),
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let metadata =
            ArrowReaderMetadata::try_new(stored.metadata().clone(), ArrowReaderOptions::new().with_schema(schema))?;
        let options = self.sink.collector.options;
        let needs_text = options.keep_text
            || !options.routes.is_empty()
            || file.events > 0
            || self.sink.collector.compares_formats();
        for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
            let wanted = group.columns().iter().enumerate().filter(|(_, column)| {
                let name = column.column_descr().name();
                let is_all_null =
                    column.statistics().and_then(|it| it.null_count_opt()) == Some(group.num_rows() as u64);
                !is_all_null && name != "client" && (needs_text || !OWN_STRINGS.contains(&name))
            });
            let projection = ProjectionMask::leaves(metadata.parquet_schema(), wanted.map(|(index, _)| index));
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes.clone(), metadata.clone());
            for batch in
                builder.with_row_groups(vec![index]).with_projection(projection).with_batch_size(BATCH_ROWS).build()?
            {
                self.read_batch(&batch?, file)?;
            }
        }
        Ok(())
    }

    fn read_batch(&mut self, batch: &RecordBatch, file: &FileEntry) -> anyhow::Result<()> {
        let is_masked = file.redaction >= REDACTION;
        let starts =
            batch.column_by_name("started_at").and_then(|array| array.as_primitive_opt::<TimestampMicrosecondType>());
        let starts = starts.context("it has no started_at column")?.values().iter();
        let mut requests: Vec<Request> =
            starts.map(|&started_at| Request { started_at, ended_at: started_at, ..Request::BLANK }).collect();
        fill_numbers(batch, &mut requests);
        let words = |name| Words::new(batch, name);
        words("outcome").fill(
            &mut requests,
            |name| named(name, Outcome::name),
            |request, outcome| request.outcome = outcome,
        );
        words("wait_signal").fill(
            &mut requests,
            |name| named(name, WaitSignal::name),
            |request, signal| request.wait_signal = signal,
        );
        let sink = &mut self.sink;
        words("error_code").fill(
            &mut requests,
            |code| sink.error_code(code.as_bytes()).0,
            |request, code| request.error_code = code,
        );
        let mut source = |name: &str| {
            *self
                .sources
                .entry(xxh3_64_with_seed(name.as_bytes(), self.dataset as u64))
                .or_insert_with(|| sink.collector.names.lock().stored_delivery(name, self.dataset))
        };
        words("source").fill(&mut requests, &mut source, |request, source| request.source = source);
        let without = self.selection.without.iter().filter(|(_, track)| *track == file.track);
        let left_out: Vec<u32> = without.map(|(name, _)| source(name)).collect();

        let identity = ["client_id", "key", "ip", "org", "user_agent"].map(words);
        let [method, host, route] = ["method", "host", "route"].map(words);
        let [path, details] =
            OWN_STRINGS.map(|name| batch.column_by_name(name).and_then(|array| array.as_string_opt::<i32>()));
        let mut caller = CallerRef::default();
        let mut last_keys = None;
        let mut endpoints = hashbrown::HashMap::new();
        let options = sink.collector.options;
        for (row, request) in requests.iter_mut().enumerate() {
            let client_side = request.traits.has(Traits::CLIENT_SIDE);
            // Rows are stored by client, so the caller seldom changes.
            let keys = Some((identity.each_ref().map(|column| column.keys[row]), client_side));
            if std::mem::replace(&mut last_keys, keys) != keys {
                let parts = identity.each_ref().map(|column| column.get(row));
                let hash = parts.iter().fold(u64::from(client_side), |hash, part| {
                    xxh3_64_with_seed(part.unwrap_or_default().as_bytes(), hash)
                });
                let [client_id, key, ip, org, user_agent] = parts;
                let identity = Identity { client_id, key, ip, org, user_agent };
                caller = match sink.callers.get(hash) {
                    Some(known) => known,
                    None if is_masked => sink.caller(hash, identity, client_side),
                    None => mask_caller(sink, hash, identity, client_side),
                };
            }
            if !self.selection.span.contains(&request.started_at)
                || left_out.contains(&request.source)
                || !self.selection.buckets.contains(&(caller.shard() / SHARDS_PER_BUCKET))
            {
                continue;
            }
            let origin = || {
                Origin::new(
                    method.get(row).unwrap_or_default().as_bytes(),
                    host.get(row).unwrap_or_default().as_bytes(),
                )
            };
            let mut endpoint = |path: &[u8]| sink.endpoint(origin(), path, 0..path.len());
            request.endpoint = if options.routes.is_empty() {
                let key = (u128::from(method.keys[row]) << 64)
                    | u128::from(host.keys[row]) << 32
                    | u128::from(route.keys[row]);
                *endpoints.entry(key).or_insert_with(|| endpoint(route.get(row).unwrap_or_default().as_bytes()))
            } else {
                endpoint(own_string(path, row))
            };
            self.text.clear();
            if options.keep_text || client_side {
                let path = own_string(path, row);
                match str::from_utf8(path) {
                    Ok(path) if !is_masked => self.text.extend_from_slice(redact::path(path).as_bytes()),
                    _ => self.text.extend_from_slice(path),
                }
                self.text.push(0);
                self.text.extend_from_slice(own_string(details, row));
            }
            if sink.collector.compares_formats() && !client_side && request.request_id == 0 {
                let [_, _, ip, ..] = &identity;
                let address = ip.get(row).unwrap_or_default().as_bytes();
                let Request { status, ended_at, source, line, .. } = *request;
                let sighting = Sighting { address, path: own_string(path, row), status, ended_at };
                sink.traffic.offer(&sighting, Recording::STORED, source, line);
            }
            let Request { started_at, ended_at, traits, .. } = *request;
            sink.count(std::iter::once(Timing { started_at, ended_at, traits }), client_side);
            sink.file(request, caller, &self.text);
        }
        Ok(())
    }
}

/// Adds a caller that was stored when less was masked.
fn mask_caller(sink: &mut Sink<'_>, hash: u64, stored: Identity<'_>, client_side: bool) -> CallerRef {
    let client_id = stored.client_id.map(redact::name);
    let org = stored.org.map(redact::name);
    // A client event has its deployment here, which may be a commit's hash.
    let user_agent = stored.user_agent.map(|agent| if client_side { agent.to_owned() } else { redact::text(agent) });
    let masked =
        Identity { client_id: client_id.as_deref(), org: org.as_deref(), user_agent: user_agent.as_deref(), ..stored };
    sink.caller(hash, masked, client_side)
}

fn own_string(column: Option<&StringArray>, row: usize) -> &[u8] {
    column.filter(|column| column.is_valid(row)).map_or(&[], |column| column.value(row).as_bytes())
}

fn named<T: Contiguous<Int = u8> + Default>(name: &str, name_of: fn(T) -> &'static str) -> T {
    (0..=T::MAX_VALUE).filter_map(T::from_integer).find(|value| name_of(*value) == name).unwrap_or_default()
}

fn fill_numbers(batch: &RecordBatch, requests: &mut [Request]) {
    fill::<Int64Type>(batch, "duration_us", requests, |request, value| {
        request.ended_at = request.ended_at.saturating_add(value.max(0))
    });
    fill::<Int32Type>(batch, "status", requests, |request, value| request.status = value as u16 % 1000);
    fill::<Int64Type>(batch, "line", requests, |request, value| request.line = value as u32);
    fill::<Int64Type>(batch, "request_length", requests, |request, value| request.length = value as u32);
    fill::<Int64Type>(batch, "wait_ms", requests, |request, value| request.wait_ms = value as u32);
    fill::<Int64Type>(batch, "reset_ms", requests, |request, value| request.reset_ms = value as u32);
    fill::<Int64Type>(batch, "stated_attempt", requests, |request, value| request.stated_attempt = value as u16);
    fill::<Int64Type>(batch, "upstream_retries", requests, |request, value| request.upstream_retries = value as u8);
    fill::<Int64Type>(batch, "traits", requests, |request, value| {
        request.traits = Traits::from_bits_retain(value as u16)
    });
    fill::<UInt64Type>(batch, "fingerprint", requests, |request, value| request.fingerprint = value);
    fill::<UInt64Type>(batch, "operation_hash", requests, |request, value| request.operation_id = value);
    fill::<UInt64Type>(batch, "request_id_hash", requests, |request, value| request.request_id = value);
}

/// Sets a field of each request whose value in the column is not null.
fn fill<T: ArrowPrimitiveType>(
    batch: &RecordBatch,
    name: &str,
    requests: &mut [Request],
    set: impl Fn(&mut Request, T::Native),
) {
    let Some(column) = batch.column_by_name(name).and_then(|array| array.as_primitive_opt::<T>()) else { return };
    match column.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => nulls.valid_indices().for_each(|row| set(&mut requests[row], column.value(row))),
        None => requests.iter_mut().zip(column.values()).for_each(|(request, &value)| set(request, value)),
    }
}

/// A dictionary column, which may be missing. A key is an index into the words plus one, and 0 for null.
struct Words<'a> {
    keys: Vec<u32>,
    words: Option<&'a StringArray>,
}

impl<'a> Words<'a> {
    fn new(batch: &'a RecordBatch, name: &str) -> Self {
        let column: Option<&DictionaryArray<Int32Type>> =
            batch.column_by_name(name).and_then(|array| array.as_dictionary_opt());
        let Some(column) = column else { return Self { keys: vec![0; batch.num_rows()], words: None } };
        let keys = match column.null_count() {
            0 => column.keys().values().iter().map(|&key| key as u32 + 1).collect(),
            _ => column.keys().iter().map(|key| key.map_or(0, |key| key as u32 + 1)).collect(),
        };
        Self { keys, words: column.values().as_string_opt() }
    }

    fn get(&self, row: usize) -> Option<&'a str> {
        Some(self.words?.value(self.keys[row].checked_sub(1)? as usize))
    }

    /// Sets a field of each request from its word, which is translated once.
    fn fill<T: Copy>(&self, requests: &mut [Request], translate: impl FnMut(&str) -> T, set: impl Fn(&mut Request, T)) {
        let Some(words) = self.words else { return };
        let translated: Vec<T> = words.iter().map(Option::unwrap_or_default).map(translate).collect();
        for (request, &key) in requests.iter_mut().zip(&self.keys).filter(|(_, key)| **key != 0) {
            set(request, translated[key as usize - 1]);
        }
    }
}
