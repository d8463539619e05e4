//! One thread's share of deriving: links arranged requests, and turns them into rows and counts.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use bytes::BytesMut;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::derive::{Plan, Repeats, shares_of};
use crate::link::carry::Carry;
use crate::link::driver::{ClientState, Driver, Linked, Row};
use crate::model::request::{Request, Traits, WaitSignal};
use crate::model::time::{ALWAYS, MILLISECOND, Micros};
use crate::rollup::batch::Scratch;
use crate::rollup::by_client::{ClientCounts, ClientRollups};
use crate::rollup::by_time::{DIMENSIONS, Rollups};
use crate::rollup::metrics;
use crate::sql::catalog::row_columns;
use crate::sql::columns::Rows;
use crate::sql::tables::{TableWriter, Tables};
use crate::table::interner::Names;
use crate::table::packing::PAGE_BYTES;
use crate::table::sort::SortedRequests;
use crate::telemetry::Increase;

const PIECE_ROWS: usize = 1024;
/// So that a column of strings fills a spare page.
const BATCH_ROWS: usize = PAGE_BYTES / size_of::<u128>();
/// Where rows are held. Retries are kept apart from first attempts: a rule can then pass over whole batches, and half the columns are null.
const HELD: [&str; 4] = ["requests", "client_events", "attempts", "attempts"];
const REQUESTS: usize = 0;
const EVENTS: usize = 1;
/// Retries come next.
const FIRST_ATTEMPTS: usize = 2;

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
    chains: Driver,
    scratch: Scratch,
    rollups: Rollups,
    client_rollups: ClientRollups,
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
            chains: Driver::default(),
            scratch: Scratch::default(),
            rollups: Rollups::default(),
            client_rollups: ClientRollups::default(),
            held: HELD.map(|table| Held { is_wanted: plan.needs.table(table), ..Held::default() }),
            output: TableWriter::new(room),
            repeats: Repeats::default(),
        }
    }

    pub fn process(&mut self, arranged: &mut SortedRequests) -> anyhow::Result<()> {
        self.repeats.duplicates += arranged.copies;
        while arranged.next_piece(PIECE_ROWS) {
            let run = &arranged.run.clone();
            self.repeats.twins += arranged.twins;
            self.repeats.duplicates += arranged.duplicates;
            if let Some(wait) = self.plan.stated_wait {
                state_wait(&mut arranged.requests, wait);
            }
            if self.is_linking {
                self.link(arranged, run);
            }
            self.select(arranged, run)?;
            self.hold(arranged)?;
            if self.is_linking {
                self.count(arranged);
                self.write_clients(BATCH_ROWS)?;
            }
        }
        // A row's own strings are in the shard's pages.
        if self.plan.needs_text() || !self.held[EVENTS].requests.is_empty() {
            (0..HELD.len()).try_for_each(|table| self.write_rows(table, &arranged.pages))?;
        }
        arranged.pages.drain(..).filter(|_| self.plan.reuses_pages).for_each(|page| self.output.spare.add(page));
        Ok(())
    }

    fn link(&mut self, piece: &SortedRequests, run: &Range<Micros>) {
        self.chains.begin(&piece.requests);
        let is_first = run.start == ALWAYS.start;
        let is_last = run.end == ALWAYS.end;
        for client in &piece.clients {
            let key = || {
                let request = &piece.requests[client.start];
                let name = self.names.get(self.names.callers[request.caller as usize].client);
                xxh3_64_with_seed(name.as_bytes(), request.traits.has(Traits::CLIENT_SIDE).into())
            };
            let mut state = if is_first { ClientState::default() } else { self.carry.take(key()) };
            self.chains.link(&piece.requests, client.clone(), run, &mut state);
            if !is_last && state.is_live_at(run.end) {
                self.carry.put(key(), state);
            }
        }
    }

    /// Leaves only the requests that are to be shown.
    fn select(&mut self, piece: &mut SortedRequests, run: &Range<Micros>) -> anyhow::Result<()> {
        let shown = run.start.max(self.plan.window.start)..run.end.min(self.plan.window.end);
        let is_shown = |request: &Request| shown.contains(&request.started_at);
        if let [client] = &mut piece.clients[..] {
            // A large client's context is cut off where it lies.
            let before = |time: Micros| piece.requests.partition_point(|request| request.started_at < time);
            *client = before(shown.start)..before(shown.end.max(shown.start));
            self.chains.links.retain(|linked| client.contains(&(linked.link.index as usize)));
            piece.clients.retain(|client| !client.is_empty());
        } else if !piece
            .clients
            .iter()
            .flat_map(|client| [client.start, client.end - 1])
            .all(|index| is_shown(&piece.requests[index]))
        {
            retain(piece, &mut self.chains.links, |_, request| is_shown(request));
        }
        if let Some(filter) = self.plan.filter.as_ref().filter(|_| !piece.clients.is_empty()) {
            let first = piece.clients[0].start;
            let rows = rows(piece, &self.chains.links).collect::<Vec<_>>();
            let passes = filter.passes(&Rows { rows: &rows, names: self.names, pages: &piece.pages })?;
            retain(piece, &mut self.chains.links, |index, _| passes.value(index - first));
        }
        Ok(())
    }

    /// Keeps the requests that become rows, and then drops second hops, which count nowhere else.
    #[inline(never)]
    fn hold(&mut self, piece: &mut SortedRequests) -> anyhow::Result<()> {
        let mut links = std::mem::take(&mut self.chains.links);
        let has_events = || piece.clients.iter().any(|client| is_event(&piece.requests[client.start]));
        if self.held[REQUESTS].is_wanted || (self.held[EVENTS].is_wanted && has_events()) {
            for row in rows(piece, &links) {
                self.hold_row(if is_event(row.request) { EVENTS } else { REQUESTS }, &row, &piece.pages)?;
            }
        }
        let is_second_hop = |request: &Request| request.traits.has(Traits::SECOND_HOP);
        if piece.has_ids && piece.requests.iter().any(is_second_hop) {
            retain(piece, &mut links, |_, request| !is_second_hop(request));
        }
        for linked in &links {
            let row = Row { request: &piece.requests[linked.link.index as usize], linked: Some(linked) };
            self.hold_row(FIRST_ATTEMPTS + usize::from(row.after().is_some()), &row, &piece.pages)?;
        }
        self.chains.links = links;
        Ok(())
    }

    #[inline(always)]
    fn hold_row(&mut self, table: usize, row: &Row<'_>, pages: &[BytesMut]) -> anyhow::Result<()> {
        let held = &mut self.held[table];
        if held.is_wanted {
            held.push(row);
        }
        if held.requests.len() == BATCH_ROWS { self.write_rows(table, pages) } else { Ok(()) }
    }

    #[inline(never)]
    fn count(&mut self, arranged: &SortedRequests) {
        let is_of_events = |client: &Range<usize>| is_event(&arranged.requests[client.start]);
        let mut links = &self.chains.links[..];
        for clients in arranged.clients.chunk_by(|one, other| is_of_events(one) == is_of_events(other)) {
            let (start, end, own);
            start = clients[0].start;
            end = clients[clients.len() - 1].end;
            (own, links) = links.split_at(links.partition_point(|linked| (linked.link.index as usize) < end));
            let piece = self.scratch.piece(&arranged.requests, start..end, own, self.names);
            let in_totals = is_of_events(&clients[0]) == self.plan.totals_from_events;
            self.rollups.add(&piece, self.names, in_totals);
            if in_totals {
                self.client_rollups.add(&piece, clients.iter().map(|client| client.start - start..client.end - start));
            }
        }
    }

    #[inline(never)]
    fn write_rows(&mut self, table: usize, pages: &[BytesMut]) -> anyhow::Result<()> {
        let Held { requests, links, .. } = &mut self.held[table];
        if !requests.is_empty() {
            let rows: Vec<Row<'_>> = requests
                .iter()
                .map(|(request, link)| Row { request, linked: link.map(|link| &links[link as usize]) })
                .collect();
            let columns = row_columns(HELD[table], &self.plan.needs);
            self.output.push(HELD[table], Rows { rows: &rows, names: self.names, pages }.batch(&columns)?)?;
            requests.clear();
            links.clear();
        }
        Ok(())
    }

    fn write_clients(&mut self, fewest: usize) -> anyhow::Result<()> {
        let ClientRollups { windows, totals } = &mut self.client_rollups;
        for (table, rows) in [("client_load", windows), ("client_totals", totals)] {
            let ready = rows.len() - rows.len() % fewest;
            for rows in rows[..ready].chunks(BATCH_ROWS).filter(|_| self.plan.needs.table(table)) {
                self.output.push(table, ClientCounts::batch(rows, table, self.names, &self.plan.needs)?)?;
            }
            rows.drain(..ready);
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
        (0..HELD.len()).try_for_each(|table| self.write_rows(table, &[]))?;
        self.write_clients(1)?;
        for (index, dimension) in
            DIMENSIONS.iter().enumerate().filter(|(_, dimension)| self.plan.needs.table(dimension.name))
        {
            self.output.push(&shares_of(dimension.name), self.rollups.share(index, self.names, &self.plan.needs)?)?;
        }
        Ok((self.output.finish()?, self.repeats))
    }
}

