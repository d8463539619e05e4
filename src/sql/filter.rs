//! `--where`: a condition on the columns of `requests`, applied after linking.

use std::sync::Arc;

use anyhow::Context;
use arrow::array::{AsArray, BooleanArray};
use datafusion::common::DFSchema;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::prelude::SessionContext;

use super::columns::{COMMON, Column, LINK_COLUMNS, Rows, TEXT_COLUMNS};
use super::{errors, needs};
use crate::table::interner::Interner;

#[derive(Clone)]
pub struct Filter {
    pub condition: String,
    columns: Vec<&'static Column>,
    expression: Arc<dyn PhysicalExpr>,
}

impl Filter {
    pub fn new(condition: &str) -> anyhow::Result<Self> {
        let words = needs::words(condition);
        let columns: Vec<&Column> = COMMON.iter().filter(|column| words.contains(column.name)).collect();
        let empty = Rows { rows: &[], names: &Interner::default().finish(), pages: &[] }.batch(&columns)?;
        let context = SessionContext::new();
        let schema = DFSchema::try_from(empty.schema())?;
        let expression = context
            .parse_sql_expr(condition, &schema)
            .and_then(|expression| context.create_physical_expr(expression.is_true(), &schema))
            .map_err(errors::explain)
            .context("--where")?;
        Ok(Self { condition: condition.to_owned(), columns, expression })
    }

    pub fn needs_text(&self) -> bool {
        self.columns.iter().any(|column| TEXT_COLUMNS.contains(&column.name))
    }

    pub fn needs_links(&self) -> bool {
        self.columns.iter().any(|column| LINK_COLUMNS.contains(&column.name))
    }

    pub fn passes(&self, rows: &Rows<'_>) -> anyhow::Result<BooleanArray> {
        let passed = self.expression.evaluate(&rows.batch(&self.columns)?).context("--where")?;
        Ok(passed.into_array(rows.rows.len())?.as_boolean().clone())
    }
}
