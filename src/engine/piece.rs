//! A few clients' linked requests, made ready for counting.
//!
//! Every request is first counted as a first attempt that succeeded, which takes two sums and no branch. The few of
//! which that is wrong are its troubles, and each has the counts that put it right.

use std::ops::Range;

use super::chains::Linked;
use super::columns::Row;
use super::counts::Counts;
use crate::ingest::names::Names;
use crate::request::{Micros, Outcome, Request, SECOND};

pub struct Piece<'a> {
    pub requests: &'a [Request],
    /// The second in which each request starts.
    pub seconds: &'a [u32],
    /// The sum of the durations before each request, and then of all.
    pub busy: &'a [Micros],
    /// Indexes into `requests`, in order.
    pub troubles: &'a [(usize, Counts)],
}

#[derive(Default)]
pub struct Scratch {
    seconds: Vec<u32>,
    busy: Vec<Micros>,
    troubles: Vec<(usize, Counts)>,
}

impl Scratch {
    /// Takes `requests[rows]`, which must be whole clients, with their links.
    pub fn piece<'a>(
        &'a mut self,
        requests: &'a [Request],
        rows: Range<usize>,
        links: &[Linked],
        names: &Names,
    ) -> Piece<'a> {
        let (first, requests) = (rows.start, &requests[rows]);
        self.seconds.resize(requests.len(), 0);
        self.busy.resize(requests.len() + 1, 0);
        // Every other trouble has a link.
        let is_odd = |request: &Request| (request.outcome == Outcome::OtherError) | (request.upstream_retries > 0);
        let (mut total, mut has_odd) = (0, false);
        for ((request, second), busy) in requests.iter().zip(&mut self.seconds).zip(&mut self.busy[1..]) {
            total += request.ended_at - request.started_at;
            (*second, *busy) = ((request.started_at.max(0) as u64 / SECOND as u64) as u32, total);
            has_odd |= is_odd(request);
        }
        let trouble = |index: usize, linked| {
            let request = &requests[index];
            (index, Counts::beyond_plain(&Row { request, linked }, names.client_number(request.caller)))
        };
        self.troubles.clear();
        if has_odd {
            let mut links = links.iter().peekable();
            for (index, request) in requests.iter().enumerate() {
                let linked = links.next_if(|linked| linked.link.index as usize == first + index);
                if linked.is_some() || is_odd(request) {
                    self.troubles.push(trouble(index, linked));
                }
            }
        } else {
            self.troubles.extend(links.iter().map(|linked| trouble(linked.link.index as usize - first, Some(linked))));
        }
        Piece { requests, seconds: &self.seconds, busy: &self.busy, troubles: &self.troubles }
    }
}
