//! Tells whether two logs in different formats record the same requests.
//!
//! Every format has a request's address, path, status and second. Requests are sampled by a hash of those four, so two
//! records of one request are both in the sample or both out of it. Only successes are evidence, since a failure on one
//! gateway and its retry on another look alike too.

use std::collections::BTreeMap;
use std::fmt;

use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::model::field::{Field, FieldSet};
use crate::model::time::{Micros, SECOND};
use crate::table::RequestTable;

/// Past this size a sample is halved.
const MOST_SAMPLED: usize = 1 << 15;
/// How many different requests two logs must share, and what part of the smaller log that must be.
const FEWEST_SHARED: usize = 20;
const SAME_TRAFFIC_SHARE: f64 = 0.7;
/// Rounding puts a few requests in the next second, so this share stands for all.
const NEARLY_ALL: f64 = 0.98;

/// What every format says of a request.
pub struct Sighting<'a> {
    pub address: &'a [u8],
    pub path: &'a [u8],
    pub status: u16,
    pub ended_at: Micros,
}

/// A way of recording requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Recording {
    /// How many fields it has. Of two records of one traffic, the richer is worth more.
    fields: u8,
    has_request_ids: bool,
    format: u32,
}

impl Recording {
    /// A dataset does not say which format its requests had.
    pub const STORED: Self = Self { fields: u8::MAX, has_request_ids: false, format: 0 };

    pub fn of_lines(format: &str, logged: FieldSet) -> Self {
        Self {
            fields: logged.len() as u8,
            has_request_ids: logged.contains(Field::RequestId),
            format: xxh3_64(format.as_bytes()) as u32,
        }
    }
}

#[derive(Clone, Copy)]
struct Sampled {
    hash: u64,
    /// A hash of the address and the path alone.
    request: u32,
    second: u32,
    is_success: bool,
    recording: Recording,
    /// A delivery in a [`TrafficSample`], and a recorder in a [`TrafficMemory`].
    origin: u32,
    line: u32,
}

/// The requests whose hash begins with at least `halvings` zero bits.
#[derive(Default)]
pub struct TrafficSample {
    requests: Vec<Sampled>,
    halvings: u32,
}

impl TrafficSample {
    #[inline]
    pub fn offer(&mut self, sighting: &Sighting<'_>, recording: Recording, delivery: u32, line: u32) {
        let second = (sighting.ended_at / SECOND) as u32;
        let request = xxh3_64_with_seed(sighting.path, xxh3_64(sighting.address));
        let hash = (request ^ u64::from(second) << 16 ^ u64::from(sighting.status)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        if hash.leading_zeros() >= self.halvings {
            let is_success = (100..400).contains(&sighting.status);
            self.requests.push(Sampled {
                hash,
                request: request as u32,
                second,
                is_success,
                recording,
                origin: delivery,
                line,
            });
            if self.requests.len() > MOST_SAMPLED {
                self.shrink();
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.requests.extend_from_slice(&other.requests);
        if other.halvings != self.halvings {
            self.halvings = self.halvings.max(other.halvings);
            self.requests.retain(|it| it.hash.leading_zeros() >= self.halvings);
        }
        if self.requests.len() > MOST_SAMPLED {
            self.shrink();
        }
    }

    fn shrink(&mut self) {
        // A client that repeats one request would otherwise fill the sample.
        self.requests.sort_unstable_by_key(|it| (it.hash, it.origin, it.recording));
        self.requests.dedup_by_key(|it| (it.hash, it.origin, it.recording));
        loop {
            self.requests.retain(|it| it.hash.leading_zeros() >= self.halvings);
            if self.requests.len() <= MOST_SAMPLED / 2 {
                break;
            }
            self.halvings += 1;
        }
    }
}

/// One source in one format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Recorder {
    pub source: String,
    recording: Recording,
}

/// Two recorders of the same requests.
#[derive(Clone, Debug, PartialEq)]
pub struct DoubleRecord {
    /// The one with fewer requests, or else with fewer fields.
    pub lesser: Recorder,
    pub greater: Recorder,
    /// The part of the lesser's requests that the greater has too.
    pub share: f64,
    /// Each has about as many requests as the other.
    pub is_mutual: bool,
    /// The greater has all that the lesser has, from its first line to its last, and as many fields.
    pub is_redundant: bool,
}

impl fmt::Display for DoubleRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lesser = &self.lesser.source;
        let greater = &self.greater.source;
        if self.greater.recording == Recording::STORED {
            write!(formatter, "{lesser} records the same requests as {greater}, which is stored already")
        } else if lesser == greater {
            write!(formatter, "{lesser} records its requests in two formats")
        } else {
            write!(formatter, "{lesser} and {greater} record the same requests in different formats")
        }
    }
}

/// The samples of several logs, or of a daemon's recent batches.
#[derive(Default)]
pub struct TrafficMemory {
    sample: TrafficSample,
    recorders: Vec<Recorder>,
}

