//! The prior and the posterior of the retry fraction: the part of its failures that a client retries.

use std::sync::LazyLock;

use super::tuning::{self, GRID_POINTS};

/// The retry fraction at one point of the grid.
pub fn fraction_at(point: usize) -> f64 {
    static FRACTIONS: LazyLock<[f64; GRID_POINTS]> =
        LazyLock::new(|| std::array::from_fn(|point| 1.0 - (-tuning::GRID_SPACING * (point + 1) as f64).exp()));
    FRACTIONS[point]
}

/// What a client's sparse series say of it, as a prior for its crowded ones.
#[derive(Clone, Copy, Debug)]
pub struct ClientPrior {
    /// The logarithm of the odds that it retries at all.
    pub log_odds: f64,
    /// Its retry fraction in those series, if it is known to retry.
    fraction: Option<f64>,
}

impl ClientPrior {
    pub fn new(retries: f64, failures: u32) -> Self {
        let fraction = retries / f64::from(failures.max(1));
        let is_informed = failures >= tuning::PRIOR_MIN_FAILURES;
        if is_informed && fraction > tuning::RETRYING_FRACTION {
            Self { log_odds: tuning::RETRYING_LOG_ODDS, fraction: Some(fraction.min(1.0)) }
        } else if is_informed && fraction < tuning::NON_RETRYING_FRACTION {
            Self { log_odds: tuning::NON_RETRYING_LOG_ODDS, fraction: None }
        } else {
            Self { log_odds: tuning::DEFAULT_LOG_ODDS, fraction: None }
        }
    }

    /// The prior probability of each point of the grid, given that the client retries at all.
    fn on_grid(self) -> [f64; GRID_POINTS] {
        let default = normalized(|point| {
            let fraction = fraction_at(point);
            (1.0 - fraction).sqrt() * fraction.powi(tuning::PRIOR_EXPONENT)
        });
        let Some(known) = self.fraction else { return default };
        let informed = normalized(|point| {
            let fraction = fraction_at(point);
            let z_score = (fraction - known) / tuning::INFORMED_PRIOR_DEVIATION;
            // A normal density, times the width of the grid's cell, which shrinks with `1 - fraction`.
            (-0.5 * z_score.powi(2)).exp() * (1.0 - fraction)
        });
        std::array::from_fn(|point| {
            tuning::DEFAULT_PRIOR_WEIGHT * default[point] + tuning::INFORMED_PRIOR_WEIGHT * informed[point]
        })
    }
}

/// The probability of each retry fraction on the grid, given that the client retries at all.
pub struct Posterior([f64; GRID_POINTS]);

impl Posterior {
    pub fn new(log_likelihoods: [f64; GRID_POINTS], prior: ClientPrior) -> Self {
        let prior = prior.on_grid();
        // Subtracting the highest keeps the exponentials in range.
        let top = log_likelihoods.into_iter().fold(f64::MIN, f64::max);
        let tempered = |point: usize| ((log_likelihoods[point] - top) / tuning::LIKELIHOOD_TEMPERATURE).exp();
        Self(normalized(|point| prior[point] * tempered(point)))
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().enumerate().map(|(point, probability)| probability * fraction_at(point)).sum()
    }

    pub fn quantile(&self, level: f64) -> f64 {
        let mut total = 0.0;
        for (point, probability) in self.0.iter().enumerate() {
            total += probability;
            if total >= level {
                return fraction_at(point);
            }
        }
        fraction_at(GRID_POINTS - 1)
    }
}

fn normalized(weight: impl FnMut(usize) -> f64) -> [f64; GRID_POINTS] {
    let weights: [f64; GRID_POINTS] = std::array::from_fn(weight);
    let total: f64 = weights.iter().sum();
    weights.map(|weight| weight / total)
}
