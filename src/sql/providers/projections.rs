//! Which columns of which derived tables are read, so that no others need be kept.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// By table, the names of its columns. A query that only counts rows names the table and no column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Projections(BTreeMap<String, BTreeSet<String>>);

impl Projections {
    pub fn add<'a>(&mut self, table: &str, columns: impl IntoIterator<Item = &'a str>) {
        self.0.entry(table.to_owned()).or_default().extend(columns.into_iter().map(str::to_owned));
    }

    pub fn merge(&mut self, other: &Self) {
        for (table, columns) in other.iter() {
            self.add(table, columns.iter().map(String::as_str));
        }
    }

    /// Leaves a table out, and says whether it was read.
    pub fn remove(&mut self, table: &str) -> bool {
        self.0.remove(table).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &BTreeSet<String>)> {
        self.0.iter().map(|(table, columns)| (table.as_str(), columns))
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.0.contains_key(table)
    }

    pub fn has_column(&self, table: &str, column: &str) -> bool {
        self.0.get(table).is_some_and(|columns| columns.contains(column))
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(table, columns)| self.0.get(table).is_some_and(|ours| ours.is_superset(columns)))
    }
}
