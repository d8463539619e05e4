//! What one slice of a client's traffic leaves for the next.

use super::adjust::AdjustedFit;
use super::chain::Chain;
use super::chance::Chance;
use super::pair::{failed, horizon};
use super::tuning;
use crate::model::request::{Request, Traits};
use crate::model::time::{CONTEXT, Micros, SLICE};

const MOST_TAILS: usize = 16_384;
const MOST_LESSONS: usize = 32;

/// A client's chains that may still go on, and what its successes showed before they stopped. Bounded in size.
#[derive(Clone, Debug, Default)]
pub struct OpenChains {
    /// In the order of a window.
    tails: Vec<Tail>,
    fits: Lessons<AdjustedFit>,
    chances: Lessons<Chance>,
    has_overflowed: bool,
}

/// The latest attempt of a chain.
#[derive(Clone, Debug)]
struct Tail {
    request: Request,
    chain: Chain,
    until: Micros,
}

/// Values by key, each with the time until which it holds.
#[derive(Clone, Debug, Default)]
struct Lessons<T>(Vec<(u64, Micros, T)>);

impl<T: Copy> Lessons<T> {
    fn get(&self, key: u64) -> Option<T> {
        self.0.iter().find(|lesson| lesson.0 == key).map(|lesson| lesson.2)
    }

    /// Keeps a value through the slice that begins at `slice_end`.
    fn set(&mut self, key: u64, value: T, slice_end: Micros) {
        self.0.retain(|lesson| lesson.0 != key);
        if self.0.len() < MOST_LESSONS {
            self.0.push((key, slice_end + SLICE - 1, value));
        }
    }

    fn expire(&mut self, now: Micros) {
        self.0.retain(|lesson| lesson.1 >= now);
    }
}

impl OpenChains {
    pub fn is_empty(&self) -> bool {
        self.tails.is_empty() && self.fits.0.is_empty() && self.chances.0.is_empty()
    }

    /// Drops what no request that starts at `now` or later can continue.
    pub fn expire(&mut self, now: Micros) {
        self.tails.retain(|tail| tail.until >= now);
        self.fits.expire(now);
        self.chances.expire(now);
        self.has_overflowed &= !self.tails.is_empty();
    }

    /// Gives endpoints and sources the numbers that they have in the requests to come.
    pub fn renumber(&mut self, mut endpoint: impl FnMut(u32) -> u32, mut source: impl FnMut(u32) -> u32) {
        for tail in &mut self.tails {
            tail.request.endpoint = endpoint(tail.request.endpoint);
            tail.request.source = source(tail.request.source);
        }
        for lesson in &mut self.chances.0 {
            lesson.0 = endpoint(lesson.0 as u32).into();
        }
    }

    pub(super) fn has_tails(&self) -> bool {
        !self.tails.is_empty()
    }

    /// Whether chains were dropped for lack of room.
    pub(super) fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    pub(super) fn requests_before(&self, time: Micros) -> impl Iterator<Item = Request> {
        self.tails.iter().map(|tail| tail.request).take_while(move |request| request.started_at < time)
    }

    /// The chain of each of `rows` that was left open, with its index.
    pub(super) fn locate_tails(&self, rows: &[Request]) -> impl Iterator<Item = (usize, Chain)> {
        let time = |row: &Request| (row.started_at, row.ended_at);
        let identity = |row: &Request| (row.source, row.line, row.fingerprint);
        self.tails.iter().filter_map(move |tail| {
            // A source that has left the window has lost its place in the order, so only the times are searched.
            let first = rows.partition_point(|row| time(row) < time(&tail.request));
            let tied = &rows[first..][..rows[first..].partition_point(|row| time(row) == time(&tail.request))];
            let place = |row: &Request| (row.source, row.line);
            let found = tied.binary_search_by_key(&place(&tail.request), place).ok();
            let found = found.filter(|&at| identity(&tied[at]) == identity(&tail.request));
            let offset = found.or_else(|| tied.iter().position(|row| identity(row) == identity(&tail.request)))?;
            Some((first + offset, tail.chain))
        })
    }

    pub(super) fn clear_tails(&mut self) {
        self.tails.clear();
    }

    /// Keeps an attempt that nothing has followed yet, if a later slice may need it. Offers come in window order.
    pub(super) fn offer_tail(&mut self, row: &Request, chain: Chain, slice_end: Micros) {
        let has_id = row.operation_id != 0;
        if !(failed(row) || (has_id && row.traits.has(Traits::CLIENT_SIDE))) {
            return;
        }
        let until = row.ended_at + horizon(row) + if has_id { tuning::ID_LIFETIME } else { 0 };
        let is_in_next_window = row.started_at >= slice_end - CONTEXT && until < slice_end + SLICE;
        if until >= slice_end && !(is_in_next_window && chain.attempt == 1) {
            self.tails.push(Tail { request: *row, chain, until });
        }
    }

    /// Drops the oldest chains when there are too many.
    pub(super) fn bound(&mut self) {
        if self.tails.len() > MOST_TAILS {
            self.tails.drain(..self.tails.len() - MOST_TAILS);
            self.tails.shrink_to_fit();
            self.has_overflowed = true;
        }
    }

    pub(super) fn fit(&self, series: u64) -> Option<AdjustedFit> {
        self.fits.get(series)
    }

    pub(super) fn remember_fit(&mut self, series: u64, fit: AdjustedFit, slice_end: Micros) {
        self.fits.set(series, fit, slice_end);
    }

    pub(super) fn chance(&self, endpoint: u32) -> Option<Chance> {
        self.chances.get(u64::from(endpoint))
    }

    pub(super) fn remember_chance(&mut self, endpoint: u32, chance: Chance, slice_end: Micros) {
        self.chances.set(u64::from(endpoint), chance, slice_end);
    }
}
