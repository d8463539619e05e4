//! Turns a scanned line into a request. This is the one place where fields are read, whatever the format.

use std::io::Write;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::definition::{Definition, Stamp};
use super::field::Field;
use super::names::CallerRef;
use super::number::{self, NANOS_PER_MICRO};
use super::scan::bytes::find;
use super::scan::values::Line;
use super::sender::{Sender, Senders};
use super::sink::{Origin, Sink};
use super::tally::Skip;
use super::time::{Clock, Instant};
use super::{Options, outcome, redact, url, wait};
use crate::request::{MILLISECOND, Micros, NO_WAIT, Outcome, RECORD_BITS, Request, SECOND, Traits, WaitSignal};

const fn bits(fields: &[Field]) -> u64 {
    match fields {
        [] => 0,
        [first, rest @ ..] => first.bit() | bits(rest),
    }
}

const TIME_FIELDS: u64 = bits(&[Field::Time, Field::Start, Field::End, Field::Date]);
const URL_FIELDS: u64 = bits(&[Field::Request, Field::Url, Field::Method, Field::RouteTemplate]);
const DURATION_FIELDS: u64 = bits(&[Field::Duration, Field::DurationMs, Field::DurationUs, Field::DurationNs]);
pub const UPSTREAM_FIELDS: u64 =
    bits(&[Field::UpstreamList, Field::UpstreamAttempts, Field::UpstreamRetries, Field::UpstreamTry]);
const ID_FIELDS: u64 =
    bits(&[Field::RequestId, Field::OperationId, Field::IdempotencyKey, Field::Attempt, Field::RetryCount]);
/// Longer than any real request, and what a page can hold.
const MAX_DURATION: Micros = 1 << 47;

/// What decides whether a line is a request at all.
#[derive(Clone, Copy)]
pub struct Essentials {
    started_at: Micros,
    ended_at: Micros,
    status: u16,
    traits: Traits,
}

impl Essentials {
    pub fn ended_at(&self) -> Micros {
        self.ended_at
    }
}

/// A request that lacks only its place and its caller.
#[derive(Default)]
pub struct Record {
    pub request: Request,
    /// The hash by which its caller is known.
    pub sender: u64,
    pub text: Vec<u8>,
}

pub struct RecordReader {
    /// For stamps in the user's zone and in UTC, each with one clock for starts and one for ends.
    clocks: [[Clock; 2]; 2],
    joined_stamp: Vec<u8>,
    senders: Senders,
}

impl RecordReader {
    pub fn new(options: &Options) -> Self {
        let zones = [options.time_zone.clone(), jiff::tz::TimeZone::UTC];
        let clocks = zones.map(|zone| [(); 2].map(|()| Clock::new(zone.clone(), options.date_order)));
        Self { clocks, joined_stamp: Vec::new(), senders: Senders::default() }
    }

    /// Checks that the line is a request, and stores nothing.
    #[inline(always)]
    pub fn check(&mut self, line: &Line<'_>, format: &Definition) -> Result<Essentials, Skip> {
        if !format.only.is_empty() || line.values.has(Field::Kind) {
            format.check_kind(line.get(Field::Kind))?;
        }
        // A gateway that we know by its marks may leave the status out when the client left first.
        let has_status = line.logs(Field::Status) || !format.marks.is_empty();
        if !has_status || line.values.present & TIME_FIELDS == 0 || line.values.logged & URL_FIELDS == 0 {
            return Err(Skip::MissingField);
        }
        let status = outcome::status(line.get(Field::Status))?;
        if status == 0
            && (line.get(Field::Request) == b"- - -"
                || line.values.present & URL_FIELDS == 0 && !line.logs(Field::Request))
        {
            return Err(Skip::NotARequest);
        }
        let duration = if line.values.present & DURATION_FIELDS == 0 { None } else { duration(line)? };
        let (start, end) = self.stamps(line, format)?;
        let (started_at, ended_at) = match (start, end) {
            (Some(start), Some(end)) => (start.micros.min(end.micros), end.micros),
            (Some(start), None) => (start.micros, start.micros + duration.unwrap_or(0)),
            (None, Some(end)) => (end.micros - duration.unwrap_or(0), end.micros),
            (None, None) => return Err(Skip::MissingField),
        };
        if ended_at - started_at >= MAX_DURATION {
            return Err(Skip::BadDuration);
        }
        let mut traits = Traits::default();
        traits.set(
            Traits::WHOLE_SECONDS,
            start.is_none_or(|at| at.whole_seconds) && end.is_none_or(|at| at.whole_seconds),
        );
        traits.set(Traits::HAS_DURATION, duration.is_some() || (start.is_some() && end.is_some()));
        Ok(Essentials { started_at, ended_at, status, traits })
    }

