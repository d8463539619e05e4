//! Which findings are worth a page, and to whose host.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::alerts::{Alert, AlertState, Alerts, Condition};
use crate::analysis::report::{Incident, Report, Summary, VerdictState};
use crate::config::Config;
use crate::model::finding::{Finding, Paging, Severity};
use crate::model::time::{ALWAYS, MINUTE, Micros, SECOND};
use crate::rules::{Judgement, Rules, settings};
use crate::sql;
use crate::sql::Engine;

pub const RULE_FAILED: &str = "rule_failed";
pub const SOURCE_SILENT: &str = "source_silent";
pub const SOURCE_UNREADABLE: &str = "source_unreadable";
pub const DAEMON_PROBLEM: &str = "daemon_problem";
/// The alerts about retryscope's own sight.
pub const OWN_ALERTS: [&str; 4] = [RULE_FAILED, SOURCE_SILENT, SOURCE_UNREADABLE, DAEMON_PROBLEM];

/// A finding is still going on if its last evidence is this recent.
const STILL_GOING: Micros = 30 * SECOND;
/// Failures wait this long, so that if they turn out to be a storm there is one page and not two.
const OVERLOAD_HOLD: Micros = MINUTE;
const CLIENTS_NAMED: usize = 5;
/// The Host header is the client's to choose. Past this many, hosts that the configuration does not name share an alert.
const MOST_HOST_ALERTS: usize = 20;

const TROUBLED_HOSTS: &str = include_str!("../../queries/analysis/load_alerts.sql");
const HOSTS_HEARD: &str = include_str!("../../queries/analysis/alert_hosts_heard.sql");
const RETRYING_CLIENTS: &str = include_str!("../../queries/analysis/alert_retrying_clients.sql");

/// Where the clocks of the logs in view stand.
#[derive(Clone, Copy, PartialEq)]
pub struct Present {
    pub slowest: Micros,
    pub newest: Micros,
}

/// What the rules say at one moment.
#[derive(Clone, Default)]
pub struct Verdicts {
    conditions: Vec<Condition>,
    /// Rules that failed or could not judge. Their alerts stay as they are.
    unjudged: HashSet<String>,
    /// The hosts that have had requests of late.
    hosts_heard: HashSet<String>,
    /// For each rule that pages about load, its kind of trouble. An open alert knows only the name of its rule.
    troubles: HashMap<String, Paging>,
}

/// How much of the present the daemon sees.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    Whole,
    /// Some source is silent or unreadable, so a host with no requests may not be calm.
    Partial,
    Nothing,
}

#[derive(Deserialize)]
struct TroubledHost {
    host: String,
    trouble: Paging,
    began: Micros,
    until: Micros,
    ongoing: bool,
    critical: bool,
}

#[derive(Deserialize)]
struct HostRow {
    host: Option<String>,
    client: Option<String>,
}

/// The figures with which the findings that are going on are put into words.
struct Circumstances<'a> {
    active: &'a [&'a Finding],
    report: Report,
    troubled_hosts: Vec<TroubledHost>,
    retrying_clients: Vec<HostRow>,
    harmless: HarmlessStorm,
}

/// The settings that say when a storm is not worth a page: a few clients that are only being throttled harm nobody else.
#[derive(Deserialize)]
struct HarmlessStorm {
    harmless_failure_share: f64,
    few_clients_share: f64,
    few_clients: f64,
}

impl HarmlessStorm {
    /// The incident may have begun long ago, so its last minute is looked at as well as the whole of it.
    fn describes(&self, incident: &Incident, last_minute: &Report) -> bool {
        let Summary { requests, retries, succeeded, throttled, .. } = last_minute.summary;
        let failed_of_late = requests.saturating_sub(succeeded + throttled) as f64;
        let failed = failed_of_late.min(incident.overloaded + incident.errors);
        let requests_in_a_minute = incident.requests.min(incident.offered * 60.0);
        let overall = incident.top_clients.iter().map(|client| client.retries).collect();
        let of_late = last_minute.clients.iter().map(|client| client.retries).collect();
        failed < self.harmless_failure_share * requests_in_a_minute
            && (self.come_from_few(overall, incident.retries) || self.come_from_few(of_late, retries as f64))
    }

