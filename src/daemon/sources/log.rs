//! One file, or one sender's name: how often it speaks, how much of it can be read, and which track its lines are on.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::arrival::LogArrival;
use super::track::{LineStretch, SAME_CLOCK, Track};
use crate::config;
use crate::model::tally::is_mostly_unread;
use crate::model::time::{MINUTE, Micros, SECOND};

const MOST_TRACKS: u8 = 6;
/// However busy a log is, it is overdue no sooner than this.
const SHORTEST_PATIENCE: Micros = 10 * SECOND;
const PAUSES_KEPT: usize = 32;
/// Pauses older than this say nothing of how busy the log is now.
const RECENT_PAUSES: Micros = 30 * MINUTE;
/// The share of unreadable lines is taken over the latest arrivals that span this long and hold this many lines.
const READABILITY_SPAN: Micros = 10 * SECOND;
const READABILITY_LINES: u64 = 20;
/// Unreadable lines are forgotten once nothing at all has come for this long.
const READABILITY_LIFETIME: Micros = 10 * MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
#[ts(rename = "SourceStatus")]
pub enum Status {
    Live,
    /// Its lines are overdue.
    Silent,
    /// Too many of its latest lines cannot be read.
    Unreadable,
    /// Lines arrive, but they are old ones.
    Behind,
    /// Nothing is expected of it: it is an export, a rotated file or a log that is seldom written.
    #[default]
    Idle,
}

/// Which track each stretch of an arrival is on.
#[derive(Default)]
pub struct TrackPlan {
    /// By its first second, each stretch's track.
    starts: BTreeMap<Micros, u8>,
    /// Lines that came more than `lateness` behind the newest of their log.
    pub late_lines: u64,
}

