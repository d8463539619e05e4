//! The stretches of time in a scenario during which something happens.

use serde::Deserialize;

/// A stretch of time, which comes back `every` so many seconds.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TimeSpan {
    pub from: f64,
    pub to: f64,
    pub every: Option<f64>,
}

impl Default for TimeSpan {
    fn default() -> Self {
        Self { from: 0.0, to: f64::INFINITY, every: None }
    }
}

impl TimeSpan {
    /// How far through the span `now` is, from 0 to 1.
    pub fn progress(&self, now: f64) -> Option<f64> {
        let elapsed = self.every.map_or(now - self.from, |every| (now - self.from) % every);
        let length = self.to - self.from;
        (now >= self.from && elapsed < length).then_some(elapsed / length)
    }
}
