//! Turns a batch of scanned lines into requests. This is the one place where fields are read, whatever the format.

use xxhash_rust::xxh3::xxh3_64;

use super::callers::CallerRef;
use super::definition::Definition;
use super::essentials::Essentials;
use super::field::Field;
use super::scan::batch::{Line, Lines, ROWS, pick};
use super::sender::Senders;
use super::sink::{Origin, Sink};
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
    origins: [u64; ROWS],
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
            origins: [0; ROWS],
            senders: Senders::default(),
            callers: [CallerRef::default(); ROWS],
            clock: Clock::new(options.time_zone.clone(), options.date_order),
            text: Vec::new(),
        }
    }

    /// Checks which lines are requests, and stores nothing.
    #[inline(never)]
    pub fn check(&mut self, lines: Lines<'_>, format: &Definition, source: u32) {
        for row in lines.rows() {
            let request = &mut self.requests[row];
            *request = Request { source, line: lines.batch.numbers[row], ..Request::BLANK };
            self.skips[row] = self.essentials.read(&lines.line(row), format, request).err();
            request.outcome = outcome::of_status(request.status);
        }
    }

    /// Gives `sink` the lines that are requests.
    pub fn read(&mut self, lines: Lines<'_>, format: &Definition, source: u32, sink: &mut Sink<'_>) {
        self.check(lines, format, source);
        self.targets.read(lines);
        self.senders.read(lines, format.client_side, sink.collector.options);
        self.read_queries(lines);
        self.senders.expect(lines, sink);
        self.read_traits(lines, format);
        self.read_fingerprints(lines);
        self.read_endpoints(lines, sink);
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

    #[inline(always)]
    fn origin<'a>(&self, text: &'a [u8], row: usize) -> Origin<'a> {
        Origin::new(&text[self.targets.methods.get(row)], &text[self.targets.hosts.get(row)])
    }

    #[inline(never)]
    fn read_traits(&mut self, lines: Lines<'_>, format: &Definition) {
        for row in lines.rows() {
            let (line, origin) = (lines.line(row), self.origin(lines.text, row));
            let Request { traits, wait_signal, .. } = &mut self.requests[row];
            self.origins[row] = origin.hash;
            traits.set(Traits::TEMPLATE_ONLY, self.targets.is_template[row]);
            traits.set(Traits::UNSAFE_METHOD, origin.is_unsafe());
            traits.set(Traits::LOGS_IDEMPOTENCY_KEY, line.logs(Field::IdempotencyKey.bit()) | format.logs_all_headers);
            traits.set(Traits::LOGS_UPSTREAM_RETRIES, line.logs(UPSTREAM_FIELDS));
            let logs_wait = line.logs(wait::WAIT_FIELDS) | format.logs_all_headers;
            *wait_signal = if logs_wait { WaitSignal::NotSent } else { WaitSignal::NotLogged };
        }
    }

    #[inline(never)]
    fn read_fingerprints(&mut self, lines: Lines<'_>) {
        let paths = &self.targets.paths;
        for is_short in [true, false] {
            for row in pick(lines.rows(), |row| (paths.length(row) <= SHORT_PATH) == is_short).iter() {
                let Request { fingerprint, .. } = &mut self.requests[row];
                *fingerprint = url::fingerprint(self.origins[row], &lines.text[paths.get(row)], *fingerprint);
            }
        }
    }

    #[inline(never)]
    fn read_endpoints(&mut self, lines: Lines<'_>, sink: &mut Sink<'_>) {
        let unknown = pick(lines.rows(), |row| {
            let known = sink.plain_endpoint(self.origins[row], lines.text, self.targets.paths.get(row));
            self.requests[row].endpoint = known.unwrap_or_default();
            known.is_none()
        });
        for row in unknown.iter().filter(|&row| self.skips[row].is_none()) {
            self.requests[row].endpoint =
                sink.endpoint(self.origin(lines.text, row), lines.text, self.targets.paths.get(row));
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
        let keeps_text = sink.collector.options.keep_text || format.client_side;
        for row in lines.rows().filter(|&row| self.skips[row].is_none()) {
            if keeps_text {
                let path = &lines.text[self.targets.paths.get(row)];
                self.text.clear();
                own_text::write(&lines.line(row), path, format.client_side, &mut self.clock, &mut self.text);
                sink.push(&self.requests[row], self.callers[row], &self.text);
            } else {
                sink.push(&self.requests[row], self.callers[row], &[]);
            }
        }
    }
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
