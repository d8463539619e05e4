//! What one batch has brought of one log.

use std::collections::BTreeMap;

use crate::model::time::Micros;

/// The lines of one log that are stored together.
#[derive(Clone, Debug, Default)]
pub struct LogArrival {
    /// When they came by the wall clock, or were written if the daemon was not running then.
    pub at: Micros,
    /// By second, how many requests ended in it.
    pub seconds: BTreeMap<Micros, u64>,
    pub used: u64,
    /// Lines that may have held a request and could not be read.
    pub lost: u64,
    /// They were in the file before it was followed.
    pub is_history: bool,
    /// They are samples of metrics, which are stamped as they are scraped.
    pub is_metrics: bool,
}
