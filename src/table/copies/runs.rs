//! Finds runs of lines that repeat an earlier run in order, and decides which of them only a copy can explain.

use std::ops::Range;

use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;

use super::Copies;
use super::twins::Twin;

/// A line is tried against so many of the first and of the latest lines that equal it.
const CANDIDATES: usize = 3;
/// Lines that are no requests may stand inside a run.
const WIDEST_STEP: u32 = 16;
/// Below this many lines, a run in whole seconds may be chance or one client's retries.
const FEWEST_LINES: usize = 8;
/// A run from the edge of one delivery to the edge of another needs this many different requests, or this many lines.
const FEWEST_REQUESTS_BETWEEN_EDGES: usize = 4;
const FEWEST_LINES_OF_ANY_KIND: usize = 32;
/// Any other run needs this many requests that it has only once, and some of those must have succeeded.
const FEWEST_SINGLE_REQUESTS: usize = 24;
const FEWEST_SINGLE_SUCCESSES: usize = 3;

/// Lines that equal earlier ones, one for one. Both are indexes into the twins.
struct Run {
    copy: Range<usize>,
    original: Range<usize>,
}

pub fn find(twins: &[Twin]) -> Copies {
    let mut by_record: Vec<u32> = (0..twins.len() as u32).collect();
    by_record.par_sort_unstable_by_key(|&index| (twins[index as usize].record, index));
    // For each twin, where its equals begin in `by_record`, and where it stands itself.
    let mut places = vec![0..0; twins.len()];
    let mut start = 0;
    for equals in by_record.chunk_by(|&one, &other| twins[one as usize].record == twins[other as usize].record) {
        for (place, &index) in (start..).zip(equals) {
            places[index as usize] = start..place;
        }
        start += equals.len() as u32;
    }

    let mut copies = Copies::default();
    let mut settled = 0;
    let mut last_original = None;
    let mut index = 0;
    while let Some(twin) = twins.get(index) {
        let earlier = &by_record[places[index].start as usize..places[index].end as usize];
        let (oldest, rest) = earlier.split_at(earlier.len().min(CANDIDATES));
        let candidates = oldest.iter().chain(rest.iter().rev().take(CANDIDATES)).filter(|_| twin.delivery.is_some());
        let runs = candidates.flat_map(|&other| [false, true].map(|is_reversed| (other as usize, is_reversed)));
        let runs = runs.filter_map(|(other, is_reversed)| extend(twins, index, other, is_reversed, settled));
        let mut longest_end = index + 1;
        let mut accepted: Option<Run> = None;
        for run in runs {
            if run.copy.len() >= FEWEST_LINES {
                longest_end = longest_end.max(run.copy.end);
            }
            let original = &twins[run.original.start];
            let follows_copy = run.copy.start == settled
                && last_original.is_some_and(|rank| rank != original.rank)
                && original.is_at_edge
                && is_next(&twins[settled - 1], &twins[settled]);
            if accepted.as_ref().is_none_or(|best| best.copy.len() < run.copy.len())
                && is_copy(twins, &run, follows_copy)
            {
                accepted = Some(run);
            }
        }
        index = longest_end;
        if let Some((run, delivery)) = accepted.zip(twin.delivery) {
            for twin in &twins[run.copy.clone()] {
                copies.add(delivery, twin.line, twin.second);
            }
            settled = run.copy.end;
            last_original = Some(twins[run.original.start].rank);
            index = settled;
        }
    }
    copies
}

fn is_next(one: &Twin, other: &Twin) -> bool {
    one.rank == other.rank && one.line + 1 == other.line
}

/// The longest run through two equal lines. It reaches back no further than `settled`.
///
/// With `is_reversed`, the original is read backwards, as exports often have their newest lines first.
fn extend(twins: &[Twin], copy: usize, original: usize, is_reversed: bool, settled: usize) -> Option<Run> {
    let is_same_delivery = twins[copy].rank == twins[original].rank;
    if is_reversed && is_same_delivery {
        return None;
    }
    let direction = if is_reversed { -1 } else { 1 };
    let pair = |offset: isize| {
        let ours = twins.get(copy.checked_add_signed(offset).filter(|&index| index >= settled)?)?;
        let theirs = twins.get(original.checked_add_signed(offset * direction)?)?;
        (ours.rank == twins[copy].rank && theirs.rank == twins[original].rank).then_some((ours, theirs))
    };
    let continues = |from: isize, to: isize| {
        pair(from).zip(pair(to)).is_some_and(|((ours, theirs), (next_ours, next_theirs))| {
            let step = ours.line.abs_diff(next_ours.line);
            let their_step = theirs.line.abs_diff(next_theirs.line);
            // Between two stored batches of one sender lie the numbers of other batches.
            let is_next_batch = step == 1 && their_step > WIDEST_STEP && theirs.delivery.is_none();
            next_ours.record == next_theirs.record && ((step == their_step && step <= WIDEST_STEP) || is_next_batch)
        })
    };
    // A run cannot overlap its own original.
    let longest = if is_same_delivery { copy - original } else { usize::MAX };
    let before = (0..longest - 1).take_while(|&count| continues(-(count as isize), -(count as isize) - 1)).count();
    let after = (0..longest - 1 - before).take_while(|&count| continues(count as isize, count as isize + 1)).count();
    let original =
        if is_reversed { original - after..original + before + 1 } else { original - before..original + after + 1 };
    Some(Run { copy: copy - before..copy + after + 1, original }).filter(|run| run.copy.len() > 1 || !is_reversed)
}

fn is_copy(twins: &[Twin], run: &Run, follows_copy: bool) -> bool {
    let lines = &twins[run.copy.clone()];
    let original = &twins[run.original.clone()];
    let first = &lines[0];
    let last = &lines[lines.len() - 1];
    let touches_edge = |record: u64| {
        let ends = [first, last, &original[0], &original[original.len() - 1]];
        ends.iter().any(|end| end.is_at_edge && end.record == record)
    };
    // What was resent in other batches than the first time has several originals, one after another.
    if follows_copy && touches_edge(last.record) {
        return true;
    }
    let lies_between_edges = touches_edge(first.record) && touches_edge(last.record);
    if first.is_precise
        && lines.len() >= 2
        && first.record != last.record
        && lies_between_edges
        && first.rank != original[0].rank
    {
        return true;
    }
    if lines.len() < FEWEST_LINES {
        return false;
    }
    // Within one second, a client can send a list of requests twice.
    let spans_seconds = lines.iter().any(|line| line.second != first.second);
    if first.rank == original[0].rank && !spans_seconds {
        return false;
    }
    let mut counts = HashMap::<u64, u32>::new();
    for line in lines {
        *counts.entry(line.record).or_default() += 1;
    }
    let requests = |test: &dyn Fn(&Twin) -> bool| {
        lines.iter().filter(|line| test(line)).map(|line| line.request).collect::<HashSet<u32>>().len()
    };
    let is_single = |line: &Twin| counts[&line.record] == 1;
    let single_successes = requests(&|line| is_single(line) && line.is_success);
    if lies_between_edges && (spans_seconds || single_successes >= FEWEST_SINGLE_SUCCESSES) {
        return requests(&|_| true) >= FEWEST_REQUESTS_BETWEEN_EDGES || lines.len() >= FEWEST_LINES_OF_ANY_KIND;
    }
    requests(&is_single) >= FEWEST_SINGLE_REQUESTS && (first.is_precise || single_successes >= FEWEST_SINGLE_SUCCESSES)
}
