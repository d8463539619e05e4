//! The arithmetic of explaining arrival times as a flat rate plus echoes of earlier events.
//!
//! Every likelihood here is a natural logarithm, relative to a flat rate alone.

use std::ops::Range;

use super::delay::{Band, Histogram};
use super::pair::seconds;
use super::tuning;
use crate::model::time::{Micros, SECOND};

/// How many shares are tried in one pass over the arrivals.
pub const LANES: usize = 8;

/// The time from the first arrival to the last; at least a second.
pub fn span(arrivals: &[Micros]) -> Micros {
    arrivals.last().zip(arrivals.first()).map_or(0, |(last, first)| last - first).max(tuning::MIN_SPAN)
}

/// How many of the sorted `events` come before `limit`, given that `known` do.
#[inline(always)]
fn count_before(events: &[Micros], mut known: usize, limit: Micros) -> usize {
    // Taking four at a time leaves a branch that is seldom taken, in place of one that cannot be guessed.
    while let Some(next) = events.get(known..known + 4) {
        known += next.iter().map(|&event| usize::from(event < limit)).sum::<usize>();
        if next[3] >= limit {
            return known;
        }
    }
    known + events[known..].iter().filter(|&&event| event < limit).count()
}

/// How many events an arrival may echo. `begun` and `over` count the echoes that had begun and ended by an earlier one.
#[inline(always)]
fn echoes(events: &[Micros], band: Band, arrival: Micros, (begun, over): &mut (usize, usize)) -> f64 {
    *begun = count_before(events, *begun, arrival - band.from);
    *over = count_before(events, *over, arrival - band.to);
    f64::from((*begun - *over) as i32)
}

/// Writes how dense the echoes of `events` are at each arrival, where 1 is an even spread. Both lists are sorted.
pub fn echo_density(arrivals: &[Micros], events: &[Micros], band: Band, density: &mut Vec<f64>) {
    let width = band.to - band.from;
    let end = arrivals.last().copied().unwrap_or(0);
    let seen: Micros = events.iter().map(|event| (end - band.from - event).clamp(0, width)).sum();
    let scale = span(arrivals) as f64 / seen.max(width / tuning::MIN_OBSERVED_BAND_DIVISOR) as f64;
    // Each count waits for the one before, so two halves go side by side.
    let (early, late) = arrivals.split_at(arrivals.len() / 2);
    let halfway = events.partition_point(|&event| event < late.first().map_or(0, |arrival| arrival - band.to));
    let mut of_early = (0, 0);
    let mut of_late = (halfway, halfway);
    density.resize(arrivals.len(), 0.0);
    let (early_density, late_density) = density.split_at_mut(early.len());
    for (index, (&arrival, value)) in late.iter().zip(late_density).enumerate() {
        *value = scale * echoes(events, band, arrival, &mut of_late);
        if let Some((&arrival, value)) = early.get(index).zip(early_density.get_mut(index)) {
            *value = scale * echoes(events, band, arrival, &mut of_early);
        }
    }
}

/// The likelihood that each of `shares` of `events` events had an echo among the arrivals. `events` is below their count.
pub fn likelihoods(density: &[f64], events: usize, shares: [f64; LANES]) -> [f64; LANES] {
    let echoes = shares.map(|share| share * events as f64 / density.len() as f64);
    let mut sums = [0.0; LANES];
    let mut products = [1.0_f64; LANES];
    // Logarithms are slow, so one is taken only when this many more factors might overflow.
    for chunk in density.chunks(16) {
        for &value in chunk {
            for (product, echo) in products.iter_mut().zip(echoes) {
                *product *= 1.0 + echo * (value - 1.0);
            }
        }
        for (sum, product) in
            sums.iter_mut().zip(&mut products).filter(|(_, product)| !(1e-100..1e100).contains(*product))
        {
            *sum += std::mem::replace(product, 1.0).ln();
        }
    }
    std::array::from_fn(|lane| sums[lane] + products[lane].ln())
}

/// The likelihood of echoes with this density, whatever their share.
pub fn evidence(density: &[f64], events: usize) -> f64 {
    log_mean(likelihoods(density, events, tuning::MARGINAL_FRACTIONS).into_iter())
}

