//! Datasets: requests as versioned Parquet, in a folder or in object storage.
//!
//! A dataset holds facts only. Whatever is derived from them, such as which requests are retries, is derived on reading.

pub mod append;
pub mod commit;
mod dictionary;
pub mod envelope;
mod layout;
pub mod place;
pub mod read;
mod samples;
mod schema;
pub mod unstored;
pub mod write;

pub use layout::{BUCKETS, METRICS, REQUESTS, bucket_of};
