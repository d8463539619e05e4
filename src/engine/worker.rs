//! One thread's share of deriving: links arranged requests, and turns them into rows and counts.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::arrange::Arranged;
use super::catalog::row_columns;
use super::chains::{Carry, Chains, ClientState, Linked};
use super::columns::{Row, Rows};
use super::derive::{ALWAYS, Plan, Repeats, shares_of};
use super::metrics;
use super::rollup::{ClientCounts, DIMENSIONS, Rollups};
use super::tables::{TableWriter, Tables};
use crate::ingest::names::Names;
use crate::ingest::telemetry::Increase;
use crate::request::{MILLISECOND, Micros, Request, Traits, WaitSignal};

const PIECE_ROWS: usize = 1024;
const BATCH_ROWS: usize = 4096;
/// Where rows are held. Retries are kept apart from first attempts: a rule can then pass over whole batches, and half the columns are null.
const HELD: [&str; 4] = ["requests", "client_events", "attempts", "attempts"];
const REQUESTS: usize = 0;
const EVENTS: usize = 1;
const FIRST_ATTEMPTS: usize = 2;
const RETRIES: usize = 3;

/// Rows that wait until there are enough for a batch.
#[derive(Default)]
struct Held {
    is_wanted: bool,
    /// Each with the index of its link, if it has one.
    requests: Vec<(Request, Option<u32>)>,
    links: Vec<Linked>,
}

impl Held {
    #[inline]
    fn push(&mut self, row: &Row<'_>) {
        self.requests.push((*row.request, row.linked.map(|_| self.links.len() as u32)));
        self.links.extend(row.linked);
    }
}

pub struct Worker<'a> {
    names: &'a Names,
    plan: &'a Plan,
    carry: &'a Carry,
    is_linking: bool,
    chains: Chains,
    rollups: Rollups,
    held: [Held; HELD.len()],
    output: TableWriter<'a>,
    repeats: Repeats,
}

impl<'a> Worker<'a> {
    pub fn new(names: &'a Names, plan: &'a Plan, carry: &'a Carry, room: &'a AtomicUsize) -> Self {
        Self {
            names,
            plan,
            carry,
            is_linking: plan.needs_links(),
            chains: Chains::default(),
            rollups: Rollups::default(),
            held: HELD.map(|table| Held { is_wanted: plan.needs.table(table), ..Held::default() }),
            output: TableWriter::new(room),
            repeats: Repeats::default(),
        }
    }

    pub fn process(&mut self, arranged: &mut Arranged, run: &Range<Micros>) -> anyhow::Result<()> {
        while arranged.next_piece(PIECE_ROWS) {
            self.repeats.twins += arranged.twins;
            self.repeats.duplicates += arranged.duplicates.iter().filter(|start| run.contains(start)).count() as u64;
            if let Some(wait) = self.plan.stated_wait {
                state_wait(&mut arranged.requests, wait);
            }
            if self.is_linking {
                self.link(arranged, run);
            }
            self.count(arranged, run)?;
            self.write_rows(&arranged.bytes, BATCH_ROWS)?;
        }
        // A row's own strings are in the shard's bytes, which the next shard replaces.
        if self.plan.needs_text() || !self.held[EVENTS].requests.is_empty() {
            self.write_rows(&arranged.bytes, 1)?;
        }
        self.write_clients(BATCH_ROWS)
    }

    fn link(&mut self, piece: &Arranged, run: &Range<Micros>) {
        self.chains.links.clear();
        let (is_first, is_last) = (run.start == ALWAYS.start, run.end == ALWAYS.end);
        for client in &piece.clients {
            let key = || {
                let request = &piece.requests[client.start];
                let name = self.names.get(self.names.callers[request.caller as usize].client);
                xxh3_64_with_seed(name.as_bytes(), request.traits.has(Traits::CLIENT_SIDE).into())
            };
            let mut state =
                if is_first { ClientState::default() } else { self.carry.0.lock().remove(&key()).unwrap_or_default() };
            self.chains.link(&piece.requests, client.clone(), run, &mut state);
            if !is_last && state.is_live_at(run.end) {
                self.carry.0.lock().insert(key(), state);
            }
        }
    }

