//! Turns the conditions that hold at each evaluation into alerts. Pure: time is always an argument.

mod clock;
mod silence;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::model::finding::Severity;
use crate::model::time::Micros;
pub use clock::EventClock;
pub use silence::{Silence, SilenceMatcher};

/// How many resolved alerts are kept for the dashboard.
const RESOLVED_KEPT: usize = 200;

/// Something wrong that holds now. The rule, host and subject identify it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    pub rule: String,
    pub host: Option<String>,
    /// A source, or a failing rule's name.
    pub subject: Option<String>,
    pub severity: Severity,
    pub summary: String,
    pub action: String,
    /// Worst first.
    pub clients: Vec<String>,
    pub began: Micros,
    /// How long it must hold, from the step that first sees it; 0 fires at once.
    pub pending: Micros,
    /// From the configuration.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr, TS)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AlertState {
    Firing,
    Pending,
    Resolved,
}

impl AlertState {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct Alert {
    pub state: AlertState,
    pub silenced: bool,
    pub rule: String,
    pub host: Option<String>,
    pub subject: Option<String>,
    /// Never falls while the alert fires, so that a storm on a threshold escalates once.
    pub severity: Severity,
    pub summary: String,
    pub action: String,
    pub clients: Vec<String>,
    pub began: Micros,
    pub pending: Micros,
    pub fired_at: Option<Micros>,
    pub resolved_at: Option<Micros>,
    /// Receivers know an alert by its labels, so these stay as they were when it fired.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// It is resolved only because it goes on at a higher severity.
    #[serde(skip)]
    pub is_superseded: bool,
}

impl From<&Condition> for Alert {
    fn from(condition: &Condition) -> Self {
        let Condition { rule, host, subject, severity, summary, action, clients, began, pending, labels } =
            condition.clone();
        Self {
            state: AlertState::Pending,
            silenced: false,
            rule,
            host,
            subject,
            severity,
            summary,
            action,
            clients,
            began,
            pending,
            fired_at: None,
            resolved_at: None,
            labels,
            is_superseded: false,
        }
    }
}

/// A pending or firing alert.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct OpenAlert {
    alert: Alert,
    first_seen: Micros,
    /// The first of the latest run of steps without its condition.
    clear_since: Option<Micros>,
    /// Receivers have heard of it, so they must hear of its end.
    announced: bool,
    /// Receivers know its present severity, and no silence has come since.
    up_to_date: bool,
    /// The severity that receivers know it by, where it has risen since.
    #[serde(default)]
    outdated_severity: Option<Severity>,
}

impl OpenAlert {
    fn new(condition: &Condition, now: Micros) -> Self {
        let mut open = Self {
            alert: Alert::from(condition),
            first_seen: now,
            clear_since: None,
            announced: false,
            up_to_date: false,
            outdated_severity: None,
        };
        open.hold(condition, now);
        open
    }

    /// Brings the alert up to date with its condition, which holds at `now`. It may fire or escalate.
    fn hold(&mut self, condition: &Condition, now: Micros) {
        let before = std::mem::replace(&mut self.alert, Alert::from(condition));
        self.clear_since = None;
        self.alert.began = before.began.min(condition.began);
        if before.state == AlertState::Firing {
            self.alert.state = AlertState::Firing;
            self.alert.fired_at = before.fired_at;
            self.alert.labels = before.labels;
            if condition.severity > before.severity {
                self.up_to_date = false;
                if self.announced {
                    self.outdated_severity.get_or_insert(before.severity);
                }
            } else {
                self.alert.severity = before.severity;
            }
        } else if condition.pending <= 0 || now.saturating_sub(self.first_seen) >= condition.pending {
            self.alert.state = AlertState::Firing;
            self.alert.fired_at = Some(now);
        }
    }

    /// Returns whether the alert stays open without its condition.
    fn linger(&mut self, now: Micros, keep_firing: Micros) -> bool {
        let clear_since = *self.clear_since.get_or_insert(now);
        self.alert.state == AlertState::Firing && now.saturating_sub(clear_since) < keep_firing
    }
}