fn is_event(request: &Request) -> bool {
    request.traits.has(Traits::CLIENT_SIDE)
}

fn rows<'a>(piece: &'a SortedRequests, links: &'a [Linked]) -> impl Iterator<Item = Row<'a>> {
    let mut links = links.iter().peekable();
    let mut link = move |index: usize| links.next_if(|linked| linked.link.index as usize == index);
    piece
        .clients
        .iter()
        .cloned()
        .flatten()
        .map(move |index| Row { request: &piece.requests[index], linked: link(index) })
}

/// Drops the requests that fail `test`, with their links, and any client that has none left.
fn retain(piece: &mut SortedRequests, links: &mut Vec<Linked>, test: impl Fn(usize, &Request) -> bool) {
    let mut kept = 0;
    let mut next_link = 0;
    let mut kept_links = 0;
    piece.clients.retain_mut(|client| {
        let start = kept;
        for index in client.clone() {
            let is_linked = links.get(next_link).is_some_and(|linked| linked.link.index as usize == index);
            if test(index, &piece.requests[index]) {
                if is_linked {
                    links[kept_links] = links[next_link];
                    links[kept_links].link.index = kept as u32;
                    kept_links += 1;
                }
                piece.requests[kept] = piece.requests[index];
                kept += 1;
            }
            next_link += usize::from(is_linked);
        }
        *client = start..kept;
        start < kept
    });
    piece.requests.truncate(kept);
    links.truncate(kept_links);
}

/// Gives the configured wait to refusals that show none.
fn state_wait(requests: &mut [Request], wait: Micros) {
    let is_silent = |request: &&mut Request| {
        request.outcome.is_refusal() && matches!(request.wait_signal, WaitSignal::NotLogged | WaitSignal::NotSent)
    };
    for request in requests.iter_mut().filter(is_silent) {
        request.wait_ms = (wait / MILLISECOND) as u32;
        request.wait_signal = WaitSignal::Stated;
    }
}
