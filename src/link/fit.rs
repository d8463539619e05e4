//! Estimates what share of a crowded series' failures were retried, and after what delay.
//!
//! Each candidate delay says "arrivals are a flat rate plus echoes of failures". It earns credit only as far as it
//! beats its control, "echoes of any request at that delay", and the explanations that need no retry: a flat rate,
//! a drifting rate, a poller's rhythm and a surge.

use super::delay::{Anchor, Arrival, Band, Delay};
use super::likelihood::{LANES, commonest_delay, echo_density, evidence, likeliest_surge, likelihoods, log_mean, span};
use super::share::{Habit, Posterior, share_at};
use super::tuning::{self, GRID_POINTS};
use crate::model::time::{Micros, SECOND};

// The grid of the posterior is evaluated a whole batch at a time.
const _: () = assert!(GRID_POINTS.is_multiple_of(LANES));

/// What the model says of one series, before `adjust` corrects it. Likelihoods are logarithms, relative to a flat rate.
pub struct RawFit {
    /// The best of the candidate delays.
    pub delay: Delay,
    /// No slower or more obedient delay comes close.
    pub is_delay_clear: bool,
    /// The evidence for retries over the explanations without them, averaged over all the candidate delays.
    pub log_bayes_factor: f64,
    /// The probability that the client retries at all.
    pub retry_probability: f64,
    /// The retry fraction, given that it does.
    pub posterior: Posterior,
    /// The highest likelihood of any candidate delay.
    pub best_likelihood: f64,
    /// That of the best explanation with no echo: a flat or drifting rate, a period, or a surge of new demand.
    pub null_likelihood: f64,
    /// That of the strongest control.
    pub control_likelihood: f64,
    /// That of the likeliest step in the rate, whether or not it is new demand.
    pub surge_likelihood: f64,
    /// The stamps are whole seconds.
    pub is_coarse: bool,
    pub arrivals: usize,
    /// The most retries that there can be.
    pub failures: usize,
    /// The time from the first arrival to the last.
    pub span: Micros,
    /// For a delay that runs from a reopening, how many successes showed one.
    pub reopenings: Option<usize>,
}

#[derive(Clone, Copy, Default)]
struct Candidate {
    delay: Delay,
    /// A fixed delay between whole-second stamps is measured on the stamps themselves.
    on_stamps: bool,
    likelihood: f64,
    /// The lead over every explanation that needs no retry.
    lead: f64,
}

#[derive(Default)]
pub struct Fitter {
    starts: Vec<Micros>,
    stamps: Vec<Micros>,
    failures: Vec<Micros>,
    everything: Vec<Micros>,
    density: Vec<f64>,
    stragglers: Vec<f64>,
    blend: Vec<f64>,
    counts: Vec<u32>,
    candidates: Vec<Candidate>,
}

/// The facts about a series that every candidate needs.
#[derive(Clone, Copy)]
struct Setting {
    is_coarse: bool,
    /// The most retries that there can be.
    failures: usize,
    usual_wait: Option<Micros>,
}

impl Fitter {
    /// Fits a series of at least two arrivals, in order of start.
    pub fn estimate(&mut self, arrivals: &[Arrival], is_coarse: bool, habit: Habit) -> RawFit {
        let setting = self.prepare(arrivals, is_coarse);
        let (null_likelihood, surge_likelihood) = self.explain_without_retries(arrivals, is_coarse);
        self.list_candidates(arrivals, setting);
        let control_likelihood = self.score_candidates(arrivals, setting, null_likelihood);
        let log_bayes_factor = log_mean(self.candidates.iter().map(|candidate| candidate.lead));
        let chosen = self.best_candidate();
        let posterior = self.posterior(arrivals, setting, chosen, habit);
        let mut reopenings = None;
        if chosen.delay.anchor == Anchor::Reopening {
            self.place_failures(arrivals, setting, chosen);
            self.failures.dedup();
            reopenings = Some(self.failures.len());
        }
        RawFit {
            delay: chosen.delay,
            is_delay_clear: self.is_delay_clear(chosen),
            log_bayes_factor,
            retry_probability: 1.0 / (1.0 + (-log_bayes_factor - habit.log_odds).exp()),
            posterior,
            best_likelihood: self.candidates.iter().map(|candidate| candidate.likelihood).fold(f64::MIN, f64::max),
            null_likelihood,
            control_likelihood,
            surge_likelihood,
            is_coarse,
            arrivals: arrivals.len(),
            failures: setting.failures,
            span: span(&self.starts),
            reopenings,
        }
    }

