//! The fields of a line that say who sent it. They are hashed on every line, and read only when the hash is new.

use std::borrow::Cow;
use std::ops::Range;

use enumset::enum_set;
use xxhash_rust::xxh3::xxh3_64;

use super::decode::address;
use super::options::Options;
use super::scan::batch::{Line, Lines, Picks, ROWS, Spans, hash_column, pick};
use super::sink::Sink;
use crate::input::bytes::{first_of, mix};
use crate::model::field::{Field, FieldSet};
use crate::model::identity::Identity;
use crate::model::tally::Skip;
use crate::redact;
use crate::table::caller_index::CallerRef;
use crate::table::interner::{ByHash, NewCaller};

const MAX_CACHED_AGENTS: usize = 50_000;
const SELDOM_LOGGED: FieldSet =
    enum_set!(Field::Secret | Field::ChosenSecret | Field::ChosenClient | Field::ForwardedFor);

pub struct Senders {
    hashes: [u64; ROWS],
    agent_hashes: [u64; ROWS],
    pub peers: Spans,
    /// Keys from the query strings of lines that have no other credential.
    query_keys: Spans,
    client_side: bool,
    /// Redacted User-Agents, of which there are far fewer than callers.
    agents: ByHash<String>,
}

impl Default for Senders {
    fn default() -> Self {
        Self {
            hashes: [0; ROWS],
            agent_hashes: [0; ROWS],
            peers: Spans::EMPTY,
            query_keys: Spans::EMPTY,
            client_side: false,
            agents: ByHash::default(),
        }
    }
}

fn credential<'a>(line: &Line<'a>) -> Option<&'a [u8]> {
    line.value(Field::ChosenSecret).or(line.value(Field::Secret)).and_then(redact::credential)
}

fn forwarded<'a>(line: &Line<'a>, options: &Options) -> &'a [u8] {
    if options.trusted_proxies.is_empty() && line.has(Field::Ip) { &[] } else { line.get(Field::ForwardedFor) }
}

impl Senders {
    #[inline(never)]
    pub fn read(&mut self, lines: Lines<'_>, client_side: bool, options: &Options) {
        self.query_keys = Spans::EMPTY;
        self.client_side = client_side;
        self.read_peers(lines);
        hash_column::<16>(lines, &self.peers, &mut self.hashes);
        hash_column::<32>(lines, lines.column(Field::UserAgent), &mut self.agent_hashes);
        lines.rows().for_each(|row| self.hashes[row] = mix(self.hashes[row], self.agent_hashes[row]));
        for field in [Field::Client, Field::Org].into_iter().filter(|&field| lines.may_have(field)) {
            let column = lines.column(field);
            let mut more = [0; ROWS];
            hash_column::<16>(lines, column, &mut more);
            for row in lines.rows().filter(|&row| column.length(row) > 0) {
                self.hashes[row] = mix(self.hashes[row], more[row] ^ FieldSet::only(field).as_repr());
            }
        }
        if lines.may_have_any(SELDOM_LOGGED) || client_side {
            for row in lines.rows().filter(|&row| client_side || lines.line(row).has_any(SELDOM_LOGGED)) {
                let line = lines.line(row);
                let of = |field| xxh3_64(line.get(field));
                let own = if client_side { mix(of(Field::Service), of(Field::Deployment)) } else { 0 };
                let secret = xxh3_64(credential(&line).unwrap_or_default());
                let parts = [xxh3_64(forwarded(&line, options)), secret, of(Field::ChosenClient), own];
                self.hashes[row] = parts.into_iter().fold(self.hashes[row], mix);
            }
        }
    }

    /// The port changes with every connection, and is left out.
    fn read_peers(&mut self, lines: Lines<'_>) {
        let text = lines.text;
        let peers = &mut self.peers;
        *peers = *lines.column(Field::Ip);
        let may_have_port = |row| (first_of::<16, 1>(text, peers.starts[row], [b':']).0 as usize) < peers.length(row);
        for row in pick(lines.rows(), may_have_port).iter() {
            let peer = &text[peers.get(row)];
            if !peer.contains(&b',') {
                let start = peers.starts[row] as usize + usize::from(peer[0] == b'[');
                peers.set(row, start..start + address::strip_port(peer).len());
            }
        }
    }