/// Every alert and silence. Restored from its serialized form, it announces nothing twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Alerts {
    open: Vec<OpenAlert>,
    /// Newest first.
    resolved: VecDeque<Alert>,
    silences: Vec<Silence>,
    last_silence_id: u64,
}

impl Alerts {
    /// Returns what to announce: alerts that fired, escalated, outlived a silence or resolved.
    ///
    /// A firing alert resolves once its condition has been absent for `keep_firing`. Where a rule has not `judged` a
    /// host, it has said nothing: its alerts stay as they were and its conditions are ignored.
    pub fn step(
        &mut self,
        now: Micros,
        active: &[Condition],
        judged: &dyn Fn(&str, Option<&str>) -> bool,
        keep_firing: Micros,
    ) -> Vec<Alert> {
        let mut conditions: BTreeMap<_, &Condition> = BTreeMap::new();
        for condition in active.iter().filter(|condition| judged(&condition.rule, condition.host.as_deref())) {
            let identity = (condition.rule.clone(), condition.host.clone(), condition.subject.clone());
            let worst = conditions.entry(identity).or_insert(condition);
            if condition.severity > worst.severity {
                *worst = condition;
            }
        }

        let mut changes = Vec::new();
        for mut open in std::mem::take(&mut self.open) {
            let identity = (open.alert.rule.clone(), open.alert.host.clone(), open.alert.subject.clone());
            if let Some(condition) = conditions.remove(&identity) {
                open.hold(condition, now);
            } else if judged(&open.alert.rule, open.alert.host.as_deref()) && !open.linger(now, keep_firing) {
                changes.extend(self.close(open, now));
                continue;
            }
            self.open.push(open);
        }
        for condition in conditions.into_values() {
            self.open.push(OpenAlert::new(condition, now));
        }

        self.silences.retain(|silence| silence.until > now);
        self.mark_silenced();
        self.announce_firing(now, &mut changes);
        changes
    }

    /// Adds to `changes` each firing alert that its receivers do not know as it now is, unless it is silenced.
    fn announce_firing(&mut self, now: Micros, changes: &mut Vec<Alert>) {
        for open in self.open.iter_mut().filter(|open| open.alert.state == AlertState::Firing) {
            if !open.alert.silenced && !open.up_to_date {
                open.announced = true;
                changes.push(open.alert.clone());
                // Severity is a label, so to receivers the milder alert is another one, which has to end.
                if let Some(severity) = open.outdated_severity.take() {
                    let resolved = Alert { state: AlertState::Resolved, resolved_at: Some(now), ..open.alert.clone() };
                    changes.push(Alert { severity, is_superseded: true, ..resolved });
                }
            }
            open.up_to_date = !open.alert.silenced;
        }
    }

    /// Returns the resolution, if anyone is waiting for it.
    fn close(&mut self, open: OpenAlert, now: Micros) -> Option<Alert> {
        if open.alert.state != AlertState::Firing {
            return None;
        }
        let alert = Alert { state: AlertState::Resolved, resolved_at: Some(now), ..open.alert };
        self.resolved.push_front(alert.clone());
        self.resolved.truncate(RESOLVED_KEPT);
        let severity = open.outdated_severity.unwrap_or(alert.severity);
        open.announced.then_some(Alert { severity, ..alert })
    }

    /// Firing alerts, then pending ones, each worst first; then the latest resolved ones.
    pub fn list(&self) -> Vec<Alert> {
        let mut alerts: Vec<Alert> = self.open.iter().map(|open| open.alert.clone()).collect();
        alerts.sort_by_key(|alert| (alert.state, std::cmp::Reverse(alert.severity)));
        alerts.extend(self.resolved.iter().cloned());
        alerts
    }

    /// The firing alerts that no silence covers at `now`.
    pub fn firing(&self, now: Micros) -> Vec<Alert> {
        let silences = self.silences(now);
        self.open
            .iter()
            .map(|open| &open.alert)
            .filter(|alert| alert.state == AlertState::Firing)
            .filter(|alert| !silences.iter().any(|silence| silence.matcher.matches(alert)))
            .map(|alert| Alert { silenced: false, ..alert.clone() })
            .collect()
    }
}
