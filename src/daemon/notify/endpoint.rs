//! One HTTP attempt at one receiver. The URL and the token never leave this file, even inside an error.

use std::error::Error;
use std::io;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode, redirect};
use serde_json::Value;
use url::{Host, Url};

use crate::config::{NotifierConfig, NotifierKind};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A longer `Retry-After` is taken for a mistake, such as an epoch.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const ALERTS_PATH: &str = "/api/v2/alerts";

pub struct ReceiverEndpoint {
    client: Client,
    url: Url,
}

#[derive(Debug)]
pub struct DeliveryFailure {
    pub reason: String,
    pub retryable: bool,
    /// What the receiver asked for; zero if nothing.
    pub wait: Duration,
}

impl ReceiverEndpoint {
    /// `environment` looks up a variable.
    pub fn new(config: &NotifierConfig, environment: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let variable = |key: &str, name: &str| {
            // A secret pasted in place of the variable's name must not be echoed.
            let is_name = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
            let shown = if is_name { name } else { "an environment variable" };
            let value = environment(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
            value.ok_or_else(|| anyhow!("`{key}` names {shown}, which is not set"))
        };
        let url = match (&config.url, &config.url_env) {
            (Some(url), None) => url.clone(),
            (None, Some(name)) => variable("url_env", name)?,
            _ => bail!("give either `url` or `url_env`"),
        };
        let mut url = Url::parse(&url).context("the URL is not valid")?;
        ensure!(matches!(url.scheme(), "http" | "https"), "the URL must begin with http:// or https://");
        if config.kind == NotifierKind::Alertmanager {
            let path = format!("{}{ALERTS_PATH}", url.path().trim_end_matches('/').trim_end_matches(ALERTS_PATH));
            url.set_path(&path);
        }

        let mut headers = HeaderMap::new();
        if let Some(name) = &config.token_env {
            let token = variable("token_env", name)?;
            let mut bearer =
                HeaderValue::from_str(&format!("Bearer {token}")).context("the token cannot be sent in a header")?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        let mut client = Client::builder()
            .user_agent(concat!("retryscope/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .timeout(TIMEOUT)
            // A redirect would turn the POST into a GET that succeeds and delivers nothing.
            .redirect(redirect::Policy::none());
        if is_loopback(&url) {
            client = client.no_proxy();
        }
        Ok(Self { client: client.build().context("cannot set up an HTTP client")?, url })
    }

    pub async fn post(&self, body: Value) -> Result<(), DeliveryFailure> {
        let sent = self.client.post(self.url.clone()).json(&body).send().await;
        let response =
            sent.map_err(|error| DeliveryFailure { reason: describe(&error), retryable: true, wait: Duration::ZERO })?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        Err(DeliveryFailure {
            // The body is left out because error pages repeat the URL.
            reason: format!("the receiver answered {status}"),
            retryable: status.is_server_error()
                || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT),
            wait: asked.and_then(|value| retry_after(value, SystemTime::now())).unwrap_or_default(),
        })
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let wait = match value.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?,
    };
    Some(wait.min(LONGEST_WAIT))
}

/// Uses fixed words only, as the library's own messages quote the URL or its host.
fn describe(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return format!("no answer within {} s", TIMEOUT.as_secs());
    }
    let stage = if error.is_connect() { "cannot connect" } else { "the request failed" };
    let mut cause = error.source();
    while let Some(inner) = cause {
        if let Some(code) = inner.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) {
            return format!("{stage}: {}", io::Error::from_raw_os_error(code));
        }
        cause = inner.source();
    }
    format!("{stage}: check the host name, the scheme and the certificate")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        let date = httpdate::fmt_http_date(now + Duration::from_secs(90));
        assert_eq!(retry_after("7", now), Some(Duration::from_secs(7)));
        assert_eq!(retry_after(&date, now), Some(Duration::from_secs(90)));
        assert_eq!(retry_after("1800000090", now), Some(LONGEST_WAIT));
        assert_eq!(retry_after("soon", now), None);
    }
}
