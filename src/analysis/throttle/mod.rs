//! Whom to limit at the gateway, to what rate, and what that would have removed.

mod comments;
mod gateways;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;

pub use gateways::Gateway;

use super::advice;
use crate::redact::FINGERPRINT_PREFIX;
use crate::rules::Finding;
use crate::sql;
use crate::sql::Engine;

const EVERYONE: &str =
    "SELECT coalesce(sum(requests), 0) AS requests, coalesce(sum(retries), 0) AS retries FROM client_totals";
const CANDIDATES: &str = "SELECT client, max(user_agent) AS user_agent, bool_and(by_address) AS by_address, sum(requests) AS requests, \
    sum(retries) AS retries, min(first_seen) AS first_seen, max(last_seen) AS last_seen FROM client_totals \
    WHERE array_has($clients, client) GROUP BY client ORDER BY retries DESC, client";
const SHARERS: &str = "SELECT count(DISTINCT client) AS clients, count(DISTINCT user_agent) AS user_agents FROM \
    (SELECT client, user_agent FROM attempts WHERE ip = $client UNION SELECT client, user_agent FROM client_totals WHERE ip = $client)";
const WINDOWS: &str = "SELECT sum(requests) AS requests, sum(retries) AS retries, sum(succeeded) AS succeeded FROM client_load \
    WHERE client = $client GROUP BY at ORDER BY at DESC LIMIT 100000";
const PLACE: &str =
    "SELECT concat(source, ':', line) AS place FROM attempts WHERE client = $client ORDER BY started_at, line LIMIT 1";

/// All that [`plan`] runs.
pub const SQL: &[&str] = &[EVERYONE, CANDIDATES, SHARERS, WINDOWS, PLACE];

/// The length of a row of `client_load`.
const WINDOW_SECONDS: f64 = 10.0;
const HEADROOM: f64 = 1.2;
/// Escaped, a longer id may not fit a line of configuration.
const LONGEST_ID: usize = 256;
const MOST_CANDIDATES: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// When there are none, the `top` accused clients are taken.
    pub clients: Vec<String>,
    pub top: usize,
    /// Only letters, digits, `-` and `_`.
    pub header: Option<String>,
    pub rate: Option<u32>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub limits: Vec<Limit>,
    pub spared: Vec<Spared>,
    dry_run: bool,
    /// Those of all clients.
    requests: f64,
    /// The log's addresses were read through trusted proxies.
    is_behind_proxy: bool,
    /// No `--header` was given, and a log does not say which header holds a client's id.
    is_header_guessed: bool,
}

#[derive(Clone, Debug)]
pub struct Limit {
    client: String,
    matcher: Matcher,
    offences: Vec<String>,
    /// All that the client sent.
    requests: f64,
    /// For a fingerprint, a line of the log that has the key.
    key_place: Option<String>,
    estimate: Estimate,
}

#[derive(Clone, Debug, PartialEq)]
enum Matcher {
    Header { name: String, value: String },
    Address(IpAddr),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Estimate {
    /// First attempts a second, in a busy stretch.
    demand: f64,
    /// Requests a second that the limit allows.
    rate: u32,
    removed: f64,
    /// Those of the removed requests that succeeded.
    good_removed: f64,
}

impl Limit {
    /// The rate is above all that the client sent, as when its load is new work and not retries.
    fn is_idle(&self) -> bool {
        self.estimate.removed < 0.01 * self.requests
    }
}

#[derive(Clone, Debug)]
pub struct Spared {
    pub client: String,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Unknown,
    TelemetryOnly,
    Webhook(&'static str),
    SharedAddress,
    Proxy,
    Group,
    Unmatchable,
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Unknown => "sent no request",
            Self::TelemetryOnly => {
                "is known only from its own telemetry, which does not show what the gateway can match"
            }
            Self::Webhook(vendor) => {
                return write!(out, "is a webhook sender ({vendor}), and events that are refused may be lost");
            }
            Self::SharedAddress => "is an address that several users share, and a limit would hit them all",
            Self::Proxy => "is an address that nearly all traffic shares, so probably a proxy; try --trusted-proxy",
            Self::Group => "is neither a client id nor an address, and may stand for many users",
            Self::Unmatchable => "has an id that no request header could hold",
        })
    }
}

