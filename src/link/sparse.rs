//! Infers retries in series that new work seldom repeats: pairs each failure with a repeat, then discounts
//! the pairs by the number that chance alone would have made.

use super::chance::{Chance, exposure, opportunities};
use super::pair::{Pair, Pairs, failed, follows, gap, horizon, is_before_time, is_on_time, shortest_wait};
use super::series::{Grouping, Kind, Numbering, Series};
use super::share::Habit;
use super::{OpenChains, Weight, tuning};
use crate::model::request::{Request, Traits};
use crate::model::time::Micros;

const DOUBTFUL: Weight = Weight { low: 0.0, best: tuning::DOUBTFUL_WEIGHT, high: 1.0 };

/// Classes of gap: those with no wait, those before the wait is over, and those after it.
const EARLY: usize = tuning::GAP_BIN_EDGES.len();
const PUNCTUAL: usize = 2 * EARLY;
const CLASSES: usize = PUNCTUAL + tuning::AFTER_WAIT_BIN_EDGES.len();

/// The sparse series of one endpoint, which serve as each other's control.
#[derive(Clone, Copy, Default)]
struct Pool {
    series: u32,
    recurrences: u32,
    has_candidates: bool,
    chance: Chance,
}

/// The repeats in one class of gap, and what chance would give.
#[derive(Clone, Copy, Default)]
struct Tally {
    repeats: f64,
    expected: f64,
    /// The part of `expected` that the series' own rates explain.
    expected_from_rates: f64,
    opportunities: f64,
}

impl Tally {
    /// The weight of one repeat, from a series with this chance rate.
    fn weight(&self, rate: f64) -> Weight {
        let mut relative = rate * self.opportunities / self.expected_from_rates;
        if self.expected >= tuning::PERIODIC_EXCESS * self.expected_from_rates {
            relative = relative.max(1.0);
        }
        let at = |deviations: f64| {
            let excess = self.repeats - self.expected + deviations * self.expected.sqrt();
            let share = (excess / self.repeats).clamp(0.0, 1.0);
            (share / (share + (1.0 - share) * relative)) as f32
        };
        Weight { low: at(tuning::LOW_Z_SCORE), best: at(tuning::BEST_Z_SCORE), high: at(tuning::HIGH_Z_SCORE) }
    }
}

/// A series whose repeats have to be weighed against chance.
struct Contested {
    series: usize,
    pool: usize,
    opportunities: f64,
}

/// A pair that waits for its class to be counted.
struct Pending {
    failure: u32,
    retry: u32,
    class: usize,
    rate: f64,
}

#[derive(Default)]
pub struct Sparse {
    endpoints: Numbering,
    pools: Vec<Pool>,
    /// Each sparse series with its pool.
    pooled: Vec<(usize, usize)>,
    contested: Vec<Contested>,
    pending: Vec<Pending>,
    matcher: Matcher,
}

impl Sparse {
    /// Pairs every sparse series, and returns what they show of the client's habit.
    pub fn pair(
        &mut self,
        rows: &[Request],
        grouping: &Grouping,
        slice_end: Micros,
        open: &mut OpenChains,
        pairs: &mut Pairs,
    ) -> Habit {
        let failures = self.pool(grouping);
        let mut retries = 0.0;
        self.contested.clear();
        for &(number, pool_number) in &self.pooled {
            let series = &grouping.series[number];
            let pool = &mut self.pools[pool_number];
            if !pool.has_candidates {
                continue;
            }
            grouping.expect_after(number, rows);
            let members = grouping.members(series);
            let mut opportunities = 0.0;
            if pool.recurrences > 0 {
                opportunities = pool.chance.observe(rows, members);
            } else if let Some(remembered) = open.chance(series.endpoint) {
                pool.chance = remembered;
            } else {
                if series.failures > 0 && series.len > 1 {
                    self.matcher.pair(rows, members, series, false, pairs);
                    retries += accept(rows, &self.matcher.matched, is_unique(rows, members, series, pool), pairs);
                }
                continue;
            }
            if series.failures > 0 {
                self.contested.push(Contested { series: number, pool: pool_number, opportunities });
            }
        }
        if !self.contested.is_empty() {
            retries += self.weigh(rows, grouping, pairs);
        }
        for contested in &self.contested {
            let series = &grouping.series[contested.series];
            if series.is_failing_at(rows, slice_end) {
                open.remember_chance(series.endpoint, self.pools[contested.pool].chance, slice_end);
            }
        }
        Habit::new(retries, failures)
    }

