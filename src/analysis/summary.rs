//! Asks the engine for the figures that a report needs beside its findings.

use std::collections::HashMap;
use std::ops::Range;

use jiff::Timestamp;
use serde::Deserialize;

use super::report::{Client, Incident, Input, Point, Report, SCHEMA_VERSION, Share, State, Summary, Timeline};
use super::{advice, verdict};
use crate::format::catalog::BUILT_IN;
use crate::model::time::{ALWAYS, MINUTE, Micros, SECOND};
use crate::rules::{Finding, Judgement};
use crate::sql::{Engine, Parameter};
use crate::{sql, words};

const HOURS: &str = "SELECT min(at) AS first, max(at) AS last, sum(requests) AS requests, sum(retries) AS retries, \
    sum(retries_low) AS retries_low, sum(retries_high) AS retries_high, sum(succeeded) AS succeeded, sum(status_429) AS status_429, \
    sum(status_503) AS status_503, sum(throttled) AS throttled, sum(overloaded) AS overloaded \
    FROM timeline WHERE at >= $since AND at < $until GROUP BY CAST(at AS BIGINT) / 3600000000";
const POINTS: &str = "SELECT to_timestamp_micros(CAST(at AS BIGINT) / $step * $step) AS at, sum(requests) AS requests, \
    round(sum(round(retries * 1000)) / 1000, 1) AS retries, sum(succeeded) AS succeeded, sum(status_429) AS status_429, sum(status_503) AS status_503 \
    FROM timeline WHERE at >= $since AND at < $until GROUP BY 1";
const INCIDENTS: &str = "SELECT * FROM incidents WHERE ended > $since AND began < $until";
const WORST_CLIENTS: &str = "SELECT client, round(sum(retries), 1) AS retries, sum(throttled + overloaded) AS refused FROM client_load \
    WHERE at > $since - INTERVAL '10 seconds' AND at < $until AND (retries > 0 OR throttled + overloaded > 0) \
    GROUP BY client ORDER BY retries DESC, refused DESC, client LIMIT 100";
const CLIENT_DETAILS: &str = "SELECT client, last_value(user_agent ORDER BY last_seen) AS user_agent, bool_and(by_address) AS by_address, sum(requests) AS requests, \
    round(sum(retries), 1) AS retries, sum(throttled + overloaded) AS refused FROM client_totals WHERE array_has($clients, client) GROUP BY client";
/// Totals are not cut to a range, so an address is compared with everyone over all that was read. Only first attempts
/// count, or one client's storm would make it a proxy. So large an address has no small row of any weight.
const BUSIEST_ADDRESS: &str = "SELECT client, sum(requests - retries) AS demand FROM client_totals \
    WHERE by_address AND requests >= least($demand / 100, 100) GROUP BY client ORDER BY 2 DESC LIMIT 1";
const EVERYONE: &str = "SELECT coalesce(sum(requests - retries), 0) AS demand FROM client_totals";
const RETRIES_BY: &str = "SELECT KEY AS name, round(sum(weight), 1) AS retries FROM attempts \
    WHERE started_at >= $since AND started_at < $until AND weight > 0 AND ($host = '' OR host = $host) AND side = $side \
    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3";
const AGENT_DEMAND: &str = "SELECT sum(requests - retries) FILTER (WHERE user_agent = $agent) / sum(requests - retries) AS retries \
    FROM agent_load WHERE at > $since - INTERVAL '60 seconds' AND at < $until AND side = $side";

const CLIENTS_LISTED: usize = 25;
const MOST_POINTS: i64 = 600;

#[derive(Deserialize)]
struct Hour {
    first: Timestamp,
    last: Timestamp,
    requests: u64,
    retries: f64,
    retries_low: f64,
    retries_high: f64,
    succeeded: u64,
    status_429: u64,
    status_503: u64,
    throttled: u64,
    overloaded: u64,
}

pub(super) fn within(span: &Range<Micros>) -> Vec<Parameter> {
    vec![sql::time("since", span.start), sql::time("until", span.end)]
}

