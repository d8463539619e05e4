//! Takes lines from followed files and from senders, and commits them to the store a batch at a time.

mod batch;
mod queue;

use std::io::Read;
use std::time::{Duration, Instant};

use super::follow::Follower;
use super::{Daemon, wall_clock};
use crate::ingest;
use crate::ingest::source::decompress;
use crate::ingest::tally::Tally;
use crate::job::inputs::Inputs;
use crate::request::{MINUTE, Micros};
use crate::store::commit::{Commit, SourceEntry};
use crate::store::write::Written;
use batch::{Batch, Heard};
use queue::Submission;
pub use queue::{Intake, Payload, Room};

const POLL_BYTES: usize = 48 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Runs until the daemon stops and the queue is empty.
pub fn run(daemon: &Daemon, patterns: Vec<String>) {
    // A path that is no longer given was retired on purpose, and its silence is no news.
    daemon.state.lock().sources.retain(|name, source| source.kind != "file" || patterns.contains(name));
    let patterns = load_exports(daemon, patterns);
    let mut follower = Follower::new(patterns.clone(), daemon.store.positions());
    let (mut next_poll, mut saved_positions) = (Instant::now(), daemon.store.positions());
    loop {
        let is_last = daemon.is_stopping();
        let (mut live, mut history, mut waiting) = (Batch::default(), Batch::default(), Vec::new());
        for Submission { source, kind, payload, done, _room } in
            daemon.intake.take(next_poll.saturating_duration_since(Instant::now()))
        {
            live.add_payload(source, kind, payload);
            waiting.push((done, _room));
        }
        let now = Instant::now();
        if now >= next_poll {
            let chunks = follower.poll(POLL_BYTES, now);
            let is_behind = chunks.iter().map(|chunk| chunk.bytes.len()).sum::<usize>() >= POLL_BYTES / 2;
            next_poll = if is_behind { now } else { now + POLL_INTERVAL };
            chunks
                .into_iter()
                .for_each(|chunk| if chunk.history { &mut history } else { &mut live }.add_chunk(chunk, &patterns));
        }
        let positions = follower.positions();
        if !live.heard.is_empty() || !history.heard.is_empty() || positions != saved_positions {
            let stored =
                store(daemon, live, history, |commit| commit.positions = serde_json::to_value(&positions).ok());
            daemon.set_problem(
                "store",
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
        (state.files, state.is_loading) = (follower.status(), follower.has_history());
        if is_last {
            return;
        }
    }
}

/// Whether `path` is a file whose records are not plain lines.
fn is_export(path: &std::path::Path) -> bool {
    let mut head = Vec::new();
    let opened = std::fs::File::open(path).and_then(|file| decompress(Box::new(file)));
    let _ = opened.and_then(|reader| reader.take(4096).read_to_end(&mut head));
    [&b"PAR1"[..], b"\xff\xfe"].iter().any(|magic| head.starts_with(magic))
        || ingest::container::is_json_document(&head)
}

/// Stores the paths that cannot be followed line by line, once each: files such as Parquet or a JSON array.
fn load_exports(daemon: &Daemon, patterns: Vec<String>) -> Vec<String> {
    let (exports, followed): (Vec<String>, Vec<String>) =
        patterns.into_iter().partition(|path| is_export(path.as_ref()));
    for source in Inputs::find(&exports).sources {
        let entry = SourceEntry { name: source.name.clone(), length: source.size, ..SourceEntry::default() };
        let stored =
            daemon.store.inspect(|commit| commit.sources.iter().find(|known| known.name == entry.name).cloned());
        if stored.as_ref().is_some_and(|stored| *stored != entry) {
            let problem = format!(
                "{} has changed since it was stored, and was not read again; use another --data-dir",
                entry.name
            );
            daemon.set_problem("changed export", Some(problem));
        } else if stored.is_none() {
            let stored = store(daemon, Batch::default(), Batch::of_export(source), |commit| commit.sources.push(entry));
            if let Err(error) = stored {
                daemon.set_problem("export", Some(format!("{error:#}")));
            }
        }
    }
    followed
}

/// Returns the tally of each payload in `live`.
fn store(
    daemon: &Daemon,
    mut live: Batch,
    mut history: Batch,
    also: impl FnOnce(&mut Commit),
) -> anyhow::Result<Vec<Tally>> {
    let place = &daemon.store.place;
    let (new, new_tally) = live.write(daemon)?;
    let (old, old_tally) = history.write(daemon).inspect_err(|_| Commit::abandon(place, &new.files))?;
    let files = [&new.files[..], &old.files].concat();
    let committed = daemon.store.commit(files.iter().map(|file| file.first..file.last + 1).collect(), |commit| {
        commit.files.extend_from_slice(&files);
        for tally in [&new_tally, &old_tally] {
            // Fresh examples say more than those of a week ago.
            commit.tally.examples.retain(|_| tally.examples.is_empty());
            commit.tally.merge(&Tally { failures: Vec::new(), ..tally.clone() });
        }
        also(commit);
    });
    committed.inspect_err(|_| Commit::abandon(place, &files))?;
    // The rows are committed under either name, and the next start tries again.
    let _ = Commit::reveal(place, &files);
    for (part, tally) in [("batch", &new_tally), ("export", &old_tally)]
        .into_iter()
        .filter(|(_, tally)| tally.lines > 0 || !tally.failures.is_empty())
    {
        daemon.set_problem(part, tally.failures.first().map(|failure| format!("cannot read {failure}")));
    }
    let receipts = std::mem::take(&mut live.receipts);
    note_progress(daemon, [(live, new), (history, old)]);
    Ok(receipts)
}

fn note_progress(daemon: &Daemon, [(live, new), (history, old)]: [(Batch, Written); 2]) {
    let (wall, lateness) = (wall_clock(), daemon.settings().job.config.daemon.lateness.micros());
    let count = |is_counted: &dyn Fn(Micros) -> bool| {
        new.seconds.iter().filter(|(second, _)| is_counted(**second)).map(|(_, lines)| lines).sum::<u64>()
    };
    if !new.seconds.is_empty() {
        let is_ahead = count(&|second| second > wall + MINUTE) * 2 > count(&|_| true).max(10);
        daemon.set_problem(
            "clock",
            is_ahead.then(|| {
                "the log's stamps lie in the future, so nothing can alert; check time_zone and the gateway's clock"
                    .into()
            }),
        );
    }
    let mut state = daemon.state.lock();
    let too_late = state.clock.now().map_or(Micros::MIN, |now| now - lateness);
    state.late_lines += count(&|second| second < too_late);
    for seconds in [&old.seconds, &new.seconds].into_iter().filter(|seconds| !seconds.is_empty()) {
        state.clock.observe(seconds.iter().map(|(second, lines)| (*second, *lines)), wall);
    }
    if !new.seconds.is_empty() {
        state.note_arrival(wall);
    }
    let is_live = state.is_live(wall, lateness);
    for (batch, is_live) in [(live, is_live), (history, false)] {
        for Heard { given_as, kind, lines, .. } in batch.heard {
            let source = state.sources.entry(given_as).or_default();
            (source.kind, source.lines, source.heard_at) = (kind.to_owned(), source.lines + lines, Some(wall));
            source.was_live |= is_live;
        }
    }
}
