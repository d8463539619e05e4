//! The process that runs one of the daemon's ad hoc queries. Whatever the query does, only this process suffers.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use anyhow::ensure;
use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use futures::StreamExt;
use rlimit::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use ts_rs::TS;

use super::protocol;
use super::protocol::{AnswerFormat, MAX_RESULT_BYTES, OUT_OF_MEMORY, Order, Reads, Reply, Supply};
use crate::config::Config;
use crate::dataset::commit::Dataset;
use crate::dataset::place::Place;
use crate::link::carry::Carry;
use crate::model::failure;
use crate::pipeline::inputs::Inputs;
use crate::pipeline::{Derived, Job};
use crate::render::csv;
use crate::sql;
use crate::sql::guard::MemoryGuard;
use crate::sql::providers::part::Part;
use crate::sql::tables::Tables;
use crate::sql::{Engine, Workload, catalog, local_context};
use crate::table::arena::Arena;

/// Planning, and the answer on its way out, take about this much beside what the query itself may.
const OVERHEAD_BYTES: usize = 3 * MAX_RESULT_BYTES;

/// A query's thread then gets a third of what each of the daemon's does. With much less, it times out on a busy machine.
const NICENESS: i32 = 5;

pub async fn work() -> anyhow::Result<()> {
    give_way();
    if let Err(error) = answer().await {
        send(&Reply::Failed(format!("{error:#}")), &[])?;
    }
    Ok(())
}

/// Makes this process yield the processor to the daemon, and be the first to be ended when memory is short.
fn give_way() {
    // On Linux each thread has its own priority, and passes it on to those that it starts.
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    for thread in threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).chain([0]) {
        // SAFETY: the call takes no pointer, and a thread that has ended makes it fail harmlessly.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, thread, NICENESS) };
    }
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let _ = Resource::CORE.set(0, 0);
    // The store may be on the disk that the query spills to.
    if let Some(free) = free_bytes(&std::env::temp_dir()) {
        let _ = Resource::FSIZE.set(free / 4, free / 4);
    }
}

fn free_bytes(folder: &std::path::Path) -> Option<u64> {
    let folder = std::fs::File::open(folder).ok()?;
    let mut usage = std::mem::MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the descriptor is open, and the call fills `usage` whenever it returns 0.
    let usage = unsafe {
        (libc::fstatvfs(std::os::fd::AsRawFd::as_raw_fd(&folder), usage.as_mut_ptr()) == 0)
            .then(|| usage.assume_init())?
    };
    Some((u128::from(usage.f_bavail) * u128::from(usage.f_frsize)) as u64)
}

fn send(reply: &Reply, body: &[u8]) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(&protocol::line(reply)?)?;
    out.write_all(body)?;
    Ok(out.flush()?)
}

fn receive<T: DeserializeOwned>() -> anyhow::Result<T> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn receive_table() -> anyhow::Result<StreamReader<io::StdinLock<'static>>> {
    Ok(StreamReader::try_new(io::stdin().lock(), None)?)
}

