//! The scenario file. Times are seconds from the scenario's start, and rates are per second.

use std::net::Ipv4Addr;
use std::num::NonZeroU32;

use serde::Deserialize;

use super::Style;
use super::policy::Policy;
use super::service::{MOST_UPSTREAM_TRIES, Service};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub seed: u64,
    /// Epoch seconds.
    pub start: i64,
    /// No request begins after this. It may be infinite.
    pub seconds: f64,
    pub expect: Expect,
    pub(super) omit: Vec<Omit>,
    pub(super) services: Vec<Service>,
    pub(super) clients: Vec<Group>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            seed: 1,
            start: 1_773_151_200,
            seconds: 120.0,
            expect: Expect::default(),
            omit: Vec::new(),
            services: vec![Service::default()],
            clients: Vec::new(),
        }
    }
}

/// What an analysis of the scenario's log should find.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    pub style: Style,
    pub must: Vec<Must>,
    /// Rules that must not fire.
    pub never: Vec<String>,
    /// Prefixes of the clients that may be accused of retrying badly.
    pub suspects: Vec<String>,
}

/// A finding that must be made.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Must {
    pub rule: String,
    pub client: Option<String>,
}

/// A field that the JSON log leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Omit {
    ClientId,
    Org,
    Host,
    RequestTime,
    RequestLength,
    UserAgent,
    RetryAfter,
    RatelimitReset,
    ErrorCode,
    IdempotencyKey,
    UpstreamStatus,
}

/// A stretch of time, which comes back `every` so many seconds.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Span {
    pub from: f64,
    pub to: f64,
    pub every: Option<f64>,
}

impl Default for Span {
    fn default() -> Self {
        Self { from: 0.0, to: f64::INFINITY, every: None }
    }
}

impl Span {
    /// How far through the span `now` is, from 0 to 1.
    pub fn progress(&self, now: f64) -> Option<f64> {
        let elapsed = self.every.map_or(now - self.from, |every| (now - self.from) % every);
        let length = self.to - self.from;
        (now >= self.from && elapsed < length).then_some(elapsed / length)
    }
}

/// Clients that behave alike.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Group {
    /// The client id. Members of a larger group are `name-1`, `name-2` and so on.
    pub name: String,
    pub count: NonZeroU32,
    /// At 0 the members are equally busy. At 2, the first thousandth of them sends a tenth of the work.
    pub skew: f64,
    /// New operations of the whole group.
    pub rate: f64,
    /// Members take turns at even intervals, in place of Poisson arrivals.
    pub periodic: bool,
    /// Operations that one member starts together.
    pub burst: NonZeroU32,
    /// When new operations start. Their retries may come later.
    pub active: Span,
    pub surges: Vec<Surge>,
    /// The `host` of the service to call, by default the first.
    pub host: Option<String>,
    pub method: String,
    /// With `{id}` in it each operation has its own URL; without, all share one.
    pub url: String,
    /// Bytes of query string to add, which differ by operation.
    pub padding: u16,
    /// The least and the greatest request length.
    pub length: [u32; 2],
    pub idempotency_keys: bool,
    /// Sends `x-stainless-retry-count`, which knows nothing of the `outer` layer.
    pub attempt_header: bool,
    /// By default each client is its own org, at its own address.
    pub org: Option<String>,
    pub address: Option<Ipv4Addr>,
    pub user_agent: String,
    pub deployment: String,
    /// The client hangs up after this long, which is logged as 499.
    pub timeout: f64,
    pub retry: Policy,
    /// Runs `retry` afresh each time that it gives up.
    pub outer: Option<Policy>,
    /// Workers that each take up an operation once its first attempt has failed.
    pub fan_out: u8,
    pub batch: Option<Batch>,
    pub upgrade: Option<Upgrade>,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            name: "client".into(),
            count: NonZeroU32::MIN,
            skew: 0.0,
            rate: 1.0,
            periodic: false,
            burst: NonZeroU32::MIN,
            active: Span::default(),
            surges: Vec::new(),
            host: None,
            method: "GET".into(),
            url: "/v1/items/{id}".into(),
            padding: 0,
            length: [214, 214],
            idempotency_keys: false,
            attempt_header: false,
            org: None,
            address: None,
            user_agent: "example-sdk/2.3.0".into(),
            deployment: "v1".into(),
            timeout: f64::INFINITY,
            retry: Policy::default(),
            outer: None,
            fan_out: 1,
            batch: None,
            upgrade: None,
        }
    }
}

