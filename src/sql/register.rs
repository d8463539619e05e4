//! Makes derived tables, and the tables defined on them in SQL, known to a context.

use std::sync::Arc;

use anyhow::Context;
use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::prelude::{ParquetReadOptions, SessionContext, col, lit};
use futures::FutureExt;

use super::needs::{Needs, VIEW_TABLES, VIEWS};
use super::tables::{Table, Tables};
use super::{Engine, explain};
use crate::config::Config;
use crate::model::tally::Tally;
use crate::pipeline::derive::{empty_tables, shares_of};
use crate::rollup::by_time::{DIMENSIONS, Dimension};
use crate::rollup::counts::COUNTS;
use crate::rules;

impl Engine {
    /// `tables` must have been derived for these same `needs`.
    pub async fn new(
        context: SessionContext,
        tables: Arc<Tables>,
        needs: &Needs,
        input: Arc<Tally>,
        config: Arc<Config>,
    ) -> anyhow::Result<Self> {
        let mut engine = Self { context, input, config, tables: tables.clone(), defined: Arc::default() };
        for (name, empty) in empty_tables(needs)? {
            let provider =
                engine.provider(empty.schema(), tables.by_name.get(&name).unwrap_or(&Table::default())).await?;
            engine.context.register_table(name.as_str(), provider)?;
        }
        engine.put("capacities", capacities(&engine.config)?).await?;
        engine.put("findings", rules::findings_table(&[])?).await?;

        for dimension in DIMENSIONS.iter().filter(|dimension| needs.table(dimension.name)) {
            engine.begin_defining(dimension.name, sum_of_shares(dimension, needs), Vec::new(), true);
        }
        // A view may read another, which must have been begun before it.
        let wanted = VIEWS.iter().zip(VIEW_TABLES.iter()).filter(|(view, _)| needs.table(&view.name));
        let mut waiting: Vec<_> = wanted.collect();
        while !waiting.is_empty() {
            let is_waiting = |table: &String| waiting.iter().any(|(view, _)| view.name == *table);
            let ready = waiting.iter().position(|(_, tables)| !tables.iter().any(is_waiting));
            let (view, tables) =
                waiting.remove(ready.context("the tables in queries/tables read one another in a circle")?);
            let sql = view.with_settings(&engine.config)?;
            engine.begin_defining(&view.name, sql, tables.clone(), view.get("materialize") == "yes");
        }
        Ok(engine)
    }

    /// Defines a table in the background, once the `tables` that it reads are ready.
    fn begin_defining(&mut self, name: &str, sql: String, tables: Vec<String>, materialize: bool) {
        let engine = self.clone();
        let own_name = name.to_owned();
        let task = tokio::spawn(async move {
            engine.wait_for(&tables).await?;
            engine.define(&own_name, &sql, materialize).await.with_context(|| format!("table `{own_name}`"))
        });
        let outcome =
            task.map(|joined| joined.map_err(anyhow::Error::from).flatten().map_err(|error| format!("{error:#}")));
        Arc::make_mut(&mut self.defined).insert(name.to_owned(), outcome.boxed().shared());
    }

    async fn provider(&self, schema: SchemaRef, table: &Table) -> anyhow::Result<Arc<dyn TableProvider>> {
        let mut urls = table.urls.clone();
        if !table.spills.is_empty() {
            urls.extend(super::spilled_files::register(&self.context, &table.spills)?);
        }
        let mut schema = schema;
        let mut batches = &table.batches[..];
        if let Some(shared) = &self.tables.shared {
            urls.push(
                shared
                    .publish(&[&[RecordBatch::new_empty(schema.clone())][..], std::mem::take(&mut batches)].concat())?,
            );
            schema = without_views(&schema);
        }
        let in_memory = self.in_memory(schema.clone(), batches)?;
        let time = ["started_at", "at"].into_iter().find(|name| schema.column_with_name(name).is_some());
        let shown = self.tables.shown.as_ref().zip(time);
        if urls.is_empty() && shown.is_none() {
            return Ok(in_memory);
        }
        let mut frame = self.context.read_table(in_memory)?;
        if !urls.is_empty() {
            let stored = self.context.read_parquet(urls, ParquetReadOptions::new().schema(&schema)).await?;
            frame = if batches.is_empty() { stored } else { stored.union(frame)? };
        }
        if let Some((span, column)) = shown {
            let [start, end] = [span.start, span.end].map(|bound| lit(super::time("", bound).1));
            frame = frame.filter(col(column).gt_eq(start).and(col(column).lt(end)))?;
        }
        Ok(frame.into_view())
    }

