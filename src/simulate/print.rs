//! Records as log lines. It bypasses `fmt`, which would take most of the time of a large run.

use std::net::Ipv4Addr;

use jiff::Timestamp;

use super::group::Group;
use super::response::{Code, WaitHeader};
use super::scenario::{Omit, Scenario, Style};
use super::{Record, SECOND};

/// Something that can be appended to a line.
trait Printable {
    fn put(self, out: &mut Vec<u8>);
}

macro_rules! put {
    ($out:expr, $($piece:expr),+) => {{ $(Printable::put($piece, $out);)+ }};
}

impl Printable for &str {
    fn put(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }
}

impl Printable for u64 {
    fn put(mut self, out: &mut Vec<u8>) {
        let mut digits = [0; 20];
        let mut first = digits.len();
        loop {
            first -= 1;
            digits[first] = b'0' + (self % 10) as u8;
            self /= 10;
            if self == 0 {
                break;
            }
        }
        out.extend_from_slice(&digits[first..]);
    }
}

impl Printable for Ipv4Addr {
    fn put(self, out: &mut Vec<u8>) {
        let [a, b, c, d] = self.octets().map(u64::from);
        put!(out, a, ".", b, ".", c, ".", d);
    }
}

/// Microseconds, written as seconds to the millisecond.
struct Seconds(i64);

impl Printable for Seconds {
    fn put(self, out: &mut Vec<u8>) {
        let millis = self.0.unsigned_abs() / 1000;
        put!(out, millis / 1000, ".");
        out.extend([millis / 100, millis / 10, millis].map(|digit| b'0' + (digit % 10) as u8));
    }
}

struct Hex(u64);

impl Printable for Hex {
    fn put(self, out: &mut Vec<u8>) {
        out.extend((0..16).map(|place| b"0123456789abcdef"[((self.0 >> (4 * place)) & 15) as usize]));
    }
}

/// Text with a place for a number, such as `/v1/items/{id}`.
struct Template {
    before: String,
    after: Option<String>,
}

impl Template {
    fn new(text: &str, marker: &str) -> Self {
        let (before, after) = text.split_once(marker).map_or((text, None), |(before, after)| (before, Some(after)));
        Self { before: before.to_owned(), after: after.map(str::to_owned) }
    }

    fn fill(&self, number: u64, out: &mut Vec<u8>) {
        put!(out, self.before.as_str());
        if let Some(after) = &self.after {
            put!(out, number, after.as_str());
        }
    }
}

/// A date format that remembers the last second it was asked for.
struct Calendar {
    format: &'static str,
    second: i64,
    text: String,
}

impl Calendar {
    fn new(format: &'static str) -> Self {
        Self { format, second: i64::MIN, text: String::new() }
    }

    fn date(&mut self, second: i64) -> &str {
        if second != self.second {
            self.second = second;
            self.text = Timestamp::from_second(second).unwrap_or(Timestamp::MAX).strftime(self.format).to_string();
        }
        &self.text
    }
}

/// The texts of one group.
struct GroupTexts {
    name: Template,
    url: Template,
    host: Template,
    hosts: u32,
}

impl GroupTexts {
    fn put_name(&self, record: &Record, out: &mut Vec<u8>) {
        self.name.fill(u64::from(record.request.member) + 1, out);
    }

    fn put_url(&self, record: &Record, group: &Group, out: &mut Vec<u8>) {
        self.url.fill(record.request.operation >> 28, out);
        if group.padding > 0 {
            put!(out, if group.url.contains('?') { "&" } else { "?" }, "filter=");
            for word in 0..u32::from(group.padding.div_ceil(16)) {
                put!(out, Hex(record.request.operation.rotate_left(word)));
            }
        }
    }
}

pub(super) struct Printer {
    texts: Vec<GroupTexts>,
    omit: Vec<Omit>,
    /// A gateway writes the same fields on every line, so these two appear throughout or not at all.
    logs_ratelimit: bool,
    logs_retry_count: bool,
    stamps: Calendar,
    http_dates: Calendar,
}

