//! The HTTP API and the embedded page.

mod access;
mod alerts;
mod connections;
mod intake;
mod metrics;
mod query;
mod views;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router, middleware};

pub use access::{Access, INGEST_TOKEN, TOKEN};
pub use alerts::AlertListing;
pub use connections::serve;
pub use query::{ARROW_STREAM, Queries, QueryResult, WORKER_COMMAND, work};

use super::Daemon;
use crate::render::html;

pub struct App {
    pub daemon: Arc<Daemon>,
    pub access: Access,
    pub queries: Queries,
}

type AppState = State<Arc<App>>;

pub fn router(app: App) -> Router {
    let app = Arc::new(app);
    let reading = Router::new()
        .route("/api/v1/report", get(views::report))
        .route("/api/v1/findings", get(views::findings))
        .route("/api/v1/timeline", get(views::timeline))
        .route("/api/v1/clients", get(views::clients))
        .route("/api/v1/client", get(views::client))
        .route("/api/v1/schema", get(views::schema))
        .route("/api/v1/health", get(|State(app): AppState| async move { Json(app.daemon.health()) }))
        .route("/api/v1/query", post(query::run))
        .route("/api/v1/alerts", get(alerts::list))
        .route("/api/v1/silences", post(alerts::silence))
        .route("/api/v1/silences/{id}", delete(alerts::unsilence))
        .route("/metrics", get(metrics::scrape))
        .route_layer(middleware::from_fn_with_state(app.clone(), access::to_read));
    let sending = Router::new()
        .route("/api/v1/logs", post(intake::logs))
        .route("/v1/metrics", post(intake::otlp_metrics))
        .route("/v1/traces", post(intake::otlp_traces))
        .route_layer(middleware::from_fn_with_state(app.clone(), access::to_send));
    Router::new()
        .route("/", get(|| async { Html(html::page("null")) }))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .merge(reading)
        .merge(sending)
        .layer(middleware::from_fn_with_state(app.clone(), access::check_origin))
        .layer(middleware::map_response(harden))
        .with_state(app)
}

async fn ready(State(app): AppState) -> Result<&'static str, Failure> {
    if app.daemon.is_ready() { Ok("ready\n") } else { Err(Failure::busy("not ready; see /api/v1/health")) }
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        // The page's own policy is in its head, where it also holds in a saved report.
        (header::CONTENT_SECURITY_POLICY, "frame-ancestors 'none'; base-uri 'none'; object-src 'none'"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// An error response: its status, and the message for its JSON body.
pub struct Failure(StatusCode, String);

impl Failure {
    fn bad_request(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }

    /// The refusal that retryscope asks of other services: 503, a wait and the code `backpressure`.
    fn busy(message: &str) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, message.to_owned())
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        if status != StatusCode::SERVICE_UNAVAILABLE {
            return (status, Json(serde_json::json!({ "error": error }))).into_response();
        }
        // Different waits keep the senders from returning as a herd.
        let wait = [(header::RETRY_AFTER, rand::random_range(2..=5).to_string())];
        (status, wait, Json(serde_json::json!({ "error": error, "code": "backpressure" }))).into_response()
    }
}
