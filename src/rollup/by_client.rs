//! Counts by client: over all its requests, and in those windows where it was troubled or busy.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch};
use arrow::error::ArrowError;

use super::batch::Piece;
use super::counts::{COUNTS, Counts, Plain, Trouble};
use crate::model::request::Traits;
use crate::model::time::{Micros, SECOND};
use crate::sql::needs::Needs;
use crate::table::arrays::{batch, pick, timestamps};
use crate::table::interner::{Caller, Name, Names};

pub const CLIENT_KEYS: [&str; 5] = ["client", "org", "ip", "user_agent", "by_address"];
const WINDOW_SECONDS: u32 = 10;
/// A client's quiet window is worth a row in `client_load` only from this many requests.
const BUSY_WINDOW: usize = 50;

/// One client's counts over a stretch of time.
#[derive(Clone, Copy)]
pub struct ClientCounts {
    caller: u32,
    by_address: bool,
    first: Micros,
    last: Micros,
    counts: Counts,
}

#[derive(Default)]
pub struct ClientRollups {
    pub windows: Vec<ClientCounts>,
    pub totals: Vec<ClientCounts>,
}

impl ClientRollups {
    /// `clients` are the ranges of the piece's requests, in order.
    #[inline(never)]
    pub fn add(&mut self, piece: &Piece<'_>, clients: impl Iterator<Item = Range<usize>>) {
        let seconds = piece.seconds;
        let mut next = 0;
        let window = |row: usize| seconds[row] / WINDOW_SECONDS;
        for client in clients.filter(|client| !client.is_empty()) {
            let mut total = Counts::default();
            let mut done = client.start;
            loop {
                let troubled = piece.troubled.get(next).map_or(client.end, |&row| client.end.min(row));
                let last_busy = troubled.min(client.end.saturating_sub(BUSY_WINDOW - 1));
                let is_close = |&row: &usize| seconds[row + BUSY_WINDOW - 1] - seconds[row] < WINDOW_SECONDS;
                let is_busy = |row: &usize| is_close(row) && window(*row) == window(row + BUSY_WINDOW - 1);
                let inside = (done..last_busy).find(is_busy).unwrap_or(troubled);
                if inside == client.end {
                    break;
                }
                let opens = window(inside) * WINDOW_SECONDS;
                let start = inside - seconds[done..inside].iter().rev().take_while(|&&second| second >= opens).count();
                let later = seconds[inside..client.end].iter().take_while(|&&second| second - opens < WINDOW_SECONDS);
                done = inside + later.count();
                let mut counts = Counts::default();
                let first = next;
                next += piece.troubled[first..].iter().take_while(|&&row| row < done).count();
                for troubles in piece.troubles[first..next].chunks(Trouble::MOST_ADDED) {
                    counts.add_trouble(&Trouble::sum(troubles));
                }
                total.add(&counts);
                if counts.is_troubled() || done - start >= BUSY_WINDOW {
                    self.windows.push(ClientCounts::new(piece, start..done, counts));
                }
            }
            self.totals.push(ClientCounts::new(piece, client, total));
        }
    }
}

impl ClientCounts {
    #[inline(always)]
    fn new(piece: &Piece<'_>, rows: Range<usize>, mut counts: Counts) -> Self {
        let first = &piece.requests[rows.start];
        let last = &piece.requests[rows.end - 1];
        counts.add(&Plain { requests: rows.len() as i64, busy: piece.busy[rows.end] - piece.busy[rows.start] }.into());
        let by_address = last.traits.has(Traits::BY_ADDRESS);
        Self { caller: last.caller, by_address, first: first.started_at, last: last.started_at, counts }
    }

    /// `client_load`, whose rows are windows, or `client_totals`, whose rows are stretches.
    pub fn batch(rows: &[Self], table: &str, names: &Names, needs: &Needs) -> Result<RecordBatch, ArrowError> {
        let time = |time: fn(&Self) -> Micros| timestamps(rows.iter().map(time).collect::<Vec<_>>());
        let name = |name: fn(&Caller) -> Name| {
            pick(&names.strings, rows.iter().map(|row| name(&names.callers[row.caller as usize])))
        };
        let times: &[&str] = if table == "client_load" { &["at"] } else { &["first_seen", "last_seen"] };
        let counts = COUNTS.iter().map(|(name, ..)| name).filter(|name| **name != "refused_clients");
        let build = |column: &str| -> ArrayRef {
            match column {
                "at" => time(|row| row.first - row.first % (Micros::from(WINDOW_SECONDS) * SECOND)),
                "first_seen" => time(|row| row.first),
                "last_seen" => time(|row| row.last),
                "client" => name(|caller| caller.client),
                "org" => name(|caller| caller.org),
                "ip" => name(|caller| caller.ip),
                "user_agent" => name(|caller| caller.user_agent),
                "by_address" => Arc::new(BooleanArray::from(rows.iter().map(|row| row.by_address).collect::<Vec<_>>())),
                _ => {
                    let count = COUNTS.iter().position(|(name, ..)| *name == column).unwrap_or_default();
                    let values = rows.iter().map(|row| row.counts.values[count]);
                    match COUNTS[count].2 {
                        1 => Arc::new(Int64Array::from_iter_values(values)),
                        unit => {
                            Arc::new(Float64Array::from_iter_values(values.map(|value| value as f64 / unit as f64)))
                        }
                    }
                }
            }
        };
        let wanted = times.iter().chain(&CLIENT_KEYS).chain(counts).filter(|column| needs.column(table, column));
        batch(wanted.map(|&column| (column, build(column))).collect(), rows.len())
    }
}
