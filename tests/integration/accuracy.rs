//! The estimate of amplification against the generator's truth. `--nocapture` shows the table of errors.

use std::path::Path;

use rayon::prelude::*;
use retryscope::simulate::Style;

use crate::support::{Scratch, assert_none, false_accusations, findings, number, render, scenario, stem, toml_files};

const SEEDS: [u64; 2] = [7, 8];
/// Reports give three decimals.
const ROUNDING: f64 = 0.001;

fn faults(path: &Path, style: Style, seed: u64, tolerance: f64) -> Vec<String> {
    let mut scenario = scenario(path);
    scenario.seed = seed;
    let (log, truth) = render(&scenario, style);
    let report = Scratch::with("log", log).analyze(&["log"]);
    let truth = truth.requests as f64 / (truth.requests - truth.retries) as f64;
    let estimate = number(&report["summary"]["amplification"]);
    let [low, high] = [0, 1].map(|end: usize| number(&report["summary"]["amplification_range"][end]));
    let name = stem(path);
    let error = estimate / truth - 1.0;
    println!("| {name} | {style:?} | {seed} | {truth:.3} | {estimate:.3} | {:+.1}% | {low} to {high} |", error * 100.0);

    let mut faults = false_accusations(&scenario, &report);
    if error.abs() > tolerance {
        faults.push(format!("the estimate is {estimate} and the truth {truth:.3}"));
    }
    if !(low - ROUNDING..=high + ROUNDING).contains(&truth) {
        faults.push(format!("the truth, {truth:.3}, is outside {low} to {high}"));
    }
    for (rule, _) in findings(&report) {
        if scenario.expect.never.iter().any(|never| never == rule) {
            faults.push(format!("{rule} fires"));
        }
    }
    faults.iter().map(|fault| format!("{name}, seed {seed}: {fault}")).collect()
}

fn check(style: Style, tolerance: f64) {
    let paths = toml_files("fixtures/accuracy");
    let cases: Vec<(&Path, u64)> = paths.iter().flat_map(|path| SEEDS.map(|seed| (path.as_path(), seed))).collect();
    assert_none(&cases.par_iter().flat_map(|&(path, seed)| faults(path, style, seed, tolerance)).collect::<Vec<_>>());
}

#[test]
fn json_logs_are_estimated_within_five_percent() {
    check(Style::Json, 0.05);
}

#[test]
fn combined_logs_are_estimated_within_eight_percent() {
    check(Style::Combined, 0.08);
}
