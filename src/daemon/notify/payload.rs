//! Alerts in Alertmanager's two shapes: what it accepts, and what it sends to webhooks.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::daemon::alerts::{Alert, AlertState};
use crate::model::time::{MILLISECOND, MINUTE, Micros};

/// How long Alertmanager keeps an alert that is not sent again. This is four resends, so that an alert outlives a few
/// lost ones and still ends if the daemon dies.
const LEASE: Micros = 4 * MINUTE;
const WORST_CLIENTS: usize = 10;
/// How Alertmanager writes "no end yet".
const NO_END: &str = "0001-01-01T00:00:00Z";

/// The body for `POST /api/v2/alerts`. Ends follow the wall clock, or a lagging log's alerts would arrive resolved.
pub fn alertmanager(alerts: &[Alert], dashboard_url: &str, wall: Micros) -> Value {
    let entry = |alert: &Alert| {
        let ends_at = if alert.state == AlertState::Resolved { wall } else { wall + LEASE };
        json!({
            "labels": labels(alert),
            "annotations": annotations(alert),
            "startsAt": rfc3339(started_at(alert).min(wall)),
            "endsAt": rfc3339(ends_at),
            "generatorURL": link(alert, dashboard_url),
        })
    };
    Value::Array(alerts.iter().map(entry).collect())
}

/// A group of one alert, so that a receiver can open and close an incident by `groupKey`.
pub fn webhook(alert: &Alert, dashboard_url: &str) -> Value {
    let labels = labels(alert);
    let annotations = annotations(alert);
    let pairs: Vec<String> = labels.iter().map(|(name, value)| format!("{name}={}", json!(value))).collect();
    let group_key = format!("{{}}:{{{}}}", pairs.join(", "));
    let fingerprint = format!("{:016x}", xxh3_64(group_key.as_bytes()));
    let ends_at = alert.resolved_at.map_or_else(|| NO_END.to_owned(), rfc3339);
    json!({
        "version": "4",
        "groupKey": group_key,
        "truncatedAlerts": 0,
        "status": alert.state,
        "receiver": "retryscope",
        "groupLabels": labels,
        "commonLabels": labels,
        "commonAnnotations": annotations,
        "externalURL": dashboard_url,
        "alerts": [{
            "status": alert.state,
            "labels": labels,
            "annotations": annotations,
            "startsAt": rfc3339(started_at(alert)),
            "endsAt": ends_at,
            "generatorURL": link(alert, dashboard_url),
            "fingerprint": fingerprint,
        }],
    })
}

/// Labels are an alert's identity, and all that Alertmanager can route on.
fn labels(alert: &Alert) -> BTreeMap<&str, String> {
    let mut labels = BTreeMap::from([("job", "retryscope".to_owned())]);
    labels.extend(alert.labels.iter().map(|(name, value)| (name.as_str(), value.clone())));
    labels.extend(without_empty([
        ("alertname", alert.rule.clone()),
        ("severity", alert.severity.name().to_owned()),
        ("host", alert.host.clone().unwrap_or_default()),
        ("subject", alert.subject.clone().unwrap_or_default()),
    ]));
    labels
}

fn annotations(alert: &Alert) -> BTreeMap<&'static str, String> {
    without_empty([
        ("severity", alert.severity.name().to_owned()),
        ("summary", alert.summary.clone()),
        ("action", alert.action.clone()),
        ("clients", worst_clients(alert)),
    ])
}

fn without_empty(pairs: [(&'static str, String); 4]) -> BTreeMap<&'static str, String> {
    pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

pub fn worst_clients(alert: &Alert) -> String {
    let (named, others) = alert.clients.split_at(alert.clients.len().min(WORST_CLIENTS));
    let named = named.join(", ");
    if others.is_empty() { named } else { format!("{named} and {} more", others.len()) }
}

pub fn link(alert: &Alert, dashboard_url: &str) -> String {
    format!("{}/#from={}", dashboard_url.trim_end_matches('/'), alert.began / MILLISECOND)
}

fn started_at(alert: &Alert) -> Micros {
    alert.fired_at.unwrap_or(alert.began)
}

fn rfc3339(time: Micros) -> String {
    Timestamp::from_microsecond(time).unwrap_or(Timestamp::UNIX_EPOCH).to_string()
}
