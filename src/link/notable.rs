//! Quick tests that spare most requests and windows the work of linking.

use super::pair::failed;
use crate::model::request::{Outcome, Request, Traits};

/// Windows with more than this are not worth a quick test.
const MOST_SCANS: usize = 6;
const MOST_NOTABLE: usize = 48;

fn is_numbered(row: &Request) -> bool {
    (row.operation_id != 0) | (row.stated_attempt > 1)
}

/// Lists the requests that can draw a retry, or have an id or attempt number. Without one nearby, no request is linked.
pub fn find_notable(requests: &[Request], notable: &mut Vec<u32>) {
    keep_rows(requests.len(), notable, |row| requests[row].outcome.draws_retries() | is_numbered(&requests[row]));
}

/// Lists the rows that pass `test`, without a branch on its result.
#[inline(always)]
pub fn keep_rows(rows: usize, kept: &mut Vec<u32>, test: impl Fn(usize) -> bool) {
    kept.resize(rows, 0);
    let places = &mut kept[..];
    let mut count = 0;
    for row in 0..rows {
        places[count] = row as u32;
        count += usize::from(test(row));
    }
    kept.truncate(count);
}

/// It may say yes needlessly, but never no wrongly.
pub fn may_hold_retries(rows: &[Request], notable: &[u32]) -> bool {
    let listed = || notable.iter().map(|&row| &rows[row as usize]);
    let mut scans = 0;
    if notable.len() > MOST_NOTABLE || listed().any(is_numbered) {
        return true;
    }
    notable.iter().map(|&index| index as usize).filter(|&index| failed(&rows[index])).any(|index| {
        let row = &rows[index];
        let is_alike = |other: &Request| other.fingerprint == row.fingerprint;
        if row.outcome == Outcome::Permanent {
            // Beside a success, it takes three of these to draw a retry.
            let is_control = |other: &Request| {
                is_alike(other) && other.length == row.length && !failed(other) && !other.traits.has(Traits::SECOND_HOP)
            };
            return match listed().filter(|other| is_alike(other)).count() {
                1 => false,
                2 => !rows.iter().any(is_control),
                _ => true,
            };
        }
        scans += 1;
        // The order of equal stamps is not known, so a repeat may stand before its failure.
        let tied = rows[..index].iter().rev().take_while(|other| other.started_at == row.started_at);
        scans > MOST_SCANS || tied.chain(&rows[index + 1..]).any(is_alike)
    })
}
