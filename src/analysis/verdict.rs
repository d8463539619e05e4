//! Puts the figures into plain words: what is happening, who is behind it, and what to do.

use super::advice::{HERD, blind_to_conduct};
use super::report::{Advice, Answer, Incident, Report, Share, State, Summary};
use crate::format::catalog::BUILT_IN;
use crate::model::identity::ANONYMOUS;
use crate::model::tally::{Tally, is_mostly_unread};
use crate::rules::{Finding, Severity};
use crate::sql::Engine;
use crate::words;
use crate::words::{count, counted, percent, rate};

/// With fewer requests than this, finding nothing means nothing.
const FEWEST_REQUESTS: u64 = 20;

fn is_errors_only(summary: &Summary) -> bool {
    summary.requests >= FEWEST_REQUESTS && summary.succeeded == 0
}

fn is_doubled(input: &Tally) -> bool {
    input.twins >= FEWEST_REQUESTS && input.twins * 5 > input.requests + input.events
}

pub fn caveats(engine: &Engine, summary: &Summary, strays: u64, likely_proxy: Option<&str>) -> Vec<String> {
    let input = &*engine.input;
    let mut caveats = Vec::new();
    caveats.extend_from_slice(&input.blind_spots);
    if engine.tables.is_filtered {
        caveats.push(
            "The figures cover only requests that meet --where, so capacity and shares are not the service's.".into(),
        );
    }
    let is_gateway = |name: &&String| BUILT_IN.iter().any(|format| format.name == **name && !format.client_side);
    caveats.extend(input.second_records.iter().take(3).cloned());
    if input.second_records.is_empty() && input.sources > 1 && input.formats.iter().filter(is_gateway).count() > 1 {
        caveats.push(
            "The logs are in several formats. If two proxies logged the same requests under different addresses, those count twice: give one."
                .into(),
        );
    }
    if !input.failures.is_empty() {
        caveats.push(format!("{} could not be read in full.", counted(input.failures.len() as u64, "file")));
    }
    if input.lost() * 100 > input.lines {
        caveats.push(format!(
            "{} of the lines could not be read, so the figures are too low.",
            percent(input.lost() as f64, input.lines as f64)
        ));
    }
    if is_doubled(input) {
        caveats.push(format!(
            "{} equal another to the millisecond. If a log is there twice, its retries are hidden: give it once.",
            counted(input.twins, "line")
        ));
    }
    if is_errors_only(summary) && !engine.tables.is_filtered {
        caveats
            .push("No request succeeded. If the log keeps only errors, it cannot give amplification or ratios.".into());
    }
    if input.requests == 0 && summary.requests > 0 {
        let source = if input.events > 0 { "client events" } else { "client metrics" };
        caveats.push(format!("The figures come from {source}, and cover only the clients that sent them."));
    }
    match likely_proxy {
        Some(ANONYMOUS) => caveats.push("The log names no client, so retries are only a guess and nobody is accused.".into()),
        Some(address) => caveats.push(format!(
            "Nearly all requests come from {address}, which is probably a proxy. Pass --trusted-proxy {address} or --client-key to tell clients apart."
        )),
        None => {}
    }
    if strays > 0 {
        caveats.push(format!("The times shown leave out {} dated far from all the rest.", counted(strays, "request")));
    }
    caveats
}

/// Whether an incident's retries come from one client, one library version or everyone.
pub fn who(incident: &Incident, library: Option<&Share>) -> Option<String> {
    let name = |share: &Share| share.name.clone().unwrap_or_default();
    let share = |retries: f64| percent(retries.min(incident.retries), incident.retries);
    let top = incident.top_clients.first()?;
    let top_three = incident.top_clients.iter().map(|it| it.retries).sum::<f64>();
    Some(match library {
        _ if top.retries >= 0.6 * incident.retries => {
            format!("One client: {} sends {} of the retries.", name(top), share(top.retries))
        }
        Some(library) => {
            format!("One library version: {} sends {} of the retries.", name(library), share(library.retries))
        }
        None if top_three >= 0.4 * incident.retries => {
            let names: Vec<String> = incident.top_clients.iter().map(name).collect();
            format!("A few clients: {} send {} of the retries.", words::list(&names), share(top_three))
        }
        None => format!("Everyone: the top three clients send only {} of the retries.", share(top_three)),
    })
}

