//! Turns a batch of scanned lines into requests. This is the one place where fields are read, whatever the format.

use xxhash_rust::xxh3::xxh3_64;

use super::callers::CallerRef;
use super::definition::Definition;
use super::essentials::{Essentials, Timing};
use super::field::Field;
use super::routes::Routes;
use super::scan::batch::{Line, Lines, ROWS, pick, sort_by};
use super::sender::Senders;
use super::sink::Sink;
use super::tally::Skip;
use super::target::Targets;
use super::time::Clock;
use super::{Options, number, outcome, own_text, url, wait};
use crate::request::{Outcome, RECORD_BITS, Request, Traits, WaitSignal};

pub const UPSTREAM_FIELDS: u64 =
    Field::bits(&[Field::UpstreamList, Field::UpstreamAttempts, Field::UpstreamRetries, Field::UpstreamTry]);
const ID_FIELDS: u64 =
    Field::bits(&[Field::RequestId, Field::OperationId, Field::IdempotencyKey, Field::Attempt, Field::RetryCount]);
/// Fields that can make a failure of any status.
const SIGN_FIELDS: u64 = Field::bits(&[Field::GrpcStatus, Field::Flags, Field::ErrorCode]);
/// xxh3 reads longer texts in another way.
const SHORT_PATH: usize = 16;

pub struct RecordReader {
    essentials: Essentials,
    pub requests: [Request; ROWS],
    /// Why each line is no request, if it is none.
    pub skips: [Option<Skip>; ROWS],
    targets: Targets,
    routes: Routes,
    senders: Senders,
    callers: [CallerRef; ROWS],
    clock: Clock,
    text: Vec<u8>,
}

impl RecordReader {
    pub fn new(options: &Options) -> Self {
        Self {
            essentials: Essentials::new(options),
            requests: [Request::BLANK; ROWS],
            skips: [None; ROWS],
            targets: Targets::EMPTY,
            routes: Routes::default(),
            senders: Senders::default(),
            callers: [CallerRef::default(); ROWS],
            clock: Clock::new(options.time_zone.clone(), options.date_order),
            text: Vec::new(),
        }
    }

    /// Checks which lines are requests, and stores nothing.
    #[inline(never)]
    pub fn check(&mut self, lines: Lines<'_>, format: &Definition, source: u32) {
        self.essentials.begin(lines);
        for row in lines.rows() {
            let read = self.essentials.read(&lines.line(row), format);
            let (status, Timing { started_at, ended_at, traits }) = read.unwrap_or_default();
            let (line, outcome) = (lines.batch.numbers[row], outcome::of_status(status));
            self.requests[row] =
                Request { started_at, ended_at, status, outcome, traits, source, line, ..Request::BLANK };
            self.skips[row] = read.err();
        }
    }

    /// Gives `sink` the lines that are requests.
    pub fn read(&mut self, lines: Lines<'_>, format: &Definition, source: u32, sink: &mut Sink<'_>) {
        self.check(lines, format, source);
        self.targets.read(lines);
        self.senders.read(lines, format.client_side, sink.collector.options);
        self.read_queries(lines);
        self.senders.expect(lines, sink);
        self.routes.read(lines, &self.targets, &self.skips, sink);
        self.read_traits(lines, format);
        self.read_fingerprints(lines);
        self.read_details(lines, format, sink);
        self.senders.find_callers(lines, &self.skips, sink, &mut self.callers);
        self.file(lines, format, sink);
    }

    #[inline(never)]
    fn read_queries(&mut self, lines: Lines<'_>) {
        for row in pick(lines.rows(), |row| self.targets.queries.length(row) > 0).iter() {
            let query = url::Query::read(lines.text, self.targets.queries.get(row));
            self.requests[row].fingerprint = query.hash;
            if let Some(key) = query.api_key {
                self.senders.fall_back_on(lines, row, key);
            }
        }
    }

    #[inline(never)]
    fn read_traits(&mut self, lines: Lines<'_>, format: &Definition) {
        let (mut last_logged, mut shown) = (None, Default::default());
        for row in lines.rows() {
            let (logged, route, request) = (lines.batch.logged[row], &self.routes.of_row[row], &mut self.requests[row]);
            if last_logged.replace(logged) != Some(logged) {
                shown = what_is_shown(logged, format);
            }
            let mut traits = Traits(request.traits.0 | shown.0.0);
            traits.set(Traits::TEMPLATE_ONLY, self.targets.is_template[row]);
            traits.set(Traits::UNSAFE_METHOD, route.is_unsafe);
            (request.traits, request.wait_signal, request.endpoint) = (traits, shown.1, route.endpoint);
        }
    }

