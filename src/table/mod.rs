//! The request table: every request that was read, packed into pages and partitioned by client.
//!
//! Strings that repeat are interned, and a request holds their numbers. The pages of a shard are in the order of
//! reading, until `loads` and `sort` hand them out by client and time.

pub mod arena;
pub mod arrays;
pub mod caller_index;
pub mod copies;
pub mod interner;
pub mod loads;
pub mod packing;
pub mod shards;
pub mod sort;
pub mod spill;
pub mod texts;
mod time_split;

use std::sync::Arc;

use copies::{Copies, TrafficSample};
use interner::Names;
use shards::Shards;

pub struct RequestTable {
    pub shards: Shards,
    pub names: Arc<Names>,
    /// The lines to leave out.
    pub copies: Copies,
    pub traffic: TrafficSample,
    /// Some file's stamps go back, as they do where it holds a stretch twice.
    pub goes_back: bool,
    pub split_sizes: SplitSizes,
}

/// The sizes from which work is split, so that it stays in the processor's cache.
#[derive(Clone, Copy)]
pub struct SplitSizes {
    /// A shard with more bytes than this is split by time.
    pub largest_load: usize,
    /// A large client's requests are taken in parts of at least this many, where a slice has fewer.
    pub client_part_rows: usize,
}
