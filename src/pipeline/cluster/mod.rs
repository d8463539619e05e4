//! Runs a job on an Apache DataFusion Ballista cluster.
//!
//! Each bucket of clients is one task, in which an executor runs the same linker and rollups as a local run and writes
//! the tables to a scratch folder in the dataset. The rules then run on the cluster as plain SQL over those files.

pub mod node;
mod task;

use std::sync::Arc;

use anyhow::{Context, ensure};
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use ballista::prelude::{SessionConfigExt, SessionContextExt};
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};

use super::inputs::Inputs;
use super::{Derived, Job};
use crate::dataset::BUCKETS;
use crate::dataset::place::Place;
use crate::link::carry::Carry;
use crate::sql;
use crate::sql::Engine;
use crate::sql::providers::part::Part;
use crate::sql::tables::SharedStorage;
use task::{Task, TaskOutcome};

/// A folder that every node can reach, which is emptied when the run ends.
struct Scratch {
    place: Place,
    folder: String,
}

impl SharedStorage for Scratch {
    fn publish(&self, parts: &[Arc<Part>]) -> anyhow::Result<String> {
        tokio::task::block_in_place(|| task::publish(&self.place, &self.folder, parts))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        tokio::task::block_in_place(|| self.place.delete_folder(&self.folder));
    }
}

pub async fn open(job: &Job, scheduler: &str, mut inputs: Inputs) -> anyhow::Result<Engine> {
    ensure!(inputs.failures.is_empty(), "cannot read {}", crate::model::failure::messages(&inputs.failures).join("; "));
    ensure!(
        inputs.sources.is_empty() && inputs.datasets.len() == 1,
        "--cluster reads one dataset; make it with `retryscope ingest`"
    );
    let mut dataset = inputs.datasets.remove(0);
    if let Place::Folder(path) = &mut dataset.place {
        *path = path.canonicalize()?;
    }
    let scratch =
        Arc::new(Scratch { place: dataset.place.clone(), folder: format!("_scratch/{:016x}", rand::random::<u64>()) });
    let (metrics, requests) = dataset.contents.files.iter().cloned().partition(|file| file.metrics);

    let config = SessionConfig::new_with_ballista().with_target_partitions(BUCKETS).with_information_schema(true);
    // Planning again after every stage costs more than it saves on queries that read rollups.
    let config = config.set_bool(ballista_core::config::BALLISTA_ADAPTIVE_PLANNER_ENABLED, false);
    let context =
        SessionContext::remote_with_state(scheduler, node::session_state(config)?).await.context("--cluster")?;
    // Connecting has put Ballista's own list of functions in place of the session's.
    sql::functions::register(&mut *context.state_ref().write())?;
    let outcomes = run_tasks(&context, &scratch, Task::split(job, &dataset, requests, &scratch.folder)).await;
    let outcomes = outcomes.with_context(|| format!("the cluster at {scheduler} could not link the dataset"))?;

    // Metrics are few, and are not split by client.
    dataset.contents.files = metrics;
    let local = job.clone();
    let Derived { mut tables, mut tally } =
        tokio::task::spawn_blocking(move || local.derive(Inputs::of_dataset(dataset), &Carry::default())).await??;
    for TaskOutcome { files, read, duplicates } in outcomes {
        for (table, url) in files {
            tables.by_name.entry(table).or_default().urls.push(url);
        }
        tally.merge(&read);
        tally.twins += read.twins;
        tally.discard_duplicates(duplicates);
    }
    tables.shared = Some(scratch);
    // What follows reads far less than the linking did.
    context.state_ref().write().config_mut().options_mut().execution.target_partitions = 4;
    Engine::new(context, Arc::new(tables), Arc::new(tally), job.config.clone())
}

/// Each task is a file of one row, which makes it a partition of its own.
async fn run_tasks(context: &SessionContext, scratch: &Scratch, tasks: Vec<Task>) -> anyhow::Result<Vec<TaskOutcome>> {
    let mut urls = Vec::new();
    for task in &tasks {
        let json: ArrayRef = Arc::new(StringArray::from(vec![serde_json::to_string(task)?]));
        let row = Part::Batch(RecordBatch::try_from_iter([("task", json)])?);
        urls.push(scratch.publish(&[Arc::new(row)])?);
    }
    let linked = task::function().call(vec![datafusion::prelude::col("task")]).alias("outcome");
    let batches = context.read_parquet(urls, ParquetReadOptions::new()).await?.select(vec![linked])?.collect().await;
    let rows: Vec<std::collections::HashMap<String, String>> =
        serde_json::from_slice(&sql::to_json(&batches.map_err(sql::explain)?)?)?;
    ensure!(rows.len() == tasks.len(), "{} of {} tasks answered", rows.len(), tasks.len());
    rows.iter().map(|row| Ok(serde_json::from_str(&row["outcome"])?)).collect()
}
