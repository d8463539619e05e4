//! Additive counts by time, host, route, User-Agent and client. Rules read these and never scan `requests`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use arrow::error::ArrowError;
use hashbrown::HashMap;

use super::columns::{Row, batch, pick, timestamps};
use super::needs::Needs;
use crate::ingest::names::{Caller, Name, Names};
use crate::request::{Micros, Outcome, Request, SECOND, Traits};

/// Weights are summed as whole numbers, so that the order of adding cannot change a result.
pub const WEIGHT_UNIT: i64 = 1000;
/// A client's quiet window is worth a row in `client_load` only from this many requests.
const BUSY_WINDOW: i64 = 50;

#[derive(Clone, Copy)]
pub enum Count {
    Requests,
    Retries,
    RetriesLow,
    RetriesHigh,
    Succeeded,
    Throttled,
    Overloaded,
    ServerErrors,
    Aborted,
    PermanentErrors,
    Status429,
    Status503,
    DelayedRetries,
    UpstreamRetries,
    RefusedClients,
    BusySeconds,
}

/// Each count's name, meaning and unit, in the order of [`Count`].
pub const COUNTS: [(&str, &str, i64); 16] = [
    ("requests", "All requests, retries included.", 1),
    ("retries", "The best estimate of how many are retries.", WEIGHT_UNIT),
    ("retries_low", "The low end of that estimate.", WEIGHT_UNIT),
    ("retries_high", "Its high end.", WEIGHT_UNIT),
    ("succeeded", "Requests that succeeded: the goodput.", 1),
    ("throttled", "Refused by a rate limit, whatever the status.", 1),
    ("overloaded", "Refused for overload, whatever the status.", 1),
    ("server_errors", "Other 5xx, and 408.", 1),
    ("aborted", "The client left first.", 1),
    ("permanent_errors", "400, 401, 403, 404 and 422.", 1),
    ("status_429", "Responses with status 429.", 1),
    ("status_503", "Responses with status 503.", 1),
    ("delayed_retries", "Confident retries that waited a second or more.", 1),
    ("upstream_retries", "The gateway's own further tries.", 1),
    ("refused_clients", "Distinct clients that were refused.", 1),
    (
        "busy_seconds",
        "The sum of the requests' durations. Over the window's length, it is the mean concurrency.",
        SECOND,
    ),
];

#[derive(Clone, Copy, Default)]
pub struct Counts {
    values: [i64; COUNTS.len()],
    /// Clients come one after another, so this is enough to count each once.
    last_refused: Name,
}

impl std::ops::Index<Count> for Counts {
    type Output = i64;

    fn index(&self, count: Count) -> &i64 {
        &self.values[count as usize]
    }
}

impl std::ops::IndexMut<Count> for Counts {
    fn index_mut(&mut self, count: Count) -> &mut i64 {
        &mut self.values[count as usize]
    }
}

impl Counts {
    fn of(row: &Row<'_>, client: Name) -> Self {
        let (mut counts, request) = (Self::default(), row.request);
        counts[Count::Requests] = 1;
        counts[Count::BusySeconds] = request.ended_at - request.started_at;
        counts[Count::Status429] = i64::from(request.status == 429);
        counts[Count::Status503] = i64::from(request.status == 503);
        counts[Count::UpstreamRetries] = request.upstream_retries.into();
        counts[Count::DelayedRetries] =
            i64::from(row.after().is_some_and(|after| after.confident && after.gap >= SECOND));
        let by_outcome = match request.outcome {
            Outcome::Success => Some(Count::Succeeded),
            Outcome::Throttled => Some(Count::Throttled),
            Outcome::Overloaded => Some(Count::Overloaded),
            Outcome::ServerError => Some(Count::ServerErrors),
            Outcome::Aborted => Some(Count::Aborted),
            Outcome::Permanent => Some(Count::PermanentErrors),
            Outcome::OtherError => None,
        };
        by_outcome.into_iter().for_each(|count| counts[count] = 1);
        if let Some(weight) = row.linked.map(|linked| linked.link.weight) {
            [counts[Count::Retries], counts[Count::RetriesLow], counts[Count::RetriesHigh]] =
                [weight.best, weight.low, weight.high].map(|part| (part * WEIGHT_UNIT as f32 + 0.5) as i64);
        }
        counts.last_refused = if request.outcome.is_refusal() { client } else { 0 };
        counts
    }

    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        self.values.iter_mut().zip(other.values).for_each(|(sum, value)| *sum += value);
        if other.last_refused != 0 && other.last_refused != self.last_refused {
            self.last_refused = other.last_refused;
            self[Count::RefusedClients] += 1;
        }
    }

    fn add_plain(&mut self, plain: Plain) {
        self[Count::Requests] += plain.requests;
        self[Count::Succeeded] += plain.requests;
        self[Count::BusySeconds] += plain.busy;
    }

    fn is_troubled(&self) -> bool {
        self[Count::Throttled]
            + self[Count::Overloaded]
            + self[Count::ServerErrors]
            + self[Count::Aborted]
            + self[Count::Retries]
            > 0
    }
}

