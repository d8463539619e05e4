//! The incidents of a report: their order, who was behind them, and the sentences that describe one.

use std::cmp::Reverse;
use std::ops::Range;

use serde::Deserialize;

use super::report::{Advice, FirstMover, Incident, Share, VerdictState};
use super::within;
use crate::model::time::Micros;
use crate::rules::settings;
use crate::sql::{self, Engine, Parameter};
use crate::words::{self, percent, rate};

const INCIDENTS: &str = include_str!("../../queries/analysis/summary_incidents.sql");
const RETRIES_BY_CLIENT: &str = include_str!("../../queries/analysis/retry_sources.sql");
const RETRIES_BY_AGENT: &str = include_str!("../../queries/analysis/retry_sources_by_agent.sql");
const AGENT_DEMAND: &str = include_str!("../../queries/analysis/agent_demand.sql");

/// Finding who was behind an incident takes a pass over `attempts`, so it is done for at most this many.
const MOST_ATTRIBUTED: usize = 3;

#[derive(Deserialize)]
struct BlameSettings {
    one_client_share: f64,
    few_clients_share: f64,
    library_share: f64,
    max_library_demand: f64,
    min_amplification: f64,
}

/// The incidents that overlap `span`, the worst first.
pub async fn overlapping(engine: Engine, span: Range<Micros>) -> anyhow::Result<Vec<Incident>> {
    let settings: BlameSettings = settings::read("retry_sources", &engine.config)?;
    let mut incidents: Vec<Incident> = engine.rows(INCIDENTS, &within(&span)).await?;
    incidents.sort_by_key(|incident| {
        let harm = incident.retries + incident.overloaded + incident.errors + incident.throttled;
        (incident.kind, Reverse(harm as u64), incident.from, incident.host.clone())
    });
    for (rank, incident) in incidents.iter_mut().take(MOST_ATTRIBUTED).enumerate() {
        // The verdict describes the worst incident, and an alert may describe any that is still going on.
        let is_described = rank == 0 || incident.ongoing;
        let has_retries =
            incident.kind == VerdictState::RetryStorm || incident.amplification >= settings.min_amplification;
        if is_described && has_retries {
            attribute(&engine, incident, &settings).await?;
        }
    }
    Ok(incidents)
}

/// Finds whether the incident's retries come from one client, one library version, a few clients or everyone.
async fn attribute(engine: &Engine, incident: &mut Incident, settings: &BlameSettings) -> anyhow::Result<()> {
    let mut parameters = within(&(incident.from.as_microsecond()..incident.to.as_microsecond()));
    parameters.push(sql::text("host", incident.host.as_deref().unwrap_or_default()));
    parameters.push(sql::text("side", if engine.input.requests > 0 { "gateway" } else { "client" }));
    incident.top_clients = engine.rows(RETRIES_BY_CLIENT, &parameters).await?;
    let Some(top) = incident.top_clients.first() else { return Ok(()) };

    let all = incident.retries;
    let share = |retries: f64| percent(retries.min(all), all);
    let name = |client: &Share| client.name.clone().unwrap_or_default();
    let top_three: f64 = incident.top_clients.iter().map(|client| client.retries).sum();
    let (sentence, named) = if top.retries >= settings.one_client_share * all {
        let sentence = format!("One client: {} sends {} of the retries.", name(top), share(top.retries));
        (sentence, std::slice::from_ref(top))
    } else if let Some(library) = library_behind(engine, all, parameters, settings).await? {
        (format!("One library version: {} sends {} of the retries.", name(&library), share(library.retries)), &[][..])
    } else if top_three >= settings.few_clients_share * all {
        let names: Vec<String> = incident.top_clients.iter().map(name).collect();
        let sentence = format!("A few clients: {} send {} of the retries.", words::list(&names), share(top_three));
        (sentence, &incident.top_clients[..])
    } else {
        (format!("Everyone: the top three clients send only {} of the retries.", share(top_three)), &[][..])
    };
    incident.named_clients = named.iter().filter_map(|client| client.name.clone()).collect();
    incident.who = Some(sentence);
    Ok(())
}

/// The User-Agent that sends most of the retries, unless it also sends most of the first attempts.
async fn library_behind(
    engine: &Engine,
    all_retries: f64,
    mut parameters: Vec<Parameter>,
    settings: &BlameSettings,
) -> anyhow::Result<Option<Share>> {
    #[derive(Deserialize)]
    struct AgentDemand {
        share: Option<f64>,
    }
    let agents: Vec<Share> = engine.rows(RETRIES_BY_AGENT, &parameters).await?;
    let top = agents.into_iter().next().filter(|top| top.retries >= settings.library_share * all_retries);
    let Some(Share { name: Some(agent), .. }) = &top else { return Ok(None) };
    parameters.push(sql::text("agent", agent));
    let demand: Option<AgentDemand> = engine.rows(AGENT_DEMAND, &parameters).await?.pop();
    let is_minority = demand.and_then(|row| row.share).is_some_and(|share| share < settings.max_library_demand);
    Ok(top.filter(|_| is_minority))
}

impl Incident {
    pub fn verdict(&self) -> String {
        let place = self.host.as_ref().or(self.hosts.as_ref()).map(|host| format!(" on {host}")).unwrap_or_default();
        let failing = percent(self.overloaded + self.errors, self.requests);
        let what = match self.kind {
            VerdictState::RetryStorm => {
                format!("Retry storm{place}: retries made the load {:.1}x real demand", self.amplification)
            }
            VerdictState::Surge => {
                format!("A real surge{place}, not a retry storm: demand rose to {}", rate(self.demand))
            }
            VerdictState::Throttling => format!(
                "Rate limiting{place}, not a retry storm: {} of requests were throttled",
                percent(self.throttled, self.requests)
            ),
            _ => format!("The service failed{place}, and retries are not the cause: {failing} of requests failed"),
        };
        let advice = match self.advice {
            Advice::Shed if self.may_be_down => {
                "most requests end in errors, so check that the service is up before you shed the retries"
            }
            Advice::Shed => "real demand fits, so shed the retries",
            Advice::Scale => "real demand does not fit, so scale up or shed new work",
            Advice::Repair => "the load fits, so look at the service itself",
            Advice::None => "the limiter is doing its job",
            Advice::Unknown => "this log cannot tell whether real demand would fit",
        };
        format!("{what} for {}; {advice}.", words::duration(self.to.duration_since(self.from).as_secs_f64()))
    }

    pub fn when(&self) -> String {
        let order = match self.first_mover {
            Some(FirstMover::Demand) => "Demand rose first.",
            Some(FirstMover::Errors) => "Errors came first.",
            Some(FirstMover::Retries) => "Retries rose first.",
            None => "The log does not show what began it.",
        };
        format!(
            "{}{}. {order}",
            words::period(self.from, self.to),
            if self.ongoing { ", and still going at the log's end" } else { "" }
        )
    }

    pub fn load(&self) -> String {
        let capacity =
            self.capacity.map_or("capacity unknown".to_owned(), |capacity| format!("capacity seen {}", rate(capacity)));
        format!(
            "Offered {}, real demand {}, goodput {}, {capacity}.",
            rate(self.offered),
            rate(self.demand),
            rate(self.goodput)
        )
    }
}
