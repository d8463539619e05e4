//! One client: what it sent, how it retries, and what to tell its owner.

mod backoff;
mod note;
mod policy;
mod text;
mod waves;

use std::collections::HashSet;
use std::net::IpAddr;
use std::ops::Range;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use backoff::Jitter;
pub use policy::Policy;
pub use text::render;

use super::report::{Point, Timeline};
use super::summary::within;
use super::throttle::{Gateway, Reason};
use super::{advice, throttle};
use crate::model::time::{Micros, SECOND};
use crate::rules::Finding;
use crate::sql::{Engine, Parameter};
use crate::{sql, suggest};
pub use waves::may_be_in_a_herd;

const TOTALS: &str = "SELECT max(user_agent) AS user_agent, bool_and(by_address) AS by_address, sum(requests) AS requests, \
    round(sum(retries), 1) AS retries, sum(throttled + overloaded) AS refused, min(first_seen) AS first, max(last_seen) AS last \
    FROM client_totals WHERE client = $client AND last_seen >= $since AND first_seen < $until GROUP BY client";
/// Totals cannot be cut to a range, but windows can. They leave out only calm stretches with few requests.
const TOTALS_IN_RANGE: &str = "SELECT max(user_agent) AS user_agent, bool_and(by_address) AS by_address, sum(requests) AS requests, \
    round(sum(retries), 1) AS retries, sum(throttled + overloaded) AS refused, min(at) AS first, max(at) + INTERVAL '10 seconds' AS last \
    FROM client_load WHERE client = $client AND at > $since - INTERVAL '10 seconds' AND at < $until GROUP BY client";
/// Beside a gateway's log, a client's own telemetry is in no total.
const TELEMETRY_TOTALS: &str = "SELECT max(user_agent) AS user_agent, false AS by_address, count(*) AS requests, \
    round(coalesce(sum(weight), 0), 1) AS retries, count(*) FILTER (WHERE outcome IN ('throttled', 'overloaded')) AS refused, \
    min(started_at) AS first, max(started_at) AS last \
    FROM attempts WHERE client = $client AND started_at >= $since AND started_at < $until GROUP BY client";
const POINTS: &str = "SELECT to_timestamp_micros(CAST(at AS BIGINT) / $step * $step) AS at, sum(requests) AS requests, \
    round(sum(retries), 1) AS retries, sum(succeeded) AS succeeded, sum(status_429) AS status_429, sum(status_503) AS status_503 \
    FROM client_load WHERE client = $client AND at > $since - INTERVAL '10 seconds' AND at < $until GROUP BY 1 ORDER BY 1";
/// A client's own account sorts before the gateway's, and is the better one.
const SIDE: &str = "SELECT side, max(attempt) AS longest_chain FROM attempts \
    WHERE client = $client AND started_at >= $since AND started_at < $until GROUP BY side ORDER BY side LIMIT 1";
/// The order is a fair sample that is the same on every run.
const RETRIES: &str = "SELECT attempt, gap, asked, early, obeyed, nested, whole_seconds FROM attempts \
    WHERE client = $client AND side = $side AND started_at >= $since AND started_at < $until AND confident AND gap IS NOT NULL \
    ORDER BY attempt > 15, CAST(started_at AS BIGINT) % 9973, started_at, line LIMIT 20000";
const DEPTHS: &str = "SELECT attempt, count(*) AS reached, count(*) FILTER (WHERE outcome <> 'success' \
    AND (attempt > 1 OR outcome NOT IN ('permanent', 'other_error')) \
    AND CAST(ended_at AS BIGINT) + coalesce(gap, 0) * 3000000 < $end) AS failed FROM attempts \
    WHERE client = $client AND side = $side AND started_at >= $since AND started_at < $until AND attempt <= $deepest \
    GROUP BY attempt ORDER BY attempt";
const GAPS: &str = "SELECT CAST(least(floor(log2(greatest(gap, 0.0625))), 6) + 4 AS BIGINT) AS bucket, count(*) AS retries, \
    count(*) FILTER (WHERE early) AS early FROM attempts \
    WHERE client = $client AND side = $side AND started_at >= $since AND started_at < $until AND confident AND gap IS NOT NULL \
    GROUP BY 1";
