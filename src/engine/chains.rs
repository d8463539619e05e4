//! Runs the linker over one client, a slice at a time, and carries what is still open from each to the next.

use std::ops::Range;

use parking_lot::Mutex;

use super::arrange::slice_of;
use crate::ingest::names::ByHash;
use crate::link::{CONTEXT, Link, Linker, OpenChains, SLICE};
use crate::request::{MINUTE, Micros, Request};

/// A client's retries belong to one episode until they pause for this long.
const EPISODE_LULL: Micros = 10 * MINUTE;

/// A link, with the episode of its client that it falls in.
#[derive(Clone, Copy)]
pub struct Linked {
    pub link: Link,
    pub episode: Micros,
}

#[derive(Clone, Default)]
pub struct ClientState {
    open: OpenChains,
    episode: Micros,
    last_retry: Micros,
}

impl ClientState {
    /// Forgets what cannot matter from `now` on, and says whether anything is left.
    pub fn is_live_at(&mut self, now: Micros) -> bool {
        self.open.expire(now);
        !self.open.is_empty() || now - self.last_retry <= EPISODE_LULL
    }
}

/// Every client's state at the end of one run of slices, to begin the next with.
#[derive(Default)]
pub struct Carry(pub Mutex<ByHash<ClientState>>);

impl Clone for Carry {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }
}

#[derive(Default)]
pub struct Chains {
    linker: Linker,
    fresh: Vec<Link>,
    /// In order, with indexes into all the arranged requests.
    pub links: Vec<Linked>,
}

fn needs_linking(request: &Request) -> bool {
    request.outcome.draws_retries() || request.operation_id != 0 || request.stated_attempt > 1
}

impl Chains {
    /// Links `requests[client]` in the slices within `run`.
    pub fn link(&mut self, requests: &[Request], client: Range<usize>, run: &Range<Micros>, state: &mut ClientState) {
        let (offset, requests) = (client.start, &requests[client]);
        let advance = |from: usize, limit: Micros| {
            from + requests[from..].iter().take_while(|request| request.started_at < limit).count()
        };
        let (mut window, mut own, mut trouble) = (0..0, 0..advance(0, run.start), 0);
        while let Some(first) = requests.get(own.end).filter(|first| first.started_at < run.end) {
            let slice = slice_of(first.started_at);
            window.start = advance(window.start, slice - CONTEXT);
            own = own.end..advance(own.end, slice + SLICE);
            window.end = advance(own.end, slice + SLICE + CONTEXT);
            trouble = trouble.max(window.start);
            trouble += requests[trouble..].iter().take_while(|request| !needs_linking(request)).count();
            if !state.open.is_empty() {
                state.open.expire(slice);
            }
            if trouble >= window.end && state.open.is_empty() {
                continue;
            }
            self.fresh.clear();
            let in_window = own.start - window.start..own.end - window.start;
            self.linker.link(&requests[window.clone()], in_window, slice, &mut state.open, &mut self.fresh);
            for link in &self.fresh {
                let index = window.start + link.index as usize;
                if link.after.is_some_and(|after| after.confident) {
                    let now = requests[index].started_at;
                    if now - std::mem::replace(&mut state.last_retry, now) > EPISODE_LULL {
                        state.episode = now;
                    }
                }
                self.links
                    .push(Linked { link: Link { index: (offset + index) as u32, ..*link }, episode: state.episode });
            }
        }
    }
}
