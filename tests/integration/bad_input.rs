//! A bad line or a damaged file is counted and reported, and costs no other line.

use retryscope::model::tally::Skip;

use crate::support::{gzip, joined, json_lines, read, zstandard};

#[test]
fn a_bad_line_is_counted_by_reason_and_shifts_no_other() {
    let record = |time: &str, status: &str| format!(r#"{{"time":"{time}","uri":"/a","status":{status}}}"#).into_bytes();
    let cases = [
        (Skip::Malformed, b"not a log line".to_vec()),
        (Skip::Malformed, b"{\"time\":18000\0\0\0".to_vec()),
        (Skip::NotUtf8, b"caf\xe9".to_vec()),
        (Skip::TooLong, vec![b'x'; 3 << 20]),
        (Skip::TooDeep, r#"{"a":"#.repeat(2_000).into_bytes()),
        (Skip::BadStatus, record("2027-01-05T10:00:00Z", "7")),
        (Skip::BadTime, record("2027-02-30T10:00:00Z", "200")),
        (Skip::BadTime, record("2199-01-05T10:00:00Z", "200")),
        (Skip::AmbiguousDate, record("01/02/2027 10:00:00", "200")),
    ];
    let good = joined(json_lines(3)).into_bytes();
    for (reason, line) in cases {
        let tally = read([good.clone(), line, vec![b'\n'], good.clone()].concat());
        assert_eq!((tally.lines, tally.used), (7, 6), "{reason:?}");
        assert_eq!((tally.examples[0].line, tally.examples[0].reason), (4, reason));
    }
}

#[test]
fn an_endless_line_is_one_line() {
    let tally = read(vec![b'x'; 8 << 20]);
    assert_eq!((tally.lines, tally.skipped[&Skip::TooLong]), (1, 1));
}

#[test]
fn the_hole_that_copytruncate_leaves_costs_no_line() {
    assert_eq!(read("\0".repeat(5_000) + &joined(json_lines(3))).used, 3);
}

#[test]
fn a_cut_off_file_yields_what_it_holds_and_says_so() {
    let lines = json_lines(6_000);
    let array = format!("[{}]", lines.join(","));
    for whole in [gzip(joined(&lines)), zstandard(joined(&lines)), array.into_bytes()] {
        let tally = read(&whole[..whole.len() * 3 / 4]);
        assert!((1_000..6_000).contains(&tally.used), "{tally:?}");
        assert!(tally.failures[0].to_string().contains("cut off"), "{tally:?}");
    }
}

#[test]
fn an_archive_that_cannot_be_read_is_named() {
    assert!(read(b"BZh91AY&SY").failures[0].to_string().contains("bzcat"));
    assert!(read(b"PK\x03\x04\x14\0").failures[0].to_string().contains("unzip"));
}

#[test]
fn a_stray_quote_swallows_no_rows() {
    for later in ["plain", "\"quoted\"", "\"\"", "5 inch\""] {
        let row = |index: usize| {
            let agent = match index {
                5 => "\"open",
                80 => later,
                _ => "plain",
            };
            format!("{},GET,/items/{index},200,{agent}", 1_800_000_000 + index)
        };
        let tally = read("time,method,uri,status,user_agent\n".to_owned() + &joined((0..100).map(row)));
        assert_eq!(tally.used + tally.lost(), 100, "{later}");
        assert!(tally.used >= 98, "{later}");
    }
}

#[test]
fn cells_with_line_breaks_stay_whole_across_blocks() {
    let row = |index: usize| format!("{},GET,/a,200,\"one,\ntwo \"\"{index}\"\"\"", 1_800_000_000 + index);
    let tally = read("time,method,uri,status,user_agent\n".to_owned() + &joined((0..15_000).map(row)));
    assert_eq!((tally.used, tally.lost()), (15_000, 0));
}

#[test]
fn lines_that_a_container_runtime_split_are_joined_across_blocks() {
    let padding = format!(r#"{{"padding":"{}","#, "p".repeat(40_000));
    let lines: Vec<String> = json_lines(30).iter().map(|line| line.replacen('{', &padding, 1) + "\n").collect();
    for (runtime, size) in [("containerd", 16_384), ("cri-o", 8_192), ("docker", 16_384)] {
        let wrap = |piece: &[u8]| {
            let piece = str::from_utf8(piece).unwrap();
            match (runtime, piece.strip_suffix('\n')) {
                ("docker", _) => {
                    serde_json::json!({"log": piece, "stream": "stdout", "time": "2027-01-05T10:00:00Z"}).to_string()
                }
                (_, Some(last)) => format!("2027-01-05T10:00:00Z stdout F {last}"),
                (_, None) => format!("2027-01-05T10:00:00Z stdout P {piece}"),
            }
        };
        let tally = read(joined(lines.iter().flat_map(|line| line.as_bytes().chunks(size)).map(wrap)));
        assert_eq!((tally.used, tally.lost()), (30, 0), "{runtime}");
    }
}

#[test]
fn one_file_may_mix_formats_and_noise() {
    let combined = r#"192.0.2.1 - - [05/Jan/2027:10:00:00 +0000] "GET /a HTTP/1.1" 200 1 "-" "-""#;
    let mixed = joined(json_lines(10).iter().flat_map(|line| [line.as_str(), combined]));
    let tally = read("starting up\n".repeat(300) + &mixed);
    assert_eq!((tally.used, tally.lost(), tally.formats.len()), (20, 300, 2));
}
