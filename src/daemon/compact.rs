//! Merges the store's small files into large ones, and drops what is past its age or its size.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::{Daemon, Part, wall_clock};
use crate::dataset::commit::{Commit, FileEntry};
use crate::dataset::read::Selection;
use crate::dataset::write::ROWS_WORTH_SPLITTING;
use crate::dataset::{read, write};
use crate::model::failure::{FailureKind, ReadFailure};
use crate::model::time::ALWAYS;
use crate::parse::Options;
use crate::parse::sink::Collector;

/// So many files of about one size are merged into one.
const FAN_IN: usize = 16;
/// Once a day's unsplit files hold this many rows, they are merged and split by client.
const ROWS_PER_MERGE: u64 = 2 * ROWS_WORTH_SPLITTING;
/// How long a replaced file stays, for queries that began before.
const GRACE: Duration = Duration::from_secs(120);

pub fn run(daemon: &Daemon) {
    let mut retired = VecDeque::<(Instant, Vec<FileEntry>)>::new();
    let mut damaged = HashSet::new();
    while !daemon.is_stopping() {
        let expired = expired(&daemon.store.dataset().contents.files, daemon);
        let group = daemon.store.inspect(|commit| next_group(&commit.files, &damaged));
        let outcome = match (expired.is_empty(), group) {
            (false, _) => {
                // Room is needed now, perhaps even to write the commit, so these get no grace.
                retired.drain(..).for_each(|(_, files)| Commit::abandon(&daemon.store.place, &files));
                replace(daemon, &expired, &[], 0).map(|()| Commit::abandon(&daemon.store.place, &expired))
            }
            (true, Some(group)) => merge(daemon, &group, &mut damaged)
                .map(|is_merged| retired.extend(is_merged.then(|| (Instant::now(), group)))),
            (true, None) => {
                std::thread::sleep(Duration::from_millis(500));
                Ok(())
            }
        };
        if outcome.is_err() {
            std::thread::sleep(Duration::from_secs(5));
        }
        daemon.set_problem(Part::Compaction, outcome.err().map(|error| format!("compaction failed: {error:#}")));
        while let Some((_, files)) = retired.pop_front_if(|(since, _)| since.elapsed() > GRACE) {
            Commit::abandon(&daemon.store.place, &files);
        }
    }
}

/// Files stored longer ago than the retention, the oldest beyond the size cap, and damaged ones that the user has deleted.
fn expired(files: &[FileEntry], daemon: &Daemon) -> Vec<FileEntry> {
    let limits = daemon.settings().job.config.daemon.clone();
    let oldest_kept = wall_clock() - limits.retention.micros();
    let mut size = 0;
    let mut newest_first: Vec<&FileEntry> = files.iter().collect();
    newest_first.sort_by_key(|file| std::cmp::Reverse(file.last.min(file.stored_at)));
    let unreadable = daemon.views.recent().map(|view| view.engine.input.failures.clone()).unwrap_or_default();
    let is_deleted = |file: &FileEntry| {
        let is_missing = |failure: &ReadFailure| {
            failure.kind == FailureKind::Missing && failure.source == daemon.store.place.locate(&file.path)
        };
        unreadable.iter().any(is_missing)
            && read::fetch(&daemon.store.place, &file.path)
                .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    };
    let is_expired = |file: &&FileEntry| {
        size += file.bytes;
        size > limits.max_size.0 || file.stored_at < oldest_kept || is_deleted(file)
    };
    newest_first.into_iter().filter(is_expired).cloned().collect()
}

fn next_group(files: &[FileEntry], damaged: &HashSet<String>) -> Option<Vec<FileEntry>> {
    const DAY: i64 = 86_400_000_000;
    let mut days = BTreeMap::<_, Vec<&FileEntry>>::new();
    for file in files
        .iter()
        .filter(|file| file.bucket.is_none() && file.rows < ROWS_WORTH_SPLITTING && !damaged.contains(&file.path))
    {
        days.entry((file.metrics, file.track, file.first / DAY)).or_default().push(file);
    }
    days.values().find_map(|files| {
        let mut rows = 0;
        let enough = files.iter().position(|file| {
            rows += file.rows;
            rows >= ROWS_PER_MERGE
        });
        let mut tiers = BTreeMap::<u32, Vec<&FileEntry>>::new();
        files.iter().for_each(|file| tiers.entry(file.rows.max(1).ilog(FAN_IN as u64)).or_default().push(file));
        let group = enough
            .map(|last| files[..=last].to_vec())
            .or_else(|| tiers.into_values().find(|tier| tier.len() >= FAN_IN))?;
        Some(group.into_iter().cloned().collect())
    })
}

/// Says whether the group was replaced. A damaged file is left as it is, and each reading of it reports it.
fn merge(daemon: &Daemon, group: &[FileEntry], damaged: &mut HashSet<String>) -> anyhow::Result<bool> {
    let place = &daemon.store.place;
    let options = Options { keep_text: true, ..daemon.settings().job.options.clone() };
    let collector = Collector::new(&options);
    let files = group.iter().map(|file| (place, file)).collect::<Vec<_>>();
    read::read_all(&files, &Selection::within(ALWAYS), &collector, &ProgressBar::hidden());
    let log = collector.finish()?;
    if !log.tally.failures.is_empty() {
        let is_named =
            |file: &&FileEntry| log.tally.failures.iter().any(|failure| failure.source == place.locate(&file.path));
        damaged.extend(group.iter().filter(is_named).map(|file| file.path.clone()));
        return Ok(false);
    }
    let mut written = write::write(&log, place, options.client_key, &|_| group[0].track)?;
    let stored_at = group.iter().map(|file| file.stored_at).max().unwrap_or_default();
    written.files.iter_mut().for_each(|file| file.stored_at = stored_at);
    replace(daemon, group, &written.files, written.duplicates).inspect_err(|_| daemon.store.abandon(&written.files))?;
    Ok(true)
}

fn replace(daemon: &Daemon, old: &[FileEntry], new: &[FileEntry], duplicates: u64) -> anyhow::Result<()> {
    let dropped = old.iter().filter(|_| new.is_empty()).map(|file| file.first..file.last + 1).collect();
    let paths: HashSet<&str> = old.iter().map(|file| file.path.as_str()).collect();
    daemon.store.commit(dropped, |commit| {
        commit.files.retain(|file| !paths.contains(file.path.as_str()));
        commit.files.extend_from_slice(new);
        commit.tally.discard_duplicates(duplicates);
    })?;
    if let Some(first) = daemon.store.inspect(|commit| commit.files.iter().map(|file| file.first).min()) {
        daemon.state.lock().ledger.forget_before(first);
    }
    Commit::conceal(&daemon.store.place, old);
    // The rows are committed under either name, and the next start tries again.
    let _ = Commit::reveal(&daemon.store.place, new);
    Ok(())
}