impl Incident {
    /// Errors rather than refusals, and next to no successes: a dead backend looks like this, and so do timeouts.
    fn may_be_down(&self) -> bool {
        self.errors > self.overloaded + self.throttled && self.goodput < 0.25 * self.demand
    }

    pub fn verdict(&self) -> String {
        let place = self.host.as_ref().or(self.hosts.as_ref()).map(|host| format!(" on {host}")).unwrap_or_default();
        let failing = percent(self.overloaded + self.errors, self.requests);
        let what = match self.kind {
            State::RetryStorm => {
                format!("Retry storm{place}: retries made the load {:.1}x real demand", self.amplification)
            }
            State::Surge => format!("A real surge{place}, not a retry storm: demand rose to {}", rate(self.demand)),
            State::Throttling => format!(
                "Rate limiting{place}, not a retry storm: {} of requests were throttled",
                percent(self.throttled, self.requests)
            ),
            _ => format!("The service failed{place}, and retries are not the cause: {failing} of requests failed"),
        };
        let advice = match self.advice {
            Advice::Shed if self.may_be_down() => {
                "most requests end in errors, so check that the service is up before you shed the retries"
            }
            Advice::Shed => "real demand fits, so shed the retries",
            Advice::Scale => "real demand does not fit, so scale up or shed new work",
            Advice::Repair => "the load fits, so look at the service itself",
            Advice::None => "the limiter is doing its job",
            Advice::Unknown => "this log cannot tell whether real demand would fit",
        };
        format!("{what} for {}; {advice}.", words::duration(self.to.duration_since(self.from).as_secs_f64()))
    }

    pub fn when(&self) -> String {
        let order = match self.first_mover.as_deref() {
            Some("demand") => "Demand rose first.",
            Some("errors") => "Errors came first.",
            Some("retries") => "Retries rose first.",
            _ => "The log does not show what began it.",
        };
        format!(
            "{}{}. {order}",
            words::period(self.from, self.to),
            if self.ongoing { ", and still going at the log's end" } else { "" }
        )
    }

    pub fn load(&self) -> String {
        let capacity =
            self.capacity.map_or("capacity unknown".to_owned(), |capacity| format!("capacity seen {}", rate(capacity)));
        format!(
            "Offered {}, real demand {}, goodput {}, {capacity}.",
            rate(self.offered),
            rate(self.demand),
            rate(self.goodput)
        )
    }
}

/// Whose fault the failures are. The body code has already outranked the status.
fn fault(throttled: f64, ours: f64, report: &Report) -> Option<String> {
    let failures = throttled + ours;
    let server_rules = report.service_findings().into_iter().map(|(finding, _)| finding);
    let mistakes: Vec<&str> = server_rules
        .filter(|it| it.owner == "server" && !it.rule.starts_with("rising_"))
        .map(|it| it.rule.as_str())
        .collect();
    let split = match throttled / failures {
        _ if failures == 0.0 => return None,
        share if share >= 0.9 => {
            format!("Theirs: {} of failures are clients over their rate limit.", percent(throttled, failures))
        }
        share if share <= 0.1 => {
            format!("Ours: {} of failures are overload or server errors.", percent(ours, failures))
        }
        _ => format!(
            "Both: {} of failures are rate limits (theirs), {} overload or errors (ours).",
            percent(throttled, failures),
            percent(ours, failures)
        ),
    };
    Some(if mistakes.is_empty() { split } else { format!("{split} Ours to fix: {}.", words::list(&mistakes)) })
}

