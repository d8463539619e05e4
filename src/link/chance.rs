//! How often a client repeats a request by chance, as its successes show.

use super::pair::{failed, gap, seconds};
use super::tuning;
use crate::model::request::Request;
use crate::model::time::Micros;

/// How many opportunities new work had to repeat a request. Counting the client's other requests, and not only time,
/// makes chance repeats as much likelier in a surge or a burst as they really are.
pub fn opportunities(requests: usize, time: Micros) -> f64 {
    requests as f64 + tuning::OPPORTUNITIES_PER_SECOND * seconds(time)
}

/// The time for which a request waited to be repeated. Never 0, so that equal stamps have a rate too.
pub fn exposure(gap: Micros) -> Micros {
    gap.max(0) + tuning::MIN_EXPOSURE
}

/// What followed the successes of one endpoint's sparse series.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChanceRate {
    pub recurrences: u32,
    opportunities: f64,
    /// Recurrences and seconds of exposure by bin of gap. They show pollers and requests that are sent twice.
    by_gap: [(u32, f64); tuning::GAP_BIN_EDGES.len()],
}

impl ChanceRate {
    /// Adds the successes of one series, and returns the opportunities that they had to recur.
    pub fn observe(&mut self, rows: &[Request], members: &[u32]) -> f64 {
        let mut total = 0.0;
        for (position, &member) in members.iter().enumerate() {
            let row = &rows[member as usize];
            if failed(row) {
                continue;
            }
            let repeat = members.get(position + 1).map(|&next| next as usize);
            let until = repeat.unwrap_or(rows.len() - 1);
            let waited = exposure(gap(row, &rows[until]));
            total += opportunities(until.saturating_sub(member as usize + 1), waited);
            let mut from = 0;
            for (&edge, (count, time)) in tuning::GAP_BIN_EDGES.iter().zip(&mut self.by_gap) {
                *time += seconds(edge.min(waited) - from);
                if waited <= edge {
                    *count += u32::from(repeat.is_some());
                    break;
                }
                from = edge;
            }
            self.recurrences += u32::from(repeat.is_some());
        }
        self.opportunities += total;
        total
    }

    /// Repeats per opportunity for a series with this record of its own, drawn towards the endpoint's rate.
    pub fn rate(&self, recurrences: u32, opportunities: f64) -> f64 {
        let per_recurrence = self.opportunities / f64::from(self.recurrences);
        let prior_opportunities = f64::from(tuning::PRIOR_RECURRENCES) * per_recurrence;
        f64::from(recurrences + tuning::PRIOR_RECURRENCES) / (opportunities + prior_opportunities)
    }

    /// The repeats that a success would get by chance between two gaps.
    pub fn expected_between(&self, from: Micros, to: Micros) -> f64 {
        let mut lower = 0;
        let mut expected = 0.0;
        for (&edge, &(count, time)) in tuning::GAP_BIN_EDGES.iter().zip(&self.by_gap) {
            let overlap = edge.min(to) - from.max(lower);
            if overlap > 0 && count > tuning::DISCOUNTED_RECURRENCES {
                expected += seconds(overlap) * f64::from(count - tuning::DISCOUNTED_RECURRENCES) / time;
            }
            lower = edge;
        }
        expected
    }
}