/// The report on `span`, which is [`ALWAYS`] for all that was read.
pub async fn build(engine: &Engine, mut judgement: Judgement, span: Range<Micros>) -> anyhow::Result<Report> {
    // Each query keeps to one core, so several run side by side.
    let incidents = tokio::spawn(incidents(engine.clone(), span.clone()));
    let proxy = tokio::spawn(likely_proxy(engine.clone()));
    judgement
        .findings
        .retain(|finding| finding.to.as_microsecond() >= span.start && finding.from.as_microsecond() < span.end);
    let clients = tokio::spawn(worst_clients(engine.clone(), judgement.findings.clone(), span.clone()));
    engine.attach_samples(&mut judgement).await?;
    let Judgement { mut findings, not_judged, .. } = judgement;
    findings.iter_mut().for_each(advice::name_the_setting);

    let mut hours: Vec<Hour> = engine.rows(HOURS, &within(&span)).await?;
    hours.sort_by_key(|hour| hour.first);
    let mut summary = totals(&hours);
    let (core, strays) = without_strays(&hours, summary.requests);
    let from = core.first().map(|hour| hour.first);
    let to = core.last().map(|hour| hour.last);
    let timeline = match from.zip(to) {
        Some((from, to)) => timeline(engine, from.as_microsecond()..to.as_microsecond() + SECOND).await?,
        None => Timeline::default(),
    };
    let clients = clients.await??;
    let proxy = proxy.await??;
    summary.is_one_address = proxy.is_some();
    summary.caveats = verdict::caveats(engine, &summary, strays, proxy.as_deref());

    let tally = &engine.input;
    let input = Input {
        lines: tally.lines,
        used: tally.used,
        skipped: tally.skipped.clone(),
        skipped_examples: tally.examples.clone(),
        failures: crate::model::failure::messages(&tally.failures),
        formats: tally.formats.iter().map(|name| title(name)).collect(),
        from,
        to: to.map(|to| words::timestamp(to.as_microsecond() + SECOND)),
    };
    let incidents = incidents.await??;
    let mut report =
        Report { schema_version: SCHEMA_VERSION, input, summary, incidents, clients, findings, not_judged, timeline };
    verdict::pronounce(&mut report, tally);
    Ok(report)
}

/// The address that nearly all requests come from, if there is one.
async fn likely_proxy(engine: Engine) -> anyhow::Result<Option<String>> {
    #[derive(Deserialize)]
    struct Sender {
        client: Option<String>,
        demand: f64,
    }
    let everyone = engine.rows::<Sender>(EVERYONE, &[]).await?.pop().map_or(0.0, |row| row.demand);
    let busiest = engine.rows::<Sender>(BUSIEST_ADDRESS, &[("demand", (everyone as i64).into())]).await?.pop();
    Ok(busiest
        .filter(|it| everyone >= 100.0 && it.demand >= 0.9 * everyone && !engine.tables.is_filtered)
        .and_then(|it| it.client))
}

fn title(format: &str) -> String {
    BUILT_IN.iter().find(|known| known.name == format).map_or(format, |known| &known.title).to_owned()
}

fn totals(hours: &[Hour]) -> Summary {
    let sum = |value: fn(&Hour) -> u64| hours.iter().map(value).sum::<u64>();
    let retries = |value: fn(&Hour) -> f64| hours.iter().map(value).sum::<f64>();
    let requests = sum(|hour| hour.requests);
    let amplification =
        |retries: f64| (requests.max(1) as f64 / (requests as f64 - retries).max(1.0) * 1000.0).round() / 1000.0;
    Summary {
        requests,
        retries: retries(|hour| hour.retries).round() as u64,
        amplification: amplification(retries(|hour| hour.retries)),
        amplification_range: [retries(|hour| hour.retries_low), retries(|hour| hour.retries_high)].map(amplification),
        succeeded: sum(|hour| hour.succeeded),
        status_429: sum(|hour| hour.status_429),
        status_503: sum(|hour| hour.status_503),
        throttled: sum(|hour| hour.throttled),
        overloaded: sum(|hour| hour.overloaded),
        ..Summary::default()
    }
}

/// Leaves out a few requests at either end that lie far from all the rest, and counts them.
fn without_strays(hours: &[Hour], requests: u64) -> (&[Hour], u64) {
    const DAY: Micros = 24 * 60 * MINUTE;
    let size = |hours: &[Hour]| hours.iter().map(|hour| hour.requests).sum::<u64>();
    let distance = |from: &Hour, to: &Hour| to.first.as_microsecond() - from.last.as_microsecond();
    let stretches: Vec<&[Hour]> = hours.chunk_by(|one, next| distance(one, next) < DAY).collect();
    let is_stray = |stretch: &&&[Hour]| size(stretch) * 200 < requests;
    let leading: usize = stretches.iter().take_while(is_stray).map(|stretch| stretch.len()).sum();
    let trailing: usize = stretches.iter().rev().take_while(is_stray).map(|stretch| stretch.len()).sum();
    let core =
        hours.get(leading..hours.len() - trailing).filter(|core| size(core) * 100 >= requests * 99).unwrap_or(hours);
    (core, requests - size(core))
}

async fn timeline(engine: &Engine, span: Range<Micros>) -> anyhow::Result<Timeline> {
    const STEPS: [i64; 14] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600];
    let finest = (span.end - span.start) / SECOND / MOST_POINTS + 1;
    let step_seconds = STEPS.into_iter().find(|&step| step >= finest).unwrap_or((finest / 86_400 + 1) * 86_400);
    let parameters = [within(&span), vec![("step", (step_seconds * SECOND).into())]].concat();
    let mut points: Vec<Point> = engine.rows(POINTS, &parameters).await?;
    points.sort_by_key(|point| point.at);
    Ok(Timeline { step_seconds, points })
}

