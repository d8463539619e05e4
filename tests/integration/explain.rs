//! `explain` recovers the policy that a generated client was given, and says no more than the log shows.

use std::fs;

use serde_json::Value;

use crate::support::{STORM, Scratch, assert_contains, assert_lacks, assert_matches, in_project, items, joined, text};

/// A cap that the delays never reach cannot show, and nor can a backoff that the server's wait hides.
const POLICIES: &str = r#"
seed = 71
seconds = 600
clients = [
    { name = "immediate", rate = 1, retry = { attempts = 5, delay = 0.05, factor = 1, jitter = "none", wait = "ignore" } },
    { name = "fixed", rate = 1, retry = { attempts = 6, delay = 2, factor = 1, jitter = "none", wait = "ignore" } },
    { name = "doubling", rate = 1, retry = { attempts = 5, delay = 0.5, factor = 2, jitter = "none", wait = "ignore" } },
    { name = "capped", rate = 1, retry = { attempts = 8, delay = 0.4, factor = 3, cap = 10, jitter = "none", wait = "ignore" } },
    { name = "equal-jitter", rate = 1, retry = { attempts = 5, delay = 1, factor = 2, jitter = "equal", wait = "ignore" } },
    { name = "full-jitter", rate = 1, retry = { attempts = 8, delay = 1, factor = 2, cap = 8, jitter = "full", wait = "ignore" } },
    { name = "obedient", rate = 1, retry = { attempts = 4, wait = "obey" } },
    { name = "obedient-with-jitter", rate = 1, retry = { attempts = 3, wait = "obey_plus_jitter" } },
]

[[services]]
capacity = 1000
dips = [{ during = { from = 30, to = 400 }, capacity = 0 }]
overload = { status = 503, wait = 3 }
"#;

/// A folder in which `log` is what the scenario generates.
fn with_log_of(scenario: &str) -> Scratch {
    let scratch = Scratch::with("scenario.toml", scenario);
    scratch.write("log", scratch.generate(scratch.path("scenario.toml"), &[]));
    scratch
}

fn with_storm_log(style: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("log", scratch.generate(STORM, &["--style", style]));
    scratch
}

fn explain(scratch: &Scratch, client: &str) -> Value {
    scratch.run(&["explain", client, "log", "--output", "json"]).exits(0).json()
}

#[test]
fn parameters_are_recovered_within_15_percent() {
    let scratch = with_log_of(POLICIES);
    let scenario: Value = toml::from_str(POLICIES).unwrap();
    for client in items(&scenario["clients"]) {
        let given = &client["retry"];
        let found = &explain(&scratch, text(&client["name"]))["policy"];
        let context = format!("{client} is explained as {found}");

        assert_eq!(found["max_attempts"], given["attempts"], "{context}");
        assert_eq!(found["obeys"], given["wait"] != "ignore", "{context}");
        if found["obeys"] == true {
            continue;
        }
        assert_eq!(found["jitter"], given["jitter"], "{context}");
        for (given_key, found_key) in [("delay", "first_delay"), ("factor", "factor"), ("cap", "cap")] {
            let is_right = match (given[given_key].as_f64(), found[found_key].as_f64()) {
                (Some(truth), Some(estimate)) => (estimate - truth).abs() <= 0.15 * truth,
                (truth, estimate) => truth == estimate,
            };
            assert!(is_right, "{found_key}: {context}");
        }
    }
}

#[test]
fn a_note_names_no_other_client() {
    let note = with_log_of(POLICIES).run(&["explain", "doubling", "log", "--output", "markdown"]).exits(0).stdout;
    assert_contains(&note, "doubling");
    assert_lacks(&note, "full-jitter");
}

#[test]
fn a_member_of_a_herd_is_told_so_and_a_client_with_jitter_is_not() {
    let herd = fs::read_to_string(in_project("fixtures/rules/synchronized_retries.fires.toml")).unwrap();
    let scratch =
        with_log_of(&(herd + "[[clients]]\nname = 'spread'\nrate = 1\nretry = { wait = 'obey_plus_jitter' }\n"));
    let report = scratch.analyze(&["log"]);
    let member = items(&report["clients"]).iter().map(|row| text(&row["client"])).find(|&client| client != "spread");

    let found = explain(&scratch, member.unwrap());
    let rules: Vec<&str> = items(&found["findings"]).iter().map(|finding| text(&finding["rule"])).collect();
    assert_eq!(rules, ["synchronized_retries"]);
    assert_contains(text(&found["note"]), "one of a herd");
    assert_eq!(found.get("throttle"), Some(&Value::Null));
    assert_lacks(text(&explain(&scratch, "spread")["note"]), "in waves");
}

#[test]
fn a_librarys_setting_is_given_once() {
    let found = explain(&with_storm_log("json"), "inventory-sync");
    assert_eq!(text(&found["note"]).matches("HTTPAdapter").count(), 1, "{}", found["note"]);
}

#[test]
fn no_finding_is_no_acquittal_where_rules_are_blind() {
    let scratch = with_storm_log("combined");
    let report = scratch.analyze(&["log"]);
    let least_suspect = text(&items(&report["clients"]).last().unwrap()["client"]);
    let printed = scratch.run(&["explain", least_suspect, "log"]).exits(0).stdout;
    assert_matches(&printed, "(?s)Could not judge:.*retry_after_ignored");
}

#[test]
fn the_note_to_a_proxy_shows_nobodys_requests() {
    let scratch = Scratch::new();
    let log = scratch.generate(STORM, &["--style", "combined"]);
    let behind_one_address = log.lines().map(|line| format!("192.0.2.1 {}", line.split_once(' ').unwrap().1));
    scratch.write("log", joined(behind_one_address));
    let run = scratch.run(&["explain", "192.0.2.1", "log", "--output", "markdown"]).exits(0).complains("many users");
    assert_lacks(&run.stdout, "/v1/");
}
