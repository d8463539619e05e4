//! Log lines and OTLP from senders. A 2xx means that the whole batch is on disk; anything else, that none of it is.

use std::io::{Cursor, Read};
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;

use super::{App, Failure, Shared};
use crate::daemon::intake::{Payload, Room};
use crate::daemon::wall_clock;
use crate::ingest::source::decompress;
use crate::ingest::tally::Tally;
use crate::ingest::telemetry::{self, Kind, Signal};

/// Vector sends up to 10 MB at a time.
const MAX_BODY: usize = 64 << 20;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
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

async fn receive(app: &std::sync::Arc<App>, request: Request) -> Result<(Bytes, Room), Failure> {
    let (mut stream, mut sent, mut room) =
        (request.into_body().into_data_stream(), Vec::new(), app.daemon.intake.reserve(0).ok_or_else(full)?);
    let deadline = tokio::time::Instant::now() + UPLOAD_TIMEOUT;
    let too_slow = |_| Failure(StatusCode::REQUEST_TIMEOUT, "the upload took over a minute".into());
    while let Some(piece) = tokio::time::timeout_at(deadline, stream.next()).await.map_err(too_slow)? {
        keep(app, &piece.map_err(Failure::bad_request)?, &mut sent, &mut room)?;
    }
    let app = app.clone();
    tokio::task::spawn_blocking(move || {
        let (mut reader, mut body, mut piece) =
            (decompress(Box::new(Cursor::new(sent)))?, Vec::new(), vec![0; 64 << 10]);
        let mut room_for_body = app.daemon.intake.reserve(0).ok_or_else(full)?;
        while let length @ 1.. = reader
            .read(&mut piece)
            .map_err(|error| Failure::bad_request(format!("cannot decompress the body: {error}")))?
        {
            keep(&app, &piece[..length], &mut body, &mut room_for_body)?;
        }
        drop(room);
        Ok((body.into(), room_for_body))
    })
    .await?
}

async fn store(app: &App, source: &'static str, payload: Payload, room: Room) -> Result<Tally, Failure> {
    let stored = app.daemon.intake.submit(source, source, payload, room).await;
    stored.ok_or_else(|| Failure::busy("the store cannot be written; nothing of this batch was stored"))
}

pub async fn logs(State(app): Shared, request: Request) -> Result<Response, Failure> {
    let (body, room) = receive(&app, request).await?;
    let bytes = body.len();
    let Tally { lines, used, skipped, failures, .. } =
        if bytes > 0 { store(&app, "http", Payload::Text(body), room).await? } else { Tally::default() };
    let receipt =
        serde_json::json!({ "bytes": bytes, "lines": lines, "used": used, "skipped": skipped, "failures": failures });
    Ok(Json(receipt).into_response())
}

pub async fn otlp_metrics(app: Shared, request: Request) -> Result<Response, Failure> {
    otlp(app, Signal::Metrics, request).await
}

pub async fn otlp_traces(app: Shared, request: Request) -> Result<Response, Failure> {
    otlp(app, Signal::Traces, request).await
}

async fn otlp(State(app): Shared, signal: Signal, request: Request) -> Result<Response, Failure> {
    let is_protobuf = request
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(PROTOBUF.as_bytes()));
    let ((body, room), settings) = (receive(&app, request).await?, app.daemon.settings());
    let parse = move || match is_protobuf {
        true => telemetry::parse_otlp_protobuf(signal, &body, "otlp", &settings.job.options.metrics),
        false => Ok(telemetry::parse(Kind::Otlp, &body, "otlp", wall_clock(), &settings.job.options.metrics)),
    };
    let parsed = tokio::task::spawn_blocking(parse).await?.map_err(Failure::bad_request)?;
    if let Some((_, cause)) = parsed.rejects.first().filter(|_| parsed.used + parsed.ignored == 0) {
        return Err(Failure::bad_request(cause));
    }
    store(&app, "otlp", Payload::Telemetry(parsed), room).await?;
    Ok(if is_protobuf {
        ([(header::CONTENT_TYPE, PROTOBUF)], "").into_response()
    } else {
        Json(serde_json::json!({})).into_response()
    })
}
