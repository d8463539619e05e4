//! From parsed requests to tables: arrange, link, filter and count, a few shards at a time on every core.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::arrange::{Arranged, Sliced};
use super::catalog::row_columns;
use super::chains::{Carry, Chains, ClientState};
use super::columns::{Row, Rows};
use super::filter::Filter;
use super::metrics;
use super::needs::{Needs, ROW_TABLES};
use super::rollup::{ClientCounts, DIMENSIONS, Rollups};
use super::tables::{TableWriter, Tables};
use crate::ingest::names::{Names, NamesBuilder};
use crate::ingest::shards::{SHARDS, Shards};
use crate::ingest::sink::Log;
use crate::ingest::telemetry::Increase;
use crate::link::CONTEXT;
use crate::request::{MILLISECOND, Micros, Traits, WaitSignal};

/// Small shards are taken together up to this size, and a shard is split by time above the next.
const SMALLEST_LOAD: usize = 512 << 10;
const LARGEST_LOAD: usize = 24 << 20;

/// All of time, with room to add context on either side.
pub const ALWAYS: Range<Micros> = Micros::MIN / 2..Micros::MAX / 2;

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
}

impl Plan {
    pub fn new(needs: Needs) -> Self {
        Self { needs, slices: ALWAYS, window: ALWAYS, filter: None, stated_wait: None, totals_from_events: false }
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
    /// Records that an id shows were delivered twice, and that were left out.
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
    let loads = group_shards(&log.shards);
    let next = AtomicUsize::new(0);
    let work = || {
        let mut worker = Worker::new(&log.names, plan, carry, room);
        while let Some(load) = loads.get(next.fetch_add(1, Relaxed)) {
            for_each_run(log, load, &plan.slices, |arranged, run| worker.process(arranged, run))?;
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
    let (mut tables, mut all) = (Tables::default(), Repeats::default());
    for (share, repeats) in &results {
        tables.merge(share);
        all = Repeats { duplicates: all.duplicates + repeats.duplicates, twins: all.twins + repeats.twins };
    }
    Ok((tables, all))
}

/// The shards in loads of a good size. The very large go first, so that no thread ends on one.
pub fn group_shards(shards: &Shards) -> Vec<Vec<usize>> {
    let mut sized: Vec<(usize, usize)> =
        (0..SHARDS).map(|shard| (shards.size(shard), shard)).filter(|(size, _)| *size > 0).collect();
    sized.sort_by_key(|(size, _)| *size <= LARGEST_LOAD);
    let (mut loads, mut size) = (Vec::<Vec<usize>>::new(), 0);
    for (more, shard) in sized {
        match loads.last_mut() {
            Some(load) if size < SMALLEST_LOAD => load.push(shard),
            _ => {
                loads.push(vec![shard]);
                size = 0;
            }
        }
        size += more;
    }
    loads
}

thread_local! {
    /// Reused from load to load, so that its pages stay mapped and warm.
    static ARRANGED: std::cell::RefCell<Arranged> = std::cell::RefCell::default();
}

/// Arranges a load of shards, in several runs of slices if it is large, and hands each to `process` with its context.
pub fn for_each_run(
    log: &Log,
    load: &[usize],
    slices: &Range<Micros>,
    mut process: impl FnMut(&mut Arranged, &Range<Micros>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let with_context = |run: &Range<Micros>| run.start - CONTEXT..run.end + CONTEXT;
    ARRANGED.with_borrow_mut(|arranged| {
        if let &[shard] = load
            && log.shards.size(shard) > LARGEST_LOAD
        {
            let sliced = Sliced::new(&log.shards, log.shards.take(shard))?;
            for run in sliced.runs(LARGEST_LOAD) {
                let run = run.start.max(slices.start)..run.end.min(slices.end);
                if !run.is_empty() {
                    arranged.clear();
                    sliced.pages(&run).try_for_each(|page| log.shards.read(page, &mut arranged.bytes))?;
                    arranged.add(0, &with_context(&run), &log.names)?;
                    process(arranged, &run)?;
                }
            }
            return Ok(());
        }
        arranged.clear();
        for &shard in load {
            let from = arranged.bytes.len();
            for page in log.shards.take(shard) {
                log.shards.read(&page, &mut arranged.bytes)?;
                log.shards.release(page);
            }
            arranged.add(from, &with_context(slices), &log.names)?;
        }
        process(arranged, slices)
    })
}

/// The tables that client metrics give. With `as_totals`, they also stand in for the missing log.
pub fn derive_metrics(increases: &[Increase], plan: &Plan, as_totals: bool) -> anyhow::Result<Tables> {
    let (names, carry, room) = (NamesBuilder::default().finish(), Carry::default(), AtomicUsize::new(usize::MAX));
    let mut worker = Worker::new(&names, plan, &carry, &room);
    let increases: Vec<Increase> = increases
        .iter()
        .filter(|row| plan.window.contains(&row.at) && plan.slices.contains(&row.at))
        .cloned()
        .collect();
    worker.output.push("client_metrics", metrics::table(&increases)?)?;
    if as_totals {
        metrics::roll_up(&increases, &mut worker.rollups);
    }
    Ok(worker.finish()?.0)
}

struct Worker<'a> {
    names: &'a Names,
    plan: &'a Plan,
    carry: &'a Carry,
    chains: Chains,
    rollups: Rollups,
    output: TableWriter<'a>,
    repeats: Repeats,
}

impl<'a> Worker<'a> {
    fn new(names: &'a Names, plan: &'a Plan, carry: &'a Carry, room: &'a AtomicUsize) -> Self {
        Self {
            names,
            plan,
            carry,
            chains: Chains::default(),
            rollups: Rollups::default(),
            output: TableWriter::new(room),
            repeats: Repeats::default(),
        }
    }

    fn process(&mut self, arranged: &mut Arranged, run: &Range<Micros>) -> anyhow::Result<()> {
        self.repeats.twins += arranged.twins;
        self.repeats.duplicates += arranged.duplicates.iter().filter(|start| run.contains(start)).count() as u64;
        if let Some(wait) = self.plan.stated_wait {
            let is_silent = |signal| matches!(signal, WaitSignal::NotLogged | WaitSignal::NotSent);
            for request in arranged
                .requests
                .iter_mut()
                .filter(|request| request.outcome.is_refusal() && is_silent(request.wait_signal))
            {
                (request.wait_ms, request.wait_signal) = ((wait / MILLISECOND) as u32, WaitSignal::Stated);
            }
        }
        let is_linked = self.plan.needs_links();
        if is_linked {
            self.link(arranged, run);
        }

        let (names, plan, bytes) = (self.names, self.plan, &arranged.bytes[..]);
        let shown = run.start.max(plan.window.start)..run.end.min(plan.window.end);
        let mut rows: Vec<Row<'_>> = arranged.requests.iter().map(|request| Row { request, linked: None }).collect();
        self.chains.links.iter().for_each(|linked| rows[linked.link.index as usize].linked = Some(linked));
        let passes =
            plan.filter.as_ref().map(|filter| filter.passes(&Rows { rows: &rows, names, bytes })).transpose()?;

        let wanted = ROW_TABLES.map(|table| plan.needs.table(table));
        let (mut tables, mut kept) = (ROW_TABLES.map(|_| Vec::new()), Vec::new());
        for client in &arranged.clients {
            let is_kept = |index: &usize| {
                shown.contains(&rows[*index].request.started_at)
                    && passes.as_ref().is_none_or(|passes| passes.value(*index))
            };
            kept.clear();
            kept.extend(client.clone().filter(is_kept).map(|index| rows[index]));
            let is_event = rows[client.start].request.traits.has(Traits::CLIENT_SIDE);
            let own_table = if is_event { 2 } else { 0 };
            if wanted[own_table] {
                tables[own_table].extend_from_slice(&kept);
            }
            kept.retain(|row| !row.request.traits.has(Traits::SECOND_HOP));
            if wanted[1] {
                tables[1].extend(kept.iter().filter(|row| row.linked.is_some()));
            }
            if is_linked {
                self.rollups.add_client(&kept, names, is_event == plan.totals_from_events);
            }
        }
        for (table, rows) in ROW_TABLES.into_iter().zip(tables) {
            // Short batches are built while their rows are still in the processor's cache.
            for rows in rows.chunks(8192) {
                self.output.push(table, Rows { rows, names, bytes }.batch(&row_columns(table, &plan.needs))?)?;
            }
        }
        self.write_clients(4096)
    }

    fn link(&mut self, arranged: &Arranged, run: &Range<Micros>) {
        self.chains.links.clear();
        let (is_first, is_last) = (run.start == ALWAYS.start, run.end == ALWAYS.end);
        for client in &arranged.clients {
            let key = || {
                let request = &arranged.requests[client.start];
                let name = self.names.get(self.names.callers[request.caller as usize].client);
                xxh3_64_with_seed(name.as_bytes(), request.traits.has(Traits::CLIENT_SIDE).into())
            };
            let mut state =
                if is_first { ClientState::default() } else { self.carry.0.lock().remove(&key()).unwrap_or_default() };
            self.chains.link(&arranged.requests, client.clone(), run, &mut state);
            if !is_last && state.is_live_at(run.end) {
                self.carry.0.lock().insert(key(), state);
            }
        }
    }

    fn write_clients(&mut self, fewest_rows: usize) -> anyhow::Result<()> {
        for (table, rows) in
            [("client_load", &mut self.rollups.client_windows), ("client_totals", &mut self.rollups.client_totals)]
        {
            if rows.len() >= fewest_rows {
                if self.plan.needs.table(table) {
                    self.output.push(table, ClientCounts::batch(rows, table, self.names, &self.plan.needs)?)?;
                }
                rows.clear();
            }
        }
        Ok(())
    }

    fn finish(mut self) -> anyhow::Result<(Tables, Repeats)> {
        self.write_clients(1)?;
        for (index, dimension) in
            DIMENSIONS.iter().enumerate().filter(|(_, dimension)| self.plan.needs.table(dimension.name))
        {
            self.output
                .push(&shares_of(dimension.name), self.rollups.take_share(index, self.names, &self.plan.needs)?)?;
        }
        Ok((self.output.finish()?, self.repeats))
    }
}

/// An empty batch of each table that is needed, for its schema.
pub fn empty_tables(needs: &Needs) -> anyhow::Result<Vec<(String, arrow::array::RecordBatch)>> {
    let names = NamesBuilder::default().finish();
    let mut tables = vec![("client_metrics".to_owned(), metrics::table(&[])?)];
    for table in ROW_TABLES.into_iter().filter(|table| needs.table(table)) {
        tables
            .push((table.to_owned(), Rows { rows: &[], names: &names, bytes: &[] }.batch(&row_columns(table, needs))?));
    }
    for table in ["client_load", "client_totals"].into_iter().filter(|table| needs.table(table)) {
        tables.push((table.to_owned(), ClientCounts::batch(&[], table, &names, needs)?));
    }
    for (index, dimension) in DIMENSIONS.iter().enumerate().filter(|(_, dimension)| needs.table(dimension.name)) {
        tables.push((shares_of(dimension.name), Rollups::default().take_share(index, &names, needs)?));
    }
    Ok(tables)
}
