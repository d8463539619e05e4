//! Plain traffic whose every line is known, in two formats.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use serde_json::json;

/// One request.
#[derive(Clone)]
pub struct Hit {
    pub time: f64,
    pub client: u64,
    pub host: String,
    pub path: String,
    pub status: u16,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Weather {
    Calm,
    /// Nine requests in ten fail, and none is retried.
    Outage,
    /// Every request fails, and is sent this many times.
    Storm(u64),
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Five new requests in each second, from five clients.
pub fn traffic(host: &str, seconds: Range<u64>, weather: Weather) -> Vec<Hit> {
    let mut hits = Vec::new();
    for number in seconds.start * 5..seconds.end * 5 {
        let (attempts, status) = match weather {
            Weather::Outage if number % 10 != 3 => (1, 503),
            Weather::Calm | Weather::Outage => (1, 200),
            Weather::Storm(attempts) => (attempts, 503),
        };
        for attempt in 0..attempts {
            let time = number as f64 / 5.0 + attempt as f64 * 0.03;
            hits.push(Hit {
                time,
                client: number % 5,
                host: host.to_owned(),
                path: format!("/orders/{number}"),
                status,
            });
        }
    }
    hits
}

/// JSON lines with milliseconds and a host.
pub fn as_json(hits: &[Hit]) -> String {
    let line = |hit: &Hit| {
        let Hit { time, client, host, path, status } = hit;
        let address = format!("192.0.2.{client}");
        let time = format!("{time:.3}");
        format!(
            "{}\n",
            json!({"time": time, "remote_addr": address, "host": host, "method": "GET", "uri": path, "status": status})
        )
    };
    hits.iter().map(line).collect()
}

/// One JSON line, of a client that has an id.
pub fn request_line(time: f64, client: &str, path: &str, status: u16) -> String {
    let time = format!("{time:.3}");
    json!({"time": time, "client_id": client, "method": "GET", "host": "api", "uri": path, "status": status})
        .to_string()
}

/// Combined lines, which have whole seconds and no host.
pub fn as_combined(hits: &[Hit]) -> String {
    let line = |hit: &Hit| {
        let Hit { client, path, status, .. } = hit;
        let time = jiff::Timestamp::from_second(hit.time as i64).unwrap().strftime("%d/%b/%Y:%H:%M:%S +0000");
        format!("192.0.2.{client} - - [{time}] \"GET {path} HTTP/1.1\" {status} 5 \"-\" \"shop/1\"\n")
    };
    hits.iter().map(line).collect()
}
