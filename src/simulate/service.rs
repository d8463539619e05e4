//! How a simulated service answers: limits first, then capacity, then scripted errors.

use std::num::NonZeroU32;

use hashbrown::HashMap;
use rand::Rng;
use rand::rngs::StdRng;
use serde::Deserialize;

use super::scenario::{Group, Span};
use super::{SECOND, exponential, micros};

pub(super) const MOST_UPSTREAM_TRIES: usize = 5;
/// A host absorbs a burst of this many seconds' capacity.
const BURST_SECONDS: f64 = 0.5;
const DEFAULT_WAIT: f64 = 2.0;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Service {
    /// `{n}` stands for the number of each of `count` independent hosts, among which a group's members divide.
    pub host: String,
    pub count: NonZeroU32,
    /// Unlimited by default.
    capacity: Option<f64>,
    /// The share of a request's work that refusing it still takes. This is what lets a storm feed itself.
    refusal_cost: f64,
    /// The mean time to serve a request.
    latency: f64,
    /// The gateway answers 504 after this long.
    timeout: f64,
    /// The gateway's own tries at a request that meets 502, 503 or 504.
    pub upstream_tries: usize,
    overload: Reply,
    dips: Vec<Dip>,
    limits: Vec<Limit>,
    errors: Vec<Fault>,
}

impl Default for Service {
    fn default() -> Self {
        Self {
            host: "api.example.com".into(),
            count: NonZeroU32::MIN,
            capacity: None,
            refusal_cost: 0.0,
            latency: 0.04,
            timeout: 60.0,
            upstream_tries: 1,
            overload: Reply::plain(503),
            dips: Vec::new(),
            limits: Vec::new(),
            errors: Vec::new(),
        }
    }
}

impl Service {
    pub fn sends(&self, signal: Signal) -> bool {
        let limits = self.limits.iter().filter_map(|limit| limit.reply);
        let errors = self.errors.iter().map(|fault| fault.reply);
        limits.chain(errors).chain([self.overload]).any(|reply| reply.signal == signal)
    }
}

/// A time of less capacity (0 for an outage) or slower answers.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Dip {
    during: Span,
    capacity: Option<f64>,
    latency: Option<f64>,
}

/// At most `requests` in each fixed `window` of seconds.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Limit {
    per: Scope,
    requests: u32,
    window: NonZeroU32,
    /// A 429 by default.
    reply: Option<Reply>,
}

/// Fails a `share` of the requests whose URL starts with `path` and whose group's name starts with `clients`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fault {
    #[serde(default)]
    during: Span,
    share: f64,
    /// The share at the end of the span, reached in a straight line.
    ramp_to: Option<f64>,
    path: Option<String>,
    clients: Option<String>,
    reply: Reply,
}

