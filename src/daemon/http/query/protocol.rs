//! What the daemon and a query's process say to each other: a line of JSON at a time, and tables as Arrow streams.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::dataset::commit::Commit;
use crate::model::tally::Tally;
use crate::model::time::Micros;
use crate::sql::providers::projections::Projections;

pub const MAX_RESULT_BYTES: usize = 64 << 20;
/// The exit code of a process that has outgrown `query_memory`.
pub const OUT_OF_MEMORY: i32 = 12;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerFormat {
    #[default]
    Json,
    Csv,
    Arrow,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub sql: String,
    pub span: Range<Micros>,
    pub format: AnswerFormat,
    pub most_rows: usize,
    /// The name and text of the configuration in force, since its file may have changed.
    pub configuration: (String, String),
    pub client_key: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reads {
    pub tables: Projections,
    pub findings: bool,
}

/// Where the rows come from. The findings follow either, if the query reads them.
#[derive(Serialize, Deserialize)]
pub enum Supply {
    /// A stream follows for each of the tables that the query reads.
    Tables(Box<Tally>),
    Store {
        folder: String,
        contents: Box<Commit>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Reads(Reads),
    /// So many bytes follow.
    Rows {
        bytes: usize,
        truncated: bool,
    },
    Failed(String),
}

pub fn line(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

pub fn unreadable(failures: &[String]) -> String {
    format!("cannot read {}. Delete the file, or choose a range that avoids it", failures.join("; "))
}
