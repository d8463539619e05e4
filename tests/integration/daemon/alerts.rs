//! One storm is one page, and nothing else is.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::Storm;
use crate::support::{
    Daemon, Receiver, STORM, Scratch, assert_contains, assert_lacks, assert_matches, items, joined, live_lines, text,
};

/// Settings under which an alert resolves as soon as its cause has gone.
const QUICK: &str = "[daemon]\nkeep_firing = '1s'\n";
const FIRES: &str = "firing retry_storm";
const RESOLVES: &str = "resolved retry_storm";

fn serve_paging(scratch: &Scratch, pager: &Receiver) -> Daemon {
    Daemon::builder(scratch).config(pager.notifier("webhook")).start()
}

fn has_finding(daemon: &Daemon, rule: &str) -> bool {
    daemon.findings().iter().any(|finding| finding["rule"] == rule)
}

#[test]
fn a_webhook_and_slack_hear_of_a_storm_though_they_refuse_at_first() {
    let webhook = Receiver::refusing(&[503]);
    let slack = Receiver::refusing(&[429]);
    let config = format!("{QUICK}{}token_env = 'HOOK_TOKEN'\n{}", webhook.notifier("webhook"), slack.notifier("slack"));
    let daemon = Daemon::builder(&Scratch::new()).config(config).env("HOOK_TOKEN", "open-sesame").start();
    let storm = Storm::recent();
    for (messages, part) in [(1, storm.rise), (2, storm.fall)] {
        // Slack would notify a whole channel if this client's name reached it unescaped.
        daemon.send_logs(part.replace(r#""billing-worker""#, r#""<!channel>""#));
        webhook.until_messages(messages);
        slack.until_messages(messages);
    }

    assert_eq!(webhook.pages(), [FIRES, RESOLVES]);
    for request in webhook.requests() {
        assert_eq!(request.method, "POST");
        assert_contains(&request.path, Receiver::SECRET);
        assert_eq!(request.headers.get("Authorization"), Some("Bearer open-sesame"));
    }
    let messages = webhook.messages();
    let [alert] = items(&messages[0]["alerts"]) else { panic!("not one alert: {}", messages[0]) };
    assert_contains(text(&alert["annotations"]["summary"]), "Retry storm");
    assert_contains(text(&alert["annotations"]["clients"]), "inventory-sync");
    assert_ne!(text(&alert["annotations"]["action"]), "");
    assert!(text(&alert["generatorURL"]).starts_with(&daemon.url()), "{alert}");

    assert_contains(&slack.messages()[0].to_string(), "&lt;!channel&gt;");
    assert_lacks(&json!(slack.messages()).to_string(), "<!channel>");

    for shown in [daemon.output(), daemon.health().to_string(), daemon.get("/metrics").text()] {
        assert_lacks(&shown, Receiver::SECRET);
        assert_lacks(&shown, "open-sesame");
    }
}

#[test]
fn a_page_that_was_not_delivered_by_a_stop_comes_after_the_restart() {
    let pager = Receiver::refusing(&[503; 1000]);
    let mut daemon = serve_paging(&Scratch::new(), &pager);
    let storm = Storm::recent();
    let lines: Vec<&str> = storm.rise.lines().collect();
    let (before_stop, after_stop) = lines.split_at(lines.len() - 200);
    daemon.send_logs(joined(before_stop));
    daemon.until("the alert fires", || !daemon.alerts("firing").is_empty());
    daemon.stop();

    pager.stop_refusing();
    daemon.restart();
    daemon.send_logs(joined(after_stop));
    pager.until_messages(1);
    assert_eq!(pager.pages(), [FIRES]);
}

#[test]
fn a_kill_does_not_repeat_a_page() {
    let scratch = Scratch::new();
    let pager = Receiver::new();
    let mut daemon = serve_paging(&scratch, &pager);
    daemon.send_logs(Storm::recent().rise);
    pager.until_messages(1);
    daemon.until("the page is recorded", || {
        fs::read_to_string(scratch.path("data/alerts.json")).is_ok_and(|state| state.contains("retry_storm"))
    });

    daemon.kill();
    daemon.restart();
    daemon.send_logs(live_lines([1], "shop"));
    daemon.let_alerts_move();
    assert_eq!(pager.pages(), [FIRES]);
}

#[test]
fn an_old_log_pages_nobody() {
    let scratch = Scratch::with("old.log", Storm::starting_seconds_ago(86_400).rise);
    let pager = Receiver::new();
    let daemon = Daemon::builder(&scratch).args(&["old.log"]).config(pager.notifier("webhook")).start();
    daemon.until("the storm is found", || has_finding(&daemon, "retry_storm"));
    daemon.let_alerts_move();
    assert!(pager.pages().is_empty(), "{:?}", pager.pages());
    assert_eq!(daemon.health()["state"], "finished");
}

/// A daemon that follows `access.log`, and soon calls it silent.
fn serve_impatiently(scratch: &Scratch, pager: &Receiver) -> Daemon {
    let config = format!("{QUICK}silence_after = '3s'\n{}", pager.notifier("webhook"));
    Daemon::builder(scratch).args(&["access.log"]).config(config).start()
}

#[test]
fn a_silent_source_alerts_until_it_speaks() {
    let scratch = Scratch::new();
    let pager = Receiver::new();
    let daemon = serve_impatiently(&scratch, &pager);
    scratch.append("access.log", live_lines(0..10, "shop"));
    pager.until_messages(1);
    assert_contains(text(&pager.messages()[0]["commonAnnotations"]["summary"]), "access.log");

    daemon.until("the alert resolves", || {
        scratch.append("access.log", live_lines(0..10, "shop"));
        pager.messages().len() > 1
    });
    assert_eq!(pager.pages()[..2], ["firing source_silent", "resolved source_silent"]);
}

#[test]
fn a_source_whose_lines_stop_parsing_alerts() {
    let scratch = Scratch::new();
    let pager = Receiver::new();
    let daemon = serve_impatiently(&scratch, &pager);
    scratch.append("access.log", live_lines(0..10, "shop"));
    daemon.until_used(10);
    daemon.until("it pages", || {
        scratch.append("access.log", "a new format\n");
        !pager.messages().is_empty()
    });
    assert_eq!(pager.pages()[0], "firing source_silent");
}

#[test]
fn a_silence_holds_a_page_back_across_a_restart_until_it_is_lifted() {
    let pager = Receiver::new();
    let mut daemon = serve_paging(&Scratch::new(), &pager);
    let silence = daemon.post_json("/api/v1/silences", &json!({"rule": "retry_storm", "duration": "1h"})).json();
    daemon.kill();
    daemon.restart();
    daemon.send_logs(Storm::recent().rise);
    daemon.until("the storm fires", || !daemon.alerts("firing").is_empty());
    daemon.let_alerts_move();
    assert_eq!(daemon.alerts("firing")[0]["silenced"], true);
    assert!(pager.pages().is_empty(), "{:?}", pager.pages());

    daemon.request("DELETE", &format!("/api/v1/silences/{}", silence["id"]), &[], "").json();
    pager.until_messages(1);
    assert_eq!(pager.pages(), [FIRES]);
}

#[test]
fn a_silence_expires() {
    let pager = Receiver::new();
    let daemon = serve_paging(&Scratch::new(), &pager);
    let storm = Storm::recent();
    let earliest_end = SystemTime::now() + Duration::from_secs(4);
    daemon.post_json("/api/v1/silences", &json!({"duration": "4s"})).json();
    daemon.send_logs(storm.rise);
    pager.until_messages(1);
    assert!(SystemTime::now() > earliest_end, "the page came during the silence");
    assert_eq!(daemon.get("/api/v1/alerts").json()["silences"], json!([]));
}

#[test]
fn the_metrics_count_a_firing_alert_and_take_no_label_from_the_log() {
    let daemon = Daemon::start(&Scratch::new(), &[]);
    daemon.send_logs(Storm::recent().rise);
    daemon.until("the storm fires", || !daemon.alerts("firing").is_empty());
    let metrics = daemon.get("/metrics").text();
    assert_contains(&metrics, r#"retryscope_alerts{state="firing"} 1"#);
    assert_lacks(&metrics, "inventory-sync");
    assert_lacks(&metrics, "example.com");
}

#[test]
fn sighup_loads_new_rules_and_keeps_the_old_when_the_file_is_wrong() {
    let scratch = Scratch::new();
    scratch.write("storm.log", scratch.generate(STORM, &[]));
    let daemon = Daemon::builder(&scratch).args(&["storm.log"]).config("").start();
    daemon.until("the log is judged", || has_finding(&daemon, "hammering"));

    scratch.write("retryscope.toml", "disabled_rules = ['hammering']");
    daemon.sighup();
    daemon.until("the rule is gone", || !has_finding(&daemon, "hammering") && has_finding(&daemon, "retry_storm"));

    scratch.write("retryscope.toml", "disabled_rulez = []");
    daemon.sighup();
    daemon.until("the mistake is shown", || daemon.problems().contains("retryscope.toml:1"));
    assert!(!has_finding(&daemon, "hammering"));
}

#[test]
fn replay_prints_what_would_have_fired_and_sends_nothing() {
    let pager = Receiver::new();
    let scratch = Scratch::with("retryscope.toml", format!("{QUICK}{}", pager.notifier("webhook")));
    scratch.write("storm.log", scratch.generate(STORM, &[]));
    let printed = scratch.run(&["serve", "--replay", "storm.log"]).exits(0).stdout;

    // A change starts with its date, time, zone, state and rule. Its details follow in indented lines.
    let changes: Vec<Vec<&str>> =
        printed.lines().filter(|line| !line.starts_with(' ')).map(|line| line.split_whitespace().collect()).collect();
    let pages: Vec<String> = changes.iter().map(|words| words[3..5].join(" ")).collect();
    assert_eq!(pages, [FIRES, RESOLVES]);
    // By the log's own clock, the storm begins at 14:01:00.
    assert!(("14:01:01"..="14:01:45").contains(&changes[0][1]), "{printed}");
    assert!(pager.messages().is_empty());
}

#[test]
fn check_sends_a_test_alert_and_says_who_refused_it() {
    let pager = Receiver::new();
    let slack = Receiver::refusing(&[404]);
    let scratch = Scratch::with("retryscope.toml", pager.notifier("webhook") + &slack.notifier("slack"));
    scratch.run(&["check"]).exits(0);
    assert!(pager.messages().is_empty());

    let failed = scratch.run(&["check", "--test-alert"]).exits(2);
    assert_matches(&failed.stdout, r"webhook-1: delivered\nslack-2: .*404");
    assert_lacks(&failed.stdout, Receiver::SECRET);
    assert_lacks(&failed.stderr, Receiver::SECRET);
    assert_eq!(pager.pages(), ["firing retryscope_test"]);
    scratch.run(&["check", "--test-alert"]).exits(0);
}
