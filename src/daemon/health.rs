//! How well the daemon can see: the state of each source, the lines that were lost, and what is wrong.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use ts_rs::TS;

use super::notify::NotifierHealth;
use super::sources::Status;
use super::views::HORIZON;
use super::{Component, Daemon, wall_clock};
use crate::model::tally::{Example, Skip, Tally, is_mostly_unread};
use crate::model::time::{ALWAYS, MINUTE, Micros, SECOND};
use crate::rules::NotJudged;
use crate::sql::Engine;
use crate::words;
use crate::words::timestamp;

/// Time zones differ by up to this much. The default range reaches back to a live log that is no further behind.
const WIDEST_CLOCK_GAP: Micros = 26 * 60 * MINUTE;
/// A source with fewer unreadable lines than this in a range hides nothing there.
const FEWEST_LOST_LINES: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Sight {
    NoData,
    Loading,
    Live,
    /// Some source is live, but another is silent, behind or unreadable.
    Degraded,
    /// Lines were coming, and have stopped.
    Stale,
    /// An old export, with nothing arriving.
    Finished,
}

#[derive(Serialize, TS)]
pub struct Health {
    pub state: Sight,
    #[ts(as = "String")]
    pub now: Timestamp,
    #[ts(as = "Option<String>")]
    pub first_at: Option<Timestamp>,
    #[ts(as = "Option<String>")]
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

#[derive(Default, Serialize, TS)]
#[ts(rename = "Source")]
pub struct SourceHealth {
    pub name: String,
    pub kind: String,
    pub status: Status,
    pub lines: u64,
    /// The share of its latest lines that cannot be read, where that is too much to judge by the rest.
    pub unreadable_share: Option<f64>,
    /// How far its stamps are behind this machine's clock, where that is over two minutes. Ahead is negative.
    pub clock_offset_seconds: Option<f64>,
    pub bytes_behind: u64,
    pub silent_seconds: Option<f64>,
    pub error: Option<String>,
}

/// What the store holds, as of one commit.
struct StoreTotals {
    tally: Tally,
    stored_bytes: u64,
    first: Option<Micros>,
    /// Leaves out a file that ends far in the future, since a stray date would hide how late the log is.
    last: Option<Micros>,
}

fn seconds(micros: Micros) -> f64 {
    micros.max(0) as f64 / SECOND as f64
}

fn whole_seconds(micros: Micros) -> f64 {
    (micros / SECOND) as f64
}

impl Daemon {
    /// How far the log has got: the live one whose clock is nearest to the machine's, or else the last to be live.
    ///
    /// Until enough lines have set a clock, the newest stored line that is not in the future stands in.
    pub fn log_clock(&self) -> Micros {
        let wall = wall_clock();
        let state = self.state.lock();
        let live = state.sources.clock_groups(wall, HORIZON).first().map(|group| group.present.newest);
        let clock = live.or(state.sources.last_live_time()).or(state.clock.now());
        drop(state);
        let newest = || self.store.inspect(|commit| commit.files.iter().map(|file| file.last.min(wall)).max());
        clock.or_else(newest).unwrap_or(wall)
    }

    /// Whether it has judged its store once, and can write to it.
    pub fn is_ready(&self) -> bool {
        self.views.recent().is_some() && !self.is_stopping() && !self.problems.lock().contains_key(&Component::Store)
    }

    pub fn sight(&self) -> Sight {
        let wall = wall_clock();
        let is_empty = self.store.inspect(|commit| commit.files.is_empty());
        let has_view = self.views.recent().is_some_and(|view| view.engine.input.used > 0);
        let is_blinded = self.problems.lock().keys().any(|part| part.blinds());
        let settings = self.settings();
        let limits = &settings.job.config.daemon;
        let state = self.state.lock();
        if is_empty && !state.is_loading {
            Sight::NoData
        } else if has_view && state.sources.has_live_log(wall, limits) {
            let sees_all = !is_blinded && state.sources.lapses(wall, limits).is_empty();
            if sees_all { Sight::Live } else { Sight::Degraded }
        } else if state.is_loading || !has_view {
            Sight::Loading
        } else if state.sources.0.values().any(|source| source.was_live) {
            Sight::Stale
        } else {
            Sight::Finished
        }
    }

    /// What to show when no range is asked for: the last hour of every live log, or all of a finished export.
    pub fn default_span(&self) -> Range<Micros> {
        if self.sight() == Sight::Finished {
            return ALWAYS;
        }
        let clock = self.log_clock();
        let groups = self.state.lock().sources.clock_groups(wall_clock(), HORIZON);
        let clocks = groups.iter().map(|group| group.present.newest).filter(|other| clock - other <= WIDEST_CLOCK_GAP);
        let slowest = clocks.fold(clock, Micros::min);
        slowest - HORIZON + SECOND..ALWAYS.end
    }

