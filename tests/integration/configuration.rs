//! `retryscope.toml` and the options that change how a log is read.

use serde_json::{Value, json};

use crate::support::{HAMMERING, Scratch, assert_contains, findings, items, joined, json_lines, number};

#[test]
fn a_pasted_format_string_gives_the_stamp_and_the_unit() {
    let cases = [
        (
            r#"nginx = '''log_format edge '$remote_addr <$time_iso8601> "$request" $status $request_time $sent_http_retry_after';'''"#,
            r#"192.0.2.1 <2027-01-05T10:00:02+00:00> "GET /a?b=1 HTTP/1.1" 429 2.000 7"#,
        ),
        (
            r#"apache = 'LogFormat "%h %t \"%r\" %>s %D %{Retry-After}o" timed'"#,
            r#"192.0.2.1 [05/Jan/2027:10:00:00 +0000] "GET /a HTTP/1.1" 429 2000000 7"#,
        ),
        (
            "envoy = '[%START_TIME%] %REQ(:PATH)% %RESPONSE_CODE% %DURATION% %DOWNSTREAM_REMOTE_ADDRESS% %RESP(RETRY-AFTER)%'",
            "[2027-01-05T10:00:00.000Z] /a 429 2000 192.0.2.1:5555 7",
        ),
        (
            r"regex = '^(?P<ip>\S+) (?P<start>\S+) (?P<url>\S+) (?P<status>\S+) (?P<duration>\S+) (?P<retry_after>\S+)'",
            "192.0.2.1 2027-01-05T10:00:00Z /a 429 2 7",
        ),
    ];
    let expected = json!([
        {"started_at": "2027-01-05T10:00:00Z", "duration": 2.0, "client": "192.0.2.1", "path": "/a", "retry_after": 7.0}
    ]);
    for (format, line) in cases {
        let scratch = Scratch::with("log", line);
        scratch.write("retryscope.toml", format!("[[formats]]\nname = 'ours'\n{format}\n"));
        let rows = scratch.query("SELECT started_at, duration, client, path, retry_after FROM requests", &["log"]);
        assert_eq!(rows, expected, "{format}");
    }
}

#[test]
fn a_typo_gets_its_position_and_the_nearest_key() {
    let scratch = Scratch::with("log", joined(json_lines(1)));
    for (text, position, nearest) in [
        ("\ncapacty = 3", "retryscope.toml:2:1", "`capacity`"),
        ("[rules.hamering]\nmin_retries = 1", "retryscope.toml:1:8", "`hammering`"),
        ("[rules.hammering]\nmin_retrys = 1", "retryscope.toml:2:1", "`min_retries`"),
        ("[[formats]]\nname = 'ours'\nngnix = '$status'", "retryscope.toml:3:1", "`nginx`"),
    ] {
        scratch.write("retryscope.toml", text);
        scratch.run(&["analyze", "log"]).exits(2).complains(position).complains(nearest);
    }
}

fn value_of(column: &str, record: &Value, options: &[&str]) -> Value {
    let scratch = Scratch::with("log", record.to_string());
    let sql = format!("SELECT {column} FROM requests");
    scratch.query(&sql, &[&["log"][..], options].concat())[0][column].clone()
}

#[test]
fn the_client_follows_the_key_and_the_trusted_proxies() {
    let record = json!({
        "time": 1_800_000_000, "uri": "/a", "status": 200, "client_id": "shop", "region": "north",
        "remote_addr": "10.0.0.1:4431", "http_x_forwarded_for": "192.0.2.66, 198.51.100.7",
    });
    assert_eq!(value_of("client", &record, &[]), "shop");
    assert_eq!(value_of("client", &record, &["--client-key", "region"]), "north");
    assert_eq!(value_of("client", &record, &["--client-key", "ip"]), "10.0.0.1");
    assert_eq!(value_of("client", &record, &["--client-key", "ip", "--trusted-proxy", "10.0.0.0/8"]), "198.51.100.7");
}

