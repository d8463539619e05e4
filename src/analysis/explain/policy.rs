//! A client's apparent retry policy, in figures and in words.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::backoff;
use super::backoff::{ApparentJitter, Backoff, quantile};
use crate::words::{count, duration, number, percent};

/// Fewer retries than this show no policy.
const FEWEST_RETRIES: usize = 3;
/// A limit on attempts is looked for below this.
pub const DEEPEST: u32 = 1000;

/// A retry that is firmly linked to the failure before it.
#[derive(Deserialize)]
pub struct Retry {
    attempt: u32,
    gap: f64,
    asked: Option<f64>,
    early: Option<bool>,
    obeyed: Option<bool>,
    nested: Option<bool>,
    whole_seconds: bool,
}

/// How many of the client's attempts had one number.
#[derive(Deserialize)]
pub struct Depth {
    attempt: u32,
    reached: u64,
    /// Those that failed early enough for the log to show a further attempt.
    failed: u64,
}

#[derive(Clone, Debug, Default, Serialize, TS)]
pub struct ApparentPolicy {
    pub words: Vec<String>,
    /// The attempt after which it gives up, the first included.
    pub max_attempts: Option<u32>,
    pub longest_chain: Option<u32>,
    /// Seconds, before jitter. Absent when the server's wait hides the client's own.
    pub first_delay: Option<f64>,
    pub factor: Option<f64>,
    pub cap: Option<f64>,
    pub jitter: Option<ApparentJitter>,
    /// Absent when the log shows no wait to obey.
    pub obeys: Option<bool>,
}

/// `depths` are in order, and `longest_chain` may lie beyond them. `is_in_waves` says that a rule found no jitter.
pub fn infer(retries: &[Retry], depths: &[Depth], longest_chain: Option<u32>, is_in_waves: bool) -> ApparentPolicy {
    let mut policy = ApparentPolicy { longest_chain, ..ApparentPolicy::default() };
    if retries.len() < FEWEST_RETRIES {
        policy.words.push(match depths.iter().map(|depth| depth.failed).sum::<u64>() {
            0 => "It met no failure that calls for a retry, so its policy does not show.".to_owned(),
            failed => format!(
                "It met {} and shows too few clear retries to tell a policy.",
                crate::words::counted(failed, "failure")
            ),
        });
        return policy;
    }
    policy.max_attempts = limit(depths);
    policy.words.push(match policy.max_attempts {
        Some(limit) => format!("It gives up after {} attempts.", count(limit.into())),
        None => format!(
            "Its longest run has {} attempts, and the log does not show when it would give up.",
            count(longest_chain.unwrap_or_default().into())
        ),
    });

    let (obedience, follows_the_wait) = policy.judge_obedience(retries, is_in_waves);
    let own = retries.iter().filter(|retry| !follows_the_wait || retry.asked.is_none());
    let own: Vec<(u32, f64)> = own.map(|retry| (retry.attempt, retry.gap)).collect();
    let whole_seconds = share(retries.iter(), |retry| retry.whole_seconds) > 0.5;
    if share(retries.iter(), |retry| retry.nested == Some(true)) > 0.25 {
        policy.words.push("It retries in bursts inside a slower loop, so two layers each have a policy.".to_owned());
    } else if own.len() >= FEWEST_RETRIES
        && let Some(backoff) = backoff::fit(own.into_iter(), whole_seconds)
    {
        policy.first_delay = Some(backoff.first_delay);
        policy.factor = backoff.factor;
        policy.cap = backoff.cap;
        policy.jitter = backoff.jitter;
        policy.words.push(delays(&backoff, if follows_the_wait { "When no wait is given, it" } else { "It" }));
        policy
            .words
            .extend(backoff.jitter.filter(|_| policy.obeys != Some(true)).map(|jitter| spread(jitter).to_owned()));
    }
    policy.words.push(obedience);
    if whole_seconds {
        policy.words.push("The log's stamps are whole seconds, so short delays are rough.".to_owned());
    }
    policy
}

fn share<'a>(retries: impl ExactSizeIterator<Item = &'a Retry>, test: fn(&Retry) -> bool) -> f64 {
    let all = retries.len().max(1);
    retries.filter(|retry| test(retry)).count() as f64 / all as f64
}

/// The first attempt whose failures are almost never followed by another.
fn limit(depths: &[Depth]) -> Option<u32> {
    let reached = |attempt: u32| depths.iter().find(|depth| depth.attempt == attempt).map_or(0, |depth| depth.reached);
    let is_last = |depth: &&Depth| {
        (2..DEEPEST).contains(&depth.attempt) && depth.failed >= 2 && reached(depth.attempt + 1) * 10 <= depth.failed
    };
    depths.iter().find(is_last).map(|depth| depth.attempt)
}

