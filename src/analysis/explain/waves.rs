//! A client's part in a herd. The rule's finding names nobody when several clients make the waves.

use std::path::Path;

use anyhow::Context;
use serde::Deserialize;
use serde_json::Map;

use crate::analysis::within;
use crate::model::finding::Finding;
use crate::model::time::SECOND;
use crate::sql::files::SqlFile;
use crate::sql::{self, Engine};
use crate::words::count;

/// It refers to the settings of the rule that finds herds, which must be filled in before it runs.
const SQL: &str = include_str!("../../../queries/analysis/explain_waves.sql");
const DELAYED_RETRIES: &str = include_str!("../../../queries/analysis/explain_delayed_retries.sql");

/// As for an accusation, fewer retries than this show nothing.
const FEWEST_RETRIES: u64 = 10;

#[derive(Deserialize)]
struct PartInWaves {
    delayed: u64,
    in_waves: u64,
    /// The client's most retries in a wave that it could have made alone, if there was one.
    most_at_once: Option<u64>,
}

/// Whether the client has enough delayed retries that other clients' could show it to be part of a wave.
pub async fn may_be_in_a_herd(engine: &Engine, client: &str) -> anyhow::Result<bool> {
    #[derive(Deserialize)]
    struct DelayedRetries {
        delayed: u64,
    }
    let rows: Vec<DelayedRetries> = engine.rows(DELAYED_RETRIES, &[sql::text("client", client)]).await?;
    Ok(rows.iter().any(|row| row.delayed >= FEWEST_RETRIES))
}

/// The herd's finding restated for one client, with nothing of the others, if most of its retries are in the waves.
pub async fn part_in(engine: &Engine, herd: &Finding, client: &str) -> anyhow::Result<Option<Finding>> {
    // A wave is measured against the seconds around it, so the range has a margin at each end.
    let mut parameters = within(&(herd.from.as_microsecond() - 3 * SECOND..herd.to.as_microsecond() + 3 * SECOND));
    parameters.push(sql::text("client", client));
    parameters.push(sql::text("side", if herd.from_client_side { "client" } else { "gateway" }));
    let sql = SqlFile::new(Path::new("explain_waves.sql"), SQL).with_settings(&engine.config)?;
    let PartInWaves { delayed, in_waves, most_at_once } =
        engine.rows(&sql, &parameters).await?.pop().context("a client's part in the waves has no row")?;
    // Some retries of a client with good jitter fall in a wave by chance.
    if in_waves < FEWEST_RETRIES || in_waves * 2 < delayed {
        return Ok(None);
    }
    let how = match most_at_once {
        Some(most) => format!("It resends up to {} requests at once, as a batch job does.", count(most)),
        None => "It is one of a herd of clients that return at the same moment.".to_owned(),
    };
    let mut evidence = Map::new();
    evidence.insert("retries".to_owned(), in_waves.into());
    evidence.insert("delayed_retries".to_owned(), delayed.into());
    Ok(Some(Finding {
        client: Some(client.to_owned()),
        summary: format!("{} of its {} delayed retries came back in waves. {how}", count(in_waves), count(delayed)),
        evidence,
        sample: Vec::new(),
        sample_operation: None,
        ..herd.clone()
    }))
}
