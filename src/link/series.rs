//! Sorts a window into series: the rows that could be attempts at one operation.

use super::OpenChains;
use super::notable::keep_rows;
use super::pair::failed;
use super::tuning;
use crate::hints::prefetch;
use crate::model::request::{Outcome, Request, Traits};
use crate::model::time::Micros;

/// Up to this many rows, the table that numbers them is in the processor's cache.
const CACHED_ROWS: usize = 8192;
const FETCHED_AHEAD: usize = 16;
const MIX: u64 = 0x9E37_79B9_7F4A_7C15;

/// How the retries of a series are inferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// New work seldom repeats this request, so each repeat can be weighed by itself.
    #[default]
    Sparse,
    /// New work repeats this request all the time, so only rates can tell.
    Crowded,
    /// Ids or attempt numbers say all that can be known.
    Settled,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Series {
    pub key: u64,
    pub kind: Kind,
    pub endpoint: u32,
    start: u32,
    pub len: u32,
    last: u32,
    /// Rows that can draw a retry; see [`Series::draws_retry`].
    pub failures: u32,
    /// Successes after which the request came again: the control for repeats after a failure.
    pub recurrences: u32,
    pub has_ids: bool,
    pub has_stated_retries: bool,
    ignores_permanent: bool,
    /// It is one permanent error, such as a 404, that was let go.
    pub is_stray: bool,
}

impl Series {
    pub fn draws_retry(&self, row: &Request) -> bool {
        failed(row) && !(self.ignores_permanent && row.outcome == Outcome::Permanent)
    }

    /// Whether the trouble may run on into the next slice, which may then hold no success to compare with.
    pub fn is_failing_at(&self, rows: &[Request], slice_end: Micros) -> bool {
        let last = &rows[self.last as usize];
        last.started_at >= slice_end - crate::model::time::CONTEXT && self.draws_retry(last)
    }

    fn count(&mut self, marks: &[Mark], members: &[u32]) {
        let mut successes = 0;
        let mut permanent = 0;
        let mut run = 0;
        let mut longest_run = 0_u32;
        for &member in members {
            let Mark { is_failed, is_permanent, is_stated_retry } = marks[member as usize];
            successes += u32::from(!is_failed);
            permanent += u32::from(is_permanent);
            run = if is_permanent { run + 1 } else { 0 };
            longest_run = longest_run.max(run);
            self.has_stated_retries |= is_stated_retry;
            self.last = member;
        }
        self.ignores_permanent = successes > 0 && longest_run < tuning::MIN_PERMANENT_RUN;
        self.failures = self.len - successes - if self.ignores_permanent { permanent } else { 0 };
        self.recurrences = successes - u32::from(!marks[self.last as usize].is_failed);
        self.is_stray = self.len == 1 && permanent == 1;
    }
}

/// What counting needs of a row. The rows of a large window are too many for the processor's cache, and these are not.
#[derive(Clone, Copy, Default)]
struct Mark {
    is_failed: bool,
    is_permanent: bool,
    is_stated_retry: bool,
}

/// Numbers keys in order of first sight. Unlike a hash map, it resets in time proportional to the window at hand.
#[derive(Default)]
pub struct Numbering {
    /// One more than the index into `keys`; 0 for an empty slot.
    slots: Vec<u32>,
    keys: Vec<u64>,
}

impl Numbering {
    /// Forgets everything, and makes room for `most` distinct keys.
    pub fn reset(&mut self, most: usize) {
        self.keys.clear();
        self.slots.clear();
        self.slots.resize((4 * most).next_power_of_two(), 0);
    }

    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        ((key ^ (key >> 32)).wrapping_mul(MIX) >> 32) as usize & (self.slots.len() - 1)
    }

    #[inline(always)]
    fn expect(&self, key: u64) {
        prefetch(&self.slots, self.home(key));
    }

    #[inline(always)]
    pub fn number(&mut self, key: u64) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = self.home(key);
        loop {
            match self.slots[slot] as usize {
                0 => {
                    self.keys.push(key);
                    self.slots[slot] = self.keys.len() as u32;
                    return self.keys.len() - 1;
                }
                taken if self.keys[taken - 1] == key => return taken - 1,
                _ => slot = (slot + 1) & mask,
            }
        }
    }
}

#[derive(Default)]
pub struct Grouping {
    pub series: Vec<Series>,
    /// Rows by series, and by time within each.
    order: Vec<u32>,
    /// The rows that are grouped, and the number of each one's series.
    kept: Vec<u32>,
    numbered: Vec<u32>,
    /// By row; only those of the grouped rows are up to date.
    marks: Vec<Mark>,
    numbering: Numbering,
}

