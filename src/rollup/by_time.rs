//! Counts by time, host, route and User-Agent. Rules read these and never scan `requests`.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::error::ArrowError;
use hashbrown::HashMap;

use super::batch::Piece;
use super::counts::{COUNTS, Counts, Plain, Trouble};
use crate::model::request::{Request, Traits};
use crate::model::time::{Micros, SECOND};
use crate::sql::needs::Needs;
use crate::table::arrays::{batch, pick, timestamps};
use crate::table::interner::Names;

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

/// Slots in front of a table's map, which consecutive windows fill without colliding.
const FRONT_SLOTS: usize = 1 << 13;

#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
struct Sums {
    plain: Plain,
    /// One more than the index of the cell's troubles; 0 while it has none.
    troubled: usize,
}

struct Cells {
    /// By a cell plus one, so that 0 marks an empty slot.
    front: Box<[(u64, Sums); FRONT_SLOTS]>,
    rest: HashMap<u64, Sums>,
    troubles: Vec<Trouble>,
    /// What was moved out of `troubles` before it could overflow.
    moved: Vec<Counts>,
}

impl Default for Cells {
    fn default() -> Self {
        Self { front: bytemuck::zeroed_box(), rest: HashMap::new(), troubles: Vec::new(), moved: Vec::new() }
    }
}

impl Cells {
    #[inline(always)]
    fn sums(&mut self, window: u32, key: u32) -> &mut Sums {
        let held = (u64::from(key) << 32 | u64::from(window)) + 1;
        let slot =
            window.wrapping_add(key.wrapping_mul(0x9E37_79B9) >> (32 - FRONT_SLOTS.ilog2())) as usize % FRONT_SLOTS;
        if self.front[slot].0 != held {
            self.bring_forward(slot, held);
        }
        &mut self.front[slot].1
    }

    #[cold]
    fn bring_forward(&mut self, slot: usize, held: u64) {
        let entry = (held, self.rest.get(&held).copied().unwrap_or_default());
        if let (held @ 1.., sums) = std::mem::replace(&mut self.front[slot], entry) {
            self.rest.insert(held, sums);
        }
    }

    /// The index of a cell's troubles.
    #[inline(always)]
    fn troubled(&mut self, window: u32, key: u32) -> usize {
        let next = self.troubles.len();
        let sums = self.sums(window, key);
        if sums.troubled > 0 {
            return sums.troubled - 1;
        }
        sums.troubled = next + 1;
        self.troubles.push(Trouble::default());
        next
    }

    fn move_troubles(&mut self) {
        self.moved.resize(self.troubles.len(), Counts::default());
        self.troubles.iter_mut().zip(&mut self.moved).for_each(|(trouble, counts)| trouble.move_to(counts));
    }

    #[inline(always)]
    fn add_trouble(&mut self, window: u32, key: u32, trouble: &Trouble) {
        let index = self.troubled(window, key);
        self.troubles[index].add(trouble);
    }
}

#[derive(Default)]
pub struct Rollups {
    cells: [Cells; DIMENSIONS.len()],
    /// How many troubles were added.
    added: usize,
}

impl Rollups {
    /// Without `in_totals`, the requests count only towards `agent_load`.
    pub fn add(&mut self, piece: &Piece<'_>, names: &Names, in_totals: bool) {
        if in_totals { self.add_from::<0>(piece, names) } else { self.add_from::<AGENT_LOAD>(piece, names) }
    }

    /// Adds to the dimensions from `FIRST` on.
    #[inline(never)]
    fn add_from<const FIRST: usize>(&mut self, piece: &Piece<'_>, names: &Names) {
        let endpoints = &names.endpoints[..];
        let callers = &names.callers[..];
        let is_event = piece.requests.first().is_some_and(|request| request.traits.has(Traits::CLIENT_SIDE));
        let cells_of = |request: &Request, second: u32| -> [(u32, u32); DIMENSIONS.len()] {
            let agent = callers[request.caller as usize].user_agent | (CLIENT_SIDE * u32::from(is_event));
            let keys = [0, endpoints[request.endpoint as usize].host, request.endpoint, agent];
            std::array::from_fn(|index| (second / DIMENSIONS[index].seconds as u32, keys[index]))
        };
        for (request, &second) in piece.requests.iter().zip(piece.seconds) {
            let cells = cells_of(request, second);
            let plain = Plain::of(request);
            (FIRST..cells.len())
                .for_each(|index| self.cells[index].sums(cells[index].0, cells[index].1).plain.add(plain));
        }
        for (&row, trouble) in piece.troubled.iter().zip(piece.troubles) {
            let cells = cells_of(&piece.requests[row], piece.seconds[row]);
            (FIRST..cells.len())
                .for_each(|index| self.cells[index].add_trouble(cells[index].0, cells[index].1, trouble));
            self.added += 1;
            if self.added.is_multiple_of(Trouble::MOST_ADDED) {
                self.cells.iter_mut().for_each(Cells::move_troubles);
            }
        }
    }

    /// Adds counts that no request stands behind, to the tables by time and by host.
    pub fn add_unattributed(&mut self, second: u64, counts: &Counts) {
        for (cells, dimension) in self.cells.iter_mut().zip(DIMENSIONS).take(2) {
            let index = cells.troubled((second / dimension.seconds as u64) as u32, 0);
            cells.moved.resize(cells.troubles.len(), Counts::default());
            cells.moved[index].add(counts);
        }
    }

    /// This thread's share of a dimension's table. The shares add up to the table.
    pub fn share(&mut self, index: usize, names: &Names, needs: &Needs) -> Result<RecordBatch, ArrowError> {
        self.cells[index].move_troubles();
        let dimension = &DIMENSIONS[index];
        let Cells { front, rest, moved, .. } = &mut self.cells[index];
        rest.extend(front.iter().filter(|(held, _)| *held != 0));
        let keys = || rest.keys().map(|held| ((held - 1) >> 32) as u32);
        let starts: Vec<Micros> =
            rest.keys().map(|held| i64::from((held - 1) as u32) * dimension.seconds * SECOND).collect();
        let mut columns = vec![("at", timestamps(starts))];
        for &column in dimension.keys {
            let endpoint = |key: u32| names.endpoints[key as usize];
            let array = match (dimension.name, column) {
                (_, "side") => {
                    let sides = arrow::array::StringViewArray::from(vec!["gateway", "client"]);
                    pick(&sides, keys().map(|key| key / CLIENT_SIDE))
                }
                ("route_load", "host") => pick(&names.strings, keys().map(|key| endpoint(key).host)),
                (_, "method") => pick(&names.strings, keys().map(|key| endpoint(key).method)),
                (_, "route") => pick(&names.strings, keys().map(|key| endpoint(key).route)),
                _ => pick(&names.strings, keys().map(|key| key & !CLIENT_SIDE)),
            };
            columns.push((column, array));
        }
        for (count, (name, ..)) in
            COUNTS.iter().enumerate().filter(|(_, (name, ..))| needs.column(dimension.name, name))
        {
            let value = |sums: &Sums| {
                let further = sums.troubled.checked_sub(1).map_or(0, |index| moved[index].values[count]);
                Counts::from(sums.plain).values[count] + further
            };
            columns.push((name, Arc::new(Int64Array::from_iter_values(rest.values().map(value)))));
        }
        batch(columns, rest.len())
    }
}
