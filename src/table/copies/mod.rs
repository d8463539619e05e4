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

use super::RequestTable;
use super::packing::Core;
use crate::model::time::SECOND;

/// The lines that repeat others, by delivery.
#[derive(Default)]
pub struct Copies(BTreeMap<u32, Vec<Stretch>>);

/// Consecutive lines. A dataset may hold several files of one name, so a line is known by its time as well.
struct Stretch {
    lines: RangeInclusive<u32>,
    /// The seconds in which its requests start.
    seconds: RangeInclusive<u32>,
}

impl Copies {
    #[inline(always)]
    pub fn contains(&self, core: &Core) -> bool {
        let holds = |stretch: &Stretch| stretch.seconds.contains(&((core.started_at() / SECOND) as u32));
        !self.0.is_empty() && self.around(core.delivery(), core.line).is_some_and(holds)
    }

    fn around(&self, delivery: u32, line: u32) -> Option<&Stretch> {
        let stretches = self.0.get(&delivery)?;
        let next = stretches.get(stretches.partition_point(|stretch| *stretch.lines.end() < line))?;
        next.lines.contains(&line).then_some(next)
    }

    /// A delivery's lines must be added in order.
    fn add(&mut self, delivery: u32, line: u32, second: u32) {
        let stretches = self.0.entry(delivery).or_default();
        match stretches.last_mut() {
            Some(Stretch { lines, seconds }) if lines.end() + 1 >= line => {
                *lines = *lines.start()..=line;
                *seconds = second.min(*seconds.start())..=second.max(*seconds.end());
            }
            _ => stretches.push(Stretch { lines: line..=line, seconds: second..=second }),
        }
    }

    /// Makes these the copies of a delivery that is one file or batch.
    pub fn replace(&mut self, delivery: u32, mut lines: Vec<u32>) {
        lines.sort_unstable();
        let stretch = |run: &[u32]| Stretch { lines: run[0]..=run[run.len() - 1], seconds: 0..=u32::MAX };
        self.0.insert(delivery, lines.chunk_by(|line, next| line + 1 == *next).map(stretch).collect());
    }

    fn add_whole(&mut self, delivery: u32) {
        self.0.insert(delivery, vec![Stretch { lines: 0..=u32::MAX, seconds: 0..=u32::MAX }]);
    }
}

/// Marks the lines of `table` that repeat a run of its own, or of the `stored` requests. They are counted as they are left out.
pub fn mark(table: &mut RequestTable, stored: Option<&RequestTable>) -> io::Result<()> {
    let deliveries = &table.names.deliveries;
    let has_new_lines = deliveries.iter().any(|delivery| !delivery.is_stored);
    if has_new_lines && (deliveries.len() > 1 || table.goes_back || stored.is_some()) {
        table.copies = runs::find(&twins::find(table, stored)?);
    }
    Ok(())
}

/// Leaves out a log that records only what another does, in a poorer format. `stored` requests are never left out.
///
/// Returns a sentence on each. Fails where two logs record the same requests and neither can stand for both.
pub fn settle_double_records(table: &mut RequestTable, stored: Option<&RequestTable>) -> anyhow::Result<Vec<String>> {
    let mut memory = TrafficMemory::default();
    if let Some(stored) = stored {
        memory.add(stored);
    }
    let recorders = memory.add(table);
    let doubles = memory.double_records();
    for double in &doubles {
        let own: Vec<_> = recorders.iter().filter(|(_, held)| held.contains(&double.lesser)).collect();
        let can_leave_out = double.is_redundant && own.iter().all(|(_, held)| held.len() == 1);
        ensure!(can_leave_out, "{double}, so each would count twice and look like a retry. Give only one of them");
        for (&delivery, _) in own {
            table.copies.add_whole(delivery);
        }
    }
    Ok(doubles.iter().map(|double| format!("{double}. They count once.")).collect())
}