fn herd(report: &Report) -> Option<&Finding> {
    report.findings.iter().find(|finding| finding.rule == HERD)
}

/// Qualifies a claim that no client retries badly.
fn blind_spots(report: &Report) -> String {
    match blind_to_conduct(&report.not_judged).len() as u64 {
        0 => String::new(),
        blind => format!(", though {} on that could not judge", counted(blind, "rule")),
    }
}

/// Clears those whom [`who`] names only for their size, lest they be taken for the offenders.
fn only_large(report: &Report, incident: &Incident, who: &str) -> String {
    let is_blameless = |name: &&str| report.findings_of(name).all(|finding| !finding.is_offence());
    let named = incident.top_clients.iter().filter_map(|share| share.name.as_deref());
    let blameless: Vec<&str> = named.filter(|name| who.contains(&format!(" {name}"))).filter(is_blameless).collect();
    if blameless.is_empty() || report.accused_count() == 0 {
        return String::new();
    }
    format!(" No rule accuses {}.", words::list(&blameless))
}

/// What comes before any limit on retries.
fn first_step(incident: &Incident) -> Option<&'static str> {
    match incident.advice {
        Advice::Repair => Some("Repair the service first: no limit on retries will cure it."),
        Advice::Scale => Some("Add capacity, or refuse new work: limits on retries only buy time."),
        Advice::Shed if incident.may_be_down() => Some("Check the backend first: if it is down, no limit will help."),
        Advice::Unknown => {
            Some("To learn whether demand fits, include some calm from before, or set `capacity` in retryscope.toml.")
        }
        Advice::Shed | Advice::None => None,
    }
}

fn step_on_retries(report: &Report) -> Option<String> {
    if report.summary.is_one_address || report.clients.iter().all(|client| !client.accused) {
        let can_shed = |incident: &Incident| {
            incident.kind == State::RetryStorm && matches!(incident.advice, Advice::Shed | Advice::Unknown)
        };
        let by_route = "With no client to single out, shed by route: `retryscope query routes_to_shed` ranks them.";
        let by_route = report.incidents.first().is_some_and(can_shed).then(|| by_route.to_owned());
        return herd(report).map(|finding| finding.action.clone()).or(by_route);
    }
    let accused: Vec<_> = report.clients.iter().filter(|client| client.accused).take(3).collect();
    let retries: f64 = accused.iter().map(|client| client.retries).sum();
    let which = if accused.len() == 1 {
        "the worst offender".to_owned()
    } else {
        format!("the top {} offenders", accused.len())
    };
    Some(format!(
        "Throttling {which} removes up to {} retries, {} of the load. `retryscope throttle` prints the gateway lines, \
             `explain CLIENT` a note for its owner, and `compare` whether it worked.",
        count(retries as u64),
        percent(retries, report.summary.requests as f64)
    ))
}

fn next_step(report: &Report) -> Option<String> {
    let first = report.incidents.first().and_then(first_step).map(str::to_owned);
    let steps: Vec<String> = [first, step_on_retries(report)].into_iter().flatten().collect();
    (!steps.is_empty()).then(|| steps.join(" "))
}

