//! Hands out the shards in loads, each of which one thread sorts and works through.

use std::ops::Range;

use super::RequestTable;
use super::shards::{SHARDS, Shards};
use super::sort::SortedRequests;
use super::time_split::Sliced;
use crate::model::time::Micros;

/// Small shards are taken together up to this size.
const SMALLEST_LOAD: usize = 512 << 10;

/// The shards in loads of a good size. The largest go first, so that no thread ends on one.
pub fn group_shards(shards: &Shards) -> Vec<Vec<usize>> {
    let mut sized: Vec<(usize, usize)> =
        (0..SHARDS).map(|shard| (shards.size(shard), shard)).filter(|(size, _)| *size > 0).collect();
    sized.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
    let mut loads = Vec::<Vec<usize>>::new();
    let mut size = 0;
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
    static SORTED: std::cell::RefCell<SortedRequests> = std::cell::RefCell::default();
}

/// Sorts a load of shards, in several runs of slices if it is large, and hands each to `process` with its context.
pub fn for_each_run(
    table: &RequestTable,
    load: &[usize],
    slices: &Range<Micros>,
    mut process: impl FnMut(&mut SortedRequests) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let largest_load = table.split_sizes.largest_load;
    SORTED.with_borrow_mut(|sorted| {
        if let &[shard] = load
            && table.shards.size(shard) > largest_load
        {
            let sliced = Sliced::new(&table.shards, table.shards.take(shard))?;
            for run in sliced.runs(largest_load / 4) {
                let run = run.start.max(slices.start)..run.end.min(slices.end);
                if !run.is_empty() {
                    sorted.clear();
                    sorted.add(sliced.pages(&run).map(|page| table.shards.copy(page)), &run, table)?;
                    process(sorted)?;
                }
            }
            return Ok(());
        }
        sorted.clear();
        for &shard in load {
            let pages = table.shards.take(shard).into_iter().map(|page| table.shards.open(page));
            sorted.add(pages, slices, table)?;
        }
        process(sorted)
    })
}
