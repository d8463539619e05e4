//! The DataFusion context: the tables derived from a log, the rules over them, and read-only SQL.

pub mod catalog;
pub mod columns;
mod errors;
pub mod files;
pub mod filter;
pub mod guard;
mod memory;
pub mod needs;
mod operator_spills;
mod register;
pub mod reports;
mod spare_pages;
mod spilled_files;
pub mod tables;
mod yielding;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::prelude::{DataFrame, Expr, SQLOptions, SessionConfig, SessionContext};
use futures::future::{BoxFuture, Shared};
use serde::de::DeserializeOwned;

pub use errors::{TOO_LITTLE_MEMORY, explain};

use crate::config::Config;
use crate::model::tally::Tally;
use crate::model::time::Micros;

/// Timestamps with no zone are UTC too, and are written so.
pub const TIMESTAMP_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.fZ";

/// A value for a `$name` in SQL. Text from a log reaches SQL only this way.
pub type Parameter = (&'static str, ScalarValue);

pub fn text(name: &'static str, value: &str) -> Parameter {
    (name, ScalarValue::Utf8View(Some(value.to_owned())))
}

pub fn time(name: &'static str, value: Micros) -> Parameter {
    // DataFusion compares some timestamps in nanoseconds, which end in 2262.
    let value = value.clamp(0, i64::MAX / 1000 - 1);
    (name, ScalarValue::TimestampMicrosecond(Some(value), Some("+00:00".into())))
}

#[derive(Clone)]
pub struct Engine {
    pub context: SessionContext,
    /// What was read to make the tables.
    pub input: Arc<Tally>,
    pub config: Arc<Config>,
    pub tables: Arc<tables::Tables>,
    /// The tables that SQL defines, by name. A rule waits only for those that it reads.
    defined: Arc<BTreeMap<String, Definition>>,
}

/// Ends when its table is ready.
type Definition = Shared<BoxFuture<'static, Result<(), String>>>;

/// How a context is going to be used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    /// Many short queries side by side, each best left on one core.
    Rules,
    /// One query at a time, of any size.
    AdHoc,
}

pub fn session_config(workload: Workload) -> SessionConfig {
    let mut config = SessionConfig::new().with_information_schema(workload == Workload::AdHoc);
    let options = config.options_mut();
    options.execution.time_zone = Some("+00:00".to_owned());
    options.execution.sort_spill_reservation_bytes = 1 << 20;
    options.execution.collect_statistics = workload == Workload::AdHoc;
    if workload == Workload::Rules {
        options.execution.target_partitions = rayon::current_num_threads().div_ceil(4);
        options.optimizer.max_passes = 1;
        options.optimizer.enable_dynamic_filter_pushdown = false;
    }
    config
}

/// A context whose queries spill past `memory` bytes.
pub fn local_context(workload: Workload, memory: usize) -> anyhow::Result<SessionContext> {
    // The rules run side by side, and every operator reserves a little even to spill.
    const SMALLEST_FOR_RULES: usize = 256 << 20;
    const SMALLEST: usize = 16 << 20;
    let pool: Arc<dyn MemoryPool> = match workload {
        Workload::Rules => Arc::new(GreedyMemoryPool::new(memory.max(SMALLEST_FOR_RULES))),
        Workload::AdHoc => Arc::new(memory::SplitPool::new(memory.max(SMALLEST))),
    };
    let runtime = RuntimeEnvBuilder::new()
        .with_disk_manager_builder(operator_spills::disk_manager())
        .with_memory_pool(pool)
        .build_arc()?;
    let mut state = SessionStateBuilder::new()
        .with_config(session_config(workload))
        .with_runtime_env(runtime)
        .with_default_features();
    if workload == Workload::AdHoc {
        state = state.with_physical_optimizer_rule(Arc::new(yielding::YieldingJoins));
    }
    Ok(SessionContext::new_with_state(state.build()))
}

impl Engine {
    /// The same tables, said to come from other lines.
    pub fn with_input(&self, input: Arc<Tally>) -> Self {
        Self { input, ..self.clone() }
    }

    /// Plans a query that can change nothing and reach no file.
    pub async fn sql(&self, sql: &str, parameters: &[Parameter]) -> anyhow::Result<DataFrame> {
        self.ready().await?;
        self.plan(sql, parameters).await
    }

    /// Runs a user's query. Columns that share a name are numbered, since JSON and Parquet can hold only one of them.
    pub async fn stream(&self, sql: &str) -> anyhow::Result<SendableRecordBatchStream> {
        let mut frame = self.sql(sql, &[]).await?;
        let columns = frame.schema().columns();
        let mut taken: HashSet<String> = columns.iter().map(|column| column.name.clone()).collect();
        if taken.len() < columns.len() {
            let mut seen = HashSet::new();
            let mut renamed = Vec::new();
            for column in columns {
                let mut name = column.name.clone();
                if !seen.insert(name.clone()) {
                    let mut numbered = (2..).map(|number| format!("{name}_{number}"));
                    name = numbered.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default();
                }
                renamed.push(Expr::Column(column).alias(name));
            }
            frame = frame.select(renamed).map_err(explain)?;
        }
        frame.execute_stream().await.map_err(explain)
    }

    pub async fn ready(&self) -> anyhow::Result<()> {
        self.wait_for(self.defined.keys()).await
    }

    pub(crate) async fn wait_for(&self, tables: impl IntoIterator<Item = &String>) -> anyhow::Result<()> {
        let definitions: Vec<_> = tables.into_iter().filter_map(|table| self.defined.get(table).cloned()).collect();
        futures::future::try_join_all(definitions).await.map(drop).map_err(anyhow::Error::msg)
    }

    pub(crate) async fn plan(&self, sql: &str, parameters: &[Parameter]) -> anyhow::Result<DataFrame> {
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        let frame = self.context.sql_with_options(sql, read_only).await.map_err(explain)?;
        if parameters.is_empty() { Ok(frame) } else { frame.with_param_values(parameters.to_vec()).map_err(explain) }
    }

    /// Runs a query and reads each row into a `T` by column name.
    pub async fn rows<T: DeserializeOwned>(&self, sql: &str, parameters: &[Parameter]) -> anyhow::Result<Vec<T>> {
        read_rows(self.sql(sql, parameters).await?).await
    }
}

pub(crate) async fn read_rows<T: DeserializeOwned>(frame: DataFrame) -> anyhow::Result<Vec<T>> {
    Ok(serde_json::from_slice(&to_json(&frame.collect().await.map_err(explain)?)?)?)
}

/// One JSON array of objects, with timestamps in RFC 3339.
pub fn to_json(batches: &[RecordBatch]) -> anyhow::Result<Vec<u8>> {
    let mut writer = json_writer(Vec::new());
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish()?;
    Ok(writer.into_inner())
}

pub fn json_writer<W: std::io::Write>(out: W) -> arrow::json::ArrayWriter<W> {
    arrow::json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_timestamp_format(TIMESTAMP_FORMAT.to_owned())
        .build(out)
}

/// A list, for `array_has`.
pub fn texts<'a>(name: &'static str, values: impl Iterator<Item = &'a str>) -> Parameter {
    let values: Vec<ScalarValue> = values.map(|value| text(name, value).1).collect();
    (name, ScalarValue::List(ScalarValue::new_list_nullable(&values, &arrow::datatypes::DataType::Utf8View)))
}
