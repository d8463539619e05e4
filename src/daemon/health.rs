//! How well the daemon can see.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;

use super::notify::NotifierHealth;
use super::views::HORIZON;
use super::{Daemon, wall_clock};
use crate::engine::derive::ALWAYS;
use crate::engine::rules::NotJudged;
use crate::ingest::tally::{Example, Skip};
use crate::request::{Micros, SECOND};
use crate::words::timestamp;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Sight {
    NoData,
    Loading,
    Live,
    /// Lines were coming, and have stopped.
    Stale,
    /// An old export, with nothing arriving.
    Finished,
}

#[derive(Serialize)]
pub struct Health {
    pub state: Sight,
    pub now: Timestamp,
    pub first_at: Option<Timestamp>,
    pub last_at: Option<Timestamp>,
    pub lag_seconds: Option<f64>,
    pub evaluated_seconds_ago: Option<f64>,
    pub evaluation_seconds: Option<f64>,
    pub lines: u64,
    pub used: u64,
    pub skipped: BTreeMap<Skip, u64>,
    pub skipped_examples: Vec<Example>,
    pub late_lines: u64,
    pub stored_bytes: u64,
    pub sources: Vec<SourceHealth>,
    pub notifiers: Vec<NotifierHealth>,
    pub not_judged: Vec<NotJudged>,
    pub problems: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct SourceHealth {
    pub name: String,
    pub kind: String,
    pub lines: u64,
    pub bytes_behind: u64,
    pub silent_seconds: Option<f64>,
    pub error: Option<String>,
}

fn seconds(micros: Micros) -> f64 {
    micros.max(0) as f64 / SECOND as f64
}

impl Daemon {
    /// How far the log has got. Until enough lines have set the clock, the newest stored line that is not in the future stands in.
    pub fn log_clock(&self) -> Micros {
        let (wall, clock) = (wall_clock(), self.state.lock().clock.now());
        let newest = || self.store.inspect(|commit| commit.files.iter().map(|file| file.last.min(wall)).max());
        clock.or_else(newest).unwrap_or(wall)
    }

    /// Whether it has judged its store once, and can write to it.
    pub fn is_ready(&self) -> bool {
        self.views.recent().is_some() && !self.is_stopping() && !self.problems.lock().contains_key("store")
    }

    pub fn sight(&self) -> Sight {
        let (is_empty, lateness) =
            (self.store.inspect(|commit| commit.files.is_empty()), self.settings().job.config.daemon.lateness.micros());
        let (has_view, state) = (self.views.recent().is_some_and(|view| view.engine.input.used > 0), self.state.lock());
        match state.is_live(wall_clock(), lateness) {
            _ if is_empty && !state.is_loading => Sight::NoData,
            true if has_view => Sight::Live,
            _ if state.is_loading || !has_view => Sight::Loading,
            _ if state.sources.values().any(|source| source.was_live) => Sight::Stale,
            _ => Sight::Finished,
        }
    }

    /// What to show when no range is asked for: the last hour, or all of a finished export.
    pub fn default_span(&self) -> Range<Micros> {
        if self.sight() == Sight::Finished { ALWAYS } else { self.log_clock() - HORIZON + SECOND..ALWAYS.end }
    }

    pub fn health(&self) -> Health {
        let (wall, view, sight, clock) = (wall_clock(), self.views.recent(), self.sight(), self.log_clock());
        let (tally, stored_bytes, first, last) = self.store.inspect(|commit| {
            let files = || commit.files.iter();
            let last = files().map(|file| file.last).filter(|last| *last <= clock + HORIZON).max();
            (commit.tally.clone(), files().map(|file| file.bytes).sum(), files().map(|file| file.first).min(), last)
        });
        let (sources, late_lines) = {
            let state = self.state.lock();
            let heard = state.sources.iter().map(|(name, source)| SourceHealth {
                name: name.clone(),
                kind: source.kind.clone(),
                lines: source.lines,
                silent_seconds: source.heard_at.map(|heard_at| seconds(wall - heard_at)),
                error: source.error.clone(),
                bytes_behind: 0,
            });
            let mut sources: Vec<SourceHealth> = heard.collect();
            for file in state.files.iter().filter(|file| file.bytes_behind > 0 || file.error.is_some()) {
                let name = file.path.display().to_string();
                let index = sources.iter().position(|source| source.name == name).unwrap_or_else(|| {
                    sources.push(SourceHealth { name, kind: "file".into(), ..SourceHealth::default() });
                    sources.len() - 1
                });
                (sources[index].bytes_behind, sources[index].error) = (file.bytes_behind, file.error.clone());
            }
            (sources, state.late_lines)
        };
        Health {
            state: sight,
            now: timestamp(wall),
            first_at: first.map(timestamp),
            last_at: last.map(timestamp),
            lag_seconds: last.map(|last| seconds(wall - last)),
            evaluated_seconds_ago: view.as_ref().map(|view| view.made_at.elapsed().as_secs_f64()),
            evaluation_seconds: view.as_ref().map(|view| view.cost.as_secs_f64()),
            lines: tally.lines,
            used: tally.used,
            skipped: tally.skipped,
            skipped_examples: tally.examples,
            late_lines,
            stored_bytes,
            sources,
            notifiers: self.notifiers.health(),
            not_judged: view.map(|view| view.judgement.not_judged.clone()).unwrap_or_default(),
            problems: self.problems.lock().values().cloned().collect(),
        }
    }
}
