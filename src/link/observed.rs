//! Pairs the attempts that an operation id, an idempotency key or an attempt number shows.

use super::pair::{Pair, Pairs, failed, follows, gap, is_on_time};
use super::tuning;
use crate::model::request::{Request, Traits};

/// Pairs one series. `has_forgotten` says that operations from earlier slices were dropped for lack of room.
pub fn pair(rows: &[Request], members: &[u32], has_forgotten: bool, pairs: &mut Pairs) {
    for (position, &member) in members.iter().enumerate() {
        let row = &rows[member as usize];
        let earlier = &members[position.saturating_sub(tuning::OBSERVED_LOOKBACK)..position];
        let is_stated = row.stated_attempt > 1;
        let has_id = row.operation_id != 0;
        let is_own_record = has_id && row.traits.has(Traits::CLIENT_SIDE);
        let mut pair = if is_own_record {
            by_own_record(rows, earlier, row)
        } else if has_id {
            by_id(rows, earlier, row, pairs)
        } else if is_stated {
            by_number(rows, earlier, row, pairs)
        } else {
            None
        };
        // A stated retry counts even if the log lacks its failure. In a client's own record, though, an operation's
        // first row is its first attempt, unless the earlier rows may have been dropped.
        if pair.is_none() && is_stated && (has_forgotten || !is_own_record) {
            pair = Some(Pair::observed(None));
        }
        if let Some(pair) = pair {
            pairs.set(member, pair);
            if let Some(failure) = pair.failure {
                pairs.claim(failure);
            }
        }
    }
}

/// In a client's own record, every row of an operation but the first is a retry.
fn by_own_record(rows: &[Request], earlier: &[u32], row: &Request) -> Option<Pair> {
    let &previous = earlier.last()?;
    let parallel = !follows(&rows[previous as usize], row);
    let ended = earlier.iter().rev().copied().find(|&other| follows(&rows[other as usize], row));
    Some(Pair { parallel, ..Pair::observed(Some(ended.unwrap_or(previous))) })
}

/// At a gateway, an id makes a retry only if the last answer that it got was a failure.
fn by_id(rows: &[Request], earlier: &[u32], row: &Request, pairs: &Pairs) -> Option<Pair> {
    let answered = earlier.iter().rev().copied().find(|&other| follows(&rows[other as usize], row))?;
    let pair = Pair { parallel: pairs.is_claimed(answered), ..Pair::observed(Some(answered)) };
    failed(&rows[answered as usize]).then_some(pair)
}

/// Attempt n follows a failed attempt n - 1. Among several, the one that makes the client obedient wins.
fn by_number(rows: &[Request], earlier: &[u32], row: &Request, pairs: &Pairs) -> Option<Pair> {
    let mut candidates = earlier.iter().copied().filter(|&other| {
        let failure = &rows[other as usize];
        failure.stated_attempt.max(1) == row.stated_attempt - 1
            && failed(failure)
            && follows(failure, row)
            && !pairs.is_claimed(other)
    });
    let oldest = candidates.clone().next()?;
    let punctual = candidates.clone().find(|&other| is_on_time(&rows[other as usize], row));
    let failure = punctual.or_else(|| candidates.next_back());
    Some(Pair { rival_gap: gap(&rows[oldest as usize], row), ..Pair::observed(failure) })
}
