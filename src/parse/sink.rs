//! Where readers put requests. Each thread has a sink of its own, and all feed one collector.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::BytesMut;
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::cache::Cache;
use super::decode::{outcome, url};
use super::options::Options;
pub use super::timing::Timing;
use crate::hints::{prefault, prefetch};
use crate::model::identity::Identity;
use crate::model::request::{Outcome, Request, Traits};
use crate::model::tally::{Example, MAX_EXAMPLES, Skip, Tally};
use crate::model::time::{Micros, SECOND};
use crate::redact;
use crate::table::caller_index::{CallerIndex, CallerRef};
use crate::table::copies::{Copies, TrafficSample};
use crate::table::interner::{Interner, NewCaller};
use crate::table::packing::PAGE_BYTES;
use crate::table::shards::{SHARDS, Shards};
use crate::table::{RequestTable, packing};
use crate::telemetry::{Parsed, Sample};

/// Everything that was read.
pub struct Log {
    pub table: RequestTable,
    pub tally: Tally,
    pub samples: Vec<Sample>,
}

pub struct Collector<'a> {
    pub options: &'a Options,
    shards: Shards,
    pub names: Mutex<Interner>,
    pub tally: Mutex<Tally>,
    pub samples: Mutex<Vec<Sample>>,
    spill_error: Mutex<Option<io::Error>>,
    traffic: Mutex<TrafficSample>,
    compares_formats: AtomicBool,
    goes_back: AtomicBool,
}

impl<'a> Collector<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            shards: Shards::new(options.memory),
            names: Mutex::default(),
            tally: Mutex::default(),
            samples: Mutex::default(),
            spill_error: Mutex::default(),
            traffic: Mutex::default(),
            compares_formats: AtomicBool::new(false),
            goes_back: AtomicBool::new(false),
        }
    }

    /// Has the traffic sampled from now on, since there are several logs and two may record the same requests.
    pub fn compare_formats(&self) {
        self.compares_formats.store(true, Relaxed);
    }

    pub fn compares_formats(&self) -> bool {
        self.compares_formats.load(Relaxed)
    }

    /// Takes in a batch of metrics and spans, and returns the spans as lines of client events, which are counted when read.
    pub fn add_telemetry(&self, parsed: Parsed, source: &str) -> Vec<u8> {
        let used = parsed.used.saturating_sub(memchr::memchr_iter(b'\n', &parsed.events).count() as u64);
        let mut tally = Tally { lines: used, used, ..Tally::default() };
        tally.skip(Skip::NotARequest, parsed.ignored);
        tally.skip(Skip::Malformed, parsed.rejects.len() as u64);
        let example = |&(line, cause): &(u32, &str)| Example {
            source: source.to_owned(),
            line: line.into(),
            reason: Skip::Malformed,
            text: cause.into(),
        };
        tally.examples = parsed.rejects.iter().take(MAX_EXAMPLES).map(example).collect();
        self.tally.lock().merge(&tally);
        self.samples.lock().extend(parsed.samples);
        parsed.events
    }

    pub fn finish(self) -> anyhow::Result<Log> {
        if let Some(error) = self.spill_error.into_inner() {
            anyhow::bail!(
                "cannot spill to {}: {error}. Set TMPDIR, or raise --memory-limit",
                std::env::temp_dir().display()
            );
        }
        let names = self.names.into_inner().finish();
        let mut tally = self.tally.into_inner();
        tally.failures.sort();
        let table = RequestTable {
            shards: self.shards,
            names,
            copies: Copies::default(),
            traffic: self.traffic.into_inner(),
            goes_back: self.goes_back.into_inner(),
        };
        Ok(Log { table, tally, samples: self.samples.into_inner() })
    }
}

/// A short log should touch little memory.
const FIRST_PAGE_BYTES: usize = PAGE_BYTES / 64;

pub struct Sink<'a> {
    pub collector: &'a Collector<'a>,
    pub tally: Tally,
    pages: Box<[BytesMut; SHARDS]>,
    pub callers: CallerIndex,
    endpoints: Cache<u32>,
    error_codes: Cache<(u16, Option<Outcome>)>,
    span: (Micros, Micros),
    /// The traits that every request so far has.
    common_traits: Traits,
    pub traffic: TrafficSample,
    /// The delivery and first line of the last batch, and when its last request ended.
    last_batch: Option<(u32, u32, Micros)>,
}

