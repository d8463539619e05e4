use super::*;

const START: Micros = 1_800_000_000 * SECOND;
const HOUR: Micros = 60 * MINUTE;

#[derive(Default)]
struct World {
    sources: Sources,
    limits: config::DaemonConfig,
}

impl World {
    /// At second `at`, ten lines come whose stamps are `lag` behind. Returns their track.
    fn send(&mut self, log: &str, at: i64, lag: Micros) -> u8 {
        self.arrive(log, at, lag, 10, 0)
    }

    fn arrive(&mut self, name: &str, at: i64, lag: Micros, used: u64, lost: u64) -> u8 {
        let at = START + at * SECOND;
        let seconds = [(at - lag, used)].into_iter().filter(|_| used > 0).collect();
        let arrival = LogArrival { at, seconds, used, lost, ..LogArrival::default() };
        let mut log = self.sources.log("logs", name).cloned().unwrap_or_default();
        let plan = log.observe(&arrival, self.limits.lateness.micros());
        self.sources.entry("logs", "file").record(name, log, &arrival);
        plan.track_of(at - lag)
    }

    /// Each group's lag in seconds, and what it is judged without.
    fn groups(&self, at: i64) -> Vec<(i64, Vec<(String, u8)>)> {
        let wall = START + at * SECOND;
        let groups = self.sources.clock_groups(wall, HOUR).into_iter();
        groups.map(|group| ((wall - group.present.slowest) / SECOND, group.without)).collect()
    }

    fn lapses(&self, at: i64) -> Vec<(String, Status, bool)> {
        let lapses = self.sources.lapses(START + at * SECOND, &self.limits).into_iter();
        lapses.map(|lapse| (lapse.subject, lapse.status, lapse.is_alarming)).collect()
    }
}

fn without(name: &str, track: u8) -> Vec<(String, u8)> {
    vec![(name.to_owned(), track)]
}

#[test]
fn a_late_or_early_log_is_judged_by_itself_on_its_own_clock() {
    for lag in [660, -7200] {
        let mut world = World::default();
        for at in 0..=20 {
            world.send("a", at, 0);
            world.send("b", at, lag * SECOND);
        }
        let groups = world.groups(20);
        assert_eq!((groups[0].clone(), groups[1].0), ((0, without("b", 0)), lag));
    }
}

#[test]
fn a_log_that_is_a_little_late_holds_its_group_back() {
    let mut world = World::default();
    world.send("a", 0, 0);
    world.send("b", 0, 90 * SECOND);
    assert_eq!(world.groups(0), [(90, vec![])]);
}

#[test]
fn a_clock_that_is_set_back_starts_a_track_that_does_not_see_the_old_one() {
    let mut world = World::default();
    let tracks: Vec<u8> = (0..100).map(|at| world.send("a", at, if at < 20 { 0 } else { HOUR })).collect();
    assert_eq!((tracks[19], tracks[20], tracks[99]), (0, 1, 1));
    assert_eq!(world.groups(99), [(3600, without("a", 0))]);
}

#[test]
fn late_batches_that_come_minutes_apart_are_live() {
    let mut world = World::default();
    for at in [0, 300] {
        world.send("a", at, 2 * HOUR);
    }
    assert_eq!(world.groups(300), [(7200, vec![])]);
}

#[test]
fn a_backlog_is_not_live() {
    let mut world = World::default();
    for at in 0..60 {
        world.send("a", at, 5 * HOUR - at * MINUTE);
    }
    assert_eq!(world.groups(59), []);
}

#[test]
fn stray_dates_never_take_the_track_of_a_live_log() {
    let mut world = World::default();
    for at in 0..100 {
        assert_eq!(world.send("a", at, 0), 0);
        world.arrive("a", at, (at + 1) * 24 * HOUR, 1, 0);
    }
    assert_eq!(world.groups(99), [(0, vec![])]);
}

#[test]
fn a_log_is_overdue_by_its_own_rhythm() {
    for (every, still_fine, overdue) in [(1, 9, 11), (70, 130, 150)] {
        let mut world = World::default();
        for turn in 0..5 {
            world.send("a", turn * every, 0);
        }
        assert_eq!(world.lapses(4 * every + still_fine), []);
        assert_eq!(world.lapses(4 * every + overdue), [("logs".to_owned(), Status::Silent, false)]);
        assert_eq!(world.lapses(4 * every + 600), [("logs".to_owned(), Status::Silent, true)]);
    }
}

#[test]
fn one_dead_file_of_two_is_named_unless_another_took_its_place() {
    for successor in [None, Some("c")] {
        let mut world = World::default();
        for at in 0..1500 {
            world.send("a", at, 0);
            if let Some(name) = if at < 800 { Some("b") } else { successor } {
                world.send(name, at, 0);
            }
        }
        let expected = [("b".to_owned(), Status::Silent, true)];
        assert_eq!(world.lapses(1499), expected[..usize::from(successor.is_none())]);
    }
}

#[test]
fn a_burst_in_a_quiet_file_is_no_alarm() {
    let mut world = World::default();
    for at in 0..1000 {
        world.send("a", at, 0);
        if (200..230).contains(&at) {
            world.send("b", at, 0);
        }
    }
    assert_eq!(world.lapses(999), []);
}

#[test]
fn a_long_readable_past_does_not_hide_unreadable_lines() {
    let mut world = World::default();
    world.arrive("a", 0, 0, 100_000, 0);
    for at in 1..5 {
        world.arrive("a", at, 0, 5, 40);
    }
    assert_eq!(world.lapses(4), [("a".to_owned(), Status::Unreadable, true)]);
    for at in 5..20 {
        world.send("a", at, 0);
    }
    assert_eq!(world.lapses(19), []);
}

#[test]
fn an_error_log_beside_the_access_log_is_no_lapse() {
    let mut world = World::default();
    for at in 0..30 {
        world.send("access", at, 0);
        world.arrive("error", at, 0, 0, 10);
    }
    assert_eq!(world.lapses(29), []);
}