    #[inline(always)]
    fn stamps(&mut self, line: &Line<'_>, format: &Definition) -> Result<(Option<Instant>, Option<Instant>), Skip> {
        let [start_clock, end_clock] = &mut self.clocks[usize::from(format.utc)];
        let (mut start, mut end) = (line.value(Field::Start), line.value(Field::End));
        let time = match (line.value(Field::Date), line.value(Field::Time)) {
            (Some(date), Some(time)) if time.iter().take(3).any(|&byte| byte == b':') => {
                self.joined_stamp.clear();
                [date, b" ", time].iter().for_each(|part| self.joined_stamp.extend_from_slice(part));
                Some(&self.joined_stamp[..])
            }
            (date, time) => time.or(date),
        };
        match format.stamp {
            Stamp::Start => start = start.or(time),
            // Beside a start and a duration, a general stamp is often only when the line was collected.
            Stamp::End if start.is_some() && line.values.present & DURATION_FIELDS != 0 => {}
            Stamp::End => end = end.or(time),
        }
        let start = if let Some(text) = start { Some(start_clock.read(text)?) } else { None };
        Ok((start, if let Some(text) = end { Some(end_clock.read(text)?) } else { None }))
    }

    #[inline(always)]
    pub fn read(
        &mut self,
        line: &Line<'_>,
        format: &Definition,
        essentials: Essentials,
        sink: &mut Sink<'_>,
        out: &mut Record,
    ) {
        let Essentials { started_at, ended_at, status, mut traits } = essentials;
        let mut sender = Sender::read(line, format.client_side, sink.collector.options);
        sink.expect_caller(sender.hash);
        let target = Target::read(line);
        let origin = Origin::new(target.method, target.host);
        let query =
            if target.query.is_empty() { url::Query::default() } else { url::Query::read(line.text, target.query) };
        let (present, logged) = (line.values.present, line.values.logged);
        traits.set(Traits::TEMPLATE_ONLY, target.is_template);
        traits.set(Traits::UNSAFE_METHOD, origin.is_unsafe());
        traits.set(Traits::HAS_IDEMPOTENCY_KEY, line.values.has(Field::IdempotencyKey));
        traits.set(Traits::LOGS_IDEMPOTENCY_KEY, line.logs(Field::IdempotencyKey) || format.logs_all_headers);
        traits.set(Traits::LOGS_UPSTREAM_RETRIES, logged & UPSTREAM_FIELDS != 0);
        let logs_wait = logged & wait::WAIT_FIELDS != 0 || format.logs_all_headers;
        let status = if status == 0 && format.zero_status_is_success { 200 } else { status };
        let request = &mut out.request;
        *request = Request {
            started_at,
            ended_at,
            fingerprint: url::fingerprint(origin.hash, &line.text[target.path.clone()], query.hash),
            length: line.value(Field::RequestLength).and_then(number::count).unwrap_or(0),
            wait_ms: NO_WAIT,
            reset_ms: NO_WAIT,
            endpoint: sink.endpoint(origin, line.text, target.path.clone()),
            status,
            outcome: outcome::of_status(status),
            wait_signal: if logs_wait { WaitSignal::NotSent } else { WaitSignal::NotLogged },
            traits,
            ..Request::default()
        };
        if request.outcome != Outcome::Success
            || present & bits(&[Field::GrpcStatus, Field::Flags, Field::ErrorCode]) != 0
        {
            read_failure(line, format, request, sink);
        }
        if present & (ID_FIELDS | UPSTREAM_FIELDS) != 0 {
            read_ids(line, request);
        }
        sender.fall_back_on(query.api_key);
        out.sender = sender.hash;
        out.text.clear();
        if sink.collector.options.keep_text || format.client_side {
            self.keep_text(line, &line.text[target.path], format.client_side, &mut out.text);
        }
    }

