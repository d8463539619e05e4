//! A few clients' linked requests, made ready for counting.
//!
//! Every request is first counted as a first attempt that succeeded, which takes two sums and no branch. The few of
//! which that is wrong are its troubles, and each has the counts that put it right.

use std::ops::Range;

use super::counts::Trouble;
use crate::link::driver::{Linked, Row};
use crate::model::request::{Outcome, Request};
use crate::model::time::{Micros, SECOND};
use crate::table::interner::Names;

pub struct Piece<'a> {
    pub requests: &'a [Request],
    /// The second in which each request starts.
    pub seconds: &'a [u32],
    /// The sum of the durations before each request, and then of all.
    pub busy: &'a [Micros],
    /// Indexes into `requests`, in order, and the trouble of each.
    pub troubled: &'a [usize],
    pub troubles: &'a [Trouble],
}

#[derive(Default)]
pub struct Scratch {
    seconds: Vec<u32>,
    busy: Vec<Micros>,
    troubled: Vec<usize>,
    troubles: Vec<Trouble>,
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
        let first = rows.start;
        let requests = &requests[rows];
        self.seconds.resize(requests.len(), 0);
        self.busy.resize(requests.len() + 1, 0);
        // Every other trouble has a link.
        let is_odd = |request: &Request| (request.outcome == Outcome::OtherError) | (request.upstream_retries > 0);
        let mut total = 0;
        let mut has_odd = false;
        for ((request, second), busy) in requests.iter().zip(&mut self.seconds).zip(&mut self.busy[1..]) {
            total += request.ended_at - request.started_at;
            *second = (request.started_at.max(0) as u64 / SECOND as u64) as u32;
            *busy = total;
            has_odd |= is_odd(request);
        }
        self.troubled.clear();
        self.troubles.clear();
        let mut add = |index: usize, linked| {
            let request = &requests[index];
            self.troubled.push(index);
            self.troubles.push(Trouble::of(&Row { request, linked }, names.client_number(request.caller)));
        };
        if has_odd {
            let mut links = links.iter().peekable();
            for (index, request) in requests.iter().enumerate() {
                let linked = links.next_if(|linked| linked.link.index as usize == first + index);
                if linked.is_some() || is_odd(request) {
                    add(index, linked);
                }
            }
        } else {
            links.iter().for_each(|linked| add(linked.link.index as usize - first, Some(linked)));
        }
        Piece { requests, seconds: &self.seconds, busy: &self.busy, troubled: &self.troubled, troubles: &self.troubles }
    }
}
