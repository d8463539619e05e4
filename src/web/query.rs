//! Read-only SQL, on a runtime of its own and within limits, so that no query can stall the intake or the alerts.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use anyhow::ensure;
use arrow::array::RecordBatch;
use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use datafusion::execution::FunctionRegistry;
use futures::StreamExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::views::Period;
use super::{Failure, Shared};
use crate::daemon::Daemon;
use crate::engine::derive::ALWAYS;
use crate::engine::needs::Needs;
use crate::engine::rules::findings_table;
use crate::engine::tables::Tables;
use crate::engine::{self, Carry, Engine, Workload, local_context, reports};
use crate::job::Derived;
use crate::job::inputs::Inputs;
use crate::report::csv;
use crate::request::Micros;

pub const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";
const AT_ONCE: usize = 2;
const MAX_SQL_BYTES: usize = 64 << 10;
const MAX_RESULT_BYTES: usize = 64 << 20;
/// Reading the store cannot be interrupted, so a query may ask for only so much of it for each second of its time limit.
const STORED_ROWS_PER_SECOND: f64 = 2e6;
/// Functions that make a value of any size from a few bytes of SQL, outside the memory limit.
const UNBOUNDED_FUNCTIONS: [&str; 7] =
    ["repeat", "lpad", "rpad", "array_repeat", "array_resize", "range", "generate_series"];

pub struct Queries {
    pub runtime: Handle,
    turns: Arc<Semaphore>,
}

impl Queries {
    pub fn start() -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_name("query")
            .thread_stack_size(8 << 20)
            .build()?;
        // It serves until the process ends, and a runtime cannot be dropped from inside another.
        Ok(Self { runtime: Box::leak(Box::new(runtime)).handle().clone(), turns: Arc::new(Semaphore::new(AT_ONCE)) })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    sql: String,
    from: Option<i64>,
    to: Option<i64>,
    #[serde(default)]
    format: Format,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Json,
    Csv,
    Arrow,
}

pub async fn run(State(app): Shared, Json(query): Json<Query>) -> Result<Response, Failure> {
    let (began, limits) = (Instant::now(), app.daemon.settings().job.config.daemon.clone());
    let span = Period { from: query.from, to: query.to }.span()?.unwrap_or(ALWAYS);
    let turn = Arc::new(
        app.queries.turns.clone().try_acquire_owned().map_err(|_| Failure::busy("two queries are running already"))?,
    );
    let (daemon, timeout) = (app.daemon.clone(), limits.query_timeout.0.unsigned_abs());
    let task = app
        .queries
        .runtime
        .spawn(async move { tokio::time::timeout(timeout, execute(&daemon, &query.sql, span, turn)).await });
    let too_slow = || {
        Failure::bad_request(format!(
            "the query took over {}; narrow it with `from` and `to`",
            crate::words::duration(timeout.as_secs_f64())
        ))
    };
    let outcome = tokio::time::timeout(timeout, task).await.map_err(|_| too_slow())??.map_err(|_| too_slow())?;
    let (batches, truncated) = outcome.map_err(|error| Failure::bad_request(format!("{error:#}")))?;

    let (mut body, schema) = (Vec::new(), batches[0].schema());
    let content_type = match query.format {
        Format::Json => {
            let columns: Vec<&String> = schema.fields().iter().map(|field| field.name()).collect();
            let rows =
                RawValue::from_string(String::from_utf8(engine::to_json(&batches).map_err(Failure::bad_request)?)?)?;
            serde_json::to_writer(
                &mut body,
                &Answer { columns, rows, truncated, seconds: began.elapsed().as_secs_f64() },
            )?;
            "application/json"
        }
        Format::Csv => {
            let mut writer = csv::Writer::new(&mut body);
            batches.iter().try_for_each(|batch| writer.write(batch)).map_err(Failure::bad_request)?;
            "text/csv; charset=utf-8"
        }
        Format::Arrow => {
            let mut writer = arrow::ipc::writer::StreamWriter::try_new(&mut body, &schema)?;
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.finish()?;
            ARROW_STREAM
        }
    };
    Ok(([(header::CONTENT_TYPE, content_type)], [("x-truncated", truncated.to_string())], body).into_response())
}

#[derive(serde::Serialize)]
struct Answer<'a> {
    columns: Vec<&'a String>,
    rows: Box<RawValue>,
    truncated: bool,
    seconds: f64,
}

