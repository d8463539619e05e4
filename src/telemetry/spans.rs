//! Turns HTTP client spans into client events.
//!
//! A span says how many times its request has been resent, but not which operation it belongs to. So the spans are
//! taken in order of their start, and each resend joins an unfinished operation of the same process with the same
//! request. A request that follows a redirect or an authentication challenge starts an operation of its own.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::labels;
use super::labels::{Labels, first};
use crate::model::time::{MILLISECOND, Micros, SECOND};

/// How many of the latest unfinished operations a resend is compared with. It keeps a storm on one URL linear.
const CALLS_SEARCHED: usize = 256;

/// The identifiers of a span. Each is empty when the span has none.
pub struct SpanIds {
    pub trace: String,
    pub span: String,
    pub parent: String,
}

pub struct ClientSpan {
    ids: SpanIds,
    started_at: Micros,
    ended_at: Micros,
    service: String,
    deployment: Option<String>,
    operation: String,
    host: Option<String>,
    /// Hash of where a resend must come from: the process and, unless the span is a root, the trace.
    scope: u64,
    /// Hash of the method, the host and the whole URL.
    request: u64,
    resends: u16,
    status: u16,
    error_code: Option<String>,
    retry_after: Option<String>,
}

pub fn method(attributes: &Labels) -> Option<&str> {
    first(attributes, &["http_request_method", "http_method"])
}

impl ClientSpan {
    pub fn new(ids: SpanIds, started_at: Micros, ended_at: Micros, resource: &Labels, attributes: &Labels) -> Self {
        let number = |names: &[&str]| first(attributes, names).and_then(|text| text.parse::<u16>().ok()).unwrap_or(0);
        let method = method(attributes).unwrap_or_default();
        let url =
            first(attributes, &["url_full", "http_url", "http_target", "url_path", "url_template"]).unwrap_or("/");
        let (authority, path) = split_url(url);
        let server = first(attributes, &["server_address", "net_peer_name"]);
        let host = server.map(labels::without_url_secrets).or(authority);
        let service = first(resource, &["service_name"]).unwrap_or("unknown");
        // A root span's resend starts a trace of its own.
        let trace = if ids.parent.is_empty() { "" } else { ids.trace.as_str() };
        let scope = hash(&[service, labels::instance(resource).unwrap_or_default(), trace]);
        // `error.type` repeats the status when it has nothing better to say.
        let error_code = first(attributes, &["error_type"]).filter(|code| code.parse::<u16>().is_err());
        Self {
            ids,
            started_at,
            ended_at,
            service: service.to_owned(),
            deployment: labels::deployment(resource).map(str::to_owned),
            operation: format!("{method} {path}"),
            scope,
            request: hash(&[method, host.as_deref().unwrap_or_default(), url]),
            host,
            resends: number(&["http_request_resend_count", "http_resend_count", "http_retry_count"]),
            status: number(&["http_response_status_code", "http_status_code"]),
            error_code: error_code.map(labels::redact_value),
            retry_after: first(attributes, &["http_response_header_retry_after"]).map(str::to_owned),
        }
    }

    fn is_redirect(&self) -> bool {
        matches!(self.status, 301..=303 | 307 | 308)
    }

    fn failed(&self) -> bool {
        self.status == 0 || self.status >= 400 || self.error_code.is_some()
    }

    fn event(&self, operation: &SpanOperation<'_>) -> Value {
        let mut event = json!({
            "time": self.ended_at as f64 / SECOND as f64,
            "duration_ms": (self.ended_at - self.started_at) as f64 / MILLISECOND as f64,
            "service": self.service,
            "deployment": self.deployment,
            "client_id": self.service,
            "operation": self.operation,
            "host": self.host,
            "operation_id": format!("{:016x}", operation.id),
            "attempt": (self.resends - operation.first_resend).saturating_add(1),
            "status": self.status,
            "error_code": self.error_code,
            "trace_id": self.ids.trace,
        });
        // A null would claim that the header was looked for and not sent.
        if let Some(wait) = &self.retry_after {
            event["retry_after"] = match wait.parse::<u32>() {
                Ok(seconds) => json!(seconds),
                Err(_) => json!(wait),
            };
        }
        event
    }
}

