//! Keeps out of the store what it holds already: a resent batch, an overlapping export, a second format of one log.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use super::queue::Payload;
use super::second_records::SecondRecords;
use crate::daemon::{Component, Daemon};
use crate::dataset::read;
use crate::parse::Options;
use crate::parse::sink::ParsedLog;
use crate::table::copies;

/// Comparing batches with the store is limited by a token bucket: to this share of the time, and this much at once.
const TIME_SHARE: f64 = 0.25;
const MAX_ALLOWANCE: Duration = Duration::from_secs(20);
/// A batch that begins like one of so many recent ones was likely resent, and is compared even with no time left.
const BEGINNINGS_KEPT: usize = 4096;
const BEGINNING_BYTES: usize = 1024;

pub struct Deduplicator {
    /// Seconds that comparing with the store may still take, as of `counted_at`.
    allowance: f64,
    counted_at: Instant,
    /// Hashes of the first bytes of the latest payloads.
    beginnings: VecDeque<u64>,
    second_records: SecondRecords,
}

impl Deduplicator {
    pub fn new() -> Self {
        Self {
            allowance: MAX_ALLOWANCE.as_secs_f64(),
            counted_at: Instant::now(),
            beginnings: VecDeque::new(),
            second_records: SecondRecords::new(),
        }
    }

    /// Whether any of the payloads begins like an earlier one.
    pub fn has_seen(&mut self, payloads: &[(String, Payload)]) -> bool {
        let mut is_known = false;
        for (_, payload) in payloads {
            let text = match payload {
                Payload::Text(text) => &text[..],
                Payload::Telemetry(parsed) => &parsed.events[..],
            };
            let beginning = xxh3_64(&text[..text.len().min(BEGINNING_BYTES)]);
            is_known |= !text.is_empty() && self.beginnings.contains(&beginning);
            self.beginnings.push_back(beginning);
        }
        self.beginnings.drain(..self.beginnings.len().saturating_sub(BEGINNINGS_KEPT));
        is_known
    }

    /// Marks the lines of `log` that must not be stored. Returns the deliveries that are a second record of another log.
    pub fn mark(
        &mut self,
        daemon: &Daemon,
        log: &mut ParsedLog,
        options: &Options,
        is_resent: bool,
    ) -> anyhow::Result<Vec<u32>> {
        let began = Instant::now();
        let earned = TIME_SHARE * began.duration_since(self.counted_at).as_secs_f64();
        self.allowance = (self.allowance + earned).min(MAX_ALLOWANCE.as_secs_f64());
        self.counted_at = began;
        let is_compared = (is_resent || self.allowance > 0.0) && log.tally.requests + log.tally.events > 1;
        let stored = if is_compared { read::overlapping(&daemon.store.dataset(), log, options, false)? } else { None };
        copies::mark(&mut log.table, stored.as_ref())?;
        self.allowance -= began.elapsed().as_secs_f64();
        let deliveries = self.second_records.mark(log)?;
        daemon.set_problem(Component::DoubleRecord, self.second_records.problem());
        Ok(deliveries)
    }
}
