//! Every built-in format reads its own samples.

use rayon::prelude::*;
use retryscope::format::definition::{Definition, FormatSample};
use retryscope::model::field::Field;
use serde_json::Value;

use crate::support::{Scratch, assert_none, items, read, toml_files};

pub fn definitions() -> Vec<Definition> {
    let parse = |path: &std::path::PathBuf| toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    toml_files("formats").iter().map(parse).collect()
}

/// A wrapper is never named as the format; what it holds is.
fn is_wrapper(format: &Definition) -> bool {
    format.keys.contains_key(&Field::Message) || format.patterns.iter().any(|pattern| pattern.contains("{message"))
}

fn is_same(found: &Value, expected: &toml::Value) -> bool {
    let instant = |text: &str| text.parse::<jiff::Timestamp>().ok();
    match expected {
        toml::Value::String(text) if instant(text).is_some() => found.as_str().and_then(instant) == instant(text),
        toml::Value::String(text) => found.as_str() == Some(text.as_str()),
        toml::Value::Integer(number) => found.as_f64() == Some(*number as f64),
        toml::Value::Float(number) => found.as_f64() == Some(*number),
        other => found.as_bool().is_some_and(|found| other.as_bool() == Some(found)),
    }
}

fn differences(format: &Definition, sample: &FormatSample) -> Vec<String> {
    let expected = &sample.expect;
    let columns: Vec<String> = expected.keys().map(|column| format!("\"{column}\"")).collect();
    let table = if format.client_side { "client_events" } else { "requests" };
    let sql = format!("SELECT {} FROM {table}", columns.join(", "));
    let rows = Scratch::with("sample", &sample.text).query(&sql, &["sample"]);
    assert_eq!(items(&rows).len(), 1, "{}", format.name);
    let wrong = expected.iter().filter(|(column, value)| !is_same(&rows[0][column.as_str()], value));
    wrong.map(|(column, value)| format!("{}: {column} is {}, not {value}", format.name, rows[0][column])).collect()
}

#[test]
fn every_sample_selects_its_format() {
    for format in definitions() {
        assert!(!format.samples.is_empty(), "{} has no sample", format.name);
        for sample in &format.samples {
            let tally = read(&sample.text);
            assert_eq!((tally.used, tally.lost()), (1, 0), "{}: {tally:?}", format.name);
            assert!(is_wrapper(&format) || tally.formats.contains(&format.name), "{}: {tally:?}", format.name);
        }
    }
}

#[test]
fn every_sample_gives_its_values() {
    let formats = definitions();
    let samples: Vec<(&Definition, &FormatSample)> =
        formats.iter().flat_map(|format| format.samples.iter().map(move |sample| (format, sample))).collect();
    assert_none(&samples.par_iter().flat_map(|(format, sample)| differences(format, sample)).collect::<Vec<_>>());
}
