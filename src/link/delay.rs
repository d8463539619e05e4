//! The delays after which a client might retry, and the moments from which they run.

use crate::model::time::Micros;

/// A range of delays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Band {
    pub from: Micros,
    pub to: Micros,
}

/// How delays are binned in the search for the commonest one.
#[derive(Clone, Copy, Debug)]
pub struct Histogram {
    pub bin_width: Micros,
    /// How many neighbouring bins are added up as one peak.
    pub peak_bins: usize,
}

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

/// A range of delays, and the moment from which they run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delay {
    pub anchor: Anchor,
    pub band: Band,
}

/// One request of a series, with its anchors. Whole-second stamps are spread over their second.
#[derive(Clone, Copy, Debug)]
pub struct SeriesArrival {
    /// The start as logged.
    pub stamp: Micros,
    /// The start after that spreading.
    pub start: Micros,
    pub end: Micros,
    pub wait: Option<Micros>,
    pub reset: Option<Micros>,
    /// The start of the next success.
    pub reopening: Option<Micros>,
    pub is_success: bool,
    pub draws_retry: bool,
}

impl SeriesArrival {
    /// The moment from which a delay runs. `usual_wait` stands in where the response asked for none.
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