#[test]
fn the_time_zone_applies_only_to_stamps_that_name_none() {
    let options = ["--time-zone", "Europe/Paris", "--date-order", "dmy"];
    let end = |time: &str| value_of("ended_at", &json!({"time": time, "uri": "/a", "status": 200}), &options);
    assert_eq!(end("01/07/2027 12:00:00"), "2027-07-01T10:00:00Z");
    assert_eq!(end("2027-07-01T12:00:00Z"), "2027-07-01T12:00:00Z");
}

/// A folder with a `log` in which `stock-sync` hammers, and the report on it under the default settings.
fn with_hammering_log() -> (Scratch, Value) {
    let scratch = Scratch::new();
    scratch.write("log", scratch.generate(HAMMERING, &[]));
    let report = scratch.analyze(&["log"]);
    assert!(findings(&report).contains(&("hammering", "stock-sync")));
    (scratch, report)
}

fn findings_of<'a>(report: &'a Value, rule: &str) -> Vec<&'a Value> {
    items(&report["findings"]).iter().filter(|finding| finding["rule"] == rule).collect()
}

#[test]
fn a_rules_setting_moves_its_threshold() {
    let (scratch, by_default) = with_hammering_log();
    let [finding] = findings_of(&by_default, "hammering")[..] else { panic!("not one finding: {by_default}") };
    assert_eq!(finding["severity"], "warning");
    let retries = number(&finding["evidence"]["retries"]);

    scratch
        .write("retryscope.toml", format!("[rules.hammering]\nmin_retries = {retries}\ncritical_retries = {retries}"));
    assert_eq!(findings_of(&scratch.analyze(&["log"]), "hammering")[0]["severity"], "critical");

    scratch.write("retryscope.toml", format!("[rules.hammering]\nmin_retries = {}", retries + 1.0));
    let report = scratch.analyze(&["log"]);
    assert!(findings_of(&report, "hammering").is_empty());
    // This rule has a `min_retries` too, which must stay as it was.
    assert!(findings(&report).contains(&("retry_after_ignored", "stock-sync")));
}

#[test]
fn an_ignored_client_is_not_named_but_still_counts() {
    let (scratch, by_default) = with_hammering_log();
    scratch.write("retryscope.toml", "ignore_clients = ['stock-sync']");
    let report = scratch.analyze(&["log"]);

    assert!(findings(&report).iter().all(|&(_, client)| client != "stock-sync"), "{}", report["findings"]);
    let listed = items(&report["clients"]);
    assert!(listed.iter().all(|row| row["client"] != "stock-sync"), "{listed:?}");
    for total in ["requests", "retries", "status_429"] {
        assert_eq!(number(&report["summary"][total]), number(&by_default["summary"][total]), "{total}");
    }
}

const BUSY_CLIENT_RULE: &str = "\
-- finds: A client that sends many requests.
-- fix: Ask {client} to slow down.
-- owner: client
-- setting: min_requests = 5; how many requests make a finding
-- summary: Sent {requests} requests.
SELECT client, min(started_at) AS began, max(started_at) AS ended, count(*) AS requests
FROM requests
GROUP BY client
HAVING count(*) >= $min_requests
";

#[test]
fn a_rule_in_rules_dir_gives_findings_and_takes_settings() {
    let scratch = Scratch::with("log", joined(json_lines(7)));
    // The configuration is in a folder of its own, to show that `rules_dir` is relative to it.
    scratch.write("etc/ours/busy_client.sql", BUSY_CLIENT_RULE);
    scratch.write("etc/retryscope.toml", "rules_dir = 'ours'");
    let args = ["log", "--config", "etc/retryscope.toml"];

    let report = scratch.analyze(&args);
    let [finding] = findings_of(&report, "busy_client")[..] else { panic!("not one finding: {report}") };
    assert_eq!(finding["client"], "shop");
    assert_eq!(finding["owner"], "client");
    assert_eq!(finding["severity"], "warning");
    assert_eq!(finding["summary"], "Sent 7 requests.");
    assert_eq!(finding["action"], "Ask shop to slow down.");
    assert_eq!(finding["evidence"]["requests"], 7);

    scratch.write("etc/retryscope.toml", "rules_dir = 'ours'\n[rules.busy_client]\nmin_requests = 8");
    assert!(findings_of(&scratch.analyze(&args), "busy_client").is_empty());
}

