//! Matches JSON paths and column names to fields, however they are spelled.

use std::collections::{BTreeMap, HashMap};

use super::binding::Binding;
use crate::model::field::Field;

/// Prefixes under which gateways log headers. Normalised, so `sent_http_` is `senthttp`.
const HEADER_PREFIXES: [&str; 5] = ["senthttp", "http", "downstream", "request", "upstreamhttp"];
/// A header of one of these names is not the request's own time, host or status.
const NEVER_FROM_HEADERS: [Field; 6] = [Field::Time, Field::Start, Field::End, Field::Date, Field::Host, Field::Status];

// Ranks come in bands, best first: the user's choice (0), the format's own names, the common names, and headers.
const OWN_RANK: u8 = 1;
const COMMON_RANK: u8 = 64;
const HEADER_RANK: u8 = 160;
/// Names further down a field's list than this share one rank.
const LAST_POSITION: u8 = 62;
/// What the upstream sent counts only where the log lacks what the client got.
const UPSTREAM_PENALTY: u8 = 32;
const _: () = assert!(OWN_RANK + LAST_POSITION < COMMON_RANK && COMMON_RANK + LAST_POSITION < HEADER_RANK);
const _: () = assert!(HEADER_RANK.checked_add(LAST_POSITION + UPSTREAM_PENALTY).is_some());

/// Each mark has a bit in a `u32`. Any further ones are ignored.
const MAX_MARKS: usize = u32::BITS as usize;

type BindingsByName = HashMap<String, Binding>;

#[derive(Clone, Debug, Default)]
pub struct Keys {
    own: BindingsByName,
    common: BindingsByName,
    marks: Vec<String>,
}

/// Drops what spellings of one name differ in: letter case, `-`, `_` and spaces.
pub fn normalise(name: &str) -> String {
    name.chars().filter(|character| !matches!(character, '-' | '_' | ' ')).flat_map(char::to_lowercase).collect()
}

fn ranked(keys: &BTreeMap<Field, Vec<String>>, first_rank: u8) -> BindingsByName {
    let mut names = BindingsByName::new();
    for (&field, paths) in keys {
        for (rank, path) in paths.iter().enumerate() {
            names
                .entry(normalise(path))
                .or_insert(Binding { field, rank: first_rank + rank.min(LAST_POSITION.into()) as u8 });
        }
    }
    names
}

impl Keys {
    pub fn new(own: &BTreeMap<Field, Vec<String>>, common: &BTreeMap<Field, Vec<String>>, marks: &[String]) -> Self {
        let marks = marks.iter().take(MAX_MARKS).map(|mark| normalise(mark)).collect();
        Self { own: ranked(own, OWN_RANK), common: ranked(common, COMMON_RANK), marks }
    }

    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.common.is_empty()
    }

    /// Makes `name` the best source of `field`.
    pub fn prefer(&mut self, name: &str, field: Field) {
        self.own.insert(normalise(name), Binding { field, rank: 0 });
        self.common.insert(normalise(name), Binding { field, rank: 0 });
    }

    /// A bit for each of the marks, all of which a record of this format shows.
    pub fn all_marks(&self) -> u32 {
        ((1u64 << self.marks.len()) - 1) as u32
    }

    /// The field that a path holds, and the marks that it shows.
    pub fn resolve(&self, segments: &[&str]) -> (Option<Binding>, u32) {
        // Elasticsearch wraps each search result's document.
        let segments = segments.strip_prefix(&["_source"]).unwrap_or(segments);
        let path = normalise(&segments.join("."));
        let is_under =
            |mark: &str| path.strip_prefix(mark).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let marks = self.marks.iter().enumerate().fold(0, |bits, (bit, mark)| bits | u32::from(is_under(mark)) << bit);
        let any_item: Vec<&str> =
            path.split('.').map(|part| if matches!(part, "0" | "1") { "*" } else { part }).collect();
        let any_item = any_item.join(".");
        let whole_array = path.strip_suffix(".0").unwrap_or(&path);
        let binding = [path.as_str(), &any_item, whole_array]
            .into_iter()
            .find_map(|name| self.own.get(name).or_else(|| self.common.get(name)).copied())
            .or_else(|| self.header(whole_array));
        (binding, marks)
    }

    /// The binding of a path that names a logged header, such as `request.headers.x` or `sent_http_x`.
    fn header(&self, path: &str) -> Option<Binding> {
        let under_headers =
            path.rsplit_once('.').filter(|(parent, _)| parent.ends_with("headers")).map(|(_, name)| name);
        let names =
            under_headers.into_iter().chain(HEADER_PREFIXES.iter().filter_map(|prefix| path.strip_prefix(prefix)));
        let binding = names.filter_map(|name| self.common.get(name)).next()?;
        let penalty = if path.starts_with("upstream") { UPSTREAM_PENALTY } else { 0 };
        let rank = if binding.rank == 0 { 0 } else { HEADER_RANK + (binding.rank - COMMON_RANK) + penalty };
        (!NEVER_FROM_HEADERS.contains(&binding.field)).then_some(Binding { field: binding.field, rank })
    }
}