/// First attempts that succeeded. They are most of a log, and need only two numbers.
#[derive(Clone, Copy, Default)]
struct Plain {
    requests: i64,
    busy: Micros,
}

/// A table of counts by window and one other key.
pub struct Dimension {
    pub name: &'static str,
    pub about: &'static str,
    pub seconds: i64,
    pub keys: &'static [&'static str],
}

pub const DIMENSIONS: [Dimension; 4] = [
    Dimension { name: "timeline", about: "A row for each second that had a request.", seconds: 1, keys: &[] },
    Dimension { name: "host_load", about: "Counts by host, in windows of 5 s.", seconds: 5, keys: &["host"] },
    Dimension {
        name: "route_load",
        about: "Counts by route, in windows of 30 s.",
        seconds: 30,
        keys: &["host", "method", "route"],
    },
    Dimension {
        name: "agent_load",
        about: "Counts by User-Agent or deployment, in windows of 60 s.",
        seconds: 60,
        keys: &["side", "user_agent"],
    },
];
const AGENT_LOAD: usize = 3;
/// In the key of `agent_load`, marks a client's own telemetry.
const CLIENT_SIDE: u32 = 1 << 31;
pub const CLIENT_WINDOW: Micros = 10 * SECOND;
pub const CLIENT_KEYS: [&str; 5] = ["client", "org", "ip", "user_agent", "by_address"];

/// Slots in front of a table's map, which consecutive windows fill without colliding.
const FRONT_SLOTS: usize = 1 << 13;

#[derive(Default)]
struct Cells {
    front: Vec<(u64, Plain)>,
    plain: HashMap<u64, Plain>,
    other: HashMap<u64, Counts>,
}

impl Plain {
    #[inline(always)]
    fn add(&mut self, other: Self) {
        *self = Self { requests: self.requests + other.requests, busy: self.busy + other.busy };
    }
}

impl Cells {
    #[inline(always)]
    fn add_plain(&mut self, cell: u64, plain: Plain) {
        let slot =
            ((cell >> 32) + (cell as u32).wrapping_mul(0x9E37_79B9).rotate_left(13) as u64) as usize % FRONT_SLOTS;
        match self.front.get_mut(slot) {
            Some((held, sum)) if *held == cell => sum.add(plain),
            _ => self.replace_front(slot, (cell, plain)),
        }
    }

    fn replace_front(&mut self, slot: usize, entry: (u64, Plain)) {
        self.front.resize(FRONT_SLOTS, Default::default());
        let (cell, plain) = std::mem::replace(&mut self.front[slot], entry);
        if plain.requests > 0 {
            self.plain.entry(cell).or_default().add(plain);
        }
    }
}

/// One client's counts over a stretch of time.
#[derive(Clone, Copy, Default)]
pub struct ClientCounts {
    caller: Caller,
    by_address: bool,
    first: Micros,
    last: Micros,
    counts: Counts,
}

#[derive(Default)]
pub struct Rollups {
    cells: [Cells; DIMENSIONS.len()],
    pub client_windows: Vec<ClientCounts>,
    pub client_totals: Vec<ClientCounts>,
}

#[inline(always)]
fn cell(dimension: usize, second: u64, key: u32) -> u64 {
    (second / DIMENSIONS[dimension].seconds as u64) << 32 | u64::from(key)
}