impl Group {
    /// The mean time between bursts of new work.
    pub fn interval(&self, now: f64) -> f64 {
        let surge = self.surges.iter().find(|surge| surge.during.progress(now).is_some());
        f64::from(self.burst.get()) / (self.rate * surge.map_or(1.0, |surge| surge.factor))
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Surge {
    pub during: Span,
    pub factor: f64,
}

/// Requests that carry many items. When only some fail, the status is 207.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Batch {
    pub items: u16,
    /// The chance that an item fails.
    pub failure: f64,
    pub resend: Resend,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Resend {
    Whole,
    Failed,
}

/// A release, which operations that start from `at` onwards use.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Upgrade {
    pub at: f64,
    pub user_agent: String,
    pub deployment: String,
    pub retry: Option<Policy>,
}

impl Scenario {
    /// The last `start` that leaves room for four-digit years.
    pub const LATEST_START: i64 = 200_000_000_000;

    pub fn parse(text: &str) -> Result<Self, toml::de::Error> {
        let scenario: Self = toml::from_str(text)?;
        scenario.check().map_err(<toml::de::Error as serde::de::Error>::custom)?;
        Ok(scenario)
    }

    /// Changes the number of clients in the largest group, and keeps its total rate.
    pub fn resize_largest_group(&mut self, count: NonZeroU32) {
        if let Some(group) = self.clients.iter_mut().max_by_key(|group| group.count) {
            group.count = count;
        }
    }

    pub(super) fn service_of(&self, group: &Group) -> Option<usize> {
        self.services.iter().position(|service| group.host.as_ref().is_none_or(|host| *host == service.host))
    }

    fn check(&self) -> Result<(), String> {
        require((0..=Self::LATEST_START).contains(&self.start), "start", "must be a time in epoch seconds")?;
        require(!self.clients.is_empty(), "clients", "a scenario needs at least one [[clients]] table")?;
        for service in &self.services {
            let host = &service.host;
            let tries_fit = (1..=MOST_UPSTREAM_TRIES).contains(&service.upstream_tries);
            require(tries_fit, host, &format!("upstream_tries must be from 1 to {MOST_UPSTREAM_TRIES}"))?;
            require_plain(host)?;
        }
        for group in &self.clients {
            let name = &group.name;
            let mut rates = group.surges.iter().map(|surge| surge.factor).chain([1.0]).map(|by| by * group.rate);
            require(rates.all(|rate| rate > 0.0 && rate <= 1e7), name, "rate must stay above 0 and within 1e7")?;
            require(group.length[0] <= group.length[1], name, "length must be [least, greatest]")?;
            require(group.active.every.is_none(), name, "active cannot recur; use surges")?;
            require(self.service_of(group).is_some(), name, "no service has this group's host")?;
            let upgrade = group.upgrade.iter().flat_map(|upgrade| [&upgrade.user_agent, &upgrade.deployment]);
            let texts = [name, &group.method, &group.url, &group.user_agent, &group.deployment];
            for text in texts.into_iter().chain(&group.org).chain(upgrade) {
                require_plain(text)?;
            }
        }
        Ok(())
    }
}

fn require(holds: bool, subject: &str, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{subject:?}: {problem}")) }
}

/// Lines are written without escaping, for speed.
fn require_plain(text: &str) -> Result<(), String> {
    let plain = !text.contains(|c: char| c.is_control() || c == '"' || c == '\\');
    require(plain, text, "quotes, backslashes and control characters are not allowed")
}
