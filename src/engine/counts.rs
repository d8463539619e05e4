//! The additive counts that every rollup has.

use super::columns::Row;
use crate::request::{Micros, Outcome, Request, SECOND};

/// Weights are summed as whole numbers, so that the order of adding cannot change a result.
pub const WEIGHT_UNIT: i64 = 1000;

#[derive(Clone, Copy)]
pub enum Count {
    Requests,
    Retries,
    RetriesLow,
    RetriesHigh,
    Succeeded,
    Throttled,
    Overloaded,
    ServerErrors,
    Aborted,
    PermanentErrors,
    Status429,
    Status503,
    DelayedRetries,
    UpstreamRetries,
    RefusedClients,
    BusySeconds,
}

/// Each count's name, meaning and unit, in the order of [`Count`].
pub const COUNTS: [(&str, &str, i64); 16] = [
    ("requests", "All requests, retries included.", 1),
    ("retries", "The best estimate of how many are retries.", WEIGHT_UNIT),
    ("retries_low", "The low end of that estimate.", WEIGHT_UNIT),
    ("retries_high", "Its high end.", WEIGHT_UNIT),
    ("succeeded", "Requests that succeeded: the goodput.", 1),
    ("throttled", "Refused by a rate limit, whatever the status.", 1),
    ("overloaded", "Refused for overload, whatever the status.", 1),
    ("server_errors", "Other 5xx, and 408.", 1),
    ("aborted", "The client left first.", 1),
    ("permanent_errors", "400, 401, 403, 404 and 422.", 1),
    ("status_429", "Responses with status 429.", 1),
    ("status_503", "Responses with status 503.", 1),
    ("delayed_retries", "Confident retries that waited a second or more.", 1),
    ("upstream_retries", "The gateway's own further tries.", 1),
    ("refused_clients", "Distinct clients that were refused.", 1),
    (
        "busy_seconds",
        "The sum of the requests' durations. Over the window's length, it is the mean concurrency.",
        SECOND,
    ),
];

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub values: [i64; COUNTS.len()],
    /// Clients come one after another, so this is enough to count each once.
    last_refused: u32,
}

impl std::ops::Index<Count> for Counts {
    type Output = i64;

    fn index(&self, count: Count) -> &i64 {
        &self.values[count as usize]
    }
}

impl std::ops::IndexMut<Count> for Counts {
    fn index_mut(&mut self, count: Count) -> &mut i64 {
        &mut self.values[count as usize]
    }
}

impl Counts {
    /// What must be added to a request that was counted as [`Plain`]. `client` is the number of its client.
    #[inline(always)]
    pub fn beyond_plain(row: &Row<'_>, client: u32) -> Self {
        let (mut counts, request) = (Self::default(), row.request);
        for (count, is_so) in [
            (Count::Throttled, request.outcome == Outcome::Throttled),
            (Count::Overloaded, request.outcome == Outcome::Overloaded),
            (Count::ServerErrors, request.outcome == Outcome::ServerError),
            (Count::Aborted, request.outcome == Outcome::Aborted),
            (Count::PermanentErrors, request.outcome == Outcome::Permanent),
            (Count::Status429, request.status == 429),
            (Count::Status503, request.status == 503),
            (Count::DelayedRetries, row.after().is_some_and(|after| after.confident & (after.gap >= SECOND))),
        ] {
            counts[count] = i64::from(is_so);
        }
        counts[Count::Succeeded] = -i64::from(request.outcome != Outcome::Success);
        counts[Count::UpstreamRetries] = request.upstream_retries.into();
        if let Some(weight) = row.linked.map(|linked| linked.link.weight) {
            [counts[Count::Retries], counts[Count::RetriesLow], counts[Count::RetriesHigh]] =
                [weight.best, weight.low, weight.high].map(|part| (part * WEIGHT_UNIT as f32 + 0.5) as i64);
        }
        counts.last_refused = client * u32::from(request.outcome.is_refusal());
        counts
    }

    /// Adds all but the count of distinct clients.
    #[inline(always)]
    pub fn add_values(&mut self, other: &Self) {
        self.values.iter_mut().zip(&other.values).for_each(|(sum, value)| *sum += value);
    }

    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        let is_new = (other.last_refused != 0) & (other.last_refused != self.last_refused);
        self.add_values(other);
        self[Count::RefusedClients] += i64::from(is_new);
        self.last_refused = std::hint::select_unpredictable(is_new, other.last_refused, self.last_refused);
    }

    pub fn is_troubled(&self) -> bool {
        self[Count::Throttled]
            + self[Count::Overloaded]
            + self[Count::ServerErrors]
            + self[Count::Aborted]
            + self[Count::Retries]
            > 0
    }
}

/// Requests taken as first attempts that succeeded. They are most of a log, and need only two numbers.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub struct Plain {
    pub requests: i64,
    pub busy: Micros,
}

impl Plain {
    #[inline(always)]
    pub fn add(&mut self, request: &Request) {
        self.requests += 1;
        self.busy += request.ended_at - request.started_at;
    }
}

impl From<Plain> for Counts {
    #[inline(always)]
    fn from(plain: Plain) -> Self {
        let mut counts = Self::default();
        (counts[Count::Requests], counts[Count::Succeeded]) = (plain.requests, plain.requests);
        counts[Count::BusySeconds] = plain.busy;
        counts
    }
}