async fn answer() -> anyhow::Result<()> {
    let began = Instant::now();
    let order: Order = receive()?;
    let (name, text) = &order.configuration;
    let mut config = Config::parse(name, text)?;
    config.client_key.clone_from(&order.client_key);
    let memory = config.daemon.query_memory.0 as usize;
    // The daemon ends a slow query, unless it was killed itself.
    let lifetime = config.daemon.query_timeout.0.unsigned_abs() + Duration::from_secs(5);
    std::thread::spawn(move || {
        std::thread::sleep(lifetime);
        std::process::exit(2);
    });
    let guard = MemoryGuard::start(memory + OVERHEAD_BYTES, || std::process::exit(OUT_OF_MEMORY));

    let job = Job::new(Arc::new(config), 2 * memory)?.limited_to(order.span.clone());
    let mut projections = job.projections_of(&order.sql).await?;
    let reads_findings = projections.remove(catalog::FINDINGS);
    send(&Reply::Reads(Reads { tables: projections.clone(), findings: reads_findings }), &[])?;

    // Loading keeps to its own limit by spilling, and the SQL has no say in it.
    guard.suspend();
    let room = AtomicUsize::new(memory);
    let derived = match receive()? {
        Supply::Tables(tally) => {
            let mut arena = Arena::new(&room);
            let mut tables = Tables::default();
            for (name, _) in projections.iter() {
                for batch in receive_table()? {
                    tables.push(name, Part::spillable(&batch?, &mut arena)?);
                }
            }
            Derived { tables, tally: *tally }
        }
        Supply::Store { folder, contents } => {
            let dataset = Dataset { place: Place::Folder(folder.into()), contents: *contents, commits: 0 };
            job.keeping(projections).derive_within(Inputs::of_dataset(dataset), &Carry::default(), &room)?
        }
    };
    ensure!(derived.tally.failures.is_empty(), protocol::unreadable(&failure::messages(&derived.tally.failures)));
    let context = local_context(Workload::AdHoc, memory)?;
    let engine = Engine::new(context, Arc::new(derived.tables), Arc::new(derived.tally), job.config)?;
    if reads_findings {
        let findings = receive_table()?.collect::<Result<Vec<_>, _>>()?;
        engine.put(catalog::FINDINGS, arrow::compute::concat_batches(&findings[0].schema(), &findings)?);
    }
    guard.allow(memory + memory / 2 + OVERHEAD_BYTES);
    let (batches, truncated) = first_rows(&engine, &order).await?;
    let body = encode(&batches, order.format, truncated, began)?;
    send(&Reply::Rows { bytes: body.len(), truncated }, &body)
}

/// The rows, after an empty batch for their schema, and whether there were more.
async fn first_rows(engine: &Engine, order: &Order) -> anyhow::Result<(Vec<RecordBatch>, bool)> {
    let mut stream = engine.stream(&order.sql).await?;
    let mut batches = vec![RecordBatch::new_empty(stream.schema())];
    let mut rows_left = order.most_rows;
    let mut bytes = 0;
    while let Some(batch) = stream.next().await.transpose().map_err(sql::explain)? {
        let kept = crate::table::arrays::compact(&batch.slice(0, batch.num_rows().min(rows_left)))?;
        rows_left -= kept.num_rows();
        bytes += kept.get_array_memory_size();
        let is_cut = kept.num_rows() < batch.num_rows() || bytes > MAX_RESULT_BYTES;
        batches.push(kept);
        if is_cut {
            return Ok((batches, true));
        }
    }
    Ok((batches, false))
}

/// The answer to a query that asks for JSON.
#[derive(Serialize, TS)]
pub struct QueryResult {
    columns: Vec<String>,
    #[ts(type = "Array<Record<string, unknown>>")]
    rows: Box<RawValue>,
    truncated: bool,
    seconds: f64,
}

fn encode(batches: &[RecordBatch], format: AnswerFormat, truncated: bool, began: Instant) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    let schema = batches[0].schema();
    match format {
        AnswerFormat::Json => {
            let columns = schema.fields().iter().map(|field| field.name().clone()).collect();
            let rows = RawValue::from_string(String::from_utf8(sql::to_json(batches)?)?)?;
            serde_json::to_writer(
                &mut body,
                &QueryResult { columns, rows, truncated, seconds: began.elapsed().as_secs_f64() },
            )?;
        }
        AnswerFormat::Csv => {
            let mut writer = csv::Writer::new(&mut body);
            for batch in batches {
                writer.write(batch)?;
            }
        }
        AnswerFormat::Arrow => {
            let mut writer = arrow::ipc::writer::StreamWriter::try_new(&mut body, &schema)?;
            for batch in batches {
                writer.write(batch)?;
            }
            writer.finish()?;
        }
    }
    Ok(body)
}
