//! Adds raw logs to a dataset so that no line is stored twice, whatever else writes to it or has crashed.

use std::io;

use anyhow::{Context, ensure};
use indicatif::ProgressBar;

use super::commit::{Commit, DAEMON_COMMIT, Dataset, SourceEntry};
use super::identity::unstored;
use super::place::{IfExists, Place};
use super::{layout, write};
use crate::ingest::sink::Collector;
use crate::ingest::source::Source;
use crate::ingest::tally::Tally;
use crate::ingest::{self, Options};

pub enum Appended {
    Done {
        tally: Box<Tally>,
        files_already_stored: usize,
        bytes: u64,
    },
    /// Another writer stored some of the same logs first. Nothing was added; try again to add the rest.
    Overtaken,
}

/// The sources must be files or objects, which have an identity.
pub fn append(
    sources: Vec<Source>,
    place: &Place,
    options: &Options,
    progress: &ProgressBar,
) -> anyhow::Result<Appended> {
    let open = || -> anyhow::Result<Dataset> {
        Ok(Dataset::open(place)?.unwrap_or_else(|| Dataset {
            place: place.clone(),
            contents: Commit::default(),
            commits: 0,
        }))
    };
    ensure!(
        place.get(DAEMON_COMMIT).is_err(),
        "{} belongs to a daemon; send it the lines, or choose another folder",
        place.locate("")
    );
    let before = open()?;
    before.tidy(false)?;
    let (count, collector) = (sources.len(), Collector::new(options));
    let (sources, entries) = unstored(sources, &before.contents.sources, &mut collector.tally.lock().failures);
    let files_already_stored = count - sources.len() - collector.tally.lock().failures.len();
    ingest::read_all(sources, &collector, progress);
    let log = collector.finish()?;
    let mut tally = log.tally.clone();
    if tally.used == 0 {
        return Ok(Appended::Done { tally: tally.into(), files_already_stored, bytes: 0 });
    }
    let write::Written { files, duplicates, .. } = write::write(&log, place, options.client_key)?;
    tally.discard_duplicates(duplicates);
    // What could not even be opened must be tried again by the next run.
    let is_whole =
        |entry: &SourceEntry| !tally.failures.iter().any(|failure| failure.starts_with(&format!("{}: ", entry.name)));
    let sources = entries.into_iter().filter(is_whole).collect();
    let commit = Commit { files, sources, tally: Tally { failures: Vec::new(), ..tally.clone() }, positions: None };

    let mut current = before.clone();
    loop {
        let newer = &current.contents.sources[before.contents.sources.len()..];
        let is_same_log = |theirs: &SourceEntry, ours: &SourceEntry| {
            theirs.head == ours.head && theirs.prefixes.iter().zip(&ours.prefixes).all(|(a, b)| a == b)
        };
        if newer.iter().any(|theirs| commit.sources.iter().any(|ours| is_same_log(theirs, ours))) {
            Commit::abandon(place, &commit.files);
            return Ok(Appended::Overtaken);
        }
        // Only one writer can create each number, so each has seen every commit before its own.
        match commit.write(place, &layout::commit(current.commits), IfExists::Fail) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let known = std::mem::replace(&mut current, open()?).commits;
                ensure!(current.commits > known, "{} lacks one of its numbered commits", place.locate(layout::COMMITS));
            }
            written => break written.with_context(|| format!("cannot commit to {}", place.locate("")))?,
        }
    }
    Commit::reveal(place, &commit.files)?;
    Ok(Appended::Done {
        tally: tally.into(),
        files_already_stored,
        bytes: commit.files.iter().map(|file| file.bytes).sum(),
    })
}
