//! The daemon is never "live" or "healthy" while it cannot see.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::Storm;
use crate::support::{
    Daemon, Receiver, Scratch, Weather, as_json, assert_contains, items, live_lines, now, text, traffic,
};

const IMPATIENT: &str = "[daemon]\nsilence_after = '3s'\n";

fn calm_until_now(seconds: u64) -> String {
    as_json(&traffic("api", now() - seconds..now(), Weather::Calm))
}

fn subjects(alerts: &[Value]) -> Vec<&str> {
    alerts.iter().map(|alert| text(&alert["subject"])).collect()
}

#[test]
fn a_log_that_stops_is_stale_by_the_time_that_it_alerts() {
    let daemon = Daemon::builder(&Scratch::new()).config(IMPATIENT).start();
    daemon.send_logs(calm_until_now(60));
    daemon.until("the source alerts", || !daemon.alerts("firing").is_empty());
    daemon.until("the report is made", || daemon.report()["summary"]["requests"] == 300);
    assert_eq!(daemon.health()["state"], "stale");
    assert_eq!(daemon.report()["summary"]["state"], "cannot_tell");
}

#[test]
fn a_backlog_that_is_read_after_a_restart_is_no_sign_of_life() {
    let scratch = Scratch::with("log", "");
    let mut daemon = Daemon::start(&scratch, &["log"]);
    daemon.stop();
    scratch.append("log", as_json(&traffic("api", now() - 300..now() - 200, Weather::Calm)));
    let file = File::options().append(true).open(scratch.path("log")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(200)).unwrap();
    daemon.restart();
    daemon.until("the backlog is judged", || daemon.report()["summary"]["requests"] == 500);
    assert_eq!(daemon.health()["state"], "stale");
}

#[test]
fn one_dead_file_of_a_folder_is_named_and_silenced_alone() {
    let scratch = Scratch::new();
    for (name, host) in [("a", "a.test"), ("b", "b.test"), ("c", "c.test")] {
        scratch.write(&format!("logs/{name}"), as_json(&traffic(host, now() - 60..now(), Weather::Calm)));
    }
    let daemon = Daemon::builder(&scratch).args(&["logs"]).config(IMPATIENT).start();
    let mut sent = 0;
    let mut keep_a_alive = || {
        sent += 5;
        scratch.append("logs/a", live_lines(sent - 5..sent, "shop"));
    };
    let dead = ["logs/b", "logs/c"].map(|name| scratch.path(name).display().to_string());
    daemon.until("both dead files alert, and the rest is live", || {
        keep_a_alive();
        subjects(&daemon.alerts("firing")) == dead && daemon.health()["state"] == "degraded"
    });
    assert_contains(&daemon.problems(), "logs/b");
    assert_eq!(daemon.report()["summary"]["state"], "cannot_tell");

    let silence = json!({"rule": "source_silent", "subject": dead[0], "duration": "1h"});
    daemon.post_json("/api/v1/silences", &silence).json();
    let silenced: Vec<Value> = daemon.alerts("firing").into_iter().filter(|alert| alert["silenced"] == true).collect();
    assert_eq!(subjects(&silenced), dead[..1]);
}

#[test]
fn a_storm_does_not_resolve_when_its_sender_dies() {
    let pager = Receiver::new();
    let config = format!("{IMPATIENT}keep_firing = '1s'\nlateness = '200s'\n{}", pager.notifier("webhook"));
    let daemon = Daemon::builder(&Scratch::new()).config(config).start();
    let start = now();
    let storm = as_json(&traffic("b.test", start - 260..start - 190, Weather::Storm(4)));
    daemon.post("/api/v1/logs?source=b", storm).json();
    pager.until_messages(1);
    let mut sent = 0;
    daemon.until("the sender alerts, and its storm is long past", || {
        sent += 5;
        daemon.post("/api/v1/logs?source=a", live_lines(sent - 5..sent, "shop")).json();
        now() > start + 15 && daemon.alerts("firing").iter().any(|alert| alert["subject"] == "http:b")
    });
    assert!(daemon.alerts("firing").iter().any(|alert| alert["rule"] == "retry_storm"));
}

#[test]
fn a_source_that_turns_unreadable_alerts_however_long_its_readable_past() {
    let daemon = Daemon::start(&Scratch::new(), &[]);
    let start = now();
    daemon.send_logs(as_json(&traffic("api", start - 2400..start, Weather::Calm)));
    let mut sent = 0;
    daemon.until("the source alerts", || {
        sent += 1;
        daemon.send_logs(live_lines(sent..sent + 1, "shop") + &"a line of another format\n".repeat(8));
        daemon.alerts("firing").iter().any(|alert| alert["rule"] == "source_unreadable")
    });
    assert_eq!(daemon.health()["state"], "degraded");
    assert_eq!(daemon.report()["summary"]["state"], "cannot_tell");
    let before = daemon.get(&format!("/api/v1/report?from={}000&to={}000", start - 900, start - 300)).json();
    assert_eq!((&before["summary"]["state"], &before["input"]["skipped"]), (&json!("healthy"), &json!({})));
}

#[test]
fn an_undelivered_page_is_a_problem_until_it_is_delivered() {
    let pager = Receiver::refusing(&[503; 100]);
    let daemon = Daemon::builder(&Scratch::new()).config(pager.notifier("webhook")).start();
    daemon.send_logs(Storm::recent().rise);
    let is_shown = || items(&daemon.health()["problems"]).iter().any(|it| text(it).contains("not reaching webhook-1"));
    daemon.until("the problem shows", is_shown);
    pager.stop_refusing();
    daemon.until("the problem goes", || !is_shown());
}
