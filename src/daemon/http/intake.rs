//! Log lines and OTLP from senders. A 2xx means that the whole batch is on disk; anything else, that none of it is.

use std::io::{Cursor, Read};
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;

use super::{App, AppState, Failure};
use crate::daemon::intake::{Payload, Room};
use crate::daemon::wall_clock;
use crate::input::compression::decompress;
use crate::input::reader::Reader;
use crate::model::tally::Tally;
use crate::telemetry;
use crate::telemetry::{Kind, Signal};

/// Vector sends up to 10 MB at a time.
const MAX_BODY: usize = 64 << 20;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_SOURCES: usize = 1000;
const PROTOBUF: &str = "application/x-protobuf";

/// Takes room in the queue for each piece before it is kept, so that many senders at once cannot fill memory.
fn keep(app: &App, piece: &[u8], body: &mut Vec<u8>, room: &mut Room) -> Result<(), Failure> {
    if body.len() + piece.len() > MAX_BODY {
        return Err(Failure(StatusCode::PAYLOAD_TOO_LARGE, "a batch may hold at most 64 MiB, decompressed".into()));
    }
    room.add(app.daemon.intake.reserve(piece.len()).ok_or_else(full)?);
    body.extend_from_slice(piece);
    Ok(())
}

fn full() -> Failure {
    Failure::busy("the queue is full; nothing of this batch was stored")
}

/// Refuses an encoding that cannot be undone. gzip and zstd are known by their first bytes, whatever the header says.
fn is_deflated(request: &Request) -> Result<bool, Failure> {
    let headers = request.headers().get_all(header::CONTENT_ENCODING);
    let named: Vec<String> =
        headers.iter().map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase()).collect();
    let encodings = named.iter().flat_map(|list| list.split(',')).map(str::trim);
    let encodings: Vec<&str> = encodings.filter(|name| !matches!(*name, "" | "identity")).collect();
    match encodings[..] {
        ["deflate"] => Ok(true),
        _ if encodings.len() <= 2 && encodings.iter().all(|name| matches!(*name, "gzip" | "x-gzip" | "zstd")) => {
            Ok(false)
        }
        _ => {
            let message = "this Content-Encoding is not read; send gzip, zstd, deflate or none. Nothing was stored";
            Err(Failure(StatusCode::UNSUPPORTED_MEDIA_TYPE, message.into()))
        }
    }
}

async fn receive(app: &std::sync::Arc<App>, request: Request) -> Result<(Bytes, Room), Failure> {
    let is_deflated = is_deflated(&request)?;
    let mut stream = request.into_body().into_data_stream();
    let mut sent = Vec::new();
    let mut room = app.daemon.intake.reserve(0).ok_or_else(full)?;
    let deadline = tokio::time::Instant::now() + UPLOAD_TIMEOUT;
    let too_slow = |_| Failure(StatusCode::REQUEST_TIMEOUT, "the upload took over a minute".into());
    while let Some(piece) = tokio::time::timeout_at(deadline, stream.next()).await.map_err(too_slow)? {
        keep(app, &piece.map_err(Failure::bad_request)?, &mut sent, &mut room)?;
    }
    let app = app.clone();
    tokio::task::spawn_blocking(move || {
        let decompressed = decompress_body(&app, sent, is_deflated);
        // The compressed bytes hold their room in the queue until they have been freed.
        drop(room);
        decompressed
    })
    .await?
}

fn decompress_body(app: &App, sent: Vec<u8>, is_deflated: bool) -> Result<(Bytes, Room), Failure> {
    let sent = Cursor::new(sent);
    let sent: Reader = if is_deflated { Box::new(flate2::read::ZlibDecoder::new(sent)) } else { Box::new(sent) };
    let mut reader =
        decompress(sent).map_err(|error| Failure(StatusCode::UNSUPPORTED_MEDIA_TYPE, error.to_string()))?;
    let mut body = Vec::new();
    let mut piece = vec![0; 64 << 10];
    let mut room = app.daemon.intake.reserve(0).ok_or_else(full)?;
    let damaged = |error| Failure::bad_request(format!("cannot decompress the body: {error}"));
    loop {
        let length = reader.read(&mut piece).map_err(damaged)?;
        if length == 0 {
            return Ok((body.into(), room));
        }
        keep(app, &piece[..length], &mut body, &mut room)?;
    }
}

async fn store(app: &App, source: &str, kind: &'static str, payload: Payload, room: Room) -> Result<Tally, Failure> {
    let stored = app.daemon.intake.submit(source, kind, payload, room).await;
    stored.ok_or_else(|| Failure::busy("the store cannot be written; nothing of this batch was stored"))
}

#[derive(serde::Deserialize)]
pub struct SenderParameters {
    /// Tells this sender from others, so that its silence is noticed.
    source: Option<String>,
}

impl SenderParameters {
    fn name(&self, app: &App) -> Result<String, Failure> {
        let Some(source) = &self.source else { return Ok("http".to_owned()) };
        let is_plain = source.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if !is_plain || !(1..=64).contains(&source.len()) {
            return Err(Failure::bad_request("`source` must be 1 to 64 letters, digits, dots, - or _"));
        }
        let name = format!("http:{source}");
        let sources = &app.daemon.state.lock().sources.0;
        // Past the limit the lines are still stored, under the name that all senders share.
        Ok(if sources.len() < MOST_SOURCES || sources.contains_key(&name) { name } else { "http".to_owned() })
    }
}

pub async fn logs(
    State(app): AppState,
    Query(sender): Query<SenderParameters>,
    request: Request,
) -> Result<Response, Failure> {
    let source = sender.name(&app)?;
    let (body, room) = receive(&app, request).await?;
    let bytes = body.len();
    let Tally { lines, used, skipped, failures, .. } =
        if bytes > 0 { store(&app, &source, "http", Payload::Text(body), room).await? } else { Tally::default() };
    let failures = crate::model::failure::messages(&failures);
    let receipt =
        serde_json::json!({ "bytes": bytes, "lines": lines, "used": used, "skipped": skipped, "failures": failures });
    Ok(Json(receipt).into_response())
}

pub async fn otlp_metrics(app: AppState, request: Request) -> Result<Response, Failure> {
    otlp(app, Signal::Metrics, request).await
}

pub async fn otlp_traces(app: AppState, request: Request) -> Result<Response, Failure> {
    otlp(app, Signal::Traces, request).await
}

async fn otlp(State(app): AppState, signal: Signal, request: Request) -> Result<Response, Failure> {
    let is_protobuf = request
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(PROTOBUF.as_bytes()));
    let (body, room) = receive(&app, request).await?;
    let settings = app.daemon.settings();
    let parse = move || {
        let mappings = &settings.job.options.metrics;
        if is_protobuf {
            telemetry::parse_otlp_protobuf(signal, &body, "otlp", mappings)
        } else {
            Ok(telemetry::parse(Kind::Otlp, &body, "otlp", wall_clock(), mappings))
        }
    };
    let parsed = tokio::task::spawn_blocking(parse).await?.map_err(Failure::bad_request)?;
    if parsed.used + parsed.ignored == 0
        && let Some((_, cause)) = parsed.rejects.first()
    {
        return Err(Failure::bad_request(cause));
    }
    store(&app, "otlp", "otlp", Payload::Telemetry(parsed), room).await?;
    Ok(if is_protobuf {
        ([(header::CONTENT_TYPE, PROTOBUF)], "").into_response()
    } else {
        Json(serde_json::json!({})).into_response()
    })
}
