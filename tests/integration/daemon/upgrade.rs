//! A daemon's folder of format 1 opens whole.

use std::fs;

use serde_json::json;

use crate::support::{Daemon, Scratch, assert_lacks, in_project, text};

#[test]
fn a_folder_of_format_1_keeps_its_rows_alerts_and_silences_and_shows_no_secret() {
    let scratch = Scratch::new();
    let stored = in_project("fixtures/stored/daemon-1");
    for entry in walkdir::WalkDir::new(&stored).into_iter().map(Result::unwrap).filter(|entry| entry.path().is_file()) {
        let name = entry.path().strip_prefix(&stored).unwrap().display();
        scratch.write(&format!("data/{name}"), fs::read(entry.path()).unwrap());
    }
    let daemon = Daemon::builder(&scratch).config("[daemon]\nretention = '30000d'\n").start();
    let rows = daemon.query("SELECT count(*) AS n, sum(CAST(is_retry AS INT)) AS retries FROM requests");
    assert_eq!(rows, json!([{"n": 1401, "retries": 840}]));

    let storms: Vec<_> = daemon.alerts("firing").into_iter().filter(|alert| alert["rule"] == "retry_storm").collect();
    assert_eq!(storms.iter().map(|alert| text(&alert["host"])).collect::<Vec<_>>(), ["api.example.com"]);
    assert_eq!(daemon.get("/api/v1/alerts").json()["silences"][0]["comment"], "kept");

    let shown =
        daemon.query("SELECT DISTINCT client, path, route FROM requests").to_string() + &daemon.health().to_string();
    for secret in ["NotARealKey", "nobody@", "opensesamenow"] {
        assert_lacks(&shown, secret);
    }
}
