//! A line that is scanned in lockstep gives what it gives when scanned by itself.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::batch::{BatchLines, LineBatch, ROWS};
use super::delimited;
use super::json::JsonScanner;
use super::lockstep::Lockstep;
use super::values::Values;
use crate::format::binding::Binding;
use crate::format::catalog::{Catalog, built_in_file};
use crate::format::definition::Definition;
use crate::format::pattern::Pattern;
use crate::input::bytes::{PADDING, split_lines};
use crate::model::field::{FIELD_SLOTS, Field, FieldSet};

/// Copies of `sample`, some of them with a few bytes changed to ones that mean something to a scanner.
fn variants(sample: &str, random: &mut StdRng) -> Vec<u8> {
    const PIECES: [&str; 16] = ["", "-", " ", "\"", "\\", ",", ", ", " : ", "]", "}", ".", "7", "n", "x", "\"\"", "\t"];
    let mut text = Vec::new();
    let share = *[0.0, 0.02, 0.5].choose(random).unwrap();
    for _ in 0..random.random_range(1..=ROWS) {
        let mut line = sample.as_bytes().to_vec();
        while random.random_bool(share) {
            let start = random.random_range(0..=line.len());
            let end = (start + *[0, 1, 1, 3, 9, 200].choose(random).unwrap()).min(line.len());
            line.splice(
                start..end,
                PIECES.choose(random).unwrap().repeat(*[1, 1, 1, 70].choose(random).unwrap()).bytes(),
            );
        }
        text.extend(line.into_iter().chain([b'\n']));
    }
    text
}

/// Returns how many lines were compared.
fn compare(
    mut text: Vec<u8>,
    together: impl FnOnce(&[u8], Lockstep<'_>) -> bool,
    mut alone: impl FnMut(&[u8], std::ops::Range<usize>, &mut Values) -> bool,
) -> usize {
    let mut starts = Vec::new();
    let mut batch = LineBatch::default();
    let mut values = Values::default();
    split_lines(&text, &mut starts);
    text.extend([0; PADDING]);
    batch.count = starts.len() - 1;
    for row in 0..batch.count {
        batch.wholes.set(row, starts[row] as usize..starts[row + 1] as usize - 1);
    }
    if !together(&text, Lockstep::new(&text, &mut batch, &mut [[0; ROWS]; FIELD_SLOTS])) {
        return 0;
    }
    let lines = BatchLines { batch: &batch, text: &text };
    let check = |row: usize| {
        let line = lines.line(row);
        let shown = String::from_utf8_lossy(lines.line(row).whole());
        assert!(alone(&text, batch.wholes.get(row), &mut values), "{shown}");
        assert_eq!((batch.logged[row], line.upstream_tries()), (values.logged, values.upstream_tries), "{shown}");
        assert!(!values.has_escapes(), "{shown}");
        for field in FieldSet::all() {
            assert_eq!(line.get(field), &text[values.span(field)], "{field:?} of {shown}");
        }
    };
    lines.rows().filter(|&row| !batch.logged[row].is_empty()).map(check).map(|()| 1).sum()
}

fn compare_pattern(pattern: &Pattern, text: Vec<u8>) -> usize {
    let together = |_: &[u8], lines: Lockstep<'_>| {
        delimited::scan_all(pattern, lines);
        true
    };
    compare(text, together, |text, line, values| delimited::scan(pattern, text, line, values))
}

#[test]
fn every_format_scans_the_same_in_lockstep() {
    let mut random = StdRng::seed_from_u64(1);
    let mut compared = [0, 0];
    for format in &Catalog::new(&[], None).unwrap().0 {
        let file = built_in_file(&format!("{}.toml", format.definition.name)).unwrap();
        let Definition { samples, .. } = toml::from_str(file).unwrap();
        for sample in samples.iter().filter_map(|sample| sample.text.trim().lines().last()).cycle().take(12) {
            for pattern in &format.patterns {
                compared[0] += compare_pattern(pattern, variants(sample, &mut random));
            }
            let together = |text: &[u8], lines: Lockstep<'_>| {
                let mut scanner = JsonScanner::default();
                let end = memchr::memchr(b'\n', text).unwrap();
                scanner.scan(&format.keys, text, 0..end, &mut Values::default()).is_ok()
                    && scanner.scan_all(&format.keys, lines)
            };
            let mut scanner = JsonScanner::default();
            let alone = |text: &[u8], line, values: &mut Values| scanner.scan(&format.keys, text, line, values).is_ok();
            compared[1] += compare(variants(sample, &mut random), together, alone);
        }
    }
    assert!(compared.iter().all(|&lines| lines > 3000), "{compared:?}");
}

#[test]
fn rows_of_cells_scan_the_same_in_lockstep() {
    let mut random = StdRng::seed_from_u64(2);
    let mut compared = 0;
    let fields = [(Field::Time, 1), (Field::Time, 0), (Field::Url, 0), (Field::Client, 0), (Field::UserAgent, 0)];
    let bindings = fields.map(|(field, rank)| Some(Binding { field, rank }));
    for row in ["10:00|-|/a|\"b c\"|d", "\"10:00\"|11:00|/a||\"d, e\"", "10:00|11:00|/a|b|"].iter().cycle().take(300) {
        let separator = *b",\t ".choose(&mut random).unwrap();
        let sample = row.replace('|', &char::from(separator).to_string());
        compared += compare_pattern(&Pattern::columns(&bindings, separator), variants(&sample, &mut random));
    }
    assert!(compared > 3000, "{compared}");
}