    /// Counts the requests that are to be shown, and holds those that become rows.
    fn count(&mut self, piece: &Arranged, run: &Range<Micros>) -> anyhow::Result<()> {
        let (names, plan) = (self.names, self.plan);
        let shown = run.start.max(plan.window.start)..run.end.min(plan.window.end);
        let mut rows: Vec<Row<'_>> = piece.requests.iter().map(|request| Row { request, linked: None }).collect();
        self.chains.links.iter().for_each(|linked| rows[linked.link.index as usize].linked = Some(linked));
        let passes = plan
            .filter
            .as_ref()
            .map(|filter| filter.passes(&Rows { rows: &rows, names, bytes: &piece.bytes }))
            .transpose()?;
        for client in &piece.clients {
            let is_event = rows[client.start].request.traits.has(Traits::CLIENT_SIDE);
            let (own, mut kept) = (if is_event { EVENTS } else { REQUESTS }, client.start);
            for index in client.clone() {
                let row = rows[index];
                if !shown.contains(&row.request.started_at)
                    || passes.as_ref().is_some_and(|passes| !passes.value(index))
                {
                    continue;
                }
                if self.held[own].is_wanted {
                    self.held[own].push(&row);
                }
                if !row.request.traits.has(Traits::SECOND_HOP) {
                    if row.linked.is_some() && self.held[RETRIES].is_wanted {
                        self.held[if row.after().is_some() { RETRIES } else { FIRST_ATTEMPTS }].push(&row);
                    }
                    rows[kept] = row;
                    kept += 1;
                }
            }
            if self.is_linking {
                self.rollups.add_client(&rows[client.start..kept], names, is_event == plan.totals_from_events);
            }
        }
        Ok(())
    }

    fn write_rows(&mut self, bytes: &[u8], fewest: usize) -> anyhow::Result<()> {
        for (table, Held { requests, links, .. }) in
            HELD.into_iter().zip(&mut self.held).filter(|(_, held)| held.requests.len() >= fewest)
        {
            let columns = row_columns(table, &self.plan.needs);
            for requests in requests.chunks(2 * BATCH_ROWS) {
                let rows: Vec<Row<'_>> = requests
                    .iter()
                    .map(|(request, link)| Row { request, linked: link.map(|link| &links[link as usize]) })
                    .collect();
                self.output.push(table, Rows { rows: &rows, names: self.names, bytes }.batch(&columns)?)?;
            }
            requests.clear();
            links.clear();
        }
        Ok(())
    }

    fn write_clients(&mut self, fewest: usize) -> anyhow::Result<()> {
        for (table, rows) in
            [("client_load", &mut self.rollups.client_windows), ("client_totals", &mut self.rollups.client_totals)]
        {
            if rows.len() >= fewest {
                if self.plan.needs.table(table) {
                    self.output.push(table, ClientCounts::batch(rows, table, self.names, &self.plan.needs)?)?;
                }
                rows.clear();
            }
        }
        Ok(())
    }

    /// With `as_totals`, the metrics also stand in for a missing log.
    pub fn add_metrics(&mut self, increases: &[Increase], as_totals: bool) -> anyhow::Result<()> {
        if as_totals {
            metrics::roll_up(increases, &mut self.rollups);
        }
        self.output.push("client_metrics", metrics::table(increases)?)
    }

    pub fn finish(mut self) -> anyhow::Result<(Tables, Repeats)> {
        self.write_rows(&[], 1)?;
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

/// Gives the configured wait to refusals that show none.
fn state_wait(requests: &mut [Request], wait: Micros) {
    let is_silent = |request: &&mut Request| {
        request.outcome.is_refusal() && matches!(request.wait_signal, WaitSignal::NotLogged | WaitSignal::NotSent)
    };
    for request in requests.iter_mut().filter(is_silent) {
        (request.wait_ms, request.wait_signal) = ((wait / MILLISECOND) as u32, WaitSignal::Stated);
    }
}
