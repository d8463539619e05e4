//! Decides which requests are retries, and of what. `docs/accuracy.md` explains the method.
//!
//! One client's requests are sorted into series of identical requests. Ids and attempt numbers pair what they can
//! (`observed`). The rest is inferred against the client's own successes: pair by pair where a request seldom recurs
//! (`sparse`), and from rates where it recurs all the time (`crowded`). `chain` then turns pairs into evidence.
//! Nothing here touches a clock, a file or a log format.

mod chain;
mod chance;
mod crowded;
mod delay;
mod evidence;
mod fit;
mod likelihood;
mod observed;
mod open;
mod pair;
mod series;
mod share;
mod sparse;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use evidence::{After, Link, Weight};
pub use open::OpenChains;

use crate::request::{Micros, Request, SECOND};
use chain::Chains;
use crowded::Crowded;
use pair::{Pairs, failed};
use series::{Grouping, Kind};
use sparse::Sparse;

/// The clock-aligned stretch of time that is linked as one.
pub const SLICE: Micros = 300 * SECOND;
/// How far the linker sees on either side of a slice.
pub const CONTEXT: Micros = 60 * SECOND;

/// Scratch space for linking. Results never depend on earlier calls.
#[derive(Default)]
pub struct Linker {
    /// The window behind the open failures that are older than it.
    extended: Vec<Request>,
    grouping: Grouping,
    pairs: Pairs,
    sparse: Sparse,
    crowded: Crowded,
    chains: Chains,
}

impl Linker {
    /// Links one client's requests in one slice.
    ///
    /// `window` holds those that start within [`CONTEXT`] of the slice, sorted by start, end, source and line; `own`
    /// indexes those that start inside it. Appends a link, in index order, for each of these that failed or may be a
    /// retry. `open` carries what earlier slices left, and is updated for later ones.
    pub fn link(
        &mut self,
        window: &[Request],
        own: Range<usize>,
        slice_start: Micros,
        open: &mut OpenChains,
        links: &mut Vec<Link>,
    ) {
        let Self { extended, grouping, pairs, sparse, crowded, chains } = self;
        open.expire(slice_start);
        extended.clear();
        extended.extend(open.requests_before(slice_start - CONTEXT));
        let older = extended.len();
        let rows = if older == 0 {
            window
        } else {
            extended.extend_from_slice(window);
            extended.as_slice()
        };
        let own = own.start + older..own.end + older;
        let slice_end = slice_start + SLICE;

        chains.clear();
        if open.has_tails() || may_hold_retries(rows) {
            grouping.group(rows, older, open);
            pairs.reset(rows.len());
            for series in grouping.series.iter().filter(|series| series.has_ids || series.has_stated_retries) {
                observed::pair(rows, grouping.members(series), open.has_overflowed(), pairs);
            }
            let habit = sparse.pair(rows, grouping, slice_end, open, pairs);
            for series in grouping.series.iter().filter(|series| series.kind == Kind::Crowded) {
                let members = grouping.members(series);
                // Rates need an unbroken stretch of time, which the older failures are not part of.
                let members = &members[members.partition_point(|&row| (row as usize) < older)..];
                let fit = crowded.pair(rows, members, series, habit, open.fit(series.key), pairs);
                if series.is_failing_at(rows, slice_end) {
                    open.remember_fit(series.key, fit, slice_end);
                }
            }
            chains.follow(rows, &own, grouping.order(), pairs, open);
        }

        open.clear_tails();
        for (index, row) in rows[..own.end].iter().enumerate() {
            let found = chains.get(index);
            if found.is_none() && !failed(row) && row.operation_id == 0 {
                continue;
            }
            let step = found.copied().unwrap_or_else(|| chain::Step::first(row));
            if index >= own.start && (row.outcome.draws_retries() || step.weight.high > 0.0) {
                links.push(step.link((index - older) as u32));
            }
            if (index >= own.start || step.carried) && !chains.is_continued(index) {
                open.offer_tail(row, step.chain, slice_end);
            }
        }
        open.bound();
    }
}

/// A quick test that spares most windows the grouping. It may say yes needlessly, but never no wrongly.
fn may_hold_retries(rows: &[Request]) -> bool {
    const MOST_SCANS: usize = 6;
    let mut scans = 0;
    for (index, row) in rows.iter().enumerate() {
        if row.operation_id != 0 || row.stated_attempt > 1 {
            return true;
        }
        if failed(row) {
            scans += 1;
            // The order of equal stamps is not known, so a repeat may stand before its failure.
            let tied = rows[..index].iter().rev().take_while(|other| other.started_at == row.started_at);
            let mut others = tied.chain(&rows[index + 1..]);
            if scans > MOST_SCANS || others.any(|other| other.fingerprint == row.fingerprint) {
                return true;
            }
        }
    }
    false
}
