//! From bytes to requests: formats, field mapping, wait signals, client identity and redaction.

pub mod archive;
mod block;
mod cache;
pub mod callers;
pub mod catalog;
pub mod container;
pub mod copies;
pub mod definition;
mod essentials;
pub mod failure;
pub mod field;
mod format_string;
pub mod identity;
mod keys;
mod layout;
pub mod names;
pub mod number;
mod outcome;
pub mod own_text;
pub mod packing;
mod parser;
mod personal;
pub mod preview;
mod record;
pub mod redact;
mod routes;
mod scan;
mod sender;
pub mod shards;
pub mod sink;
pub mod source;
mod stream;
pub mod tally;
mod target;
pub mod telemetry;
pub mod time;
mod tokens;
mod url;
mod wait;
mod workers;

use std::sync::Arc;

pub use record::UPSTREAM_FIELDS;
pub use wait::WAIT_FIELDS;
pub use workers::read_all;

use crate::request::Micros;

#[derive(Clone)]
pub struct Options {
    pub catalog: Arc<catalog::Catalog>,
    /// For stamps that name no zone.
    pub time_zone: jiff::tz::TimeZone,
    pub date_order: Option<time::DateOrder>,
    pub decimal_mark: Option<number::DecimalMark>,
    pub client_key: identity::ClientKey,
    pub trusted_proxies: Vec<ipnet::IpNet>,
    pub routes: Vec<String>,
    pub metrics: Vec<telemetry::Mapping>,
    /// Keep each request's path and trace id, which the built-in rules do without.
    pub keep_text: bool,
    /// Blocks that lie wholly before this time need not be parsed.
    pub skip_before: Option<Micros>,
    /// Bytes of parsed requests to hold before spilling.
    pub memory: usize,
}
