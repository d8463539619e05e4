//! The same traffic gives the same findings, however it is ordered, split, stored or surrounded.

use retryscope::simulate::{Scenario, Style};

use crate::support::{
    HAMMERING, STORM, Scratch, accusations, conclusions, findings, gzip, joined, json_lines, render, scenario,
    zstandard,
};

#[test]
fn order_splitting_spilling_and_storing_change_nothing() {
    let (log, _) = render(&scenario(STORM), Style::Json);
    let scratch = Scratch::with("whole.log", &log);
    let report = scratch.analyze(&["whole.log"]);
    assert!(!accusations(&report).is_empty());

    let every_third = |first: usize| joined(log.lines().skip(first).step_by(3));
    scratch.write("reversed.log", joined(log.lines().rev()));
    scratch.write("parts/a.log", every_third(0));
    scratch.write("parts/b.log.gz", gzip(every_third(1)));
    scratch.write("parts/c.log.zst", zstandard(every_third(2)));
    scratch.run(&["ingest", "parts", "--to", "dataset"]).exits(0);
    let runs: [&[&str]; 5] = [
        &["reversed.log"],
        &["parts"],
        &["parts/c.log.zst", "parts/[ab].*"],
        &["dataset"],
        &["whole.log", "--memory-limit", "1MB"],
    ];
    for args in runs {
        assert_eq!(conclusions(&scratch.analyze(args)), conclusions(&report), "{args:?}");
    }
}

#[test]
fn a_query_that_spills_gives_the_right_answer() {
    // More groups than fit in the least memory that a query is given.
    const SQL: &str = "SELECT count(*) AS n, sum(k) AS total \
        FROM (SELECT DISTINCT line * 800 + value AS k FROM requests, range(800))";
    let rows = Scratch::with("log", joined(json_lines(2000))).query(SQL, &["log", "--memory-limit", "1MB"]);
    assert_eq!(rows[0]["n"], 1_600_000);
    assert_eq!(rows[0]["total"], (800..1_600_800).sum::<i64>());
}

#[test]
fn a_five_minute_storm_stands_out_in_a_day_of_calm() {
    let mut storm = scenario(STORM);
    storm.seconds = 300.0;
    let mut calm = Scenario::parse("[[clients]]\nname = 'storefront'\ncount = 24\nrate = 0.1").unwrap();
    (calm.start, calm.seconds) = (storm.start - 43_200, 86_400.0);
    let scratch = Scratch::with("storm.log", render(&storm, Style::Json).0);
    scratch.write("calm.log", render(&calm, Style::Json).0);

    let (alone, in_a_day) = (scratch.analyze(&["storm.log"]), scratch.analyze(&["calm.log", "storm.log"]));
    assert!(!accusations(&alone).is_empty());
    assert_eq!(accusations(&in_a_day), accusations(&alone));
    assert!(findings(&in_a_day).iter().any(|(rule, _)| *rule == "retry_storm"));
}

#[test]
fn a_copy_of_a_file_counts_once() {
    let (log, truth) = render(&scenario(HAMMERING), Style::Combined);
    let scratch = Scratch::with("access.log", &log);
    scratch.write("copy.gz", gzip(&log));
    scratch.write("earlier.log", joined(log.lines().take(500)));
    let count = scratch.count_requests(&["earlier.log", "access.log", "./access.log", "copy.gz"]);
    assert_eq!(count as u64, truth.requests);
}

#[test]
fn identical_lines_all_count() {
    let line = r#"192.0.2.1 - - [05/Jan/2027:10:00:00 +0000] "GET /a HTTP/1.1" 429 0 "-" "-""#;
    assert_eq!(Scratch::with("log", joined([line; 40])).count_requests(&["log"]), 40);
}
