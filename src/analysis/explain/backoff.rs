//! Fits `min(first_delay * factor^n, cap)`, and the jitter around it, to the gaps of a client's retries.

use std::collections::BTreeMap;

use serde::Serialize;
use ts_rs::TS;

/// Later retries are pooled, so that one endless chain shows its spread too.
const LAST_LEVEL: u32 = 14;
/// A shorter gap is the network's time and no pause.
const SHORTEST_PAUSE: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum ApparentJitter {
    None,
    /// From half of the delay to all of it.
    Equal,
    /// From nothing to all of it.
    Full,
    /// Some other spread. The delays are then means.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backoff {
    /// Zero for a client that never pauses.
    pub first_delay: f64,
    pub factor: Option<f64>,
    pub cap: Option<f64>,
    pub jitter: Option<ApparentJitter>,
}

/// The delay before jitter at one position in the chain.
struct DelayLevel {
    position: f64,
    log_delay: f64,
    weight: f64,
}

/// In logarithms, where exponential growth is a line.
#[derive(Clone, Copy)]
struct Curve {
    start: f64,
    slope: f64,
    cap: f64,
}

/// `gaps` holds each retry's attempt number and the seconds before it.
pub fn fit(gaps: impl Iterator<Item = (u32, f64)>, whole_seconds: bool) -> Option<Backoff> {
    let mut by_position = BTreeMap::<u32, Vec<f64>>::new();
    for (attempt, gap) in gaps {
        by_position.entry(attempt.saturating_sub(2).min(LAST_LEVEL)).or_default().push(gap.max(0.0));
    }
    for gaps in by_position.values_mut() {
        gaps.sort_by(f64::total_cmp);
    }
    let typical = |gaps: &[f64]| if whole_seconds { mean(gaps) } else { quantile(gaps, 0.5) };
    // A few late attempts at the end of the longest chains must not outweigh all the rest.
    let most = by_position.values().map(Vec::len).max()?;
    by_position.retain(|_, gaps| gaps.len() >= 3 || most < 20);
    let shortest = if whole_seconds { 0.1 } else { SHORTEST_PAUSE };
    if by_position.values().all(|gaps| typical(gaps) < shortest) {
        return Some(Backoff::default());
    }

    let jitter = jitter(&by_position, whole_seconds);
    let level = |(&position, gaps): (&u32, &Vec<f64>)| {
        let delay = match jitter {
            Some(ApparentJitter::Equal) => ceiling(gaps, 0.5, whole_seconds),
            Some(ApparentJitter::Full) => ceiling(gaps, 0.0, whole_seconds),
            Some(ApparentJitter::Other) => mean(gaps),
            Some(ApparentJitter::None) | None => typical(gaps),
        };
        let trust = if whole_seconds { delay.clamp(0.1, 1.0).powi(2) } else { 1.0 };
        DelayLevel { position: position.into(), log_delay: delay.max(0.001).ln(), weight: gaps.len() as f64 * trust }
    };
    let levels: Vec<DelayLevel> = by_position.iter().map(level).collect();
    let curve = best_curve(&levels);
    let rounded = |logarithm: f64| (logarithm.exp() * 1000.0).round() / 1000.0;
    Some(Backoff {
        first_delay: rounded(curve.start),
        factor: (levels.len() > 1).then(|| rounded(curve.slope)),
        cap: curve.cap.is_finite().then(|| rounded(curve.cap)),
        jitter,
    })
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Zero when there are no values.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted.get((sorted.len() as f64 * share) as usize).or(sorted.last()).copied().unwrap_or(0.0)
}

/// Judged by the spread over the mean, which is 0.19 for equal jitter and 0.58 for full.
fn jitter(by_position: &BTreeMap<u32, Vec<f64>>, whole_seconds: bool) -> Option<ApparentJitter> {
    let shortest = if whole_seconds { 1.5 } else { SHORTEST_PAUSE };
    // The variance that the rounding of stamps and the network add to any gap.
    let noise = if whole_seconds { 0.25 } else { 0.0001 };
    let mut sum = 0.0_f64;
    let mut count = 0.0_f64;
    for gaps in by_position.values().filter(|gaps| gaps.len() >= 3 && mean(gaps) >= shortest) {
        let size = gaps.len() as f64;
        let centre = mean(gaps);
        let variance = if gaps.len() >= 20 && !whole_seconds {
            // The variance of a uniform spread with these deciles, which a few wrong links cannot move.
            ((quantile(gaps, 0.9) - quantile(gaps, 0.1)) / 0.8).powi(2) / 12.0
        } else {
            gaps.iter().map(|gap| (gap - centre).powi(2)).sum::<f64>() / (size - 1.0)
        };
        sum += size * (variance - noise).max(0.0) / centre.powi(2);
        count += size;
    }
    (count > 0.0).then(|| match (sum / count).sqrt() {
        ..0.05 => ApparentJitter::None,
        0.16..0.24 => ApparentJitter::Equal,
        0.42.. => ApparentJitter::Full,
        _ => ApparentJitter::Other,
    })
}