fn without_incident(report: &Report, input: &Tally) -> (State, String) {
    let Summary { requests, retries, .. } = report.summary;
    let share = percent(retries as f64, requests as f64);
    let is_doubtful = report.summary.amplification_range[0] < 1.01 && report.summary.amplification >= 1.05;
    let load = if is_doubtful {
        format!("perhaps {share} of requests are retries, and perhaps none")
    } else {
        format!("{share} of requests are retries")
    };
    let accused = report.accused_count() as u64;
    let failed = report.not_judged.iter().filter(|rule| rule.failed).count() as u64;
    let serious = report.findings.iter().find(|finding| finding.severity > Severity::Info);
    let cannot_tell = |why: &str| (State::CannotTell, format!("This log cannot tell: {why}."));
    match serious {
        _ if requests == 0 => cannot_tell("it has no requests in the range that was asked for"),
        _ if accused > 0 => {
            let verb = if accused == 1 { "retries" } else { "retry" };
            (State::Findings, format!("No retry storm, but {} {verb} badly; {load}.", counted(accused, "client")))
        }
        Some(finding) => (State::Findings, format!("No retry storm, but {} fired; {load}.", finding.rule)),
        None if failed > 0 => cannot_tell(&format!("{} failed", counted(failed, "rule"))),
        None if is_mostly_unread(input.used, input.lost()) || !input.failures.is_empty() => {
            cannot_tell("part of it could not be read, and the rest shows no storm")
        }
        None if !input.blind_spots.is_empty() => {
            cannot_tell("some of its traffic is out of sight, and the rest shows no storm")
        }
        None if is_doubled(input) => cannot_tell("it seems to hold its lines twice"),
        None if is_errors_only(&report.summary) => cannot_tell("it holds only failures"),
        None if requests < FEWEST_REQUESTS => cannot_tell(&format!("it has only {}", counted(requests, "request"))),
        None if input.requests + input.events == 0 => {
            (State::Healthy, format!("No retry storm in these metrics; {load}."))
        }
        None => (
            State::Healthy,
            format!("No retry storm, and no client seen retrying badly{}; {load}.", blind_spots(report)),
        ),
    }
}

/// Fills in the report's state, verdict and answers.
pub fn pronounce(report: &mut Report, input: &Tally) {
    let summary = &report.summary;
    let incident = report.incidents.first();
    let (state, verdict) = match incident {
        Some(incident) if is_errors_only(summary) => (
            State::CannotTell,
            format!(
                "This log cannot tell: either it keeps only errors, or nothing succeeded. If it is whole: {}",
                incident.verdict()
            ),
        ),
        Some(incident) => (incident.kind, incident.verdict()),
        None => without_incident(report, input),
    };
    let [low, high] = summary.amplification_range.map(|bound| format!("{bound:.2}"));
    let range = if low == high { String::new() } else { format!(", likely {low} to {high}") };
    let retries = format!(
        "{} of {} requests ({}): amplification {:.2}x overall{range}.",
        count(summary.retries),
        count(summary.requests),
        percent(summary.retries as f64, summary.requests as f64),
        summary.amplification
    );
    let others = report.incidents.len().saturating_sub(1) as u64;
    let when = incident.map(|it| {
        if others == 0 { it.when() } else { format!("{} The worst of {} incidents.", it.when(), others + 1) }
    });
    let conduct = match report.accused_count() as u64 {
        0 if input.requests + input.events == 0 => "Metrics do not show how single clients retry.".to_owned(),
        0 if herd(report).is_some() => "Their retries return in waves, without jitter.".to_owned(),
        0 => format!("No client is seen retrying badly{}.", blind_spots(report)),
        1 => "1 client retries badly.".to_owned(),
        accused => format!("{} clients retry badly.", count(accused)),
    };
    let who = incident.map(|incident| match &incident.who {
        Some(who) => format!("{who} {conduct}{}", only_large(report, incident, who)),
        None => conduct.clone(),
    });
    let who =
        who.map(|who| if summary.is_one_address { "This log cannot tell clients apart.".to_owned() } else { who });
    let fault = match incident {
        Some(incident) => fault(incident.throttled, incident.overloaded + incident.errors, report),
        None => fault(summary.throttled as f64, summary.overloaded as f64, report),
    };
    let answers = [
        ("Retries", Some(retries).filter(|_| summary.requests > 0)),
        ("When", when),
        ("Load", incident.map(Incident::load)),
        ("Who", who),
        ("Fault", fault),
        ("Next", next_step(report)),
    ];
    let answers =
        answers.into_iter().filter_map(|(question, answer)| Some(Answer { question, answer: answer? })).collect();
    report.summary.state = state;
    report.summary.verdict = verdict;
    report.summary.answers = answers;
}
