//! Whether one address sends nearly all of a log's traffic, and so is probably a proxy in front of the real clients.

use anyhow::Context;
use serde::Deserialize;

use crate::rules::settings;
use crate::sql::Engine;

pub const ALL_CLIENTS: &str = include_str!("../../queries/analysis/all_clients.sql");
pub const BUSIEST_ADDRESS: &str = include_str!("../../queries/analysis/likely_proxy.sql");

#[derive(Deserialize)]
struct ProxySettings {
    min_share: f64,
    min_first_attempts: f64,
}

/// The traffic of all clients together.
#[derive(Deserialize)]
pub struct AllClients {
    pub requests: f64,
    /// First attempts.
    demand: f64,
}

#[derive(Deserialize)]
struct BusiestAddress {
    client: Option<String>,
    demand: f64,
}

pub async fn all_clients(engine: &Engine) -> anyhow::Result<AllClients> {
    engine.rows(ALL_CLIENTS, &[]).await?.pop().context("the totals of all clients have no row")
}

pub async fn likely_proxy(engine: Engine) -> anyhow::Result<Option<String>> {
    // Under `--where`, an address's share is of the selected requests, and says nothing about the whole.
    if engine.tables.is_filtered {
        return Ok(None);
    }
    let settings: ProxySettings = settings::read("likely_proxy", &engine.config)?;
    let everyone = all_clients(&engine).await?;
    if everyone.demand < settings.min_first_attempts {
        return Ok(None);
    }
    let parameters = [("demand", (everyone.demand as i64).into())];
    let busiest: Option<BusiestAddress> = engine.rows(BUSIEST_ADDRESS, &parameters).await?.pop();
    let proxy = busiest.filter(|address| address.demand >= settings.min_share * everyone.demand);
    Ok(proxy.and_then(|address| address.client))
}