const LONGEST_CHAINS: &str = "SELECT operation FROM attempts \
    WHERE client = $client AND side = $side AND started_at >= $since AND started_at < $until AND confident \
    GROUP BY operation ORDER BY count(*) DESC, min(started_at), operation LIMIT 8";
const CHAINS: &str = "SELECT operation, method, route, attempt, started_at, ended_at, status, outcome, retry_after, gap, \
    coalesce(early, false) AS early, source, line FROM attempts \
    WHERE client = $client AND attempt <= 20 AND array_has($operations, operation) ORDER BY attempt, started_at, line LIMIT 2000";
const NAMES: &str = "SELECT client FROM client_totals GROUP BY client ORDER BY sum(requests) DESC, client LIMIT 100000";

/// All that [`explain`] and [`unknown_client`] run, besides [`throttle::SQL`].
pub const SQL: &[&str] = &[
    TOTALS,
    TOTALS_IN_RANGE,
    TELEMETRY_TOTALS,
    POINTS,
    SIDE,
    RETRIES,
    DEPTHS,
    GAPS,
    LONGEST_CHAINS,
    CHAINS,
    NAMES,
    waves::SQL,
];

const SHARED: &str = "This address seems to stand for many users, so its policy and findings blend them all. \
    Tell them apart with --trusted-proxy or --client-key before you blame anyone.";

/// A limit on attempts is looked for below this.
const DEEPEST: u32 = 1000;
const MOST_CHAINS: usize = 8;
/// Each takes a pass over `attempts`.
const MOST_HERDS: usize = 3;
const MOST_ATTEMPTS: usize = 20;
const MOST_POINTS: i64 = 600;
/// Each is twice as wide as the one before, from an eighth of a second to 64 s.
const GAP_BUCKETS: i32 = 11;

#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    pub client: String,
    /// From the configuration.
    pub name: Option<String>,
    pub contact: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
    /// Why the figures may be those of many users.
    pub caveat: Option<String>,
    pub policy: Policy,
    pub findings: Vec<Finding>,
    /// Quiet stretches with no failure are left out.
    pub timeline: Timeline,
    pub gaps: Vec<Gaps>,
    pub chains: Vec<Chain>,
    /// Markdown for the client's owner.
    pub note: String,
    pub throttle: Option<Snippets>,
    pub throttle_refusal: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Totals {
    pub user_agent: Option<String>,
    pub by_address: bool,
    pub requests: u64,
    pub retries: f64,
    pub refused: u64,
    #[serde(alias = "first")]
    pub from: Timestamp,
    #[serde(alias = "last")]
    pub to: Timestamp,
}

