//! The delays after which a client might retry, and the moments from which they run.

use super::likelihood::Band;
use crate::model::time::{MILLISECOND, Micros, SECOND};

const fn band(from_ms: Micros, to_ms: Micros) -> Band {
    Band { from: from_ms * MILLISECOND, to: to_ms * MILLISECOND }
}

const fn delay(anchor: Anchor, from_ms: Micros, to_ms: Micros) -> Delay {
    Delay { anchor, band: band(from_ms, to_ms) }
}

pub const DRIFT: Band = band(1_000, 7_000);
/// Where the retries fall that miss the main delay.
pub const STRAGGLERS: Band = band(0, 10_000);
pub const PRECISE_DELAYS: [Delay; 12] = [
    delay(Anchor::End, 0, 30),
    delay(Anchor::End, 0, 250),
    delay(Anchor::End, 0, 1_000),
    delay(Anchor::End, 500, 2_000),
    delay(Anchor::End, 1_000, 4_000),
    delay(Anchor::End, 3_000, 10_000),
    delay(Anchor::Wait, -20, 80),
    delay(Anchor::Wait, 0, 1_200),
    delay(Anchor::Wait, 0, 4_000),
    delay(Anchor::Reset, -20, 80),
    delay(Anchor::Reopening, 0, 1_000),
    delay(Anchor::Reopening, 0, 3_000),
];
pub const COARSE_DELAYS: [Delay; 12] = [
    delay(Anchor::End, 0, 400),
    delay(Anchor::End, 0, 1_000),
    delay(Anchor::End, 500, 1_500),
    delay(Anchor::End, 1_000, 3_000),
    delay(Anchor::End, 1_000, 6_000),
    delay(Anchor::End, 3_000, 7_000),
    delay(Anchor::End, 4_000, 12_000),
    delay(Anchor::Wait, -1_000, 2_000),
    delay(Anchor::Wait, 0, 5_000),
    delay(Anchor::Reset, -1_000, 1_000),
    delay(Anchor::Reopening, 0, 1_000),
    delay(Anchor::Reopening, 0, 3_000),
];
/// The bucket and the run of buckets in which a fixed delay is sought.
pub const PRECISE_SEARCH: (Micros, usize) = (10 * MILLISECOND, 4);
pub const COARSE_SEARCH: (Micros, usize) = (SECOND, 1);

/// The moment from which a delay runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Anchor {
    /// The end of the failure.
    #[default]
    End,
    /// The end of the wait that it asked for.
    Wait,
    /// The reset that it announced.
    Reset,
    /// The next success, which shows when a limiter reopened in a log that has no waits.
    Reopening,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delay {
    pub anchor: Anchor,
    pub band: Band,
}

/// One request of a series, with its anchors. Whole-second stamps are spread over their second.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub stamp: Micros,
    pub start: Micros,
    pub end: Micros,
    pub wait: Option<Micros>,
    pub reset: Option<Micros>,
    pub reopening: Option<Micros>,
    pub is_success: bool,
    pub draws_retry: bool,
}

impl Arrival {
    /// `usual_wait` stands in where the response asked for none.
    pub fn moment(&self, anchor: Anchor, usual_wait: Micros) -> Option<Micros> {
        let wait = self.wait.unwrap_or(usual_wait);
        match anchor {
            Anchor::End => Some(self.end),
            Anchor::Wait => Some(self.end + wait),
            Anchor::Reset => Some(self.end + self.reset.map_or(wait, |reset| reset.min(wait))),
            Anchor::Reopening => self.reopening,
        }
    }
}
