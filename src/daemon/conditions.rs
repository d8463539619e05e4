//! Which findings are worth a page.

use std::collections::HashSet;

use super::alerts::{Alert, AlertState, Alerts, Condition};
use crate::config::Config;
use crate::engine::derive::ALWAYS;
use crate::engine::rules::{Finding, Severity};
use crate::engine::{Engine, Judgement};
use crate::report::model::{Incident, Report, State, Summary};
use crate::request::{MINUTE, Micros, SECOND};

const STORM: &str = "retry_storm";
const FAILING: &str = "service_failing";
const OVERLOAD: &str = "rising_503";
/// One trouble can fire all of these, and only the first is a page.
const ABOUT_LOAD: [&str; 3] = [STORM, FAILING, OVERLOAD];
pub const RULE_FAILED: &str = "rule_failed";
pub const SOURCE_SILENT: &str = "source_silent";
pub const DAEMON_PROBLEM: &str = "daemon_problem";

/// A finding is still going on if its last evidence is this recent.
const STILL_GOING: Micros = 30 * SECOND;
/// Failures wait this long, so that if they turn out to be a storm there is one page and not two.
const OVERLOAD_HOLD: Micros = MINUTE;
const CLIENTS_NAMED: usize = 5;

pub fn alerting_rules(config: &Config) -> impl Iterator<Item = &str> {
    ABOUT_LOAD.into_iter().chain(config.daemon.alert_on.iter().map(String::as_str))
}

/// What the rules say at one moment.
#[derive(Default)]
pub struct Verdicts {
    conditions: Vec<Condition>,
    /// Rules that failed or could not judge. Their alerts stay as they are.
    unjudged: HashSet<String>,
}

/// A few clients that are only being throttled cost nobody else anything.
fn harms_nobody(incident: &Incident, last_minute: &Report) -> bool {
    let Summary { requests, retries, succeeded, throttled, .. } = last_minute.summary;
    let mut by_client: Vec<f64> = last_minute.clients.iter().map(|client| client.retries).collect();
    by_client.sort_by(|one, other| other.total_cmp(one));
    let failed = (requests.saturating_sub(succeeded + throttled) as f64).min(incident.overloaded + incident.errors);
    let is_few = |top: f64, all: f64| top >= 0.8 * all;
    failed < 0.02 * incident.requests.min(incident.offered * 60.0)
        && (is_few(incident.top_clients.iter().map(|client| client.retries).sum(), incident.retries)
            || is_few(by_client.iter().take(3).sum(), retries as f64))
}

impl Verdicts {
    /// `now` is on the log's clock.
    pub async fn at(now: Micros, engine: &Engine, judgement: &Judgement) -> anyhow::Result<Self> {
        let is_alerting = |finding: &&Finding| {
            // One host's lines may lag another's. Its trouble goes on as long as no calm traffic follows it.
            let is_ongoing = finding.evidence.get("ongoing").is_some_and(|ongoing| *ongoing == true);
            finding.to.as_microsecond()
                >= now - if is_ongoing { engine.config.daemon.lateness.micros() } else { STILL_GOING }
                && finding.severity > Severity::Info
                && alerting_rules(&engine.config).any(|rule| rule == finding.rule)
        };
        let mut verdicts =
            Self { unjudged: judgement.not_judged.iter().map(|entry| entry.rule.clone()).collect(), ..Self::default() };
        for failed in judgement.not_judged.iter().filter(|entry| entry.failed) {
            let summary = format!("{} is not being judged: {}", failed.rule, failed.reason);
            verdicts.conditions.push(own_condition(
                RULE_FAILED,
                &failed.rule,
                summary,
                "Fix the rule's SQL, then send SIGHUP.",
                now,
            ));
        }
        let active: Vec<&Finding> = judgement.findings.iter().filter(is_alerting).collect();
        if !active.is_empty() {
            let since =
                active.iter().map(|finding| finding.to.as_microsecond()).fold(now, Micros::min) - 2 * STILL_GOING;
            let report = crate::report::build(engine, judgement.clone(), since..ALWAYS.end).await?;
            verdicts.conditions.extend(active.iter().filter_map(|finding| condition(finding, &active, &report)));
        }
        Ok(verdicts)
    }

    /// Whether both would have the same alerts open, whatever their figures.
    pub fn has_conditions_of(&self, other: &Self) -> bool {
        let named = |it: &Condition| (it.rule.clone(), it.host.clone(), it.subject.clone(), it.severity.clone());
        self.unjudged == other.unjudged && self.conditions.iter().map(named).eq(other.conditions.iter().map(named))
    }

