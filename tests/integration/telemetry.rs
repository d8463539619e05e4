//! Client events and metrics, alone and beside a gateway's log.

use retryscope::simulate::Style;
use serde_json::{Value, json};

use crate::support::{HAMMERING, Scratch, accusations, hammering_log, items, joined, number, render, scenario};

#[test]
fn client_events_alone_give_exact_attempts_and_amplification() {
    let (log, truth) = render(&scenario(HAMMERING), Style::Events);
    let scratch = Scratch::with("events", &log);
    let report = scratch.analyze(&["events"]);
    let summary = &report["summary"];
    assert_eq!([&summary["requests"], &summary["retries"]], [&json!(truth.requests), &json!(truth.retries)]);
    let amplification = truth.requests as f64 / (truth.requests - truth.retries) as f64;
    for estimate in items(&summary["amplification_range"]).iter().chain([&summary["amplification"]]) {
        assert!((number(estimate) - amplification).abs() < 0.001, "{summary}");
    }
    assert!(accusations(&report).contains(&("hammering", "stock-sync")));
    assert!(items(&report["findings"]).iter().all(|finding| finding["basis"] == "observed"));

    let attempt = |event: &Value| number(&event["attempt"]);
    let stated: Vec<f64> = log.lines().map(|line| attempt(&serde_json::from_str(line).unwrap())).collect();
    let rows = scratch.query("SELECT attempt, line FROM client_events ORDER BY line", &["events"]);
    assert_eq!(items(&rows).iter().map(attempt).collect::<Vec<_>>(), stated);
}

#[test]
fn beside_events_the_gateway_gives_the_totals() {
    let (log, truth) = render(&scenario(HAMMERING), Style::Json);
    let scratch = Scratch::with("gateway", log);
    scratch.write("events", hammering_log(Style::Events));
    assert_eq!(scratch.analyze(&["gateway", "events"])["summary"]["requests"], truth.requests);
}

const TOTALS: &str = "SELECT client, sum(requests) AS requests, sum(retries) AS retries FROM client_metrics GROUP BY 1";

#[test]
fn prometheus_counters_give_totals_through_a_restart() {
    let scrapes = [(500, 100), (600, 140), (700, 180), (50, 20)].into_iter().zip(0_i64..);
    let scrapes = scrapes.flat_map(|((requests, retries), index)| {
        let at = 1_800_000_000_000 + index * 15_000;
        [
            format!(r#"http_client_requests_total{{service="cart",status="200"}} {requests} {at}"#),
            format!(r#"http_client_retries_total{{service="cart"}} {retries} {at}"#),
        ]
    });
    let scratch = Scratch::with("scrapes", joined(scrapes));
    assert_eq!(scratch.query(TOTALS, &["scrapes"]), json!([{"client": "cart", "requests": 250.0, "retries": 100.0}]));
    let report = scratch.analyze(&["scrapes"]);
    assert_eq!((number(&report["summary"]["requests"]), number(&report["summary"]["retries"])), (250.0, 100.0));
    assert!(items(&report["not_judged"]).iter().any(|rule| rule["rule"] == "hammering"));
    assert!(items(&report["not_judged"]).iter().all(|rule| rule["rule"] != "rising_429"));
}

#[test]
fn statsd_counts_are_scaled_by_their_sample_rate() {
    let scratch = Scratch::with("statsd", "cart.api.requests:10|c\ncart.api.retries:2|c|@0.5\n");
    assert_eq!(scratch.query(TOTALS, &["statsd"]), json!([{"client": "cart", "requests": 10.0, "retries": 4.0}]));
}