    /// Takes a key from the query string, if the line has no other credential.
    pub fn fall_back_on(&mut self, lines: Lines<'_>, row: usize, key: Range<usize>) {
        if credential(&lines.line(row)).is_none() {
            self.hashes[row] = mix(self.hashes[row], xxh3_64(&lines.text[key.clone()]));
            self.query_keys.set(row, key);
        }
    }

    /// Has the callers fetched from memory while other work goes on.
    pub fn expect(&self, lines: Lines<'_>, sink: &Sink<'_>) {
        lines.rows().for_each(|row| sink.callers.prefetch(self.hashes[row]));
    }

    #[inline(never)]
    pub fn find_callers(
        &mut self,
        lines: Lines<'_>,
        skips: &[Option<Skip>; ROWS],
        sink: &mut Sink<'_>,
        callers: &mut [CallerRef; ROWS],
    ) {
        let displaced = pick(lines.rows(), |row| {
            let is_right;
            (callers[row], is_right) = sink.callers.guess(self.hashes[row]);
            !is_right
        });
        let new = pick(displaced.iter(), |row| {
            sink.callers.get(self.hashes[row]).map(|caller| callers[row] = caller).is_none() && skips[row].is_none()
        });
        if !new.is_empty() {
            self.introduce(lines, &new, sink, callers);
        }
    }

    #[inline(never)]
    fn introduce(&mut self, lines: Lines<'_>, rows: &Picks, sink: &mut Sink<'_>, callers: &mut [CallerRef; ROWS]) {
        let options = sink.collector.options;
        if self.agents.len() > MAX_CACHED_AGENTS {
            self.agents.clear();
        }
        let derived: Vec<Derived<'_>> = rows.iter().map(|row| self.derive(lines, row, options)).collect();
        // All that can be is done before the other threads are made to wait.
        let mut new = Vec::with_capacity(derived.len());
        for (row, derived) in rows.iter().zip(&derived) {
            let identity = derived.identity(&self.agents[&self.agent_hashes[row]]);
            new.push(NewCaller::new(self.hashes[row], identity, options.client_key, self.client_side));
        }
        sink.with_names(|names| rows.iter().zip(&new).for_each(|(row, new)| callers[row] = names.caller(new)));
    }

    fn derive<'a>(&mut self, lines: Lines<'a>, row: usize, options: &Options) -> Derived<'a> {
        let line = lines.line(row);
        let redacted = || address::user_agent(line.str(Field::UserAgent).unwrap_or_default());
        self.agents.entry(self.agent_hashes[row]).or_insert_with(redacted);
        let [peer, forwarded] = [&lines.text[self.peers.get(row)], forwarded(&line, options)]
            .map(|text| str::from_utf8(text).unwrap_or("?"));
        let secret = credential(&line).unwrap_or(&lines.text[self.query_keys.get(row)]);
        let service = line.str(Field::Service).filter(|_| self.client_side).map(redact::name);
        let deployment = line.str(Field::Deployment).filter(|_| self.client_side).map(redact::deployment);
        // A deployment is to telemetry what a User-Agent's version is to a gateway log.
        let deployed = deployment.map(|version| format!("{}/{version}", service.as_deref().unwrap_or("client")));
        let client_id = line.str(Field::ChosenClient).or_else(|| line.str(Field::Client)).filter(|id| !id.is_empty());
        Derived {
            client_id: client_id.map(redact::name).or(service),
            org: line.str(Field::Org).map(redact::name),
            ip: address::address(peer, forwarded, &options.trusted_proxies),
            key: (!secret.is_empty()).then(|| redact::fingerprint(secret)),
            deployed,
        }
    }
}

/// The parts of an identity, with no credential left in them.
struct Derived<'a> {
    client_id: Option<Cow<'a, str>>,
    org: Option<Cow<'a, str>>,
    ip: Option<Cow<'a, str>>,
    key: Option<String>,
    deployed: Option<String>,
}

impl Derived<'_> {
    fn identity<'a>(&'a self, agent: &'a str) -> Identity<'a> {
        Identity {
            client_id: self.client_id.as_deref(),
            key: self.key.as_deref(),
            ip: self.ip.as_deref(),
            org: self.org.as_deref(),
            user_agent: self.deployed.as_deref().or(Some(agent)),
        }
    }
}
