//! The tables that are derived from single requests, and which of their columns a run keeps.

use std::sync::{Arc, LazyLock};

use super::providers::column::Column;
use super::providers::projections::Projections;
use super::providers::{counts, requests};
use crate::rollup::by_time::{DIMENSIONS, Dimension};

pub const REQUESTS: &str = "requests";
pub const ATTEMPTS: &str = "attempts";
pub const CLIENT_EVENTS: &str = "client_events";
pub const CLIENT_LOAD: &str = "client_load";
pub const CLIENT_TOTALS: &str = "client_totals";

/// The table of a dimension's partial counts, which each thread and each pass adds to.
pub fn partials_of(dimension: &Dimension) -> String {
    format!("{}_partials", dimension.name)
}

pub static TABLES: LazyLock<Vec<(String, Vec<Column>)>> = LazyLock::new(|| {
    let mut tables = vec![
        (REQUESTS.to_owned(), requests::COMMON.to_vec()),
        (ATTEMPTS.to_owned(), requests::COMMON.to_vec()),
        (CLIENT_EVENTS.to_owned(), [requests::COMMON, requests::EVENT].concat()),
        (CLIENT_LOAD.to_owned(), counts::client_load_columns()),
        (CLIENT_TOTALS.to_owned(), counts::client_totals_columns()),
    ];
    for dimension in &DIMENSIONS {
        tables.push((partials_of(dimension), counts::partial_columns(dimension)));
    }
    tables
});

pub fn columns_of(table: &str) -> &'static [Column] {
    TABLES.iter().find(|(name, _)| name == table).map_or(&[], |(_, columns)| columns)
}

impl Projections {
    pub fn everything() -> Self {
        let mut projections = Self::default();
        for (table, columns) in TABLES.iter() {
            projections.add(table, columns.iter().map(|column| column.name));
        }
        projections
    }

    /// All that the built-in rules and analyses may read. It leaves out what grows with every line of a log: the
    /// table `requests`, and the strings of single requests.
    pub fn for_analysis() -> Self {
        let mut projections = Self::default();
        for (table, columns) in TABLES.iter().filter(|(table, _)| table != REQUESTS) {
            let kept = columns.iter().filter(|column| table == CLIENT_EVENTS || !column.is_text());
            projections.add(table, kept.map(|column| column.name));
        }
        projections
    }

    /// The columns to keep of a table, if it is read at all.
    pub fn kept_columns(&self, table: &str) -> Option<Arc<[Column]>> {
        // The first column is the table's time, by which the daemon cuts it to a range whatever a query reads.
        let is_kept = |(index, column): &(usize, &Column)| *index == 0 || self.has_column(table, column.name);
        let kept = columns_of(table).iter().enumerate().filter(is_kept).map(|(_, column)| *column);
        self.has_table(table).then(|| kept.collect())
    }

    /// Whether anything but the plain facts of single requests is read.
    pub fn needs_links(&self) -> bool {
        self.iter().any(|(table, _)| {
            ![REQUESTS, CLIENT_EVENTS].contains(&table) || self.read_columns(table).any(requests::needs_links)
        })
    }

    /// Whether the strings of a gateway's requests must be kept while reading. Those of client events always are.
    pub fn needs_text(&self) -> bool {
        [REQUESTS, ATTEMPTS].iter().any(|table| self.read_columns(table).any(Column::is_text))
    }

    fn read_columns(&self, table: &str) -> impl Iterator<Item = &'static Column> {
        columns_of(table).iter().filter(move |column| self.has_column(table, column.name))
    }
}
