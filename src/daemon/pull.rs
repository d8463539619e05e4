//! Sources of client metrics that the configuration turns on: Prometheus scrape targets and StatsD.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::UdpSocket;
use url::Url;

use super::intake::Payload;
use super::{Daemon, wall_clock};
use crate::telemetry::Kind;
use crate::{config, telemetry};

const MAX_SCRAPE_BYTES: usize = 32 << 20;
const STATSD_FLUSH: Duration = Duration::from_secs(1);
const STATSD_FLUSH_BYTES: usize = 4 << 20;

pub async fn start(daemon: &Arc<Daemon>, config: &config::DaemonConfig) -> anyhow::Result<()> {
    let interval = config.scrape_interval.0.unsigned_abs().max(Duration::from_millis(100));
    for target in &config.scrape {
        let client = reqwest::Client::builder().no_proxy().timeout(interval.max(Duration::from_secs(5))).build()?;
        tokio::spawn(scrape_for_ever(daemon.clone(), client, target.clone(), interval));
    }
    if let Some(address) = config.statsd {
        let socket =
            UdpSocket::bind(address).await.with_context(|| format!("cannot listen for StatsD on {address}"))?;
        tokio::spawn(receive_statsd(daemon.clone(), socket));
    }
    Ok(())
}

/// Stores what was parsed from so many bytes, and records on the source whether that failed.
async fn submit(daemon: &Daemon, name: &str, kind: &'static str, parsed: anyhow::Result<(telemetry::Parsed, usize)>) {
    let stored = async {
        let (parsed, size) = parsed?;
        let room = daemon.intake.reserve(size).context("the queue was full, and samples were dropped")?;
        daemon
            .intake
            .submit(name, kind, Payload::Telemetry(parsed), room)
            .await
            .context("the store refused its samples")
    };
    let error = stored.await.err().map(|error| format!("{error:#}"));
    let mut state = daemon.state.lock();
    state.sources.entry(name, kind).error = error;
}

async fn scrape_for_ever(daemon: Arc<Daemon>, client: reqwest::Client, target: Url, interval: Duration) {
    // The URL itself may hold a password or a token.
    let instance =
        format!("{}:{}", target.host_str().unwrap_or_default(), target.port_or_known_default().unwrap_or_default());
    let name = format!("{instance}{}", crate::redact::path(target.path()));
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    while !daemon.is_stopping() {
        ticks.tick().await;
        let parsed = fetch(&client, &target).await.map(|body| {
            let settings = daemon.settings();
            let mut parsed =
                telemetry::parse(Kind::PrometheusText, &body, &name, wall_clock(), &settings.job.options.metrics);
            for sample in &mut parsed.samples {
                set_instance(&mut sample.labels, &name);
            }
            (parsed, body.len())
        });
        submit(&daemon, &name, "scrape", parsed).await;
    }
}

/// A series' own `instance` moves to `exported_instance`, as in Prometheus, so that a federation's series stay apart.
fn set_instance(labels: &mut BTreeMap<String, String>, target: &str) {
    let mut label = "instance".to_owned();
    let mut value = target.to_owned();
    while let Some(displaced) = labels.insert(label.clone(), value) {
        label = format!("exported_{label}");
        value = displaced;
    }
}

async fn fetch(client: &reqwest::Client, target: &Url) -> anyhow::Result<Vec<u8>> {
    let response = client.get(target.clone()).header("accept", "text/plain;version=0.0.4").send().await;
    let mut response = response.and_then(reqwest::Response::error_for_status).map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_SCRAPE_BYTES, "its metrics are larger than 32 MiB");
    }
    Ok(body)
}

async fn receive_statsd(daemon: Arc<Daemon>, socket: UdpSocket) {
    let mut datagram = vec![0; 64 << 10];
    while !daemon.is_stopping() {
        let mut lines = Vec::new();
        let flush_at = tokio::time::Instant::now() + STATSD_FLUSH;
        while lines.len() < STATSD_FLUSH_BYTES
            && let Ok(Ok(length)) = tokio::time::timeout_at(flush_at, socket.recv(&mut datagram)).await
        {
            lines.extend_from_slice(datagram[..length].trim_ascii_end());
            lines.push(b'\n');
        }
        if !lines.is_empty() {
            let daemon = daemon.clone();
            tokio::spawn(async move {
                let settings = daemon.settings();
                let parsed =
                    telemetry::parse(Kind::Statsd, &lines, "statsd", wall_clock(), &settings.job.options.metrics);
                submit(&daemon, "statsd", "statsd", Ok((parsed, lines.len()))).await;
            });
        }
    }
}