    /// Moves the alerts on to `now`, and returns what to announce. `own` are conditions about the daemon itself.
    ///
    /// Unless `is_live`, the log says nothing about the present, and alerts from rules stay as they are.
    pub fn step(
        &self,
        alerts: &mut Alerts,
        now: Micros,
        is_live: bool,
        own: Vec<Condition>,
        config: &Config,
    ) -> Vec<Alert> {
        let open: Vec<Alert> = alerts.list().into_iter().filter(|alert| alert.state != AlertState::Resolved).collect();
        let firing =
            || open.iter().filter(|alert| alert.state == AlertState::Firing).map(|alert| (&alert.rule, &alert.host));
        let rank = |rule: &str| ABOUT_LOAD.iter().position(|known| *known == rule);
        let is_told_already = |condition: &&Condition| {
            // `rising_503` names only the worst place, which may be any of those in trouble.
            let is_there = |host: &Option<String>| {
                host.is_none() || condition.host.is_none() || *host == condition.host || condition.rule == OVERLOAD
            };
            let mut others = firing().chain(self.conditions.iter().map(|other| (&other.rule, &other.host)));
            others.any(|(rule, host)| {
                rank(rule).zip(rank(&condition.rule)).is_some_and(|(theirs, ours)| theirs < ours) && is_there(host)
            }) && firing().all(|(rule, _)| *rule != condition.rule)
        };
        let mut conditions = own;
        for condition in self.conditions.iter().filter(|condition| !is_told_already(condition)) {
            // Trouble that spreads from one host to all, or shrinks back, is still the same alert, unless only that host was silenced.
            let mut alike = open.iter().filter(|alert| {
                alert.rule == condition.rule
                    && !(alert.silenced && alert.host.is_some() && alert.host != condition.host)
            });
            let same =
                alike.find(|alert| alert.host.is_none() || condition.host.is_none() || condition.rule == OVERLOAD);
            conditions.push(Condition {
                host: same.map_or(&condition.host, |alert| &alert.host).clone(),
                ..condition.clone()
            });
        }
        let is_judged = |rule: &str| {
            [RULE_FAILED, SOURCE_SILENT, DAEMON_PROBLEM].contains(&rule) || (is_live && !self.unjudged.contains(rule))
        };
        alerts.step(now, &conditions, &is_judged, config.daemon.keep_firing.micros())
    }
}

fn condition(finding: &Finding, active: &[&Finding], report: &Report) -> Option<Condition> {
    let is_about_load = ABOUT_LOAD.contains(&finding.rule.as_str());
    let is_its = |incident: &&Incident| {
        (finding.rule == STORM) == (incident.kind == State::RetryStorm)
            && (incident.host.is_none() || finding.host().is_none_or(|host| incident.host.as_deref() == Some(host)))
    };
    let incident = report.incidents.iter().find(is_its).filter(|_| is_about_load);
    if finding.rule == STORM && incident.is_some_and(|incident| harms_nobody(incident, report)) {
        return None;
    }
    let clients = match is_about_load {
        true => report
            .clients
            .iter()
            .filter(|client| client.accused && !report.summary.is_one_address)
            .map(|client| format!("{}: {}", client.label(), client.offences.join(", ")))
            .take(CLIENTS_NAMED)
            .collect(),
        false => active
            .iter()
            .filter(|other| other.rule == finding.rule)
            .filter_map(|other| other.client.clone())
            .take(CLIENTS_NAMED)
            .collect(),
    };
    let summary = incident.map_or(finding.summary.clone(), |it| {
        format!("{} {} {}", it.verdict(), it.load(), it.who.as_deref().unwrap_or_default())
    });
    Some(Condition {
        rule: finding.rule.clone(),
        host: finding.host().map(str::to_owned),
        subject: None,
        severity: finding.severity.name().to_owned(),
        summary: [&[summary.trim_end().to_owned()], &report.summary.caveats[..]].concat().join(" "),
        action: finding.action.clone(),
        clients,
        began: finding.from.as_microsecond(),
        pending: if is_about_load && finding.rule != STORM { OVERLOAD_HOLD } else { 0 },
    })
}

/// A condition about retryscope's own sight.
pub fn own_condition(rule: &str, subject: &str, summary: String, action: &str, began: Micros) -> Condition {
    let (rule, subject, action) = (rule.to_owned(), Some(subject.to_owned()), action.to_owned());
    Condition {
        rule,
        subject,
        severity: Severity::Warning.name().to_owned(),
        summary,
        action,
        began,
        ..Condition::default()
    }
}
