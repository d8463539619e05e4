//! Runs the linker over one client, a slice at a time, and carries what is still open from each to the next.

use std::ops::Range;

use parking_lot::Mutex;

use super::sliced::slice_of;
use crate::ingest::names::{ByHash, Names};
use crate::link::{CONTEXT, Link, Linker, OpenChains, SLICE, Window, find_notable};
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
pub struct Carry(Mutex<Carried>);

#[derive(Clone, Default)]
struct Carried {
    states: ByHash<ClientState>,
    /// What the numbers of endpoints and sources in `states` stand for. Each reading of a log numbers them anew.
    endpoint_keys: Vec<u64>,
    source_keys: Vec<u64>,
}

impl Clone for Carry {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }
}

/// Turns the numbers of one reading into those of another.
struct Renumbering<'a> {
    old_keys: &'a [u64],
    new_keys: Vec<u64>,
    numbers: ByHash<u32>,
}

impl<'a> Renumbering<'a> {
    fn new(old_keys: &'a [u64], new_keys: Vec<u64>) -> Self {
        Self { old_keys, numbers: new_keys.iter().copied().zip(0..).collect(), new_keys }
    }

    /// What the new reading lacks gets a number past all of its own.
    fn translate(&mut self, old: u32) -> u32 {
        let key = self.old_keys[old as usize];
        *self.numbers.entry(key).or_insert_with(|| {
            self.new_keys.push(key);
            self.new_keys.len() as u32 - 1
        })
    }
}

impl Carry {
    /// Must come before the requests that `names` belongs to are linked.
    pub fn renumber(&self, names: &Names) {
        let carried = &mut *self.0.lock();
        let mut endpoints = Renumbering::new(&carried.endpoint_keys, names.endpoint_keys());
        let mut sources = Renumbering::new(&carried.source_keys, names.source_keys());
        for state in carried.states.values_mut() {
            state.open.renumber(|endpoint| endpoints.translate(endpoint), |source| sources.translate(source));
        }
        carried.endpoint_keys = endpoints.new_keys;
        carried.source_keys = sources.new_keys;
    }

    pub fn take(&self, client: u64) -> ClientState {
        self.0.lock().states.remove(&client).unwrap_or_default()
    }

    pub fn put(&self, client: u64, state: ClientState) {
        self.0.lock().states.insert(client, state);
    }

    /// Forgets the clients that have not come back, which would otherwise be carried for ever.
    pub fn expire(&self, now: Micros) {
        self.0.lock().states.retain(|_, state| state.is_live_at(now));
    }
}

#[derive(Default)]
pub struct Chains {
    linker: Linker,
    /// The arranged requests that call for linking, and the first of them that is still to come.
    notable: Vec<u32>,
    next_notable: usize,
    /// In order, with indexes into all the arranged requests.
    pub links: Vec<Linked>,
}

impl Chains {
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
        let (mut seen_from, mut earliest) = (client.start, run.start);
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
            let (end, seen_to) = (reach(start, earliest), reach(start, earliest + CONTEXT));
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
                    if now - std::mem::replace(last_retry, now) > EPISODE_LULL {
                        *episode = now;
                    }
                }
                self.links.push(Linked { link, episode: *episode });
            });
        }
    }
}
