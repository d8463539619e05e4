//! Tells telemetry from the other things that a file may hold.

use std::sync::LazyLock;

use regex::Regex;

use super::{BYTE_ORDER_MARK, Kind, prometheus, statsd};

const LINES_TRIED: usize = 200;

// Both look only at a document's opening keys: a log line may quote such JSON further in.
static OTLP: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)^\{\s*"resource(Metrics|Spans|_metrics|_spans)"\s*:"#));
static QUERY_RESULT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"^\{\s*("status"\s*:\s*"success"\s*,\s*)?"data"\s*:\s*\{\s*"#,
        r#"("resultType"\s*:\s*"(matrix|vector)"|"result"\s*:\s*\[\s*\{\s*"metric")"#
    ))
});

fn pattern(expression: &str) -> Regex {
    Regex::new(expression).expect("a fixed expression is valid")
}

/// Judges from the start of a file, which may end in the middle of a record.
pub fn recognise(head: &[u8]) -> Option<Kind> {
    let text = String::from_utf8_lossy(head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head));
    let text = text.trim_start();
    if OTLP.is_match(text) {
        return Some(Kind::Otlp);
    }
    if QUERY_RESULT.is_match(text) {
        return Some(Kind::PrometheusRange);
    }

    let mut lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).take(LINES_TRIED).collect();
    if lines.len() > 1 && !text.ends_with('\n') {
        lines.pop();
    }
    let described = lines.iter().any(|line| line.starts_with("# TYPE ") || line.starts_with("# HELP "));
    lines.retain(|line| !line.starts_with('#'));
    let statsd_lines = lines.iter().filter(|line| statsd::parse_line(line).is_ok()).count();
    if statsd_lines * 2 > lines.len() {
        return Some(Kind::Statsd);
    }
    // A word and a number could be anything, so ask for one more sign of Prometheus.
    let samples: Vec<_> = lines.iter().filter_map(|line| prometheus::parse_line(line).ok()).collect();
    let typical = samples.iter().any(|sample| !sample.labels.is_empty() || sample.name.ends_with("_total"));
    let mostly_samples = lines.is_empty() || samples.len() * 2 > lines.len();
    (mostly_samples && (described || typical)).then_some(Kind::PrometheusText)
}
