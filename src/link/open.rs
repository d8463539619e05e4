//! What one slice of a client's traffic leaves for the next.

use super::adjust::AdjustedFit;
use super::chain::ChainState;
use super::chance::ChanceRate;
use super::pair::{failed, horizon};
use super::tuning;
use crate::model::request::{Request, Traits};
use crate::model::time::{CONTEXT, Micros, SLICE};

/// The most open chains that are kept for a client, which bounds its memory.
const MAX_TAILS: usize = 16_384;
/// The most fits, and the most chance rates, that are kept for a client.
const MAX_ENTRIES: usize = 32;

/// A client's chains that may still go on, and what its successes showed before they stopped. Bounded in size.
#[derive(Clone, Debug, Default)]
pub struct OpenChains {
    /// In the order of a window.
    tails: Vec<Tail>,
    /// By the key of the series.
    fits: ExpiringMap<AdjustedFit>,
    /// By endpoint.
    chances: ExpiringMap<ChanceRate>,
    has_overflowed: bool,
}

/// The latest attempt of a chain.
#[derive(Clone, Debug)]
struct Tail {
    request: Request,
    chain: ChainState,
    until: Micros,
}

/// Values by key, each with the time until which it holds.
#[derive(Clone, Debug, Default)]
struct ExpiringMap<T> {
    entries: Vec<ExpiringEntry<T>>,
}

#[derive(Clone, Debug)]
struct ExpiringEntry<T> {
    key: u64,
    until: Micros,
    value: T,
}

impl<T: Copy> ExpiringMap<T> {
    fn get(&self, key: u64) -> Option<T> {
        self.entries.iter().find(|entry| entry.key == key).map(|entry| entry.value)
    }

    /// Keeps a value through the slice that begins at `slice_end`, if there is room.
    fn set(&mut self, key: u64, value: T, slice_end: Micros) {
        self.entries.retain(|entry| entry.key != key);
        if self.entries.len() < MAX_ENTRIES {
            self.entries.push(ExpiringEntry { key, until: slice_end + SLICE - 1, value });
        }
    }

    fn expire(&mut self, now: Micros) {
        self.entries.retain(|entry| entry.until >= now);
    }
}

impl OpenChains {
    pub fn is_empty(&self) -> bool {
        self.tails.is_empty() && self.fits.entries.is_empty() && self.chances.entries.is_empty()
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
        for entry in &mut self.chances.entries {
            entry.key = endpoint(entry.key as u32).into();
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
    pub(super) fn locate_tails(&self, rows: &[Request]) -> impl Iterator<Item = (usize, ChainState)> {
        self.tails.iter().filter_map(move |tail| Some((locate(rows, &tail.request)?, tail.chain)))
    }

    pub(super) fn clear_tails(&mut self) {
        self.tails.clear();
    }

    /// Keeps an attempt that nothing has followed yet, if a later slice may need it. Offers come in window order.
    pub(super) fn offer_tail(&mut self, row: &Request, chain: ChainState, slice_end: Micros) {
        let has_id = row.operation_id != 0;
        if !(failed(row) || (has_id && row.traits.has(Traits::CLIENT_SIDE))) {
            return;
        }
        let until = row.ended_at + horizon(row) + if has_id { tuning::ID_LIFETIME } else { 0 };
        // The next window sees a late first attempt in its context, so there is nothing to carry for it.
        let is_in_next_window = row.started_at >= slice_end - CONTEXT && until < slice_end + SLICE;
        if until >= slice_end && !(is_in_next_window && chain.attempt == 1) {
            self.tails.push(Tail { request: *row, chain, until });
        }
    }

    /// Drops the oldest chains when there are too many.
    pub(super) fn drop_excess_tails(&mut self) {
        if self.tails.len() > MAX_TAILS {
            self.tails.drain(..self.tails.len() - MAX_TAILS);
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

    pub(super) fn chance(&self, endpoint: u32) -> Option<ChanceRate> {
        self.chances.get(u64::from(endpoint))
    }

    pub(super) fn remember_chance(&mut self, endpoint: u32, chance: ChanceRate, slice_end: Micros) {
        self.chances.set(u64::from(endpoint), chance, slice_end);
    }
}

/// The index of `wanted` among a window's `rows`.
fn locate(rows: &[Request], wanted: &Request) -> Option<usize> {
    let time = |row: &Request| (row.started_at, row.ended_at);
    let place = |row: &Request| (row.source, row.line);
    let is_wanted = |row: &Request| place(row) == place(wanted) && row.fingerprint == wanted.fingerprint;
    let first = rows.partition_point(|row| time(row) < time(wanted));
    let ties = rows[first..].partition_point(|row| time(row) == time(wanted));
    let tied = &rows[first..first + ties];
    // Rows with equal times need not be in the order of their sources' numbers, so a miss is followed by a scan.
    let offset = match tied.binary_search_by_key(&place(wanted), place) {
        Ok(offset) if is_wanted(&tied[offset]) => offset,
        _ => tied.iter().position(is_wanted)?,
    };
    Some(first + offset)
}
