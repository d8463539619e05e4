//! Takes lines from followed files and from senders, and commits them to the store a batch at a time.

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use indicatif::ProgressBar;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::follow::{Chunk, Follower};
use super::{Daemon, wall_clock};
use crate::ingest::sink::Collector;
use crate::ingest::source::{Body, Source, decompress};
use crate::ingest::tally::Tally;
use crate::ingest::telemetry::Parsed;
use crate::ingest::{self, Options};
use crate::job::inputs::Inputs;
use crate::request::{MINUTE, Micros};
use crate::store::commit::{Commit, SourceEntry};
use crate::store::write::{self, Written};

/// Bytes that senders may have waiting. Past this they are told to come back later.
const QUEUE_BYTES: usize = 128 << 20;
const POLL_BYTES: usize = 48 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// Senders that come together share a commit.
const GATHERING: Duration = Duration::from_millis(20);

pub enum Payload {
    /// Anything that a file could hold.
    Text(Bytes),
    Telemetry(Parsed),
}

struct Submission {
    source: String,
    kind: &'static str,
    payload: Payload,
    done: oneshot::Sender<bool>,
    _room: Room,
}

/// A share of the queue, which is given back when its batch is stored.
pub struct Room(OwnedSemaphorePermit);

impl Room {
    pub fn add(&mut self, more: Self) {
        self.0.merge(more.0);
    }
}

pub struct Intake {
    queue: Mutex<Vec<Submission>>,
    arrived: Condvar,
    room: Arc<Semaphore>,
}

impl Default for Intake {
    fn default() -> Self {
        Self { queue: Mutex::default(), arrived: Condvar::new(), room: Arc::new(Semaphore::new(QUEUE_BYTES)) }
    }
}

impl Intake {
    /// `None` when the queue is full.
    pub fn reserve(&self, bytes: usize) -> Option<Room> {
        self.room.clone().try_acquire_many_owned(u32::try_from(bytes).ok()?).ok().map(Room)
    }

    /// Whether the whole batch is now on disk. If not, none of it is.
    pub async fn submit(&self, source: &str, kind: &'static str, payload: Payload, room: Room) -> bool {
        let (done, stored) = oneshot::channel();
        self.queue.lock().push(Submission { source: source.to_owned(), kind, payload, done, _room: room });
        self.wake();
        stored.await.unwrap_or(false)
    }

    pub fn wake(&self) {
        self.arrived.notify_one();
    }

    fn take(&self, longest_wait: Duration) -> Vec<Submission> {
        let mut queue = self.queue.lock();
        if queue.is_empty() && !self.arrived.wait_for(&mut queue, longest_wait).timed_out() {
            self.arrived.wait_while_for(&mut queue, |_| true, GATHERING);
        }
        std::mem::take(&mut queue)
    }
}

/// Lines that are stored together.
#[derive(Default)]
struct Batch {
    sources: Vec<Source>,
    telemetry: Vec<(String, Parsed)>,
    heard: Vec<Heard>,
}

struct Heard {
    /// What the rows give as their `source`.
    name: String,
    /// What the user gave: for a file, the pattern that it matches.
    given_as: String,
    kind: &'static str,
    lines: u64,
}

impl Heard {
    fn new(name: &str, kind: &'static str, lines: u64) -> Self {
        Self { name: name.to_owned(), given_as: name.to_owned(), kind, lines }
    }
}

fn line_count(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count().max(1) as u64
}

impl Batch {
    fn add_chunk(&mut self, chunk: Chunk, patterns: &[String]) {
        let is_its = |pattern: &&String| {
            chunk.path.starts_with(pattern)
                || glob::Pattern::new(pattern).is_ok_and(|glob| glob.matches_path(&chunk.path))
        };
        let name = chunk.path.display().to_string();
        let given_as = patterns.iter().find(is_its).unwrap_or(&name).clone();
        self.heard.push(Heard { given_as, ..Heard::new(&name, "file", line_count(&chunk.bytes)) });
        let size = chunk.bytes.len() as u64;
        let body = Body::Excerpt {
            head: Bytes::from_owner(chunk.head),
            first_line: chunk.first_line,
            lines: chunk.bytes.into(),
        };
        self.sources.push(Source::new(name, size, body));
    }

    fn add_payload(&mut self, source: String, kind: &'static str, payload: Payload) {
        match payload {
            Payload::Text(bytes) => {
                self.heard.push(Heard::new(&source, kind, line_count(&bytes)));
                self.sources.push(Source::from_bytes(source, bytes));
            }
            Payload::Telemetry(parsed) => {
                self.heard.push(Heard::new(&source, kind, parsed.lines));
                self.telemetry.push((source, parsed));
            }
        }
    }

    fn write(&mut self, daemon: &Daemon) -> anyhow::Result<(Written, Tally)> {
        if self.sources.is_empty() && self.telemetry.is_empty() {
            return Ok(Default::default());
        }
        let options = Options { keep_text: true, ..daemon.settings().job.options.clone() };
        let collector = Collector::new(&options);
        for (name, parsed) in self.telemetry.drain(..) {
            let events = collector.add_telemetry(parsed, &name);
            self.sources.extend((!events.is_empty()).then(|| Source::from_bytes(name, events)));
        }
        ingest::read_all(std::mem::take(&mut self.sources), &collector, &ProgressBar::hidden());
        let mut log = collector.finish()?;
        let mut written = write::write(&log, &daemon.store.place, options.client_key)?;
        log.tally.discard_duplicates(written.duplicates);
        // Metrics are stamped as they are scraped, so they would put the clock ahead of a log that lags.
        if daemon.store.inspect(|commit| commit.tally.requests + commit.tally.events == 0) {
            log.samples.iter().for_each(|sample| *written.seconds.entry(sample.at).or_default() += 1);
        }
        // Lines that no longer parse leave the daemon as blind as silence does.
        let gave_rows = written.sources.iter().map(|&source| log.names.get(log.names.sources[source as usize]));
        let readable: HashSet<&str> =
            gave_rows.chain(log.samples.iter().map(|sample| sample.source.as_str())).collect();
        self.heard.retain(|heard| readable.contains(heard.name.as_str()));
        Ok((written, log.tally))
    }
}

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
        let mut is_stored = true;
        if !live.heard.is_empty() || !history.heard.is_empty() || positions != saved_positions {
            let stored =
                store(daemon, live, history, |commit| commit.positions = serde_json::to_value(&positions).ok());
            is_stored = stored.is_ok();
            daemon.set_problem(
                "store",
                stored.err().map(|error| format!("{error:#}; senders are refused, and files will be read again")),
            );
            if is_stored {
                saved_positions = positions;
            } else {
                follower = Follower::new(patterns.clone(), saved_positions.clone());
                next_poll = now + 5 * POLL_INTERVAL;
            }
        }
        waiting.into_iter().for_each(|(done, _room)| _ = done.send(is_stored));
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
            let batch = Batch {
                heard: vec![Heard::new(&source.name, "file", 0)],
                sources: vec![source],
                telemetry: Vec::new(),
            };
            let stored = store(daemon, Batch::default(), batch, |commit| commit.sources.push(entry));
            stored.unwrap_or_else(|error| daemon.set_problem("export", Some(format!("{error:#}"))));
        }
    }
    followed
}

fn store(daemon: &Daemon, mut live: Batch, mut history: Batch, also: impl FnOnce(&mut Commit)) -> anyhow::Result<()> {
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
    note_progress(daemon, [(live, new), (history, old)]);
    Ok(())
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
