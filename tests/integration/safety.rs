//! No secret is stored or shown, text from a log stays text, and SQL only reads its tables.

use std::fs::{self, File};

use retryscope::input::container;
use retryscope::simulate::Style;
use retryscope::sql::catalog;
use serde_json::{Value, json};

use crate::support::{Scratch, accusations, hammering_log, has_ending, joined, json_lines, read};

/// Too plain to be masked for its looks, so only its place can give it away.
const SECRET: &str = "opensesamenow";

/// Lines with a secret in every place that can hold one. A `STATUS` that is no number makes each a skipped line.
const PLANTED: [&str; 14] = [
    r#"192.0.2.1 - SECRET [STAMP] "GET /a?token=SECRET&b=(SECRET)&SECRET HTTP/1.1" STATUS 1 "https://b/?c=SECRET" "-""#,
    r#"192.0.2.1 - - [STAMP] "GET https://SECRET:SECRET@h/a#SECRET HTTP/1.1" STATUS 1 "-" "x https://SECRET:SECRET@h""#,
    r#"192.0.2.1 - - [STAMP] "GET /bot123456:SECRET/sendMessage HTTP/1.1" STATUS 1 "-" "sdk token=SECRET""#,
    r#"192.0.2.1 - - [STAMP] "GET /a;jsessionid=SECRET HTTP/1.1" STATUS 1 "-" "-""#,
    r#"192.0.2.1 - - [STAMP] "GET /a?api_key=SECRET HTTP/1.1" STATUS 1 "-" "-""#,
    r#"192.0.2.1 - - [STAMP] "CONNECT SECRET:SECRET@h:443 HTTP/1.1" STATUS 1 "-" "-""#,
    r#"{"time":1773151201,"uri":"/a?b=SECRET","status":"STATUS","http_authorization":"Basic SECRET"}"#,
    r#"{"time":1773151201,"uri":"/a","status":"STATUS","x_api_key":"SECRET","cookie":"a=SECRET","body":"SECRET"}"#,
    r#"{"time":1773151201,"uri":"/a","status":"STATUS","remote_user":"SECRET","idempotency_key":"SECRET"}"#,
    r#"{"time":1773151201,"uri":"/a","status":"STATUS","args":"b=SECRET","headers":{"Cookie":["a","SECRET"]}}"#,
    r#"{"log":"{\"time\":1773151201,\"uri\":\"/a\",\"status\":\"STATUS\",\"api_key\":\"SECRET\"}\n"}"#,
    r#"{"time":1773151201,"operation":"GET /a?b=SECRET","attempt":1,"status":"STATUS"}"#,
    "time,uri,status,api_key,cookie\n1773151201,/a?b=SECRET,STATUS,SECRET,SECRET",
    "#Fields: date time cs-method cs-uri-stem cs-uri-query cs-username c-ip cs(Cookie) sc-status\n\
     2026-03-10 14:00:01 GET /a b=SECRET SECRET 192.0.2.1 SECRET STATUS",
];

fn planted(status: &str) -> [String; 14] {
    let fill = |line: &str| line.replace("SECRET", SECRET).replace("STAMP", "10/Mar/2026:14:00:01 +0000");
    PLANTED.map(|line| fill(line).replace("STATUS", status))
}

