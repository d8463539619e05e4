//! Gathers what the readers find, and accounts for every record.

use super::labels::Labels;
use super::mapping::{Mapping, MetricCatalog};
use super::spans::ClientSpan;
use super::{Parsed, Sample, labels, spans};
use crate::model::time::{Micros, SECOND};

/// The end of the year 9999.
const LAST_SECOND: f64 = 253_402_300_799.0;

/// A counter's value as a reader found it.
pub struct DataPoint<'a> {
    pub name: &'a str,
    pub labels: Labels,
    pub value: f64,
    pub at: Option<Micros>,
    pub cumulative: bool,
    pub started_at: Option<Micros>,
}

pub struct TelemetryCollector<'a> {
    /// Where the current record starts.
    pub line: u32,
    source: &'a str,
    unstamped_at: Option<Micros>,
    catalog: MetricCatalog<'a>,
    spans: Vec<ClientSpan>,
    parsed: Parsed,
}

impl<'a> TelemetryCollector<'a> {
    pub fn new(source: &'a str, unstamped_at: Option<Micros>, mappings: &'a [Mapping]) -> Self {
        let catalog = MetricCatalog::new(mappings);
        Self { line: 1, source, unstamped_at, catalog, spans: Vec::new(), parsed: Parsed::default() }
    }

    /// Gives `read` each line that is not blank. It must account for the line, or else return why it cannot.
    pub fn each_line(&mut self, bytes: &[u8], mut read: impl FnMut(&str, &mut Self) -> Result<(), &'static str>) {
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match std::str::from_utf8(line).map(str::trim) {
                Ok("") => self.ignore(1),
                Ok(text) => {
                    if let Err(cause) = read(text, self) {
                        self.reject(cause);
                    }
                }
                Err(_) => self.reject("not UTF-8"),
            }
            self.line = self.line.saturating_add(1);
        }
    }

    /// Whether any mapping names this metric, so that a reader can skip the rest cheaply.
    pub fn wants(&mut self, name: &str) -> bool {
        self.catalog.knows(name)
    }

    pub fn point(&mut self, mut point: DataPoint<'_>) {
        labels::redact(&mut point.labels);
        // NaN is how Prometheus marks a series that has gone.
        if point.value.is_nan() || !self.catalog.counts(point.name, &point.labels) {
            return self.ignore(1);
        }
        if point.value < 0.0 || point.value > u64::MAX as f64 {
            return self.reject("counter is negative or too large");
        }
        let Some(at) = point.at.or(self.unstamped_at) else {
            return self.reject("no time");
        };
        self.parsed.samples.push(Sample {
            at,
            name: point.name.to_owned(),
            labels: point.labels,
            value: point.value,
            cumulative: point.cumulative,
            started_at: point.started_at,
            source: self.source.to_owned(),
            line: self.line,
        });
    }

    pub fn span(&mut self, span: ClientSpan) {
        self.spans.push(span);
    }

    pub fn ignore(&mut self, records: usize) {
        self.parsed.ignored += records as u64;
    }

    pub fn reject(&mut self, cause: &'static str) {
        self.parsed.rejects.push((self.line, cause));
    }

    pub fn finish(self) -> Parsed {
        let mut parsed = self.parsed;
        let received = self.spans.len();
        let written = spans::write_events(self.spans, &mut parsed.events);
        parsed.ignored += (received - written) as u64;
        parsed.used = (parsed.samples.len() + written) as u64;
        parsed.lines = parsed.used + parsed.ignored + parsed.rejects.len() as u64;
        parsed
    }
}

/// Reads epoch seconds or milliseconds. Their size tells them apart for every date after 1973.
pub fn epoch(number: f64) -> Option<Micros> {
    let seconds = if number < 1e11 { number } else { number / 1e3 };
    (0.0..=LAST_SECOND).contains(&seconds).then(|| (seconds * SECOND as f64).round() as Micros)
}