    /// Reads who sent the line, for a [`Record`] whose sender is new.
    pub fn introduce(&mut self, line: &Line<'_>, format: &Definition, sink: &mut Sink<'_>) -> CallerRef {
        let mut sender = Sender::read(line, format.client_side, sink.collector.options);
        sender.fall_back_on(url::Query::read(line.text, Target::read(line).query).api_key);
        self.senders.add(&sender, line, sink)
    }

    /// Writes the strings in the order of `packing::Text`.
    fn keep_text(&mut self, line: &Line<'_>, path: &[u8], client_side: bool, text: &mut Vec<u8>) {
        let append = |text: &mut Vec<u8>, part: &str| {
            text.extend(part.bytes().map(|byte| if byte == 0 { b' ' } else { byte }));
            text.push(0);
        };
        append(text, &redact::path(&String::from_utf8_lossy(path)));
        let trace = line.str(Field::TraceId).unwrap_or_default();
        append(text, trace.strip_prefix("00-").and_then(|rest| rest.get(..32)).unwrap_or(trace));
        if !client_side {
            return;
        }
        use Field::{
            BatchItems, Decision, Delay, DelaySource, Deployment, FailedItems, NextAttemptAt, OperationId, QuotaScope,
            Service,
        };
        for field in [
            Service,
            Deployment,
            OperationId,
            QuotaScope,
            Delay,
            NextAttemptAt,
            DelaySource,
            Decision,
            BatchItems,
            FailedItems,
        ] {
            let micros = match field {
                NextAttemptAt => self.clocks[0][0].read(line.get(field)).ok().map(|instant| instant.micros),
                Delay => number::duration(line.get(field), SECOND * NANOS_PER_MICRO),
                _ => {
                    let value = line.str(field).unwrap_or_default();
                    // An id that looks like a token must stay distinct, so it is not just masked.
                    match redact::text(value) {
                        masked if masked != value && field == OperationId => {
                            append(text, &redact::fingerprint(value.as_bytes()))
                        }
                        masked => append(text, &masked),
                    }
                    continue;
                }
            };
            if let Some(micros) = micros {
                let _ = write!(text, "{micros}");
            }
            text.push(0);
        }
    }
}

#[inline(always)]
fn duration(line: &Line<'_>) -> Result<Option<Micros>, Skip> {
    let (text, unit) = match (line.value(Field::Duration), line.value(Field::DurationMs)) {
        (Some(text), _) => (text, SECOND * NANOS_PER_MICRO),
        (_, Some(text)) => (text, MILLISECOND * NANOS_PER_MICRO),
        _ => line.value(Field::DurationUs).map_or((line.get(Field::DurationNs), 1), |text| (text, NANOS_PER_MICRO)),
    };
    match number::duration(text, unit) {
        // Gateways write -1 for a phase that never finished.
        None if text.starts_with(b"-1") => Ok(None),
        None => Err(Skip::BadDuration),
        duration => Ok(duration),
    }
}

/// What was asked for.
struct Target<'a> {
    method: &'a [u8],
    host: &'a [u8],
    path: Range<usize>,
    query: Range<usize>,
    is_template: bool,
}

