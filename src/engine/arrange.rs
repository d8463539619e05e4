//! Puts a shard's requests in the order that the linker needs: by client, then by time.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use crate::ingest::names::{ByHash, Names};
use crate::ingest::packing;
use crate::ingest::shards::{PAGE_BYTES, Page, Shards};
use crate::link::{CONTEXT, SLICE};
use crate::request::{Micros, RECORD_BITS, Request, Traits};

/// Some clients' requests, unpacked and in order.
#[derive(Default)]
pub struct Arranged {
    /// The packed form, which still holds each request's own strings.
    pub bytes: Vec<u8>,
    pub requests: Vec<Request>,
    /// Each client's requests.
    pub clients: Vec<Range<usize>>,
    /// The starts of records that were delivered twice, and dropped.
    pub duplicates: Vec<Micros>,
    /// Requests that match the one before them to the millisecond.
    pub twins: u64,
    entries: Vec<Entry>,
    ends: Vec<u32>,
    keys: Vec<u64>,
    seen: ByHash<usize>,
}

struct Entry {
    started_at: Micros,
    slot: u32,
    at: u32,
}

impl Arranged {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.requests.clear();
        self.clients.clear();
        self.duplicates.clear();
        self.twins = 0;
    }

    /// Arranges those requests in `bytes[from..]`, all of one shard, that start within `span`.
    pub fn add(&mut self, from: usize, span: &Range<Micros>, names: &Names) -> io::Result<()> {
        if u32::try_from(self.bytes.len()).is_err() {
            return Err(io::Error::other(
                "one client sent over 4 GiB of requests in five minutes; choose a finer --client-key",
            ));
        }
        self.sort_keys(from, span, names);
        let mut start = 0;
        for slot in 0..self.ends.len() {
            let keys = &mut self.keys[start..self.ends[slot] as usize];
            start += keys.len();
            if keys.is_empty() {
                continue;
            }
            keys.sort_unstable();
            let first = self.requests.len();
            self.requests.extend(keys.iter().map(|&key| packing::unpack(&self.bytes, key as u32 as usize)));
            // A key holds only part of the start time, so requests whose keys tie are ordered in full.
            let mut at = first;
            for tied in keys.chunk_by(|one, other| one >> 32 == other >> 32) {
                if tied.len() > 1 {
                    let order =
                        |request: &Request| (request.started_at, request.ended_at, request.source, request.line);
                    self.requests[at..at + tied.len()].sort_unstable_by_key(order);
                    let is_twin = |pair: &&[Request]| {
                        !pair[0].traits.has(Traits::WHOLE_SECONDS)
                            && pair[0].request_id == 0
                            && is_same_record(&pair[0], &pair[1])
                    };
                    self.twins += self.requests[at..at + tied.len()].windows(2).filter(is_twin).count() as u64;
                }
                at += tied.len();
            }
            if self.requests[first..].iter().any(|request| request.request_id != 0) {
                self.settle_repeated_ids(first);
            }
            self.clients.push(first..self.requests.len());
        }
        Ok(())
    }

    /// Fills `keys` with a start time and a position for each request, grouped by client as `ends` says.
    fn sort_keys(&mut self, from: usize, span: &Range<Micros>, names: &Names) {
        self.entries.clear();
        self.ends.clear();
        let (mut earliest, mut latest) = (Micros::MAX, Micros::MIN);
        for (core, bounds) in packing::records(&self.bytes[from..]).filter(|(core, _)| span.contains(&core.started_at))
        {
            let slot = names.slots[core.caller as usize];
            if slot as usize >= self.ends.len() {
                self.ends.resize(slot as usize + 1, 0);
            }
            self.ends[slot as usize] += 1;
            (earliest, latest) = (earliest.min(core.started_at), latest.max(core.started_at));
            self.entries.push(Entry { started_at: core.started_at, slot, at: (from + bounds.start) as u32 });
        }
        let mut total = 0;
        for end in &mut self.ends {
            total += std::mem::replace(end, total);
        }
        let shift = 32u32.saturating_sub(latest.saturating_sub(earliest).max(0).leading_zeros());
        self.keys.resize(self.entries.len(), 0);
        for entry in &self.entries {
            let next = &mut self.ends[entry.slot as usize];
            self.keys[*next as usize] = ((entry.started_at - earliest) as u64 >> shift) << 32 | u64::from(entry.at);
            *next += 1;
        }
    }

    /// One id on two lines is a record delivered twice if the lines are the same, and a second hop if one lies inside the other.
    fn settle_repeated_ids(&mut self, first: usize) {
        let mut kept = first;
        for index in first..self.requests.len() {
            let mut request = self.requests[index];
            if request.request_id != 0 {
                let call = (request.request_id >> RECORD_BITS) ^ request.fingerprint;
                let earlier = *self.seen.entry(call).or_insert(kept);
                if earlier < kept {
                    let earlier = &self.requests[earlier];
                    if is_same_record(earlier, &request) {
                        self.duplicates.push(request.started_at);
                        continue;
                    }
                    let is_inside = request.started_at < earlier.ended_at && !request.traits.has(Traits::WHOLE_SECONDS);
                    request.traits.set(Traits::SECOND_HOP, is_inside);
                    if !is_inside {
                        self.seen.insert(call, kept);
                    }
                }
            }
            self.requests[kept] = request;
            kept += 1;
        }
        self.requests.truncate(kept);
        self.seen.clear();
        self.seen.shrink_to(4096);
    }
}