    #[inline(never)]
    fn read_fingerprints(&mut self, lines: Lines<'_>) {
        let paths = &self.targets.paths;
        for row in sort_by(lines.rows(), |row| paths.length(row) <= SHORT_PATH).iter() {
            let Request { fingerprint, .. } = &mut self.requests[row];
            *fingerprint = url::fingerprint(self.routes.of_row[row].origin, &lines.text[paths.get(row)], *fingerprint);
        }
    }

    /// Reads what few logs have, or few of their lines.
    #[inline(never)]
    fn read_details(&mut self, lines: Lines<'_>, format: &Definition, sink: &mut Sink<'_>) {
        if lines.may_have(SIGN_FIELDS | wait::WAIT_FIELDS | Field::RatelimitRemaining.bit()) {
            let signs = [Field::GrpcStatus, Field::Flags, Field::ErrorCode].map(|field| lines.column(field));
            let has_sign = |row| signs.iter().fold(false, |any, column| any | (column.length(row) > 0));
            let troubled = pick(lines.rows(), |row| (self.requests[row].outcome != Outcome::Success) | has_sign(row));
            for row in troubled.iter().filter(|&row| self.skips[row].is_none()) {
                read_failure(&lines.line(row), format, &mut self.requests[row], sink);
            }
        }
        if lines.may_have(Field::RequestLength.bit()) {
            for row in lines.rows() {
                self.requests[row].length = number::count(lines.line(row).get(Field::RequestLength)).unwrap_or(0);
            }
        }
        if lines.may_have(ID_FIELDS | UPSTREAM_FIELDS) {
            lines.rows().for_each(|row| read_ids(&lines.line(row), &mut self.requests[row]));
        }
    }

    #[inline(never)]
    fn file(&mut self, lines: Lines<'_>, format: &Definition, sink: &mut Sink<'_>) {
        sink.count(
            lines.rows().filter(|&row| self.skips[row].is_none()).map(|row| &self.requests[row]),
            format.client_side,
        );
        let keeps_text = sink.collector.options.keep_text || format.client_side;
        for row in lines.rows().filter(|&row| self.skips[row].is_none()) {
            if keeps_text {
                let path = &lines.text[self.targets.paths.get(row)];
                self.text.clear();
                own_text::write(&lines.line(row), path, format.client_side, &mut self.clock, &mut self.text);
                sink.file(&self.requests[row], self.callers[row], &self.text);
            } else {
                sink.file(&self.requests[row], self.callers[row], &[]);
            }
        }
    }
}

/// What a line with a place for the fields in `logged` would show, if it had been sent.
#[cold]
fn what_is_shown(logged: u64, format: &Definition) -> (Traits, WaitSignal) {
    let (mut traits, logs_header) = (Traits::default(), |fields| logged & fields != 0 || format.logs_all_headers);
    traits.set(Traits::LOGS_IDEMPOTENCY_KEY, logs_header(Field::IdempotencyKey.bit()));
    traits.set(Traits::LOGS_UPSTREAM_RETRIES, logged & UPSTREAM_FIELDS != 0);
    (traits, if logs_header(wait::WAIT_FIELDS) { WaitSignal::NotSent } else { WaitSignal::NotLogged })
}

fn read_failure(line: &Line<'_>, format: &Definition, request: &mut Request, sink: &mut Sink<'_>) {
    let mut by_code = None;
    if let Some(code) = line.value(Field::ErrorCode) {
        (request.error_code, by_code) = sink.error_code(code);
    }
    request.outcome = outcome::refine(line, format, request.status, by_code);
    if request.outcome != Outcome::Success && line.has_any(wait::WAIT_FIELDS) {
        wait::read(line, request);
    }
}

fn read_ids(line: &Line<'_>, request: &mut Request) {
    let hash = |field| line.value(field).map(xxh3_64);
    let count = |field| line.value(field).and_then(number::count);
    request.traits.set(Traits::HAS_IDEMPOTENCY_KEY, line.has(Field::IdempotencyKey));
    request.operation_id = hash(Field::OperationId).or_else(|| hash(Field::IdempotencyKey)).unwrap_or(0);
    request.request_id =
        hash(Field::RequestId).map_or(0, |id| id << RECORD_BITS | xxh3_64(line.whole()) >> (64 - RECORD_BITS));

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
        .unwrap_or(listed.max(line.upstream_tries().into()));
    request.upstream_retries = retries.try_into().unwrap_or(u8::MAX);
}
