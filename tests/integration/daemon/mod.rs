//! `retryscope serve`, as its senders, readers and operators meet it.

mod alerts;
mod api;
mod clocks;
mod isolation;
mod parity;
mod repeats;
mod routing;
mod senders;
mod sight;
mod store;
mod upgrade;

use std::time::UNIX_EPOCH;

use serde_json::Value;

use crate::support::{STORM, Scratch, joined, number};

/// The log of a storm, in two parts.
struct Storm {
    /// The lines up to the height of the storm.
    rise: String,
    /// The other lines, in which it ends.
    fall: String,
}

impl Storm {
    /// A storm that is recent enough to page.
    fn recent() -> Self {
        Self::starting_seconds_ago(300)
    }

    fn starting_seconds_ago(seconds: u64) -> Self {
        const SECONDS_TO_HEIGHT: u64 = 135;
        let start = UNIX_EPOCH.elapsed().unwrap().as_secs() - seconds;
        let log = Scratch::new().generate(STORM, &["--start", &start.to_string()]);
        let lines: Vec<&str> = log.lines().collect();
        let height = lines.partition_point(|line| {
            let record: Value = serde_json::from_str(line).unwrap();
            number(&record["time"]) <= (start + SECONDS_TO_HEIGHT) as f64
        });
        Self { rise: joined(&lines[..height]), fall: joined(&lines[height..]) }
    }
}