    fn come_from_few(&self, mut retries_by_client: Vec<f64>, all_retries: f64) -> bool {
        retries_by_client.sort_by(|one, other| other.total_cmp(one));
        let from_few: f64 = retries_by_client.iter().take(self.few_clients as usize).sum();
        from_few >= self.few_clients_share * all_retries
    }
}

impl Verdicts {
    pub async fn at(present: Present, engine: &Engine, rules: &Rules, judgement: &Judgement) -> anyhow::Result<Self> {
        let now = present.slowest;
        // One host's lines may lag another's in the same log. Its trouble goes on as long as no calm traffic follows it.
        let is_going_on = |began: Micros, until: Micros, is_ongoing: bool| {
            let grace = if is_ongoing { engine.config.daemon.lateness.micros() } else { STILL_GOING };
            until >= now - grace && began <= present.newest + MINUTE
        };
        let is_alerting = |finding: &&Finding| {
            let is_ongoing = finding.evidence.get("ongoing").is_some_and(|ongoing| *ongoing == true);
            is_going_on(finding.from.as_microsecond(), finding.to.as_microsecond(), is_ongoing)
                && finding.severity > Severity::Info
                && rules.alerting(&engine.config).any(|rule| rule == finding.rule)
        };
        let mut verdicts =
            Self { unjudged: judgement.not_judged.iter().map(|entry| entry.rule.clone()).collect(), ..Self::default() };
        for rule in rules.all.iter().filter(|rule| rule.header.meaning.pages.is_about_load()) {
            verdicts.troubles.insert(rule.file.name.clone(), rule.header.meaning.pages);
        }
        for failed in judgement.not_judged.iter().filter(|entry| entry.failed) {
            let summary = format!("{} is not being judged: {}", failed.rule, failed.reason);
            let action = "Fix the rule's SQL, then send SIGHUP.";
            verdicts.conditions.push(own_condition(RULE_FAILED, &failed.rule, summary, action, now));
        }
        let heard: Vec<HostRow> = engine.rows(HOSTS_HEARD, &[sql::time("since", now - STILL_GOING)]).await?;
        verdicts.hosts_heard.extend(heard.into_iter().filter_map(|row| row.host));
        let active: Vec<&Finding> = judgement.findings.iter().filter(is_alerting).collect();
        if active.is_empty() {
            return Ok(verdicts);
        }
        let since = active.iter().map(|finding| finding.to.as_microsecond()).fold(now, Micros::min) - 2 * STILL_GOING;
        let report = crate::analysis::build(engine, judgement.clone(), since..ALWAYS.end).await?;
        let mut troubled_hosts: Vec<TroubledHost> = engine.rows(TROUBLED_HOSTS, &[]).await?;
        troubled_hosts.retain(|it| is_going_on(it.began, it.until, it.ongoing));
        let accused = report.clients.iter().filter(|client| client.accused).map(|client| client.client.as_str());
        let parameters = [sql::time("since", since), sql::texts("clients", accused)];
        let retrying_clients = engine.rows(RETRYING_CLIENTS, &parameters).await?;
        let harmless = settings::read("load_alerts", &engine.config)?;
        let circumstances = Circumstances { active: &active, report, troubled_hosts, retrying_clients, harmless };
        for finding in &active {
            verdicts.conditions.extend(circumstances.conditions_of(finding));
        }
        verdicts.hosts_heard.extend(verdicts.conditions.iter().filter_map(|condition| condition.host.clone()));
        Ok(verdicts)
    }