fn is_same_record(one: &Request, other: &Request) -> bool {
    Request { source: one.source, line: one.line, text: one.text, ..*other } == *one
}

/// A shard too large to arrange at once, with its pages sorted into slices of time.
pub struct Sliced(BTreeMap<Micros, Vec<Page>>);

impl Sliced {
    pub fn new(shards: &Shards, pages: Vec<Page>) -> io::Result<Self> {
        let mut slices = BTreeMap::<Micros, (Vec<Page>, Vec<u8>)>::new();
        let mut bytes = Vec::new();
        for page in pages {
            bytes.clear();
            shards.read(&page, &mut bytes)?;
            shards.release(page);
            for (core, bounds) in packing::records(&bytes) {
                let (sealed, open) = slices.entry(slice_of(core.started_at)).or_default();
                if open.len() + bounds.len() > PAGE_BYTES {
                    sealed.push(shards.seal(open)?);
                    open.reserve_exact(PAGE_BYTES);
                }
                open.extend_from_slice(&bytes[bounds]);
            }
        }
        let finish = |(start, (mut sealed, mut open)): (Micros, (Vec<Page>, Vec<u8>))| {
            sealed.push(shards.seal(&mut open)?);
            Ok((start, sealed))
        };
        slices.into_iter().map(finish).collect::<io::Result<_>>().map(Self)
    }

    /// Runs of slices, in order, each with about `bytes` of requests.
    pub fn runs(&self, bytes: usize) -> Vec<Range<Micros>> {
        let (mut runs, mut size) = (Vec::<Range<Micros>>::new(), 0);
        for (&start, pages) in &self.0 {
            let more: usize = pages.iter().map(Page::size).sum();
            match runs.last_mut() {
                Some(run) if size + more <= bytes => (run.end, size) = (start + SLICE, size + more),
                _ => {
                    runs.push(start..start + SLICE);
                    size = more;
                }
            }
        }
        runs
    }

    /// The pages of a run and of its context.
    pub fn pages(&self, run: &Range<Micros>) -> impl Iterator<Item = &Page> {
        self.0.range(slice_of(run.start - CONTEXT)..run.end + CONTEXT).flat_map(|(_, pages)| pages)
    }
}

/// The start of the slice that holds `time`.
pub fn slice_of(time: Micros) -> Micros {
    time - time.rem_euclid(SLICE)
}
