//! Knows a log by its content, so that a dataset can tell what it holds already: a rerun, a rotated copy, a file that has grown.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, bail};
use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::commit::SourceEntry;
use crate::ingest::source::{Body, Source, decompress, rewound};

/// Short enough that a file's earlier state most likely had this much.
const HEAD_BYTES: u64 = 64;
/// Prefixes are hashed at this length and at each doubling of it.
const FIRST_PREFIX: u64 = 2048;

type ByHead<'a> = HashMap<&'a str, Vec<&'a SourceEntry>>;

/// The sources that hold something new, each set to skip what is stored, and their entries. Those that cannot be read join `failures`.
pub fn unstored(
    sources: Vec<Source>,
    stored: &[SourceEntry],
    failures: &mut Vec<String>,
) -> (Vec<Source>, Vec<SourceEntry>) {
    let mut by_head = ByHead::new();
    stored.iter().for_each(|entry| by_head.entry(&entry.head).or_default().push(entry));
    let identified: Vec<_> = sources.into_par_iter().map(|source| identify(source, &by_head)).collect();
    let (mut fresh, mut hashes) = ((Vec::new(), Vec::new()), HashSet::new());
    for result in identified {
        match result {
            Ok(Some((source, entry))) if hashes.insert(entry.hash.clone()) => fresh.extend([(source, entry)]),
            Ok(_) => {}
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    fresh
}

fn identify(mut source: Source, stored: &ByHead<'_>) -> anyhow::Result<Option<(Source, SourceEntry)>> {
    let file = match &mut source.body {
        Body::File { path, limit } => {
            // The file may still be growing, and only what was measured may be stored.
            *limit = source.size;
            File::open(path)
        }
        Body::Spooled(file) => rewound(file),
        Body::Stream(_) | Body::Excerpt { .. } => {
            // An object never changes, so its name and size identify it without a second download.
            let hash = hex(xxh3_128(format!("{} {}", source.name, source.size).as_bytes()));
            let (name, head, length) = (source.name.clone(), hash.clone(), source.size);
            let entry = SourceEntry { name, head, length, hash, ..SourceEntry::default() };
            return Ok((source.size == 0 || !stored.contains_key(entry.head.as_str())).then_some((source, entry)));
        }
    };
    let measured = file.and_then(|file| measure(file, source.size, stored));
    let (entry, earlier) = measured.with_context(|| source.name.clone())?;
    let entry = SourceEntry { name: source.name.clone(), ..entry };
    if earlier.is_some_and(|(earlier, _)| earlier.length == entry.length) {
        return Ok(None);
    }
    let begins_alike = |other: &&&SourceEntry| {
        other.length > entry.length && !entry.prefixes.is_empty() && other.prefixes.starts_with(&entry.prefixes)
    };
    if let Some(longer) = stored.get(entry.head.as_str()).into_iter().flatten().find(begins_alike) {
        bail!(
            "{}: it begins like the longer {}, which the dataset holds, so it was left out as an earlier copy",
            entry.name,
            longer.name
        );
    }
    Ok(Some((Source { repeated_lines: earlier.map_or(0, |(_, lines)| lines), ..source }, entry)))
}

fn hex(hash: u128) -> String {
    format!("{hash:032x}")
}

/// The file's entry, and the longest stored log that the file begins with, with the whole lines that they share.
fn measure<'a>(
    file: File,
    size: u64,
    stored: &ByHead<'a>,
) -> io::Result<(SourceEntry, Option<(&'a SourceEntry, u64)>)> {
    let mut text = decompress(Box::new(file.take(size)))?;
    let mut start = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut start)?;
    let mut entry = SourceEntry { head: hex(xxh3_128(&start)), ..SourceEntry::default() };
    let mut candidates = stored.get(entry.head.as_str()).cloned().unwrap_or_default();
    candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.length));

    let mut reader = BufReader::with_capacity(256 << 10, io::Cursor::new(start).chain(text));
    let (mut hasher, mut lines, mut earlier) = (Xxh3::new(), 0, None);
    // A file that is cut off counts as far as it goes, and the parser reports the cut.
    while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
        let next_prefix = FIRST_PREFIX << entry.prefixes.len();
        let next_stop = candidates.last().map_or(next_prefix, |candidate| candidate.length.min(next_prefix));
        let used = bytes.len().min((next_stop - entry.length) as usize);
        hasher.update(&bytes[..used]);
        lines += memchr::memchr_iter(b'\n', &bytes[..used]).count() as u64;
        let is_line_open = bytes[..used].last().is_some_and(|last| *last != b'\n');
        entry.length += used as u64;
        reader.consume(used);
        if entry.length == next_prefix {
            entry.prefixes.push(hasher.digest() as u32);
        }
        while let Some(candidate) = candidates.pop_if(|candidate| candidate.length == entry.length) {
            // A last line with no newline was whole if one follows now. Otherwise it was skipped, and is read again.
            let was_whole = is_line_open && matches!(reader.fill_buf(), Ok([b'\n' | b'\r', ..]));
            if candidate.hash == hex(hasher.digest128()) {
                earlier = Some((candidate, lines + u64::from(was_whole)));
            }
        }
    }
    Ok((SourceEntry { hash: hex(hasher.digest128()), ..entry }, earlier))
}
