//! What is believed of the share of its failures that a client retries, before and after the evidence.

use std::sync::LazyLock;

use super::tuning::{self, GRID_POINTS};

/// The shares crowd towards 1, where a small step is a large change in attempts per operation.
pub fn share_at(step: usize) -> f64 {
    static SHARES: LazyLock<[f64; GRID_POINTS]> =
        LazyLock::new(|| std::array::from_fn(|step| 1.0 - (-tuning::GRID_SPACING * (step + 1) as f64).exp()));
    SHARES[step]
}

/// What a client's sparse series say of it, as a prior for its crowded ones.
#[derive(Clone, Copy, Debug)]
pub struct Habit {
    /// The logarithm of the odds that it retries at all.
    pub log_odds: f64,
    share: Option<f64>,
}

impl Habit {
    pub fn new(retries: f64, failures: u32) -> Self {
        let share = retries / f64::from(failures.max(1));
        let is_informed = failures >= tuning::PRIOR_MIN_FAILURES;
        if is_informed && share > tuning::RETRYING_FRACTION {
            Self { log_odds: tuning::RETRYING_LOG_ODDS, share: Some(share.min(1.0)) }
        } else if is_informed && share < tuning::NON_RETRYING_FRACTION {
            Self { log_odds: tuning::NON_RETRYING_LOG_ODDS, share: None }
        } else {
            Self { log_odds: tuning::DEFAULT_LOG_ODDS, share: None }
        }
    }
}

/// The probability of each share, given that the client retries at all.
pub struct Posterior([f64; GRID_POINTS]);

impl Posterior {
    pub fn new(log_likelihoods: [f64; GRID_POINTS], habit: Habit) -> Self {
        // A client that retries at all seldom lets most failures go.
        let mut prior = normalized(|step| (1.0 - share_at(step)).sqrt() * share_at(step).powi(tuning::PRIOR_EXPONENT));
        if let Some(usual) = habit.share {
            let bell = |share: f64| {
                (-0.5 * ((share - usual) / tuning::INFORMED_PRIOR_DEVIATION).powi(2)).exp() * (1.0 - share)
            };
            let habitual = normalized(|step| bell(share_at(step)));
            prior = std::array::from_fn(|step| {
                tuning::DEFAULT_PRIOR_WEIGHT * prior[step] + tuning::INFORMED_PRIOR_WEIGHT * habitual[step]
            });
        }
        let top = log_likelihoods.into_iter().fold(f64::MIN, f64::max);
        // Arrivals are less independent than the likelihood assumes, so it counts for half.
        Self(normalized(|step| prior[step] * ((log_likelihoods[step] - top) / tuning::LIKELIHOOD_TEMPERATURE).exp()))
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().enumerate().map(|(step, probability)| probability * share_at(step)).sum()
    }

    pub fn quantile(&self, level: f64) -> f64 {
        let mut total = 0.0;
        let reached = self.0.iter().position(|probability| {
            total += probability;
            total >= level
        });
        share_at(reached.unwrap_or(GRID_POINTS - 1))
    }
}

fn normalized(weight: impl FnMut(usize) -> f64) -> [f64; GRID_POINTS] {
    let weights: [f64; GRID_POINTS] = std::array::from_fn(weight);
    let total: f64 = weights.iter().sum();
    weights.map(|weight| weight / total)
}
