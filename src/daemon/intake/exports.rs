//! Files that cannot be followed line by line, such as Parquet or a JSON array. Each is stored once, at the start.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::batch::PendingBatch;
use super::commit::commit_batches;
use super::deduplicator::Deduplicator;
use crate::daemon::{Component, Daemon, wall_clock};
use crate::dataset::commit::SourceEntry;
use crate::input::compression::decompress;
use crate::input::container;
use crate::pipeline::inputs::Inputs;

const HEAD_BYTES: u64 = 4096;

/// Whether `path` is a file whose records are not plain lines.
pub fn is_export(path: &Path) -> bool {
    // What cannot be opened is left to the follower, which reports why.
    let Ok(text) = File::open(path).and_then(|file| decompress(Box::new(file))) else { return false };
    let mut head = Vec::new();
    let _ = text.take(HEAD_BYTES).read_to_end(&mut head);
    let is_utf16 = head.starts_with(b"\xff\xfe");
    is_utf16 || container::is_parquet(&head) || container::is_tar(&head) || container::is_json_document(&head)
}

/// Stores the exports that the store does not hold yet.
pub fn load(daemon: &Daemon, paths: &[String], deduplicator: &mut Deduplicator) {
    for source in Inputs::find(paths).sources {
        let name = &source.name;
        let stored_length = daemon.store.inspect(|commit| {
            let known = commit.sources.iter().find(|known| known.name == *name)?;
            Some(known.length)
        });
        match stored_length {
            Some(length) if length == source.size => {}
            Some(_) => {
                let problem =
                    format!("{name} has changed since it was stored, and was not read again; use another --data-dir");
                daemon.set_problem(Component::ChangedExport, Some(problem));
            }
            None => {
                let entry = SourceEntry { name: name.clone(), length: source.size, ..SourceEntry::default() };
                let live = PendingBatch::new(false);
                let history = PendingBatch::of_export(source, wall_clock());
                let outcome = commit_batches(daemon, live, history, deduplicator, |commit| commit.sources.push(entry));
                if let Err(error) = outcome {
                    daemon.set_problem(Component::Export, Some(format!("{error:#}")));
                }
            }
        }
    }
}