    /// Sorts the sparse series into pools, and counts their failures.
    fn pool(&mut self, grouping: &Grouping) -> u32 {
        self.endpoints.reset(grouping.series.len());
        self.pools.clear();
        self.pooled.clear();
        let mut failures = 0;
        for (number, series) in grouping.series.iter().enumerate().filter(|(_, series)| series.kind == Kind::Sparse) {
            let pool_number = self.endpoints.number(u64::from(series.endpoint));
            if pool_number == self.pools.len() {
                self.pools.push(Pool::default());
            }
            let pool = &mut self.pools[pool_number];
            pool.series += 1;
            pool.recurrences += series.recurrences;
            pool.has_candidates |= series.failures > 0 && series.len > 1;
            self.pooled.push((number, pool_number));
            // A stray 404 that is let go says nothing of how the client meets refusals.
            failures += if series.is_stray { 0 } else { series.failures };
        }
        failures
    }

    /// Pairs the contested series, and returns the sum of their weights.
    fn weigh(&mut self, rows: &[Request], grouping: &Grouping, pairs: &mut Pairs) -> f64 {
        let mut tallies = self.tally(rows, grouping, false, pairs);
        let early = &tallies[EARLY..PUNCTUAL];
        let repeats: f64 = early.iter().map(|tally| tally.repeats).sum();
        let expected: f64 = early.iter().map(|tally| tally.expected).sum();
        // Early repeats that chance explains only keep failures from their real retries.
        if repeats > 0.0 && repeats <= tuning::EARLY_CHANCE_RATIO * expected {
            tallies = self.tally(rows, grouping, true, pairs);
        }
        let mut total = 0.0;
        for pending in &self.pending {
            let tally = &tallies[pending.class];
            let weight = tally.weight(pending.rate);
            let confident =
                weight.low >= tuning::SPARSE_CONFIDENT_WEIGHT && tally.repeats >= tuning::SPARSE_CONFIDENT_PAIRS;
            let same_operation = weight.best >= tuning::SAME_OPERATION_WEIGHT;
            let failure = Some(pending.failure);
            pairs.set(pending.retry, Pair { failure, weight, confident, same_operation, ..Pair::default() });
            total += f64::from(weight.best);
        }
        total
    }

    /// Follows each failure through the classes of gap until it is repeated or out of reach.
    fn tally(&mut self, rows: &[Request], grouping: &Grouping, obedient: bool, pairs: &Pairs) -> [Tally; CLASSES] {
        let mut tallies = [Tally::default(); CLASSES];
        self.pending.clear();
        for contested in &self.contested {
            let series = &grouping.series[contested.series];
            let chance = &self.pools[contested.pool].chance;
            let rate = chance.rate(series.recurrences, contested.opportunities);
            self.matcher.pair(rows, grouping.members(series), series, obedient, pairs);
            let matched = self.matcher.matched.iter().map(|&(failure, retry)| (failure, Some(retry)));
            for (failure, retry) in matched.chain(self.matcher.open.iter().map(|&failure| (failure, None))) {
                let class = expose(rows, failure as usize, retry, rate, chance, &mut tallies);
                if let Some(retry) = retry {
                    tallies[class].repeats += 1.0;
                    self.pending.push(Pending { failure, retry, class, rate });
                }
            }
        }
        tallies
    }
}

