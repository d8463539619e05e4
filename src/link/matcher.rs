//! Pairs each failure of a sparse series with at most one later row.

use super::pair::{Pairs, follows, gap, horizon, is_before_time, is_on_time};
use super::series::RequestSeries;
use super::tuning;
use crate::model::request::Request;

/// Whether a repeat may answer a failure whose wait is not over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EarlyRepeats {
    Paired,
    Ignored,
}

/// The pairing of one series, by row.
#[derive(Default)]
pub struct RepeatMatcher {
    /// Failures with their repeats.
    pub matched: Vec<(u32, u32)>,
    /// Failures with none.
    pub open: Vec<u32>,
}

impl RepeatMatcher {
    /// Pairs one series, apart from the retries and failures that `pairs` has accounted for.
    pub fn pair(
        &mut self,
        rows: &[Request],
        members: &[u32],
        series: &RequestSeries,
        early: EarlyRepeats,
        pairs: &Pairs,
    ) {
        self.matched.clear();
        self.open.clear();
        for &member in members {
            let row = &rows[member as usize];
            if pairs.get(member).is_none()
                && let Some(position) = self.choose_failure(rows, row, early)
            {
                let failure = self.open.remove(position);
                self.matched.push((failure, member));
            }
            if series.draws_retry(row) && !pairs.is_claimed(member) {
                self.open.push(member);
            }
        }
    }

    /// The position of the oldest open failure that `row` is on time for, or else of the latest that it can answer.
    fn choose_failure(&self, rows: &[Request], row: &Request, early: EarlyRepeats) -> Option<usize> {
        let oldest = self.open.len().saturating_sub(tuning::SPARSE_LOOKBACK);
        let mut chosen = None;
        for (position, &open) in self.open.iter().enumerate().skip(oldest) {
            let failure = &rows[open as usize];
            let is_in_reach = follows(failure, row) && gap(failure, row) <= horizon(failure);
            if !is_in_reach || (early == EarlyRepeats::Ignored && is_before_time(failure, row)) {
                continue;
            }
            chosen = Some(position);
            if is_on_time(failure, row) {
                break;
            }
        }
        chosen
    }
}