impl Fault {
    fn strikes(&self, call: &Call, rng: &mut StdRng) -> bool {
        let Some(progress) = self.during.progress(call.now) else { return false };
        self.path.as_deref().is_none_or(|path| call.group.url.starts_with(path))
            && self.clients.as_deref().is_none_or(|name| call.group.name.starts_with(name))
            && rng.random::<f64>() < self.share + (self.ramp_to.unwrap_or(self.share) - self.share) * progress
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply {
    status: u16,
    /// By default, the code that goes with the status.
    code: Option<Code>,
    #[serde(default)]
    signal: Signal,
    /// By default the rest of a limit's window, two seconds for any other 429 or 503, and otherwise none.
    wait: Option<f64>,
}

impl Reply {
    fn plain(status: u16) -> Self {
        Self { status, code: None, signal: Signal::Seconds, wait: None }
    }

    fn respond(self, ended_at: i64, window_end: Option<i64>) -> Response {
        let usual_code = match self.status {
            429 => Code::RateLimit,
            503 => Code::Backpressure,
            _ => Code::None,
        };
        let until = match (self.wait, window_end) {
            (Some(wait), _) => Some(ended_at + micros(wait)),
            (None, Some(end)) => Some(end.max(ended_at + 1)),
            (None, None) => matches!(self.status, 429 | 503).then_some(ended_at + micros(DEFAULT_WAIT)),
        };
        Response {
            ended_at,
            status: self.status,
            code: self.code.unwrap_or(usual_code),
            scope: None,
            signal: until.map_or(Signal::None, |_| self.signal),
            until: until.unwrap_or(ended_at),
            earlier_statuses: [0; MOST_UPSTREAM_TRIES - 1],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Scope {
    Client,
    Org,
    Global,
}

/// The code in the response's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Code {
    None,
    RateLimit,
    Backpressure,
}

/// How the wait is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Signal {
    #[default]
    Seconds,
    Date,
    /// An epoch in `Retry-After`, which no client understands.
    Epoch,
    Reset,
    SecondsAndReset,
    Ratelimit,
    Garbage,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Response {
    pub ended_at: i64,
    pub status: u16,
    pub code: Code,
    pub scope: Option<Scope>,
    pub signal: Signal,
    until: i64,
    /// The gateway's upstream tries before the last, padded with zeros.
    pub earlier_statuses: [u16; MOST_UPSTREAM_TRIES - 1],
}

impl Response {
    pub fn wait_seconds(&self) -> i64 {
        (self.until - self.ended_at + SECOND - 1) / SECOND
    }

    pub fn reset_second(&self) -> i64 {
        (self.until + SECOND - 1) / SECOND
    }

    pub fn until_reset(&self) -> i64 {
        self.reset_second() * SECOND - self.ended_at
    }

    /// The wait in microseconds, as a correct client reads it.
    pub fn asked(&self) -> Option<i64> {
        match self.signal {
            Signal::Seconds | Signal::SecondsAndReset | Signal::Ratelimit => Some(self.wait_seconds() * SECOND),
            Signal::Date | Signal::Reset => Some(self.until_reset()),
            Signal::Epoch | Signal::Garbage | Signal::None => None,
        }
    }
}

/// A request as its host sees it.
pub(super) struct Call<'a> {
    pub group: &'a Group,
    /// The time of arrival, in epoch microseconds and in the scenario's seconds.
    pub at: i64,
    pub now: f64,
    pub client: u64,
    pub org: u64,
}

/// The use of one limit. Only the current window is kept, so memory follows the active clients.
#[derive(Clone, Default)]
struct Window {
    end: i64,
    used: HashMap<u64, u32>,
}

#[derive(Clone)]
pub(super) struct Host {
    /// Work that the host can take on now; negative while it catches up.
    credit: f64,
    credited_at: f64,
    windows: Vec<Window>,
}

impl Host {
    pub fn new(service: &Service) -> Self {
        Self { credit: f64::INFINITY, credited_at: 0.0, windows: vec![Window::default(); service.limits.len()] }
    }

    pub fn answer(&mut self, service: &Service, call: &Call, rng: &mut StdRng) -> Response {
        let mut response = match self.limit(service, call, rng) {
            Some(refusal) => refusal,
            None => self.proxy(service, call, rng),
        };
        let hangs_up_at = call.at + micros(call.group.timeout);
        if response.ended_at > hangs_up_at {
            response = Reply::plain(499).respond(hangs_up_at, None);
        }
        response
    }

    fn limit(&mut self, service: &Service, call: &Call, rng: &mut StdRng) -> Option<Response> {
        for (limit, window) in service.limits.iter().zip(&mut self.windows) {
            if call.at >= window.end {
                let length = i64::from(limit.window.get()) * SECOND;
                window.end = (call.at / length + 1) * length;
                window.used.clear();
            }
            let key = match limit.per {
                Scope::Client => call.client,
                Scope::Org => call.org,
                Scope::Global => 0,
            };
            let used = window.used.entry(key).or_default();
            if *used >= limit.requests {
                let reply = limit.reply.unwrap_or(Reply::plain(429));
                let refusal = reply.respond(call.at + refusal_time(rng), Some(window.end));
                return Some(Response { scope: Some(limit.per), ..refusal });
            }
            *used += 1;
        }
        None
    }

    fn proxy(&mut self, service: &Service, call: &Call, rng: &mut StdRng) -> Response {
        let mut response = self.serve(service, call, call.at, rng);
        let mut earlier_statuses = response.earlier_statuses;
        for status in earlier_statuses.iter_mut().take(service.upstream_tries - 1) {
            if !matches!(response.status, 502..=504) {
                break;
            }
            *status = response.status;
            response = self.serve(service, call, response.ended_at, rng);
        }
        Response { earlier_statuses, ..response }
    }

    fn serve(&mut self, service: &Service, call: &Call, from: i64, rng: &mut StdRng) -> Response {
        let dip = service.dips.iter().find(|dip| dip.during.progress(call.now).is_some());
        let capacity = dip.and_then(|dip| dip.capacity).or(service.capacity);
        if capacity.is_some_and(|capacity| !self.admit(capacity, service.refusal_cost, call.now)) {
            return service.overload.respond(from + refusal_time(rng), None);
        }
        if let Some(fault) = service.errors.iter().find(|fault| fault.strikes(call, rng)) {
            return fault.reply.respond(from + refusal_time(rng), None);
        }
        let latency = dip.and_then(|dip| dip.latency).unwrap_or(service.latency) * (1.0 + exponential(rng)) / 2.0;
        let status = if latency > service.timeout { 504 } else { 200 };
        Reply::plain(status).respond(from + micros(latency.min(service.timeout)), None)
    }

    fn admit(&mut self, capacity: f64, refusal_cost: f64, now: f64) -> bool {
        let depth = capacity * BURST_SECONDS;
        self.credit = (self.credit + (now - self.credited_at) * capacity).min(depth);
        self.credited_at = now;
        let admitted = self.credit > 0.0;
        let cost = if admitted { 1.0 } else { refusal_cost };
        self.credit = (self.credit - cost).max(-depth - 1.0);
        admitted
    }
}

fn refusal_time(rng: &mut StdRng) -> i64 {
    rng.random_range(1_000..4_000)
}
