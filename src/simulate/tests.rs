//! Tests that the generator is repeatable, and that its truth is true of its log.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde_json::Value;

use super::*;

const OUTAGE: &str = r#"
seconds = 40

[[services]]
dips = [{ during = { from = 10, to = 20 }, capacity = 0 }]
limits = [{ per = "client", requests = 12, window = 5, reply = { status = 429, signal = "ratelimit" } }]
overload = { status = 503, signal = "date" }

[[clients]]
count = 5
rate = 10
attempt_header = true
"#;

fn lines(text: &str, style: Style) -> (Vec<Value>, Truth) {
    let (log, truth) = render(&Scenario::parse(text).unwrap(), style);
    (String::from_utf8(log).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect(), truth)
}

#[test]
fn the_seed_decides_the_bytes() {
    let mut scenario = Scenario::parse(OUTAGE).unwrap();
    let first = render(&scenario, Style::Combined);
    assert_eq!(first, render(&scenario, Style::Combined));
    scenario.seed += 1;
    assert_ne!(first, render(&scenario, Style::Combined));
}

#[test]
fn the_truth_equals_a_count_of_the_log() {
    for (style, key) in [(Style::Json, "uri"), (Style::Events, "operation_id")] {
        let (lines, truth) = lines(OUTAGE, style);
        let operations: HashSet<_> = lines.iter().map(|line| line[key].as_str().unwrap()).collect();
        assert!(truth.retries > 50);
        assert_eq!(truth, Truth { requests: lines.len() as u64, retries: (lines.len() - operations.len()) as u64 });
    }
}

#[test]
fn records_come_in_order_of_completion() {
    assert!(Simulation::new(&Scenario::parse(OUTAGE).unwrap()).map(|record| record.ended_at).is_sorted());
}

#[test]
fn the_default_policy_never_returns_early() {
    let mut deadlines = HashMap::new();
    for Record { ended_at, request, response, .. } in Simulation::new(&Scenario::parse(OUTAGE).unwrap()) {
        let previous = deadlines.insert(request.operation, ended_at + response.asked().unwrap_or(0));
        assert!(previous.is_none_or(|deadline| request.at >= deadline));
    }
}

#[test]
fn layers_multiply_and_the_header_shows_only_the_inner_one() {
    let text = r#"
        services = [{ capacity = 0 }]
        clients = [{ periodic = true, active = { to = 1 }, attempt_header = true, outer = { attempts = 2 } }]
    "#;
    let (lines, _) = lines(text, Style::Json);
    let counts: Vec<_> = lines.iter().map(|line| line["x_stainless_retry_count"].as_str().unwrap()).collect();
    assert_eq!(counts, ["0", "1", "2", "0", "1", "2"]);
}

#[test]
fn mistakes_are_named() {
    for (text, cause) in [
        ("clients = [{ rat = 1 }]", "unknown field `rat`"),
        ("clients = [{ rate = 0 }]", "rate must"),
        ("clients = [{ length = [9, 1] }]", "length must"),
        ("clients = [{ host = 'other.example.com' }]", "no service"),
        ("clients = [{ name = 'a\"b' }]", "quotes"),
        ("seed = 2", "[[clients]]"),
    ] {
        let error = Scenario::parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn every_scenario_in_the_repository_runs() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for folder in ["fixtures/storm.toml", "fixtures/rules", "fixtures/accuracy", "benches/scenarios"] {
        let paths = walkdir::WalkDir::new(root.join(folder)).into_iter().map(|entry| entry.unwrap().into_path());
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "toml")) {
            let text = std::fs::read_to_string(&path).unwrap();
            let scenario = Scenario::parse(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            assert_eq!(Simulation::new(&scenario).take(100).count(), 100, "{}", path.display());
        }
    }
}
