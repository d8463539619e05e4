//! Numbers and stamps that can be read in two ways.

use serde_json::{Value, json};

use crate::support::{Scratch, items, joined, number};

fn durations(separator: char, cells: &[&str], options: &[&str]) -> Vec<Value> {
    let rows = cells.iter().map(|cell| format!("1800000000|/a|200|\"{cell}\""));
    let table = joined(std::iter::once("time|uri|status|duration_ms".to_owned()).chain(rows));
    let scratch = Scratch::with("log", table.replace('|', &separator.to_string()));
    let rows = scratch.query("SELECT duration FROM requests ORDER BY line", &[&["log"], options].concat());
    items(&rows).iter().map(|row| row["duration"].clone()).collect()
}

#[test]
fn a_files_other_durations_show_what_its_commas_mean() {
    assert_eq!(durations(',', &["1,250", "12.5", "n/a"], &[]), [json!(1.25), json!(0.0125), Value::Null]);
    assert_eq!(durations(',', &["1,250", "980", "1,250,000"], &[]), [1.25, 0.98, 1250.0]);
    assert_eq!(durations(',', &["980", "2,000ms"], &[]), [0.98, 2.0]);
    assert_eq!(durations(';', &["1,250", "12,5", "1.250", "1.250,5"], &[]), [0.00125, 0.0125, 1.25, 1.2505]);
}

#[test]
fn a_comma_that_nothing_explains_is_refused_until_the_user_does() {
    let scratch = Scratch::with("log", "time,uri,status,duration_ms\n1800000000,/a,200,\"1,250\"\n");
    scratch.run(&["analyze", "log"]).exits(2).complains("log:2").complains("--decimal-mark");
    assert_eq!(durations(',', &["1,250"], &["--decimal-mark", "point"]), [1.25]);
    assert_eq!(durations(',', &["1,250"], &["--decimal-mark", "comma"]), [0.00125]);
}

#[test]
fn the_hour_that_comes_twice_in_autumn_is_not_folded() {
    // Lord Howe Island puts its clocks back by half an hour.
    for (zone, change, step) in
        [("Europe/Paris", "2026-10-25T01:00Z", 1), ("Australia/Lord_Howe", "2026-04-04T15:00Z", 420)]
    {
        let change = change.parse::<jiff::Timestamp>().unwrap().as_second();
        let mut rows = Vec::new();
        for second in (change - 5400..change + 5400).step_by(step) {
            let local = jiff::Timestamp::from_second(second).unwrap().in_tz(zone).unwrap().datetime();
            // Long lines, so that the hour is read in many blocks by several threads.
            rows.push(format!("{local},/at/{second},200,{}", "x".repeat(150)));
        }
        for is_descending in [false, true] {
            if is_descending {
                rows.reverse();
            }
            let scratch = Scratch::with("log", format!("time,uri,status,note\n{}", joined(&rows)));
            let sql = "SELECT count(*) AS n FROM requests WHERE path = '/at/' || to_unixtime(started_at)";
            let right = number(&scratch.query(sql, &["log", "--time-zone", zone])[0]["n"]);
            assert_eq!(right as usize, rows.len(), "{zone}, descending: {is_descending}");
        }
    }
}
