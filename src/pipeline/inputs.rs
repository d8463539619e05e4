//! From the `PATH` arguments to the logs and datasets that they name.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::dataset::commit::Dataset;
use crate::dataset::identity::unstored;
use crate::dataset::place::Place;
use crate::input::source::Source;
use crate::model::failure::ReadFailure;

pub const STDIN: &str = "-";

#[derive(Default)]
pub struct Inputs {
    pub sources: Vec<Source>,
    pub datasets: Vec<Dataset>,
    /// Paths that could not be read, each with its cause.
    pub failures: Vec<ReadFailure>,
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
            inputs.sources = unstored(inputs.sources, &stored, &mut inputs.failures).0;
        }
        inputs
    }

    fn add(&mut self, path: &str) -> anyhow::Result<()> {
        let is_glob = path.contains(['*', '?', '[']) && !Path::new(path).exists();
        match Place::open(path)? {
            _ if path == STDIN => self.sources.push(Source::pipe("stdin", std::io::stdin())),
            ref place @ Place::S3 { ref bucket, ref prefix } => {
                match if is_glob { None } else { Dataset::open(place)? } {
                    Some(dataset) => self.datasets.push(dataset),
                    None => self.sources.extend(bucket.sources(prefix)?),
                }
            }
            Place::Folder(_) if is_glob => {
                let matches = glob::glob(path)?.collect::<Result<Vec<_>, _>>()?;
                ensure!(!matches.is_empty(), "no file matches");
                matches.iter().try_for_each(|path| self.add_local(path))?;
            }
            Place::Folder(path) => self.add_local(&path)?,
        }
        Ok(())
    }

    fn add_local(&mut self, root: &Path) -> anyhow::Result<()> {
        if !root.metadata()?.is_dir() {
            self.add_file(root);
            return Ok(());
        }
        let is_shown =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
        let mut entries =
            walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown);
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {
                    if let Some(dataset) = Dataset::open(&Place::Folder(entry.path().to_owned()))? {
                        self.datasets.extend(self.seen.insert(entry.path().canonicalize()?).then_some(dataset));
                        entries.skip_current_dir();
                    }
                }
                Ok(entry) if entry.file_type().is_file() => self.add_file(entry.path()),
                Ok(_) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(root).display().to_string();
                    self.failures.push(ReadFailure::of_io(path, &error.into()));
                }
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path) {
        if !self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned())) {
            return;
        }
        // A pipe, as from `<(command)`, can be opened only once.
        match path.is_file() {
            true => self.sources.push(Source::file(path.to_owned())),
            false => match std::fs::File::open(path) {
                Ok(pipe) => self.sources.push(Source::pipe(path.display().to_string(), pipe)),
                Err(error) => self.failures.push(ReadFailure::of_io(path.display().to_string(), &error)),
            },
        }
    }
}
