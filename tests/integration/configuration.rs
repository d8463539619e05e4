//! `retryscope.toml` and the options that change how a log is read.

use serde_json::{Value, json};

use crate::support::{Scratch, joined, json_lines};

#[test]
fn a_pasted_format_string_gives_the_stamp_and_the_unit() {
    let cases = [
        (
            r#"nginx = '''log_format edge '$remote_addr <$time_iso8601> "$request" $status $request_time $sent_http_retry_after';'''"#,
            r#"192.0.2.1 <2027-01-05T10:00:02+00:00> "GET /a?b=1 HTTP/1.1" 429 2.000 7"#,
        ),
        (
            r#"apache = 'LogFormat "%h %t \"%r\" %>s %D %{Retry-After}o" timed'"#,
            r#"192.0.2.1 [05/Jan/2027:10:00:00 +0000] "GET /a HTTP/1.1" 429 2000000 7"#,
        ),
        (
            "envoy = '[%START_TIME%] %REQ(:PATH)% %RESPONSE_CODE% %DURATION% %DOWNSTREAM_REMOTE_ADDRESS% %RESP(RETRY-AFTER)%'",
            "[2027-01-05T10:00:00.000Z] /a 429 2000 192.0.2.1:5555 7",
        ),
        (
            r"regex = '^(?P<ip>\S+) (?P<start>\S+) (?P<url>\S+) (?P<status>\S+) (?P<duration>\S+) (?P<retry_after>\S+)'",
            "192.0.2.1 2027-01-05T10:00:00Z /a 429 2 7",
        ),
    ];
    let expected = json!([
        {"started_at": "2027-01-05T10:00:00Z", "duration": 2.0, "client": "192.0.2.1", "path": "/a", "retry_after": 7.0}
    ]);
    for (format, line) in cases {
        let scratch = Scratch::with("log", line);
        scratch.write("retryscope.toml", format!("[[formats]]\nname = 'ours'\n{format}\n"));
        let rows = scratch.query("SELECT started_at, duration, client, path, retry_after FROM requests", &["log"]);
        assert_eq!(rows, expected, "{format}");
    }
}

#[test]
fn a_typo_gets_its_position_and_the_nearest_key() {
    let scratch = Scratch::with("log", joined(json_lines(1)));
    for (text, position, nearest) in [
        ("\ncapacty = 3", "retryscope.toml:2:1", "`capacity`"),
        ("[rules.hamering]\nmin_retries = 1", "retryscope.toml:1:8", "`hammering`"),
        ("[rules.hammering]\nmin_retrys = 1", "retryscope.toml:2:1", "`min_retries`"),
        ("[[formats]]\nname = 'ours'\nngnix = '$status'", "retryscope.toml:3:1", "`nginx`"),
    ] {
        scratch.write("retryscope.toml", text);
        scratch.run(&["analyze", "log"]).exits(2).complains(position).complains(nearest);
    }
}

fn value_of(column: &str, record: &Value, options: &[&str]) -> Value {
    let (scratch, sql) = (Scratch::with("log", record.to_string()), format!("SELECT {column} FROM requests"));
    scratch.query(&sql, &[&["log"][..], options].concat())[0][column].clone()
}

#[test]
fn the_client_follows_the_key_and_the_trusted_proxies() {
    let record = json!({
        "time": 1_800_000_000, "uri": "/a", "status": 200, "client_id": "shop", "region": "north",
        "remote_addr": "10.0.0.1:4431", "http_x_forwarded_for": "192.0.2.66, 198.51.100.7",
    });
    assert_eq!(value_of("client", &record, &[]), "shop");
    assert_eq!(value_of("client", &record, &["--client-key", "region"]), "north");
    assert_eq!(value_of("client", &record, &["--client-key", "ip"]), "10.0.0.1");
    assert_eq!(value_of("client", &record, &["--client-key", "ip", "--trusted-proxy", "10.0.0.0/8"]), "198.51.100.7");
}

#[test]
fn the_time_zone_applies_only_to_stamps_that_name_none() {
    let options = ["--time-zone", "Europe/Paris", "--date-order", "dmy"];
    let end = |time: &str| value_of("ended_at", &json!({"time": time, "uri": "/a", "status": 200}), &options);
    assert_eq!(end("01/07/2027 12:00:00"), "2027-07-01T10:00:00Z");
    assert_eq!(end("2027-07-01T12:00:00Z"), "2027-07-01T12:00:00Z");
}
