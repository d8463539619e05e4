//! The report and its parts, for a range of time.

use std::ops::Range;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;

use super::{App, AppState, Failure};
use crate::analysis::explain;
use crate::analysis::report::{ClientRow, Report, Timeline};
use crate::daemon::health::Sight;
use crate::daemon::views::View;
use crate::model::finding::Finding;
use crate::model::time::{ALWAYS, MILLISECOND, Micros};
use crate::render::client::ClientDocument;
use crate::render::html;
use crate::render::html::Schema;

/// Epoch milliseconds.
#[derive(Clone, Copy, Deserialize)]
pub struct Period {
    pub from: Option<i64>,
    pub to: Option<i64>,
}

impl Period {
    /// `None` when neither end is given.
    pub fn span(self) -> Result<Option<Range<Micros>>, Failure> {
        let micros = |milliseconds: i64| milliseconds.saturating_mul(MILLISECOND).clamp(0, ALWAYS.end);
        let span = self.from.map_or(ALWAYS.start, micros)..self.to.map_or(ALWAYS.end, micros);
        if span.is_empty() {
            return Err(Failure::bad_request("`from` must be before `to`; both are epoch milliseconds"));
        }
        let has_an_end = self.from.is_some() || self.to.is_some();
        Ok(has_an_end.then_some(span))
    }
}

async fn view(app: &App, period: Period) -> Result<(Arc<View>, Range<Micros>), Failure> {
    let is_loading = match app.daemon.views.recent() {
        Some(view) => view.engine.input.used == 0 && app.daemon.sight() == Sight::Loading,
        None => true,
    };
    if is_loading {
        return Err(Failure::busy("the log is still being read"));
    }
    let span = period.span()?.unwrap_or_else(|| app.daemon.default_span());
    let daemon = app.daemon.clone();
    let wanted = span.clone();
    // A browser that gives up must not throw away a view that is half made.
    let view = app.queries.runtime.spawn(async move { daemon.views.covering(&daemon, &wanted).await }).await??;
    Ok((view, span))
}

async fn build(app: &App, period: Period) -> Result<Report, Failure> {
    let (view, span) = view(app, period).await?;
    let engine = app.daemon.with_lines_of(&view.engine, &span);
    let report = async move { crate::analysis::build(&engine, view.judgement.clone(), span).await };
    Ok(app.queries.runtime.spawn(report).await??)
}

pub async fn report(State(app): AppState, Query(period): Query<Period>) -> Result<Json<Report>, Failure> {
    let mut report = build(&app, period).await?;
    html::trim_findings(&mut report);
    Ok(Json(report))
}

pub async fn findings(State(app): AppState, Query(period): Query<Period>) -> Result<Json<Vec<Finding>>, Failure> {
    Ok(Json(build(&app, period).await?.findings))
}

pub async fn timeline(State(app): AppState, Query(period): Query<Period>) -> Result<Json<Timeline>, Failure> {
    Ok(Json(build(&app, period).await?.timeline))
}

pub async fn clients(State(app): AppState, Query(period): Query<Period>) -> Result<Json<Vec<ClientRow>>, Failure> {
    Ok(Json(build(&app, period).await?.clients))
}

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

pub async fn client(
    State(app): AppState,
    Query(Named { name }): Query<Named>,
    Query(period): Query<Period>,
) -> Result<Json<ClientDocument>, Failure> {
    let (view, span) = view(&app, period).await?;
    let explained = app
        .queries
        .runtime
        .spawn(async move { explain::explain(&view.engine, &view.judgement.findings, &name, &span).await });
    explained
        .await??
        .map(ClientDocument::new)
        .transpose()?
        .map(Json)
        .ok_or_else(|| Failure(StatusCode::NOT_FOUND, "this client sent nothing in this range".into()))
}

pub async fn schema(State(app): AppState) -> Result<Json<Schema>, Failure> {
    let settings = app.daemon.settings();
    Ok(Json(Schema::new(&settings.rules, &settings.job.config)?))
}
