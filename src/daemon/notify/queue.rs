//! One receiver's bounded queue, delivered in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use ts_rs::TS;

use super::endpoint::{DeliveryFailure, ReceiverEndpoint};
use super::{payload, slack};
use crate::config::NotifierKind;
use crate::daemon::alerts::Alert;
use crate::words;

/// How many messages may wait. The oldest is dropped first, because later ones tell the present state.
pub const CAPACITY: usize = 1000;
const ALERTMANAGER_BATCH: usize = 64;
/// Gives up on a message after one to two hours, since the network that it needs may be part of the incident.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_jitter()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(60))
    .with_max_times(68);

/// Counts are of messages since the start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, TS)]
pub struct NotifierHealth {
    /// The kind and the place in the configuration, such as `slack-2`.
    pub name: String,
    pub sent: u64,
    /// Refused for good, or given up on.
    pub failed: u64,
    /// Pushed out of a full queue.
    pub dropped: u64,
    /// Waiting or in flight.
    pub queued: usize,
    /// Why the latest attempt failed, if it did.
    pub last_error: Option<String>,
}

impl NotifierHealth {
    /// What to tell the user while the receiver has not had the latest message.
    pub fn problem(&self) -> Option<String> {
        let error = self.last_error.as_ref()?;
        let fate = match self.queued {
            0 => "The last message to it was lost".to_owned(),
            queued => format!("It is still owed {}", words::counted(queued as u64, "message")),
        };
        Some(format!("Alerts are not reaching {}: {error}. {fate}.", self.name))
    }
}

#[derive(Default)]
struct DeliveryBacklog {
    waiting: VecDeque<Vec<Alert>>,
    health: NotifierHealth,
}

pub struct Queue {
    pub kind: NotifierKind,
    endpoint: ReceiverEndpoint,
    dashboard_url: String,
    state: Mutex<DeliveryBacklog>,
    wake: Notify,
}

impl Queue {
    pub fn new(name: String, kind: NotifierKind, endpoint: ReceiverEndpoint, dashboard_url: &str) -> Self {
        let state =
            DeliveryBacklog { waiting: VecDeque::new(), health: NotifierHealth { name, ..NotifierHealth::default() } };
        Self { kind, endpoint, dashboard_url: dashboard_url.to_owned(), state: Mutex::new(state), wake: Notify::new() }
    }

    pub fn push(&self, alerts: &[Alert]) {
        let per_message = match self.kind {
            NotifierKind::Alertmanager => ALERTMANAGER_BATCH,
            NotifierKind::Webhook => 1,
            NotifierKind::Slack => slack::ALERTS_PER_MESSAGE,
        };
        // People who read "resolved" beside an escalation would take the trouble to be over.
        let is_wanted = |alert: &&Alert| !(alert.is_superseded && self.kind == NotifierKind::Slack);
        let alerts: Vec<Alert> = alerts.iter().filter(is_wanted).cloned().collect();
        let mut state = self.state.lock();
        for message in alerts.chunks(per_message) {
            if state.waiting.len() == CAPACITY {
                state.waiting.pop_front();
                state.health.dropped += 1;
            } else {
                state.health.queued += 1;
            }
            state.waiting.push_back(message.to_vec());
            self.wake.notify_one();
        }
    }

    pub fn health(&self) -> NotifierHealth {
        self.state.lock().health.clone()
    }

    pub fn is_idle(&self) -> bool {
        self.state.lock().health.queued == 0
    }

    /// Builds the body anew for each attempt, so that its times are fresh.
    pub async fn attempt(&self, alerts: &[Alert]) -> Result<(), DeliveryFailure> {
        let body = match (self.kind, alerts) {
            (_, []) => return Ok(()),
            (NotifierKind::Alertmanager, _) => {
                payload::alertmanager(alerts, &self.dashboard_url, Timestamp::now().as_microsecond())
            }
            (NotifierKind::Webhook, [alert, ..]) => payload::webhook(alert, &self.dashboard_url),
            (NotifierKind::Slack, _) => slack::message(alerts, &self.dashboard_url),
        };
        let outcome = self.endpoint.post(body).await;
        self.state.lock().health.last_error = outcome.as_ref().err().map(|failure| failure.reason.clone());
        outcome
    }

    pub async fn run(self: Arc<Self>) {
        loop {
            let next = self.state.lock().waiting.pop_front();
            match next {
                Some(alerts) => self.deliver(&alerts).await,
                None => self.wake.notified().await,
            }
        }
    }

    async fn deliver(&self, alerts: &[Alert]) {
        let attempt = move || self.attempt(alerts);
        let outcome = attempt.retry(BACKOFF).when(is_retryable).adjust(delay).await;
        self.record(&outcome);
        if let Err(failure) = outcome {
            // The receiver's request to wait holds for the next message too.
            tokio::time::sleep(failure.wait).await;
        }
    }

    fn record(&self, outcome: &Result<(), DeliveryFailure>) {
        let mut state = self.state.lock();
        state.health.queued -= 1;
        match outcome {
            Ok(()) => state.health.sent += 1,
            Err(failure) => {
                state.health.failed += 1;
                tracing::warn!("notifier {} lost a message: {}", state.health.name, failure.reason);
            }
        }
    }
}

fn is_retryable(failure: &DeliveryFailure) -> bool {
    failure.retryable
}

/// The backoff comes on top of `Retry-After`, so that senders told the same wait do not return together.
fn delay(failure: &DeliveryFailure, backoff: Option<Duration>) -> Option<Duration> {
    backoff.map(|backoff| failure.wait + backoff)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_never_comes_before_the_wait_is_over() {
        let failure = DeliveryFailure { reason: String::new(), retryable: true, wait: Duration::from_secs(30) };
        assert_eq!(delay(&failure, Some(Duration::from_secs(2))), Some(Duration::from_secs(32)));
        assert_eq!(delay(&failure, None), None);
    }
}