/// The retries that came `from` so many seconds `to` so many after their failure.
#[derive(Clone, Debug, Serialize)]
pub struct Gaps {
    pub from: f64,
    pub to: Option<f64>,
    pub retries: u64,
    pub early: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Chain {
    pub operation: i64,
    pub method: Option<String>,
    pub route: Option<String>,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    #[serde(skip_serializing)]
    operation: i64,
    #[serde(skip_serializing)]
    method: Option<String>,
    #[serde(skip_serializing)]
    route: Option<String>,
    pub attempt: u32,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    pub status: u16,
    pub outcome: String,
    pub retry_after: Option<f64>,
    pub gap: Option<f64>,
    pub early: bool,
    pub source: String,
    pub line: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Snippets {
    pub nginx: String,
    pub haproxy: String,
    pub envoy: String,
}

#[derive(Default, Deserialize)]
struct Side {
    side: String,
    longest_chain: Option<u32>,
}

/// `findings` are those of all clients, as judged. Gives `None` for a client that sent nothing within `span`.
pub async fn explain(
    engine: &Engine,
    findings: &[Finding],
    client: &str,
    span: &Range<Micros>,
) -> anyhow::Result<Option<Explanation>> {
    let mut parameters = within(span);
    parameters.push(sql::text("client", client));
    let mut totals: Vec<Totals> = engine.rows(TOTALS, &parameters).await?;
    if totals
        .first()
        .is_some_and(|all| !span.contains(&all.from.as_microsecond()) || !span.contains(&all.to.as_microsecond()))
    {
        totals = engine.rows(TOTALS_IN_RANGE, &parameters).await?;
    }
    if totals.is_empty() {
        totals = engine.rows(TELEMETRY_TOTALS, &parameters).await?;
    }
    let Some(totals) = totals.pop() else { return Ok(None) };
    let side = engine.rows::<Side>(SIDE, &parameters).await?.pop().unwrap_or_default();
    let step_seconds = (totals.to.as_second() - totals.from.as_second()) / MOST_POINTS / 10 * 10 + 10;
    let end = engine.input.span.map_or(span.end, |(_, end)| end.min(span.end));
    parameters.extend([
        sql::text("side", &side.side),
        ("step", (step_seconds * SECOND).into()),
        ("end", end.into()),
        ("deepest", DEEPEST.into()),
    ]);

    let parts = parts_in_herds(engine, findings, client, span).await?;
    let mut findings = own_findings(findings, client, span);
    let retries: Vec<policy::Retry> = engine.rows(RETRIES, &parameters).await?;
    let depths: Vec<policy::Depth> = engine.rows(DEPTHS, &parameters).await?;
    let points: Vec<Point> = engine.rows(POINTS, &parameters).await?;
    let gaps = gaps(engine, &parameters).await?;
    let chains = chains(engine, &findings, &parameters).await?;
    let options = throttle::Options { clients: vec![client.to_owned()], ..throttle::Options::default() };
    let is_at_fault = findings.iter().any(Finding::is_offence);
    let plan = if is_at_fault { Some(throttle::plan(engine, &findings, &options).await?) } else { None };
    let snippets = match &plan {
        Some(plan) => snippets(plan)?,
        None if parts.is_empty() => Err("No rule finds fault with this client.".to_owned()),
        None => Err("Its only fault is to retry in waves, which calls for jitter and not for a limit.".to_owned()),
    };
    let spared = plan.as_ref().and_then(|plan| plan.spared.first()).map(|spared| spared.reason);
    let caveat = matches!(spared, Some(Reason::Proxy | Reason::SharedAddress)).then(|| SHARED.to_owned());
    findings.extend(parts);
    let is_in_waves = findings.iter().any(|finding| finding.rule == advice::HERD);
    let known = engine.config.clients.get(client).cloned().unwrap_or_default();
    let mut explanation = Explanation {
        client: client.to_owned(),
        name: known.name,
        contact: known.contact,
        totals,
        caveat,
        policy: policy::infer(&retries, &depths, side.longest_chain, is_in_waves),
        findings,
        timeline: Timeline { step_seconds, points },
        gaps,
        chains,
        note: String::new(),
        throttle: snippets.clone().ok(),
        throttle_refusal: snippets.err(),
    };
    explanation.note = note::write(&explanation)?;
    Ok(Some(explanation))
}

/// Says that there is no such client, and which has the nearest name.
pub async fn unknown_client(engine: &Engine, client: &str) -> anyhow::Result<String> {
    #[derive(Deserialize)]
    struct Name {
        client: String,
    }
    let names: Vec<Name> = engine.rows(NAMES, &[]).await?;
    let is_address = |name: &str| name.parse::<IpAddr>().is_ok();
    let hint = match suggest::hint(client, names.iter().map(|name| name.client.as_str())) {
        _ if is_address(client) && !names.is_empty() && !names.iter().any(|name| is_address(&name.client)) => {
            " This log names clients by id; --client-key ip names them by address.".to_owned()
        }
        hint if hint.is_empty() && !names.is_empty() => format!(" The busiest is `{}`.", names[0].client),
        hint => hint,
    };
    Ok(crate::words::printable(&format!("no request comes from a client `{client}`.{hint}")).into_owned())
}

fn overlaps(finding: &Finding, span: &Range<Micros>) -> bool {
    finding.to.as_microsecond() >= span.start && finding.from.as_microsecond() < span.end
}

fn own_findings(findings: &[Finding], client: &str, span: &Range<Micros>) -> Vec<Finding> {
    let is_own = |finding: &&Finding| finding.client.as_deref() == Some(client) && overlaps(finding, span);
    let mut own: Vec<Finding> = findings.iter().filter(is_own).cloned().collect();
    // One setting often cures several findings, and is said once.
    let mut settings = HashSet::new();
    for finding in &mut own {
        let general = finding.action.len();
        advice::name_the_setting(finding);
        if !settings.insert(finding.action[general..].to_owned()) {
            finding.action.truncate(general);
        }
    }
    own
}

async fn parts_in_herds(
    engine: &Engine,
    findings: &[Finding],
    client: &str,
    span: &Range<Micros>,
) -> anyhow::Result<Vec<Finding>> {
    let mut herds: Vec<&Finding> =
        findings.iter().filter(|it| it.rule == advice::HERD && it.client.is_none() && overlaps(it, span)).collect();
    herds.truncate(MOST_HERDS);
    let mut parts = Vec::new();
    for herd in herds {
        parts.extend(waves::part_in(engine, herd, client).await?);
    }
    Ok(parts)
}

async fn gaps(engine: &Engine, parameters: &[Parameter]) -> anyhow::Result<Vec<Gaps>> {
    #[derive(Deserialize)]
    struct Bucket {
        bucket: i32,
        retries: u64,
        early: u64,
    }
    let rows: Vec<Bucket> = engine.rows(GAPS, parameters).await?;
    let gaps = |bucket: i32| {
        let (retries, early) =
            rows.iter().find(|row| row.bucket == bucket).map_or((0, 0), |row| (row.retries, row.early));
        let to = 2_f64.powi(bucket - 3);
        Gaps {
            from: if bucket == 0 { 0.0 } else { to / 2.0 },
            to: (bucket + 1 < GAP_BUCKETS).then_some(to),
            retries,
            early,
        }
    };
    Ok((0..GAP_BUCKETS).map(gaps).collect())
}

/// The findings' samples, and then the longest chains.
async fn chains(engine: &Engine, findings: &[Finding], parameters: &[Parameter]) -> anyhow::Result<Vec<Chain>> {
    #[derive(Deserialize)]
    struct Longest {
        operation: i64,
    }
    let longest: Vec<Longest> = engine.rows(LONGEST_CHAINS, parameters).await?;
    let mut operations = Vec::new();
    let samples = findings.iter().filter_map(|finding| finding.sample_operation);
    for operation in samples.chain(longest.iter().map(|row| row.operation)) {
        if operations.len() < MOST_CHAINS && !operations.contains(&operation) {
            operations.push(operation);
        }
    }
    if operations.is_empty() {
        return Ok(Vec::new());
    }
    let list: Vec<ScalarValue> = operations.iter().copied().map(ScalarValue::from).collect();
    let mut parameters = parameters.to_vec();
    parameters.push(("operations", ScalarValue::List(ScalarValue::new_list_nullable(&list, &DataType::Int64))));
    let rows: Vec<Attempt> = engine.rows(CHAINS, &parameters).await?;
    let chain = |operation: i64| {
        let own = rows.iter().filter(|row| row.operation == operation);
        let attempts: Vec<Attempt> = own.take(MOST_ATTEMPTS).cloned().collect();
        let (method, route) = attempts.first().map(|first| (first.method.clone(), first.route.clone()))?;
        Some(Chain { operation, method, route, attempts })
    };
    Ok(operations.into_iter().filter_map(chain).collect())
}

/// A limit for this client alone, or why it should have none.
fn snippets(plan: &throttle::Plan) -> anyhow::Result<Result<Snippets, String>> {
    if let Some(spared) = plan.spared.first() {
        return Ok(Err(format!("It {}.", spared.reason)));
    }
    Ok(Ok(Snippets {
        nginx: plan.render(Gateway::Nginx)?,
        haproxy: plan.render(Gateway::Haproxy)?,
        envoy: plan.render(Gateway::Envoy)?,
    }))
}

impl Chain {
    /// `GET /orders/{id}`.
    fn request(&self) -> String {
        [&self.method, &self.route].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

impl Attempt {
    /// The pause before it, and whether that was too short.
    fn pause(&self) -> String {
        let mark = if self.early { " (early)" } else { "" };
        self.gap.map(|gap| format!("{}{mark}", crate::words::duration(gap.max(0.0)))).unwrap_or_default()
    }
}
