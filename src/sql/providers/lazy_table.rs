//! A derived table as DataFusion sees it.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::part::Part;
use super::projections::Projections;
use super::scan::{Predicate, ScanExec};

#[derive(Debug)]
pub struct LazyTable {
    pub name: String,
    /// All its columns, whether or not they were kept.
    pub schema: SchemaRef,
    pub parts: Arc<[Arc<Part>]>,
    /// Each scan that is planned notes here what it reads.
    pub scanned: Arc<Mutex<Projections>>,
}

impl Predicate {
    /// `condition` on the columns of `table`.
    pub fn new(condition: Expr, table: &Schema, session: &dyn Session) -> Result<Self> {
        let named = condition.column_refs();
        let fields = table.fields().iter().filter(|field| named.iter().any(|column| column.name == *field.name()));
        let schema = Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()));
        let expression = session.create_physical_expr(condition, &DFSchema::try_from(schema.clone())?)?;
        Ok(Self { schema, expression })
    }
}

#[async_trait]
impl TableProvider for LazyTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let reads_elsewhere = |expression: &Expr| {
            Ok(matches!(
                expression,
                Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::SetComparison(_)
                    | Expr::Exists(_)
                    | Expr::OuterReferenceColumn(..)
            ))
        };
        let support = |filter: &&Expr| match filter.exists(reads_elsewhere)? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Exact),
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projected = projection.map_or_else(|| Ok(Schema::clone(&self.schema)), |it| self.schema.project(it))?;
        let condition = conjunction(filters.iter().cloned());
        let predicate = condition.map(|condition| Predicate::new(condition, &self.schema, session)).transpose()?;
        let read = projected.fields().iter().chain(predicate.iter().flat_map(|predicate| predicate.schema.fields()));
        self.scanned.lock().add(&self.name, read.map(|field| field.name().as_str()));
        let partitions = session.config().target_partitions();
        Ok(Arc::new(ScanExec::new(self.parts.clone(), projected, predicate, partitions)))
    }
}
