//! Damages every format's samples and every container, and reads them. For a long run:
//! `FUZZ_ROUNDS=200000 FUZZ_SEED=2 cargo test fuzz`.

use std::path::Path;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use retryscope::input::container;
use retryscope::model::tally::Skip;
use retryscope::telemetry;

use crate::formats::definitions;
use crate::support::{gzip, joined, json_lines, parquet_of, read, utf16, zstandard};

const PUNCTUATION: &[u8] = b"\"\"\\\n\n\r\t\0 ,;:|-+.?=&%@/[]{}09e\xff\xc3";
const WORDS: [&str; 10] = [
    "99999999999999999999",
    "9223372036854775807",
    "-1",
    "1e999",
    "null",
    "\\ud800",
    "\\x",
    "é",
    "\u{feff}",
    "\n#Fields: ",
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn corpus() -> Vec<Vec<u8>> {
    let lines = json_lines(3);
    let others = [
        format!("[\n{}\n]", lines.join(",\n")),
        format!(r#"{{"records":[{}]}}"#, lines.join(",")),
        lines[0].replace(',', ",\n  ").replace('{', "{\n  "),
        "Export\ntime;uri;status;user_agent;retry_after\n15.03.2027 14:05:09;/a;429;\"one\n\"\"two\"\"\";1,5"
            .to_owned(),
        r#"{"time":"Mar 15, 2027 2:05:09 PM","uri":"/a","status":429,"retry_after":"Mon, 15 Mar 2027 14:05:19 GMT"}"#
            .to_owned(),
        r#"{"time":1800000000,"uri":"/a","status":429,"ratelimit":"\"a\";r=0;t=5","ratelimit_reset":"6m0.5s"}"#
            .to_owned(),
        "# TYPE http_client_retries_total counter\nhttp_client_retries_total{service=\"a\"} 4 1800000000000".to_owned(),
        "cart.api.retries:2|c|@0.5|#service:cart".to_owned(),
    ];
    let samples = definitions().into_iter().flat_map(|format| format.samples).map(|sample| sample.text);
    samples.chain(others).map(|text| (text + "\n").into_bytes()).chain([parquet_of(&joined(&lines))]).collect()
}

fn damage(bytes: &mut Vec<u8>, corpus: &[Vec<u8>], rng: &mut StdRng) {
    let start = rng.random_range(0..=bytes.len());
    let end = bytes.len().min(start + rng.random_range(0..12_usize));
    let (replaced, with) = match rng.random_range(0..8) {
        0 => (start..end, Vec::new()),
        1 => (start..bytes.len(), Vec::new()),
        2 => (start..bytes.len().min(start + 1), vec![rng.random::<u8>()]),
        3 => (start..start, bytes[start..end].repeat(rng.random_range(1..60))),
        4 => (start..end, WORDS.choose(rng).unwrap().as_bytes().to_vec()),
        5 => (start..start, corpus.choose(rng).unwrap().clone()),
        _ => (start..start, vec![*PUNCTUATION.choose(rng).unwrap()]),
    };
    *bytes = [&bytes[..replaced.start], &with[..], &bytes[replaced.end..]].concat();
}

/// Whether a file's records are its lines.
fn is_lines(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(u8::is_ascii)
        && !bytes.starts_with(b"PAR1")
        && (bytes.contains(&b'\n') || !bytes.contains(&b'\r'))
        && !container::is_json_document(bytes)
        && telemetry::recognise(bytes).is_none()
}

fn check(bytes: &[u8], is_packed: bool) {
    let tally = read(bytes);
    if !is_packed && is_lines(bytes) {
        let lines = bytes.split_inclusive(|&byte| byte == b'\n').count() as u64;
        let may_join_cells = tally.skipped.contains_key(&Skip::Header) && bytes.contains(&b'"');
        assert!(tally.lines == lines || (may_join_cells && tally.lines < lines), "{lines} lines: {tally:?}");
        assert_eq!(tally.requests + tally.events, tally.used);
    }
}

#[test]
fn damaged_input_never_panics_and_every_line_is_counted() {
    let corpus = corpus();
    let seed = setting("FUZZ_SEED", 1);
    let rng = &mut StdRng::seed_from_u64(seed);
    for round in 0..setting("FUZZ_ROUNDS", 400) {
        let sample = corpus.choose(rng).unwrap();
        let mut bytes = sample.clone();
        for _ in 0..rng.random_range(1..4) {
            damage(&mut bytes, &corpus, rng);
        }
        // After a whole line, a damaged one takes the fast path of a known format.
        if rng.random_bool(0.5) {
            bytes = [&sample[..], &bytes[..]].concat();
        }
        let packed = match rng.random_range(0..16) {
            0 => Some(gzip(&bytes)),
            1 => Some(zstandard(&bytes)),
            2 => Some(utf16(&String::from_utf8_lossy(&bytes))),
            _ => None,
        };
        let is_packed = packed.is_some();
        if let Some(packed) = packed {
            bytes = packed;
            damage(&mut bytes, &corpus, rng);
        }
        if std::panic::catch_unwind(|| check(&bytes, is_packed)).is_err() {
            let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fuzz-{seed}-{round}"));
            std::fs::write(&kept, &bytes).unwrap();
            panic!("round {round} of seed {seed} failed; its input is in {}", kept.display());
        }
    }
}
