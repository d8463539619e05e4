//! What log shippers and telemetry SDKs send.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::support::{Answer, Daemon, MockServer, Scratch, gzip, joined, live_lines, number, record};

const BY_CLIENT: &str = "SELECT client, count(*) AS n FROM requests GROUP BY 1 ORDER BY 1";
const RETRIES: &str = "SELECT client, sum(retries) AS retries FROM client_metrics GROUP BY 1 ORDER BY 1";
const NANOS_PER_SECOND: u64 = 1_000_000_000;

fn three_records(client: &str) -> Vec<Value> {
    (0..3).map(|number| record(number, client)).collect()
}

/// The lines that a batch's answer or the health page counts as skipped, for whatever reason.
fn skipped_lines(counts: &Value) -> usize {
    counts["skipped"].as_object().unwrap().values().map(|count| number(count) as usize).sum()
}

#[test]
fn each_shape_of_batch_is_read() {
    let daemon = Daemon::start(&Scratch::new(), &[]);

    let stamp = jiff::Timestamp::now().strftime("%d/%b/%Y:%H:%M:%S +0000");
    let combined = format!(r#"198.51.100.4 - - [{stamp}] "GET /a HTTP/1.1" 200 12 "-" "curl/8.5.0""#);
    daemon.send_logs(joined([&combined; 3]));

    daemon.send_logs(json!(three_records("array")).to_string());

    let as_fluent_bit = |entry: Value| json!({"log": entry.to_string(), "date": entry["time"]});
    daemon.send_logs(three_records("fluent-bit").into_iter().map(as_fluent_bit).collect::<Value>().to_string());

    daemon.post_with("/api/v1/logs", &[("Content-Encoding", "gzip")], gzip(live_lines(0..3, "gzip"))).has_status(200);

    for entry in three_records("object") {
        daemon.post_json("/api/v1/logs", &entry).has_status(200);
    }

    daemon.send_logs(live_lines(0..3, "unterminated").trim_end());

    let as_vector = |entry: Value| json!({"message": entry.to_string(), "source_type": "file", "file": "/var/log/a.log", "host": "edge-1"});
    daemon.send_logs(three_records("vector").into_iter().map(as_vector).collect::<Value>().to_string());

    daemon.send_logs("");

    let clients = ["198.51.100.4", "array", "fluent-bit", "gzip", "object", "unterminated", "vector"];
    daemon.until_rows(BY_CLIENT, &json!(clients.map(|client| json!({"client": client, "n": 3}))));
    assert_eq!(daemon.health()["skipped"], json!({}));
}

#[test]
fn a_line_that_is_resent_by_itself_counts_once_only_if_it_has_a_request_id() {
    let daemon = Daemon::start(&Scratch::new(), &[]);
    let mut with_id = record(1, "with-id");
    with_id["request_id"] = json!("7f3a9c1e5b2d4086");
    with_id["status"] = json!(503);
    for line in [with_id, record(1, "without")] {
        daemon.send_logs(line.to_string());
        daemon.send_logs(line.to_string());
    }
    daemon.until_rows(BY_CLIENT, &json!([{"client": "with-id", "n": 1}, {"client": "without", "n": 2}]));
}

#[test]
fn bad_lines_are_counted_and_the_rest_is_kept() {
    let daemon = Daemon::start(&Scratch::new(), &[]);
    daemon.send_logs(live_lines([1], "shop") + "{\"time\": \n" + &live_lines([2], "shop"));
    let health = daemon.health();
    assert_eq!(health["used"], 2);
    assert_eq!(skipped_lines(&health), 1);
}

#[test]
fn senders_that_share_a_commit_each_hear_of_their_own_lines() {
    let daemon = &Daemon::start(&Scratch::new(), &[]);
    thread::scope(|scope| {
        for good in 0..12 {
            scope.spawn(move || {
                let bad = good % 3;
                let answer =
                    daemon.send_logs(live_lines(0..good, &format!("shop-{good}")) + &"not a request\n".repeat(bad));
                assert_eq!(answer["lines"], good + bad, "{answer}");
                assert_eq!(answer["used"], good, "{answer}");
                assert_eq!(skipped_lines(&answer), bad, "{answer}");
            });
        }
    });
    assert_eq!(daemon.health()["used"], (0..12).sum::<usize>());
    assert_eq!(daemon.send_logs(json!(three_records("array")).to_string())["used"], 3);
}

#[test]
fn a_batch_that_is_too_large_or_cut_short_is_refused_whole() {
    let daemon = Daemon::start(&Scratch::new(), &[]);
    let line = live_lines([1], "shop");

    // Members of a gzip file may follow one another, so one mebibyte needs to be compressed only once.
    let mebibyte = gzip(line.repeat((1_usize << 20).div_ceil(line.len())));
    daemon.post("/api/v1/logs", mebibyte.repeat(65)).has_status(413);

    let whole = gzip(line.repeat(5000));
    daemon.post("/api/v1/logs", &whole[..whole.len() - 40]).has_status(400);
    assert_eq!(daemon.health()["lines"], 0);
}

fn now_in_nanos() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

fn string_attribute(key: &str, value: &str) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}

fn integer_attribute(key: &str, value: u64) -> Value {
    json!({"key": key, "value": {"intValue": value.to_string()}})
}

