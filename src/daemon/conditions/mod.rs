//! What the rules say at one moment, as the conditions that open and close alerts.

mod circumstances;

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::alerts::{Alert, AlertState, Alerts, Condition};
use crate::config::Config;
use crate::model::finding::{Finding, Paging, Severity};
use crate::model::time::{MINUTE, Micros, SECOND};
use crate::rules::{Judgement, Rules};
use crate::sql;
use crate::sql::Engine;
use circumstances::Circumstances;

pub const RULE_FAILED: &str = "rule_failed";
pub const SOURCE_SILENT: &str = "source_silent";
pub const SOURCE_UNREADABLE: &str = "source_unreadable";
pub const DAEMON_PROBLEM: &str = "daemon_problem";
/// The alerts about retryscope's own sight.
pub const OWN_ALERTS: [&str; 4] = [RULE_FAILED, SOURCE_SILENT, SOURCE_UNREADABLE, DAEMON_PROBLEM];

/// A finding is still going on if its last evidence is this recent.
const STILL_GOING: Micros = 30 * SECOND;
/// The Host header is the client's to choose. Past this many, hosts that the configuration does not name share an alert.
const MOST_HOST_ALERTS: usize = 20;

const HOSTS_HEARD: &str = include_str!("../../../queries/analysis/alert_hosts_heard.sql");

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
struct HeardHost {
    host: Option<String>,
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
        let heard: Vec<HeardHost> = engine.rows(HOSTS_HEARD, &[sql::time("since", now - STILL_GOING)]).await?;
        verdicts.hosts_heard.extend(heard.into_iter().filter_map(|row| row.host));
        let active: Vec<&Finding> = judgement.findings.iter().filter(is_alerting).collect();
        if active.is_empty() {
            return Ok(verdicts);
        }
        let since = active.iter().map(|finding| finding.to.as_microsecond()).fold(now, Micros::min) - 2 * STILL_GOING;
        let circumstances = Circumstances::gather(engine, judgement, &active, since, is_going_on).await?;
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