    /// Adds what the rules say of logs on another clock.
    pub fn merge(&mut self, other: &Self) {
        self.conditions.extend_from_slice(&other.conditions);
        self.unjudged.extend(other.unjudged.iter().cloned());
        self.unjudged.retain(|rule| self.conditions.iter().all(|condition| condition.rule != *rule));
        self.hosts_heard.extend(other.hosts_heard.iter().cloned());
        self.troubles.extend(other.troubles.clone());
    }

    /// Whether both would have the same alerts open, whatever their figures.
    pub fn has_conditions_of(&self, other: &Self) -> bool {
        let named = |it: &Condition| (it.rule.clone(), it.host.clone(), it.subject.clone(), it.severity);
        self.unjudged == other.unjudged && self.conditions.iter().map(named).eq(other.conditions.iter().map(named))
    }

    /// Moves the alerts on to `now`, and returns what to announce. `own` are conditions about the daemon itself.
    pub fn step(
        &self,
        alerts: &mut Alerts,
        now: Micros,
        coverage: Coverage,
        own: Vec<Condition>,
        config: &Config,
    ) -> Vec<Alert> {
        let open: Vec<Alert> = alerts.list().into_iter().filter(|alert| alert.state != AlertState::Resolved).collect();
        let mut conditions = own;
        conditions.extend(self.conditions.iter().filter(|condition| !self.is_told_already(condition, &open)).cloned());
        share_alerts_past_the_limit(&mut conditions, &open, config);
        for condition in &mut conditions {
            condition.labels = config.labels_of(condition.host.as_deref());
        }
        let is_judged = |rule: &str, host: Option<&str>| {
            let is_in_sight = match coverage {
                Coverage::Whole => true,
                Coverage::Partial => host.is_none_or(|host| self.hosts_heard.contains(host)),
                Coverage::Nothing => false,
            };
            OWN_ALERTS.contains(&rule) || (is_in_sight && !self.unjudged.contains(rule))
        };
        alerts.step(now, &conditions, &is_judged, config.daemon.keep_firing.micros())
    }

    /// Whether a graver alert stands for this condition, which has not been announced itself.
    fn is_told_already(&self, condition: &Condition, open: &[Alert]) -> bool {
        let Some(trouble) = self.troubles.get(&condition.rule) else { return false };
        let firing =
            open.iter().filter(|alert| alert.state == AlertState::Firing).map(|alert| (&alert.rule, &alert.host));
        let is_announced = firing.clone().any(|(rule, host)| *rule == condition.rule && *host == condition.host);
        let mut others = firing.chain(self.conditions.iter().map(|other| (&other.rule, &other.host)));
        let stands_for_it = |(rule, host): (&String, &Option<String>)| {
            let is_graver = self.troubles.get(rule).is_some_and(|theirs| theirs < trouble);
            is_graver && (condition.host.is_none() || *host == condition.host)
        };
        !is_announced && others.any(stands_for_it)
    }
}

/// Takes the host from conditions that would open too many alerts of one rule. A host that has an alert keeps it.
fn share_alerts_past_the_limit(conditions: &mut [Condition], open: &[Alert], config: &Config) {
    let mut own: HashSet<(String, String)> =
        open.iter().filter_map(|alert| Some((alert.rule.clone(), alert.host.clone()?))).collect();
    for condition in conditions {
        let Some(host) = condition.host.clone() else { continue };
        let is_configured = config.hosts.keys().any(|name| name.eq_ignore_ascii_case(&host));
        let identity = (condition.rule.clone(), host);
        let has_room = || own.iter().filter(|(rule, _)| *rule == condition.rule).count() < MOST_HOST_ALERTS;
        if is_configured || own.contains(&identity) || has_room() {
            own.insert(identity);
        } else {
            condition.host = None;
        }
    }
}

