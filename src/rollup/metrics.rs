//! Client metrics as a table, and as the timeline when there is no log.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringViewArray};
use arrow::error::ArrowError;
use hashbrown::HashSet;

use super::by_time::Rollups;
use super::counts::{Count, Counts, WEIGHT_UNIT};
use crate::model::time::SECOND;
use crate::table::arrays::{batch, timestamps};
use crate::telemetry::Increase;

pub const TABLE: &str = "client_metrics";

pub const COLUMNS: [(&str, &str); 17] = [
    ("since", "The start of the interval."),
    ("at", "Its end."),
    ("client", "The service that exported the counter."),
    ("deployment", "Its version."),
    ("metric", "The counter's name."),
    ("labels", "Its labels."),
    ("increase", "How much the counter grew, allowing for resets."),
    ("requests", "The attempts that this stands for, retries included."),
    ("retries", "The retries that it stands for."),
    ("status_429", "Responses with status 429."),
    ("status_503", "Responses with status 503."),
    ("throttled", "Refusals by a rate limit."),
    ("overloaded", "Refusals for overload."),
    ("failures", "All failed attempts."),
    ("gave_up", "Operations that ran out of attempts."),
    ("source", "The file that it came from."),
    ("line", "Its line in that file."),
];

pub fn table(rows: &[Increase]) -> Result<RecordBatch, ArrowError> {
    let text = |value: fn(&Increase) -> Option<&str>| {
        Arc::new(rows.iter().map(value).collect::<StringViewArray>()) as ArrayRef
    };
    let number =
        |value: fn(&Increase) -> f64| Arc::new(Float64Array::from_iter_values(rows.iter().map(value))) as ArrayRef;
    let arrays: [ArrayRef; COLUMNS.len()] = [
        timestamps(rows.iter().map(|row| row.from).collect::<Vec<_>>()),
        timestamps(rows.iter().map(|row| row.at).collect::<Vec<_>>()),
        text(|row| Some(&row.client)),
        text(|row| row.deployment.as_deref()),
        text(|row| Some(&row.metric)),
        text(|row| Some(&row.labels)),
        number(|row| row.increase),
        number(|row| row.requests),
        number(|row| row.retries),
        number(|row| row.status_429),
        number(|row| row.status_503),
        number(|row| row.throttled),
        number(|row| row.overloaded),
        number(|row| row.failures),
        number(|row| row.gave_up),
        text(|row| Some(&row.source)),
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.line.into()))),
    ];
    batch(COLUMNS.iter().map(|(name, _)| *name).zip(arrays).collect(), rows.len())
}

/// Spreads each interval's growth evenly over its seconds. A client that counts no requests would skew every ratio, and is left out.
pub fn roll_up(rows: &[Increase], rollups: &mut Rollups) {
    const MOST_STEPS: i64 = 900;
    let counted: HashSet<&str> = rows.iter().filter(|row| row.requests > 0.0).map(|row| row.client.as_str()).collect();
    let mut intervals = BTreeMap::<(i64, i64), [f64; 7]>::new();
    for row in rows.iter().filter(|row| counted.contains(row.client.as_str())) {
        let values =
            [row.requests, row.retries, row.status_429, row.status_503, row.throttled, row.overloaded, row.failures];
        let sums = intervals.entry((row.from / SECOND, row.at / SECOND)).or_default();
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum += value;
        }
    }
    for ((from, to), [requests, retries, status_429, status_503, throttled, overloaded, failures]) in intervals {
        let steps = (to - from).clamp(1, MOST_STEPS);
        let retries = retries * WEIGHT_UNIT as f64;
        // Counters seldom tell one failure from another, so any that is no refusal counts as the server's.
        let server_errors = (failures - throttled - overloaded).max(0.0);
        for step in 0..steps {
            let up_to = |total: f64, step: i64| (total.min(1e15) * step as f64 / steps as f64).round() as i64;
            let mut counts = Counts::default();
            for (count, total) in [
                (Count::Requests, requests),
                (Count::Retries, retries),
                (Count::RetriesLow, retries),
                (Count::RetriesHigh, retries),
                (Count::Succeeded, (requests - failures).max(0.0)),
                (Count::ServerErrors, server_errors),
                (Count::Status429, status_429),
                (Count::Status503, status_503),
                (Count::Throttled, throttled),
                (Count::Overloaded, overloaded),
            ] {
                counts[count] = up_to(total, step + 1) - up_to(total, step);
            }
            rollups.add_unattributed((from + (to - from) * step / steps).max(0) as u64, &counts);
        }
    }
}
