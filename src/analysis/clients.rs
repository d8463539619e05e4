//! The clients that a report lists: those that a rule names, and those that wasted the most requests.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use serde::Deserialize;

use super::report::ClientRow;
use super::within;
use crate::model::finding::Finding;
use crate::model::time::{ALWAYS, Micros};
use crate::sql::{self, Engine};

const MOST_WASTEFUL: &str = include_str!("../../queries/analysis/summary_worst_clients.sql");
const DETAILS: &str = include_str!("../../queries/analysis/summary_client_details.sql");

/// The `LIMIT` of [`MOST_WASTEFUL`].
const WASTEFUL_ROWS: usize = 100;
const CLIENTS_LISTED: usize = 25;

/// What one client wasted within the report's range.
#[derive(Deserialize)]
struct Wasted {
    client: String,
    retries: f64,
    refused: u64,
}

/// Accused clients come first. `findings` must have the worst first.
pub async fn worst(engine: Engine, findings: Vec<Finding>, span: Range<Micros>) -> anyhow::Result<Vec<ClientRow>> {
    let wasted: Vec<Wasted> = engine.rows(MOST_WASTEFUL, &within(&span)).await?;
    let mut offences = HashMap::<&str, Vec<&Finding>>::new();
    for finding in findings.iter().filter(|finding| finding.is_offence()) {
        if let Some(client) = &finding.client {
            offences.entry(client).or_default().push(finding);
        }
    }
    let mut candidates = worst_offenders(&offences);
    candidates.extend(wasted.iter().map(|row| row.client.as_str()));
    let parameters = [sql::texts("clients", candidates.into_iter())];
    let mut clients: Vec<ClientRow> = engine.rows(DETAILS, &parameters).await?;
    clients.retain(|client| !engine.config.ignore_clients.contains(&client.client));

    for client in &mut clients {
        let own = offences.get(client.client.as_str()).map_or(&[][..], Vec::as_slice);
        if span != ALWAYS {
            cut_to_range(client, own, &wasted);
        }
        for finding in own {
            if !client.offences.contains(&finding.rule) {
                client.offences.push(finding.rule.clone());
            }
        }
        client.accused = own.iter().any(|finding| finding.accuses());
        client.severity = own.first().map(|finding| finding.severity);
        if let Some(known) = engine.config.clients.get(&client.client) {
            client.name = known.name.clone();
            client.contact = known.contact.clone();
        }
    }
    clients.sort_by_key(|client| {
        let most_wasted_first = Reverse((client.retries as u64, client.refused));
        (!client.accused, client.offences.is_empty(), most_wasted_first, client.client.clone())
    });
    clients.truncate(CLIENTS_LISTED);
    Ok(clients)
}

fn worst_offenders<'a>(offences: &HashMap<&'a str, Vec<&Finding>>) -> Vec<&'a str> {
    let mut offenders: Vec<&str> = offences.keys().copied().collect();
    offenders.sort_by_cached_key(|&client| {
        let own = &offences[client];
        let is_accused = own.iter().any(|finding| finding.accuses());
        (!is_accused, Reverse(own[0].size() as i64), client)
    });
    offenders.truncate(CLIENTS_LISTED);
    offenders
}

/// Replaces a client's totals, which cover all that was read, with its figures for the report's range.
fn cut_to_range(client: &mut ClientRow, offences: &[&Finding], wasted: &[Wasted]) {
    client.requests = None;
    if let Some(row) = wasted.iter().find(|row| row.client == client.client) {
        client.retries = row.retries;
        client.refused = row.refused;
        return;
    }
    // Its findings give an estimate, but it cannot have sent more retries than the last client that made the list.
    let largest_finding = offences.iter().map(|finding| finding.size()).fold(0.0, f64::max);
    let at_most = wasted.get(WASTEFUL_ROWS - 1).map_or(0.0, |last| last.retries);
    client.retries = largest_finding.min(at_most);
    client.refused = 0;
}