impl Printer {
    pub fn new(scenario: &Scenario) -> Self {
        let texts = scenario.clients.iter().map(|group| {
            let service = &scenario.services[group.service];
            let suffix = if group.count.get() > 1 { "-{n}" } else { "" };
            GroupTexts {
                name: Template::new(&format!("{}{suffix}", group.name), "{n}"),
                url: Template::new(&group.url, "{id}"),
                host: Template::new(&service.host, "{n}"),
                hosts: service.count.get(),
            }
        });
        Self {
            texts: texts.collect(),
            omit: scenario.omit.clone(),
            logs_ratelimit: scenario.services.iter().any(|service| service.sends(WaitHeader::Ratelimit)),
            logs_retry_count: scenario.clients.iter().any(|group| group.attempt_header),
            stamps: Calendar::new("%d/%b/%Y:%H:%M:%S +0000"),
            http_dates: Calendar::new("%a, %d %b %Y %H:%M:%S GMT"),
        }
    }

    pub fn print(&mut self, record: &Record, group: &Group, client: u64, style: Style, out: &mut Vec<u8>) {
        // Clients are numbered through 10.0.0.0/8, from 10.0.0.1.
        let own_address = Ipv4Addr::from_bits(0x0a00_0001 + (client % 0x00ff_fffe) as u32);
        let address = group.address.unwrap_or(own_address);
        let (user_agent, deployment) = match &group.upgrade {
            Some(upgrade) if record.request.upgraded => (&upgrade.user_agent, &upgrade.deployment),
            _ => (&group.user_agent, &group.deployment),
        };
        match style {
            Style::Json => self.json(record, group, address, user_agent, out),
            Style::Combined => self.combined(record, group, address, user_agent, out),
            Style::Events => self.event(record, group, deployment, out),
        }
    }

    fn combined(&mut self, record: &Record, group: &Group, address: Ipv4Addr, user_agent: &str, out: &mut Vec<u8>) {
        put!(out, address, " - - [", self.stamps.date(record.ended_at / SECOND), "] \"", group.method.as_str(), " ");
        self.texts[record.request.group].put_url(record, group, out);
        let status = u64::from(record.response.status);
        let body_bytes: u64 = if status < 300 { 200 + record.request.operation % 4000 } else { 64 };
        put!(out, " HTTP/1.1\" ", status, " ", body_bytes, " \"-\" \"", user_agent, "\"\n");
    }

