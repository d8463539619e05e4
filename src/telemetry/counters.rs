//! From the readings of a counter to how much it grew between them.

use std::collections::{BTreeSet, HashMap};

use super::labels::Labels;
use super::{Sample, labels};
use crate::model::time::{MINUTE, Micros, SECOND};

/// The points of one export or scrape may be stamped this far apart.
pub const SAME_EXPORT: Micros = SECOND;
/// A counter this young is in its first export, which OpenTelemetry makes after a minute.
const FIRST_EXPORT: Micros = 90 * SECOND;
/// After a longer silence, a series that is new to us need not be new to its process.
const LONGEST_SCRAPE_GAP: Micros = 10 * MINUTE;

/// The growth of a series from `from` until the sample. A baseline is a step of 0.
pub struct CounterStep<'a> {
    pub from: Micros,
    pub sample: &'a Sample,
    pub increase: f64,
}

/// The steps of each series. The order of `samples` makes no difference.
pub fn steps_by_series(samples: &[Sample]) -> Vec<Vec<CounterStep<'_>>> {
    let mut grouped: HashMap<(&str, &Labels, bool), Vec<&Sample>> = HashMap::new();
    for sample in samples {
        grouped.entry((sample.name.as_str(), &sample.labels, sample.cumulative)).or_default().push(sample);
    }
    let mut grouped: Vec<_> = grouped.into_iter().collect();
    grouped.sort_unstable_by_key(|(identity, _)| *identity);
    let mut all_series: Vec<Vec<&Sample>> = grouped.into_iter().map(|(_, series)| series).collect();
    for series in &mut all_series {
        series.sort_unstable_by(|a, b| {
            let by_time = (a.started_at, a.at).cmp(&(b.started_at, b.at));
            by_time.then(b.value.total_cmp(&a.value)).then_with(|| (&a.source, a.line).cmp(&(&b.source, b.line)))
        });
        series.dedup_by(|a, b| is_copy(a, b));
    }

    let history = History::of(&all_series);
    all_series.iter().map(|series| steps(series, &history)).collect()
}

/// Equal StatsD lines are separate events, but a total, or a delta over a stated interval, counts only once.
fn is_copy(a: &Sample, b: &Sample) -> bool {
    (a.started_at, a.at) == (b.started_at, b.at) && (a.cumulative || (a.started_at.is_some() && a.value == b.value))
}

fn steps<'a>(series: &[&'a Sample], history: &History<'a>) -> Vec<CounterStep<'a>> {
    let mut steps = Vec::with_capacity(series.len());
    let mut previous: Option<&Sample> = None;
    for &sample in series {
        // Only samples with one start time are compared, so that replicas with equal labels do not read as resets.
        let (from, increase) = match previous.filter(|previous| previous.started_at == sample.started_at) {
            _ if !sample.cumulative => (sample.started_at.unwrap_or(sample.at), sample.value),
            Some(previous) if sample.value < previous.value => (previous.at, sample.value),
            Some(previous) => (previous.at, sample.value - previous.value),
            None => history.zero_at(sample).map_or((sample.at, 0.0), |from| (from, sample.value)),
        };
        steps.push(CounterStep { from: from.min(sample.at), sample, increase });
        previous = Some(sample);
    }
    steps
}

/// What was being read at some time. Had a series of it existed then, it would have been read too.
#[derive(PartialEq, Eq, Hash)]
struct Watch<'a> {
    client: Option<&'a str>,
    instance: Option<&'a str>,
    metric_or_source: &'a str,
}

/// When running totals were read, which decides what the first sample of a series is worth.
struct History<'a> {
    readings: HashMap<Watch<'a>, BTreeSet<Micros>>,
    earliest: Micros,
    /// No total was read twice, so each series can only give its growth since its process started.
    is_snapshot: bool,
}

impl<'a> History<'a> {
    fn of(all_series: &[Vec<&'a Sample>]) -> Self {
        let mut history = Self { readings: HashMap::new(), earliest: Micros::MAX, is_snapshot: true };
        for series in all_series {
            for &sample in series.iter().filter(|sample| sample.cumulative) {
                history.is_snapshot &= series.len() == 1;
                history.earliest = history.earliest.min(sample.at);
                for watch in watches(sample) {
                    history.readings.entry(watch).or_default().insert(sample.at);
                }
            }
        }
        history
    }

    /// When a series that begins with `first` stood at zero, or `None` if `first` is only a baseline.
    fn zero_at(&self, first: &'a Sample) -> Option<Micros> {
        let start = first.started_at.filter(|&start| start < first.at);
        if self.is_snapshot {
            return Some(start.unwrap_or(first.at));
        }
        // A start that is no earlier than the sample is OTLP's way to say that the true one is unknown.
        if first.started_at.is_some() && start.is_none() {
            return None;
        }
        // The series for a status appears with the first such response, so its absence before means zero.
        let before = first.at.saturating_sub(LONGEST_SCRAPE_GAP)..first.at.saturating_sub(SAME_EXPORT - 1);
        let absent_at = watches(first)
            .into_iter()
            .filter_map(|watch| self.readings.get(&watch)?.range(before.clone()).next_back().copied())
            .max();
        let born_at = start.filter(|&start| start >= self.earliest || first.at.saturating_sub(start) <= FIRST_EXPORT);
        born_at.max(absent_at)
    }
}

/// An earlier reading vouches for a series only if it was of the same process, and of the same metric or source.
fn watches(sample: &Sample) -> [Watch<'_>; 2] {
    let client = labels::client(&sample.labels);
    let instance = labels::instance(&sample.labels);
    [sample.name.as_str(), sample.source.as_str()].map(|metric_or_source| Watch { client, instance, metric_or_source })
}