    fn in_memory(&self, schema: SchemaRef, batches: &[RecordBatch]) -> anyhow::Result<Arc<dyn TableProvider>> {
        let partitions = self.context.copied_config().target_partitions();
        let mut partitions: Vec<Vec<RecordBatch>> =
            batches.chunks(batches.len().div_ceil(partitions).max(1)).map(<[_]>::to_vec).collect();
        partitions.resize(partitions.len().max(1), Vec::new());
        Ok(Arc::new(MemTable::try_new(schema, partitions)?))
    }

    /// Registers a query as a table. DataFusion would compute a view again for each use, so a shared one is materialized.
    async fn define(&self, name: &str, sql: &str, materialize: bool) -> anyhow::Result<()> {
        let frame = self.plan(sql, &[]).await?;
        let provider = if materialize {
            let planned = Arc::new(frame.schema().as_arrow().clone());
            let batches = frame.collect().await.map_err(explain)?;
            self.provider(batches.first().map_or(planned, RecordBatch::schema), &Table { batches, ..Table::default() })
                .await?
        } else {
            frame.into_view()
        };
        self.context.register_table(name, provider)?;
        Ok(())
    }

    /// Registers a small table, in place of any of that name.
    pub async fn put(&self, name: &str, batch: RecordBatch) -> anyhow::Result<()> {
        self.context.deregister_table(name)?;
        let provider = self.provider(batch.schema(), &Table { batches: vec![batch], ..Table::default() }).await?;
        self.context.register_table(name, provider)?;
        Ok(())
    }
}

/// A string view would take its whole buffer along from node to node.
fn without_views(schema: &Schema) -> SchemaRef {
    let plain = |field: &FieldRef| match field.data_type() {
        DataType::Utf8View => field.as_ref().clone().with_data_type(DataType::Utf8),
        _ => field.as_ref().clone(),
    };
    Arc::new(Schema::new(schema.fields().iter().map(plain).collect::<Vec<_>>()))
}

fn sum_of_shares(dimension: &Dimension, needs: &Needs) -> String {
    let keys = std::iter::once(&"at").chain(dimension.keys).copied().collect::<Vec<_>>().join(", ");
    let counts = COUNTS.iter().filter(|(name, ..)| needs.column(dimension.name, name));
    let sums = counts.map(|(name, _, unit)| match unit {
        1 => format!(", sum({name}) AS {name}"),
        _ => format!(", sum({name}) / {unit}.0 AS {name}"),
    });
    format!("SELECT {keys}{} FROM {} GROUP BY {keys}", sums.collect::<String>(), shares_of(dimension.name))
}

fn capacities(config: &Config) -> anyhow::Result<RecordBatch> {
    let by_host = config.hosts.iter().filter_map(|(host, settings)| Some((Some(host.as_str()), settings.capacity?)));
    let (hosts, capacities): (Vec<_>, Vec<_>) =
        config.capacity.map(|capacity| (None, capacity)).into_iter().chain(by_host).unzip();
    let rows = hosts.len();
    let hosts: ArrayRef = Arc::new(StringViewArray::from(hosts));
    let capacities: ArrayRef = Arc::new(Float64Array::from(capacities));
    Ok(crate::table::arrays::batch(vec![("host", hosts), ("capacity", capacities)], rows)?)
}
