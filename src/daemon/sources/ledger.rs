//! How many lines each source had read and skipped at each time, so that any range can say how much of it was seen.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::tally::{Skip, Tally};
use crate::model::time::{MINUTE, Micros};

const HOUR: Micros = 60 * MINUTE;
/// A source's entries are by the minute for this long, and by the hour before that.
const DETAILED_FOR: Micros = 3 * HOUR;
const MOST_ENTRIES: usize = 2000;

/// By source or log, and by the start of a minute or an hour on its own clock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<String, BTreeMap<Micros, LedgerEntry>>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct LedgerEntry {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_hour: bool,
    used: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    skipped: BTreeMap<Skip, u64>,
}

impl LedgerEntry {
    fn add(&mut self, other: &Self) {
        self.used += other.used;
        for (&reason, lines) in &other.skipped {
            *self.skipped.entry(reason).or_default() += lines;
        }
    }
}

impl Ledger {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// A skipped line has no time, so those of `tally` are spread like the requests in `seconds`, or else put at `now`.
    pub fn record(&mut self, name: &str, tally: &Tally, seconds: &BTreeMap<Micros, u64>, now: Micros) {
        let mut minutes = BTreeMap::<Micros, u64>::new();
        for (second, requests) in seconds {
            *minutes.entry(second - second.rem_euclid(MINUTE)).or_default() += requests;
        }
        if minutes.is_empty() {
            minutes.insert(now - now.rem_euclid(MINUTE), 1);
        }
        let all: u64 = minutes.values().sum();
        let entries = self.0.entry(name.to_owned()).or_default();
        let mut before = 0;
        for (minute, requests) in minutes {
            // Taking differences of running totals makes the rounded parts add up to the whole.
            let part = |lines: u64| lines * (before + requests) / all - lines * before / all;
            let skipped = tally.skipped.iter().map(|(&reason, &lines)| (reason, part(lines)));
            let skipped = skipped.filter(|(_, lines)| *lines > 0).collect();
            entries.entry(minute).or_default().add(&LedgerEntry { is_hour: false, used: part(tally.used), skipped });
            before += requests;
        }
        coarsen(entries, now);
    }

    /// Drops what is older than all that is stored.
    pub fn forget_before(&mut self, time: Micros) {
        self.0.retain(|_, entries| {
            *entries = entries.split_off(&(time - HOUR));
            !entries.is_empty()
        });
    }

    /// By source or log, its lines in `span`, to the minute or the hour.
    pub fn within(&self, span: &Range<Micros>) -> BTreeMap<&str, Tally> {
        let mut tallies = BTreeMap::<&str, Tally>::new();
        for (name, entries) in &self.0 {
            let reaches = |(start, entry): &(&Micros, &LedgerEntry)| {
                **start + if entry.is_hour { HOUR } else { MINUTE } > span.start
            };
            for (_, entry) in entries.range(span.start - HOUR..span.end).filter(reaches) {
                let tally = tallies.entry(name).or_default();
                tally.used += entry.used;
                tally.lines += entry.used;
                for (&reason, &lines) in &entry.skipped {
                    tally.skip(reason, lines);
                }
            }
        }
        tallies
    }
}

/// Merges old minutes into hours, and drops the oldest entries beyond the limit.
fn coarsen(entries: &mut BTreeMap<Micros, LedgerEntry>, now: Micros) {
    let limit = now - now.rem_euclid(HOUR) - DETAILED_FOR;
    let old: Vec<_> = entries.extract_if(..limit, |_, entry| !entry.is_hour).collect();
    for (minute, entry) in old {
        let hour = entries.entry(minute - minute.rem_euclid(HOUR)).or_default();
        hour.is_hour = true;
        hour.add(&entry);
    }
    while entries.len() > MOST_ENTRIES {
        entries.pop_first();
    }
}
