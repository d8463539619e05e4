//! The tables that are derived from a log, as DataFusion table providers.
//!
//! Their rows are stored in chunks, and each fact of a chunk in a `lane` of narrow integers, which takes far less
//! memory than Arrow arrays. A `scan` builds arrays for only the columns that its query projects, a chunk at a time.

pub mod chunk;
pub mod column;
pub mod counts;
pub mod lane;
pub mod lazy_table;
pub mod part;
pub mod projections;
pub mod requests;
pub mod scan;
