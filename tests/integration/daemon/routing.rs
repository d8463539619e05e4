//! Alerts carry what a router needs: the severity, the host and the user's own labels.

use serde_json::{Value, json};

use crate::support::{Daemon, Hit, Receiver, Scratch, Weather, as_json, assert_lacks, items, now, text, traffic};

/// Each message's status, with some of its labels.
fn pages(pager: &Receiver, labels: &[&str]) -> Vec<String> {
    let page = |message: &Value| {
        let values = labels.iter().map(|label| message["commonLabels"][label].as_str().unwrap_or("-"));
        std::iter::once(text(&message["status"])).chain(values).collect::<Vec<_>>().join(" ")
    };
    pager.messages().iter().map(page).collect()
}

#[test]
fn an_escalation_fires_a_critical_alert_and_resolves_the_warning() {
    let [webhook, alertmanager, slack] = [(); 3].map(|()| Receiver::new());
    let config = [webhook.notifier("webhook"), alertmanager.notifier("alertmanager"), slack.notifier("slack")].concat();
    let daemon = Daemon::builder(&Scratch::new()).config(config).start();
    let start = now() - 300;
    let is_kept = |hit: &Hit| hit.client != 0 || (hit.time * 5.0).fract() < 0.1;
    let mild: Vec<Hit> = traffic("api", start..start + 100, Weather::Storm(2)).into_iter().filter(is_kept).collect();
    daemon.send_logs(as_json(&mild));
    webhook.until_messages(1);
    daemon.send_logs(as_json(&traffic("api", start + 100..start + 200, Weather::Storm(5))));
    webhook.until_messages(3);
    assert_eq!(pages(&webhook, &["severity"]), ["firing warning", "firing critical", "resolved warning"]);

    slack.until_messages(2);
    assert_lacks(&json!(slack.messages()).to_string(), "RESOLVED");
    daemon.until("Alertmanager hears that the warning has ended and the critical has not", || {
        let messages = alertmanager.messages();
        let is_over = |severity: &str| {
            let last = messages.iter().flat_map(items).rfind(|alert| alert["labels"]["severity"] == severity);
            last.map(|alert| text(&alert["endsAt"]).parse::<jiff::Timestamp>().unwrap() <= jiff::Timestamp::now())
        };
        is_over("warning") == Some(true) && is_over("critical") == Some(false)
    });
}

#[test]
fn each_host_has_its_own_alert_with_its_own_labels() {
    let pager = Receiver::new();
    let labels = "[daemon]\nkeep_firing = '1s'\nlabels = { env = 'prod', team = 'platform' }\n\
                  [hosts.'b.test']\nlabels = { team = 'billing' }\n";
    let daemon = Daemon::builder(&Scratch::new()).config(format!("{labels}{}", pager.notifier("webhook"))).start();
    let start = now() - 400;
    let storm = Weather::Storm(4);
    let send = |from: u64, to: u64, on_a: Weather, on_b: Weather| {
        let seconds = start + from..start + to;
        daemon
            .send_logs(as_json(&[traffic("a.test", seconds.clone(), on_a), traffic("b.test", seconds, on_b)].concat()));
    };
    send(0, 60, Weather::Calm, Weather::Calm);
    send(60, 130, storm, Weather::Calm);
    pager.until_messages(1);
    send(130, 200, storm, storm);
    pager.until_messages(2);
    send(200, 300, Weather::Calm, storm);
    pager.until_messages(3);
    let expected = ["firing a.test prod platform", "firing b.test prod billing", "resolved a.test prod platform"];
    assert_eq!(pages(&pager, &["host", "env", "team"]), expected);
}

#[test]
fn hosts_whose_storms_begin_together_each_page() {
    let pager = Receiver::new();
    let daemon = Daemon::builder(&Scratch::new()).config(pager.notifier("webhook")).start();
    let seconds = now() - 100..now() - 30;
    let hosts = ["a.test", "b.test", "c.test", "d.test"];
    daemon.send_logs(hosts.map(|host| as_json(&traffic(host, seconds.clone(), Weather::Storm(3)))).concat());
    pager.until_messages(4);
    assert_eq!(pages(&pager, &["host"]), hosts.map(|host| format!("firing {host}")));
}

#[test]
fn a_label_that_alertmanager_would_refuse_is_refused_first() {
    for (labels, words) in [("{ 'on-call' = 'a' }", "only letters"), ("{ severity = 'page' }", "itself")] {
        let scratch = Scratch::with("retryscope.toml", format!("[daemon]\nlabels = {labels}\n"));
        scratch.run(&["check"]).exits(2).complains(words);
    }
}
