//! From parsed requests to tables: arrange, link, filter and count, a few shards at a time on every core.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::worker::Worker;
use crate::link::carry::Carry;
use crate::model::time::{ALWAYS, Micros};
use crate::parse::sink::Log;
use crate::rollup::by_client::ClientCounts;
use crate::rollup::by_time::{DIMENSIONS, Rollups};
use crate::rollup::metrics;
use crate::sql::catalog::row_columns;
use crate::sql::columns::Rows;
use crate::sql::filter::Filter;
use crate::sql::needs::{Needs, ROW_TABLES};
use crate::sql::tables::Tables;
use crate::table::interner::Interner;
use crate::table::loads::{for_each_run, group_shards};
use crate::telemetry::Increase;

#[derive(Clone)]
pub struct Plan {
    pub needs: Needs,
    /// The slices to link. Requests outside them are only context.
    pub slices: Range<Micros>,
    /// `--since` and `--until`, which apply after linking.
    pub window: Range<Micros>,
    pub filter: Option<Filter>,
    /// The wait to assume for a refusal that shows none.
    pub stated_wait: Option<Micros>,
    /// There is no gateway log, so client events give the totals.
    pub totals_from_events: bool,
    /// Build tables in the emptied pages. That is quicker, but tables that are kept would hold the memory around them too.
    pub reuses_pages: bool,
}

impl Plan {
    pub fn new(needs: Needs) -> Self {
        Self {
            needs,
            slices: ALWAYS,
            window: ALWAYS,
            filter: None,
            stated_wait: None,
            totals_from_events: false,
            reuses_pages: false,
        }
    }

    pub fn needs_links(&self) -> bool {
        self.needs.links() || self.filter.as_ref().is_some_and(Filter::needs_links)
    }

    pub fn needs_text(&self) -> bool {
        self.needs.text() || self.filter.as_ref().is_some_and(Filter::needs_text)
    }
}

/// What turned out to be in the input more than once.
#[derive(Clone, Copy, Default)]
pub struct Repeats {
    /// Records that were delivered twice, and that were left out.
    pub duplicates: u64,
    /// Lines with no id that equal another to the millisecond, and that were kept.
    pub twins: u64,
}

/// The name under which the threads' shares of a dimension are stored.
pub fn shares_of(dimension: &str) -> String {
    format!("{dimension}_shares")
}

/// Derives the tables, keeping them in memory as far as `room` allows.
pub fn derive(log: &Log, plan: &Plan, carry: &Carry, room: &AtomicUsize) -> anyhow::Result<(Tables, Repeats)> {
    carry.renumber(&log.table.names);
    let loads = group_shards(&log.table.shards);
    let next = AtomicUsize::new(0);
    let work = || {
        let mut worker = Worker::new(&log.table.names, plan, carry, room);
        while let Some(load) = loads.get(next.fetch_add(1, Relaxed)) {
            for_each_run(&log.table, load, &plan.slices, |arranged| worker.process(arranged))?;
        }
        worker.finish()
    };
    let results = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..rayon::current_num_threads().min(loads.len())).map(|_| scope.spawn(work)).collect();
        let own = work();
        let joined =
            helpers.into_iter().map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.chain([own]).collect::<anyhow::Result<Vec<_>>>()
    })?;
    let mut tables = Tables::default();
    let mut all = Repeats::default();
    for (share, repeats) in &results {
        tables.merge(share);
        all = Repeats { duplicates: all.duplicates + repeats.duplicates, twins: all.twins + repeats.twins };
    }
    Ok((tables, all))
}

/// The tables that client metrics give. With `as_totals`, they also stand in for the missing log.
pub fn derive_metrics(increases: &[Increase], plan: &Plan, as_totals: bool) -> anyhow::Result<Tables> {
    let names = Interner::default().finish();
    let carry = Carry::default();
    let room = AtomicUsize::new(usize::MAX);
    let mut worker = Worker::new(&names, plan, &carry, &room);
    let increases: Vec<Increase> = increases
        .iter()
        .filter(|row| plan.window.contains(&row.at) && plan.slices.contains(&row.at))
        .cloned()
        .collect();
    worker.add_metrics(&increases, as_totals)?;
    Ok(worker.finish()?.0)
}

/// An empty batch of each table that is needed, for its schema.
pub fn empty_tables(needs: &Needs) -> anyhow::Result<Vec<(String, arrow::array::RecordBatch)>> {
    let names = Interner::default().finish();
    let mut tables = vec![("client_metrics".to_owned(), metrics::table(&[])?)];
    for table in ROW_TABLES.into_iter().filter(|table| needs.table(table)) {
        tables
            .push((table.to_owned(), Rows { rows: &[], names: &names, pages: &[] }.batch(&row_columns(table, needs))?));
    }
    for table in ["client_load", "client_totals"].into_iter().filter(|table| needs.table(table)) {
        tables.push((table.to_owned(), ClientCounts::batch(&[], table, &names, needs)?));
    }
    let mut rollups = Rollups::default();
    for (index, dimension) in DIMENSIONS.iter().enumerate().filter(|(_, dimension)| needs.table(dimension.name)) {
        tables.push((shares_of(dimension.name), rollups.share(index, &names, needs)?));
    }
    Ok(tables)
}
