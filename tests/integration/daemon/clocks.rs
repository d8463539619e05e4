//! Each source is judged by its own clock.

use std::time::Duration;

use crate::support::{Daemon, Receiver, Scratch, Weather, as_json, assert_contains, now, text, traffic};

/// A gateway that writes its traffic as time passes, with stamps that are `behind` the machine's clock.
struct Gateway {
    host: &'static str,
    behind: i64,
    weather: Weather,
    written_until: u64,
}

impl Gateway {
    /// Its first lines cover the last 70 s.
    fn new(host: &'static str, behind: i64, weather: Weather) -> Self {
        Self { host, behind, weather, written_until: now() - 70 }
    }

    fn new_lines(&mut self) -> String {
        let from = std::mem::replace(&mut self.written_until, now());
        let [from, to] = [from, self.written_until].map(|second| second.checked_add_signed(-self.behind).unwrap());
        as_json(&traffic(self.host, from..to, self.weather))
    }
}

/// Plays the gateways until a page comes, and expects that to be about the storm on `b.test`.
fn expect_page(daemon: &Daemon, pager: &Receiver, mut write: impl FnMut()) {
    daemon.until("a page comes", || {
        write();
        std::thread::sleep(Duration::from_millis(500));
        !pager.pages().is_empty()
    });
    assert_eq!(pager.pages(), ["firing retry_storm"]);
    assert_eq!(text(&pager.messages()[0]["commonLabels"]["host"]), "b.test");
}

fn storm_in_one_of_two_files(behind: i64, words: &str) {
    let scratch = Scratch::with("logs/a.log", "");
    scratch.write("logs/b.log", "");
    let pager = Receiver::new();
    let daemon = Daemon::builder(&scratch).args(&["logs"]).config(pager.notifier("webhook")).start();
    let mut calm = Gateway::new("a.test", 0, Weather::Calm);
    let mut storming = Gateway::new("b.test", behind, Weather::Storm(4));
    expect_page(&daemon, &pager, || {
        scratch.append("logs/a.log", calm.new_lines());
        scratch.append("logs/b.log", storming.new_lines());
    });
    assert_contains(&daemon.problems(), words);
    daemon.until("the report shows the storm", || daemon.report()["summary"]["state"] == "retry_storm");
}

#[test]
fn a_file_that_is_shipped_late_pages() {
    storm_in_one_of_two_files(700, "behind this machine's clock");
}

#[test]
fn a_gateway_on_local_time_pages() {
    storm_in_one_of_two_files(-7200, "ahead of this machine's clock");
}

#[test]
fn a_storm_pages_after_the_clock_is_set_back_and_the_old_hour_does_not() {
    let pager = Receiver::new();
    let daemon = Daemon::builder(&Scratch::new()).config(pager.notifier("webhook")).start();
    let start = now();
    let old_storm = traffic("a.test", start - 3660..start - 3540, Weather::Storm(4));
    let calm_since = traffic("a.test", start - 3540..start, Weather::Calm).into_iter().step_by(20);
    daemon.send_logs(as_json(&old_storm.into_iter().chain(calm_since).collect::<Vec<_>>()));
    let mut set_back = Gateway::new("b.test", 3600, Weather::Storm(4));
    expect_page(&daemon, &pager, || _ = daemon.send_logs(set_back.new_lines()));
}

#[test]
fn two_senders_with_one_name_are_told_apart_by_their_clocks() {
    let pager = Receiver::new();
    let daemon = Daemon::builder(&Scratch::new()).config(pager.notifier("webhook")).start();
    let mut calm = Gateway::new("a.test", 0, Weather::Calm);
    let mut storming = Gateway::new("b.test", 7200, Weather::Storm(4));
    expect_page(&daemon, &pager, || _ = daemon.send_logs(calm.new_lines() + &storming.new_lines()));
}
