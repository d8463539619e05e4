//! Tests of delivery, against a receiver on loopback.

use std::collections::VecDeque;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::*;
use crate::model::time::SECOND;

const DASHBOARD: &str = "http://127.0.0.1:9000/";
const LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Post {
    path: String,
    headers: HeaderMap,
    body: Value,
}

/// Answers with the given statuses in turn, and then with 200.
struct Receiver {
    url: String,
    statuses: Mutex<VecDeque<u16>>,
    posts: Mutex<Vec<Post>>,
}

impl Receiver {
    async fn start(statuses: &[u16]) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver = Arc::new(Self {
            url: format!("http://{}/hush", listener.local_addr().unwrap()),
            statuses: Mutex::new(statuses.iter().copied().collect()),
            posts: Mutex::default(),
        });
        let router: Router = Router::new().fallback(receive).with_state(Arc::clone(&receiver));
        tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
        receiver
    }

    fn posts(&self) -> Vec<Post> {
        self.posts.lock().clone()
    }
}

async fn receive(
    State(receiver): State<Arc<Receiver>>,
    uri: Uri,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> (StatusCode, String) {
    receiver.posts.lock().push(Post { path: uri.path().to_owned(), headers, body });
    let status = receiver.statuses.lock().pop_front().unwrap_or(200);
    (StatusCode::from_u16(status).unwrap(), uri.to_string())
}

fn config(kind: NotifierKind, url: &str) -> NotifierConfig {
    NotifierConfig { kind, url: Some(url.to_owned()), url_env: None, token_env: None }
}

fn firing() -> Alert {
    let condition = Condition {
        rule: "retry_storm".into(),
        host: Some("api".into()),
        severity: Severity::Critical,
        summary: "Retries double the load.".into(),
        action: "Throttle acme.".into(),
        clients: vec!["acme".into(), "globex".into()],
        began: 100 * SECOND,
        ..Condition::default()
    };
    Alert { state: AlertState::Firing, fired_at: Some(130 * SECOND), ..Alert::from(&condition) }
}

fn resolved() -> Alert {
    Alert { state: AlertState::Resolved, resolved_at: Some(400 * SECOND), ..firing() }
}

#[tokio::test]
async fn every_alertmanager_gets_resends_and_a_webhook_does_not() {
    let receivers = [Receiver::start(&[]).await, Receiver::start(&[]).await, Receiver::start(&[]).await];
    let configs = [
        config(NotifierKind::Alertmanager, &receivers[0].url),
        config(NotifierKind::Alertmanager, &format!("{}/api/v2/alerts", receivers[1].url)),
        config(NotifierKind::Webhook, &receivers[2].url),
    ];
    let notifiers = Notifiers::start(&configs, DASHBOARD).unwrap();
    let start = Instant::now();
    for (seconds, changes) in [(0, vec![firing()]), (59, vec![]), (60, vec![])] {
        notifiers.announce_at(&changes, &[firing()], start + Duration::from_secs(seconds));
        notifiers.drain(LIMIT).await;
    }
    let sent: Vec<u64> = notifiers.health().iter().map(|health| health.sent).collect();
    assert_eq!(sent, [2, 2, 1]);
    for post in receivers[..2].iter().flat_map(|receiver| receiver.posts()) {
        assert_eq!((post.path.as_str(), post.body.as_array().unwrap().len()), ("/hush/api/v2/alerts", 1));
    }
}

#[test]
fn alertmanager_sees_one_identity_that_ends_by_the_wall_clock() {
    let body = payload::alertmanager(&[firing(), resolved()], DASHBOARD, 3600 * SECOND);
    assert_eq!(
        body[0]["labels"],
        json!({"alertname": "retry_storm", "host": "api", "job": "retryscope", "severity": "critical"})
    );
    assert_eq!(body[0]["labels"], body[1]["labels"]);
    assert_eq!(body[0]["annotations"]["clients"], "acme, globex");
    assert_eq!(body[0]["generatorURL"], "http://127.0.0.1:9000/#from=100000");
    assert_eq!(body[0]["endsAt"], "1970-01-01T01:04:00Z");
    assert_eq!(body[1]["endsAt"], "1970-01-01T01:00:00Z");
}

#[tokio::test]
async fn a_retry_keeps_the_order() {
    let receiver = Receiver::start(&[429]).await;
    let notifiers = Notifiers::start(&[config(NotifierKind::Webhook, &receiver.url)], DASHBOARD).unwrap();
    notifiers.announce(&[firing(), resolved()], &[]);
    assert!(!notifiers.is_idle());
    notifiers.drain(LIMIT).await;
    let posts = receiver.posts();
    let statuses: Vec<&str> = posts.iter().map(|post| post.body["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, ["firing", "firing", "resolved"]);
    assert_eq!(posts[0].body["groupKey"], posts[2].body["groupKey"]);
    assert_eq!(notifiers.health(), [NotifierHealth { name: "webhook-1".into(), sent: 2, ..NotifierHealth::default() }]);
}

#[tokio::test]
async fn a_final_error_is_not_retried() {
    let receiver = Receiver::start(&[404]).await;
    let notifiers = Notifiers::start(&[config(NotifierKind::Slack, &receiver.url)], DASHBOARD).unwrap();
    notifiers.announce(&[firing()], &[]);
    notifiers.drain(LIMIT).await;
    let health = notifiers.health().remove(0);
    assert_eq!((receiver.posts().len(), health.failed), (1, 1));
    assert_eq!(health.last_error.as_deref(), Some("the receiver answered 404 Not Found"));
}

#[tokio::test]
async fn a_full_queue_counts_what_it_drops() {
    let receiver = Receiver::start(&[]).await;
    let notifiers = Notifiers::start(&[config(NotifierKind::Webhook, &receiver.url)], DASHBOARD).unwrap();
    notifiers.announce(&vec![firing(); queue::CAPACITY + 3], &[]);
    let health = notifiers.health().remove(0);
    assert_eq!((health.queued, health.dropped), (queue::CAPACITY, 3));
}

#[tokio::test]
async fn the_url_and_the_token_can_come_from_the_environment() {
    let receiver = Receiver::start(&[]).await;
    let config: NotifierConfig = toml::from_str("kind = 'webhook'\nurl_env = 'URL'\ntoken_env = 'TOKEN'").unwrap();
    let environment = |name: &str| Some(if name == "URL" { receiver.url.clone() } else { "dummy\n".to_owned() });
    ReceiverEndpoint::new(&config, environment).unwrap().post(json!({})).await.unwrap();
    assert_eq!(receiver.posts()[0].headers["authorization"], "Bearer dummy");
    let error = ReceiverEndpoint::new(&config, |_| None).err().unwrap();
    assert_eq!(error.to_string(), "`url_env` names URL, which is not set");
}

#[tokio::test]
async fn a_test_alert_reports_each_receiver_and_no_secret() {
    let working = Receiver::start(&[]).await;
    let broken = Receiver::start(&[500]).await;
    let configs = [
        config(NotifierKind::Slack, &working.url),
        config(NotifierKind::Slack, &broken.url),
        config(NotifierKind::Slack, &working.url.replace("http:", "https:")),
        config(NotifierKind::Slack, "hush"),
        NotifierConfig { token_env: Some("hush-token".into()), ..config(NotifierKind::Webhook, &working.url) },
    ];
    let outcomes = send_test(&configs, BTreeMap::new(), DASHBOARD).await;
    let delivered: Vec<bool> = outcomes.iter().map(|(_, outcome)| outcome.is_ok()).collect();
    assert_eq!(delivered, [true, false, false, false, false]);
    let shown = format!("{outcomes:?} {configs:?}");
    assert!(!shown.contains("hush") && !shown.contains("127.0.0.1"), "{shown}");
}

#[test]
fn slack_text_is_escaped_and_within_limits() {
    let long = "<&>".repeat(3000);
    let clients = vec!["<!channel>".to_owned(), long.clone()];
    let alert = Alert { host: Some(long.clone()), summary: long.clone(), action: long, clients, ..firing() };
    let message = slack::message(&vec![alert; slack::ALERTS_PER_MESSAGE], DASHBOARD);
    let section = message["blocks"][0]["text"]["text"].as_str().unwrap();
    assert!(section.len() <= 3000 && section.contains("Worst clients: &lt;!channel&gt;"));
    assert!(!section.contains('<') && !message["text"].as_str().unwrap().contains('<'));
    assert_eq!(section.matches('&').count(), section.matches(';').count());
    assert!(message.to_string().len() < 12_000);
}
