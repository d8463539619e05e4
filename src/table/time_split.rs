//! Splits a shard that is too large to sort at once by time.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::BytesMut;

use super::packing;
use super::packing::PAGE_BYTES;
use super::shards::{Page, Shards};
use crate::model::time::{CONTEXT, Micros, SLICE, slice_of};

/// A shard's pages, each with the span of its starts, by the slice in which that begins. None spans more than a slice's length.
pub struct Sliced(BTreeMap<Micros, Vec<(Range<Micros>, Page)>>);

fn span_of(bytes: &[u8]) -> Range<Micros> {
    let starts = packing::records(bytes).map(|(core, _)| core.started_at());
    let (first, last) = starts.fold((Micros::MAX, Micros::MIN), |(first, last), at| (first.min(at), last.max(at)));
    first..last + 1
}

impl Sliced {
    pub fn new(shards: &Shards, pages: Vec<Page>) -> io::Result<Self> {
        let mut sliced = Self(BTreeMap::new());
        let mut open = BTreeMap::<Micros, BytesMut>::new();
        for page in pages {
            let span = match &page {
                Page::Resident(bytes) => span_of(bytes),
                spilled => span_of(&shards.copy(spilled)?),
            };
            // In a log that is in order, a busy shard's pages are short in time already.
            if span.end - span.start <= SLICE {
                sliced.add(span, page);
                continue;
            }
            let bytes = shards.open(page)?;
            for (core, bounds) in packing::records(&bytes) {
                let open = open.entry(slice_of(core.started_at())).or_default();
                if !open.is_empty() && open.len() + bounds.len() > PAGE_BYTES {
                    sliced.add(span_of(open), shards.seal(open)?);
                    open.reserve(PAGE_BYTES);
                }
                open.extend_from_slice(&bytes[bounds]);
            }
        }
        for open in open.values_mut() {
            sliced.add(span_of(open), shards.seal(open)?);
        }
        Ok(sliced)
    }

    fn add(&mut self, span: Range<Micros>, page: Page) {
        self.0.entry(slice_of(span.end - 1)).or_default();
        self.0.entry(slice_of(span.start)).or_default().push((span, page));
    }

    /// Runs of slices, in order, each with about `bytes` of requests.
    pub fn runs(&self, bytes: usize) -> Vec<Range<Micros>> {
        let mut runs = Vec::<Range<Micros>>::new();
        let mut size = 0;
        for (&start, pages) in &self.0 {
            let more: usize = pages.iter().map(|(_, page)| page.size()).sum();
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
        let seen = run.start - CONTEXT..run.end + CONTEXT;
        let near = self.0.range(slice_of(seen.start) - SLICE..seen.end).flat_map(|(_, pages)| pages);
        near.filter(move |(span, _)| span.start < seen.end && span.end > seen.start).map(|(_, page)| page)
    }
}