impl Grouping {
    /// Groups `rows`, of which the first `older` were carried over from before the window.
    ///
    /// Leaves out most endpoints that have no `notable` row, since they hold no retry and are the control for none.
    pub fn group(&mut self, rows: &[Request], notable: &[u32], older: usize, open: &OpenChains) {
        let bit = |row: &Request| 1_u64 << (row.endpoint % 64);
        // A client's own id may tie requests to different endpoints.
        let bits = |row: &Request| if row.operation_id == 0 { bit(row) } else { u64::MAX };
        let wanted = notable.iter().fold(0, |wanted, &row| wanted | bits(&rows[row as usize]));
        let is_wanted = |row: &Request| (wanted & bit(row) != 0) & !row.traits.has(Traits::SECOND_HOP);
        keep_rows(rows.len(), &mut self.kept, |row| is_wanted(&rows[row]));
        self.series.clear();
        self.numbered.clear();
        self.marks.resize(rows.len().max(self.marks.len()), Mark::default());
        self.numbering.reset(self.kept.len());
        for (position, &index) in self.kept.iter().enumerate() {
            if let Some(&later) = self.kept.get(position + FETCHED_AHEAD).filter(|_| self.kept.len() > CACHED_ROWS) {
                self.numbering.expect(key(&rows[later as usize]));
                prefetch(rows, later as usize + 2 * FETCHED_AHEAD);
            }
            let row = &rows[index as usize];
            let is_permanent = row.outcome == Outcome::Permanent;
            let is_stated_retry = row.stated_attempt > 1;
            self.marks[index as usize] = Mark { is_failed: failed(row), is_permanent, is_stated_retry };
            let key = key(row);
            let number = self.numbering.number(key);
            if number == self.series.len() {
                self.series.push(Series {
                    key,
                    endpoint: row.endpoint,
                    has_ids: row.operation_id != 0,
                    ..Series::default()
                });
            }
            self.series[number].len += 1;
            self.numbered.push(number as u32);
        }

        let mut end = 0;
        for series in &mut self.series {
            end += series.len;
            series.start = end;
        }
        self.order.clear();
        self.order.resize(self.numbered.len(), 0);
        for (&index, &number) in self.kept.iter().zip(&self.numbered).rev() {
            let series = &mut self.series[number as usize];
            series.start -= 1;
            self.order[series.start as usize] = index;
        }

        for series in &mut self.series {
            let members = &mut self.order[series.start as usize..][..series.len as usize];
            if members.len() > 1 && rows[members[0] as usize].traits.has(Traits::WHOLE_SECONDS) {
                order_ties(rows, members);
            }
            series.count(&self.marks, members);
            let is_common = members.len() * tuning::CROWDED_ONE_IN >= rows.len()
                || series.recurrences >= tuning::FREQUENT_RECURRENCES;
            let is_crowded = series.failures >= tuning::CROWDED_MIN_FAILURES
                && series.last as usize >= older
                && ((series.recurrences >= tuning::CROWDED_MIN_RECURRENCES && is_common)
                    || open.fit(series.key).is_some());
            series.kind = if series.has_ids || (is_crowded && series.has_stated_retries) {
                Kind::Settled
            } else if is_crowded {
                Kind::Crowded
            } else {
                Kind::Sparse
            };
        }
    }

    /// Has a series fetched that comes soon after the one with this number.
    #[inline(always)]
    pub fn expect_after(&self, number: usize, rows: &[Request]) {
        if let Some(later) = self.series.get(number + FETCHED_AHEAD).filter(|_| rows.len() > CACHED_ROWS) {
            prefetch(rows, later.last as usize);
            prefetch(rows, later.last as usize + 1);
        }
    }

    pub fn members(&self, series: &Series) -> &[u32] {
        &self.order[series.start as usize..][..series.len as usize]
    }

    /// Every row, with each failure before the retries that may be paired with it.
    pub fn order(&self) -> &[u32] {
        &self.order
    }
}

fn key(row: &Request) -> u64 {
    match row.operation_id {
        0 => row.fingerprint ^ u64::from(row.length).wrapping_mul(MIX),
        id if row.traits.has(Traits::CLIENT_SIDE) => id,
        // A gateway may see one id on the several different requests of one job.
        id => id.wrapping_mul(MIX) ^ row.fingerprint,
    }
}

/// Puts rows with equal stamps in their likeliest order, which need not be that of their lines.
fn order_ties(rows: &[Request], members: &mut [u32]) {
    let row = |member: u32| &rows[member as usize];
    let first = row(members[0]);
    let last = row(members[members.len() - 1]);
    if first.source == last.source && first.line > last.line {
        members.chunk_by_mut(|&a, &b| row(a).started_at == row(b).started_at).for_each(|tied| tied.reverse());
    }
    // A lone success in the last second is what ended the chain.
    let mut successes = members.iter().enumerate().filter(|&(_, &member)| !failed(row(member))).map(|(at, _)| at);
    if let (Some(at), None) = (successes.next(), successes.next())
        && row(members[at]).started_at == last.started_at
    {
        members[at..].rotate_left(1);
    }
}
