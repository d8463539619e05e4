//! `ingest` stores each line once, and a dataset answers as its logs do.

use retryscope::simulate::Style;

use crate::support::{Scratch, has_ending, in_project, items, joined, json_lines, render, scenario};

fn ingest(scratch: &Scratch, paths: &[&str]) {
    scratch.run(&[&["ingest", "--to", "dataset"][..], paths].concat()).exits(0);
}

#[test]
fn a_rerun_a_grown_file_and_a_pipe_add_only_what_is_new() {
    let scratch = Scratch::with("log", joined(json_lines(50)));
    ingest(&scratch, &["log"]);
    ingest(&scratch, &["log"]);
    assert_eq!(scratch.count_requests(&["dataset"]), 50);
    scratch.write("log", joined(json_lines(80)));
    ingest(&scratch, &["log"]);
    scratch.pipe("log", &["ingest", "-", "--to", "dataset"]).exits(0);
    assert_eq!(scratch.count_requests(&["dataset"]), 80);
}

#[test]
fn writers_that_race_store_each_file_once() {
    let scratch = Scratch::new();
    let lines = json_lines(400);
    scratch.write("one", joined(&lines[..200]));
    scratch.write("other", joined(&lines[200..]));
    std::thread::scope(|scope| {
        for name in ["one", "other", "one", "other"] {
            let scratch = &scratch;
            scope.spawn(move || ingest(scratch, &[name]));
        }
    });
    assert_eq!(scratch.count_requests(&["dataset"]), 400);
}

#[test]
fn a_log_and_its_earlier_state_are_stored_once() {
    let scratch = Scratch::with("earlier", joined(json_lines(50)));
    scratch.write("log", joined(json_lines(80)));
    ingest(&scratch, &["log", "earlier"]);
    assert_eq!(scratch.count_requests(&["dataset"]), 80);
}

#[test]
fn a_line_that_was_half_written_is_stored_once_it_is_whole() {
    let whole = joined(json_lines(50));
    let scratch = Scratch::with("log", &whole[..whole.len() - 30]);
    ingest(&scratch, &["log"]);
    scratch.write("log", &whole);
    ingest(&scratch, &["log"]);
    assert_eq!(scratch.count_requests(&["dataset"]), 50);
}

#[test]
fn a_damaged_file_is_named_and_the_rest_is_read() {
    let scratch = Scratch::new();
    let lines = json_lines(100);
    for (name, lines) in [("one", &lines[..50]), ("other", &lines[50..])] {
        scratch.write(name, joined(lines));
        ingest(&scratch, &[name]);
    }
    let damaged = scratch.files("dataset").into_iter().find(|path| has_ending(path, "parquet")).unwrap();
    std::fs::write(&damaged, "junk").unwrap();
    let run = scratch.run(&["query", "SELECT count(*) AS n FROM requests", "dataset", "--output", "json"]);
    assert_eq!(run.exits(3).complains(damaged.file_name().unwrap().to_str().unwrap()).json()[0]["n"], 50);
}

#[test]
fn a_dataset_of_format_1_reads_as_the_log_that_it_came_from() {
    const SQL: &str = "SELECT * EXCLUDE (source) FROM requests ORDER BY line";
    let scratch = Scratch::new();
    let [stored, raw] = ["format-1", "access.log"]
        .map(|name| scratch.query(SQL, &[in_project("fixtures/stored").join(name).to_str().unwrap()]));
    assert_eq!(items(&stored).iter().filter(|row| row["is_retry"] == true).count(), 16);
    // `operation` comes from the stored fingerprint, so this also pins that.
    assert_eq!(stored, raw);
}

#[test]
fn a_dataset_shows_a_client_to_be_one_of_a_herd() {
    let scratch =
        Scratch::with("log", render(&scenario("fixtures/rules/synchronized_retries.fires.toml"), Style::Json).0);
    ingest(&scratch, &["log"]);
    let busiest = scratch.query("SELECT client FROM clients ORDER BY retries DESC, client LIMIT 1", &["log"]);
    let explain = |path| scratch.run(&["explain", busiest[0]["client"].as_str().unwrap(), path, "-o", "json"]).json();
    let [raw, stored] = ["log", "dataset"].map(|path| explain(path)["findings"].clone());
    assert!(items(&raw).iter().any(|finding| finding["rule"] == "synchronized_retries"));
    assert_eq!(stored, raw);
}