/// The host and the path, without userinfo, parameters or fragment.
fn split_url(url: &str) -> (Option<String>, String) {
    let url = labels::without_userinfo(url);
    let url = url.split(['?', '#', ';']).next().unwrap_or_default();
    match url.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
        Some((_, rest)) => {
            let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
            (Some(host.to_owned()), format!("/{path}"))
        }
        None => (None, url.to_owned()),
    }
}

fn hash(parts: &[&str]) -> u64 {
    xxh3_64(parts.join("\0").as_bytes())
}

/// An operation, as far as its latest span.
struct SpanOperation<'a> {
    id: u64,
    latest: &'a ClientSpan,
    /// The resend count of its first attempt, which is above 0 after a redirect or a challenge.
    first_resend: u16,
    /// It began as the answer to a 401 or 407, so resending after another is a retry.
    challenged: bool,
}

#[derive(Default)]
struct SpanOperations<'a> {
    /// Those that may yet be resent, by scope and request. After a redirect the next request may be any.
    open: HashMap<(u64, Option<u64>), Vec<SpanOperation<'a>>>,
    /// How many failing operations each parent has made with each request.
    failing: HashMap<u64, u64>,
}

impl<'a> SpanOperations<'a> {
    /// The operation that `span` continues or starts.
    fn place(&mut self, span: &'a ClientSpan) -> SpanOperation<'a> {
        let earlier = self.take_earlier(span, Some(span.request)).or_else(|| self.take_earlier(span, None));
        let Some(earlier) = earlier else {
            return SpanOperation { id: self.new_id(span), latest: span, first_resend: 0, challenged: false };
        };
        let challenged = matches!(earlier.latest.status, 401 | 407) && !earlier.challenged;
        if challenged || earlier.latest.is_redirect() {
            // The server asked for this request, so it is new work.
            SpanOperation { id: self.new_id(span), latest: span, first_resend: span.resends, challenged }
        } else {
            SpanOperation { latest: span, ..earlier }
        }
    }

    /// Removes the open operation that `span` most likely resends: one with the same parent, then one that had ended.
    fn take_earlier(&mut self, span: &ClientSpan, request: Option<u64>) -> Option<SpanOperation<'a>> {
        if span.resends == 0 {
            return None;
        }
        let operations = self.open.get_mut(&(span.scope, request))?;
        let recent = operations
            .iter()
            .map(|operation| operation.latest)
            .enumerate()
            .skip(operations.len().saturating_sub(CALLS_SEARCHED));
        let (index, _) = recent.filter(|(_, latest)| latest.resends < span.resends).max_by_key(|(_, latest)| {
            let same_parent = latest.ids.trace == span.ids.trace && latest.ids.parent == span.ids.parent;
            (same_parent, latest.ended_at <= span.started_at, latest.resends)
        })?;
        Some(operations.remove(index))
    }

    /// Where an operation may have several spans, its id comes from what they share, so that it holds across batches.
    fn new_id(&mut self, span: &ClientSpan) -> u64 {
        let SpanIds { trace, parent, span: own } = &span.ids;
        if parent.is_empty() || (span.resends == 0 && !span.failed()) {
            return hash(&[trace.as_str(), own.as_str(), span.started_at.to_string().as_str()]) ^ span.request;
        }
        let shared = hash(&[trace.as_str(), parent.as_str()]) ^ span.request;
        let count = self.failing.entry(shared).or_default();
        *count += 1;
        shared.wrapping_add(*count)
    }

    fn keep_if_open(&mut self, operation: SpanOperation<'a>) {
        let span = operation.latest;
        if span.failed() || span.is_redirect() {
            let request = (!span.is_redirect()).then_some(span.request);
            self.open.entry((span.scope, request)).or_default().push(operation);
        }
    }
}

/// Appends a line for each span, but only one for a span that was exported twice. Returns the number of lines.
pub fn write_events(mut spans: Vec<ClientSpan>, events: &mut Vec<u8>) -> usize {
    let mut seen = HashSet::new();
    spans.retain(|span| {
        if span.ids.span.is_empty() {
            return true;
        }
        let id = hash(&[span.ids.trace.as_str(), span.ids.span.as_str()]);
        seen.insert((id, span.started_at))
    });
    spans.sort_by_key(|span| (span.started_at, span.resends));
    let mut operations = SpanOperations::default();
    for span in &spans {
        let operation = operations.place(span);
        events.extend_from_slice(span.event(&operation).to_string().as_bytes());
        events.push(b'\n');
        operations.keep_if_open(operation);
    }
    spans.len()
}
