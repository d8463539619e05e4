//! What the daemon knows of each source: whether it speaks, whether it can be read, and what time it is there.
//!
//! A *source* is what the user gave: a path, a glob, or a sender's name. It holds one *log*, or one for each of its
//! files. A log's lines run on one *track*, or on several if its clock was set back or senders share its name.
//! Everything here is pure: time is always an argument.

mod arrival;
mod clocks;
mod ledger;
mod log;
#[cfg(test)]
mod tests;
mod track;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use arrival::LogArrival;
pub use clocks::ClockGroup;
pub use ledger::Ledger;
pub use log::{LogState, Status, TrackPlan};

use crate::model::time::{MINUTE, Micros, SECOND};
use crate::{config, words};

/// A source that has been silent for a day was retired, and its alert ends.
const GIVEN_UP_AFTER: Micros = 24 * 60 * MINUTE;
/// A file that falls silent this soon before or after another begins was replaced by it.
const HANDOVER: Micros = 2 * MINUTE;
const SIBLINGS_WITHIN: Micros = 5 * SECOND;
/// Past this many logs in a source, those heard from longest ago are forgotten.
const MOST_LOGS: usize = 2000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sources(pub BTreeMap<String, SourceState>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SourceState {
    pub kind: String,
    pub lines: u64,
    /// When it last brought readable lines, by the wall clock. Once it is live, only lines of the present count.
    pub heard_at: Option<Micros>,
    /// It has brought lines of the present, so its silence means something.
    pub was_live: bool,
    pub error: Option<String>,
    /// By the name that their rows have as `source`.
    #[serde(default)]
    pub logs: BTreeMap<String, LogState>,
}

/// A source or log that the daemon should see and does not.
#[derive(Clone, Debug, PartialEq)]
pub struct Lapse {
    pub subject: String,
    pub status: Status,
    pub summary: String,
    pub began: Micros,
    /// It is grave or long enough for an alert.
    pub is_alarming: bool,
}

impl Sources {
    pub fn entry(&mut self, name: &str, kind: &str) -> &mut SourceState {
        let source = self.0.entry(name.to_owned()).or_default();
        kind.clone_into(&mut source.kind);
        source
    }

    /// Every log, with its name.
    pub fn logs(&self) -> impl Iterator<Item = (&String, &LogState)> {
        self.0.values().flat_map(|source| &source.logs)
    }

    pub fn log(&self, source: &str, name: &str) -> Option<&LogState> {
        self.0.get(source)?.logs.get(name)
    }

    pub fn has_live_log(&self, wall: Micros, limits: &config::DaemonConfig) -> bool {
        self.logs().any(|(_, log)| log.is_speaking(wall, limits))
    }

    pub fn lapses(&self, wall: Micros, limits: &config::DaemonConfig) -> Vec<Lapse> {
        self.0.iter().flat_map(|(name, source)| source.lapses(name, wall, limits)).collect()
    }
}

impl SourceState {
    /// Takes in a log's state after `arrival`, once its lines are stored.
    pub fn record(&mut self, name: &str, log: LogState, arrival: &LogArrival) {
        self.lines += arrival.used;
        self.was_live |= log.was_live;
        if arrival.used > 0 && (log.was_live || !self.was_live) {
            self.heard_at = self.heard_at.max(log.heard_at);
        }
        self.logs.insert(name.to_owned(), log);
        if self.logs.len() > MOST_LOGS {
            let oldest = self.logs.iter().min_by_key(|(_, log)| log.heard_at).map(|(name, _)| name.clone());
            if let Some(oldest) = oldest {
                self.logs.remove(&oldest);
            }
        }
    }

    pub fn status(&self, wall: Micros, limits: &config::DaemonConfig) -> Status {
        let statuses: Vec<Status> = self.logs.values().map(|log| log.status(wall, limits)).collect();
        let best = [Status::Live, Status::Behind].into_iter().find(|status| statuses.contains(status));
        let is_unreadable =
            |log: &LogState| log.status(wall, limits) == Status::Unreadable && (log.lines > 0 || self.lines == 0);
        match best {
            Some(status) => status,
            None if self.logs.values().any(is_unreadable) => Status::Unreadable,
            None if self.silence(wall).is_some() => Status::Silent,
            None => Status::Idle,
        }
    }

    /// The status of one of several files. One that has ended for a good reason is idle, not silent.
    pub fn status_of(&self, log: &LogState, wall: Micros, limits: &config::DaemonConfig) -> Status {
        let status = log.status(wall, limits);
        let Some(heard_at) = log.heard_at.filter(|_| status == Status::Silent) else { return status };
        let is_successor = |other: &LogState| {
            // Files that began together are siblings, however short the life of this one was.
            let earliest =
                (heard_at - HANDOVER).max(log.began_at().map_or(Micros::MIN, |began| began + SIBLINGS_WITHIN));
            other.was_live
                && other.first_heard_at > log.first_heard_at
                && other.began_at().is_some_and(|began| began >= earliest)
        };
        let has_ended = log.is_deleted || self.logs.values().any(is_successor) || wall - heard_at > GIVEN_UP_AFTER;
        if has_ended || !log.is_overdue_by_habit(wall, limits) { Status::Idle } else { Status::Silent }
    }

    /// When its silence began, unless it was never live or has been given up.
    fn silence(&self, wall: Micros) -> Option<Micros> {
        self.heard_at.filter(|heard_at| self.was_live && wall - heard_at < GIVEN_UP_AFTER)
    }

    fn lapses(&self, name: &str, wall: Micros, limits: &config::DaemonConfig) -> Vec<Lapse> {
        let mut lapses = Vec::new();
        let status = self.status(wall, limits);
        for (log_name, log) in &self.logs {
            // A file that never held a request, such as an error log beside the access log, hides nothing.
            if (log.lines > 0 || self.lines == 0)
                && let Some(share) = log.unreadable_share(wall)
            {
                lapses.push(unreadable(log_name, share, log, wall));
            }
            if status == Status::Live
                && self.logs.len() > 1
                && let Some(heard_at) = log.heard_at
            {
                match self.status_of(log, wall, limits) {
                    Status::Silent => lapses.push(silent(log_name, Status::Silent, heard_at, wall, limits)),
                    Status::Behind if log.was_live => {
                        lapses.push(silent(log_name, Status::Behind, heard_at, wall, limits))
                    }
                    _ => {}
                }
            }
        }
        let is_speaking = self.logs.values().any(|log| log.is_speaking(wall, limits));
        if !is_speaking && let Some(heard_at) = self.silence(wall) {
            let status = if status == Status::Behind { status } else { Status::Silent };
            lapses.push(silent(name, status, heard_at, wall, limits));
        }
        lapses
    }
}

fn silent(subject: &str, status: Status, heard_at: Micros, wall: Micros, limits: &config::DaemonConfig) -> Lapse {
    let length = words::duration(((wall - heard_at) / SECOND) as f64);
    let summary = match status {
        Status::Behind => {
            format!("{subject} has sent only old lines for {length}, so its present is not being judged.")
        }
        _ => format!("No readable line from {subject} for {length}, so its traffic is not being judged."),
    };
    let is_alarming = wall - heard_at >= limits.silence_after.micros();
    Lapse { subject: subject.to_owned(), status, summary, began: heard_at, is_alarming }
}

fn unreadable(subject: &str, share: f64, log: &LogState, wall: Micros) -> Lapse {
    let share_in_words = words::percent(share, 1.0);
    Lapse {
        subject: subject.to_owned(),
        status: Status::Unreadable,
        summary: format!(
            "{share_in_words} of the latest lines from {subject} cannot be read, so a storm there could be missed."
        ),
        began: wall,
        is_alarming: share >= 0.5 && log.is_still_unreadable(),
    }
}
