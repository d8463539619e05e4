//! The arithmetic of explaining arrival times as a flat rate plus echoes of earlier events.
//!
//! Every likelihood here is a natural logarithm, relative to a flat rate alone.

use std::ops::Range;

use super::delay::Band;
use super::tuning;
use crate::model::time::Micros;

/// How many retry fractions are tried in one pass over the arrivals, side by side in vector registers.
pub const LANES: usize = 8;
/// Logarithms are slow, so factors are multiplied up, and the product is checked after this many.
const FACTORS_PER_CHECK: usize = 16;
/// A product within this range can take that many more factors without overflow or underflow.
const SAFE_PRODUCT: Range<f64> = 1e-100..1e100;

/// The time from the first arrival to the last, or the shortest span if that is longer.
pub fn span(arrivals: &[Micros]) -> Micros {
    arrivals.last().zip(arrivals.first()).map_or(0, |(last, first)| last - first).max(tuning::MIN_SPAN)
}

/// How many of the sorted `events` come before `limit`, given that `known` do.
#[inline(always)]
fn count_before(events: &[Micros], mut known: usize, limit: Micros) -> usize {
    // A cursor seldom moves by four or more, so this branch is predictable, where one for each event would not be.
    while let Some(next) = events.get(known..known + 4) {
        known += next.iter().map(|&event| usize::from(event < limit)).sum::<usize>();
        if next[3] >= limit {
            return known;
        }
    }
    known + events[known..].iter().filter(|&&event| event < limit).count()
}

/// How many events had begun to echo, and how many had finished, by the latest of a run of sorted arrivals.
#[derive(Clone, Copy)]
struct EchoCursor {
    begun: usize,
    finished: usize,
}

impl EchoCursor {
    /// Moves on to `arrival`, and returns how many events it may be an echo of.
    #[inline(always)]
    fn advance(&mut self, events: &[Micros], band: Band, arrival: Micros) -> f64 {
        self.begun = count_before(events, self.begun, arrival - band.from);
        self.finished = count_before(events, self.finished, arrival - band.to);
        f64::from((self.begun - self.finished) as i32)
    }
}

/// Writes how dense the echoes of `events` are at each arrival, where 1 is an even spread. Both lists are sorted.
pub fn echo_density(arrivals: &[Micros], events: &[Micros], band: Band, density: &mut Vec<f64>) {
    let width = band.to - band.from;
    let end = arrivals.last().copied().unwrap_or(0);
    // Echoes that would fall after the last arrival cannot be observed, so they do not count towards the scale.
    let seen: Micros = events.iter().map(|event| (end - band.from - event).clamp(0, width)).sum();
    let scale = span(arrivals) as f64 / seen.max(width / tuning::MIN_OBSERVED_BAND_DIVISOR) as f64;
    // Each step of a cursor depends on the step before. A cursor for each half of the arrivals gives the processor two
    // independent chains of instructions to overlap.
    let (early, late) = arrivals.split_at(arrivals.len() / 2);
    let halfway = events.partition_point(|&event| event < late.first().map_or(0, |arrival| arrival - band.to));
    let mut early_cursor = EchoCursor { begun: 0, finished: 0 };
    let mut late_cursor = EchoCursor { begun: halfway, finished: halfway };
    density.resize(arrivals.len(), 0.0);
    let (early_density, late_density) = density.split_at_mut(early.len());
    for (index, (&arrival, value)) in late.iter().zip(late_density).enumerate() {
        *value = scale * late_cursor.advance(events, band, arrival);
        if let Some((&arrival, value)) = early.get(index).zip(early_density.get_mut(index)) {
            *value = scale * early_cursor.advance(events, band, arrival);
        }
    }
}

/// For each of `fractions`, the likelihood that so many of the `events` had an echo with this density.
///
/// There must be fewer events than arrivals, so that the flat rate stays above 0.
pub fn likelihoods(density: &[f64], events: usize, fractions: [f64; LANES]) -> [f64; LANES] {
    let echoes = fractions.map(|fraction| fraction * events as f64 / density.len() as f64);
    let mut sums = [0.0; LANES];
    let mut products = [1.0_f64; LANES];
    for chunk in density.chunks(FACTORS_PER_CHECK) {
        for &value in chunk {
            for (product, echo) in products.iter_mut().zip(echoes) {
                *product *= 1.0 + echo * (value - 1.0);
            }
        }
        for (sum, product) in sums.iter_mut().zip(&mut products) {
            if !SAFE_PRODUCT.contains(product) {
                *sum += product.ln();
                *product = 1.0;
            }
        }
    }
    std::array::from_fn(|lane| sums[lane] + products[lane].ln())
}

/// The likelihood of echoes with this density, averaged over the fraction of events that have one.
pub fn marginal_likelihood(density: &[f64], events: usize) -> f64 {
    log_mean(likelihoods(density, events, tuning::MARGINAL_FRACTIONS).into_iter())
}

/// The logarithm of the mean of numbers that are given as logarithms.
pub fn log_mean(logs: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
    let count = logs.len();
    let top = logs.clone().fold(f64::MIN, f64::max);
    top + (logs.map(|log| (log - top).exp()).sum::<f64>() / count as f64).ln()
}
