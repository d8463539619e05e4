//! Turns DataFusion's errors into ones that say what to type instead.

use anyhow::anyhow;
use datafusion::common::{DataFusionError, SchemaError};

use super::catalog;
use crate::suggest;

pub const TOO_LITTLE_MEMORY: &str =
    "the query needs more memory than it may use; narrow it, or raise --memory-limit (daemon.query_memory on a daemon)";

pub fn explain(error: DataFusionError) -> anyhow::Error {
    tracing::debug!(%error);
    let tables = catalog::describe();
    let message = error.find_root().strip_backtrace();
    match error.find_root() {
        DataFusionError::SchemaError(cause, _) => match &**cause {
            SchemaError::FieldNotFound { field, valid_fields } => {
                // A subquery may have left the column out, so the tables' descriptions supply further names.
                let is_in_scope = |table: &str| {
                    valid_fields.iter().any(|known| known.relation.as_ref().is_some_and(|it| it.table() == table))
                };
                let has_scope = tables.iter().any(|table| is_in_scope(&table.name));
                let described = tables
                    .iter()
                    .filter(|table| !has_scope || is_in_scope(&table.name))
                    .flat_map(|table| &table.columns);
                let known = described
                    .map(|column| column.name.as_str())
                    .chain(valid_fields.iter().map(|known| known.name.as_str()));
                let hint = suggest::hint(&field.name, known.filter(|known| *known != field.name));
                let hint = if hint.is_empty() {
                    " Text goes in single quotes; `retryscope query --tables` lists the columns."
                } else {
                    &hint
                };
                anyhow!("there is no column `{}` here.{hint}", field.name)
            }
            _ => anyhow!(message),
        },
        DataFusionError::Plan(text) if text.starts_with("table '") && text.ends_with("' not found") => {
            let name = text.trim_end_matches("' not found").rsplit(['.', '\'']).next().unwrap_or_default();
            let names: Vec<&str> = tables.iter().map(|table| table.name.as_str()).collect();
            anyhow!(
                "there is no table `{name}`.{} The tables are {}.",
                suggest::hint(name, names.iter().copied()),
                names.join(", ")
            )
        }
        DataFusionError::ResourcesExhausted(_) => anyhow!(TOO_LITTLE_MEMORY),
        DataFusionError::SQL(cause, _) => anyhow!("{cause}"),
        _ => anyhow!(message),
    }
}