impl TrafficMemory {
    /// Returns the recorders that each of the log's deliveries holds.
    pub fn add(&mut self, table: &RequestTable) -> BTreeMap<u32, Vec<Recorder>> {
        let mut numbers = HashMap::<(u32, Recording), u32>::new();
        let mut added = TrafficSample { requests: Vec::new(), halvings: table.traffic.halvings };
        let mut known: HashMap<Recorder, u32> = self.recorders.iter().cloned().zip(0..).collect();
        for sampled in table.traffic.requests.iter().filter(|it| table.copies.around(it.origin, it.line).is_none()) {
            let origin = *numbers.entry((sampled.origin, sampled.recording)).or_insert_with(|| {
                let source = table.names.sources[table.names.deliveries[sampled.origin as usize].source as usize];
                let recorder = Recorder { source: table.names.get(source).to_owned(), recording: sampled.recording };
                *known.entry(recorder.clone()).or_insert_with(|| {
                    self.recorders.push(recorder);
                    self.recorders.len() as u32 - 1
                })
            });
            added.requests.push(Sampled { origin, ..*sampled });
        }
        self.sample.merge(&added);
        let mut by_delivery = BTreeMap::<u32, Vec<Recorder>>::new();
        for ((delivery, _), recorder) in numbers {
            by_delivery.entry(delivery).or_default().push(self.recorders[recorder as usize].clone());
        }
        by_delivery
    }

    pub fn has_several_formats(&self) -> bool {
        self.recorders.iter().any(|recorder| recorder.recording != self.recorders[0].recording)
    }

    pub fn double_records(&self) -> Vec<DoubleRecord> {
        /// More logs than this with one request in the same second are probed together, and prove nothing.
        const MOST_RECORDS_OF_ONE_REQUEST: usize = 8;
        let is_evidence = |it: &&Sampled| it.is_success && self.recorders.len() > 1;
        let mut successes: Vec<&Sampled> = self.sample.requests.iter().filter(is_evidence).collect();
        successes.sort_unstable_by_key(|it| (it.hash, it.origin));
        successes.dedup_by_key(|it| (it.hash, it.origin));
        let mut shared = BTreeMap::<(u32, u32), Vec<&Sampled>>::new();
        for alike in successes.chunk_by(|one, other| one.hash == other.hash) {
            for (position, one) in alike.iter().enumerate().filter(|_| alike.len() <= MOST_RECORDS_OF_ONE_REQUEST) {
                for other in alike[position + 1..].iter().filter(|other| is_comparable(one.recording, other.recording))
                {
                    shared.entry((one.origin, other.origin)).or_default().push(one);
                }
            }
        }
        shared.retain(|_, both| both.iter().map(|it| it.request).collect::<HashSet<u32>>().len() >= FEWEST_SHARED);
        let mut seconds = HashMap::<u32, Vec<u32>>::new();
        for sampled in successes.iter().filter(|_| !shared.is_empty()) {
            seconds.entry(sampled.origin).or_default().push(sampled.second);
        }
        let mut doubles = Vec::new();
        for ((one, other), both) in shared {
            // Each is measured over the time that they share.
            let first = both.iter().map(|it| it.second).min().unwrap_or(0);
            let last = both.iter().map(|it| it.second).max().unwrap_or(0);
            let size =
                |origin: u32| seconds[&origin].iter().filter(|second| (first..=last).contains(second)).count() as f64;
            let recorder = |origin: u32| self.recorders[origin as usize].clone();
            let is_as_large = (size(one) - size(other)).abs() <= 0.05 * size(one);
            let is_lesser =
                if is_as_large { recorder(one).recording < recorder(other).recording } else { size(one) < size(other) };
            let (lesser, greater) = if is_lesser { (one, other) } else { (other, one) };
            let share = both.len() as f64 / size(lesser);
            if share >= SAME_TRAFFIC_SHARE {
                let is_redundant = both.len() as f64 >= NEARLY_ALL * seconds[&lesser].len() as f64
                    && recorder(lesser).recording < recorder(greater).recording
                    && self.spans_within(lesser, greater);
                doubles.push(DoubleRecord {
                    lesser: recorder(lesser),
                    greater: recorder(greater),
                    share,
                    is_mutual: is_as_large,
                    is_redundant,
                });
            }
        }
        doubles
    }

    /// Whether one recorder has no time to itself. Failures count here, since a log may end in an outage.
    fn spans_within(&self, inner: u32, outer: u32) -> bool {
        let seconds =
            |origin: u32| self.sample.requests.iter().filter(move |it| it.origin == origin).map(|it| it.second);
        let span = seconds(outer).min().zip(seconds(outer).max());
        span.is_some_and(|(first, last)| seconds(inner).all(|second| (first - 1..=last + 1).contains(&second)))
    }
}

/// Lines of one format are compared exactly instead, and request ids show by themselves which calls were logged twice.
fn is_comparable(one: Recording, other: Recording) -> bool {
    one != other && !(one.has_request_ids && other.has_request_ids)
}
