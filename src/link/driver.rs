//! Runs the linker over one client, a slice at a time, and carries what is still open from each to the next.

use std::ops::Range;

use super::{After, Link, Linker, OpenChains, Window, find_notable, tuning};
use crate::model::request::Request;
use crate::model::time::{CONTEXT, Micros, SLICE, slice_of};

/// A link, with the episode of its client that it falls in.
#[derive(Clone, Copy)]
pub struct Linked {
    pub link: Link,
    pub episode: Micros,
}

/// A request, with its link if it has one.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub request: &'a Request,
    pub linked: Option<&'a Linked>,
}

impl Row<'_> {
    pub fn after(&self) -> Option<&After> {
        self.linked?.link.after.as_ref()
    }

    pub fn attempt(&self) -> u32 {
        self.linked.map_or(1, |linked| linked.link.attempt)
    }
}

#[derive(Clone, Default)]
pub struct ClientState {
    pub(super) open: OpenChains,
    episode: Micros,
    last_retry: Micros,
}

impl ClientState {
    /// Forgets what cannot matter from `now` on, and says whether anything is left.
    pub fn is_live_at(&mut self, now: Micros) -> bool {
        self.open.expire(now);
        !self.open.is_empty() || now - self.last_retry <= tuning::EPISODE_TIMEOUT
    }
}

#[derive(Default)]
pub struct Driver {
    linker: Linker,
    /// The arranged requests that call for linking, and the first of them that is still to come.
    notable: Vec<u32>,
    next_notable: usize,
    /// In order, with indexes into all the arranged requests.
    pub links: Vec<Linked>,
}

impl Driver {
    /// Starts on some arranged requests, whose clients must then be linked in order.
    pub fn begin(&mut self, requests: &[Request]) {
        self.links.clear();
        self.next_notable = 0;
        find_notable(requests, &mut self.notable);
    }

    /// Links `requests[client]` in the slices within `run`.
    #[inline(never)]
    pub fn link(&mut self, requests: &[Request], client: Range<usize>, run: &Range<Micros>, state: &mut ClientState) {
        let notable = &self.notable[self.next_notable..];
        let mut notable = &notable[..notable.iter().take_while(|&&row| (row as usize) < client.end).count()];
        self.next_notable += notable.len();
        let requests = &requests[..client.end];
        let reach = |from: usize, limit: Micros| from + requests[from..].partition_point(|it| it.started_at < limit);
        let mut seen_from = client.start;
        let mut earliest = run.start;
        loop {
            // With no chain open, nothing happens before the first slice that can see a notable request.
            if state.open.is_empty() {
                let is_past = |&&row: &&u32| requests[row as usize].started_at < earliest - CONTEXT;
                notable = &notable[notable.iter().take_while(is_past).count()..];
                let Some(&next) = notable.first() else { return };
                earliest = earliest.max(slice_of(requests[next as usize].started_at - CONTEXT));
            }
            let start = reach(seen_from, earliest);
            let Some(first) = requests.get(start).filter(|first| first.started_at < run.end) else { return };
            let slice = slice_of(first.started_at);
            earliest = slice + SLICE;
            seen_from += requests[seen_from..start].partition_point(|it| it.started_at < slice - CONTEXT);
            let end = reach(start, earliest);
            let seen_to = reach(start, earliest + CONTEXT);
            notable = &notable[notable.iter().take_while(|&&row| (row as usize) < seen_from).count()..];
            let seen = &notable[..notable.partition_point(|&row| (row as usize) < seen_to)];
            state.open.expire(slice);
            if seen.is_empty() && state.open.is_empty() {
                continue;
            }
            let window = Window { requests, seen: seen_from..seen_to, own: start..end, notable: seen };
            let ClientState { open, episode, last_retry } = state;
            self.linker.link(&window, slice, open, |link| {
                if link.after.is_some_and(|after| after.confident) {
                    let now = requests[link.index as usize].started_at;
                    if now - std::mem::replace(last_retry, now) > tuning::EPISODE_TIMEOUT {
                        *episode = now;
                    }
                }
                self.links.push(Linked { link, episode: *episode });
            });
        }
    }
}
