//! A track: lines of one log that follow on from each other in time.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::arrival::LogArrival;
use crate::model::time::{MINUTE, Micros, SECOND};

/// Clocks that differ by no more than this are one clock, seen through the delays of shipping.
pub const SAME_CLOCK: Micros = 2 * MINUTE;
/// The fewest lines that set a clock, so that a stray date does not.
const QUORUM: u64 = 5;
/// A track is judged for this long after its last lines came.
const JUDGED_FOR: Micros = MINUTE;
/// It takes this long to see whether a track keeps pace with the wall clock.
const PACE_SPAN: Micros = 10 * SECOND;
/// A backlog runs at least this many times faster than the wall clock.
const BACKLOG_SPEED: i64 = 4;
const STRAGGLERS_COUNT_FOR: Micros = 30 * SECOND;

/// Lines of one arrival with no long gap between their stamps.
pub struct LineStretch {
    pub first: Micros,
    pub last: Micros,
    pub lines: u64,
    /// The latest time that a quorum of its lines reaches, or all of them if they are fewer.
    reached: Micros,
}

impl LineStretch {
    /// The latest comes first, so that it gets a track even if there are too few for all.
    pub fn split(seconds: &BTreeMap<Micros, u64>) -> Vec<Self> {
        let mut stretches = Vec::<Self>::new();
        for (&second, &lines) in seconds.iter().rev() {
            match stretches.last_mut() {
                Some(stretch) if stretch.first - second <= SAME_CLOCK => {
                    if stretch.lines < QUORUM {
                        stretch.reached = second;
                    }
                    stretch.first = second;
                    stretch.lines += lines;
                }
                _ => stretches.push(Self { first: second, last: second, lines, reached: second }),
            }
        }
        stretches
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Track {
    /// Stored with its rows.
    pub number: u8,
    pub is_metrics: bool,
    /// How far its stamps have got.
    pub now: Micros,
    /// When its last lines came, by the wall clock.
    pub arrived_at: Micros,
    /// How far it was behind the wall clock when it was last live. `None` if it never was.
    pub offset: Option<Micros>,
    lines: u64,
    /// Its last lines told of the present.
    #[serde(skip)]
    is_current: bool,
    /// The wall clock and its own at its latest arrivals, which span a minute or more if there are so many.
    #[serde(skip)]
    arrivals: VecDeque<(Micros, Micros)>,
    /// When lines last came that were behind it, as those of a slower sender are, and how far they reached.
    #[serde(skip)]
    stragglers: Option<(Micros, Micros)>,
}

impl Track {
    pub fn new(number: u8, stretch: &LineStretch, arrival: &LogArrival) -> Self {
        Self {
            number,
            is_metrics: arrival.is_metrics,
            now: stretch.reached,
            arrived_at: arrival.at,
            offset: None,
            lines: 0,
            is_current: false,
            arrivals: VecDeque::new(),
            stragglers: None,
        }
    }

    /// How far a stretch that came at `wall` is from where this track should be, if it can be part of it.
    pub fn distance(&self, stretch: &LineStretch, wall: Micros) -> Option<Micros> {
        let expected = self.now + (wall - self.arrived_at).max(0);
        let is_near = stretch.last >= self.now - SAME_CLOCK && stretch.first <= expected + SAME_CLOCK;
        is_near.then(|| (stretch.last - expected).abs())
    }

    /// Takes in a stretch, and says whether it tells of the present.
    ///
    /// Stamps may be hours off, as with a wrong time zone. They are of the present if they keep pace with the wall clock.
    pub fn advance(&mut self, stretch: &LineStretch, wall: Micros, lateness: Micros) -> bool {
        if stretch.lines >= QUORUM && stretch.last < self.now {
            self.stragglers = Some((wall, stretch.last));
        }
        self.now = self.now.max(stretch.reached);
        self.lines += stretch.lines;
        self.arrived_at = wall;
        if self.arrivals.back().is_none_or(|(at, _)| (wall - at).abs() >= SECOND) {
            self.arrivals.push_back((wall, self.now));
        }
        while self.arrivals.get(1).is_some_and(|(at, _)| (wall - at).abs() >= MINUTE) {
            self.arrivals.pop_front();
        }
        let lag = wall - self.now;
        let (earlier_wall, earlier_now) = self.arrivals[0];
        let waited = wall - earlier_wall;
        let advanced = self.now - earlier_now;
        let is_recent = (-SAME_CLOCK..=lateness).contains(&lag);
        let keeps_pace = waited >= PACE_SPAN && (waited / BACKLOG_SPEED..=waited * BACKLOG_SPEED).contains(&advanced);
        let is_as_late_as_before = self.offset.is_some_and(|offset| (lag - offset).abs() <= SAME_CLOCK);
        self.is_current = self.lines >= QUORUM && (is_recent || keeps_pace || is_as_late_as_before);
        if self.is_current {
            self.offset = Some(lag);
        }
        self.is_current
    }

    /// Whether its lines are of the present and still arriving, so that a finding in them may raise an alert.
    pub fn is_live(&self, wall: Micros) -> bool {
        self.is_current && wall - self.arrived_at < JUDGED_FOR
    }

    /// The time up to which all its senders have delivered.
    pub fn slowest(&self, wall: Micros) -> Micros {
        self.stragglers.filter(|(at, _)| wall - at < STRAGGLERS_COUNT_FOR).map_or(self.now, |(_, reached)| reached)
    }
}
