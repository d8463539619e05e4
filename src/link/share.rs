//! What is believed of the share of its failures that a client retries, before and after the evidence.

use std::sync::LazyLock;

use super::likelihood::LANES;

/// How many shares are told apart.
pub const STEPS: usize = 4 * LANES;

/// The shares crowd towards 1, where a small step is a large change in attempts per operation.
pub fn share_at(step: usize) -> f64 {
    static SHARES: LazyLock<[f64; STEPS]> =
        LazyLock::new(|| std::array::from_fn(|step| 1.0 - (-0.18 * (step + 1) as f64).exp()));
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
        match failures {
            5.. if share > 0.3 => Self { log_odds: 3.0, share: Some(share.min(1.0)) },
            5.. if share < 0.1 => Self { log_odds: -2.0, share: None },
            _ => Self { log_odds: 0.5, share: None },
        }
    }
}

/// The probability of each share, given that the client retries at all.
pub struct Posterior([f64; STEPS]);

impl Posterior {
    pub fn new(log_likelihoods: [f64; STEPS], habit: Habit) -> Self {
        // A client that retries at all seldom lets most failures go.
        let mut prior = normalized(|step| (1.0 - share_at(step)).sqrt() * share_at(step).powi(3));
        if let Some(usual) = habit.share {
            let bell = |share: f64| (-0.5 * ((share - usual) / 0.1).powi(2)).exp() * (1.0 - share);
            let habitual = normalized(|step| bell(share_at(step)));
            prior = std::array::from_fn(|step| 0.2 * prior[step] + 0.8 * habitual[step]);
        }
        let top = log_likelihoods.into_iter().fold(f64::MIN, f64::max);
        // Arrivals are less independent than the likelihood assumes, so it counts for half.
        Self(normalized(|step| prior[step] * ((log_likelihoods[step] - top) / 2.0).exp()))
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
        share_at(reached.unwrap_or(STEPS - 1))
    }
}

fn normalized(weight: impl FnMut(usize) -> f64) -> [f64; STEPS] {
    let weights: [f64; STEPS] = std::array::from_fn(weight);
    let total: f64 = weights.iter().sum();
    weights.map(|weight| weight / total)
}
