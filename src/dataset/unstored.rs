//! Works out which lines of some logs a dataset does not hold yet, given a rerun, a rotated copy or a file that has grown.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use super::commit::SourceEntry;
use crate::input::compression::decompress;
use crate::input::identity::PrefixHasher;
use crate::input::source::{Body, ObjectVersion, Source, rewound};
use crate::model::failure::ReadFailure;

/// Short enough that a file's earlier state most likely had this much.
const HEAD_BYTES: u64 = 64;
/// Prefixes are hashed at this length and at each doubling of it.
const FIRST_PREFIX: u64 = 2048;

type ByHead<'a> = HashMap<&'a str, Vec<&'a SourceEntry>>;

#[derive(Default)]
pub struct Unstored {
    /// The sources that hold something new, each set to skip the lines that are stored.
    pub sources: Vec<Source>,
    /// What a commit should record of each.
    pub entries: Vec<SourceEntry>,
}

/// A stored log that a file begins with.
#[derive(Clone, Copy)]
struct StoredPrefix<'a> {
    entry: &'a SourceEntry,
    /// How many of the file's whole lines are stored.
    lines: u64,
}

/// Sources that cannot be read join `failures`.
pub fn unstored(sources: Vec<Source>, stored: &[SourceEntry], failures: &mut Vec<ReadFailure>) -> Unstored {
    let mut by_head = ByHead::new();
    for entry in stored {
        by_head.entry(&entry.head).or_default().push(entry);
    }
    let identified: Vec<_> = sources.into_par_iter().map(|source| identify(source, &by_head)).collect();
    let mut unstored = Unstored::default();
    let mut hashes = HashSet::new();
    for result in identified {
        match result {
            Ok(Some((source, entry))) if hashes.insert(entry.hash.clone()) => {
                unstored.sources.push(source);
                unstored.entries.push(entry);
            }
            Ok(_) => {}
            Err(failure) => failures.push(failure),
        }
    }
    unstored
}

/// `None` if all of the source is stored.
fn identify(mut source: Source, stored: &ByHead<'_>) -> Result<Option<(Source, SourceEntry)>, ReadFailure> {
    let file = match &mut source.body {
        Body::File { path, limit } => {
            // The file may still be growing, and only what was measured may be stored.
            *limit = source.size;
            File::open(path)
        }
        Body::Spooled(file) => rewound(file),
        Body::Stream(_) | Body::Excerpt { .. } => return Ok(identify_object(source, stored)),
    };
    let measured = file.and_then(|file| measure(file, source.size, stored));
    let (entry, earlier) = measured.map_err(|error| ReadFailure::of_io(&source.name, &error))?;
    let entry = SourceEntry { name: source.name.clone(), ..entry };
    if earlier.is_some_and(|earlier| earlier.entry.length == entry.length && earlier.entry.stored_lines.is_none()) {
        return Ok(None);
    }
    let begins_alike = |other: &&&SourceEntry| {
        other.length > entry.length
            && other.stored_lines.is_none()
            && other.prefixes.overlaps(&entry.prefixes)
            && other.prefixes.extends(&entry.prefixes)
    };
    if let Some(longer) = stored.get(entry.head.as_str()).into_iter().flatten().find(begins_alike) {
        let name = &longer.name;
        let cause =
            format!("it begins like the longer {name}, which the dataset holds, so it was left out as an earlier copy");
        return Err(ReadFailure::unreadable(entry.name, cause));
    }
    Ok(Some((Source { repeated_lines: earlier.map_or(0, |earlier| earlier.lines), ..source }, entry)))
}

/// An object is known by its name, size and version, which spares a second download.
fn identify_object(mut source: Source, stored: &ByHead<'_>) -> Option<(Source, SourceEntry)> {
    let head = hex(xxh3_128(format!("{} {}", source.name, source.size).as_bytes()));
    let mut entry = SourceEntry {
        name: source.name.clone(),
        hash: head.clone(),
        head,
        length: source.size,
        ..SourceEntry::default()
    };
    let Some(ObjectVersion { e_tag, modified_at }) = source.version.clone() else { return Some((source, entry)) };
    let version = e_tag.unwrap_or_else(|| modified_at.to_string());
    entry.hash = hex(xxh3_128(format!("{} {version}", entry.head).as_bytes()));
    // An entry of format 1 may have no version. It stands for the object unless that was written afterwards.
    let is_same = |known: &&&SourceEntry| {
        known.hash == entry.hash || (known.hash == known.head && modified_at <= known.stored_at)
    };
    for known in stored.get(entry.head.as_str()).into_iter().flatten().filter(is_same) {
        // An entry with no count of lines was stored whole.
        let lines = known.stored_lines?;
        source.repeated_lines = source.repeated_lines.max(lines);
    }
    Some((source, entry))
}

fn hex(hash: u128) -> String {
    format!("{hash:032x}")
}

/// The file's entry, and the longest stored log that the file begins with.
fn measure<'a>(file: File, size: u64, stored: &ByHead<'a>) -> io::Result<(SourceEntry, Option<StoredPrefix<'a>>)> {
    let mut text = decompress(Box::new(file.take(size)))?;
    let mut start = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut start)?;
    let head = hex(xxh3_128(&start));
    // The shortest comes last. Reading stops at each one's length, to compare the hash so far with its hash.
    let mut candidates = stored.get(head.as_str()).cloned().unwrap_or_default();
    candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.length));

    let mut reader = BufReader::with_capacity(256 << 10, io::Cursor::new(start).chain(text));
    let mut hasher = PrefixHasher::new(FIRST_PREFIX);
    let mut lines = 0;
    let mut earlier: Option<StoredPrefix<'_>> = None;
    // A file that is cut off counts as far as it goes, and the parser reports the cut.
    while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
        let until_candidate = candidates.last().map_or(u64::MAX, |candidate| candidate.length - hasher.length());
        let used = until_candidate.min(bytes.len() as u64) as usize;
        hasher.update(&bytes[..used]);
        lines += memchr::memchr_iter(b'\n', &bytes[..used]).count() as u64;
        let is_line_open = bytes[..used].last().is_some_and(|last| *last != b'\n');
        reader.consume(used);
        while let Some(candidate) = candidates.pop_if(|candidate| candidate.length == hasher.length()) {
            // A last line with no newline was whole if one follows now. Otherwise it was skipped, and is read again.
            let was_whole = is_line_open && matches!(reader.fill_buf(), Ok([b'\n' | b'\r', ..]));
            let stored_lines = candidate.stored_lines.unwrap_or(lines + u64::from(was_whole));
            if candidate.hash == hex(hasher.hash()) && earlier.is_none_or(|best| best.lines <= stored_lines) {
                earlier = Some(StoredPrefix { entry: candidate, lines: stored_lines });
            }
        }
    }
    let length = hasher.length();
    let hash = hex(hasher.hash());
    let entry = SourceEntry { head, length, hash, prefixes: hasher.into_prefixes(), ..SourceEntry::default() };
    Ok((entry, earlier))
}
