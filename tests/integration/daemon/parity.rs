//! The daemon links a log that comes a piece at a time exactly as `analyze` links it whole.

use serde_json::json;

use crate::support::{Daemon, Scratch, accusations, items, joined, now};

const FILES: [&str; 3] = ["a", "b", "c"];
const SLICE_SECONDS: u64 = 300;
const SLICES: u64 = 8;

/// The lines of one second, each with the file that it goes to.
fn lines_at(start: u64, second: u64) -> Vec<(usize, String)> {
    let mut lines = Vec::new();
    let mut add = |every: u64, client: &str, path: String, status: u16, wait: Option<u32>| {
        if second.is_multiple_of(every) {
            let time = format!("{}.{:03}", start + second, 100 + lines.len());
            let record = json!({"time": time, "client_id": client, "uri": path, "status": status, "retry_after": wait});
            lines.push(((second / every % 3) as usize, record.to_string()));
        }
    };
    add(30, "poller", "/health".into(), if second < 300 { 200 } else { 503 }, None);
    add(3, "poller", format!("/docs/{second}"), 200, None);
    add(2, "loop", "/jobs/77".into(), 500, None);
    add(401, "patient", "/export".into(), if second < 2000 { 429 } else { 200 }, Some(400));
    // Routes come and go, so that each reading numbers them differently.
    add(2, "other", format!("/{}/{second}", "x".repeat((1 + second % (1 + second / 200)) as usize)), 200, None);
    lines
}

#[test]
fn attempts_are_the_same_row_for_row_over_many_slices_and_files() {
    let scratch = Scratch::new();
    for file in FILES {
        scratch.write(&format!("logs/{file}"), "");
    }
    let daemon = Daemon::start(&scratch, &["logs"]);
    let start = (now() / SLICE_SECONDS - SLICES) * SLICE_SECONDS;
    let mut written = 0;
    for slice in 0..SLICES {
        let seconds = slice * SLICE_SECONDS..(slice + 1) * SLICE_SECONDS;
        let lines: Vec<(usize, String)> = seconds.flat_map(|second| lines_at(start, second)).collect();
        // The files take turns to be first.
        for index in (0..FILES.len()).map(|index| (index + slice as usize) % FILES.len()) {
            let own = lines.iter().filter(|(file, _)| *file == index).map(|(_, line)| line);
            scratch.append(&format!("logs/{}", FILES[index]), joined(own));
        }
        written += lines.len();
        daemon.until_rows("SELECT sum(requests) AS n FROM timeline", &json!([{"n": written}]));
    }

    let sql = "SELECT client, started_at, operation, attempt, streak, weight, confident, gap, episode, line \
               FROM attempts ORDER BY client, started_at";
    let whole = scratch.query(sql, &["logs"]);
    let live = daemon.query(sql);
    assert_eq!(items(&live).iter().zip(items(&whole)).find(|(live, whole)| live != whole), None);
    assert_eq!(items(&live).len(), items(&whole).len());
    assert_eq!(items(&whole).iter().filter_map(|row| row["streak"].as_u64()).max(), Some(1200));
    assert_eq!(accusations(&daemon.report()), accusations(&scratch.analyze(&["logs"])));
}