impl Rollups {
    /// Counts one client's rows, which are in time order. Without `in_totals`, they count only towards `agent_load`.
    pub fn add_client(&mut self, rows: &[Row<'_>], names: &Names, in_totals: bool) {
        let Some(first) = rows.first() else { return };
        let side = if first.request.traits.has(Traits::CLIENT_SIDE) { CLIENT_SIDE } else { 0 };
        let client = names.callers[first.request.caller as usize].client;
        let mut total = Counts::default();
        for window in rows
            .chunk_by(|one, other| one.request.started_at / CLIENT_WINDOW == other.request.started_at / CLIENT_WINDOW)
        {
            let (mut plain, mut counts) = (Plain::default(), None::<Counts>);
            for row in window {
                let request = row.request;
                let second = (request.started_at / SECOND) as u64;
                let keys = [
                    0,
                    names.endpoints[request.endpoint as usize].host,
                    request.endpoint,
                    names.callers[request.caller as usize].user_agent | side,
                ];
                let cells: [u64; DIMENSIONS.len()] = std::array::from_fn(|index| cell(index, second, keys[index]));
                let counted =
                    self.cells.iter_mut().zip(cells).enumerate().filter(|(index, _)| in_totals || *index == AGENT_LOAD);
                if row.linked.is_none() && request.outcome == Outcome::Success && request.upstream_retries == 0 {
                    let own = Plain { requests: 1, busy: request.ended_at - request.started_at };
                    plain.add(own);
                    counted.for_each(|(_, (table, cell))| table.add_plain(cell, own));
                } else {
                    let own = Counts::of(row, client);
                    counts.get_or_insert_default().add(&own);
                    counted.for_each(|(_, (table, cell))| table.other.entry(cell).or_default().add(&own));
                }
            }
            total.add_plain(plain);
            if in_totals && (counts.is_some() || plain.requests >= BUSY_WINDOW) {
                let counts = counts.get_or_insert_default();
                total.add(counts);
                counts.add_plain(plain);
                if counts.is_troubled() || counts[Count::Requests] >= BUSY_WINDOW {
                    self.client_windows.push(ClientCounts::new(window, names, *counts));
                }
            }
        }
        if in_totals {
            self.client_totals.push(ClientCounts::new(rows, names, total));
        }
    }

    /// Adds counts that no request stands behind, to the tables by time and by host.
    pub fn add_unattributed(&mut self, second: u64, counts: &Counts) {
        (0..2).for_each(|index| self.cells[index].other.entry(cell(index, second, 0)).or_default().add(counts));
    }

    /// This thread's share of a dimension's table. The shares add up to the table.
    pub fn take_share(&mut self, index: usize, names: &Names, needs: &Needs) -> Result<RecordBatch, ArrowError> {
        (0..self.cells[index].front.len()).for_each(|slot| self.cells[index].replace_front(slot, Default::default()));
        let (dimension, Cells { mut plain, mut other, .. }) =
            (&DIMENSIONS[index], std::mem::take(&mut self.cells[index]));
        other.iter_mut().for_each(|(key, counts)| counts.add_plain(plain.remove(key).unwrap_or_default()));
        let cells = || other.keys().chain(plain.keys()).copied();
        let starts: Vec<Micros> = cells().map(|cell| (cell >> 32) as i64 * dimension.seconds * SECOND).collect();
        let mut columns = vec![("at", timestamps(starts))];
        for &key in dimension.keys {
            let endpoint = |cell: u64| names.endpoints[cell as u32 as usize];
            let array = match (dimension.name, key) {
                (_, "side") => {
                    let sides = arrow::array::StringViewArray::from(vec!["gateway", "client"]);
                    pick(&sides, cells().map(|cell| cell as u32 / CLIENT_SIDE))
                }
                ("route_load", "host") => pick(&names.strings, cells().map(|cell| endpoint(cell).host)),
                (_, "method") => pick(&names.strings, cells().map(|cell| endpoint(cell).method)),
                (_, "route") => pick(&names.strings, cells().map(|cell| endpoint(cell).route)),
                _ => pick(&names.strings, cells().map(|cell| cell as u32 & !CLIENT_SIDE)),
            };
            columns.push((key, array));
        }
        for (count, (name, ..)) in
            COUNTS.iter().enumerate().filter(|(_, (name, ..))| needs.column(dimension.name, name))
        {
            let of_plain = |plain: &Plain| {
                let mut counts = Counts::default();
                counts.add_plain(*plain);
                counts.values[count]
            };
            let values = other.values().map(|counts| counts.values[count]).chain(plain.values().map(of_plain));
            columns.push((name, Arc::new(Int64Array::from_iter_values(values))));
        }
        batch(columns, other.len() + plain.len())
    }
}

impl ClientCounts {
    fn new(rows: &[Row<'_>], names: &Names, counts: Counts) -> Self {
        let last: &Request = rows[rows.len() - 1].request;
        let (caller, by_address) = (names.callers[last.caller as usize], last.traits.has(Traits::BY_ADDRESS));
        Self { caller, by_address, first: rows[0].request.started_at, last: last.started_at, counts }
    }

    /// `client_load`, whose rows are windows, or `client_totals`, whose rows are stretches.
    pub fn batch(rows: &[Self], table: &str, names: &Names, needs: &Needs) -> Result<RecordBatch, ArrowError> {
        let time = |time: fn(&Self) -> Micros| timestamps(rows.iter().map(time).collect::<Vec<_>>());
        let name = |name: fn(&Caller) -> Name| pick(&names.strings, rows.iter().map(|row| name(&row.caller)));
        let times: &[&str] = if table == "client_load" { &["at"] } else { &["first_seen", "last_seen"] };
        let counts = COUNTS.iter().map(|(name, ..)| name).filter(|name| **name != "refused_clients");
        let build = |column: &str| -> ArrayRef {
            match column {
                "at" => time(|row| row.first - row.first % CLIENT_WINDOW),
                "first_seen" => time(|row| row.first),
                "last_seen" => time(|row| row.last),
                "client" => name(|caller| caller.client),
                "org" => name(|caller| caller.org),
                "ip" => name(|caller| caller.ip),
                "user_agent" => name(|caller| caller.user_agent),
                "by_address" => {
                    Arc::new(arrow::array::BooleanArray::from_iter(rows.iter().map(|row| Some(row.by_address))))
                }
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
