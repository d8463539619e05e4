//! The API that lists alerts, and adds and removes silences.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ts_rs::TS;

use super::{AppState, Failure};
use crate::config::Span;
use crate::daemon::alerts::{Alert, Silence, SilenceMatcher};
use crate::daemon::conditions::OWN_ALERTS;
use crate::daemon::wall_clock;

const MAX_SILENCES: usize = 1000;
const MAX_COMMENT_CHARACTERS: usize = 1000;

/// Times are in epoch microseconds.
#[derive(Serialize, TS)]
#[ts(rename = "Alerts")]
pub struct AlertListing {
    alerts: Vec<Alert>,
    silences: Vec<Silence>,
}

pub async fn list(State(app): AppState) -> Json<AlertListing> {
    let state = app.daemon.state.lock();
    Json(AlertListing { alerts: state.alerts.list(), silences: state.alerts.silences(wall_clock()) })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewSilence {
    rule: Option<String>,
    host: Option<String>,
    subject: Option<String>,
    duration: Span,
    #[serde(default)]
    comment: String,
}

pub async fn silence(State(app): AppState, Json(new): Json<NewSilence>) -> Result<Json<Value>, Failure> {
    let settings = app.daemon.settings();
    let known = || settings.rules.alerting(&settings.job.config).chain(OWN_ALERTS);
    if let Some(rule) = new.rule.as_deref().filter(|rule| known().all(|known| known != *rule)) {
        let hint = crate::suggest::hint(rule, known());
        return Err(Failure::bad_request(format!("no alert is named `{rule}`.{hint}")));
    }
    let id = {
        let mut state = app.daemon.state.lock();
        let now = wall_clock();
        if state.alerts.silences(now).len() >= MAX_SILENCES {
            return Err(Failure::bad_request("there are 1,000 silences already"));
        }
        state.alerts.silence(
            SilenceMatcher { rule: new.rule, host: new.host, subject: new.subject },
            now + new.duration.micros(),
            new.comment.chars().take(MAX_COMMENT_CHARACTERS).collect(),
        )
    };
    if let Err(error) = app.daemon.save_state_in_background().await {
        // Whoever is told that a silence failed still counts on being paged.
        app.daemon.state.lock().alerts.unsilence(id);
        return Err(error.into());
    }
    Ok(Json(json!({ "id": id })))
}

pub async fn unsilence(State(app): AppState, Path(id): Path<u64>) -> Result<Json<Value>, Failure> {
    if !app.daemon.state.lock().alerts.unsilence(id) {
        return Err(Failure(StatusCode::NOT_FOUND, format!("there is no silence {id}")));
    }
    app.daemon.save_state_in_background().await?;
    Ok(Json(json!({})))
}