/// A folder of logs in which the accused client too is known only by its key.
fn planted_logs() -> Scratch {
    let log = hammering_log(Style::Json).replace(r#""client_id":"stock-sync""#, &format!(r#""api_key":"{SECRET}""#));
    let scratch = Scratch::with("logs/gateway", log);
    for (index, text) in planted("429").iter().chain(&planted("oops")).enumerate() {
        scratch.write(&format!("logs/{index}"), text);
    }
    let labels = format!(r#"service="cart",api_key="{SECRET}",url="https://ann:{SECRET}@h/a?b={SECRET}""#);
    scratch.write("logs/metrics", format!("http_client_requests_total{{{labels}}} 5 1773151201000\n"));
    scratch
}

#[track_caller]
fn assert_no_secret(place: &str, text: &str) {
    assert_eq!(text.lines().find(|line| line.contains(SECRET)), None, "{place}");
}

#[test]
fn no_secret_is_in_the_sample_of_a_skipped_line() {
    for (whole, broken) in planted("429").iter().zip(planted("oops")) {
        assert_eq!(read(whole).used, 1, "{whole}");
        assert_no_secret(&broken, &read(&broken).examples[0].text);
        for length in (1..whole.len()).step_by(5) {
            read(&whole[..length]).examples.iter().for_each(|example| assert_no_secret(whole, &example.text));
        }
    }
}

#[test]
fn no_secret_is_in_a_report_and_the_fingerprint_tells_whose_key_it_is() {
    let scratch = planted_logs();
    scratch.write("key", SECRET);
    let fingerprint = scratch.pipe("key", &["fingerprint"]).exits(0).stdout;
    for output in ["text", "json", "markdown", "html"] {
        let run = scratch.run(&["analyze", "logs", "--output", output]).exits(0);
        assert!(run.stdout.contains(fingerprint.trim().trim_start_matches("key-")), "{output}");
        assert_no_secret(output, &(run.stdout + &run.stderr));
    }
}

#[test]
fn no_secret_is_in_a_table() {
    let scratch = planted_logs();
    for table in catalog::describe() {
        let sql = format!("SELECT * FROM {}", table.name);
        assert_no_secret(&sql, &scratch.run(&["query", &sql, "logs", "--output", "csv"]).exits(0).stdout);
    }
}

#[test]
fn no_secret_is_in_a_dataset() {
    let scratch = planted_logs();
    assert_no_secret("stderr", &scratch.run(&["ingest", "logs", "--to", "dataset"]).exits(0).stderr);
    let files = scratch.files("dataset");
    for path in &files {
        assert_no_secret("the stored bytes", &String::from_utf8_lossy(&fs::read(path).unwrap()));
    }
    let decode = |path: &std::path::PathBuf| {
        std::io::read_to_string(container::parquet_rows(File::open(path).unwrap()).unwrap()).unwrap()
    };
    let rows: String = files.iter().filter(|path| has_ending(path, "parquet")).map(decode).collect();
    assert!(rows.contains("sendMessage"));
    assert_no_secret("the stored rows", &rows);
}

#[test]
fn a_skipped_line_is_shown_as_its_shape() {
    let line =
        r#"2027-01-05T10:00:00Z PUT status=503 {"password"=>"open sesame", "to"=>"ann@example.com", "cvv"=>404}"#;
    let shape = r#"2027-01-05T10:00:00Z PUT status=503 {"password"=>"***", "to"=>"***@***", "cvv"=>###}"#;
    let scratch = Scratch::with("log", joined(json_lines(20)) + line + "\n");
    assert_eq!(scratch.analyze(&["log"])["input"]["skipped_examples"][0]["text"], shape);
}

#[test]
fn a_client_id_that_is_a_credential_is_named_and_throttled_as_a_key() {
    let key = format!("Bearer {SECRET}");
    let scratch = Scratch::with("log", hammering_log(Style::Json).replace("\"stock-sync\"", &format!("{key:?}")));
    scratch.write("key", &key);
    let fingerprint = scratch.pipe("key", &["fingerprint"]).exits(0).stdout;
    let report = scratch.analyze(&["log"]);
    assert!(accusations(&report).iter().any(|(_, client)| *client == fingerprint.trim()));
    assert_no_secret("the report", &report.to_string());
    let limits = scratch.run(&["throttle", "log"]).exits(0).stdout;
    assert!(limits.contains(&fingerprint.trim().replace("key-", "REPLACE_WITH_KEY_")), "{limits}");
}

/// Every table of the logs, as CSV in lower case, since hosts and methods change theirs.
fn all_tables(scratch: &Scratch) -> String {
    let mut rows = String::new();
    for table in catalog::describe() {
        let sql = format!("SELECT * FROM {}", table.name);
        rows += &scratch.run(&["query", &sql, "logs", "--output", "csv"]).exits(0).stdout;
    }
    rows.to_lowercase()
}

#[test]
fn a_token_is_in_no_table_whichever_field_holds_it() {
    let token = format!("sk_live_{SECRET}");
    let request = json!({"time": 1_800_000_000, "method": "GET", "uri": "/a", "status": 503});
    let event = json!({"time": 1_800_000_000, "operation": "GET /a", "attempt": 1, "status": 503});
    let request_fields =
        ["client_id", "org", "method", "host", "route_template", "trace_id", "error_code", "remote_addr"];
    let scratch = Scratch::new();
    for (record, fields) in [(request, &request_fields[..]), (event, &["service", "deployment"][..])] {
        for &field in fields {
            let mut record = record.clone();
            record[field] = json!(token);
            if field == "route_template" {
                // A template is read only where there is no URL.
                record.as_object_mut().unwrap().remove("uri");
            }
            assert_eq!(read(record.to_string()).used, 1, "{record}");
            scratch.write(&format!("logs/{field}"), format!("{record}\n"));
        }
    }
    let labels = format!(r#"service="{token}",version="{token}",uri="/users/{SECRET}@example.com""#);
    scratch.write("logs/metrics", format!("http_client_requests_total{{{labels}}} 5 1800000000000\n"));
    assert_no_secret("the tables", &all_tables(&scratch));
}

#[test]
fn personal_data_is_masked_except_as_a_client_id() {
    let record = json!({
        "time": 1_800_000_000,
        "client_id": "ops@example.com",
        "uri": "/users/ann%40example.com/cards/4242-4242-4242-4242/logo@2x.png",
        "user_agent": "bot/1.0 (+mailto:ann@example.com)",
        "status": 200,
    });
    let scratch = Scratch::with("log", format!("{record}\n"));
    let expected = json!([{
        "client": "ops@example.com",
        "path": "/users/***/cards/***/logo@2x.png",
        "user_agent": "bot/1.0 (+mailto:***)",
    }]);
    assert_eq!(scratch.query("SELECT client, path, user_agent FROM requests", &["log"]), expected);
}

#[test]
fn escapes_and_markup_from_a_log_stay_text() {
    let name = Value::from("=evil\u{1b}[2J\u{9b}\u{7}</script><img src=x>").to_string();
    let log = hammering_log(Style::Json).replace("\"stock-sync\"", &name) + "broken \u{1b}]0;title\u{7}\n";
    let scratch = Scratch::with("log", log);
    let sql = "SELECT client FROM clients";
    for (args, is_markup) in [
        (["analyze", "--output", "text", "log"], false),
        (["analyze", "--output", "markdown", "log"], true),
        (["analyze", "--output", "html", "log"], true),
        (["query", sql, "--output=table", "log"], false),
        (["query", sql, "--output=csv", "log"], false),
    ] {
        let run = scratch.run(&args).exits(0);
        assert!(run.stdout.contains("evil"), "{args:?}");
        let shown = run.stdout.clone() + &run.stderr;
        assert!(!shown.contains(['\u{1b}', '\u{7}']), "{args:?}");
        assert!(args[2] == "html" || !shown.contains('\u{9b}'), "{args:?}");
        // Markdown shows a tag as text when it is escaped or in a code span.
        let live: String = match args[2] {
            "markdown" => run.stdout.replace("\\<", "").split('`').step_by(2).collect(),
            _ => run.stdout,
        };
        assert!(!(is_markup && live.contains("<img src=x")), "{args:?}");
    }
}

#[test]
fn a_spreadsheet_runs_no_formula_from_a_log() {
    let record = |client: &str| json!({"time": 1_800_000_000, "uri": "/a", "status": 200, "client_id": client});
    let scratch = Scratch::with("log", joined(["=1+1", "+1", "-1+1", "@sum"].map(|client| record(client).to_string())));
    let run = scratch.run(&["query", "SELECT client, line FROM requests ORDER BY line", "log", "--output", "csv"]);
    assert_eq!(run.exits(0).stdout, "client,line\n'=1+1,1\n'+1,2\n'-1+1,3\n'@sum,4\n");
}

#[test]
fn sql_cannot_write_or_reach_files() {
    let scratch = Scratch::with("log", joined(json_lines(1)));
    scratch.write("private.csv", format!("a\n{SECRET}\n"));
    for sql in [
        "COPY (SELECT 1) TO 'out.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'out.csv'",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'private.csv'",
        "SELECT * FROM 'private.csv'",
        "SELECT 1 INTO t",
        "DROP TABLE requests",
        "INSERT INTO capacities VALUES ('a', 1)",
        "SET datafusion.execution.batch_size = 1",
        "SELECT 1; COPY (SELECT 1) TO 'out.csv'",
    ] {
        assert_eq!(scratch.run(&["query", sql, "log"]).exits(2).stdout, "", "{sql}");
    }
    assert_eq!(scratch.files(".").len(), 2);
}
