//! From the `PATH` arguments to the logs and datasets that they name.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::dataset::commit::Dataset;
use crate::dataset::place::Place;
use crate::dataset::unstored::unstored;
use crate::input::paths::{self, FolderWalk, PathError, WalkEntry};
use crate::input::source::Source;
use crate::model::failure::ReadFailure;

pub const STDIN: &str = "-";

#[derive(Default)]
pub struct Inputs {
    pub sources: Vec<Source>,
    pub datasets: Vec<Dataset>,
    /// Paths that could not be read, each with its cause.
    pub failures: Vec<ReadFailure>,
    /// The files and datasets found so far, with links resolved.
    seen: HashSet<PathBuf>,
}

impl Inputs {
    pub fn of_dataset(dataset: Dataset) -> Self {
        Self { datasets: vec![dataset], ..Self::default() }
    }

    /// Blocks while it lists. A path that is given twice counts once.
    pub fn find(paths: &[String]) -> Self {
        let mut inputs = Self::default();
        let mut given = HashSet::new();
        for path in paths.iter().filter(|path| given.insert(*path)) {
            if let Err(error) = inputs.add(path) {
                inputs.failures.push(ReadFailure::unreadable(path, error));
            }
        }
        // A log that one of the datasets holds must not count twice.
        let stored: Vec<_> = inputs.datasets.iter().flat_map(|dataset| dataset.contents.sources.clone()).collect();
        if !stored.is_empty() {
            inputs.sources = unstored(inputs.sources, &stored, &mut inputs.failures).sources;
        }
        inputs
    }

    fn add(&mut self, path: &str) -> anyhow::Result<()> {
        if path == STDIN {
            self.sources.push(Source::pipe("stdin", std::io::stdin()));
            return Ok(());
        }
        let is_glob = paths::is_glob(path);
        let place = Place::open(path)?;
        match &place {
            Place::S3 { bucket, prefix } => {
                if !is_glob && let Some(dataset) = Dataset::open(&place)? {
                    self.datasets.push(dataset);
                } else {
                    self.sources.extend(bucket.sources(prefix)?);
                }
            }
            Place::Folder(_) if is_glob => {
                let matches: Result<Vec<PathBuf>, PathError> = paths::expand(path).into_iter().collect();
                let matches = matches.map_err(|error| error.cause)?;
                ensure!(!matches.is_empty(), "no file matches");
                for path in &matches {
                    self.add_local(path)?;
                }
            }
            Place::Folder(path) => self.add_local(path)?,
        }
        Ok(())
    }

    fn add_local(&mut self, root: &Path) -> anyhow::Result<()> {
        if !root.metadata()?.is_dir() {
            self.add_file(root);
            return Ok(());
        }
        let mut walk = FolderWalk::new(root);
        while let Some(entry) = walk.next() {
            match entry {
                Ok(WalkEntry::File(path)) => self.add_file(&path),
                Ok(WalkEntry::Folder(path)) => {
                    if let Some(dataset) = Dataset::open(&Place::Folder(path.clone()))? {
                        if self.seen.insert(path.canonicalize()?) {
                            self.datasets.push(dataset);
                        }
                        walk.skip_folder();
                    }
                }
                Err(PathError { path, cause }) => {
                    self.failures.push(ReadFailure::of_io(path.display().to_string(), &cause))
                }
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path) {
        if !self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned())) {
            return;
        }
        if path.is_file() {
            self.sources.push(Source::file(path.to_owned()));
            return;
        }
        // A pipe, as from `<(command)`, can be opened only once.
        let name = path.display().to_string();
        match std::fs::File::open(path) {
            Ok(pipe) => self.sources.push(Source::pipe(name, pipe)),
            Err(error) => self.failures.push(ReadFailure::of_io(name, &error)),
        }
    }
}
