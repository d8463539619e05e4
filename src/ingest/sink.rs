//! Where readers put requests. Each thread has a sink of its own, and all feed one collector.

use std::io;

use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::identity::Identity;
use super::names::{ByHash, CallerRef, Names, NamesBuilder};
use super::shards::{PAGE_BYTES, SHARDS, Shards};
use super::tally::{Example, MAX_EXAMPLES, Skip, Tally};
use super::telemetry::{Parsed, Sample};
use super::{Options, outcome, packing, redact, url};
use crate::request::{Micros, Outcome, Request, Traits};

/// Everything that was read.
pub struct Log {
    pub shards: Shards,
    pub names: Names,
    pub tally: Tally,
    pub samples: Vec<Sample>,
}

pub struct Collector<'a> {
    pub options: &'a Options,
    shards: Shards,
    pub names: Mutex<NamesBuilder>,
    pub tally: Mutex<Tally>,
    pub samples: Mutex<Vec<Sample>>,
    spill_error: Mutex<Option<io::Error>>,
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
        }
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
        let (names, mut tally) = (self.names.into_inner().finish(), self.tally.into_inner());
        tally.failures.sort();
        Ok(Log { shards: self.shards, names, tally, samples: self.samples.into_inner() })
    }
}

pub struct Sink<'a> {
    pub collector: &'a Collector<'a>,
    pub tally: Tally,
    pages: Box<[Vec<u8>; SHARDS]>,
    callers: ByHash<CallerRef>,
    endpoints: ByHash<u32>,
    error_codes: ByHash<(u16, Option<Outcome>)>,
    route: Vec<u8>,
    span: (Micros, Micros),
    /// The traits that every request so far has.
    common_traits: u16,
}

/// A thread forgets the names that it has looked up once it holds this many.
const MAX_CACHED: usize = 1 << 19;

fn remember<V: Copy>(cache: &mut ByHash<V>, hash: u64, value: V) -> V {
    if cache.len() >= MAX_CACHED - MAX_CACHED / 8 {
        cache.clear();
    }
    cache.insert(hash, value);
    value
}

/// A method and a host, with the hash that a fingerprint starts from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    method: &'a [u8],
    host: &'a [u8],
    pub hash: u64,
}

impl<'a> Origin<'a> {
    #[inline(always)]
    pub fn new(method: &'a [u8], host: &'a [u8]) -> Self {
        let packed = method.iter().fold(0u64, |packed, &byte| packed.rotate_left(8) ^ u64::from(byte & !0x20));
        Self { method, host, hash: if host.is_empty() { packed } else { xxh3_64_with_seed(host, packed) } }
    }

    #[inline(always)]
    pub fn is_unsafe(&self) -> bool {
        self.method.eq_ignore_ascii_case(b"POST") || self.method.eq_ignore_ascii_case(b"PATCH")
    }
}

impl<'a> Sink<'a> {
    pub fn new(collector: &'a Collector<'a>) -> Self {
        Self {
            collector,
            tally: Tally::default(),
            pages: Box::new(std::array::from_fn(|_| Vec::new())),
            callers: ByHash::default(),
            endpoints: ByHash::default(),
            error_codes: ByHash::default(),
            route: Vec::new(),
            span: (Micros::MAX, Micros::MIN),
            common_traits: u16::MAX,
        }
    }

    #[inline(always)]
    pub fn known_caller(&self, hash: u64) -> Option<CallerRef> {
        self.callers.get(&hash).copied()
    }

    /// `hash` must differ whenever `identity` or `client_side` does.
    pub fn add_caller(&mut self, hash: u64, identity: &Identity<'_>, client_side: bool) -> CallerRef {
        let key = self.collector.options.client_key;
        let caller = self.collector.names.lock().add_caller(hash, identity, key, client_side);
        remember(&mut self.callers, hash, caller)
    }

    #[inline(always)]
    pub fn endpoint(&mut self, origin: Origin<'_>, path: &[u8]) -> u32 {
        match self.collector.options.routes.iter().find(|pattern| url::fits_route(pattern, path)) {
            Some(pattern) => pattern.as_bytes().clone_into(&mut self.route),
            None => url::fold_ids(path, &mut self.route),
        }
        let hash = xxh3_64(&self.route) ^ origin.hash.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        self.endpoints.get(&hash).copied().unwrap_or_else(|| self.add_endpoint(hash, origin))
    }

    #[cold]
    fn add_endpoint(&mut self, hash: u64, origin: Origin<'_>) -> u32 {
        let method = String::from_utf8_lossy(origin.method).to_ascii_uppercase();
        let host = String::from_utf8_lossy(origin.host).to_ascii_lowercase();
        let host = host.rsplit('@').next().unwrap_or_default();
        let host = host.strip_suffix(":443").or(host.strip_suffix(":80")).unwrap_or(host);
        let route = String::from_utf8_lossy(&self.route);
        let endpoint = self.collector.names.lock().endpoint(&method, host, &redact::path(&route));
        remember(&mut self.endpoints, hash, endpoint)
    }

    /// The code's index, and the refusal that it names.
    pub fn error_code(&mut self, code: &[u8]) -> (u16, Option<Outcome>) {
        let hash = xxh3_64(code);
        self.error_codes.get(&hash).copied().unwrap_or_else(|| {
            let code = String::from_utf8_lossy(code);
            // A code is a short word. Anything longer is a message, which may quote the request.
            let is_code = code.len() <= 64 && code.split(' ').count() <= 4;
            let index = self.collector.names.lock().error_code(&if is_code {
                redact::text(&code)
            } else {
                redact::MASK.into()
            });
            remember(&mut self.error_codes, hash, (index, outcome::of_error_code(&code)))
        })
    }

    #[inline(always)]
    pub fn push(&mut self, mut request: Request, caller: CallerRef, text: &[u8]) {
        request.caller = caller.index;
        request.traits.0 |= caller.traits.0;
        self.span = (self.span.0.min(request.started_at), self.span.1.max(request.ended_at));
        self.common_traits &= request.traits.0;
        let is_event = u64::from(request.traits.has(Traits::CLIENT_SIDE));
        self.tally.events += is_event;
        self.tally.requests += 1 - is_event;
        let shard = usize::from(caller.shard);
        if self.pages[shard].capacity() - self.pages[shard].len() < packing::MAX_PACKED + text.len() {
            self.make_room(shard);
        }
        packing::pack(&request, text, &mut self.pages[shard]);
    }

    #[cold]
    fn make_room(&mut self, shard: usize) {
        // A shard's first page starts small, so that a short log touches little memory.
        let capacity = (self.pages[shard].capacity() * 8).clamp(PAGE_BYTES / 64, PAGE_BYTES);
        self.seal(shard);
        self.pages[shard].reserve_exact(capacity);
    }

    fn seal(&mut self, shard: usize) {
        let (shards, bytes) = (&self.collector.shards, &mut self.pages[shard]);
        if !bytes.is_empty() {
            match shards.seal(bytes) {
                Ok(page) => shards.add(shard, page),
                Err(error) => *self.collector.spill_error.lock() = Some(error),
            }
            bytes.clear();
        }
    }
}

impl Drop for Sink<'_> {
    fn drop(&mut self) {
        (0..SHARDS).for_each(|shard| self.seal(shard));
        self.tally.span = Some(self.span).filter(|(first, last)| first <= last);
        self.tally.subsecond |= !Traits(self.common_traits).has(Traits::WHOLE_SECONDS);
        self.collector.tally.lock().merge(&self.tally);
    }
}