impl Circumstances<'_> {
    /// A finding about load may stand for several hosts or name only the worst. Each host gets a condition of its own.
    fn conditions_of(&self, finding: &Finding) -> Vec<Condition> {
        let trouble = finding.meaning.pages;
        let mut conditions = Vec::new();
        for troubled in self.troubled_hosts.iter().filter(|troubled| troubled.trouble == trouble) {
            let is_named = |other: &Finding| other.rule == finding.rule && other.host() == Some(&troubled.host);
            if self.active.iter().any(|other| is_named(other)) {
                continue;
            }
            let severity = match trouble {
                Paging::Storm if troubled.critical => Severity::Critical,
                Paging::Storm => Severity::Warning,
                _ => finding.severity,
            };
            let condition = self.condition(finding, Some(&troubled.host));
            conditions.extend(condition.map(|it| Condition { severity, began: troubled.began, ..it }));
        }
        if finding.host().is_some() || self.troubled_hosts.iter().all(|troubled| troubled.trouble != trouble) {
            conditions.extend(self.condition(finding, finding.host()));
        }
        conditions
    }

    fn condition(&self, finding: &Finding, host: Option<&str>) -> Option<Condition> {
        let report = &self.report;
        let is_about_load = finding.meaning.pages.is_about_load();
        let is_storm = finding.meaning.pages == Paging::Storm;
        let of_its_kind = || {
            let incidents = report.incidents.iter().filter(|_| is_about_load);
            incidents.filter(|incident| is_storm == (incident.kind == VerdictState::RetryStorm))
        };
        let incident = of_its_kind()
            .find(|incident| host.is_none() || incident.host.as_deref() == host)
            .or_else(|| of_its_kind().find(|incident| incident.host.is_none()));
        if is_storm && incident.is_some_and(|incident| self.harmless.describes(incident, report)) {
            return None;
        }
        let summary = incident.map_or(finding.summary.clone(), |it| {
            format!("{} {} {}", it.verdict(), it.load(), it.who.as_deref().unwrap_or_default())
        });
        let described_host = incident.map_or(finding.host(), |incident| incident.host.as_deref());
        let preface = host.filter(|_| described_host != host).map(|host| format!("{host} is not alone in this."));
        let sentences =
            preface.into_iter().chain([summary.trim_end().to_owned()]).chain(report.summary.caveats.clone());
        Some(Condition {
            rule: finding.rule.clone(),
            host: host.map(str::to_owned),
            severity: finding.severity,
            summary: sentences.collect::<Vec<_>>().join(" "),
            action: finding.action.clone(),
            clients: if is_about_load { self.offenders_on(host) } else { self.clients_of_rule(finding) },
            began: finding.from.as_microsecond(),
            pending: if is_about_load && !is_storm { OVERLOAD_HOLD } else { 0 },
            ..Condition::default()
        })
    }

    fn offenders_on(&self, host: Option<&str>) -> Vec<String> {
        let retries_there = |client: &str| {
            let is_match = |row: &HostRow| row.client.as_deref() == Some(client) && row.host.as_deref() == host;
            host.is_none() || self.retrying_clients.iter().any(is_match)
        };
        let accused = self.report.clients.iter().filter(|client| client.accused && !self.report.summary.is_one_address);
        accused
            .filter(|client| retries_there(&client.client))
            .map(|client| format!("{}: {}", client.label(), client.offences.join(", ")))
            .take(CLIENTS_NAMED)
            .collect()
    }

    fn clients_of_rule(&self, finding: &Finding) -> Vec<String> {
        let alike = self.active.iter().filter(|other| other.rule == finding.rule && other.host() == finding.host());
        alike.filter_map(|other| other.client.clone()).take(CLIENTS_NAMED).collect()
    }
}

/// A condition about retryscope's own sight.
pub fn own_condition(rule: &str, subject: &str, summary: String, action: &str, began: Micros) -> Condition {
    Condition {
        rule: rule.to_owned(),
        subject: Some(subject.to_owned()),
        severity: Severity::Warning,
        summary,
        action: action.to_owned(),
        began,
        ..Condition::default()
    }
}