/// The rows, after an empty batch for their schema, and whether there were more.
async fn execute(
    daemon: &Daemon,
    sql: &str,
    span: Range<Micros>,
    turn: Arc<OwnedSemaphorePermit>,
) -> anyhow::Result<(Vec<RecordBatch>, bool)> {
    ensure!(sql.len() <= MAX_SQL_BYTES, "the SQL may be at most 64 KiB");
    let config = daemon.settings().job.config.clone();
    let sql = reports::resolve(sql, &config)?;
    let mut needs = Needs::default();
    needs.add(&sql);
    let engine = open(daemon, needs, span, turn.clone()).await?;
    let mut stream = engine.sql(&sql, &[]).await?.execute_stream().await.map_err(engine::explain)?;
    let (mut batches, mut rows_left, mut bytes) =
        (vec![RecordBatch::new_empty(stream.schema())], config.daemon.query_rows, 0);
    while let Some(batch) = stream.next().await.transpose().map_err(engine::explain)? {
        let kept = engine::columns::compact(&batch.slice(0, batch.num_rows().min(rows_left)))?;
        (rows_left, bytes) = (rows_left - kept.num_rows(), bytes + kept.get_array_memory_size());
        let is_cut = kept.num_rows() < batch.num_rows() || bytes > MAX_RESULT_BYTES;
        batches.push(kept);
        if is_cut {
            return Ok((batches, true));
        }
    }
    Ok((batches, false))
}

/// Uses the tables of a view where they suffice, and otherwise reads the store as a command would.
async fn open(
    daemon: &Daemon,
    mut needs: Needs,
    span: Range<Micros>,
    turn: Arc<OwnedSemaphorePermit>,
) -> anyhow::Result<Engine> {
    let (settings, dataset) = (daemon.settings(), daemon.store.dataset());
    let limits = &settings.job.config.daemon;
    let rows: u64 = dataset.contents.files.iter().filter(|file| file.overlaps(&span)).map(|file| file.rows).sum();
    let check_size = || {
        let most = STORED_ROWS_PER_SECOND * limits.query_timeout.0.as_secs_f64().max(1.0);
        ensure!(
            rows as f64 <= most,
            "this range holds {} requests; narrow it with `from` and `to` (--since and --until)",
            crate::words::count(rows)
        );
        Ok(())
    };
    let mut view = daemon.views.at_hand(daemon, &span);
    if view.is_none() && needs.table("findings") {
        check_size()?;
        view = Some(daemon.views.covering(daemon, &span).await?);
    }
    // A client's totals cannot be cut to a range once they are added up.
    let is_enough = settings.job.plan.needs.covers(&needs) && (span == ALWAYS || !needs.table("client_totals"));
    let derived = match view.as_ref().filter(|_| is_enough) {
        Some(view) => {
            needs = settings.job.plan.needs.with_views_of(&needs);
            let tables = Tables {
                shown: Some(span.clone()).filter(|span| *span != ALWAYS),
                ..Tables::clone(&view.engine.tables)
            };
            Derived { tables, tally: Arc::unwrap_or_clone(view.engine.input.clone()) }
        }
        None => {
            check_size()?;
            let (mut job, room) = (settings.job.clone(), AtomicUsize::new(limits.query_memory.0 as usize));
            job.plan.needs = needs.clone();
            job.limit_to(span.clone());
            tokio::task::spawn_blocking(move || {
                let _turn = turn;
                job.derive_within(Inputs::of_dataset(dataset), &Carry::default(), &room)
            })
            .await??
        }
    };
    ensure!(
        derived.tally.failures.is_empty(),
        "cannot read {}. Delete the file, or choose a range that avoids it",
        derived.tally.failures.join("; ")
    );
    let context = local_context(Workload::AdHoc, limits.query_memory.0 as usize)?;
    let engine =
        Engine::new(context, Arc::new(derived.tables), &needs, Arc::new(derived.tally), settings.job.config.clone())
            .await?;
    engine.ready().await?;
    // Only now, since our own tables may use them.
    engine.context.state_ref().write().config_mut().options_mut().execution.enable_recursive_ctes = false;
    for name in UNBOUNDED_FUNCTIONS {
        engine.context.state_ref().write().deregister_udf(name)?;
        engine.context.deregister_udtf(name);
    }
    if let Some(view) = view.filter(|_| needs.table("findings")) {
        let within = view
            .judgement
            .findings
            .iter()
            .filter(|it| it.to.as_microsecond() >= span.start && it.from.as_microsecond() < span.end);
        engine.put("findings", findings_table(&within.cloned().collect::<Vec<_>>())?).await?;
    }
    Ok(engine)
}
