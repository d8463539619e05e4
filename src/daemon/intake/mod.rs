//! Takes lines from followed files and from senders, and commits them to the store a batch at a time.

mod batch;
mod commit;
mod deduplicator;
mod exports;
mod queue;
mod second_records;

use std::time::{Duration, Instant};

use super::follow::Follower;
use super::{Component, Daemon, wall_clock};
use crate::model::time::SECOND;
use batch::PendingBatch;
use commit::commit_batches;
use deduplicator::Deduplicator;
use queue::Submission;
pub use queue::{Intake, Payload, Room};

const POLL_BYTES: usize = 48 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Runs until the daemon stops and the queue is empty.
pub fn run(daemon: &Daemon, patterns: Vec<String>) {
    // A path that is no longer given was retired on purpose, so it must not be reported as silent.
    daemon.state.lock().sources.0.retain(|name, source| source.kind != "file" || patterns.contains(name));
    let mut deduplicator = Deduplicator::new();
    let (exports, patterns): (Vec<String>, Vec<String>) =
        patterns.into_iter().partition(|path| exports::is_export(path.as_ref()));
    exports::load(daemon, &exports, &mut deduplicator);
    let mut is_catching_up = true;
    let mut saved_positions = daemon.store.positions();
    let mut follower = Follower::new(patterns.clone(), saved_positions.clone());
    let mut next_poll = Instant::now();
    loop {
        let is_last = daemon.is_stopping();
        let mut live = PendingBatch::new(false);
        let mut history = PendingBatch::new(true);
        let mut waiting = Vec::new();
        let submissions = daemon.intake.take(next_poll.saturating_duration_since(Instant::now()));
        for Submission { source, kind, payload, done, room } in submissions {
            live.add_payload(source, kind, payload, wall_clock());
            waiting.push((done, room));
        }
        let now = Instant::now();
        if now >= next_poll {
            let chunks = follower.poll(POLL_BYTES, now);
            let is_behind = chunks.iter().map(|chunk| chunk.bytes.len()).sum::<usize>() >= POLL_BYTES / 2;
            next_poll = if is_behind { now } else { now + POLL_INTERVAL };
            for chunk in chunks {
                // What was written while the daemon was not running did not arrive just now.
                let wall = wall_clock();
                let at = if is_catching_up || chunk.history { wall.min((chunk.modified + 1) * SECOND) } else { wall };
                let batch = if chunk.history { &mut history } else { &mut live };
                batch.add_chunk(chunk, &patterns, at);
            }
            is_catching_up &= is_behind;
            note_deleted_files(daemon, &follower);
        }
        let positions = follower.positions();
        if !live.is_empty() || !history.is_empty() || positions != saved_positions {
            let stored = serde_json::to_value(&positions).map_err(anyhow::Error::from).and_then(|json| {
                commit_batches(daemon, live, history, &mut deduplicator, |commit| commit.positions = Some(json))
            });
            match stored {
                Ok(receipts) => {
                    daemon.set_problem(Component::Store, None);
                    for ((done, _room), receipt) in waiting.drain(..).zip(receipts) {
                        // The sender may have hung up.
                        let _ = done.send(receipt);
                    }
                    saved_positions = positions;
                }
                Err(error) => {
                    let problem = format!("{error:#}; senders are refused, and files will be read again");
                    daemon.set_problem(Component::Store, Some(problem));
                    follower = Follower::new(patterns.clone(), saved_positions.clone());
                    next_poll = now + 5 * POLL_INTERVAL;
                }
            }
        }
        // A sender that gets no receipt is refused.
        drop(waiting);
        let mut state = daemon.state.lock();
        state.files = follower.status();
        state.is_loading = follower.has_history();
        if is_last {
            return;
        }
    }
}

fn note_deleted_files(daemon: &Daemon, follower: &Follower) {
    let present = follower.labels();
    for source in daemon.state.lock().sources.0.values_mut().filter(|source| source.kind == "file") {
        for (name, log) in &mut source.logs {
            log.is_deleted = !present.contains(std::path::Path::new(name));
        }
    }
}