#[test]
fn a_rule_in_rules_dir_replaces_the_built_in_one_of_its_name() {
    let (scratch, _) = with_hammering_log();
    scratch.write("ours/hammering.sql", BUSY_CLIENT_RULE);
    scratch.write("retryscope.toml", "rules_dir = 'ours'");
    let report = scratch.analyze(&["log"]);
    let mut found = findings_of(&report, "hammering");
    found.retain(|finding| finding["client"] == "stock-sync");
    assert_eq!(found.len(), 1, "{found:?}");
    assert_eq!(found[0]["action"], "Ask stock-sync to slow down.");
}

#[test]
fn a_report_in_reports_dir_is_listed_and_runs_by_its_name() {
    let scratch = Scratch::with("log", joined(json_lines(7)));
    let sql = "SELECT method, count(*) AS n FROM requests GROUP BY method";
    scratch.write("etc/ours/by_method.sql", format!("-- about: Requests for each method.\n{sql}\n"));
    scratch.write("etc/retryscope.toml", "reports_dir = 'ours'");

    let rows = scratch.query("by_method", &["log", "--config", "etc/retryscope.toml"]);
    assert_eq!(rows, json!([{"method": "GET", "n": 7}]));
    let listed = scratch.run(&["query", "--list", "--config", "etc/retryscope.toml"]).exits(0).stdout;
    for words in ["by_method", "Requests for each method.", "top_retrying_clients"] {
        assert_contains(&listed, words);
    }
}

/// A log with no Retry-After field, in which each of twelve refused requests is retried after two seconds.
fn retries_after_two_seconds() -> String {
    let mut lines = Vec::new();
    for item in 0..12 {
        for (offset, status) in [(0.0, 429), (2.0, 200)] {
            let time = 1_800_000_000.25 + f64::from(item) * 3.0 + offset;
            let uri = format!("/items/{item}");
            lines.push(
                json!({"time": time, "client_id": "shop", "method": "GET", "uri": uri, "status": status}).to_string(),
            );
        }
    }
    joined(lines)
}

#[test]
fn stated_wait_lets_early_retries_be_judged_in_a_log_that_shows_no_wait() {
    let scratch = Scratch::with("log", retries_after_two_seconds());
    let is_judged =
        |report: &Value| items(&report["not_judged"]).iter().all(|row| row["rule"] != "retry_after_ignored");
    assert!(!is_judged(&scratch.analyze(&["log"])));

    scratch.write("retryscope.toml", "stated_wait = '5s'");
    let report = scratch.analyze(&["log"]);
    let [finding] = findings_of(&report, "retry_after_ignored")[..] else { panic!("not one finding: {report}") };
    assert_eq!(finding["client"], "shop");
    assert_eq!(finding["evidence"]["retries"], 12);
    assert_eq!(number(&finding["evidence"]["mean_asked"]), 5.0);

    scratch.write("retryscope.toml", "stated_wait = '1s'");
    let report = scratch.analyze(&["log"]);
    assert!(is_judged(&report));
    assert!(findings_of(&report, "retry_after_ignored").is_empty());
}

#[test]
fn the_first_template_in_routes_that_matches_names_the_route() {
    let cases = [
        ("/users/ada/repos", "/users/{name}/repos"),
        ("/users/grace/repos?page=2", "/users/{name}/repos"),
        ("/users/ada/repos/engine", "/users/*"),
        ("/users/ada", "/users/*"),
        ("/orders/12345", "/orders/{id}"),
        ("/about", "/about"),
    ];
    let lines = cases.map(|(uri, _)| json!({"time": 1_800_000_000, "uri": uri, "status": 200}).to_string());
    let scratch = Scratch::with("log", joined(lines));
    let sql = "SELECT route FROM requests ORDER BY line";
    assert_eq!(scratch.query(sql, &["log"])[0]["route"], "/users/ada/repos");

    scratch.write("retryscope.toml", "routes = ['/users/{name}/repos', '/users/*']");
    assert_eq!(scratch.query(sql, &["log"]), json!(cases.map(|(_, route)| json!({"route": route}))));
}