impl TrackPlan {
    pub fn track_of(&self, ended_at: Micros) -> u8 {
        self.starts.range(..=ended_at).next_back().map_or(0, |(_, track)| *track)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LogState {
    /// Its readable lines.
    pub lines: u64,
    pub was_live: bool,
    pub first_heard_at: Option<Micros>,
    /// When it last brought readable lines. Once it is live, only lines of the present count.
    pub heard_at: Option<Micros>,
    /// Its file is gone, as a pod's is when the pod ends.
    #[serde(default)]
    pub is_deleted: bool,
    /// Its earliest and its latest stamp.
    pub span: Option<(Micros, Micros)>,
    pub(super) tracks: Vec<Track>,
    /// When each of its latest pauses ended, and how long it was.
    pauses: VecDeque<(Micros, Micros)>,
    #[serde(skip)]
    latest_lines: VecDeque<LineCount>,
}

#[derive(Clone, Copy)]
struct LineCount {
    at: Micros,
    used: u64,
    lost: u64,
}

impl LogState {
    /// Takes in an arrival, and says which track each of its lines is on.
    pub fn observe(&mut self, arrival: &LogArrival, lateness: Micros) -> TrackPlan {
        self.lines += arrival.used;
        self.is_deleted = false;
        let mut plan = TrackPlan::default();
        if !arrival.is_history {
            self.count_lines(arrival);
        }
        let Some((&first, _)) = arrival.seconds.first_key_value() else { return plan };
        let Some((&last, _)) = arrival.seconds.last_key_value() else { return plan };
        self.span = Some(self.span.map_or((first, last), |span| (span.0.min(first), span.1.max(last))));
        self.first_heard_at.get_or_insert(arrival.at);
        let mut is_current = false;
        if arrival.is_history {
            for (earlier, later) in arrival.seconds.keys().zip(arrival.seconds.keys().skip(1)) {
                self.note_pause(*later, later - earlier);
            }
        } else {
            let too_late = self.clock(arrival.at).map_or(Micros::MIN, |now| now - lateness);
            let known = self.tracks.clone();
            for stretch in LineStretch::split(&arrival.seconds) {
                let track = self.track_for(&stretch, &known, arrival);
                let is_on_time = track.as_ref().is_some_and(|track| track.is_live(arrival.at));
                plan.starts.insert(stretch.first, track.as_ref().map_or(0, |track| track.number));
                is_current |= track.is_some_and(|track| track.advance(&stretch, arrival.at, lateness));
                if stretch.last < too_late && !is_on_time {
                    plan.late_lines += stretch.lines;
                }
            }
        }
        if is_current
            && self.was_live
            && let Some(heard_at) = self.heard_at
        {
            self.note_pause(arrival.at, arrival.at - heard_at);
        }
        if is_current || !self.was_live {
            self.heard_at = self.heard_at.max(Some(arrival.at));
        }
        self.was_live |= is_current;
        plan
    }

    /// The track that a stretch continues, or else a new one. `None` if the log has all the tracks that it may, and all are live.
    fn track_for(&mut self, stretch: &LineStretch, known: &[Track], arrival: &LogArrival) -> Option<&mut Track> {
        let continued = known.iter().filter(|track| track.is_metrics == arrival.is_metrics);
        let continued = continued.filter_map(|track| Some((track.distance(stretch, arrival.at)?, track.number))).min();
        if let Some((_, number)) = continued {
            return self.tracks.get_mut(usize::from(number));
        }
        let number = match self.tracks.len() as u8 {
            count if count < MOST_TRACKS => count,
            _ => {
                let spare = self.tracks.iter().filter(|track| !track.is_live(arrival.at));
                spare.min_by_key(|track| (track.offset.is_some(), track.arrived_at))?.number
            }
        };
        let track = Track::new(number, stretch, arrival);
        match self.tracks.get_mut(usize::from(number)) {
            Some(spare) => *spare = track,
            None => self.tracks.push(track),
        }
        self.tracks.get_mut(usize::from(number))
    }

    /// The time that its lines had reached when it was last live, plus what has passed since.
    pub fn clock(&self, wall: Micros) -> Option<Micros> {
        let last_live = self.tracks.iter().filter(|track| track.offset.is_some()).max_by_key(|track| track.arrived_at);
        Some(wall - last_live?.offset?)
    }

    /// How far its live lines are behind the wall clock, where that is more than a delivery takes. Ahead is negative.
    pub fn clock_offset(&self, wall: Micros) -> Option<Micros> {
        let offsets = self.tracks.iter().filter(|track| track.is_live(wall)).filter_map(|track| track.offset);
        offsets.filter(|offset| offset.abs() > SAME_CLOCK).max_by_key(|offset| offset.abs())
    }

    /// When its first line was written, by the wall clock.
    pub(super) fn began_at(&self) -> Option<Micros> {
        self.span.zip(self.clock(0)).map(|((first, _), shift)| first - shift)
    }

    fn note_pause(&mut self, ended_at: Micros, length: Micros) {
        if 2 * length > SHORTEST_PATIENCE {
            self.pauses.push_back((ended_at, length));
            if self.pauses.len() > PAUSES_KEPT {
                self.pauses.pop_front();
            }
        }
    }

    /// How long it may pause, going by its pauses since a time. The longest is left out, since it may have been an outage.
    fn patience(&self, since: Micros) -> Micros {
        let mut lengths: Vec<Micros> =
            self.pauses.iter().filter(|(at, _)| *at >= since).map(|(_, length)| *length).collect();
        lengths.sort_unstable();
        lengths.iter().rev().nth(1).map_or(SHORTEST_PATIENCE, |length| 2 * length)
    }

    /// Whether lines of the present are arriving as often as usual.
    pub(super) fn is_speaking(&self, wall: Micros, limits: &config::DaemonConfig) -> bool {
        let patience = self.patience(wall - RECENT_PAUSES).min(limits.silence_after.micros());
        self.was_live && self.heard_at.is_some_and(|heard_at| wall - heard_at < patience)
    }

    /// Whether it has spoken for long enough, and steadily enough, for its silence to stand out.
    pub(super) fn is_overdue_by_habit(&self, wall: Micros, limits: &config::DaemonConfig) -> bool {
        let spoken = self.span.map_or(0, |(first, last)| last - first);
        let limit = limits.silence_after.micros();
        let patience = self.patience(Micros::MIN).min(if self.pauses.len() < 2 { limit } else { Micros::MAX });
        spoken >= limit.min(SHORTEST_PATIENCE)
            && self.heard_at.is_some_and(|heard_at| {
                let silence = wall - heard_at;
                // A log that spoke only briefly is seldom written, so it counts as idle before its silence would alert.
                silence >= patience && (spoken >= limit || silence < limit)
            })
    }

    pub fn status(&self, wall: Micros, limits: &config::DaemonConfig) -> Status {
        let is_arriving = self
            .tracks
            .iter()
            .any(|track| wall - track.arrived_at < SHORTEST_PATIENCE.min(limits.silence_after.micros()));
        if self.unreadable_share(wall).is_some() {
            Status::Unreadable
        } else if self.is_speaking(wall, limits) {
            Status::Live
        } else if is_arriving {
            Status::Behind
        } else if self.was_live {
            Status::Silent
        } else {
            Status::Idle
        }
    }

    fn count_lines(&mut self, arrival: &LogArrival) {
        match self.latest_lines.back_mut() {
            _ if arrival.used + arrival.lost == 0 => {}
            // A busy sender's batches are taken together, unless they differ in kind.
            Some(last) if arrival.at - last.at < SECOND && (last.lost == 0) == (arrival.lost == 0) => {
                last.used += arrival.used;
                last.lost += arrival.lost;
            }
            _ => self.latest_lines.push_back(LineCount { at: arrival.at, used: arrival.used, lost: arrival.lost }),
        }
        let later_lines =
            |counts: &VecDeque<LineCount>| counts.iter().skip(1).map(|count| count.used + count.lost).sum::<u64>();
        // One large batch, such as a backlog, must not outweigh all that comes after it.
        while let Some(oldest) = self.latest_lines.front()
            && let later = later_lines(&self.latest_lines)
            && later >= READABILITY_LINES
            && (arrival.at - oldest.at > READABILITY_SPAN || (oldest.lost == 0 && oldest.used > 2 * later))
        {
            self.latest_lines.pop_front();
        }
    }

    /// The share of its latest lines that could not be read, if it is so large that the rest cannot be relied on.
    pub fn unreadable_share(&self, wall: Micros) -> Option<f64> {
        let used: u64 = self.latest_lines.iter().map(|count| count.used).sum();
        let lost: u64 = self.latest_lines.iter().map(|count| count.lost).sum();
        let is_recent = self.latest_lines.back().is_some_and(|last| wall - last.at < READABILITY_LIFETIME);
        (is_recent && 2 * lost >= READABILITY_LINES && is_mostly_unread(used, lost))
            .then(|| lost as f64 / (used + lost) as f64)
    }

    /// Whether the very last lines were unreadable too, as they are not once a stack trace has passed.
    pub(super) fn is_still_unreadable(&self) -> bool {
        let last = self.latest_lines.back().map_or(0, |last| last.at);
        self.latest_lines.iter().any(|count| count.lost > 0 && last - count.at < 3 * SECOND)
    }
}
