//! Splits a shard that is too large to arrange at once by time.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::BytesMut;

use crate::ingest::packing::{self, PAGE_BYTES};
use crate::ingest::shards::{Page, Shards};
use crate::link::{CONTEXT, SLICE};
use crate::request::Micros;

/// A shard's pages, by the start of their slice.
pub struct Sliced(BTreeMap<Micros, Vec<Page>>);

impl Sliced {
    pub fn new(shards: &Shards, pages: Vec<Page>) -> io::Result<Self> {
        let mut slices = BTreeMap::<Micros, (Vec<Page>, BytesMut)>::new();
        for page in pages {
            let bytes = shards.open(page)?;
            for (core, bounds) in packing::records(&bytes) {
                let (sealed, open) = slices.entry(slice_of(core.started_at())).or_default();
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
