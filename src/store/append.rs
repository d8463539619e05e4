//! Adds raw logs to a dataset so that no line is stored twice, whatever else writes to it or has crashed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::commit::{Commit, DAEMON_COMMIT, Dataset, SourceEntry};
use super::place::{IfExists, Place};
use super::{layout, write};
use crate::ingest::sink::Collector;
use crate::ingest::source::{Body, Source, decompress};
use crate::ingest::tally::Tally;
use crate::ingest::{self, Options, container};

/// Short enough that a file's earlier state most likely had this much.
const HEAD_BYTES: u64 = 64;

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
    let (sources, entries) = unstored(sources, &before.contents.sources, &collector);
    let files_already_stored = count - sources.len() - collector.tally.lock().failures.len();
    ingest::read_all(sources, &collector, progress);
    let log = collector.finish()?;
    let mut tally = log.tally.clone();
    if tally.used == 0 {
        return Ok(Appended::Done { tally: tally.into(), files_already_stored, bytes: 0 });
    }
    let (files, duplicates) = write::write(&log, place, options.client_key)?;
    tally.discard_duplicates(duplicates);
    let is_whole = |entry: &SourceEntry| {
        entry.lines > 0 || !tally.failures.iter().any(|failure| failure.starts_with(&format!("{}: ", entry.name)))
    };
    let sources = entries.into_iter().filter(is_whole).collect();
    let commit = Commit { files, sources, tally: Tally { failures: Vec::new(), ..tally.clone() }, positions: None };

    let mut current = before.clone();
    loop {
        let newer = &current.contents.sources[before.contents.sources.len()..];
        let is_same_log = |theirs: &SourceEntry, ours: &SourceEntry| theirs.head == ours.head;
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

/// The sources that hold something new, each set to skip what is stored, and their entries.
fn unstored(
    sources: Vec<Source>,
    stored: &[SourceEntry],
    collector: &Collector<'_>,
) -> (Vec<Source>, Vec<SourceEntry>) {
    let mut by_head = hashbrown::HashMap::<&str, Vec<&SourceEntry>>::new();
    stored.iter().for_each(|entry| by_head.entry(&entry.head).or_default().push(entry));
    let identified: Vec<_> = sources.into_par_iter().map(|source| identify(source, &by_head)).collect();
    let (mut fresh, mut hashes) = ((Vec::new(), Vec::new()), hashbrown::HashSet::new());
    for result in identified {
        match result {
            Ok(Some((source, entry))) if hashes.insert(entry.hash.clone()) => fresh.extend([(source, entry)]),
            Ok(_) => {}
            Err(error) => collector.tally.lock().failures.push(format!("{error:#}")),
        }
    }
    fresh
}

type ByHead<'a> = hashbrown::HashMap<&'a str, Vec<&'a SourceEntry>>;

fn identify(source: Source, stored: &ByHead<'_>) -> anyhow::Result<Option<(Source, SourceEntry)>> {
    let Body::File(path) = &source.body else {
        // An object never changes, so its name and size identify it without a second download.
        let hash = format!("{:032x}", xxh3_128(format!("{} {}", source.name, source.size).as_bytes()));
        let entry = SourceEntry { name: source.name.clone(), head: hash.clone(), length: source.size, hash, lines: 0 };
        return Ok((!stored.contains_key(entry.head.as_str())).then_some((source, entry)));
    };
    let (entry, earlier) = measure(&source.name, path, source.size, stored).with_context(|| source.name.clone())?;
    if earlier.is_some_and(|earlier| earlier.length == entry.length) {
        return Ok(None);
    }
    // The file may still be growing, and only what was measured may be stored.
    let (path, size, mut file) = (path.clone(), source.size, None);
    let reader = container::refilled(move |out| {
        let file = match &mut file {
            Some(file) => file,
            None => file.insert(File::open(&path)?.take(size)),
        };
        Ok(Read::take(file, 256 << 10).read_to_end(out)? > 0)
    });
    Ok(Some((
        Source { body: Body::Stream(reader), repeated_lines: earlier.map_or(0, |earlier| earlier.lines), ..source },
        entry,
    )))
}

/// The file's entry, and the longest stored log that the file begins with.
fn measure<'a>(
    name: &str,
    path: &Path,
    size: u64,
    stored: &ByHead<'a>,
) -> io::Result<(SourceEntry, Option<&'a SourceEntry>)> {
    let mut text = decompress(Box::new(File::open(path)?.take(size)))?;
    let mut start = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut start)?;
    let head = format!("{:032x}", xxh3_128(&start));
    let mut candidates = stored.get(head.as_str()).cloned().unwrap_or_default();
    candidates.sort_by_key(|entry| std::cmp::Reverse(entry.length));

    let mut reader = BufReader::with_capacity(256 << 10, io::Cursor::new(start).chain(text));
    let (mut hasher, mut length, mut lines, mut is_line_open, mut earlier) = (Xxh3::new(), 0, 0, false, None);
    let digest = |hasher: &Xxh3| format!("{:032x}", hasher.digest128());
    // A file that is cut off counts as far as it goes, and the parser reports the cut.
    while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
        let until_candidate = candidates.last().map_or(u64::MAX, |entry| entry.length - length);
        let bytes = &bytes[..bytes.len().min(usize::try_from(until_candidate).unwrap_or(usize::MAX))];
        hasher.update(bytes);
        lines += memchr::memchr_iter(b'\n', bytes).count() as u64;
        is_line_open = bytes.last().map_or(is_line_open, |last| *last != b'\n');
        let used = bytes.len();
        length += used as u64;
        reader.consume(used);
        while let Some(entry) = candidates.pop_if(|entry| entry.length == length) {
            earlier = if entry.hash == digest(&hasher) { Some(entry) } else { earlier };
        }
    }
    Ok((
        SourceEntry {
            name: name.to_owned(),
            head,
            length,
            hash: digest(&hasher),
            lines: lines + u64::from(is_line_open),
        },
        earlier,
    ))
}
