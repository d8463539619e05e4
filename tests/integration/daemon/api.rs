//! Who may use the API, and how much.

use std::net::TcpListener;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::{
    Daemon, STORM, Scratch, assert_contains, assert_lacks, assert_matches, children_of, items, live_lines,
};

#[test]
fn reading_and_sending_have_their_own_tokens() {
    let scratch = Scratch::new();
    let daemon =
        Daemon::builder(&scratch).env("RETRYSCOPE_TOKEN", "reader").env("RETRYSCOPE_INGEST_TOKEN", "sender").start();
    let reader = ("Authorization", "Bearer reader");
    let sender = ("Authorization", "Bearer sender");

    let batch = live_lines([1], "shop");
    for headers in [&[][..], &[reader], &[("Authorization", "Bearer sende")]] {
        for path in ["/api/v1/logs", "/v1/metrics", "/v1/traces"] {
            assert_eq!(daemon.post_with(path, headers, &batch).status, 401, "{path} {headers:?}");
        }
    }
    daemon.post_with("/api/v1/logs", &[sender], &batch).has_status(200);
    let basic = format!("Basic {}", BASE64_STANDARD.encode("kong:sender"));
    daemon.post_with("/api/v1/logs", &[("Authorization", &basic)], live_lines([2], "shop")).has_status(200);

    for path in
        ["/metrics", "/api/v1/alerts", "/api/v1/findings", "/api/v1/timeline", "/api/v1/clients", "/api/v1/health"]
    {
        assert_eq!(daemon.get(path).status, 401, "{path}");
        assert_eq!(daemon.get_with(path, &[sender]).status, 401, "{path}");
        daemon.until(&format!("{path} answers"), || daemon.get_with(path, &[reader]).status == 200);
    }
    let silence = json!({"duration": "1h"}).to_string();
    daemon.post_with("/api/v1/silences", &[sender, ("Content-Type", "application/json")], silence).has_status(401);
    daemon.get("/healthz").has_status(200);

    let ask = ["query", "--server", &daemon.url(), "SELECT count(*) AS n FROM requests", "--output", "json"];
    scratch.run(&ask).exits(2).complains("RETRYSCOPE_TOKEN");
    assert_eq!(scratch.run_with_env(&ask, &[("RETRYSCOPE_TOKEN", "reader")]).exits(0).json(), json!([{"n": 2}]));
}

#[test]
fn it_will_not_listen_beyond_loopback_without_a_token() {
    // Holding the port means that nothing is opened even if the check is broken.
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("0.0.0.0:{}", held.local_addr().unwrap().port());
    Scratch::new().run(&["serve", "--listen", &address, "--data-dir", "data"]).exits(2).complains("RETRYSCOPE_TOKEN");
}

#[test]
fn other_sites_are_kept_out() {
    let daemon = Daemon::builder(&Scratch::new()).config("[daemon]\npublic_url = 'https://storms.example.com'").start();
    let localhost = format!("localhost:{}", daemon.address().port());
    let cases: [(&[(&str, &str)], u16); _] = [
        (&[("Host", &localhost)], 200),
        (&[("Origin", &daemon.url())], 200),
        (&[("Host", "storms.example.com"), ("Origin", "https://storms.example.com")], 200),
        (&[("Host", "other.example.net")], 403),
        (&[("Host", "localhost.example.net")], 403),
        (&[("Origin", "https://other.example.net")], 403),
        (&[("Origin", "null")], 403),
    ];
    for (headers, status) in cases {
        assert_eq!(daemon.get_with("/api/v1/alerts", headers).status, status, "{headers:?}");
        assert_eq!(daemon.post_with("/api/v1/logs", headers, "").status, status, "{headers:?}");
    }
}

