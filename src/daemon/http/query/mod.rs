//! Ad hoc SQL. Each query runs in a process of its own, at a low priority, so that none can stop or starve alerting.
//!
//! The daemon never parses the SQL. It sends the `worker` an order, and hears which columns that reads. It then sends
//! those from a view that has them, or else names the stored files for the worker to read, and relays the answer.

mod protocol;
mod worker;

use std::ops::Range;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use datafusion::prelude::{DataFrame, col};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

pub use worker::{QueryResult, work};

use super::views::Period;
use super::{AppState, Failure};
use crate::daemon::Daemon;
use crate::daemon::views::View;
use crate::model::failure;
use crate::model::time::{ALWAYS, Micros};
use crate::rollup::metrics;
use crate::rules::findings_table;
use crate::sql::{catalog, reports};
use crate::{sql, words};
use protocol::{AnswerFormat, MAX_RESULT_BYTES, OUT_OF_MEMORY, Order, Reads, Reply, Supply};

pub const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";
/// The hidden command that runs [`work`].
pub const WORKER_COMMAND: &str = "query-worker";
const AT_ONCE: usize = 2;
const MAX_SQL_BYTES: usize = 64 << 10;
/// CSV is for saving, so unless `query_rows` is set, only its size is limited.
const DEFAULT_ROWS: usize = 10_000;
/// A range with more stored requests than this for each second of the time limit is refused at once.
const STORED_ROWS_PER_SECOND: f64 = 2e6;

pub struct Queries {
    /// For the daemon's own SQL on a request's behalf, which must not hold up the evaluation either.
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
    format: AnswerFormat,
}

pub async fn run(State(app): AppState, Json(query): Json<Query>) -> Result<Response, Failure> {
    let span = Period { from: query.from, to: query.to }.span()?.unwrap_or(ALWAYS);
    let turn = app.queries.turns.clone().try_acquire_owned();
    let turn = turn.map_err(|_| Failure::busy("two queries are running already"))?;
    let timeout = app.daemon.settings().job.config.daemon.query_timeout.0.unsigned_abs();
    let format = query.format;
    let daemon = app.daemon.clone();
    let task = app.queries.runtime.spawn(async move {
        let _turn = turn;
        tokio::time::timeout(timeout, execute(&daemon, &query.sql, span, format)).await
    });
    let Ok(outcome) = task.await? else {
        let limit = words::duration(timeout.as_secs_f64());
        return Err(Failure::bad_request(format!("the query took over {limit}; narrow it with `from` and `to`")));
    };
    let (body, truncated) = outcome.map_err(|error| Failure::bad_request(format!("{error:#}")))?;
    let content_type = match format {
        AnswerFormat::Json => "application/json",
        AnswerFormat::Csv => "text/csv; charset=utf-8",
        AnswerFormat::Arrow => ARROW_STREAM,
    };
    Ok(([(header::CONTENT_TYPE, content_type)], [("x-truncated", truncated.to_string())], body).into_response())
}

/// The answer's body, and whether there were more rows.
async fn execute(
    daemon: &Arc<Daemon>,
    sql: &str,
    span: Range<Micros>,
    format: AnswerFormat,
) -> anyhow::Result<(Vec<u8>, bool)> {
    ensure!(sql.len() <= MAX_SQL_BYTES, "the SQL may be at most 64 KiB");
    let config = daemon.settings().job.config.clone();
    let default_rows = if format == AnswerFormat::Csv { usize::MAX } else { DEFAULT_ROWS };
    let order = Order {
        sql: reports::resolve(sql, &config)?,
        span: span.clone(),
        format,
        most_rows: config.daemon.query_rows.unwrap_or(default_rows),
        configuration: config.origin.clone(),
        client_key: config.client_key.clone(),
    };
    let mut worker = QueryProcess::start()?;
    worker.send_message(&order).await?;
    let Reply::Reads(reads) = worker.receive().await? else { bail!("the query's process answered out of turn") };
    supply(daemon, &mut worker, &reads, &span).await?;
    let Reply::Rows { bytes, truncated } = worker.receive().await? else {
        bail!("the query's process answered out of turn")
    };
    ensure!(bytes <= 2 * MAX_RESULT_BYTES, "the result is larger than 64 MiB; select less");
    let mut body = vec![0; bytes];
    worker.answers.read_exact(&mut body).await?;
    Ok((body, truncated))
}

