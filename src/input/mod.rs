//! From a path or a URL to blocks of whole lines. Batch runs, datasets and following all use it.

pub mod archive;
pub mod blocks;
pub mod bytes;
pub mod compression;
pub mod container;
pub mod identity;
pub mod limits;
pub mod paths;
pub mod reader;
pub mod s3;
pub mod source;
