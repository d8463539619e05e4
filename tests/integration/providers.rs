//! The derived tables give the same rows however little of them a query reads, and wherever they are stored.

use retryscope::simulate::Style;
use serde_json::{Value, json};

use crate::support::{Scratch, findings, hammering_log, joined, json_lines};

fn with_hammering() -> Scratch {
    Scratch::with("log", hammering_log(Style::Json))
}

#[test]
fn a_filter_in_the_scan_keeps_the_rows_that_one_after_it_does() {
    let scratch = with_hammering();
    let conditions = ["confident", "gap IS NULL", "retry_after > 1 OR path LIKE '%1'", "client = 'nobody'", "true"];
    // A limit keeps DataFusion from pushing the filter into the scan.
    let differences = conditions.map(|condition| {
        let pushed = format!("SELECT * FROM requests WHERE {condition}");
        let later = format!("SELECT * FROM (SELECT * FROM requests LIMIT 100000000) WHERE {condition}");
        format!("SELECT count(*) AS n FROM (({pushed} EXCEPT {later}) UNION ALL ({later} EXCEPT {pushed}))")
    });
    let sql = format!("SELECT sum(n) AS n FROM ({})", differences.join(" UNION ALL "));
    assert_eq!(scratch.query(&sql, &["log"]), json!([{"n": 0}]));
    assert_ne!(scratch.query("SELECT count(*) AS n FROM requests WHERE confident", &["log"]), json!([{"n": 0}]));
}

#[test]
fn spilled_rows_are_the_same_in_every_column() {
    const SQL: &str = "SELECT * FROM requests ORDER BY line";
    let scratch = with_hammering();
    let rows = scratch.query(SQL, &["log"]);
    assert!(rows[0]["path"].is_string());
    assert!(scratch.query(SQL, &["log", "--memory-limit", "1MB"]) == rows);
}

#[test]
fn a_scan_builds_only_the_projected_columns() {
    let plan = with_hammering().query("EXPLAIN SELECT route FROM requests WHERE status = 429", &["log"]);
    assert!(plan.to_string().contains("ScanExec: projection=[route], filter=status"), "{plan}");
}

#[test]
fn columns_that_a_query_never_names_are_kept_for_it() {
    let scratch = Scratch::with("log", joined(json_lines(20)));
    for sql in [
        "SELECT count(*) AS n FROM requests",
        "SELECT count(*) AS n FROM (SELECT DISTINCT * FROM requests)",
        "SELECT count(*) AS n FROM requests NATURAL JOIN (SELECT DISTINCT side FROM requests) AS sides",
        "SELECT count(*) AS n FROM requests WHERE line <= (SELECT sum(requests) FROM clients)",
        "SELECT count(*) AS n FROM requests AS one WHERE EXISTS (SELECT 1 FROM requests WHERE path = one.path)",
    ] {
        assert_eq!(scratch.query(sql, &["log"]), json!([{"n": 20}]), "{sql}");
    }
}

#[test]
fn a_users_rule_may_read_what_no_built_in_one_does() {
    let scratch = Scratch::with("log", joined(json_lines(200)));
    scratch.write("retryscope.toml", "rules_dir = 'rules'");
    let rule =
        "-- pages: yes\nSELECT min(ended_at) AS began, max(ended_at) AS ended FROM requests HAVING count(path) > 20";
    scratch.write("rules/has_paths.sql", rule);
    assert!(findings(&scratch.analyze(&["log"])).iter().any(|(rule, _)| *rule == "has_paths"));
    // A replay cuts the table by a column that the rule does not read.
    let replay = scratch.run(&["serve", "--replay", "log"]).stdout;
    assert!(replay.contains("has_paths") && !replay.contains("rule_failed"), "{replay}");
}

#[test]
fn slots_are_numbered_and_joined_into_runs() {
    const SQL: &str = "SELECT slot, run_of(slot, 1) OVER (PARTITION BY host ORDER BY slot) AS run \
        FROM (SELECT host, slot(to_timestamp(second), 10) AS slot \
              FROM (VALUES ('a', 40), ('a', 50), ('a', 59), ('a', 70), ('b', 90), ('b', NULL)) AS times(host, second)) \
        ORDER BY host, slot";
    let scratch = Scratch::with("log", joined(json_lines(1)));
    let rows = scratch.query(SQL, &["log"]);
    let pairs: Value = rows.as_array().unwrap().iter().map(|row| json!([row["slot"], row["run"]])).collect();
    assert_eq!(pairs, json!([[4, 0], [5, 0], [5, 0], [7, 1], [9, 0], [null, null]]));
    scratch.run(&["query", "SELECT slot(started_at, 0) FROM requests", "log"]).exits(2).complains("microsecond");
}
