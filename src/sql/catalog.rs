//! Every table that SQL can read, and what its columns mean.

use serde::Serialize;

use super::columns::{COMMON, Column, EVENT};
use super::needs::{Needs, VIEWS};
use crate::rollup::by_client::CLIENT_KEYS;
use crate::rollup::by_time::DIMENSIONS;
use crate::rollup::counts::COUNTS;
use crate::rollup::metrics;

#[derive(Clone, Debug, Serialize)]
pub struct TableDescription {
    pub name: String,
    pub about: String,
    pub columns: Vec<ColumnDescription>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ColumnDescription {
    pub name: String,
    pub about: String,
}

pub const FINDING_COLUMNS: [(&str, &str); 10] = [
    ("rule", "The rule that fired."),
    ("severity", "info, warning or critical."),
    ("owner", "Who can fix it: client, server or both."),
    ("client", "The client that it is about, if any."),
    ("began", "The first evidence."),
    ("ended", "The last evidence."),
    ("basis", "observed or inferred."),
    ("summary", "What was found."),
    ("action", "What to do."),
    ("evidence", "The rule's other columns, as JSON."),
];

/// The columns of a row table that `needs` asks for.
pub fn row_columns(table: &str, needs: &Needs) -> Vec<&'static Column> {
    let own = if table == "client_events" { EVENT } else { &[] };
    COMMON.iter().chain(own).filter(|column| needs.column(table, column.name)).collect()
}

fn table<'a>(name: &str, about: &str, columns: impl IntoIterator<Item = (&'a str, &'a str)>) -> TableDescription {
    let column = |(name, about): (&str, &str)| ColumnDescription {
        name: name.trim().to_owned(),
        about: about.trim().to_owned(),
    };
    TableDescription {
        name: name.to_owned(),
        about: about.to_owned(),
        columns: columns.into_iter().map(column).collect(),
    }
}

pub fn describe() -> Vec<TableDescription> {
    let rows = |name: &str, about: &str| {
        table(name, about, row_columns(name, &Needs::everything()).iter().map(|column| (column.name, column.about)))
    };
    let key = |name: &&'static str| {
        (*name, COMMON.iter().find(|column| column.name == *name).map_or("", |column| column.about))
    };
    let counts = || COUNTS.iter().map(|(name, about, _)| (*name, *about));
    let per_client = || CLIENT_KEYS.iter().map(key).chain(counts().filter(|(name, _)| *name != "refused_clients"));
    let window = [("at", "The start of the window. Requests count where they start.")];
    let stretch = [("first_seen", "The first request's start."), ("last_seen", "The last request's start.")];

    let mut tables = vec![
        rows("requests", "A row for each request in a gateway log."),
        rows("attempts", "The requests and client events that failed or are retries."),
        rows("client_events", "A row for each attempt as a client recorded it."),
        table("client_metrics", "The growth of client counters from one sample to the next.", metrics::COLUMNS),
        table("findings", "What the rules found.", FINDING_COLUMNS),
    ];
    tables.extend(
        VIEWS.iter().map(|view| {
            table(&view.name, view.get("about"), view.all("column").filter_map(|line| line.split_once(';')))
        }),
    );
    tables.extend(DIMENSIONS.iter().map(|dimension| {
        table(dimension.name, dimension.about, window.into_iter().chain(dimension.keys.iter().map(key)).chain(counts()))
    }));
    tables.extend([
        table(
            "client_load",
            "Counts by client, in those windows of 10 s where it failed, retried or sent 50 requests.",
            window.into_iter().chain(per_client()),
        ),
        table(
            "client_totals",
            "Counts by client, in one or more rows for each. `clients` adds them up.",
            stretch.into_iter().chain(per_client()),
        ),
        table(
            "capacities",
            "Capacities from the configuration.",
            [("host", "The host; null for all together."), ("capacity", "Requests a second.")],
        ),
    ]);
    tables
}
