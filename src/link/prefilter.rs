//! Quick tests that spare most requests and windows the work of linking. They change no result.
//!
//! A *trigger* is a request that can draw a retry, or that has an id or an attempt number. Without one nearby, no
//! request is linked.

use super::pair::failed;
use super::selection::select_rows;
use super::tuning;
use crate::model::request::{Outcome, Request, Traits};

/// Grouping a window is cheaper than scanning it for the repeats of more failures than this.
const MAX_SCANS: usize = 6;
/// Triggers are compared with one another, which is quick only for this many.
const MAX_TRIGGERS: usize = 48;

// `may_retry_permanent_error` takes two errors to be too few for a run.
const _: () = assert!(tuning::MIN_PERMANENT_RUN > 2);

fn is_numbered(row: &Request) -> bool {
    (row.operation_id != 0) | (row.stated_attempt > 1)
}

/// Replaces `triggers` with the indexes of the triggers among `requests`.
pub fn select_triggers(requests: &[Request], triggers: &mut Vec<u32>) {
    select_rows(requests.len(), triggers, |row| requests[row].outcome.draws_retries() | is_numbered(&requests[row]));
}

/// Whether a window needs linking. It may say yes needlessly, but never no wrongly.
pub fn may_hold_retries(rows: &[Request], triggers: &[u32]) -> bool {
    if triggers.len() > MAX_TRIGGERS || triggers.iter().any(|&index| is_numbered(&rows[index as usize])) {
        return true;
    }
    let mut scans = 0;
    for &index in triggers {
        let row = &rows[index as usize];
        if !failed(row) {
            continue;
        }
        let may_be_retried = if row.outcome == Outcome::Permanent {
            may_retry_permanent_error(rows, triggers, row)
        } else {
            scans += 1;
            scans > MAX_SCANS || is_repeated(rows, index as usize)
        };
        if may_be_retried {
            return true;
        }
    }
    false
}

/// Beside a success of the same request, it takes a run of permanent errors to draw a retry.
fn may_retry_permanent_error(rows: &[Request], triggers: &[u32], error: &Request) -> bool {
    let is_alike = |other: &Request| other.fingerprint == error.fingerprint;
    let is_control = |other: &Request| {
        is_alike(other) && other.length == error.length && !failed(other) && !other.traits.has(Traits::SECOND_HOP)
    };
    match triggers.iter().filter(|&&index| is_alike(&rows[index as usize])).count() {
        1 => false,
        2 => !rows.iter().any(is_control),
        _ => true,
    }
}

fn is_repeated(rows: &[Request], index: usize) -> bool {
    let row = &rows[index];
    // The order of equal stamps is not known, so a repeat may stand before its failure.
    let tied = rows[..index].iter().rev().take_while(|other| other.started_at == row.started_at);
    tied.chain(&rows[index + 1..]).any(|other| other.fingerprint == row.fingerprint)
}