#[derive(Deserialize)]
struct Candidate {
    client: String,
    user_agent: Option<String>,
    by_address: bool,
    requests: f64,
    retries: f64,
    first_seen: Timestamp,
    last_seen: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Load {
    requests: f64,
    retries: f64,
    succeeded: f64,
}

pub async fn plan(engine: &Engine, findings: &[Finding], options: &Options) -> anyhow::Result<Plan> {
    let names = names(findings, options);
    let everyone = engine.rows::<Load>(EVERYONE, &[]).await?.pop().unwrap_or_default();
    let mut plan = Plan {
        dry_run: options.dry_run,
        requests: everyone.requests,
        is_behind_proxy: !engine.config.trusted_proxies.is_empty(),
        is_header_guessed: options.header.is_none(),
        ..Plan::default()
    };
    let parameters = [sql::texts("clients", names.iter().map(String::as_str))];
    let candidates: Vec<Candidate> = engine.rows(CANDIDATES, &parameters).await?;
    for client in names {
        if candidates.iter().all(|candidate| candidate.client != client) {
            let is_named = findings.iter().any(|finding| finding.client.as_ref() == Some(&client));
            plan.spared.push(Spared { client, reason: if is_named { Reason::TelemetryOnly } else { Reason::Unknown } });
        }
    }
    for candidate in candidates {
        if options.clients.is_empty() && plan.limits.len() == options.top {
            break;
        }
        match reason_to_spare(engine, &candidate, &everyone).await? {
            Some(reason) => plan.spared.push(Spared { client: candidate.client, reason }),
            None => plan.limits.push(limit(engine, candidate, findings, options).await?),
        }
    }
    Ok(plan)
}

fn names(findings: &[Finding], options: &Options) -> Vec<String> {
    if !options.clients.is_empty() {
        return options.clients.clone();
    }
    let mut seen = HashSet::new();
    let accused = findings.iter().filter(|finding| finding.accuses()).filter_map(|finding| finding.client.as_ref());
    accused.filter(|client| seen.insert(*client)).take(MOST_CANDIDATES).cloned().collect()
}

async fn reason_to_spare(engine: &Engine, candidate: &Candidate, everyone: &Load) -> anyhow::Result<Option<Reason>> {
    #[derive(Default, Deserialize)]
    struct Sharers {
        clients: u64,
        user_agents: u64,
    }
    let client = &candidate.client;
    if engine.input.requests == 0 {
        return Ok(Some(Reason::TelemetryOnly));
    }
    if let Some(vendor) = candidate.user_agent.as_deref().and_then(advice::library).filter(|library| library.webhook) {
        return Ok(Some(Reason::Webhook(vendor.name.as_str())));
    }
    if !candidate.by_address {
        return Ok((client.len() > LONGEST_ID || client.contains('\0')).then_some(Reason::Unmatchable));
    }
    if client.parse::<IpAddr>().is_err() {
        return Ok(Some(Reason::Group));
    }
    // By first attempts, since one client's retries alone can be nearly all requests.
    if candidate.requests - candidate.retries >= 0.9 * (everyone.requests - everyone.retries) {
        return Ok(Some(Reason::Proxy));
    }
    let sharers = engine.rows::<Sharers>(SHARERS, &[sql::text("client", client)]).await?.pop().unwrap_or_default();
    // Two User-Agents may be one client before and after an upgrade.
    Ok((sharers.clients > 1 || sharers.user_agents > 2).then_some(Reason::SharedAddress))
}

async fn limit(
    engine: &Engine,
    candidate: Candidate,
    findings: &[Finding],
    options: &Options,
) -> anyhow::Result<Limit> {
    let Candidate { client, by_address, requests, retries, first_seen, last_seen, .. } = candidate;
    let parameters = [sql::text("client", &client)];
    let windows: Vec<Load> = engine.rows(WINDOWS, &parameters).await?;
    let seconds = last_seen.duration_since(first_seen).as_secs_f64().max(1.0);
    let estimate = estimate(&windows, requests - retries, seconds, options.rate);

    let header = |usual: &str, value: String| Matcher::Header {
        name: options.header.clone().unwrap_or_else(|| usual.to_owned()),
        value,
    };
    let digits = client.strip_prefix(FINGERPRINT_PREFIX).unwrap_or_default();
    let (matcher, key_place) = if by_address {
        (Matcher::Address(client.parse()?), None)
    } else if digits.len() == 12 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        let mut rows: Vec<HashMap<String, String>> = engine.rows(PLACE, &parameters).await?;
        let place = rows.pop().and_then(|mut row| row.remove("place"));
        (header("Authorization", format!("REPLACE_WITH_KEY_{digits}")), place.or(Some("the log".to_owned())))
    } else {
        (header("X-Client-Id", client.clone()), None)
    };
    let own = findings.iter().filter(|finding| finding.client.as_ref() == Some(&client) && finding.is_offence());
    let mut offences: Vec<String> = own.map(|finding| finding.rule.clone()).collect();
    offences.sort();
    offences.dedup();
    Ok(Limit { client, matcher, offences, requests, key_place, estimate })
}

/// Replays the client's windows through the limit, which cannot tell a retry from a first attempt.
fn estimate(windows: &[Load], first_attempts: f64, seconds: f64, rate: Option<u32>) -> Estimate {
    let window_seconds = seconds.min(WINDOW_SECONDS);
    let mut demands: Vec<f64> = windows.iter().map(|it| (it.requests - it.retries) / window_seconds).collect();
    demands.sort_by(f64::total_cmp);
    let demand = demands.get(demands.len() * 9 / 10).copied().unwrap_or(0.0).max(first_attempts / seconds);
    let rate = rate.unwrap_or((demand * HEADROOM).ceil() as u32).max(1);
    let mut estimate = Estimate { demand, rate, ..Estimate::default() };
    for window in windows {
        let removed = (window.requests - f64::from(rate) * window_seconds).max(0.0);
        estimate.removed += removed;
        estimate.good_removed += window.succeeded * removed / window.requests.max(1.0);
    }
    estimate
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_covers_real_demand_and_the_rest_is_removed() {
        let calm = Load { requests: 40.0, retries: 0.0, succeeded: 40.0 };
        let storm = Load { requests: 500.0, retries: 460.0, succeeded: 10.0 };
        let expected = Estimate { demand: 4.0, rate: 5, removed: 450.0, good_removed: 9.0 };
        assert_eq!(estimate(&[calm, storm], 80.0, 20.0, None), expected);
    }
}