/// A method and a host, with the hash that a fingerprint starts from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    method: &'a [u8],
    host: &'a [u8],
    method_hash: u64,
    pub hash: u64,
}

/// A method's length and its first and last two letters, in any case, tell it from every other.
#[inline(always)]
fn pack_method(method: &[u8]) -> u64 {
    let pair = |pair: Option<&[u8; 2]>| pair.map_or(0, |pair| u64::from(u16::from_le_bytes(*pair) & !0x2020));
    pair(method.first_chunk()) | pair(method.last_chunk()) << 16 | (method.len() as u64) << 32
}

impl<'a> Origin<'a> {
    #[inline(always)]
    pub fn new(method: &'a [u8], host: &'a [u8]) -> Self {
        let method_hash = pack_method(method);
        Self {
            method,
            host,
            method_hash,
            hash: if host.is_empty() { method_hash } else { xxh3_64_with_seed(host, method_hash) },
        }
    }

    #[inline(always)]
    pub fn is_unsafe(&self) -> bool {
        (self.method_hash == pack_method(b"POST")) | (self.method_hash == pack_method(b"PATCH"))
    }
}

impl<'a> Sink<'a> {
    pub fn new(collector: &'a Collector<'a>) -> Self {
        Self {
            collector,
            tally: Tally::default(),
            pages: Box::new(std::array::from_fn(|_| BytesMut::new())),
            callers: collector.names.lock().caller_index.clone(),
            endpoints: Cache::default(),
            error_codes: Cache::default(),
            span: (Micros::MAX, Micros::MIN),
            common_traits: Traits::all(),
            traffic: TrafficSample::default(),
            last_batch: None,
        }
    }

    pub fn with_names<T>(&mut self, change: impl FnOnce(&mut Interner) -> T) -> T {
        let mut names = self.collector.names.lock();
        let result = change(&mut names);
        self.callers.catch_up(&names.caller_index);
        result
    }

    /// `hash` must differ whenever the identity or `client_side` does.
    pub fn caller(&mut self, hash: u64, identity: Identity<'_>, client_side: bool) -> CallerRef {
        let key = self.collector.options.client_key;
        let add = |names: &mut Interner| names.caller(&NewCaller::new(hash, identity, key, client_side));
        self.callers.get(hash).unwrap_or_else(|| self.with_names(add))
    }

    #[inline(always)]
    pub fn endpoint(&mut self, origin: Origin<'_>, text: &[u8], path: std::ops::Range<usize>) -> u32 {
        let pattern =
            self.collector.options.routes.iter().find(|pattern| url::fits_route(pattern, &text[path.clone()]));
        let route = match pattern {
            Some(pattern) => xxh3_64(pattern.as_bytes()),
            None => url::route_hash(text, path.clone()),
        };
        let hash = url::mix(route, origin.hash);
        self.endpoints.get(hash).unwrap_or_else(|| {
            let route = pattern.map_or_else(|| url::route(text, path.clone()), |pattern| pattern.clone().into_bytes());
            self.add_endpoint(hash, origin, &route)
        })
    }

    #[cold]
    fn add_endpoint(&mut self, hash: u64, origin: Origin<'_>, route: &[u8]) -> u32 {
        let method = redact::text(&String::from_utf8_lossy(origin.method)).to_ascii_uppercase();
        let host = redact::host(&String::from_utf8_lossy(origin.host)).to_ascii_lowercase();
        let host = host.strip_suffix(":443").or(host.strip_suffix(":80")).unwrap_or(&host);
        let route = String::from_utf8_lossy(route);
        let endpoint = self.collector.names.lock().endpoint(&method, host, &redact::path(&route));
        self.endpoints.insert(hash, endpoint)
    }

    /// The code's index, and the refusal that it names.
    pub fn error_code(&mut self, code: &[u8]) -> (u16, Option<Outcome>) {
        let hash = xxh3_64(code);
        self.error_codes.get(hash).unwrap_or_else(|| {
            let code = String::from_utf8_lossy(code);
            // A code is a short word. Anything longer is a message, which may quote the request.
            let is_code = code.len() <= 64 && code.split(' ').count() <= 4;
            let index = self.collector.names.lock().error_code(&if is_code {
                redact::text(&code)
            } else {
                redact::MASK.into()
            });
            self.error_codes.insert(hash, (index, outcome::of_error_code(&code)))
        })
    }

