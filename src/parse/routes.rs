//! Gives each line of a batch its endpoint. Most paths are a known text, perhaps followed by a number.

use super::cache::Cache;
use super::decode::url;
use super::request_line::Targets;
use super::scan::batch::{Lines, ROWS, Spans, hash_column, pick};
use super::sink::{Origin, Sink};
use crate::input::bytes::{mix, trailing_digits, word_of};
use crate::model::tally::Skip;

/// What follows from a request's method, host and route.
#[derive(Clone, Copy, Default)]
pub struct Route {
    /// The hash that a fingerprint starts from.
    pub origin: u64,
    pub endpoint: u32,
    pub is_unsafe: bool,
}

pub struct Routes {
    pub of_row: [Route; ROWS],
    /// Each path less the number that it ends in, and a hash of that with the method and host.
    stems: Spans,
    keys: [u64; ROWS],
    known: Cache<Route>,
}

impl Default for Routes {
    fn default() -> Self {
        Self { of_row: [Route::default(); ROWS], stems: Spans::EMPTY, keys: [0; ROWS], known: Cache::default() }
    }
}

impl Routes {
    #[inline(never)]
    pub fn read(&mut self, lines: Lines<'_>, targets: &Targets, skips: &[Option<Skip>; ROWS], sink: &mut Sink<'_>) {
        self.make_keys(lines, targets);
        let displaced = pick(lines.rows(), |row| {
            let is_right;
            (self.of_row[row], is_right) = self.known.guess(self.keys[row]);
            !is_right
        });
        for row in displaced.iter().filter(|&row| skips[row].is_none()) {
            self.of_row[row] =
                self.known.get(self.keys[row]).unwrap_or_else(|| self.learn(lines.text, targets, row, sink));
        }
    }

    #[inline(never)]
    fn make_keys(&mut self, lines: Lines<'_>, targets: &Targets) {
        let text = lines.text;
        let paths = &targets.paths;
        self.stems.starts = paths.starts;
        for row in lines.rows() {
            let (digits, follows_slash) = trailing_digits(text, paths.ends[row], b'/');
            let is_number = follows_slash & ((digits as usize) < paths.length(row));
            self.stems.ends[row] = paths.ends[row] - digits * u32::from(is_number);
        }
        hash_column::<32>(lines, &self.stems, &mut self.keys);
        for row in lines.rows() {
            let method = word_of(text, targets.methods.starts[row], targets.methods.length(row));
            self.keys[row] = mix(self.keys[row] ^ u64::from(self.stems.ends[row] < paths.ends[row]), method);
        }
        if targets.hosts.starts[lines.rows()] != targets.hosts.ends[lines.rows()] {
            let mut hosts = [0; ROWS];
            hash_column::<32>(lines, &targets.hosts, &mut hosts);
            lines.rows().for_each(|row| self.keys[row] = mix(self.keys[row], hosts[row]));
        }
    }

    #[inline(never)]
    fn learn(&mut self, text: &[u8], targets: &Targets, row: usize, sink: &mut Sink<'_>) -> Route {
        let origin = Origin::new(&text[targets.methods.get(row)], &text[targets.hosts.get(row)]);
        let endpoint = sink.endpoint(origin, text, targets.paths.get(row));
        let route = Route { origin: origin.hash, endpoint, is_unsafe: origin.is_unsafe() };
        // A stem with an id in it would not come again, and a user's pattern may tell one number from another.
        let names_a_number = |pattern: &String| pattern.ends_with(|last: char| last.is_ascii_digit());
        if url::has_id(text, self.stems.get(row)) || sink.collector.options.routes.iter().any(names_a_number) {
            return route;
        }
        self.known.insert(self.keys[row], route)
    }
}
