//! Alerts as a Slack message. Text from logs is escaped and goes in plain-text blocks, where it cannot mention anyone.

use serde_json::{Value, json};

use super::payload::{link, worst_clients};
use crate::daemon::alerts::{Alert, AlertState};

/// With the limits below, a section stays under Slack's 3,000 characters and a message under 12,000.
pub const ALERTS_PER_MESSAGE: usize = 4;
const TITLE_LIMIT: usize = 200;
const SENTENCE_LIMIT: usize = 800;
const CLIENTS_LIMIT: usize = 400;
const LINK_LIMIT: usize = 400;

pub fn message(alerts: &[Alert], dashboard_url: &str) -> Value {
    let titles: Vec<String> = alerts.iter().map(title).collect();
    let blocks: Vec<Value> = alerts.iter().flat_map(|alert| blocks_of(alert, dashboard_url)).collect();
    json!({"text": titles.join("\n"), "blocks": blocks, "mrkdwn": false, "unfurl_links": false})
}

fn title(alert: &Alert) -> String {
    let state = if alert.state == AlertState::Resolved { "resolved" } else { alert.severity.name() };
    let parts = [Some(alert.rule.as_str()), alert.host.as_deref(), alert.subject.as_deref()];
    let name = parts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    escape(&format!("[{}] {name}", state.to_uppercase()), TITLE_LIMIT)
}

fn blocks_of(alert: &Alert, dashboard_url: &str) -> [Value; 2] {
    let mut lines = vec![title(alert), escape(&alert.summary, SENTENCE_LIMIT)];
    if !alert.action.is_empty() {
        lines.push(format!("Action: {}", escape(&alert.action, SENTENCE_LIMIT)));
    }
    if !alert.clients.is_empty() {
        lines.push(format!("Worst clients: {}", escape(&worst_clients(alert), CLIENTS_LIMIT)));
    }
    let link = format!("<{}|Open the dashboard>", escape(&link(alert, dashboard_url), LINK_LIMIT));
    [
        json!({"type": "section", "text": {"type": "plain_text", "text": lines.join("\n"), "emoji": false}}),
        json!({"type": "context", "elements": [{"type": "mrkdwn", "text": link, "verbatim": true}]}),
    ]
}

/// Keeps at most `limit` bytes, measured after escaping, and marks a cut with an ellipsis.
fn escape(text: &str, limit: usize) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        let before = escaped.len();
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            _ if character.is_control() => escaped.push(' '),
            _ => escaped.push(character),
        }
        if escaped.len() > limit {
            escaped.truncate(before);
            escaped.push('…');
            break;
        }
    }
    escaped
}
