//! Groups the live tracks by what time it is on them. Each group is judged by itself, on its own clock.

use super::Sources;
use super::track::{SAME_CLOCK, Track};
use crate::daemon::conditions::Present;
use crate::model::time::Micros;

/// Live tracks that agree on the time.
#[derive(Clone)]
pub struct ClockGroup {
    pub present: Present,
    /// Logs, each with a track that is on another clock, whose rows are left out when this group is judged.
    pub without: Vec<(String, u8)>,
}

impl Sources {
    /// The group nearest to the wall clock comes first. `horizon` is how far back a group is judged.
    pub fn clock_groups(&self, wall: Micros, horizon: Micros) -> Vec<ClockGroup> {
        let mut live: Vec<(Micros, &Track)> = self
            .logs()
            .flat_map(|(_, log)| &log.tracks)
            .filter_map(|track| Some((track.offset.filter(|_| track.is_live(wall))?, track)))
            .collect();
        // Metrics are stamped as they are scraped, so they set the time only where there is nothing else.
        if self.logs().flat_map(|(_, log)| &log.tracks).any(|track| !track.is_metrics) {
            live.retain(|(_, track)| !track.is_metrics);
        }
        live.sort_by_key(|(offset, _)| *offset);
        let mut groups = Vec::new();
        let mut rest = &live[..];
        while let Some(&(lead, first)) = rest.first() {
            let (members, later) = rest.split_at(rest.partition_point(|(offset, _)| offset - lead <= SAME_CLOCK));
            let present = Present {
                slowest: members.iter().map(|(_, track)| track.slowest(wall)).fold(first.now, Micros::min),
                newest: members.iter().map(|(_, track)| track.now).fold(first.now, Micros::max),
            };
            groups.push((lead, ClockGroup { present, without: self.on_other_clocks(lead, present.newest - horizon) }));
            rest = later;
        }
        groups.sort_by_key(|(offset, _)| offset.abs());
        groups.into_iter().map(|(_, group)| group).collect()
    }

    /// The tracks that are not `offset` behind the wall clock, and have rows from `since` on.
    fn on_other_clocks(&self, offset: Micros, since: Micros) -> Vec<(String, u8)> {
        let differs = |other: Micros| (other - offset).abs() > SAME_CLOCK;
        let mut others = Vec::new();
        for (name, log) in self.logs() {
            for track in log.tracks.iter().filter(|track| track.now >= since && !track.is_metrics) {
                if track.offset.is_some_and(differs) {
                    others.push((name.clone(), track.number));
                }
            }
            // A file that was never live is taken to have the right time.
            if !log.was_live && log.tracks.is_empty() && differs(0) && log.span.is_some_and(|(_, last)| last >= since) {
                others.push((name.clone(), 0));
            }
        }
        others
    }

    /// Where the clock stood on the log that was live last.
    pub fn last_live_time(&self) -> Option<Micros> {
        let tracks = self.logs().flat_map(|(_, log)| &log.tracks).filter(|track| track.offset.is_some());
        tracks.max_by_key(|track| (!track.is_metrics, track.arrived_at)).map(|track| track.now)
    }
}