/// A protobuf field that holds a string or a message.
fn nested(field: u8, parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    let mut bytes = vec![(field << 3) | 2];
    prost::encode_length_delimiter(payload.len(), &mut bytes).unwrap();
    bytes.extend(payload);
    bytes
}

fn fixed64(field: u8, value: u64) -> Vec<u8> {
    [&[(field << 3) | 1][..], &value.to_le_bytes()].concat()
}

/// An OTLP export of one delta of `api.retries`. It is spelled out so that it shares no types with the daemon.
fn retries_in_protobuf(service: &str, retries: u64) -> Vec<u8> {
    const DELTA_TEMPORALITY: &[u8] = &[2 << 3, 1];
    const IS_MONOTONIC: &[u8] = &[3 << 3, 1];
    let now = now_in_nanos();
    let point = nested(1, &[&fixed64(2, now - NANOS_PER_SECOND), &fixed64(3, now), &fixed64(6, retries)]);
    let sum = nested(7, &[&point, DELTA_TEMPORALITY, IS_MONOTONIC]);
    let metric = nested(2, &[&nested(1, &[b"api.retries"]), &sum]);
    let service_name = nested(2, &[&nested(1, &[service.as_bytes()])]);
    let attribute = nested(1, &[&nested(1, &[b"service.name"]), &service_name]);
    nested(1, &[&nested(1, &[&attribute]), &nested(2, &[&metric])])
}

fn retries_in_json(service: &str, retries: u64) -> Value {
    let now = now_in_nanos();
    let point = json!({
        "startTimeUnixNano": (now - NANOS_PER_SECOND).to_string(),
        "timeUnixNano": now.to_string(),
        "asInt": retries.to_string(),
    });
    let sum = json!({"aggregationTemporality": 1, "isMonotonic": true, "dataPoints": [point]});
    json!({"resourceMetrics": [{
        "resource": {"attributes": [string_attribute("service.name", service)]},
        "scopeMetrics": [{"metrics": [{"name": "api.retries", "sum": sum}]}],
    }]})
}

#[test]
fn otlp_metrics_are_read_in_json_and_protobuf() {
    let daemon = Daemon::start(&Scratch::new(), &[]);
    assert_eq!(daemon.post_json("/v1/metrics", &retries_in_json("in-json", 7)).json(), json!({}));

    let body = retries_in_protobuf("in-protobuf", 9);
    let protobuf = ("Content-Type", "application/x-protobuf");
    let reply = daemon.post_with("/v1/metrics", &[protobuf, ("Content-Encoding", "gzip")], gzip(&body)).has_status(200);
    assert_eq!(reply.headers.get("Content-Type"), Some("application/x-protobuf"));
    assert_eq!(reply.body, b"");
    daemon.post_with("/v1/metrics", &[protobuf], &body[..body.len() - 3]).has_status(400);

    daemon.until_rows(
        RETRIES,
        &json!([{"client": "in-json", "retries": 7.0}, {"client": "in-protobuf", "retries": 9.0}]),
    );
}

fn client_span(resends: u64, status: u64) -> Value {
    let start = now_in_nanos() - (5 - resends) * NANOS_PER_SECOND;
    json!({
        "name": "GET",
        "kind": 3,
        "traceId": "5b".repeat(16),
        "parentSpanId": "a1".repeat(8),
        "spanId": format!("{:016x}", resends + 1),
        "startTimeUnixNano": start.to_string(),
        "endTimeUnixNano": (start + NANOS_PER_SECOND / 100).to_string(),
        "attributes": [
            string_attribute("http.request.method", "GET"),
            string_attribute("url.full", "https://api.example.com/stock/7"),
            integer_attribute("http.response.status_code", status),
            integer_attribute("http.request.resend_count", resends),
        ],
    })
}

#[test]
fn otlp_spans_become_client_events() {
    let daemon = Daemon::start(&Scratch::new(), &[]);
    let export = json!({"resourceSpans": [{
        "resource": {"attributes": [string_attribute("service.name", "cart")]},
        "scopeSpans": [{"spans": [client_span(0, 429), client_span(1, 200)]}],
    }]});
    daemon.post_json("/v1/traces", &export).json();
    daemon.until_rows(
        "SELECT client, attempt, status FROM client_events ORDER BY attempt",
        &json!([{"client": "cart", "attempt": 1, "status": 429}, {"client": "cart", "attempt": 2, "status": 200}]),
    );
}

#[test]
fn a_scrape_target_and_statsd_bring_client_metrics() {
    let scrapes = AtomicUsize::new(0);
    let target = MockServer::start(move |_| {
        // The first value is a baseline, and the fall to 5 is a restart.
        let total = [100, 104, 110].get(scrapes.fetch_add(1, Ordering::SeqCst)).unwrap_or(&5);
        Answer::ok(format!("http_client_retries_total{{service=\"cart\"}} {total}\n"))
    });
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    // The daemon does not say which UDP port it took, so it is given one that was free a moment ago.
    let statsd = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let config =
        format!("[daemon]\nscrape = ['{}/metrics']\nscrape_interval = '500ms'\nstatsd = '{statsd}'", target.url());
    let daemon = Daemon::builder(&Scratch::new()).config(config).start();

    sender.send_to(b"mail.api.retries:2|c\nmail.api.retries:1|c|@0.25", statsd).unwrap();
    daemon.until_rows(RETRIES, &json!([{"client": "cart", "retries": 15.0}, {"client": "mail", "retries": 6.0}]));
}
