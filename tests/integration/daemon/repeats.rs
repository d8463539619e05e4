//! What reaches the daemon twice is stored once, and what it cannot read is refused.

use std::io::Write;

use serde_json::json;

use crate::support::{
    Answer, Daemon, MockServer, Scratch, Weather, as_combined, as_json, assert_contains, live_lines, now, traffic,
};

const COUNT: &str = "SELECT count(*) AS n FROM requests";

#[test]
fn a_batch_that_is_resent_counts_once_even_after_a_crash_and_in_other_pieces() {
    let mut daemon = Daemon::start(&Scratch::new(), &[]);
    let hits = traffic("api", now() - 100..now() - 20, Weather::Outage);
    for batch in hits[..300].chunks(50) {
        daemon.send_logs(as_combined(batch));
        daemon.send_logs(as_combined(batch));
    }
    daemon.kill();
    daemon.restart();
    daemon.send_logs(as_combined(&hits[230..]));
    assert_eq!(daemon.query(COUNT), json!([{"n": 400}]));
    assert_eq!(daemon.health()["skipped"], json!({"duplicate": 370}));
}

#[test]
fn identical_lines_in_batches_of_their_own_are_all_kept() {
    let daemon = Daemon::start(&Scratch::new(), &[]);
    let line = as_combined(&traffic("api", now() - 1..now(), Weather::Storm(1))[..1]);
    for count in [1, 1, 40, 40] {
        daemon.send_logs(line.repeat(count));
    }
    assert_eq!(daemon.query(COUNT), json!([{"n": 82}]));
}

#[test]
fn one_traffic_in_two_followed_formats_counts_once_and_is_named() {
    let hits = traffic("api", now() - 100..now(), Weather::Calm);
    let scratch = Scratch::with("logs/combined", as_combined(&hits));
    scratch.write("logs/json", as_json(&hits));
    let daemon = Daemon::start(&scratch, &["logs"]);
    daemon.until("both are read", || daemon.health()["lines"] == 1000);
    assert_eq!(daemon.query(COUNT), json!([{"n": 500}]));
    assert_contains(&daemon.problems(), "record the same requests");
}

#[test]
fn a_second_format_adds_the_time_that_the_first_lacks() {
    let hits = traffic("api", now() - 200..now(), Weather::Calm);
    for [first, second] in [[as_combined, as_json], [as_json, as_combined]] {
        let daemon = Daemon::start(&Scratch::new(), &[]);
        daemon.post("/api/v1/logs?source=first", first(&hits[..600])).json();
        daemon.post("/api/v1/logs?source=second", second(&hits)).json();
        assert_eq!(daemon.query(COUNT), json!([{"n": 1000}]));
    }
}

#[test]
fn an_encoding_is_undone_or_refused() {
    let daemon = Daemon::start(&Scratch::new(), &[]);
    let mut deflated = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    deflated.write_all(live_lines(0..3, "shop").as_bytes()).unwrap();
    let receipt = daemon.post_with("/api/v1/logs", &[("Content-Encoding", "Deflate")], deflated.finish().unwrap());
    assert_eq!(receipt.json()["used"], 3);
    for (path, encoding) in [("/api/v1/logs", "br"), ("/api/v1/logs", "gzip, snappy"), ("/v1/metrics", "lz4")] {
        daemon.post_with(path, &[("Content-Encoding", encoding)], "anything").has_status(415);
    }
    assert_eq!(daemon.health()["lines"], 3);
}

#[test]
fn a_federations_series_stay_apart() {
    let target = MockServer::start(|_| {
        let series = |pod| format!("http_client_requests_total{{service=\"cart\",instance=\"{pod}\"}} {}\n", now());
        Answer::ok(["pod-1", "pod-2"].map(series).concat())
    });
    let config = format!("[daemon]\nscrape = ['{}/federate']\nscrape_interval = '1s'\n", target.url());
    let daemon = Daemon::builder(&Scratch::new()).config(config).start();
    let sql =
        "SELECT count(DISTINCT labels) AS n FROM client_metrics WHERE labels LIKE '%exported_instance=\"pod-_\"%'";
    daemon.until_rows(sql, &json!([{"n": 2}]));
}