    fn json(&mut self, record: &Record, group: &Group, address: Ipv4Addr, user_agent: &str, out: &mut Vec<u8>) {
        let Record { request, response, .. } = record;
        let texts = &self.texts[request.group];
        let logs = |field: Omit| !self.omit.contains(&field);
        put!(out, "{\"time\":", Seconds(record.ended_at), ",\"remote_addr\":\"", address, "\"");
        if logs(Omit::ClientId) {
            quoted(out, "client_id", |out| texts.put_name(record, out));
        }
        if logs(Omit::Org) {
            quoted(out, "org", |out| match &group.org {
                Some(org) => put!(out, org.as_str()),
                None => texts.put_name(record, out),
            });
        }
        if logs(Omit::HostState) {
            quoted(out, "host", |out| texts.host.fill(u64::from(request.member % texts.hosts) + 1, out));
        }
        quoted(out, "method", |out| put!(out, group.method.as_str()));
        quoted(out, "uri", |out| texts.put_url(record, group, out));
        put!(out, ",\"status\":", u64::from(response.status));
        if logs(Omit::RequestTime) {
            // The difference of the rounded stamps, so that subtracting it gives the start to the millisecond.
            put!(out, ",\"request_time\":", Seconds((record.ended_at / 1000 - request.at / 1000) * 1000));
        }
        if logs(Omit::RequestLength) {
            put!(out, ",\"request_length\":", u64::from(request.length));
        }
        if logs(Omit::UserAgent) {
            quoted(out, "user_agent", |out| put!(out, user_agent));
        }
        if logs(Omit::RetryAfter) {
            let http_dates = &mut self.http_dates;
            quoted(out, "retry_after", |out| match response.signal {
                WaitHeader::Seconds | WaitHeader::SecondsAndReset => put!(out, response.wait_seconds().unsigned_abs()),
                WaitHeader::Date => put!(out, http_dates.date(response.reset_second())),
                WaitHeader::Epoch => put!(out, response.reset_second().unsigned_abs()),
                WaitHeader::Garbage => put!(out, "undefined"),
                WaitHeader::Reset | WaitHeader::Ratelimit | WaitHeader::None => {}
            });
        }
        if logs(Omit::RatelimitReset) {
            quoted(out, "ratelimit_reset", |out| {
                if matches!(response.signal, WaitHeader::Reset | WaitHeader::SecondsAndReset) {
                    put!(out, response.reset_second().unsigned_abs());
                }
            });
        }
        if self.logs_ratelimit {
            quoted(out, "ratelimit", |out| {
                if response.signal == WaitHeader::Ratelimit {
                    put!(out, r#"\"default\";r=0;t="#, response.wait_seconds().unsigned_abs());
                }
            });
        }
        if logs(Omit::ErrorCode) {
            quoted(out, "error_code", |out| put!(out, <&str>::from(response.code)));
        }
        if logs(Omit::IdempotencyKey) {
            quoted(out, "idempotency_key", |out| {
                if group.idempotency_keys {
                    put!(out, Hex(request.operation));
                }
            });
        }
        if self.logs_retry_count {
            quoted(out, "x_stainless_retry_count", |out| {
                if group.attempt_header {
                    put!(out, u64::from(request.inner_attempt - 1));
                }
            });
        }
        if logs(Omit::UpstreamStatus) {
            quoted(out, "upstream_status", |out| {
                for status in response.earlier_statuses.into_iter().take_while(|&status| status != 0) {
                    put!(out, u64::from(status), ", ");
                }
                match response.status {
                    499 => put!(out, "-"),
                    status => put!(out, u64::from(status)),
                }
            });
        }
        put!(out, "}\n");
    }

    /// Fields that do not apply to an attempt are null.
    fn event(&self, record: &Record, group: &Group, deployment: &str, out: &mut Vec<u8>) {
        let Record { request, response, pause, .. } = *record;
        put!(out, "{\"time\":", Seconds(record.ended_at));
        quoted(out, "service", |out| put!(out, group.name.as_str()));
        quoted(out, "deployment", |out| put!(out, deployment));
        quoted(out, "client_id", |out| self.texts[request.group].put_name(record, out));
        quoted(out, "operation", |out| put!(out, group.method.as_str(), " ", group.url.as_str()));
        quoted(out, "operation_id", |out| put!(out, Hex(request.operation)));
        put!(out, ",\"attempt\":", u64::from(record.attempt), ",\"status\":", u64::from(response.status));
        nullable(out, "error_code", (response.code != Code::None).then_some(Word(response.code.into())));
        nullable(out, "quota_scope", response.scope.map(|scope| Word(scope.into())));
        nullable(out, "retry_after", response.asked().map(Seconds));
        nullable(out, "delay", pause.map(|pause| Seconds(pause.micros)));
        nullable(out, "next_attempt_at", pause.map(|pause| Seconds(record.ended_at + pause.micros)));
        nullable(out, "delay_source", pause.map(|pause| Word(if pause.advised { "retry_after" } else { "backoff" })));
        let outcome = match (pause, response.status) {
            (Some(_), _) => "retry",
            (None, 200) => "success",
            (None, _) => "gave_up",
        };
        quoted(out, "outcome", |out| put!(out, outcome));
        nullable(out, "batch_items", group.batch.map(|_| u64::from(request.items)));
        nullable(out, "failed_items", group.batch.map(|_| u64::from(record.failed_items)));
        put!(out, "}\n");
    }
}

/// A JSON string.
struct Word(&'static str);

impl Printable for Word {
    fn put(self, out: &mut Vec<u8>) {
        put!(out, "\"", self.0, "\"");
    }
}

fn quoted(out: &mut Vec<u8>, key: &str, value: impl FnOnce(&mut Vec<u8>)) {
    put!(out, ",\"", key, "\":\"");
    value(out);
    put!(out, "\"");
}

fn nullable(out: &mut Vec<u8>, key: &str, value: Option<impl Printable>) {
    put!(out, ",\"", key, "\":");
    match value {
        Some(value) => put!(out, value),
        None => put!(out, "null"),
    }
}
