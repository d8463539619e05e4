//! Tests of spans, from OTLP to client events.

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use prost::Message;
use serde_json::{Value, json};

use super::{START, at, attribute, nanos, read, resource};
use crate::telemetry::{Kind, Signal, parse_otlp_protobuf};

/// A second-long span whose start is also its id. All share one parent.
pub fn span(second: i64, path: &str, resends: u16, status: u16) -> Value {
    json!({
        "traceId": "000000000000000000000000000000c1",
        "parentSpanId": "00000000000000aa",
        "spanId": format!("{second:016x}"),
        "kind": 3,
        "startTimeUnixNano": nanos(second),
        "endTimeUnixNano": nanos(second + 1),
        "attributes": [
            attribute("http.request.method", "GET"),
            attribute("url.full", &format!("https://me:hunter2@stock.test{path}?sig=hunter2")),
            {"key": "http.request.resend_count", "value": {"intValue": resends.to_string()}},
            {"key": "http.response.status_code", "value": {"intValue": status}},
        ],
    })
}

pub fn batch(spans: &[Value]) -> String {
    json!({"resourceSpans": [{"resource": resource(), "scopeSpans": [{"spans": spans}]}]}).to_string()
}

fn events(spans: &[Value]) -> Vec<Value> {
    let text = String::from_utf8(read(Kind::Otlp, &batch(spans)).events).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// For each event, the index of its operation's first event, and its attempt.
fn shape(events: &[Value]) -> Vec<(usize, u64)> {
    let first = |event: &Value| events.iter().position(|other| other["operation_id"] == event["operation_id"]).unwrap();
    events.iter().map(|event| (first(event), event["attempt"].as_u64().unwrap())).collect()
}

#[test]
fn a_span_becomes_an_event_with_no_secret() {
    let mut refused = span(1, "/items/7", 0, 429);
    let wait = json!({"arrayValue": {"values": [{"stringValue": "3"}]}});
    let attributes = refused["attributes"].as_array_mut().unwrap();
    attributes.push(json!({"key": "http.response.header.retry-after", "value": wait}));
    attributes.push(attribute("error.type", "429"));
    let event = events(&[refused]).remove(0);
    assert!(!event.to_string().contains("hunter2"));
    assert_eq!(event["time"].as_f64(), Some((START + 2) as f64));
    let wanted = json!({
        "duration_ms": 1000.0, "client_id": "cart", "deployment": "2.1", "operation": "GET /items/7",
        "host": "stock.test", "attempt": 1, "status": 429, "error_code": null, "retry_after": 3,
    });
    for (key, value) in wanted.as_object().unwrap() {
        assert_eq!(&event[key.as_str()], value, "{key}");
    }
}

#[test]
fn equal_calls_in_one_trace_stay_apart() {
    let spans = [
        span(5, "/a", 0, 200),
        span(2, "/a", 1, 200),
        span(1, "/a", 0, 503),
        span(3, "/a", 0, 503),
        span(4, "/a", 1, 0),
    ];
    assert_eq!(shape(&events(&spans)), [(0, 1), (0, 2), (2, 1), (2, 2), (4, 1)]);
}

#[test]
fn an_operation_holds_across_batches() {
    let apart = [span(1, "/a", 0, 503), span(2, "/a", 1, 503), span(3, "/a", 2, 200), span(4, "/a", 0, 200)]
        .map(|span| events(&[span]).remove(0));
    assert_eq!(shape(&apart), [(0, 1), (0, 2), (0, 3), (3, 1)]);
}

#[test]
fn redirects_and_a_first_challenge_are_no_retries() {
    let spans = [span(1, "/old", 0, 302), span(2, "/new", 1, 401), span(3, "/new", 2, 401), span(4, "/new", 3, 200)];
    assert_eq!(shape(&events(&spans)), [(0, 1), (1, 1), (2, 1), (2, 2)]);
}

#[test]
fn root_spans_are_linked_across_traces() {
    let mut spans = [span(1, "/a", 0, 503), span(2, "/a", 1, 200)];
    for (index, span) in spans.iter_mut().enumerate() {
        span["parentSpanId"] = json!("");
        span["traceId"] = json!(format!("{:032x}", index + 1));
    }
    assert_eq!(shape(&events(&spans)), [(0, 1), (0, 2)]);
}

#[test]
fn copies_and_server_spans_are_ignored() {
    let mut served = span(2, "/a", 0, 200);
    served["kind"] = json!("SPAN_KIND_SERVER");
    let parsed = read(Kind::Otlp, &batch(&[span(1, "/a", 0, 200), span(1, "/a", 0, 200), served]));
    assert_eq!((parsed.lines, parsed.used, parsed.ignored), (3, 1, 2));
}

#[test]
fn protobuf_spans_are_read() {
    let method = AnyValue { value: Some(any_value::Value::StringValue("PUT".into())) };
    let spans = vec![Span {
        trace_id: vec![0xab; 16],
        kind: 3,
        end_time_unix_nano: at(1) as u64 * 1_000,
        attributes: vec![KeyValue { key: "http.method".into(), value: Some(method), ..Default::default() }],
        ..Default::default()
    }];
    let scope_spans = vec![ScopeSpans { spans, ..Default::default() }];
    let bytes =
        TracesData { resource_spans: vec![ResourceSpans { scope_spans, ..Default::default() }] }.encode_to_vec();
    let parsed = parse_otlp_protobuf(Signal::Traces, &bytes, "test", &[]).unwrap();
    let event: Value = serde_json::from_slice(&parsed.events).unwrap();
    assert_eq!((event["operation"].as_str(), event["status"].as_u64()), (Some("PUT /"), Some(0)));
    assert_eq!(event["trace_id"], json!("ab".repeat(16)));
}
