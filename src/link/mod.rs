//! Decides which requests are retries, and of what. `docs/accuracy.md` explains the method.
//!
//! One client's requests are sorted into series of identical requests. Ids and attempt numbers pair what they can
//! (`observed`). The rest is inferred against the client's own successes: pair by pair where a request seldom recurs
//! (`sparse`), and from rates where it recurs all the time (`crowded`). `chain` then turns pairs into evidence.
//! Nothing here touches a clock, a file or a log format.

mod adjust;
pub mod carry;
mod chain;
mod chance;
mod crowded;
mod delay;
pub mod driver;
mod evidence;
mod fit;
mod likelihood;
mod notable;
mod observed;
mod open;
mod pair;
mod series;
mod share;
mod sparse;
#[cfg(test)]
mod tests;
mod tuning;

use std::ops::Range;

pub use evidence::{After, Link, Weight};
pub use notable::find_notable;
pub use open::OpenChains;

use crate::model::request::Request;
use crate::model::time::{CONTEXT, Micros, SLICE};
use chain::Chains;
use crowded::Crowded;
use pair::{Pairs, failed};
use series::{Grouping, Kind};
use sparse::Sparse;

/// One client's requests in and around one slice. All indexes are into `requests`.
pub struct Window<'a> {
    pub requests: &'a [Request],
    /// Those that start within [`CONTEXT`] of the slice, sorted by start, end, source and line.
    pub seen: Range<usize>,
    /// Those that start inside it.
    pub own: Range<usize>,
    /// Those seen that [`find_notable`] finds.
    pub notable: &'a [u32],
}

/// Scratch space for linking. Results never depend on earlier calls.
#[derive(Default)]
pub struct Linker {
    /// The window behind the open failures that are older than it.
    extended: Vec<Request>,
    notable: Vec<u32>,
    grouping: Grouping,
    pairs: Pairs,
    sparse: Sparse,
    crowded: Crowded,
    chains: Chains,
}

impl Linker {
    /// Emits a link, in index order, for each of the window's own requests that failed or may be a retry.
    ///
    /// `open` carries what earlier slices left, and is updated for later ones.
    pub fn link(
        &mut self,
        window: &Window<'_>,
        slice_start: Micros,
        open: &mut OpenChains,
        mut emit: impl FnMut(Link),
    ) {
        let Self { extended, notable, grouping, pairs, sparse, crowded, chains } = self;
        let first = window.seen.start;
        let seen = &window.requests[window.seen.clone()];
        open.expire(slice_start);
        extended.clear();
        extended.extend(open.requests_before(slice_start - CONTEXT));
        let older = extended.len();
        let rows = if older == 0 {
            seen
        } else {
            extended.extend_from_slice(seen);
            extended.as_slice()
        };
        let own = window.own.start - first + older..window.own.end - first + older;
        notable.clear();
        notable.extend((0..older as u32).chain(window.notable.iter().map(|row| row - first as u32 + older as u32)));
        let slice_end = slice_start + SLICE;

        chains.clear();
        if open.has_tails() || notable::may_hold_retries(rows, notable) {
            grouping.group(rows, notable, older, open);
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
            chains.add_placed(notable);
        }

        open.clear_tails();
        for index in notable.iter().map(|&row| row as usize).take_while(|&index| index < own.end) {
            let row = &rows[index];
            let found = chains.get(index);
            if found.is_none() && !failed(row) && row.operation_id == 0 {
                continue;
            }
            let step = found.copied().unwrap_or_else(|| chain::Step::first(row));
            if index >= own.start && (row.outcome.draws_retries() || step.weight.high > 0.0) {
                emit(step.link((index - older + first) as u32));
            }
            if (index >= own.start || step.carried) && !chains.is_continued(index) {
                open.offer_tail(row, step.chain, slice_end);
            }
        }
        open.bound();
    }
}