/// The logarithm of the mean of numbers that are given as logarithms.
pub fn log_mean(logs: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
    let count = logs.len();
    let top = logs.clone().fold(f64::MIN, f64::max);
    top + (logs.map(|log| (log - top).exp()).sum::<f64>() / count as f64).ln()
}

/// The commonest delay from an event to a later arrival: the mean of the highest peak in a sampled histogram.
pub fn commonest_delay(
    arrivals: &[Micros],
    events: &[Micros],
    Histogram { bin_width, peak_bins }: Histogram,
    counts: &mut Vec<u32>,
) -> Option<Micros> {
    counts.clear();
    for &event in events.iter().step_by(events.len().div_ceil(tuning::MODE_SAMPLED_EVENTS).max(1)) {
        let later = &arrivals[arrivals.partition_point(|&arrival| arrival < event + tuning::MODE_MIN_DELAY)..];
        for delay in later
            .iter()
            .take(tuning::MODE_ARRIVALS_PER_EVENT)
            .map(|arrival| arrival - event)
            .take_while(|&delay| delay <= tuning::MODE_MAX_DELAY)
        {
            let at = ((delay + bin_width / 2) as u32 / bin_width as u32) as usize;
            if counts.len() < at + peak_bins {
                counts.resize(at + peak_bins, 0);
            }
            counts[at] += 1;
        }
    }
    let mut best = 0_u32;
    let mut best_at = 0;
    for (at, neighbours) in counts.windows(peak_bins).enumerate() {
        let count: u32 = neighbours.iter().sum();
        // A rhythm shows at every multiple of its period too, so a later peak must be clearly higher.
        if count > best && (at < best_at + peak_bins || 100 * count > tuning::MODE_LATER_PEAK_PERCENT * best) {
            best = count;
            best_at = at;
        }
    }
    let peak = counts.iter().zip(0..).skip(best_at).take(peak_bins);
    let total: Micros = peak.map(|(&count, at): (&u32, Micros)| Micros::from(count) * at * bin_width).sum();
    (best >= tuning::MODE_MIN_COUNT).then(|| total / Micros::from(best))
}

/// A stretch in which arrivals are denser than elsewhere.
pub struct Surge {
    pub likelihood: f64,
    pub arrivals: Range<usize>,
    /// In seconds, as is `rest`, the time outside it.
    pub length: f64,
    pub rest: f64,
    /// Arrivals a second outside it.
    pub calm_rate: f64,
}

/// The likeliest single surge, found by turns: the best stretch for two rates, then the best rates for that stretch.
pub fn likeliest_surge(arrivals: &[Micros]) -> Option<Surge> {
    let count = arrivals.len() as f64;
    let time = seconds(span(arrivals));
    let mut busy_rate = tuning::SURGE_INITIAL_BUSY_RATIO * count / time;
    let mut calm_rate = tuning::SURGE_INITIAL_CALM_RATIO * count / time;
    let mut surge = None;
    for _ in 0..tuning::SURGE_ITERATIONS {
        let gain = (busy_rate / calm_rate).ln();
        let cost = (busy_rate - calm_rate) / SECOND as f64;
        let mut score = 0.0;
        let mut start = 0;
        let mut best = 0.0;
        let mut stretch = (0, 0);
        for (before, two) in arrivals.windows(2).enumerate() {
            score += gain - cost * (two[1] - two[0]) as f64;
            if score <= 0.0 {
                score = 0.0;
                start = before + 1;
            } else if score > best {
                best = score;
                stretch = (start, before + 1);
            }
        }
        let inside = (stretch.1 - stretch.0) as f64;
        let length = seconds(arrivals[stretch.1] - arrivals[stretch.0]);
        let rest = time - length;
        let is_too_short = length < tuning::SURGE_SEARCH_MIN_SECONDS || rest < tuning::SURGE_SEARCH_MIN_SECONDS;
        if inside < tuning::SURGE_SEARCH_MIN_ARRIVALS || is_too_short || inside / length <= (count - inside) / rest {
            return None;
        }
        busy_rate = inside / length;
        calm_rate = (count - inside) / rest;
        let likelihood = inside * busy_rate.ln() + (count - inside) * calm_rate.ln() - count * (count / time).ln();
        surge = Some(Surge { likelihood, arrivals: stretch.0 + 1..stretch.1 + 1, length, rest, calm_rate });
    }
    surge
}
