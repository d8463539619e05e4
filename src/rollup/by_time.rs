//! Counts by time, host, route and User-Agent. Rules read these and never scan `requests`.

use hashbrown::HashMap;

use super::batch::CountBatch;
use super::counts::{Correction, CountRow, Counts, Successes};
use crate::model::request::{Request, Traits};
use crate::model::time::SECOND;
use crate::table::interner::Names;

/// A table of counts by window and one other key.
pub struct Dimension {
    pub name: &'static str,
    pub about: &'static str,
    pub seconds: i64,
    pub key: DimensionKey,
    /// Many rules read it, so its partial counts are added up once for all.
    pub is_materialized: bool,
}

/// What the number in [`CountRow::key`] stands for.
#[derive(Clone, Copy)]
pub enum DimensionKey {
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
        key: DimensionKey::None,
        is_materialized: true,
    },
    Dimension {
        name: "host_load",
        about: "Counts by host, in windows of 5 s.",
        seconds: 5,
        key: DimensionKey::Host,
        is_materialized: true,
    },
    Dimension {
        name: "route_load",
        about: "Counts by route, in windows of 30 s.",
        seconds: 30,
        key: DimensionKey::Endpoint,
        is_materialized: false,
    },
    Dimension {
        name: "agent_load",
        about: "Counts by User-Agent or deployment, in windows of 60 s.",
        seconds: 60,
        key: DimensionKey::Agent,
        is_materialized: false,
    },
];
const AGENT_LOAD: usize = 3;
pub const CLIENT_SIDE: u32 = 1 << 31;

/// Slots in front of a table's map, which consecutive windows fill without colliding.
const FRONT_SLOTS: usize = 1 << 13;

#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
struct CellSums {
    successes: Successes,
    /// One more than the index of the cell's corrections; 0 while it has none.
    corrected: usize,
}

struct CellMap {
    /// A direct-mapped cache of `rest`. A cell's tag is its key and window plus one, so that 0 marks an empty slot.
    front: Box<[(u64, CellSums); FRONT_SLOTS]>,
    rest: HashMap<u64, CellSums>,
    corrections: Vec<Correction>,
    /// What was widened out of `corrections` before it could overflow.
    widened: Vec<Counts>,
}

impl Default for CellMap {
    fn default() -> Self {
        Self { front: bytemuck::zeroed_box(), rest: HashMap::new(), corrections: Vec::new(), widened: Vec::new() }
    }
}

impl CellMap {
    #[inline(always)]
    fn sums(&mut self, window: u32, key: u32) -> &mut CellSums {
        let tag = (u64::from(key) << 32 | u64::from(window)) + 1;
        let slot =
            window.wrapping_add(key.wrapping_mul(0x9E37_79B9) >> (32 - FRONT_SLOTS.ilog2())) as usize % FRONT_SLOTS;
        if self.front[slot].0 != tag {
            self.bring_forward(slot, tag);
        }
        &mut self.front[slot].1
    }

    #[cold]
    fn bring_forward(&mut self, slot: usize, tag: u64) {
        let entry = (tag, self.rest.get(&tag).copied().unwrap_or_default());
        if let (tag @ 1.., sums) = std::mem::replace(&mut self.front[slot], entry) {
            self.rest.insert(tag, sums);
        }
    }

    /// The index of a cell's corrections.
    #[inline(always)]
    fn corrected(&mut self, window: u32, key: u32) -> usize {
        let next = self.corrections.len();
        let sums = self.sums(window, key);
        if sums.corrected > 0 {
            return sums.corrected - 1;
        }
        sums.corrected = next + 1;
        self.corrections.push(Correction::default());
        next
    }

    fn widen_corrections(&mut self) {
        self.widened.resize(self.corrections.len(), Counts::default());
        for (correction, counts) in self.corrections.iter_mut().zip(&mut self.widened) {
            correction.move_to(counts);
        }
    }

    #[inline(always)]
    fn add_correction(&mut self, window: u32, key: u32, correction: &Correction) {
        let index = self.corrected(window, key);
        self.corrections[index].add(correction);
    }
}

#[derive(Default)]
pub struct Rollups {
    cells: [CellMap; DIMENSIONS.len()],
    /// How many corrections were added.
    added: usize,
}

impl Rollups {
    /// Without `in_totals`, the requests count only towards `agent_load`.
    pub fn add(&mut self, batch: &CountBatch<'_>, names: &Names, in_totals: bool) {
        if in_totals { self.add_from::<0>(batch, names) } else { self.add_from::<AGENT_LOAD>(batch, names) }
    }

    /// Adds to the dimensions from `FIRST` on.
    #[inline(never)]
    fn add_from<const FIRST: usize>(&mut self, batch: &CountBatch<'_>, names: &Names) {
        let endpoints = &names.endpoints[..];
        let callers = &names.callers[..];
        let is_event = batch.requests.first().is_some_and(|request| request.traits.has(Traits::CLIENT_SIDE));
        let cells_of = |request: &Request, second: u32| -> [(u32, u32); DIMENSIONS.len()] {
            let agent = callers[request.caller as usize].user_agent | (CLIENT_SIDE * u32::from(is_event));
            let keys = [0, endpoints[request.endpoint as usize].host, request.endpoint, agent];
            std::array::from_fn(|index| (second / DIMENSIONS[index].seconds as u32, keys[index]))
        };
        for (request, &second) in batch.requests.iter().zip(batch.seconds) {
            let cells = cells_of(request, second);
            let successes = Successes::of(request);
            for (map, (window, key)) in self.cells.iter_mut().zip(cells).skip(FIRST) {
                map.sums(window, key).successes.add(successes);
            }
        }
        for (&row, correction) in batch.corrected.iter().zip(batch.corrections) {
            let cells = cells_of(&batch.requests[row], batch.seconds[row]);
            for (map, (window, key)) in self.cells.iter_mut().zip(cells).skip(FIRST) {
                map.add_correction(window, key, correction);
            }
            self.added += 1;
            if self.added.is_multiple_of(Correction::MOST_ADDED) {
                for map in &mut self.cells {
                    map.widen_corrections();
                }
            }
        }
    }

    /// Adds counts that no request stands behind, to the tables by time and by host.
    pub fn add_unattributed(&mut self, second: u64, counts: &Counts) {
        for (cells, dimension) in self.cells.iter_mut().zip(DIMENSIONS).take(2) {
            let index = cells.corrected((second / dimension.seconds as u64) as u32, 0);
            cells.widened.resize(cells.corrections.len(), Counts::default());
            cells.widened[index].add(counts);
        }
    }

    /// This thread's partial counts of a dimension.
    pub fn rows(&mut self, dimension: usize) -> impl Iterator<Item = CountRow> {
        self.cells[dimension].widen_corrections();
        let CellMap { front, rest, widened, .. } = &mut self.cells[dimension];
        rest.extend(front.iter().filter(|(tag, _)| *tag != 0));
        rest.iter().map(move |(tag, sums)| {
            let cell = tag - 1;
            let mut counts = Counts::from(sums.successes);
            if let Some(index) = sums.corrected.checked_sub(1) {
                counts.add(&widened[index]);
            }
            let first = i64::from(cell as u32) * DIMENSIONS[dimension].seconds * SECOND;
            CountRow { first, key: (cell >> 32) as u32, counts, ..CountRow::default() }
        })
    }
}
