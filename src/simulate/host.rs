//! How a simulated host answers: limits first, then capacity, then scripted errors.

use hashbrown::HashMap;
use rand::Rng;
use rand::rngs::StdRng;

use super::group::Group;
use super::response::{Scope, SimulatedResponse};
use super::service::{Fault, ScriptedReply, Service};
use super::{SECOND, exponential, micros};

/// A host absorbs a burst of this many seconds' capacity.
const BURST_SECONDS: f64 = 0.5;

/// A request as its host sees it.
pub(super) struct IncomingCall<'a> {
    pub group: &'a Group,
    /// The time of arrival, in epoch microseconds and in the scenario's seconds.
    pub at: i64,
    pub now: f64,
    pub client: u64,
    pub org: u64,
}

/// The use of one limit. Only the current window is kept, so memory follows the active clients.
#[derive(Clone, Default)]
struct LimitUsage {
    end: i64,
    used: HashMap<u64, u32>,
}

#[derive(Clone)]
pub(super) struct HostState {
    /// Work that the host can take on now; negative while it catches up.
    credit: f64,
    credited_at: f64,
    windows: Vec<LimitUsage>,
}

impl HostState {
    pub fn new(service: &Service) -> Self {
        Self { credit: f64::INFINITY, credited_at: 0.0, windows: vec![LimitUsage::default(); service.limits.len()] }
    }

    pub fn answer(&mut self, service: &Service, call: &IncomingCall, rng: &mut StdRng) -> SimulatedResponse {
        let mut response = match self.limit(service, call, rng) {
            Some(refusal) => refusal,
            None => self.proxy(service, call, rng),
        };
        let hangs_up_at = call.at + micros(call.group.timeout);
        if response.ended_at > hangs_up_at {
            response = ScriptedReply::plain(499).respond(hangs_up_at, None);
        }
        response
    }

    fn limit(&mut self, service: &Service, call: &IncomingCall, rng: &mut StdRng) -> Option<SimulatedResponse> {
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
                let reply = limit.reply.unwrap_or(ScriptedReply::plain(429));
                let refusal = reply.respond(call.at + refusal_time(rng), Some(window.end));
                return Some(SimulatedResponse { scope: Some(limit.per), ..refusal });
            }
            *used += 1;
        }
        None
    }

    /// Serves the request as a gateway does, which may try its upstream several times.
    fn proxy(&mut self, service: &Service, call: &IncomingCall, rng: &mut StdRng) -> SimulatedResponse {
        let mut response = self.serve(service, call, call.at, rng);
        let mut earlier_statuses = response.earlier_statuses;
        for status in earlier_statuses.iter_mut().take(service.upstream_tries - 1) {
            if !matches!(response.status, 502..=504) {
                break;
            }
            *status = response.status;
            response = self.serve(service, call, response.ended_at, rng);
        }
        SimulatedResponse { earlier_statuses, ..response }
    }

    fn serve(&mut self, service: &Service, call: &IncomingCall, from: i64, rng: &mut StdRng) -> SimulatedResponse {
        let dip = service.dips.iter().find(|dip| dip.during.progress(call.now).is_some());
        let capacity = dip.and_then(|dip| dip.capacity).or(service.capacity);
        if capacity.is_some_and(|capacity| !self.admit(capacity, service.refusal_cost, call.now)) {
            return service.overload.respond(from + refusal_time(rng), None);
        }
        if let Some(fault) = service.errors.iter().find(|fault| strikes(fault, call, rng)) {
            return fault.reply.respond(from + refusal_time(rng), None);
        }
        let latency = dip.and_then(|dip| dip.latency).unwrap_or(service.latency) * (1.0 + exponential(rng)) / 2.0;
        let status = if latency > service.timeout { 504 } else { 200 };
        ScriptedReply::plain(status).respond(from + micros(latency.min(service.timeout)), None)
    }

    /// A token bucket, from which a refusal takes its cost too.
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

fn strikes(fault: &Fault, call: &IncomingCall, rng: &mut StdRng) -> bool {
    let Some(progress) = fault.during.progress(call.now) else { return false };
    let share = fault.share + (fault.ramp_to.unwrap_or(fault.share) - fault.share) * progress;
    fault.path.as_deref().is_none_or(|path| call.group.url.starts_with(path))
        && fault.clients.as_deref().is_none_or(|name| call.group.name.starts_with(name))
        && rng.random::<f64>() < share
}
