//! Counts by time, host, route and User-Agent. Rules read these and never scan `requests`.

use hashbrown::HashMap;

use super::batch::Piece;
use super::counts::{CountRow, Counts, Plain, Trouble};
use crate::model::request::{Request, Traits};
use crate::model::time::SECOND;
use crate::table::interner::Names;

/// A table of counts by window and one other key.
pub struct Dimension {
    pub name: &'static str,
    pub about: &'static str,
    pub seconds: i64,
    pub key: Key,
    /// Many rules read it, so its partial counts are added up once for all.
    pub is_materialized: bool,
}

/// What the number in [`CountRow::key`] stands for.
#[derive(Clone, Copy)]
pub enum Key {
    None,
    Host,
    Endpoint,
    /// The User-Agent, with [`CLIENT_SIDE`] set for a client's own telemetry.
    Agent,
}

pub const DIMENSIONS: [Dimension; 4] = [
    Dimension {
        name: "timeline",
        about: "A row for each second that had a request.",
        seconds: 1,
        key: Key::None,
        is_materialized: true,
    },
    Dimension {
        name: "host_load",
        about: "Counts by host, in windows of 5 s.",
        seconds: 5,
        key: Key::Host,
        is_materialized: true,
    },
    Dimension {
        name: "route_load",
        about: "Counts by route, in windows of 30 s.",
        seconds: 30,
        key: Key::Endpoint,
        is_materialized: false,
    },
    Dimension {
        name: "agent_load",
        about: "Counts by User-Agent or deployment, in windows of 60 s.",
        seconds: 60,
        key: Key::Agent,
        is_materialized: false,
    },
];
const AGENT_LOAD: usize = 3;
pub const CLIENT_SIDE: u32 = 1 << 31;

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

    /// This thread's partial counts of a dimension.
    pub fn rows(&mut self, dimension: usize) -> impl Iterator<Item = CountRow> {
        self.cells[dimension].move_troubles();
        let Cells { front, rest, moved, .. } = &mut self.cells[dimension];
        rest.extend(front.iter().filter(|(held, _)| *held != 0));
        rest.iter().map(move |(held, sums)| {
            let cell = held - 1;
            let mut counts = Counts::from(sums.plain);
            if let Some(index) = sums.troubled.checked_sub(1) {
                counts.add(&moved[index]);
            }
            let first = i64::from(cell as u32) * DIMENSIONS[dimension].seconds * SECOND;
            CountRow { first, key: (cell >> 32) as u32, counts, ..CountRow::default() }
        })
    }
}
