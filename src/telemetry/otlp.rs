//! OTLP batches. The JSON is walked by hand, since real senders stray from what the generated types accept.

use opentelemetry_proto::tonic::metrics::v1::MetricsData;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;
use serde::Serialize;
use serde_json::Value;

use super::collector::{DataPoint, TelemetryCollector};
use super::json::{items, number};
use super::labels::{Labels, normalise};
use super::spans::{ClientSpan, SpanIds};
use super::{Signal, spans};
use crate::model::time::Micros;

/// Resource attributes that identify nothing. A command line may also hold a secret.
const BULKY_ATTRIBUTES: &[&str] = &["process_command", "process_executable", "process_runtime", "telemetry_", "os_"];

/// Turns protobuf into its JSON form, so that one reader serves both.
pub fn decode(signal: Signal, bytes: &[u8]) -> Result<Value, String> {
    fn to_json<Batch: Message + Default + Serialize>(bytes: &[u8]) -> Result<Value, String> {
        let batch = Batch::decode(bytes).map_err(|error| error.to_string())?;
        serde_json::to_value(batch).map_err(|error| error.to_string())
    }
    // These have the same encoding as the export requests.
    match signal {
        Signal::Metrics => to_json::<MetricsData>(bytes),
        Signal::Traces => to_json::<TracesData>(bytes),
    }
}

pub fn read_batch(batch: &Value, collector: &mut TelemetryCollector<'_>) {
    let metrics = field(batch, "resourceMetrics");
    let spans = field(batch, "resourceSpans");
    if !metrics.is_array() && !spans.is_array() {
        if field(batch, "resourceLogs").is_array() || batch.as_object().is_some_and(|keys| keys.is_empty()) {
            collector.ignore(1);
        } else {
            collector.reject("not an OTLP batch");
        }
    }
    for group in items(metrics) {
        let mut shared = attributes(&group["resource"]);
        shared.retain(|name, _| !BULKY_ATTRIBUTES.iter().any(|prefix| name.starts_with(prefix)));
        for scope in items(field(group, "scopeMetrics")) {
            // Two libraries in one process may keep counters with equal names and attributes.
            let mut shared = shared.clone();
            if let Some(name) = scope["scope"]["name"].as_str().filter(|name| !name.is_empty()) {
                shared.insert("otel_scope_name".to_owned(), name.to_owned());
            }
            for metric in items(&scope["metrics"]) {
                read_metric(metric, &shared, collector);
            }
        }
    }
    for group in items(spans) {
        let resource = attributes(&group["resource"]);
        for span in items(field(group, "scopeSpans")).iter().flat_map(|scope| items(&scope["spans"])) {
            read_span(span, &resource, collector);
        }
    }
}

fn read_metric(metric: &Value, shared: &Labels, collector: &mut TelemetryCollector<'_>) {
    let shapes = ["sum", "histogram", "exponentialHistogram", "summary", "gauge"];
    let Some(shape) = shapes.into_iter().find(|shape| field(metric, shape).is_object()) else {
        return collector.ignore(1);
    };
    let data = field(metric, shape);
    let points = items(field(data, "dataPoints"));
    let name = metric["name"].as_str().unwrap_or_default();
    let candidates: Vec<(String, &[&str])> = match shape {
        "sum" if field(data, "isMonotonic").as_bool() != Some(false) => {
            vec![(name.to_owned(), &["asInt", "asDouble"][..])]
        }
        "sum" | "gauge" => Vec::new(),
        _ => vec![(format!("{name}.count"), &["count"][..]), (format!("{name}.sum"), &["sum"][..])],
    };
    let Some((name, value_keys)) = candidates.into_iter().find(|(name, _)| collector.wants(name)) else {
        return collector.ignore(points.len());
    };
    let cumulative = !is_enum(field(data, "aggregationTemporality"), 1, "AGGREGATION_TEMPORALITY_DELTA");

    for point in points {
        let stated = value_keys.iter().find_map(|key| lookup(point, key));
        // The lowest flag marks a series that has gone, and protobuf's NaN arrives here as null.
        if integer(&point["flags"]).is_some_and(|flags| flags & 1 == 1) || stated.is_some_and(Value::is_null) {
            collector.ignore(1);
            continue;
        }
        // Protobuf's JSON form leaves out a field that is zero.
        let Some(value) = stated.map_or(Some(0.0), number) else {
            collector.reject("value is not a number");
            continue;
        };
        let mut labels = shared.clone();
        labels.extend(attributes(point));
        let at = time(point, "timeUnixNano");
        // A delta always gets a start, which is what lets a resent copy be noticed.
        let started_at = time(point, "startTimeUnixNano").or(at.filter(|_| !cumulative));
        collector.point(DataPoint { name: &name, labels, value, at, cumulative, started_at });
    }
}

fn read_span(span: &Value, resource: &Labels, collector: &mut TelemetryCollector<'_>) {
    if !is_enum(&span["kind"], 3, "SPAN_KIND_CLIENT") {
        return collector.ignore(1);
    }
    let attributes = attributes(span);
    if spans::method(&attributes).is_none() {
        return collector.ignore(1);
    }
    let Some(ended_at) = time(span, "endTimeUnixNano") else {
        return collector.reject("no time");
    };
    let started_at = time(span, "startTimeUnixNano").map_or(ended_at, |start| start.min(ended_at));
    let id = |key: &str| {
        let text = field(span, key).as_str().filter(|id| id.bytes().any(|digit| digit != b'0'));
        text.unwrap_or_default().to_ascii_lowercase()
    };
    let ids = SpanIds { trace: id("traceId"), span: id("spanId"), parent: id("parentSpanId") };
    collector.span(ClientSpan::new(ids, started_at, ended_at, resource, &attributes));
}

/// Finds a lowerCamelCase key, or its snake_case form, which protobuf's own JSON printers may write.
fn lookup<'v>(object: &'v Value, key: &str) -> Option<&'v Value> {
    let spelled_alike =
        |other: &str| other.bytes().filter(|&byte| byte != b'_').eq(key.bytes().map(|byte| byte.to_ascii_lowercase()));
    let keys = object.as_object()?;
    keys.get(key).or_else(|| keys.iter().find(|(other, _)| spelled_alike(other.as_str())).map(|(_, value)| value))
}

fn field<'v>(object: &'v Value, key: &str) -> &'v Value {
    static ABSENT: Value = Value::Null;
    lookup(object, key).unwrap_or(&ABSENT)
}

fn is_enum(value: &Value, code: u64, name: &str) -> bool {
    integer(value) == Some(code) || value.as_str() == Some(name)
}

fn integer(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).or_else(|| value.as_f64().map(|float| float as u64))
}

fn time(object: &Value, key: &str) -> Option<Micros> {
    integer(field(object, key)).filter(|&nanos| nanos > 0).map(|nanos| (nanos / 1_000) as Micros)
}

fn attributes(owner: &Value) -> Labels {
    let pairs = items(&owner["attributes"]).iter();
    pairs.filter_map(|pair| Some((normalise(pair["key"].as_str()?), text(&pair["value"])?))).collect()
}

/// An attribute's value; of an array, such as a captured header, the first item.
fn text(value: &Value) -> Option<String> {
    let scalar = ["stringValue", "intValue", "doubleValue", "boolValue"].into_iter().find_map(|key| lookup(value, key));
    match scalar {
        Some(Value::String(text)) => Some(text.clone()),
        Some(Value::Bool(flag)) => Some(flag.to_string()),
        Some(other) => other.as_f64().map(|number| number.to_string()),
        None => text(items(&field(value, "arrayValue")["values"]).first()?),
    }
}
