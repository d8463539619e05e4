//! `retryscope ingest`: raw logs to a Parquet dataset.

use std::sync::Arc;

use anyhow::ensure;

use super::input::{Reading, check_read};
use super::{Exit, print};
use crate::dataset::append::{Appended, append};
use crate::dataset::commit::Dataset;
use crate::dataset::place::Place;
use crate::input::source::Body;
use crate::parse::Options;
use crate::pipeline::inputs::Inputs;
use crate::pipeline::{Job, progress_bar};
use crate::words::{count, counted};

#[derive(clap::Args, Clone)]
#[command(after_help = "Examples:
  retryscope ingest /var/log/nginx --to dataset && retryscope analyze dataset --since 1h
  retryscope ingest s3://logs/alb/2027/01/05 --to s3://logs/retryscope")]
pub struct Args {
    /// Logs or telemetry: files, folders, globs, s3:// URLs, or - for stdin
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<String>,
    /// The dataset to add to, as a folder or an s3:// URL. What it already holds is not stored again
    #[arg(long, value_name = "DIR")]
    to: String,
    #[command(flatten)]
    reading: Reading,
}

pub async fn run(args: &Args) -> anyhow::Result<Exit> {
    let job = args.reading.job()?;
    let args = args.clone();
    tokio::task::spawn_blocking(move || ingest(&args, &job)).await?
}

fn ingest(args: &Args, job: &Job) -> anyhow::Result<Exit> {
    let place = Place::open(&args.to)?;
    let options = Options { keep_text: true, ..job.options.clone() };
    let mut spooled = std::collections::BTreeMap::new();
    loop {
        let mut inputs = Inputs::find(&args.paths);
        ensure!(
            inputs.datasets.is_empty() || !inputs.sources.is_empty(),
            "the input is a dataset already; every command reads it as it is"
        );
        // A pipe is kept in a file, to be identified by its content like any other log.
        for source in inputs.sources.iter_mut().filter(|source| source.size == 0) {
            if let Body::Stream(pipe) = &mut source.body {
                let file = spooled.entry(source.name.clone()).or_insert(Arc::new(tempfile::tempfile()?));
                std::io::copy(pipe, file)?;
                source.size = file.metadata()?.len();
                source.body = Body::Spooled(file.clone());
            }
        }
        let progress = progress_bar(job.shows_progress);
        progress.set_length(inputs.sources.iter().map(|source| source.size).sum());
        let appended = append(inputs.sources, &place, &options, job.config.tuning.dataset_split_rows, &progress)?;
        progress.finish_and_clear();
        // If another writer got in first, the input is read again against what the dataset now holds.
        let Appended::Done { mut tally, files_already_stored, bytes } = appended else { continue };
        let is_first_commit = Dataset::open(&place)?.is_none();
        tally.failures.append(&mut inputs.failures);
        // Adding nothing is no failure if the dataset held the files already, or if it exists and they are empty.
        let is_all_unreadable = files_already_stored == 0 && tally.lost() > 0;
        let is_empty_dataset = is_first_commit && tally.lines == 0 && files_already_stored == 0;
        if tally.used > 0 || is_all_unreadable || is_empty_dataset {
            check_read(&tally, job)?;
        } else {
            eprint!("{}", crate::render::text::losses(&tally));
        }
        let known = if files_already_stored > 0 {
            format!(" It already held {}.", counted(files_already_stored as u64, "file"))
        } else {
            String::new()
        };
        print(&format!(
            "Stored {} of {} in {} ({}).{known}\n",
            count(tally.used),
            counted(tally.lines, "line"),
            args.to,
            indicatif::DecimalBytes(bytes)
        ))?;
        return Ok(Exit::after_reading(&tally));
    }
}