/// A daemon that has stored and judged `storm.log`.
fn serve_storm(scratch: &Scratch, settings: &str) -> Daemon {
    let log = scratch.generate(STORM, &[]);
    scratch.write("storm.log", &log);
    let daemon = Daemon::builder(scratch).args(&["storm.log"]).config(format!("[daemon]\n{settings}")).start();
    daemon.until_used(log.lines().count());
    daemon.until("the log is judged", || !daemon.findings().is_empty());
    daemon
}

#[track_caller]
fn refusal_of(daemon: &Daemon, sql: &str) -> String {
    let reply = daemon.post_json("/api/v1/query", &json!({"sql": sql}));
    assert_eq!(reply.status, 400, "{sql}: {:.300}", reply.text());
    reply.text()
}

#[test]
fn a_remote_query_gives_the_rows_of_a_local_one() {
    let scratch = Scratch::new();
    let daemon = serve_storm(&scratch, "");
    let url = daemon.url();
    let by_route = "SELECT route, count(*) AS n, max(started_at) AS last FROM requests GROUP BY 1 ORDER BY 1";
    let cases: [(&str, &[&str]); _] = [
        ("top_retrying_clients", &[]),
        ("SELECT kind, began, seconds FROM incidents ORDER BY began", &[]),
        (by_route, &[]),
        (by_route, &["--since", "2026-03-10 14:01", "--until", "2026-03-10 14:02"]),
    ];
    for (sql, window) in cases {
        let remote = scratch.query(sql, &[window, &["--server", &url]].concat());
        let local = scratch.query(sql, &[window, &["storm.log"]].concat());
        assert_eq!(remote, local, "{sql} {window:?}");
    }
    scratch.run(&["query", "SELECT cleint FROM requests", "--server", &url]).exits(2).complains("`client`");
}

#[test]
fn sql_changes_nothing_and_reaches_no_file() {
    let scratch = Scratch::with("private.csv", "word\nhidden\n");
    let daemon = Daemon::start(&scratch, &[]);
    daemon.send_logs(live_lines(0..3, "shop"));
    let private = scratch.path("private.csv");
    let copy = scratch.path("copy.csv");
    for sql in [
        &format!("SELECT * FROM '{}'", private.display()),
        &format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{}'", private.display()),
        &format!("COPY (SELECT 1) TO '{}'", copy.display()),
        "DROP TABLE requests",
        "SET datafusion.execution.batch_size = 1",
    ] {
        assert_lacks(&refusal_of(&daemon, sql), "hidden");
    }
    assert!(!copy.exists());
    daemon.until_rows("SELECT count(*) AS n FROM requests", &json!([{"n": 3}]));
}

#[test]
fn rows_and_memory_are_limited() {
    let scratch = Scratch::new();
    let daemon = serve_storm(&scratch, "query_rows = 100\nquery_memory = '20MB'");
    let answer = daemon.post_json("/api/v1/query", &json!({"sql": "SELECT path FROM requests"})).json();
    assert_eq!(items(&answer["rows"]).len(), 100);
    assert_eq!(answer["truncated"], true);
    scratch.run(&["query", "SELECT path FROM requests", "--server", &daemon.url()]).exits(0).complains("query_rows");

    let hoard = "SELECT median(a.line * 100000 + b.line) FROM requests a, requests b WHERE b.line < 500";
    assert_matches(&refusal_of(&daemon, hoard), "(?i)memory");
}

#[test]
fn an_endless_query_is_stopped_and_lines_are_stored_meanwhile() {
    let daemon = serve_storm(&Scratch::new(), "query_timeout = '4s'");
    let endless = "SELECT count(*) FROM requests a, requests b, requests c WHERE (a.line + b.line + c.line) % 7 = 1";
    thread::scope(|scope| {
        let refusal = scope.spawn(|| refusal_of(&daemon, endless));
        for number in 0..5 {
            daemon.send_logs(live_lines([number], "shop"));
        }
        assert_contains(&refusal.join().unwrap(), "took over");
    });
    daemon.until("its process has ended", || children_of(daemon.pid()).is_empty());
    assert_eq!(daemon.query("SELECT 1 AS one"), json!([{"one": 1}]));
}
