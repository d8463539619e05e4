//! Parses what has come since the last commit, and writes it as files that are not committed yet.

use std::collections::HashSet;

use bytes::Bytes;
use indicatif::ProgressBar;

use super::Payload;
use crate::daemon::Daemon;
use crate::daemon::follow::Chunk;
use crate::ingest::sink::Collector;
use crate::ingest::source::{Body, Source};
use crate::ingest::tally::Tally;
use crate::ingest::{self, Options};
use crate::store::write::{self, Written};

/// Lines that are stored together.
#[derive(Default)]
pub struct Batch {
    sources: Vec<Source>,
    /// What senders sent, each with its source's name.
    payloads: Vec<(String, Payload)>,
    /// Once it is written, a tally for each payload.
    pub receipts: Vec<Tally>,
    pub heard: Vec<Heard>,
}

pub struct Heard {
    /// What the rows give as their `source`.
    name: String,
    /// What the user gave: for a file, the pattern that it matches.
    pub given_as: String,
    pub kind: &'static str,
    pub lines: u64,
}

impl Heard {
    fn new(name: &str, kind: &'static str, lines: u64) -> Self {
        Self { name: name.to_owned(), given_as: name.to_owned(), kind, lines }
    }
}

fn line_count(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count().max(1) as u64
}

/// Adds a payload to the collector, and returns the tally of that payload alone.
fn read_apart(name: String, payload: Payload, collector: &Collector<'_>) -> Tally {
    let mut all = std::mem::take(&mut *collector.tally.lock());
    let text = match payload {
        Payload::Text(bytes) => bytes,
        Payload::Telemetry(parsed) => Bytes::from(collector.add_telemetry(parsed, &name)),
    };
    if !text.is_empty() {
        ingest::read_all(vec![Source::from_bytes(name, text)], collector, &ProgressBar::hidden());
    }
    let mut tally = collector.tally.lock();
    all.merge(&tally);
    std::mem::replace(&mut *tally, all)
}

impl Batch {
    pub fn of_export(source: Source) -> Self {
        Self { heard: vec![Heard::new(&source.name, "file", 0)], sources: vec![source], ..Self::default() }
    }

    pub fn add_chunk(&mut self, chunk: Chunk, patterns: &[String]) {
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

    pub fn add_payload(&mut self, source: String, kind: &'static str, payload: Payload) {
        let lines = match &payload {
            Payload::Text(bytes) => line_count(bytes),
            Payload::Telemetry(parsed) => parsed.lines,
        };
        self.heard.push(Heard::new(&source, kind, lines));
        self.payloads.push((source, payload));
    }

    pub fn write(&mut self, daemon: &Daemon) -> anyhow::Result<(Written, Tally)> {
        if self.sources.is_empty() && self.payloads.is_empty() {
            return Ok(Default::default());
        }
        let options = Options { keep_text: true, ..daemon.settings().job.options.clone() };
        let collector = Collector::new(&options);
        if !self.sources.is_empty() {
            ingest::read_all(std::mem::take(&mut self.sources), &collector, &ProgressBar::hidden());
        }
        self.receipts.extend(self.payloads.drain(..).map(|(name, payload)| read_apart(name, payload, &collector)));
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
