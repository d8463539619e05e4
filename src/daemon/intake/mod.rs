//! Takes lines from followed files and from senders, and commits them to the store a batch at a time.

mod batch;
mod queue;
mod repeats;
mod second_records;

use std::io::Read;
use std::time::{Duration, Instant};

use super::follow::Follower;
use super::{Daemon, Part, wall_clock};
use crate::dataset::commit::{Commit, SourceEntry};
use crate::input::compression::decompress;
use crate::input::container;
use crate::model::tally::Tally;
use crate::model::time::SECOND;
use crate::pipeline::inputs::Inputs;
use batch::{Batch, Heard};
use queue::Submission;
pub use queue::{Intake, Payload, Room};
use repeats::Repeats;

const POLL_BYTES: usize = 48 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Runs until the daemon stops and the queue is empty.
pub fn run(daemon: &Daemon, patterns: Vec<String>) {
    // A path that is no longer given was retired on purpose, and its silence is no news.
    daemon.state.lock().sources.0.retain(|name, source| source.kind != "file" || patterns.contains(name));
    let mut repeats = Repeats::new();
    let patterns = load_exports(daemon, patterns, &mut repeats);
    let mut is_catching_up = true;
    let mut follower = Follower::new(patterns.clone(), daemon.store.positions());
    let mut next_poll = Instant::now();
    let mut saved_positions = daemon.store.positions();
    loop {
        let is_last = daemon.is_stopping();
        let mut live = Batch::new(false);
        let mut history = Batch::new(true);
        let mut waiting = Vec::new();
        for Submission { source, kind, payload, done, _room } in
            daemon.intake.take(next_poll.saturating_duration_since(Instant::now()))
        {
            live.add_payload(source, kind, payload, wall_clock());
            waiting.push((done, _room));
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
            let stored = store(daemon, live, history, &mut repeats, |commit| {
                commit.positions = serde_json::to_value(&positions).ok()
            });
            daemon.set_problem(
                Part::Store,
                stored
                    .as_ref()
                    .err()
                    .map(|error| format!("{error:#}; senders are refused, and files will be read again")),
            );
            if let Ok(receipts) = stored {
                waiting.drain(..).zip(receipts).for_each(|((done, _room), receipt)| _ = done.send(receipt));
                saved_positions = positions;
            } else {
                follower = Follower::new(patterns.clone(), saved_positions.clone());
                next_poll = now + 5 * POLL_INTERVAL;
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

/// Whether `path` is a file whose records are not plain lines.
fn is_export(path: &std::path::Path) -> bool {
    let mut head = Vec::new();
    let opened = std::fs::File::open(path).and_then(|file| decompress(Box::new(file)));
    let _ = opened.and_then(|reader| reader.take(4096).read_to_end(&mut head));
    let is_utf16 = head.starts_with(b"\xff\xfe");
    is_utf16 || container::is_parquet(&head) || container::is_tar(&head) || container::is_json_document(&head)
}

/// Stores the paths that cannot be followed line by line, once each: files such as Parquet or a JSON array.
fn load_exports(daemon: &Daemon, patterns: Vec<String>, repeats: &mut Repeats) -> Vec<String> {
    let (exports, followed): (Vec<String>, Vec<String>) =
        patterns.into_iter().partition(|path| is_export(path.as_ref()));
    for source in Inputs::find(&exports).sources {
        let entry = SourceEntry { name: source.name.clone(), length: source.size, ..SourceEntry::default() };
        let stored =
            daemon.store.inspect(|commit| commit.sources.iter().find(|known| known.name == entry.name).cloned());
        if stored.as_ref().is_some_and(|stored| stored.length != entry.length) {
            let problem = format!(
                "{} has changed since it was stored, and was not read again; use another --data-dir",
                entry.name
            );
            daemon.set_problem(Part::ChangedExport, Some(problem));
        } else if stored.is_none() {
            let stored = store(daemon, Batch::new(false), Batch::of_export(source, wall_clock()), repeats, |commit| {
                commit.sources.push(entry)
            });
            if let Err(error) = stored {
                daemon.set_problem(Part::Export, Some(format!("{error:#}")));
            }
        }
    }
    followed
}

/// Returns the tally of each payload in `live`.
fn store(
    daemon: &Daemon,
    live: Batch,
    history: Batch,
    repeats: &mut Repeats,
    also: impl FnOnce(&mut Commit),
) -> anyhow::Result<Vec<Tally>> {
    let place = &daemon.store.place;
    let new = live.write(daemon, repeats)?;
    let old = history.write(daemon, repeats).inspect_err(|_| Commit::abandon(place, &new.files))?;
    let files = [&new.files[..], &old.files].concat();
    let committed = daemon.store.commit(files.iter().map(|file| file.first..file.last + 1).collect(), |commit| {
        commit.files.extend_from_slice(&files);
        for tally in [&new.tally, &old.tally] {
            // Fresh examples say more than those of a week ago.
            commit.tally.examples.retain(|_| tally.examples.is_empty());
            commit.tally.merge(&Tally { failures: Vec::new(), ..tally.clone() });
        }
        also(commit);
    });
    committed.inspect_err(|_| daemon.store.abandon(&files))?;
    // The rows are committed under either name, and the next start tries again.
    let _ = Commit::reveal(place, &files);
    for (part, tally) in [(Part::Batch, &new.tally), (Part::Export, &old.tally)] {
        if tally.lines > 0 || !tally.failures.is_empty() {
            daemon.set_problem(part, tally.failures.first().map(|failure| format!("cannot read {failure}")));
        }
    }
    note_progress(daemon, new.heard.into_iter().chain(old.heard));
    Ok(new.receipts)
}

fn note_progress(daemon: &Daemon, heard: impl Iterator<Item = Heard>) {
    let wall = wall_clock();
    let lateness = daemon.settings().job.config.daemon.lateness.micros();
    let has_requests = daemon.store.inspect(|commit| commit.tally.requests + commit.tally.events > 0);
    let mut state = daemon.state.lock();
    let mut seconds = Vec::new();
    for Heard { name, given_as, kind, tally, arrival, state: mut log, plan } in heard {
        // One log can be in both batches, and its history was observed without its new lines.
        if let Some(newer) = state.sources.log(&given_as, &name).filter(|_| arrival.is_history) {
            log = newer.clone();
            log.observe(&arrival, lateness);
        }
        // Metrics are stamped as they are scraped, so they would put the clock ahead of a log that lags.
        if !(arrival.is_metrics && has_requests) {
            seconds.extend(arrival.seconds.iter().map(|(second, lines)| (*second, *lines)));
        }
        state.late_lines += plan.late_lines;
        // Only a file that has lost lines needs an account of its own.
        let account = if tally.lost() > 0 || state.ledger.has(&name) { &name } else { &given_as };
        state.ledger.record(account, &tally, &arrival.seconds, log.clock(arrival.at).unwrap_or(arrival.at));
        state.sources.entry(&given_as, kind).record(&name, log, &arrival);
    }
    if !seconds.is_empty() {
        state.clock.observe(seconds, wall);
    }
}
