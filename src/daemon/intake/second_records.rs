//! Stores one traffic once when it comes in two formats. Each second is taken from whichever log brings it first.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use crate::model::request::Request;
use crate::model::time::SECOND;
use crate::parse::sink::ParsedLog;
use crate::table::copies::{DoubleRecord, Recorder, TrafficMemory};
use crate::table::packing;
use crate::table::shards::SHARDS;

/// The sample is begun afresh this often, and a log that has not been heard for this long is forgotten.
const LIFETIME: Duration = Duration::from_secs(600);
/// Small batches are compared no more often than this.
const COMPARISON_INTERVAL: Duration = Duration::from_secs(1);
const LARGE_BATCH: u64 = 100;
/// A log can stand in for another only if it has nearly all of its requests.
const CONTAINED_SHARE: f64 = 0.95;
const SECONDS_KEPT: usize = 100_000;

pub struct SecondRecords {
    traffic: TrafficMemory,
    sampled_since: Instant,
    compared_at: Option<Instant>,
    doubles: Vec<DoubleRecord>,
    stored: BTreeMap<Recorder, StoredSeconds>,
}

struct StoredSeconds {
    heard_at: Instant,
    /// The latest seconds that the store has from this recorder.
    seconds: BTreeSet<u32>,
}

struct DeliveredLine {
    number: u32,
    /// The second in which its request ended.
    second: u32,
    is_copy: bool,
}

impl SecondRecords {
    pub fn new() -> Self {
        Self {
            traffic: TrafficMemory::default(),
            sampled_since: Instant::now(),
            compared_at: None,
            doubles: Vec::new(),
            stored: BTreeMap::new(),
        }
    }

    /// Marks the lines whose second the store has from another log, and returns their deliveries.
    pub fn mark(&mut self, log: &mut ParsedLog) -> io::Result<Vec<u32>> {
        self.forget();
        let recorders = self.traffic.add(&log.table);
        let is_due = self.compared_at.is_none_or(|at| at.elapsed() > COMPARISON_INTERVAL);
        if self.traffic.has_several_formats() && (is_due || log.tally.used >= LARGE_BATCH) {
            self.compared_at = Some(Instant::now());
            for double in self.traffic.double_records() {
                let is_in = |recorder: &Recorder| [&double.lesser, &double.greater].contains(&recorder);
                self.doubles.retain(|known| !(is_in(&known.lesser) && is_in(&known.greater)));
                self.doubles.push(double);
            }
        }
        let mut lines = lines_by_delivery(log)?;
        let mut deliveries: Vec<(u32, &Recorder)> = recorders
            .iter()
            .filter(|(_, recorders)| recorders.len() == 1)
            .map(|(&delivery, recorders)| (delivery, &recorders[0]))
            .collect();
        // Where both logs bring a second at once, it is taken from the log that has more requests, which so goes first.
        deliveries.sort_by_key(|(_, recorder)| self.doubles.iter().any(|double| double.lesser == **recorder));
        let mut marked = Vec::new();
        for (delivery, recorder) in deliveries {
            let mut lines = std::mem::take(&mut lines[delivery as usize]);
            if self.mark_lines(recorder, &mut lines) {
                let copies = lines.iter().filter(|line| line.is_copy).map(|line| line.number).collect();
                log.table.copies.replace(delivery, copies);
                marked.push(delivery);
            }
        }
        Ok(marked)
    }

    /// Marks the lines whose second the store has only from a log that stands in for this one. Says whether there were any.
    fn mark_lines(&mut self, recorder: &Recorder, lines: &mut [DeliveredLine]) -> bool {
        let mut own = self.stored.remove(recorder).map(|stored| stored.seconds).unwrap_or_default();
        let stand_in = |double: &DoubleRecord| match recorder {
            _ if double.share < CONTAINED_SHARE => None,
            _ if double.lesser == *recorder => self.stored.get(&double.greater),
            _ if double.greater == *recorder && double.is_mutual => self.stored.get(&double.lesser),
            _ => None,
        };
        let others: Vec<&StoredSeconds> = self.doubles.iter().filter_map(stand_in).collect();
        let mut has_marked = false;
        for line in lines.iter_mut().filter(|line| !line.is_copy) {
            line.is_copy =
                others.iter().any(|other| other.seconds.contains(&line.second)) && !own.contains(&line.second);
            has_marked |= line.is_copy;
        }
        own.extend(lines.iter().filter(|line| !line.is_copy).map(|line| line.second));
        while own.len() > SECONDS_KEPT {
            own.pop_first();
        }
        self.stored.insert(recorder.clone(), StoredSeconds { heard_at: Instant::now(), seconds: own });
        has_marked
    }

    fn forget(&mut self) {
        if self.sampled_since.elapsed() > LIFETIME {
            self.traffic = TrafficMemory::default();
            self.sampled_since = Instant::now();
        }
        self.stored.retain(|_, stored| stored.heard_at.elapsed() < LIFETIME);
        self.doubles
            .retain(|double| self.stored.contains_key(&double.lesser) && self.stored.contains_key(&double.greater));
    }

    pub fn problem(&self) -> Option<String> {
        let double = self.doubles.first()?;
        if double.share >= CONTAINED_SHARE {
            Some(format!("{double}. Each second is taken from one of them; follow or send only one."))
        } else {
            Some(format!("{double}, and they count twice. Follow or send only one."))
        }
    }
}

fn lines_by_delivery(log: &ParsedLog) -> io::Result<Vec<Vec<DeliveredLine>>> {
    let mut lines: Vec<Vec<DeliveredLine>> = log.table.names.deliveries.iter().map(|_| Vec::new()).collect();
    let mut request = Request::BLANK;
    for shard in 0..SHARDS {
        log.table.shards.visit(shard, |page| {
            for (core, bounds) in packing::records(page) {
                packing::unpack(std::slice::from_ref(page), packing::place(0, bounds.start), &mut request);
                let second = (request.ended_at / SECOND) as u32;
                lines[core.delivery() as usize].push(DeliveredLine {
                    number: core.line,
                    second,
                    is_copy: log.table.copies.contains(&core),
                });
            }
        })?;
    }
    Ok(lines)
}