/// The top of an even spread that starts at `floor` times that top.
fn ceiling(sorted: &[f64], floor: f64, whole_seconds: bool) -> f64 {
    if whole_seconds {
        return mean(sorted) * 2.0 / (1.0 + floor);
    }
    let expected_share = ((sorted.len() as f64 * 0.95).floor() + 1.0) / (sorted.len() as f64 + 1.0);
    quantile(sorted, 0.95) / (floor + (1.0 - floor) * expected_share)
}

fn weighted_mean(levels: &[DelayLevel], value: impl Fn(&DelayLevel) -> f64) -> f64 {
    levels.iter().map(|level| level.weight * value(level)).sum::<f64>()
        / levels.iter().map(|level| level.weight).sum::<f64>()
}

fn line_through(levels: &[DelayLevel]) -> Curve {
    let position = weighted_mean(levels, |level| level.position);
    let log_delay = weighted_mean(levels, |level| level.log_delay);
    let spread = weighted_mean(levels, |level| (level.position - position).powi(2));
    let together = weighted_mean(levels, |level| (level.position - position) * (level.log_delay - log_delay));
    let slope = if levels.len() > 1 { together / spread } else { 0.0 };
    Curve { start: log_delay - slope * position, slope, cap: f64::INFINITY }
}

/// A cap is believed only where it fits three times better than growth without one.
fn best_curve(levels: &[DelayLevel]) -> Curve {
    let error = |curve: &Curve| {
        let expected = |level: &DelayLevel| (curve.start + curve.slope * level.position).min(curve.cap);
        weighted_mean(levels, |level| (level.log_delay - expected(level)).powi(2))
    };
    let uncapped = line_through(levels);
    let last = levels.last().map_or(0.0, |level| level.position);
    (2..levels.len())
        .map(|knee| Curve {
            cap: weighted_mean(&levels[knee..], |level| level.log_delay),
            ..line_through(&levels[..knee])
        })
        .filter(|curve| curve.slope > 0.1 && curve.start + curve.slope * last - curve.cap > 0.2)
        .filter(|curve| error(curve) * 3.0 < error(&uncapped))
        .min_by(|one, other| error(one).total_cmp(&error(other)))
        .unwrap_or(uncapped)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn common_policies_are_recovered_within_15_percent() {
        let is_near = |found: f64, truth: f64| (found / truth - 1.0).abs() < 0.15;
        let mut rng = StdRng::seed_from_u64(7);
        for (jitter, floor) in [(ApparentJitter::None, 1.0), (ApparentJitter::Equal, 0.5), (ApparentJitter::Full, 0.0)]
        {
            for (delay, factor, cap) in [(2.0, 1.0_f64, None), (0.5, 2.0, None), (0.5, 3.0, Some(8.0))] {
                let gaps = (0..1400).map(|index: i32| {
                    let top: f64 = delay * factor.powi(index % 7);
                    let share = floor + (1.0 - floor) * rng.random::<f64>();
                    ((index % 7 + 2) as u32, top.min(cap.unwrap_or(f64::MAX)) * share)
                });
                let found = fit(gaps, false).unwrap();
                assert_eq!((found.jitter, found.cap.is_some()), (Some(jitter), cap.is_some()), "{found:?}");
                assert!(is_near(found.first_delay, delay) && is_near(found.factor.unwrap(), factor), "{found:?}");
                assert!(found.cap.zip(cap).is_none_or(|(found, cap)| is_near(found, cap)), "{found:?}");
            }
        }
    }

    #[test]
    fn the_time_on_the_network_is_no_delay() {
        assert_eq!(fit((2..30).map(|attempt| (attempt, 0.003)), false), Some(Backoff::default()));
        assert_eq!(fit(std::iter::empty(), false), None);
    }
}
