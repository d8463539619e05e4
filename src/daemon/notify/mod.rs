//! Delivers alerts to Alertmanager, webhooks and Slack. A slow receiver delays neither evaluation nor the others.

mod endpoint;
mod payload;
mod queue;
mod slack;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::alerts::{Alert, AlertState, Condition};
use crate::config::{NotifierConfig, NotifierKind};
use crate::model::finding::Severity;
use endpoint::ReceiverEndpoint;
pub use queue::NotifierHealth;
use queue::Queue;

/// Alertmanager forgets its alerts when it restarts, and ends those that are not renewed.
const RESEND_INTERVAL: Duration = Duration::from_secs(60);
const DRAIN_CHECK: Duration = Duration::from_millis(10);

/// Queues are in memory: dropping this, or a crash, loses what has not been delivered.
pub struct Notifiers {
    notifiers: Vec<Notifier>,
}

struct Notifier {
    queue: Arc<Queue>,
    worker: JoinHandle<()>,
    resent_at: Mutex<Option<Instant>>,
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.worker.abort();
    }
}

impl Notifiers {
    /// Must be called inside a Tokio runtime.
    pub fn start(configs: &[NotifierConfig], dashboard_url: &str) -> anyhow::Result<Self> {
        let mut notifiers = Vec::new();
        for (index, config) in configs.iter().enumerate() {
            let name = name_of(index, config);
            let queue = queue_for(&name, config, dashboard_url).with_context(|| format!("notifier {name}"))?;
            let queue = Arc::new(queue);
            let worker = tokio::spawn(Arc::clone(&queue).run());
            notifiers.push(Notifier { queue, worker, resent_at: Mutex::new(None) });
        }
        Ok(Self { notifiers })
    }

    /// Queues `changes` for every receiver, and `firing` for Alertmanager once a minute. Never blocks.
    pub fn announce(&self, changes: &[Alert], firing: &[Alert]) {
        self.announce_at(changes, firing, Instant::now());
    }

    fn announce_at(&self, changes: &[Alert], firing: &[Alert], now: Instant) {
        for Notifier { queue, resent_at, .. } in &self.notifiers {
            let mut resent_at = resent_at.lock();
            let is_due = resent_at.is_none_or(|at| now.duration_since(at) >= RESEND_INTERVAL);
            // Resends wait for an empty queue, so that they do not pile up behind an outage.
            if queue.kind == NotifierKind::Alertmanager && is_due && queue.is_idle() {
                *resent_at = Some(now);
                let unchanged = firing.iter().filter(|&alert| !changes.contains(alert));
                let all: Vec<Alert> = changes.iter().chain(unchanged).cloned().collect();
                queue.push(&all);
            } else {
                queue.push(changes);
            }
        }
    }

    pub fn health(&self) -> Vec<NotifierHealth> {
        self.notifiers.iter().map(|notifier| notifier.queue.health()).collect()
    }

    /// Whether nothing is queued or in flight.
    pub fn is_idle(&self) -> bool {
        self.notifiers.iter().all(|notifier| notifier.queue.is_idle())
    }

    /// Waits until idle, for at most `limit`.
    pub async fn drain(&self, limit: Duration) {
        let started = Instant::now();
        while !self.is_idle() && started.elapsed() < limit {
            tokio::time::sleep(DRAIN_CHECK).await;
        }
    }
}

/// Sends a test alert to each receiver, once, and returns each one's name and outcome.
pub async fn send_test(
    configs: &[NotifierConfig],
    labels: BTreeMap<String, String>,
    dashboard_url: &str,
) -> Vec<(String, Result<(), String>)> {
    let now = Timestamp::now().as_microsecond();
    let condition = Condition {
        rule: "retryscope_test".to_owned(),
        severity: Severity::Info,
        summary: "This is a test alert from retryscope.".to_owned(),
        action: "None: alerts reach this receiver.".to_owned(),
        began: now,
        labels,
        ..Condition::default()
    };
    let alerts = [Alert { state: AlertState::Firing, fired_at: Some(now), ..Alert::from(&condition) }];
    let mut attempts = Vec::new();
    for (index, config) in configs.iter().enumerate() {
        attempts.push(try_once(name_of(index, config), config, dashboard_url, &alerts));
    }
    join_all(attempts).await
}

async fn try_once(
    name: String,
    config: &NotifierConfig,
    dashboard_url: &str,
    alerts: &[Alert],
) -> (String, Result<(), String>) {
    let outcome = match queue_for(&name, config, dashboard_url) {
        Ok(queue) => queue.attempt(alerts).await.map_err(|failure| failure.reason),
        Err(error) => Err(format!("{error:#}")),
    };
    (name, outcome)
}

fn name_of(index: usize, config: &NotifierConfig) -> String {
    format!("{}-{}", config.kind.name(), index + 1)
}

fn queue_for(name: &str, config: &NotifierConfig, dashboard_url: &str) -> anyhow::Result<Queue> {
    let endpoint = ReceiverEndpoint::new(config, |variable| std::env::var(variable).ok())?;
    Ok(Queue::new(name.to_owned(), config.kind, endpoint, dashboard_url))
}