async fn incidents(engine: Engine, span: Range<Micros>) -> anyhow::Result<Vec<Incident>> {
    let mut incidents: Vec<Incident> = engine.rows(INCIDENTS, &within(&span)).await?;
    let harm =
        |incident: &Incident| (incident.retries + incident.overloaded + incident.errors + incident.throttled) as u64;
    incidents.sort_by_key(|incident| {
        (incident.kind, std::cmp::Reverse(harm(incident)), incident.from, incident.host.clone())
    });
    // Each of these takes a pass over `attempts`, so only the worst gets one, and the worst few that an alert may be about.
    let wanted = incidents.iter_mut().take(3).enumerate().filter(|(rank, incident)| *rank == 0 || incident.ongoing);
    for (_, incident) in
        wanted.filter(|(_, incident)| incident.kind == State::RetryStorm || incident.amplification >= 1.2)
    {
        attribute(&engine, incident).await?;
    }
    Ok(incidents)
}

/// Finds who sent the incident's retries.
async fn attribute(engine: &Engine, incident: &mut Incident) -> anyhow::Result<()> {
    let mut parameters = within(&(incident.from.as_microsecond()..incident.to.as_microsecond()));
    parameters.push(sql::text("host", incident.host.as_deref().unwrap_or_default()));
    parameters.push(sql::text("side", if engine.input.requests > 0 { "gateway" } else { "client" }));
    incident.top_clients = engine.rows(&RETRIES_BY.replace("KEY", "client"), &parameters).await?;
    let mut library = None;
    if incident.top_clients.first().is_some_and(|top| top.retries < 0.6 * incident.retries) {
        let agents: Vec<Share> = engine.rows(&RETRIES_BY.replace("KEY", "user_agent"), &parameters).await?;
        if let Some(Share { name: Some(agent), retries }) =
            agents.into_iter().next().filter(|top| top.retries >= 0.7 * incident.retries)
        {
            parameters.push(sql::text("agent", &agent));
            let demand: Vec<HashMap<String, Option<f64>>> = engine.rows(AGENT_DEMAND, &parameters).await?;
            // A library that everyone uses is not to blame for most of the retries.
            let is_minority = demand.first().and_then(|row| row["retries"]).is_some_and(|share| share < 0.5);
            library = is_minority.then_some(Share { name: Some(agent), retries });
        }
    }
    incident.who = verdict::who(incident, library.as_ref());
    Ok(())
}

async fn worst_clients(engine: Engine, findings: Vec<Finding>, span: Range<Micros>) -> anyhow::Result<Vec<Client>> {
    #[derive(Deserialize)]
    struct Wasted {
        client: String,
        retries: f64,
        refused: u64,
    }
    let wasted: Vec<Wasted> = engine.rows(WORST_CLIENTS, &within(&span)).await?;
    let mut named = HashMap::<&str, Vec<&Finding>>::new();
    for finding in findings.iter().filter(|finding| finding.is_offence()) {
        finding.client.iter().for_each(|client| named.entry(client).or_default().push(finding));
    }
    let mut worst_named: Vec<_> = named
        .iter()
        .map(|(client, own)| (!own.iter().any(|it| it.accuses()), -(own[0].size() as i64), *client))
        .collect();
    worst_named.sort_unstable();
    let candidates = worst_named
        .iter()
        .take(CLIENTS_LISTED)
        .map(|(.., client)| *client)
        .chain(wasted.iter().map(|row| row.client.as_str()));
    let candidates = [sql::texts("clients", candidates)];
    let mut clients: Vec<Client> = engine.rows(CLIENT_DETAILS, &candidates).await?;
    clients.retain(|client| !engine.config.ignore_clients.contains(&client.client));
    for client in &mut clients {
        let own = named.get(client.client.as_str()).map_or(&[][..], Vec::as_slice);
        if span != ALWAYS {
            let row = wasted.iter().find(|row| row.client == client.client);
            let by_findings = own
                .iter()
                .map(|finding| finding.size())
                .fold(0.0, f64::max)
                .min(wasted.get(99).map_or(0.0, |last| last.retries));
            client.retries = row.map_or(by_findings, |row| row.retries);
            client.refused = row.map_or(0, |row| row.refused);
            client.requests = None;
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
    clients.sort_by_key(|it| {
        (!it.accused, it.offences.is_empty(), std::cmp::Reverse((it.retries as u64, it.refused)), it.client.clone())
    });
    clients.truncate(CLIENTS_LISTED);
    Ok(clients)
}