/// Adds what chance would give one failure to each class that it lived through, and returns the last of them.
fn expose(
    rows: &[Request],
    index: usize,
    retry: Option<u32>,
    rate: f64,
    chance: &Chance,
    tallies: &mut [Tally; CLASSES],
) -> usize {
    let failure = &rows[index];
    let until = retry.map_or(rows.len() - 1, |retry| retry as usize);
    let waited = exposure(gap(failure, &rows[until]).min(horizon(failure)));
    let mut between = &rows[index + 1..until.max(index + 1)];
    let wait = failure.wait().unwrap_or(0);
    let due = shortest_wait(failure);
    let first = if due.is_some() { EARLY } else { 0 };
    let mut from = 0;
    for (class, tally) in tallies.iter_mut().enumerate().skip(first) {
        let edge = match due {
            None => tuning::GAP_BIN_EDGES[class],
            Some(due) if class < PUNCTUAL => tuning::GAP_BIN_EDGES[class - EARLY].min(due - tuning::EARLY_TOLERANCE),
            Some(_) => tuning::AFTER_WAIT_BIN_EDGES[class - PUNCTUAL].saturating_add(wait),
        };
        let to = edge.min(waited);
        if to <= from {
            continue;
        }
        let passed = between.partition_point(|row| gap(failure, row) < to);
        between = &between[passed..];
        let room = opportunities(passed, to - from);
        tally.opportunities += room;
        tally.expected_from_rates += rate * room;
        tally.expected += (rate * room).max(chance.expected_between(from, to));
        if to == waited {
            return class;
        }
        from = to;
    }
    CLASSES - 1
}

/// Takes the pairs of a series that chance was never seen to repeat, and returns the sum of their weights.
fn accept(rows: &[Request], matched: &[(u32, u32)], is_unique: bool, pairs: &mut Pairs) -> f64 {
    let mut total = 0.0;
    for &(failure, retry) in matched {
        let earlier = &rows[failure as usize];
        let confident =
            is_unique && gap(earlier, &rows[retry as usize]) <= earlier.wait().unwrap_or(0) + tuning::MAX_CERTAIN_DELAY;
        let weight = if confident { Weight::CERTAIN } else { DOUBTFUL };
        pairs.set(retry, Pair { failure: Some(failure), weight, confident, same_operation: true, ..Pair::default() });
        total += f64::from(weight.best);
    }
    total
}

/// Whether the lack of chance repeats means anything. An endpoint's only request that never succeeds has no
/// control at all: it is a loop if it keeps a rhythm, and may otherwise be a stream of new work.
fn is_unique(rows: &[Request], members: &[u32], series: &Series, pool: &Pool) -> bool {
    let row = |member: u32| &rows[member as usize];
    if row(members[0]).traits.has(Traits::TEMPLATE_ONLY) {
        return false;
    }
    let has_success = !failed(row(members[members.len() - 1]));
    if pool.series > 1 || members.len() < tuning::RHYTHM_MIN_LENGTH || has_success || series.has_stated_retries {
        return true;
    }
    let in_rhythm = members.windows(3).filter(|three| {
        let before = gap(row(three[0]), row(three[1]));
        let after = gap(row(three[1]), row(three[2]));
        let slack =
            row(three[1]).precision().max(tuning::RHYTHM_MIN_TOLERANCE) + before / tuning::RHYTHM_TOLERANCE_DIVISOR;
        (after - before).abs() <= slack || is_on_time(row(three[1]), row(three[2]))
    });
    100 * in_rhythm.count() >= tuning::RHYTHM_MIN_PERCENT * (members.len() - 2)
}

/// Pairs each failure of one series with at most one later row.
#[derive(Default)]
struct Matcher {
    /// Failures with their repeats.
    matched: Vec<(u32, u32)>,
    /// Failures with none.
    open: Vec<u32>,
}

impl Matcher {
    /// A row answers the oldest failure that it is on time for, or else the latest. `obedient` rules out early pairs.
    fn pair(&mut self, rows: &[Request], members: &[u32], series: &Series, obedient: bool, pairs: &Pairs) {
        self.matched.clear();
        self.open.clear();
        for &member in members {
            let row = &rows[member as usize];
            if pairs.get(member).is_none() {
                let mut chosen = None;
                for (at, &open) in
                    self.open.iter().enumerate().skip(self.open.len().saturating_sub(tuning::SPARSE_LOOKBACK))
                {
                    let failure = &rows[open as usize];
                    let is_in_reach = follows(failure, row) && gap(failure, row) <= horizon(failure);
                    if is_in_reach && !(obedient && is_before_time(failure, row)) {
                        chosen = Some(at);
                        if is_on_time(failure, row) {
                            break;
                        }
                    }
                }
                if let Some(at) = chosen {
                    self.matched.push((self.open.remove(at), member));
                }
            }
            if series.draws_retry(row) && !pairs.is_claimed(member) {
                self.open.push(member);
            }
        }
    }
}
