//! Commits written batches to the store, and then records what they show of each source.

use super::batch::{LogUpdate, PendingBatch};
use super::deduplicator::Deduplicator;
use crate::daemon::{Component, Daemon, wall_clock};
use crate::dataset::commit::{Commit, FileEntry};
use crate::model::tally::Tally;

/// Commits both batches, together with whatever `also` changes. Returns the tally of each payload in `live`.
pub fn commit_batches(
    daemon: &Daemon,
    live: PendingBatch,
    history: PendingBatch,
    deduplicator: &mut Deduplicator,
    also: impl FnOnce(&mut Commit),
) -> anyhow::Result<Vec<Tally>> {
    let place = &daemon.store.place;
    let new = live.write(daemon, deduplicator)?;
    let old = history.write(daemon, deduplicator).inspect_err(|_| Commit::abandon(place, &new.files))?;
    let files = [&new.files[..], &old.files].concat();
    let committed = daemon.store.commit(files.iter().map(FileEntry::span).collect(), |commit| {
        commit.files.extend_from_slice(&files);
        for tally in [&new.tally, &old.tally] {
            // Fresh examples replace old ones, which may no longer show what is wrong.
            if !tally.examples.is_empty() {
                commit.tally.examples.clear();
            }
            commit.tally.merge(&Tally { failures: Vec::new(), ..tally.clone() });
        }
        also(commit);
    });
    committed.inspect_err(|_| daemon.store.abandon(&files))?;
    // The rows are committed under either name, and the next start tries again.
    let _ = Commit::reveal(place, &files);
    for (part, tally) in [(Component::Batch, &new.tally), (Component::Export, &old.tally)] {
        if tally.lines > 0 || !tally.failures.is_empty() {
            daemon.set_problem(part, tally.failures.first().map(|failure| format!("cannot read {failure}")));
        }
    }
    note_progress(daemon, new.updates.into_iter().chain(old.updates));
    Ok(new.receipts)
}

fn note_progress(daemon: &Daemon, updates: impl Iterator<Item = LogUpdate>) {
    let wall = wall_clock();
    let lateness = daemon.settings().job.config.daemon.lateness.micros();
    let has_requests = daemon.store.inspect(|commit| commit.tally.requests + commit.tally.events > 0);
    let mut state = daemon.state.lock();
    let mut seconds = Vec::new();
    for LogUpdate { name, given_as, kind, tally, arrival, state: mut log, plan } in updates {
        // One log can be in both batches, and its history was observed without its new lines.
        if arrival.is_history
            && let Some(newer) = state.sources.log(&given_as, &name)
        {
            log = newer.clone();
            log.observe(&arrival, lateness);
        }
        // Metrics are stamped as they are scraped, so they would put the clock ahead of a log that lags.
        if !(arrival.is_metrics && has_requests) {
            seconds.extend(arrival.seconds.iter().map(|(second, lines)| (*second, *lines)));
        }
        state.late_lines += plan.late_lines;
        // The ledger lists a file by itself only if it has lost lines, and otherwise under the pattern that it matches.
        let account = if tally.lost() > 0 || state.ledger.has(&name) { &name } else { &given_as };
        state.ledger.record(account, &tally, &arrival.seconds, log.clock(arrival.at).unwrap_or(arrival.at));
        state.sources.entry(&given_as, kind).record(&name, log, &arrival);
    }
    if !seconds.is_empty() {
        state.clock.observe(seconds, wall);
    }
}