impl ApparentPolicy {
    /// Returns a sentence, and whether the server's wait is what sets the gaps.
    fn judge_obedience(&mut self, retries: &[Retry], is_in_waves: bool) -> (String, bool) {
        let advised: Vec<&Retry> = retries.iter().filter(|retry| retry.asked.is_some()).collect();
        if advised.len() < FEWEST_RETRIES {
            return ("The log shows no Retry-After for it to obey.".to_owned(), false);
        }
        let early = share(advised.iter().copied(), |retry| retry.early == Some(true));
        self.obeys = Some(early <= 0.05);
        if early > 0.05 {
            let share = percent(early, 1.0);
            return (
                format!("It does not obey Retry-After: {share} of its retries came before the wait was over."),
                false,
            );
        }
        if share(advised.iter().copied(), |retry| retry.obeyed == Some(true)) >= 0.8 {
            self.jitter = Some(ApparentJitter::None);
            return ("It obeys Retry-After, and waits exactly that long.".to_owned(), true);
        }
        // Waiting for a shared moment spreads the gaps as jitter would, but not the arrivals.
        if is_in_waves {
            return ("It does not come back before Retry-After is over.".to_owned(), true);
        }
        let mut extra: Vec<f64> = advised.iter().map(|retry| retry.gap - retry.asked.unwrap_or(0.0)).collect();
        extra.sort_by(f64::total_cmp);
        let own = backoff::fit(advised.iter().map(|retry| (retry.attempt, retry.gap)), advised[0].whole_seconds);
        // Jitter on top of a wait reaches down to the wait. A slow backoff of the client's own need not.
        let is_on_top = quantile(&extra, 0.05) <= 0.2 * quantile(&extra, 0.95)
            && own.is_some_and(|own| own.jitter != Some(ApparentJitter::None));
        if !is_on_top {
            let mut gaps: Vec<f64> = advised.iter().map(|retry| retry.gap).collect();
            gaps.sort_by(f64::total_cmp);
            let width = |sorted: &[f64]| quantile(sorted, 0.95) - quantile(sorted, 0.05);
            // Gaps that rise and fall with the wait are the server's doing, and no backoff of the client's.
            let tracks_the_wait = width(&extra) < 0.5 * width(&gaps);
            return ("It does not come back before Retry-After is over.".to_owned(), tracks_the_wait);
        }
        self.jitter = Some(ApparentJitter::Other);
        (format!("It obeys Retry-After, and adds up to about {} of jitter.", duration(quantile(&extra, 0.95))), true)
    }
}

fn delays(backoff: &Backoff, subject: &str) -> String {
    let first = duration(backoff.first_delay);
    let cap = backoff.cap.map_or("with no cap seen".to_owned(), |cap| format!("up to a cap of {}", duration(cap)));
    match backoff.factor {
        _ if backoff.first_delay == 0.0 => format!("{subject} retries at once, as far as the log's stamps can show."),
        None => format!("{subject} waits about {first} before a retry."),
        Some(0.93..1.07) => format!("{subject} waits about {first} before every retry, with no backoff."),
        Some(factor) => format!(
            "{subject} waits about {first} before the first retry, and {} times as long before each next one, {cap}.",
            number((factor * 10.0).round() / 10.0)
        ),
    }
}

fn spread(jitter: ApparentJitter) -> &'static str {
    match jitter {
        ApparentJitter::None => "Those delays have no jitter.",
        ApparentJitter::Equal => "It uses equal jitter: each pause is from half of that delay to all of it.",
        ApparentJitter::Full => "It uses full jitter: each pause is from nothing to all of that delay.",
        ApparentJitter::Other => "Those delays are means, with some jitter around them.",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked_for_three_seconds(gap: fn(u32) -> f64) -> ApparentPolicy {
        let retry = |index: u32| Retry {
            attempt: 2 + index % 2,
            gap: gap(index),
            asked: Some(3.0),
            early: Some(gap(index) < 3.0),
            obeyed: Some((3.0..3.2).contains(&gap(index))),
            nested: Some(false),
            whole_seconds: false,
        };
        let depths = [1, 2, 3].map(|attempt| Depth { attempt, reached: 50, failed: 50 });
        infer(&(0..100).map(retry).collect::<Vec<_>>(), &depths, Some(3), false)
    }

    #[test]
    fn a_wait_that_is_obeyed_is_not_taken_for_the_clients_own_delay() {
        let exact = asked_for_three_seconds(|_| 3.0);
        let jittered = asked_for_three_seconds(|index| 3.0 + f64::from(index) / 30.0);
        assert_eq!((exact.obeys, exact.first_delay, exact.jitter), (Some(true), None, Some(ApparentJitter::None)));
        assert_eq!(
            (jittered.obeys, jittered.first_delay, jittered.jitter),
            (Some(true), None, Some(ApparentJitter::Other))
        );
    }

    #[test]
    fn a_wait_that_varies_is_not_taken_for_a_backoff() {
        let retry = |index: u32| Retry {
            attempt: 2 + index % 2,
            gap: f64::from(1 + index % 9) + 0.5,
            asked: Some(f64::from(1 + index % 9)),
            early: Some(false),
            obeyed: Some(false),
            nested: Some(false),
            whole_seconds: false,
        };
        let policy = infer(&(0..100).map(retry).collect::<Vec<_>>(), &[], Some(3), false);
        assert_eq!((policy.obeys, policy.first_delay), (Some(true), None));
    }

    #[test]
    fn an_early_client_shows_its_own_delay_and_limit() {
        let policy = asked_for_three_seconds(|_| 1.0);
        assert_eq!((policy.obeys, policy.first_delay, policy.max_attempts), (Some(false), Some(1.0), Some(3)));
    }
}
