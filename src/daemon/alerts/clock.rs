//! The watermark of a log: how far its own time has advanced.
//!
//! The newest stamp will not do, because one line with a wrong date would carry the clock away. The clock moves only
//! to a time that a quorum of lines has reached.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::model::time::{MINUTE, Micros};

/// The fewest lines that move the clock. A quiet log's clock is therefore four lines behind.
const QUORUM: u64 = 5;
/// In a large batch, one line in this many must agree.
const QUORUM_SHARE: u64 = 1000;
/// How far a gateway's clock may be ahead of ours.
const MAX_LEAD: Micros = MINUTE;
/// Lines this much older than a stamp, read with it or after it, cast doubt on it.
const DISORDER: Micros = 2 * MINUTE;

/// The latest time that enough lines have reached. Stray dates do not move it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EventClock {
    now: Option<Micros>,
    /// Stamps after `now`, too few so far to move it.
    ahead: Vec<Witness>,
}

/// The lines of one batch that are stamped with one second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Witness {
    time: Micros,
    lines: u64,
    /// How many lines have been read, with these or since, in batches that were much older.
    doubts: u64,
}

impl EventClock {
    /// None until enough lines have been seen.
    pub fn now(&self) -> Option<Micros> {
        self.now
    }

    /// Takes the start of each second and its count of newly read lines, in any order. Returns the new time.
    pub fn observe(&mut self, counts: impl IntoIterator<Item = (Micros, u64)>, wall: Micros) -> Option<Micros> {
        let limit = wall.saturating_add(MAX_LEAD);
        let mut batch: Vec<Witness> = counts
            .into_iter()
            .filter(|&(time, lines)| time <= limit && lines > 0)
            .map(|(time, lines)| Witness { time, lines, doubts: 0 })
            .collect();
        let total: u64 = batch.iter().map(|witness| witness.lines).sum();
        let median = reached_by(&mut batch, total.div_ceil(2));

        self.ahead.append(&mut batch);
        let reached = reached_by(&mut self.ahead, QUORUM.max(total / QUORUM_SHARE));
        // Only the wall clock being set back can turn this one back.
        let now = self.now.max(reached).map(|now| now.min(limit));
        self.now = now;

        // Strays are forgotten as the log goes on without them, or they would add up to a quorum.
        self.ahead.retain_mut(|witness| {
            if median.is_some_and(|median| witness.time.saturating_sub(median) > DISORDER) {
                witness.doubts += total;
            }
            Some(witness.time) > now && witness.doubts < QUORUM
        });
        now
    }
}

/// The latest time that at least `lines` lines are at or after.
fn reached_by(witnesses: &mut [Witness], lines: u64) -> Option<Micros> {
    witnesses.sort_unstable_by_key(|witness| Reverse(witness.time));
    let mut seen = 0;
    for witness in witnesses {
        seen += witness.lines;
        if seen >= lines {
            return Some(witness.time);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::SECOND;

    const WALL: Micros = 1_000_000 * MINUTE;

    #[test]
    fn a_busy_log_sets_the_clock_and_late_lines_do_not_turn_it_back() {
        let mut clock = EventClock::default();
        assert_eq!(clock.observe([(WALL, 40), (WALL - SECOND, 90)], WALL), Some(WALL));
        assert_eq!(clock.observe([(WALL - MINUTE, 5000)], WALL), Some(WALL));
    }

    #[test]
    fn strays_never_add_up() {
        let mut clock = EventClock::default();
        for second in 0..100 {
            assert_eq!(clock.observe([(second * SECOND, 50), (WALL, 3)], WALL), Some(second * SECOND));
        }
        assert_eq!(clock.observe([(100 * SECOND, 100_000), (WALL, 30)], WALL), Some(100 * SECOND));
        assert_eq!(clock.observe([(WALL, 1)], WALL), Some(100 * SECOND));
    }

    #[test]
    fn a_quiet_log_advances_it_in_spite_of_strays() {
        let mut clock = EventClock::default();
        for minute in 0..100 {
            if minute % 10 == 0 {
                clock.observe([(WALL, 1)], WALL);
            }
            let now = clock.observe([(minute * MINUTE, 1)], WALL);
            assert!(minute < 4 || now.is_some_and(|now| ((minute - 4) * MINUTE..=minute * MINUTE).contains(&now)));
        }
    }

    #[test]
    fn it_keeps_within_a_minute_of_the_wall_clock() {
        let mut clock = EventClock::default();
        assert_eq!(clock.observe([(WALL + 2 * MINUTE, 9000)], WALL), None);
        assert_eq!(clock.observe([(WALL, 10)], WALL), Some(WALL));
        assert_eq!(clock.observe([], WALL - 10 * MINUTE), Some(WALL - 9 * MINUTE));
    }
}