    /// The candidate of the highest rank, and the last of them in a tie.
    fn best_candidate(&self) -> Candidate {
        let rank = |candidate: &Candidate| {
            let score = candidate.lead + tuning::RANK_LIKELIHOOD_WEIGHT * candidate.likelihood;
            (score * tuning::RANK_RESOLUTION).round()
        };
        // The delays that run from the end of a failure are always listed, so there is a first one.
        let mut best = self.candidates[0];
        for candidate in &self.candidates[1..] {
            if rank(candidate).total_cmp(&rank(&best)).is_ge() {
                best = *candidate;
            }
        }
        best
    }

    fn is_delay_clear(&self, chosen: Candidate) -> bool {
        if chosen.delay.anchor != Anchor::End {
            return false;
        }
        let latest = chosen.delay.band.to.max(tuning::IMMEDIATE_DELAY);
        let is_slower = |rival: &&Candidate| rival.delay.anchor != Anchor::End || rival.delay.band.to > latest;
        let mut slower = self.candidates.iter().filter(is_slower);
        slower.all(|rival| chosen.likelihood - rival.likelihood >= tuning::CLEAR_DELAY_LEAD)
    }

    fn prepare(&mut self, arrivals: &[Arrival], is_coarse: bool) -> Setting {
        self.starts.clear();
        self.starts.extend(arrivals.iter().map(|arrival| arrival.start));
        self.stamps.clear();
        self.stamps.extend(arrivals.iter().map(|arrival| arrival.stamp));
        let failing = arrivals.iter().filter(|arrival| arrival.draws_retry);
        let failures = failing.clone().count();
        let waits = &mut self.failures;
        waits.clear();
        waits.extend(failing.filter_map(|arrival| arrival.wait));
        let middle = waits.len() / 2;
        let usual_wait =
            (100 * waits.len() > tuning::STATED_WAIT_PERCENT * failures).then(|| *waits.select_nth_unstable(middle).1);
        Setting { is_coarse, failures: failures.min(arrivals.len() - 1), usual_wait }
    }

    /// The likelihood of the best explanation with no retries, and that of a surge whether or not it counts as one.
    fn explain_without_retries(&mut self, arrivals: &[Arrival], is_coarse: bool) -> (f64, f64) {
        let mut null = (self.self_echo(tuning::DRIFT_BAND) - tuning::DRIFT_PENALTY).max(0.0);
        if !is_coarse
            && let Some(period) =
                commonest_delay(&self.starts, &self.starts, tuning::PRECISE_HISTOGRAM, &mut self.counts)
        {
            null = null.max(self.self_echo(around(period, tuning::PRECISE_MODE_TOLERANCE)) - tuning::DRIFT_PENALTY);
        }
        let Some(surge) = likeliest_surge(&self.starts) else { return (null, 0.0) };
        // Retries cannot raise the successes above the calm rate. Only new demand can.
        let successes = arrivals[surge.arrivals].iter().filter(|arrival| arrival.is_success).count() as f64;
        let calm = surge.calm_rate * surge.length;
        let has_risen = successes > calm + tuning::SURGE_Z_SCORE * (calm * (1.0 + surge.length / surge.rest)).sqrt();
        let likelihood = surge.likelihood - tuning::SURGE_PENALTY;
        (if has_risen && surge.length >= tuning::SURGE_MIN_SECONDS { null.max(likelihood) } else { null }, likelihood)
    }

    /// The likelihood that any request is followed by another, start to start.
    fn self_echo(&mut self, band: Band) -> f64 {
        echo_density(&self.starts, &self.starts, band, &mut self.density);
        evidence(&self.density, self.starts.len() - 1)
    }

    fn list_candidates(&mut self, arrivals: &[Arrival], setting: Setting) {
        self.candidates.clear();
        let on_stamps = setting.is_coarse;
        self.place_failures(arrivals, setting, Candidate { on_stamps, ..Candidate::default() });
        let (times, search, reach, delays) = if setting.is_coarse {
            (&self.stamps, tuning::COARSE_HISTOGRAM, tuning::COARSE_MODE_TOLERANCE, &tuning::COARSE_DELAYS)
        } else {
            (&self.starts, tuning::PRECISE_HISTOGRAM, tuning::PRECISE_MODE_TOLERANCE, &tuning::PRECISE_DELAYS)
        };
        if let Some(fixed) = commonest_delay(times, &self.failures, search, &mut self.counts).filter(|&at| at >= reach)
        {
            let delay = Delay { anchor: Anchor::End, band: around(fixed, reach) };
            self.candidates.push(Candidate { delay, on_stamps, ..Candidate::default() });
        }
        let has_resets = arrivals.iter().any(|arrival| arrival.draws_retry && arrival.reset.is_some());
        let possible = delays.iter().filter(|delay| match delay.anchor {
            Anchor::End => true,
            Anchor::Wait => setting.usual_wait.is_some(),
            Anchor::Reset => setting.usual_wait.is_some() && has_resets,
            Anchor::Reopening => setting.usual_wait.is_none(),
        });
        self.candidates.extend(possible.map(|&delay| Candidate { delay, ..Candidate::default() }));
    }

