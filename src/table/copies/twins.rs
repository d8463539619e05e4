//! Finds the requests that are identical to another, and lists them in the order of their lines.

use std::io;

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::request::{Outcome, Request, Traits};
use crate::model::time::SECOND;
use crate::table::interner::ByHash;
use crate::table::shards::SHARDS;
use crate::table::{RequestTable, packing};

/// A request that another equals.
#[derive(Clone, Copy)]
pub struct Twin {
    /// Of two deliveries with the same run, the one with the lower rank keeps it.
    pub rank: u32,
    pub line: u32,
    /// Its delivery in the log that is being checked. Stored requests have none, as they are never left out.
    pub delivery: Option<u32>,
    /// A hash of all that the line says.
    pub record: u64,
    /// A hash of who asked for what, and of when if the stamp has a fraction of a second.
    pub request: u32,
    /// The second in which it started.
    pub second: u32,
    pub is_success: bool,
    pub is_precise: bool,
    /// No request of its delivery comes before it, or none after it.
    pub is_at_edge: bool,
}

/// A log, with the rank of each of its deliveries.
struct RankedTable<'a> {
    table: &'a RequestTable,
    ranks: Vec<u32>,
}

/// By rank, the first and the last line that is a request.
type Extents = hashbrown::HashMap<u32, (u32, u32)>;

pub fn find(table: &RequestTable, stored: Option<&RequestTable>) -> io::Result<Vec<Twin>> {
    let mut tables = Vec::new();
    let mut first_rank = 0;
    for table in stored.into_iter().chain([table]) {
        tables.push(RankedTable::new(table, first_rank));
        first_rank += table.names.deliveries.len() as u32;
    }
    let by_shard: Vec<_> =
        (0..SHARDS).into_par_iter().with_min_len(SHARDS / 16).map(|shard| in_shard(&tables, shard)).collect();
    let mut twins = Vec::new();
    let mut extents = Extents::new();
    for found in by_shard {
        let (of_shard, shard_extents) = found?;
        twins.extend(of_shard);
        for (rank, (first, last)) in shard_extents {
            widen(&mut extents, rank, first, last);
        }
    }
    for twin in &mut twins {
        let (first, last) = extents[&twin.rank];
        twin.is_at_edge = twin.line == first || twin.line == last;
    }
    twins.par_sort_unstable_by_key(|twin| (twin.rank, twin.line));
    Ok(twins)
}

fn widen(extents: &mut Extents, rank: u32, first: u32, last: u32) {
    let extent = extents.entry(rank).or_insert((first, last));
    *extent = (extent.0.min(first), extent.1.max(last));
}

/// Where one likeness has been seen.
#[derive(Clone, Copy)]
struct Seen {
    first_rank: u32,
    may_be_copied: bool,
}

/// Identical requests have one client, and so lie in one shard.
fn in_shard(tables: &[RankedTable<'_>], shard: usize) -> io::Result<(Vec<Twin>, Extents)> {
    let bytes: usize = tables.iter().map(|ranked| ranked.table.shards.size(shard)).sum();
    let mut seen = ByHash::<Seen>::default();
    seen.reserve((bytes / 48).min(1 << 16));
    let mut extents = Extents::new();
    let mut has_twins = false;
    for RankedTable { table, ranks } in tables {
        table.shards.visit(shard, |page| {
            for (core, _) in packing::records(page) {
                let rank = ranks[core.delivery() as usize];
                widen(&mut extents, rank, core.line, core.line);
                let first_sight = Seen { first_rank: rank, may_be_copied: false };
                seen.entry(core.likeness())
                    .and_modify(|seen| {
                        seen.may_be_copied |= table.goes_back || seen.first_rank != rank;
                        has_twins |= seen.may_be_copied;
                    })
                    .or_insert(first_sight);
            }
        })?;
    }
    let mut twins = Vec::new();
    let mut request = Request::BLANK;
    for ranked in tables.iter().filter(|_| has_twins) {
        ranked.table.shards.visit(shard, |page| {
            for (_, bounds) in packing::records(page).filter(|(core, _)| seen[&core.likeness()].may_be_copied) {
                packing::unpack(std::slice::from_ref(page), packing::place(0, bounds.start), &mut request);
                twins.push(ranked.twin(&request));
            }
        })?;
    }
    Ok((twins, extents))
}

impl<'a> RankedTable<'a> {
    /// What is stored comes first. The rest go by name, so that the order in which threads open files changes nothing.
    fn new(table: &'a RequestTable, first_rank: u32) -> Self {
        let deliveries = &table.names.deliveries;
        let mut order: Vec<usize> = (0..deliveries.len()).collect();
        order.sort_by_key(|&index| (!deliveries[index].is_stored, deliveries[index].source));
        let mut ranks = vec![0; order.len()];
        for (rank, index) in (first_rank..).zip(order) {
            ranks[index] = rank;
        }
        Self { table, ranks }
    }

    fn twin(&self, request: &Request) -> Twin {
        let names = &self.table.names;
        let caller = names.callers[request.caller as usize];
        let is_precise = !request.traits.has(Traits::WHOLE_SECONDS);
        let asked = names.hash(&[caller.client, caller.ip]) ^ request.fingerprint;
        let facts = [
            asked,
            request.started_at as u64,
            request.ended_at as u64,
            request.status.into(),
            request.request_id,
            request.operation_id,
            request.stated_attempt.into(),
            request.traits.has(Traits::CLIENT_SIDE).into(),
        ];
        let record = xxh3_64(bytemuck::cast_slice(&facts));
        let delivery = request.source;
        Twin {
            rank: self.ranks[delivery as usize],
            line: request.line,
            delivery: Some(delivery).filter(|&index| !names.deliveries[index as usize].is_stored),
            record,
            request: if is_precise { record } else { asked } as u32,
            second: (request.started_at / SECOND) as u32,
            is_success: request.outcome == Outcome::Success,
            is_precise,
            is_at_edge: false,
        }
    }
}