/// Sends the tables of a view where they suffice, and otherwise has the worker read the store as a command would.
async fn supply(
    daemon: &Arc<Daemon>,
    worker: &mut QueryProcess,
    reads: &Reads,
    span: &Range<Micros>,
) -> anyhow::Result<()> {
    let mut contents = daemon.store.dataset().contents;
    let rows: u64 = contents.files.iter().filter(|file| file.overlaps(span)).map(|file| file.rows).sum();
    let check_size = || {
        let seconds = daemon.settings().job.config.daemon.query_timeout.0.as_secs_f64().max(1.0);
        let count = words::count(rows);
        ensure!(
            rows as f64 <= STORED_ROWS_PER_SECOND * seconds,
            "this range holds {count} requests; narrow it with `from` and `to` (--since and --until)"
        );
        Ok(())
    };
    let mut view = daemon.views.at_hand(daemon, span);
    if view.is_none() && reads.findings {
        check_size()?;
        view = Some(daemon.views.covering(daemon, span).await?);
    }
    let mut frames = Vec::new();
    let mut message = None;
    if let Some(view) = &view {
        let failures = &view.engine.input.failures;
        ensure!(failures.is_empty(), protocol::unreadable(&failure::messages(failures)));
        if let Some(tables) = tables_of(view, reads, span).await? {
            frames = tables;
            message = Some(Supply::Tables(Box::new(Arc::unwrap_or_clone(view.engine.input.clone()))));
        }
        if reads.findings {
            let findings = view.judgement.findings.iter();
            let within =
                findings.filter(|it| it.to.as_microsecond() >= span.start && it.from.as_microsecond() < span.end);
            frames.push(view.engine.context.read_batch(findings_table(&within.cloned().collect::<Vec<_>>())?)?);
        }
    }
    if message.is_none() {
        check_size()?;
        contents.positions = None;
        message = Some(Supply::Store { folder: daemon.store.place.locate(""), contents: Box::new(contents) });
    }
    worker.send_message(&message).await?;
    for frame in frames {
        worker.send_table(frame).await?;
    }
    Ok(())
}

/// The columns that the query reads, cut to `span`, if the view has them all.
async fn tables_of(view: &View, reads: &Reads, span: &Range<Micros>) -> anyhow::Result<Option<Vec<DataFrame>>> {
    let mut derived = reads.tables.clone();
    // Metrics are always kept whole.
    derived.remove(metrics::TABLE);
    if !view.settings.job.plan().projections.covers(&derived) {
        return Ok(None);
    }
    let mut frames = Vec::new();
    for (table, columns) in reads.tables.iter() {
        let mut frame = view.engine.context.table(table).await?;
        if *span != ALWAYS {
            // A client's totals have no time column, and cannot be cut to a range once they are added up.
            let Some(time) = catalog::time_column(frame.schema().as_arrow()) else { return Ok(None) };
            frame = frame.filter(sql::within(time, span))?;
        }
        frames.push(frame.select(columns.iter().map(col))?);
    }
    Ok(Some(frames))
}

/// A query's process, which is killed when this is dropped.
struct QueryProcess {
    process: Child,
    orders: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl QueryProcess {
    fn start() -> anyhow::Result<Self> {
        // On Linux this is still the running program after an upgrade has replaced its file.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let threads = (rayon::current_num_threads() / 2).max(2).to_string();
        let mut process = Command::new(program)
            .arg(WORKER_COMMAND)
            .envs([("RAYON_NUM_THREADS", &threads), ("TOKIO_WORKER_THREADS", &threads)])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("cannot start a process for the query")?;
        let orders = process.stdin.take().context("the query's process has no stdin")?;
        let answers = BufReader::new(process.stdout.take().context("the query's process has no stdout")?);
        Ok(Self { process, orders, answers })
    }

    async fn send(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        if self.orders.write_all(bytes).await.is_err() {
            // It has ended, and its last words or its exit say why.
            self.receive().await?;
            bail!("the query's process ended early");
        }
        Ok(())
    }

    async fn send_message(&mut self, message: &(impl Serialize + Sync)) -> anyhow::Result<()> {
        self.send(&protocol::line(message)?).await
    }

    async fn send_table(&mut self, frame: DataFrame) -> anyhow::Result<()> {
        let mut batches = frame.execute_stream().await?;
        let mut writer = StreamWriter::try_new(Vec::new(), &batches.schema())?;
        writer.write(&RecordBatch::new_empty(batches.schema()))?;
        while let Some(batch) = batches.next().await.transpose()? {
            writer.write(&crate::table::arrays::compact(&batch)?)?;
            self.send(&std::mem::take(writer.get_mut())).await?;
        }
        self.send(&writer.into_inner()?).await
    }

    async fn receive(&mut self) -> anyhow::Result<Reply> {
        let mut line = Vec::new();
        (&mut self.answers).take(MAX_RESULT_BYTES as u64).read_until(b'\n', &mut line).await?;
        match serde_json::from_slice(&line) {
            Ok(Reply::Failed(message)) => bail!(message),
            Ok(reply) => Ok(reply),
            Err(_) if self.process.wait().await?.code() == Some(OUT_OF_MEMORY) => bail!(sql::TOO_LITTLE_MEMORY),
            Err(_) => bail!(sql::guard::TOO_LARGE),
        }
    }
}
