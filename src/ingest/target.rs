//! What a line asked for: its method, host, path and query string, from whichever fields hold them.

use std::ops::Range;

use super::field::Field;
use super::scan::batch::{Lines, ROWS, Spans, pick};
use super::scan::bytes::{find, first_of};
use super::url;

/// What is not HTTP may be anything, a password included.
const LONGEST_METHOD: usize = 16;

pub struct Targets {
    pub methods: Spans,
    pub hosts: Spans,
    pub paths: Spans,
    pub queries: Spans,
    pub is_template: [bool; ROWS],
}

impl Targets {
    pub const EMPTY: Self = Self {
        methods: Spans::EMPTY,
        hosts: Spans::EMPTY,
        paths: Spans::EMPTY,
        queries: Spans::EMPTY,
        is_template: [false; ROWS],
    };

    #[inline(never)]
    pub fn read(&mut self, lines: Lines<'_>) {
        (self.methods, self.hosts) = (*lines.column(Field::Method), *lines.column(Field::Host));
        (self.paths, self.is_template) = (*lines.column(Field::Url), [false; ROWS]);
        let (text, requests) = (lines.text, lines.column(Field::Request));
        // nginx's `$uri` lacks the query string that its `$request` has.
        let unusual = match lines.may_have(Field::Request.bit()) {
            true => pick(lines.rows(), |row| !self.split_request(text, requests.get(row), row)),
            false => pick(lines.rows(), |row| !starts_as_path(text, self.paths.get(row))),
        };
        unusual.iter().for_each(|row| self.read_unusual(lines, row));
        for row in lines.rows() {
            let url = self.paths.get(row);
            let mark = find(text, url.start, url.end, [b'?', b'#']);
            self.paths.ends[row] = mark as u32;
            self.queries.set(row, (mark + 1).min(url.end)..url.end);
        }
        if lines.may_have(Field::Query.bit()) {
            for row in lines.rows() {
                if self.queries.starts[row] == self.paths.ends[row] {
                    self.queries.set(row, lines.column(Field::Query).get(row));
                }
            }
        }
    }

    /// Takes the method and URL from a request line, and says whether it is one whose URL is a path.
    #[inline(always)]
    fn split_request(&mut self, text: &[u8], whole: Range<usize>, row: usize) -> bool {
        let space = whole.start + first_of::<LONGEST_METHOD, 2>(text, whole.start as u32, [b' ', b'/']).0 as usize;
        self.methods.set(row, whole.start..space);
        self.paths.set(row, space + 1..find(text, space + 1, whole.end, [b' ']));
        space + 1 < whole.end && text.get(space..space + 2) == Some(b" /")
    }

    #[inline(never)]
    fn read_unusual(&mut self, lines: Lines<'_>, row: usize) {
        let (text, line) = (lines.text, lines.line(row));
        let (mut method, mut url) = (line.span(Field::Method), line.span(Field::Url));
        let is_template = url.is_empty() && !line.has(Field::Request) && line.has(Field::RouteTemplate);
        if url.is_empty() || line.has(Field::Request) {
            let whole = line.span(if is_template { Field::RouteTemplate } else { Field::Request });
            let is_path = starts_as_path(text, whole.clone());
            if self.split_request(text, whole.clone(), row) {
                (method, url) = (self.methods.get(row), self.paths.get(row));
            } else if !is_path && text[whole.clone()].contains(&b' ') {
                let (word, target) = (self.methods.get(row), self.paths.get(row));
                let is_http = text[word.end] == b' ' && is_other_target(&text[word.clone()], &text[target.clone()]);
                (method, url) = if is_http { (word, target) } else { (0..0, 0..0) };
            } else if url.is_empty() && (is_template || is_path) {
                url = whole;
            }
        }
        if let Some((host, path)) = url::split_absolute(&text[url.clone()]).filter(|_| text[url.start] != b'/') {
            if !line.has(Field::Host) {
                self.hosts.set(row, url.start + host..url.start + path);
            }
            url.start += path;
        }
        self.methods.set(row, method);
        self.paths.set(row, url);
        self.is_template[row] = is_template;
    }
}

#[inline(always)]
fn starts_as_path(text: &[u8], url: Range<usize>) -> bool {
    !url.is_empty() && text[url.start] == b'/'
}

/// Whether the second word of a request line is a URL, though not a path.
fn is_other_target(method: &[u8], target: &[u8]) -> bool {
    target == b"*" || method == b"CONNECT" || url::split_absolute(target).is_some()
}