impl<'a> Target<'a> {
    #[inline(always)]
    fn read(line: &Line<'a>) -> Self {
        let (text, values) = (line.text, line.values);
        let (mut method, mut host, mut url) = (line.get(Field::Method), line.get(Field::Host), values.span(Field::Url));
        let is_template = !values.has(Field::Url) && !values.has(Field::Request) && values.has(Field::RouteTemplate);
        // nginx's `$uri` lacks the query string that its `$request` has.
        if url.is_empty() || values.has(Field::Request) {
            let whole = values.span(if is_template { Field::RouteTemplate } else { Field::Request });
            let space = find(text, whole.start, whole.end, [b' ']);
            if space < whole.end && text[whole.start] != b'/' {
                (method, url) = (&text[whole.start..space], space + 1..find(text, space + 1, whole.end, [b' ']));
                // What is not HTTP may be anything, a password included.
                if method.len() > 16
                    || !(text.get(url.start) == Some(&b'/') || is_other_target(method, &text[url.clone()]))
                {
                    (method, url) = (&[], 0..0);
                }
            } else if url.is_empty() && (is_template || text[whole.clone()].starts_with(b"/")) {
                url = whole;
            }
        }
        if !url.is_empty()
            && text[url.start] != b'/'
            && let Some((authority, path)) = url::split_absolute(&text[url.clone()])
        {
            (host, url.start) = (if host.is_empty() { authority } else { host }, url.start + path);
        }
        let mark = find(text, url.start, url.end, [b'?', b'#']);
        let mut query = if mark < url.end { mark + 1..url.end } else { values.span(Field::Query) };
        query.start += usize::from(!query.is_empty() && text[query.start] == b'?');
        Self { method, host, path: url.start..mark, query, is_template }
    }
}

/// Whether the second word of a request line is a URL, though not a path.
fn is_other_target(method: &[u8], target: &[u8]) -> bool {
    target == b"*" || method == b"CONNECT" || url::split_absolute(target).is_some()
}

#[inline(never)]
fn read_failure(line: &Line<'_>, format: &Definition, request: &mut Request, sink: &mut Sink<'_>) {
    let mut by_code = None;
    if let Some(code) = line.value(Field::ErrorCode) {
        (request.error_code, by_code) = sink.error_code(code);
    }
    request.outcome = outcome::refine(line, format, request.status, by_code);
    if request.outcome != Outcome::Success && line.values.present & wait::WAIT_FIELDS != 0 {
        wait::read(line, request);
    }
}

#[inline(never)]
fn read_ids(line: &Line<'_>, request: &mut Request) {
    let hash = |field| line.value(field).map(xxh3_64);
    let count = |field| line.value(field).and_then(number::count);
    request.operation_id = hash(Field::OperationId).or_else(|| hash(Field::IdempotencyKey)).unwrap_or(0);
    request.request_id =
        hash(Field::RequestId).map_or(0, |id| id << RECORD_BITS | xxh3_64(line.whole) >> (64 - RECORD_BITS));

    let in_sdk_header =
        || line.str(Field::Attempt)?.split(';').find_map(|part| part.trim().strip_prefix("attempt=")?.parse().ok());
    let attempt =
        count(Field::Attempt).or_else(in_sdk_header).or_else(|| Some(count(Field::RetryCount)?.saturating_add(1)));
    request.stated_attempt = attempt.map_or(0, |attempt| attempt.try_into().unwrap_or(u16::MAX));

    // HAProxy puts a `+` before its count after a redispatch.
    let counted =
        line.value(Field::UpstreamRetries).and_then(|text| number::count(text.strip_prefix(b"+").unwrap_or(text)));
    let listed = line.get(Field::UpstreamList).iter().filter(|&&byte| byte == b',').count() as u32;
    let retries = counted
        .or_else(|| Some(count(Field::UpstreamAttempts)?.saturating_sub(1)))
        .unwrap_or(listed.max(line.values.upstream_tries.into()));
    request.upstream_retries = retries.try_into().unwrap_or(u8::MAX);
}
