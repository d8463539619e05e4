//! Keeps out of the store what it holds already: a resent batch, an overlapping export, a second format of one log.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use super::Payload;
use crate::daemon::{Daemon, Part};
use crate::ingest::Options;
use crate::ingest::copies::{self, DoubleRecord, Recorder, TrafficMemory};
use crate::ingest::sink::Log;
use crate::request::{MINUTE, Micros};
use crate::store::read;

/// Comparing batches with the store may take this share of the intake's time, and this much at a stretch.
const TIME_SHARE: f64 = 0.25;
const LONGEST_STRETCH: Duration = Duration::from_secs(20);
/// A batch that begins like one of so many recent ones is compared whatever the time.
const BEGINNINGS_KEPT: usize = 4096;
const BEGINNING_BYTES: usize = 1024;
/// The sample of the traffic is begun afresh this often, and compared no more often than every so many seconds.
const SAMPLE_LIFETIME: Duration = Duration::from_secs(600);
const COMPARISON_INTERVAL: Duration = Duration::from_secs(1);
/// A log is left out only if another has nearly all of its requests, and is no further behind than this.
const CONTAINED_SHARE: f64 = 0.95;
const STAND_IN_LAG: Micros = MINUTE;

pub struct Repeats {
    /// Seconds that comparing with the store may still take, as of `counted_at`.
    allowance: f64,
    counted_at: Instant,
    beginnings: VecDeque<u64>,
    traffic: TrafficMemory,
    sampled_since: Instant,
    compared_at: Option<Instant>,
    /// By its lesser recorder, each pair that records the same requests.
    doubles: BTreeMap<Recorder, DoubleRecord>,
    /// The latest stamp of each recorder that stands in for another.
    reached: BTreeMap<Recorder, Micros>,
}

impl Repeats {
    pub fn new() -> Self {
        Self {
            allowance: LONGEST_STRETCH.as_secs_f64(),
            counted_at: Instant::now(),
            beginnings: VecDeque::new(),
            traffic: TrafficMemory::default(),
            sampled_since: Instant::now(),
            compared_at: None,
            doubles: BTreeMap::new(),
            reached: BTreeMap::new(),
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

    /// Marks the lines of `log` that must not be stored.
    pub fn mark(&mut self, daemon: &Daemon, log: &mut Log, options: &Options, is_resent: bool) -> anyhow::Result<()> {
        let began = Instant::now();
        let earned = TIME_SHARE * began.duration_since(self.counted_at).as_secs_f64();
        self.allowance = (self.allowance + earned).min(LONGEST_STRETCH.as_secs_f64());
        self.counted_at = began;
        let is_compared = (is_resent || self.allowance > 0.0) && log.tally.requests + log.tally.events > 1;
        let stored = if is_compared { read::overlapping(&daemon.store.dataset(), log, options, false)? } else { None };
        copies::mark(log, stored.as_ref())?;
        self.allowance -= began.elapsed().as_secs_f64();
        self.leave_out_second_records(daemon, log);
        Ok(())
    }

    fn leave_out_second_records(&mut self, daemon: &Daemon, log: &mut Log) {
        let Some((_, latest)) = log.tally.span else { return };
        if self.sampled_since.elapsed() > SAMPLE_LIFETIME {
            self.traffic = TrafficMemory::default();
            self.sampled_since = Instant::now();
        }
        let recorders = self.traffic.add(log);
        if self.traffic.has_several_formats() && self.compared_at.is_none_or(|at| at.elapsed() > COMPARISON_INTERVAL) {
            self.compared_at = Some(Instant::now());
            for double in self.traffic.double_records() {
                // Two logs must not each be left out in favour of the other.
                if !self.doubles.contains_key(&double.greater) {
                    self.reached.entry(double.greater.clone()).or_insert(latest);
                    self.doubles.insert(double.lesser.clone(), double);
                }
            }
        }
        for recorder in recorders.values().flatten() {
            if let Some(reached) = self.reached.get_mut(recorder) {
                *reached = latest.max(*reached);
            }
        }
        self.doubles.retain(|_, double| self.reached[&double.greater] >= latest - 10 * STAND_IN_LAG);
        let is_covered = |double: &DoubleRecord| {
            double.share >= CONTAINED_SHARE && self.reached[&double.greater] >= latest - STAND_IN_LAG
        };
        for (&delivery, held) in &recorders {
            if held.iter().all(|recorder| self.doubles.get(recorder).is_some_and(is_covered)) {
                log.copies.add_whole(delivery);
            }
        }
        let problem = self.doubles.values().next().map(|double| match is_covered(double) {
            true => format!("{double}. The lesser record is left out, so follow or send only one."),
            false => format!("{double}, and they count twice. Follow or send only one."),
        });
        daemon.set_problem(Part::DoubleRecord, problem);
    }
}
