//! Finds requests that are in the input twice: overlapping exports, resent batches, and one traffic in two formats.
//!
//! Identical lines prove nothing by themselves, since a client that retries within a second writes them too. What no
//! client does is to repeat a long run of everyone's lines in the same order, successes included. `twins` finds the
//! requests that equal another, and `runs` finds such runs among them. Lines in different formats are never equal, so
//! `formats` compares a sample of what every format records.

mod formats;
mod runs;
mod twins;

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;

use anyhow::ensure;

pub use formats::{DoubleRecord, Recorder, Recording, Sighting, TrafficMemory, TrafficSample};

use super::sink::Log;

/// The lines that repeat others, by delivery.
#[derive(Default)]
pub struct Copies(BTreeMap<u32, Vec<RangeInclusive<u32>>>);

impl Copies {
    #[inline(always)]
    pub fn contains(&self, delivery: u32, line: u32) -> bool {
        !self.0.is_empty() && self.0.get(&delivery).is_some_and(|ranges| holds(ranges, line))
    }

    /// A delivery's lines must be added in order.
    fn add(&mut self, delivery: u32, line: u32) {
        let ranges = self.0.entry(delivery).or_default();
        match ranges.last_mut() {
            Some(last) if last.end() + 1 == line => *last = *last.start()..=line,
            _ => ranges.push(line..=line),
        }
    }

    /// Whether the delivery is left out as a second record of another log.
    pub fn has_whole(&self, delivery: u32) -> bool {
        self.contains(delivery, u32::MAX) && self.contains(delivery, 0)
    }

    pub fn add_whole(&mut self, delivery: u32) {
        self.0.insert(delivery, vec![0..=u32::MAX]);
    }
}

fn holds(ranges: &[RangeInclusive<u32>], line: u32) -> bool {
    ranges.get(ranges.partition_point(|range| *range.end() < line)).is_some_and(|range| range.contains(&line))
}

/// Marks the lines of `log` that repeat a run of its own, or of the `stored` requests. They are counted as they are left out.
pub fn mark(log: &mut Log, stored: Option<&Log>) -> io::Result<()> {
    let deliveries = &log.names.deliveries;
    let has_new_lines = deliveries.iter().any(|delivery| !delivery.is_stored);
    if has_new_lines && (deliveries.len() > 1 || log.goes_back || stored.is_some()) {
        log.copies = runs::find(&twins::find(log, stored)?);
    }
    Ok(())
}

/// Leaves out a log that records only what another does, in a poorer format. `stored` requests are never left out.
///
/// Fails where two logs record the same requests and neither can stand for both.
pub fn settle_double_records(log: &mut Log, stored: Option<&Log>) -> anyhow::Result<()> {
    let mut memory = TrafficMemory::default();
    if let Some(stored) = stored {
        memory.add(stored);
    }
    let recorders = memory.add(log);
    let doubles = memory.double_records();
    for double in &doubles {
        let own: Vec<_> = recorders.iter().filter(|(_, held)| held.contains(&double.lesser)).collect();
        let can_leave_out = double.is_redundant && own.iter().all(|(_, held)| held.len() == 1);
        ensure!(can_leave_out, "{double}, so each would count twice and look like a retry. Give only one of them");
        for (&delivery, _) in own {
            log.copies.add_whole(delivery);
        }
        log.tally.second_records.push(format!("{double}. They count once."));
    }
    Ok(())
}
