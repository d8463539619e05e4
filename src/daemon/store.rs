//! The daemon's dataset: one commit that it rewrites, so that files and read positions change together.

use std::fs::{DirBuilder, File};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use parking_lot::Mutex;

use super::follow::Positions;
use crate::dataset::commit::{Commit, DAEMON_COMMIT, Dataset, FileEntry};
use crate::dataset::envelope::Damaged;
use crate::dataset::place::{IfExists, Place};
use crate::dataset::{METRICS, REQUESTS};
use crate::model::time::Micros;

pub struct Store {
    pub place: Place,
    /// Held while a commit is being written, which readers need not wait for.
    writing: Mutex<()>,
    committed: Mutex<Commit>,
    /// The times that rows have been added to or dropped from, since that was last asked.
    changed: Mutex<Vec<Range<Micros>>>,
    /// Keeps other daemons out of the folder for as long as it is open.
    _lock: File,
}

impl Store {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let name = folder.display();
        // Logs hold addresses and paths, and are seldom open to every user of the machine.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .with_context(|| format!("cannot create {name}"))?;
        let lock = File::create(folder.join(".lock")).with_context(|| format!("cannot write to {name}"))?;
        if lock.try_lock().is_err() {
            bail!("another daemon is using {name}; stop it, or choose another --data-dir");
        }
        let place = Place::Folder(folder.to_owned());
        // The commit is not rebuilt from the files: without its read positions, followed logs would be stored twice.
        let way_out = format!(
            "Nothing was deleted. Move {name} aside, or choose another --data-dir, and followed files are read afresh. \
             The requests stored so far remain as Parquet in its `requests` folder"
        );
        let advise =
            |error: anyhow::Error| if error.is::<Damaged>() { anyhow!("{error:#}.\n{way_out}") } else { error };
        let committed = match Dataset::open(&place).map_err(advise)? {
            Some(dataset) => {
                ensure!(dataset.commits == 0, "{name} was written by `retryscope ingest`; choose another --data-dir");
                dataset.tidy(true)?;
                Commit::read(&place, DAEMON_COMMIT)?
            }
            None => {
                // Later starts delete whatever no commit names, so the folders must be ours from the first.
                ensure!(
                    place.list(REQUESTS)?.is_empty() && place.list(METRICS)?.is_empty(),
                    "{name} holds files but no {DAEMON_COMMIT}, so it is not a daemon's or has lost that file.\n{way_out}"
                );
                Commit::default()
                    .write(&place, DAEMON_COMMIT, IfExists::Fail)
                    .with_context(|| format!("cannot write to {name}"))?;
                Commit::default()
            }
        };
        Ok(Self {
            place,
            writing: Mutex::default(),
            committed: Mutex::new(committed),
            changed: Mutex::default(),
            _lock: lock,
        })
    }

    pub fn dataset(&self) -> Dataset {
        Dataset { place: self.place.clone(), contents: self.committed.lock().clone(), commits: 0 }
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Commit) -> T) -> T {
        look(&self.committed.lock())
    }

    /// Where following had got to as of the last commit. A new store has no positions.
    pub fn positions(&self) -> Positions {
        let Some(stored) = self.inspect(|commit| commit.positions.clone()) else { return Positions::default() };
        serde_json::from_value(stored).unwrap_or_else(|error| {
            tracing::warn!(%error, "the stored read positions cannot be used, so followed files are read afresh");
            Positions::default()
        })
    }

    /// Makes a change to the commit. Once this returns `Ok` the change survives a crash; otherwise nothing has changed.
    pub fn commit(&self, changed: Vec<Range<Micros>>, change: impl FnOnce(&mut Commit)) -> anyhow::Result<()> {
        let _writing = self.writing.lock();
        let mut next = self.committed.lock().clone();
        change(&mut next);
        next.write(&self.place, DAEMON_COMMIT, IfExists::Replace)
            .with_context(|| format!("cannot write to {}", self.place.locate("")))?;
        *self.committed.lock() = next;
        self.changed.lock().extend(changed);
        Ok(())
    }

    /// Removes files after a commit of them has failed, unless it reached the disk all the same.
    pub fn abandon(&self, files: &[FileEntry]) {
        let on_disk = Commit::read(&self.place, DAEMON_COMMIT);
        if !on_disk.is_ok_and(|commit| files.iter().any(|file| commit.files.contains(file))) {
            Commit::abandon(&self.place, files);
        }
    }

    pub fn take_changes(&self) -> Vec<Range<Micros>> {
        std::mem::take(&mut self.changed.lock())
    }
}
