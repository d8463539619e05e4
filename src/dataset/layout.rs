//! Every path inside a dataset.

use crate::model::time::Micros;
use crate::table::shards::{SHARDS, shard_of};
use crate::words;

/// Large datasets are split this many ways by a stable hash of the client.
pub const BUCKETS: usize = 16;
pub const SHARDS_PER_BUCKET: usize = SHARDS / BUCKETS;

pub const REQUESTS: &str = "requests";
pub const METRICS: &str = "metrics";
pub const PENDING: &str = ".pending";
pub const COMMITS: &str = "_commits";
/// The daemon's one commit, which it rewrites.
pub const DAEMON_COMMIT: &str = "_commits/daemon.json";

pub fn bucket_of(client: &str) -> usize {
    usize::from(shard_of(client)) / SHARDS_PER_BUCKET
}

pub fn commit(number: usize) -> String {
    format!("{COMMITS}/{number:010}.json")
}

/// `id` is unique to the file.
pub fn requests(period: Micros, bucket: Option<usize>, id: u64) -> String {
    let bucket = bucket.map_or("all".to_owned(), |bucket| format!("b{bucket:02}"));
    format!("{REQUESTS}/{}-{bucket}-{id:016x}.parquet", words::timestamp(period).strftime("%Y-%m-%d/%H"))
}

pub fn metrics(id: u64) -> String {
    format!("{METRICS}/{id:016x}.parquet")
}

/// A file's name until it is committed, which hides it from other programs' `*.parquet`.
pub fn pending(path: &str) -> String {
    format!("{path}{PENDING}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_paths_and_buckets_never_change() {
        assert_eq!(
            requests(1_805_119_200_000_000, Some(7), 255),
            "requests/2027-03-15/14-b07-00000000000000ff.parquet"
        );
        assert_eq!(commit(3), "_commits/0000000003.json");
        assert_eq!(["billing", "203.0.113.7"].map(bucket_of), [12, 5]);
    }
}