    /// Counts requests that [`Self::file`] is given too.
    #[inline(always)]
    pub fn count(&mut self, requests: impl Iterator<Item = Timing>, client_side: bool) {
        let (mut first, mut last) = self.span;
        let mut common = self.common_traits;
        let mut count = 0;
        for request in requests {
            first = first.min(request.started_at);
            last = last.max(request.ended_at);
            common &= request.traits;
            count += 1;
        }
        self.span = (first, last);
        self.common_traits = common;
        *if client_side { &mut self.tally.events } else { &mut self.tally.requests } += count;
    }

    /// Notes whether time goes back within a file. `ends` are those of a batch of its lines, in order.
    #[inline(always)]
    pub fn watch_order(&mut self, delivery: u32, first_line: u32, ends: impl Iterator<Item = Micros>) {
        let mut previous = match self.last_batch {
            Some((last_delivery, last_line, end)) if last_delivery == delivery && last_line < first_line => end,
            _ => 0,
        };
        let mut goes_back = false;
        for end in ends {
            goes_back |= end + SECOND <= previous;
            previous = end;
        }
        self.last_batch = Some((delivery, first_line, previous));
        if goes_back {
            self.collector.goes_back.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub fn file(&mut self, request: &Request, caller: CallerRef, text: &[u8]) {
        let page = &mut self.pages[caller.shard()];
        if text.is_empty() && page.capacity() - page.len() >= packing::MAX_PACKED && !packing::has_extra(request) {
            append(request, caller, false, &[], page);
        } else {
            self.file_long(*request, caller, text);
        }
    }

    /// Kept out of line, so that the usual case has the processor's registers to itself.
    #[inline(never)]
    fn file_long(&mut self, request: Request, caller: CallerRef, text: &[u8]) {
        let shard = caller.shard();
        let needed = packing::MAX_PACKED + text.len();
        if self.pages[shard].capacity() - self.pages[shard].len() < needed {
            self.make_room(shard, needed);
        }
        append(&request, caller, packing::has_extra(&request), text, &mut self.pages[shard]);
    }

    #[cold]
    fn make_room(&mut self, shard: usize, needed: usize) {
        let size = (8 * self.pages[shard].capacity()).clamp(FIRST_PAGE_BYTES, PAGE_BYTES).max(needed);
        if self.pages[shard].len() + needed > size.min(PAGE_BYTES) {
            self.seal(shard);
        }
        // A page that was spilled can be filled again.
        if self.pages[shard].capacity() != size {
            let small = std::mem::replace(&mut self.pages[shard], BytesMut::with_capacity(size));
            prefault(&mut self.pages[shard]);
            self.pages[shard].extend_from_slice(&small);
        }
    }

    fn seal(&mut self, shard: usize) {
        let shards = &self.collector.shards;
        let bytes = &mut self.pages[shard];
        if !bytes.is_empty() {
            match shards.seal(bytes) {
                Ok(page) => shards.add(shard, page),
                Err(error) => *self.collector.spill_error.lock() = Some(error),
            }
            bytes.clear();
        }
    }
}

#[inline(always)]
fn append(request: &Request, caller: CallerRef, has_extra: bool, text: &[u8], page: &mut BytesMut) {
    let traits = request.traits | caller.traits();
    packing::pack(&Request { caller: caller.index(), traits, ..*request }, has_extra, text, page);
    // There are too many pages for the processor to guess which will be written next.
    prefetch(page, page.len() + 96);
}

impl Drop for Sink<'_> {
    fn drop(&mut self) {
        (0..SHARDS).for_each(|shard| self.seal(shard));
        self.tally.span = Some(self.span).filter(|(first, last)| first <= last);
        self.tally.subsecond |= !self.common_traits.has(Traits::WHOLE_SECONDS);
        self.collector.tally.lock().merge(&self.tally);
        self.collector.traffic.lock().merge(&self.traffic);
    }
}
