//! The same two requests, as other programs, Windows and spreadsheets save them.

use serde_json::{Value, json};

use crate::support::{Scratch, gzip, parquet_of, utf16, zstandard};

const CSV: &str = "time,client_id,method,uri,status,request_time\n\
                   2027-03-15T14:05:09Z,zoë,GET,/a,429,0.25\n\
                   2027-03-15T14:05:11Z,zoë,GET,/a,200,0.5\n";
const FIRST: &str =
    r#"{"time":"2027-03-15T14:05:09Z","client_id":"zoë","method":"GET","uri":"/a","status":429,"request_time":0.25}"#;
const SECOND: &str =
    r#"{"time":"2027-03-15T14:05:11Z","client_id":"zoë","method":"GET","uri":"/a","status":200,"request_time":0.5}"#;

fn assert_all_read_alike(variants: Vec<(&str, Vec<u8>)>) {
    let sql = "SELECT ended_at, duration, client, path, status FROM requests ORDER BY ended_at";
    let expected = json!([
        {"ended_at": "2027-03-15T14:05:09Z", "duration": 0.25, "client": "zoë", "path": "/a", "status": 429},
        {"ended_at": "2027-03-15T14:05:11Z", "duration": 0.5, "client": "zoë", "path": "/a", "status": 200},
    ]);
    for (name, bytes) in variants {
        assert_eq!(Scratch::with(name, bytes).query(sql, &[name]), expected, "{name}");
    }
}

#[test]
fn csv_reads_alike_however_it_was_saved() {
    let quoted: String = CSV.lines().map(|line| "\"".to_owned() + &line.replace(',', "\",\"") + "\"\n").collect();
    let dated = |date: &str| CSV.replace("2027-03-15T", date).replace('Z', "").into_bytes();
    assert_all_read_alike(vec![
        ("plain", CSV.into()),
        ("bom-and-crlf", format!("\u{feff}{}", CSV.replace('\n', "\r\n")).into()),
        ("cr", CSV.replace('\n', "\r").into()),
        ("utf16-with-tabs", utf16(&CSV.replace(',', "\t"))),
        ("semicolons-and-decimal-commas", CSV.replace(',', ";").replace("0.", "0,").into()),
        ("quoted", quoted.into()),
        ("title-and-empty-rows", format!("Gateway export\n\n{}", CSV.replace("0.25\n", "0.25\n,,,,,\n")).into()),
        ("other-case", CSV.replace("time,client_id", "TIME,Client-ID").into()),
        ("no-last-newline", CSV.trim_end().into()),
        ("month-first", dated("3/15/2027 ")),
        ("day-first", dated("15.03.2027 ")),
    ]);
}

#[test]
fn json_reads_alike_in_every_container() {
    let lines = format!("{FIRST}\n{SECOND}\n");
    let array = format!("[{FIRST},{SECOND}]");
    let pretty = |text: &str| serde_json::to_string_pretty(&serde_json::from_str::<Value>(text).unwrap()).unwrap();
    assert_all_read_alike(vec![
        ("bom-and-crlf", format!("\u{feff}{FIRST}\r\n\r\n{SECOND}").into()),
        ("utf16", utf16(&lines)),
        ("escaped", lines.replace('ë', "\\u00eb").replace("/a", "\\/a").into()),
        ("array", array.clone().into()),
        ("pretty-array", pretty(&array).into()),
        ("pretty-records", (pretty(FIRST) + "\n" + &pretty(SECOND)).into()),
        ("records-envelope", format!(r#"{{"records":{array}}}"#).into()),
        ("data-envelope", format!(r#"{{"data":{array},"next":null}}"#).into()),
        ("gzip-members", [gzip(&lines[..20]), gzip(&lines[20..])].concat()),
        ("gzip-twice", gzip(gzip(&lines))),
        ("zstd-frames", [zstandard(&lines[..20]), zstandard(&lines[20..])].concat()),
        ("export.parquet", parquet_of(&lines)),
    ]);
}
