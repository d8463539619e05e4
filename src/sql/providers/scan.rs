//! The scan of a derived table. It builds the filter's columns first, and the others only for the rows that pass.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::FilterBuilder;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties, ReplaceChildrenOptions,
};
use futures::{StreamExt, TryStreamExt, future, stream};

use super::part::Part;

/// The planner is told that one row in so many passes a filter, as DataFusion's own filters assume.
const ROWS_PER_PASSING_ROW: usize = 5;

/// A condition, with the columns that it reads.
#[derive(Clone, Debug)]
pub struct Predicate {
    pub schema: SchemaRef,
    pub expression: Arc<dyn PhysicalExpr>,
}

#[derive(Debug)]
pub struct ScanExec {
    parts: Arc<[Arc<Part>]>,
    predicate: Option<Predicate>,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    pub fn new(parts: Arc<[Arc<Part>]>, projected: Schema, predicate: Option<Predicate>, partitions: usize) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(projected)),
            Partitioning::UnknownPartitioning(partitions.min(parts.len()).max(1)),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Self { parts, predicate, properties }
    }

    fn parts_of(&self, partition: usize) -> &[Arc<Part>] {
        let start_of = |partition: usize| self.parts.len() * partition / self.properties.partitioning.partition_count();
        &self.parts[start_of(partition)..start_of(partition + 1)]
    }
}

fn scan(part: &Part, projected: &SchemaRef, predicate: Option<&Predicate>) -> Result<RecordBatch> {
    let Some(predicate) = predicate else { return part.project(projected, None) };
    let passes = predicate.expression.evaluate(&part.project(&predicate.schema, None)?)?.into_array(part.rows())?;
    let passes = passes.as_boolean();
    match passes.true_count() {
        0 => Ok(RecordBatch::new_empty(projected.clone())),
        count if count == part.rows() => part.project(projected, None),
        _ => part.project(projected, Some(&FilterBuilder::new(passes).optimize().build())),
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schema = self.schema();
        let columns: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(formatter, "ScanExec: projection=[{}]", columns.join(", "))?;
        if let Some(predicate) = &self.predicate {
            write!(formatter, ", filter={}", predicate.expression)?;
        }
        Ok(())
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &'static str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.predicate.as_ref().map_or(Ok(TreeNodeRecursion::Continue), |predicate| visit(&predicate.expression))
    }

    fn replace_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
        _: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let projected = self.schema();
        let predicate = self.predicate.clone();
        let batches = stream::iter(self.parts_of(partition).to_vec())
            .map(move |part| scan(&part, &projected, predicate.as_ref()));
        // Empty batches are dropped only after this, so that a scan which finds nothing can still be cancelled.
        let batches = make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)));
        let batches = batches.try_filter(|batch| future::ready(batch.num_rows() > 0));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let parts = args.partition().map_or(&self.parts[..], |partition| self.parts_of(partition));
        let rows: usize = parts.iter().map(|part| part.rows()).sum();
        let schema = self.schema();
        let rows = match self.predicate {
            Some(_) => Precision::Inexact(rows.div_ceil(ROWS_PER_PASSING_ROW)),
            None => Precision::Exact(rows),
        };
        let bytes = rows.multiply(&Precision::Inexact(schema.fields().len() * size_of::<i64>()));
        Ok(Arc::new(Statistics::new_unknown(&schema).with_num_rows(rows).with_total_byte_size(bytes)))
    }
}
