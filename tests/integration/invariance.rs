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
    calm.start = storm.start - 43_200;
    calm.seconds = 86_400.0;
    let scratch = Scratch::with("storm.log", render(&storm, Style::Json).0);
    scratch.write("calm.log", render(&calm, Style::Json).0);

    let alone = scratch.analyze(&["storm.log"]);
    let in_a_day = scratch.analyze(&["calm.log", "storm.log"]);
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

#[test]
fn one_clients_storm_does_not_make_it_a_proxy() {
    let line = |ip: usize, id: usize, status: u16| {
        let time = format!("05/Jan/2027:10:{:02}:{:02} +0000", id / 60, id % 60);
        format!(r#"192.0.2.{ip} - - [{time}] "GET /stock/{id} HTTP/1.1" {status} 0 "-" "-""#)
    };
    let calm = || (0..120).map(|id| line(2 + id % 9, id, 200));
    let storm = (0..60).flat_map(|id| (0..40).map(move |_| line(1, id, 429)));
    let proxied = (0..2400).map(|id| line(1, id, 200));
    let is_one_address = |lines: Vec<String>| {
        Scratch::with("log", joined(lines)).analyze(&["log"])["summary"]["caveats"]
            .to_string()
            .contains("probably a proxy")
    };
    assert!(!is_one_address(calm().chain(storm).collect()));
    assert!(is_one_address(calm().chain(proxied).collect()));
}

#[test]
fn a_record_delivered_twice_counts_once_whatever_its_port() {
    let record = |id: usize| {
        let time = 1_799_143_200 + id;
        let peer = format!("192.0.2.{}:{}", id % 7, 40_000 + id);
        format!(r#"{{"time":"{time}.5","remote_addr":"{peer}","uri":"/a/{id}","status":200,"request_id":"r{id}"}}"#)
    };
    assert_eq!(Scratch::with("log", joined((0..600).chain(0..600).map(record))).count_requests(&["log"]), 600);
}

#[test]
fn a_second_hop_is_found_inside_a_long_request_of_a_large_client() {
    let record = |id: &str, millis: usize, seconds: f64| {
        let time = 1_799_143_200_000 + millis;
        format!(
            r#"{{"time":{time},"request_time":{seconds},"client_id":"big","uri":"/{id}","status":200,"request_id":"{id}"}}"#
        )
    };
    let steady = (0..30_000).map(|index| record(&format!("r{index}"), index * 25, 0.01));
    // The inner request starts after each cut that could be made, and the outer one long before it.
    let pairs = [300_000, 600_000].map(|cut| {
        [(100.0, 20_500), (10.0, 20_400)].map(|(seconds, end)| record(&format!("x{cut}"), cut + end, seconds))
    });
    let scratch = Scratch::with("log", joined(steady.chain(pairs.into_iter().flatten())));
    assert_eq!(scratch.query("SELECT count(*) AS n FROM requests WHERE second_hop", &["log"])[0]["n"], 2);
}

#[test]
fn the_number_of_threads_and_the_paths_for_large_inputs_change_nothing() {
    const LINKS: &str =
        "SELECT line, attempt, operation, weight, confident, gap, streak, episode FROM attempts ORDER BY line";
    // Twenty minutes are several slices, so that shards and clients can be split by time.
    let mut storm = scenario(HAMMERING);
    storm.seconds = 1200.0;
    let scratch = Scratch::with("log", render(&storm, Style::Json).0);
    let report = scratch.analyze(&["log"]);
    let links = scratch.query(LINKS, &["log"]);
    assert!(!accusations(&report).is_empty());

    for threads in ["1", "7"] {
        let run = scratch.run_with_env(&["analyze", "--output", "json", "log"], &[("RAYON_NUM_THREADS", threads)]);
        assert_eq!(conclusions(&run.json()), conclusions(&report), "{threads} threads");
    }
    for tuning in ["largest_load = '1KB'", "client_part_rows = 10"] {
        scratch.write("small.toml", format!("[tuning]\n{tuning}"));
        let args = ["log", "--config", "small.toml"];
        assert_eq!(conclusions(&scratch.analyze(&args)), conclusions(&report), "{tuning}");
        assert!(scratch.query(LINKS, &args) == links, "{tuning}");
    }

    scratch.write("split.toml", "[tuning]\ndataset_split_rows = 100");
    scratch.run(&["ingest", "log", "--to", "whole"]).exits(0);
    scratch.run(&["ingest", "log", "--to", "split", "--config", "split.toml"]).exits(0);
    assert!(scratch.files("split").len() > scratch.files("whole").len());
    for args in [&["split"][..], &["split", "--memory-limit", "1MB"]] {
        assert_eq!(conclusions(&scratch.analyze(args)), conclusions(&report), "{args:?}");
        assert!(scratch.query(LINKS, args) == links, "{args:?}");
    }
}
