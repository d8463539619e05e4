//! Puts a shard's requests in the order that the linker needs: by client, then by time.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;

use bytes::BytesMut;

use crate::ingest::cache::prefetch;
use crate::ingest::names::{ByHash, Names};
use crate::ingest::packing;
use crate::ingest::shards::{PAGE_BYTES, Page, Shards};
use crate::link::{CONTEXT, SLICE};
use crate::request::{Micros, RECORD_BITS, Request, Traits};

const FETCHED_AHEAD: usize = 12;

/// Some shards' requests, which are unpacked in order a few clients at a time, so that the work stays in the processor's cache.
#[derive(Default)]
pub struct Arranged {
    /// The packed form, which still holds each request's own strings.
    pub bytes: Vec<u8>,
    /// The current piece, and each of its clients' requests in it.
    pub requests: Vec<Request>,
    pub clients: Vec<Range<usize>>,
    /// The starts of the piece's records that were delivered twice, and dropped.
    pub duplicates: Vec<Micros>,
    /// The piece's requests that match the one before them to the millisecond.
    pub twins: u64,
    /// A start time and a position in `bytes` for each request, and the keys of each client that is still to come.
    keys: Vec<u64>,
    waiting: VecDeque<Range<usize>>,
    entries: Vec<Entry>,
    ends: Vec<u32>,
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
        self.keys.clear();
        self.waiting.clear();
    }

    /// Arranges those requests in `bytes[from..]`, all of one shard, that start within `span`.
    pub fn add(&mut self, from: usize, span: &Range<Micros>, names: &Names) -> io::Result<()> {
        if u32::try_from(self.bytes.len()).is_err() {
            return Err(io::Error::other(
                "one client sent over 4 GiB of requests in five minutes; choose a finer --client-key",
            ));
        }
        let mut start = self.keys.len();
        self.group_keys(from, span, names);
        let clients = self.ends.iter().map(|&end| std::mem::replace(&mut start, end as usize)..end as usize);
        self.waiting.extend(clients.filter(|keys| !keys.is_empty()));
        Ok(())
    }

    /// Unpacks whole clients until there are `fewest` requests. Says whether there were any left.
    pub fn next_piece(&mut self, fewest: usize) -> bool {
        self.requests.clear();
        self.clients.clear();
        self.duplicates.clear();
        self.twins = 0;
        while self.requests.len() < fewest
            && let Some(keys) = self.waiting.pop_front()
        {
            self.unpack_client(keys);
        }
        !self.clients.is_empty()
    }

    fn unpack_client(&mut self, keys: Range<usize>) {
        let (keys, first) = (&mut self.keys[keys], self.requests.len());
        keys.sort_unstable();
        // A client's records lie all over the shard.
        let fetch = |key: &u64| prefetch(&self.bytes, *key as u32 as usize);
        keys.iter().take(FETCHED_AHEAD).for_each(fetch);
        self.requests.extend(keys.iter().enumerate().map(|(index, &key)| {
            keys.get(index + FETCHED_AHEAD).into_iter().for_each(fetch);
            packing::unpack(&self.bytes, key as u32 as usize)
        }));
        let has_ids = self.requests[first..].iter().any(|request| request.request_id != 0);
        // A key holds only part of the start time, so requests whose keys tie are ordered in full.
        let mut at = first;
        for tied in keys.chunk_by(|one, other| one >> 32 == other >> 32) {
            if let tied @ [_, _, ..] = &mut self.requests[at..at + tied.len()] {
                tied.sort_unstable_by_key(|request| {
                    (request.started_at, request.ended_at, request.source, request.line)
                });
                if !tied[0].traits.has(Traits::WHOLE_SECONDS) && !has_ids {
                    self.twins += tied.windows(2).filter(|pair| is_same_record(&pair[0], &pair[1])).count() as u64;
                }
            }
            at += tied.len();
        }
        if has_ids {
            self.settle_repeated_ids(first);
        }
        self.clients.push(first..self.requests.len());
    }

    /// Adds a key for each request, grouped by client as `ends` says.
    fn group_keys(&mut self, from: usize, span: &Range<Micros>, names: &Names) {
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
        let mut total = self.keys.len() as u32;
        for end in &mut self.ends {
            total += std::mem::replace(end, total);
        }
        let shift = 32u32.saturating_sub(latest.saturating_sub(earliest).max(0).leading_zeros());
        self.keys.resize(total as usize, 0);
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
        let mut slices = BTreeMap::<Micros, (Vec<Page>, BytesMut)>::new();
        let mut bytes = Vec::new();
        for page in pages {
            bytes.clear();
            shards.read(&page, &mut bytes)?;
            shards.release(page);
            for (core, bounds) in packing::records(&bytes) {
                let (sealed, open) = slices.entry(slice_of(core.started_at)).or_default();
                if open.len() + bounds.len() > PAGE_BYTES {
                    sealed.push(shards.seal(open)?);
                    open.reserve(PAGE_BYTES);
                }
                open.extend_from_slice(&bytes[bounds]);
            }
        }
        let finish = |(start, (mut sealed, mut open)): (Micros, (Vec<Page>, BytesMut))| {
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