    /// The engine, with the lines that were read and skipped in `span` in place of those of the store's whole life.
    pub fn with_lines_of(&self, engine: &Engine, span: &Range<Micros>) -> Engine {
        let wall = wall_clock();
        let reaches_present = span.end > self.log_clock();
        let covers_store = self.store.inspect(|commit| commit.files.iter().all(|file| span.contains(&file.first)));
        let mut input = Tally::clone(&engine.input);
        if reaches_present {
            let problems = self.problems.lock();
            let blinding = problems.iter().filter(|(part, _)| part.blinds());
            input.blind_spots.extend(blinding.map(|(_, problem)| format!("retryscope is blind: {problem}.")));
        }
        let state = self.state.lock();
        let lapses = if reaches_present { state.sources.lapses(wall, &engine.config.daemon) } else { Vec::new() };
        let mut in_span = Tally::default();
        for (name, tally) in state.ledger.within(span) {
            let is_reported = lapses.iter().any(|lapse| lapse.subject == name);
            let held_requests = state.sources.logs().all(|(log_name, log)| log_name != name || log.lines > 0);
            if !is_reported
                && held_requests
                && tally.lost() >= FEWEST_LOST_LINES
                && is_mostly_unread(tally.used, tally.lost())
            {
                let share = words::percent(tally.lost() as f64, tally.lines as f64);
                input.blind_spots.push(format!("{share} of the lines from {name} could not be read in this range."));
            }
            in_span.merge(&tally);
            in_span.sources += 1;
        }
        drop(state);
        input.sources = in_span.sources;
        input.blind_spots.extend(lapses.into_iter().map(|lapse| lapse.summary));
        // The view's own counts may be out of date: a view is remade only when rows change, and unreadable lines add none.
        let counted =
            if covers_store && reaches_present { self.store.inspect(|commit| commit.tally.clone()) } else { in_span };
        input.examples = self.store.inspect(|commit| commit.tally.examples.clone());
        input.examples.retain(|example| counted.skipped.contains_key(&example.reason));
        input.lines = counted.lines;
        input.used = counted.used;
        input.skipped = counted.skipped;
        engine.with_input(Arc::new(input))
    }

    fn source_health(&self, wall: Micros) -> Vec<SourceHealth> {
        let settings = self.settings();
        let limits = &settings.job.config.daemon;
        let state = self.state.lock();
        let silent_seconds = |heard_at: Option<Micros>| heard_at.map(|heard_at| seconds(wall - heard_at));
        let mut sources = Vec::new();
        for (name, source) in &state.sources.0 {
            let only_log = source.logs.values().next().filter(|_| source.logs.len() == 1);
            sources.push(SourceHealth {
                name: name.clone(),
                kind: source.kind.clone(),
                status: source.status(wall, limits),
                lines: source.lines,
                unreadable_share: only_log.and_then(|log| log.unreadable_share(wall)),
                clock_offset_seconds: only_log.and_then(|log| log.clock_offset(wall)).map(whole_seconds),
                silent_seconds: silent_seconds(source.heard_at),
                error: source.error.clone(),
                bytes_behind: 0,
            });
            if only_log.is_some() {
                continue;
            }
            // A source with several logs gets a row for each, below its own.
            let files = source.logs.iter().map(|(name, log)| SourceHealth {
                name: name.clone(),
                kind: source.kind.clone(),
                status: source.status_of(log, wall, limits),
                lines: log.lines,
                unreadable_share: log.unreadable_share(wall),
                clock_offset_seconds: log.clock_offset(wall).map(whole_seconds),
                silent_seconds: silent_seconds(log.heard_at),
                ..SourceHealth::default()
            });
            sources.extend(files.filter(|file| file.status != Status::Idle));
        }
        for file in state.files.iter().filter(|file| file.bytes_behind > 0 || file.error.is_some()) {
            let name = file.path.display().to_string();
            let index = sources.iter().position(|source| source.name == name).unwrap_or_else(|| {
                sources.push(SourceHealth { name, kind: "file".into(), ..SourceHealth::default() });
                sources.len() - 1
            });
            sources[index].bytes_behind = file.bytes_behind;
            sources[index].error = file.error.clone();
        }
        sources
    }

    /// All that the user should know is wrong, the gravest first.
    fn problems(&self, wall: Micros, sources: &[SourceHealth]) -> Vec<String> {
        let settings = self.settings();
        let limits = &settings.job.config.daemon;
        let mut problems: Vec<String> = self.problems.lock().values().cloned().collect();
        problems.extend(self.notifiers.health().iter().filter_map(NotifierHealth::problem));
        problems.extend(self.state.lock().sources.lapses(wall, limits).into_iter().map(|lapse| lapse.summary));
        for source in sources {
            let is_notable = |offset: &f64| *offset < 0.0 || *offset > seconds(limits.lateness.micros());
            if let Some(offset) = source.clock_offset_seconds.filter(is_notable) {
                let way = if offset < 0.0 { "ahead of" } else { "behind" };
                problems.push(format!(
                    "The stamps from {} are {} {way} this machine's clock, so it is judged apart, on its own clock. \
                     Check its time zone, its clock and whatever ships it.",
                    source.name,
                    words::duration(offset.abs())
                ));
            }
        }
        problems
    }

    pub fn health(&self) -> Health {
        let wall = wall_clock();
        let view = self.views.recent();
        let sight = self.sight();
        let clock = self.log_clock();
        let StoreTotals { tally, stored_bytes, first, last } = self.store.inspect(|commit| StoreTotals {
            tally: commit.tally.clone(),
            stored_bytes: commit.files.iter().map(|file| file.bytes).sum(),
            first: commit.files.iter().map(|file| file.first).min(),
            last: commit.files.iter().map(|file| file.last).filter(|last| *last <= clock + HORIZON).max(),
        });
        let sources = self.source_health(wall);
        let problems = self.problems(wall, &sources);
        let late_lines = self.state.lock().late_lines;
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
            problems,
        }
    }
}