    /// Scores every candidate, and returns the likelihood of the strongest control.
    fn score_candidates(&mut self, arrivals: &[Arrival], setting: Setting, null: f64) -> f64 {
        let mut strongest = f64::MIN;
        let mut placed = None;
        for index in 0..self.candidates.len() {
            let candidate = self.candidates[index];
            let Delay { anchor, band } = candidate.delay;
            if placed.replace((anchor, candidate.on_stamps)) != Some((anchor, candidate.on_stamps)) {
                self.place_failures(arrivals, setting, candidate);
                // Every request has the same next success as its neighbours, so that anchor has no control of its own.
                let anchor = if anchor == Anchor::Reopening { Anchor::End } else { anchor };
                place(arrivals.iter(), anchor, candidate.on_stamps, setting, &mut self.everything);
            }
            self.echo(candidate, false);
            let likelihood = evidence(&self.density, setting.failures);
            let mut control = f64::MIN;
            // A candidate that has lost already needs no control.
            if likelihood > null - tuning::CONTROL_PENALTY {
                self.echo(candidate, true);
                control = evidence(&self.density, arrivals.len() - 1);
                if anchor == Anchor::End && band.from == 0 && !setting.is_coarse {
                    // Requests that are sent in a burst follow quick failures, but overlap slow successes.
                    control = control.max(self.self_echo(band));
                }
                control -= tuning::CONTROL_PENALTY;
            }
            strongest = strongest.max(control);
            self.candidates[index] = Candidate { likelihood, lead: likelihood - null.max(control), ..candidate };
        }
        strongest
    }

    fn place_failures(&mut self, arrivals: &[Arrival], setting: Setting, candidate: Candidate) {
        let failing = arrivals.iter().filter(|arrival| arrival.draws_retry);
        place(failing, candidate.delay.anchor, candidate.on_stamps, setting, &mut self.failures);
    }

    fn echo(&mut self, candidate: Candidate, of_everything: bool) {
        let events = if of_everything { &self.everything } else { &self.failures };
        let band = candidate.delay.band;
        if candidate.on_stamps {
            echo_density(&self.stamps, events, around((band.from + band.to) / 2, SECOND / 2), &mut self.density);
        } else {
            echo_density(&self.starts, events, band, &mut self.density);
        }
    }

    /// The share of failures that were retried, given that some were.
    fn posterior(&mut self, arrivals: &[Arrival], setting: Setting, chosen: Candidate, habit: Habit) -> Posterior {
        self.place_failures(arrivals, setting, Candidate::default());
        echo_density(&self.starts, &self.failures, tuning::OUTLIER_BAND, &mut self.stragglers);
        self.place_failures(arrivals, setting, chosen);
        self.echo(chosen, false);
        let blends = tuning::OUTLIER_WEIGHTS.map(|part| (part, evidence(self.blend(part), setting.failures)));
        let part = blends.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0.0, |(part, _)| part);
        let density = self.blend(part);
        let mut logs = [0.0; GRID_POINTS];
        for (chunk, lanes) in logs.chunks_mut(LANES).enumerate() {
            let shares = std::array::from_fn(|lane| share_at(chunk * LANES + lane));
            lanes.copy_from_slice(&likelihoods(density, setting.failures, shares));
        }
        Posterior::new(logs, habit)
    }

    fn blend(&mut self, stragglers: f64) -> &[f64] {
        let both = self.density.iter().zip(&self.stragglers);
        self.blend.clear();
        self.blend.extend(both.map(|(main, rest)| main + stragglers * (rest - main)));
        &self.blend
    }
}

fn around(middle: Micros, reach: Micros) -> Band {
    Band { from: middle - reach, to: middle + reach }
}

/// Writes the sorted moments from which the echoes of these arrivals run.
fn place<'a>(
    arrivals: impl Iterator<Item = &'a Arrival>,
    anchor: Anchor,
    on_stamps: bool,
    setting: Setting,
    moments: &mut Vec<Micros>,
) {
    moments.clear();
    moments.extend(arrivals.filter_map(|arrival| {
        let spread = if on_stamps { arrival.start - arrival.stamp } else { 0 };
        arrival.moment(anchor, setting.usual_wait.unwrap_or(0)).map(|moment| moment - spread)
    }));
    moments.sort_unstable();
}
