//! Strings that repeat from line to line, stored once and known by number.

use std::hash::{BuildHasherDefault, Hasher};

use arrow::array::{ArrayBuilder, StringViewArray, StringViewBuilder};
use xxhash_rust::xxh3::xxh3_64;

use super::identity::{ANONYMOUS, ClientKey, Identity};
use super::shards::shard_of;
use crate::request::Traits;

/// Past this many, further routes share one name, so that URLs which do not fold cannot fill memory.
const MAX_ENDPOINTS: usize = 100_000;
const OTHER: &str = "(other)";

/// An index into [`Names::strings`]; 0 is null.
pub type Name = u32;

/// A map whose keys are hashes already.
pub type ByHash<V> = hashbrown::HashMap<u64, V, BuildHasherDefault<Unhashed>>;

#[derive(Default)]
pub struct Unhashed(u64);

impl Hasher for Unhashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64(bytes);
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }
}

/// One combination of client, address, org and User-Agent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    pub client: Name,
    pub client_id: Name,
    pub key: Name,
    pub ip: Name,
    pub org: Name,
    pub user_agent: Name,
}

/// What is needed to file a request under its caller.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallerRef {
    pub index: u32,
    pub traits: Traits,
    pub shard: u8,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Endpoint {
    pub method: Name,
    pub host: Name,
    pub route: Name,
}

#[derive(Debug)]
pub struct Names {
    pub strings: StringViewArray,
    pub callers: Vec<Caller>,
    /// For each caller, its client's number within its shard. A client's own telemetry counts as another client.
    pub slots: Vec<u32>,
    pub endpoints: Vec<Endpoint>,
    pub error_codes: Vec<Name>,
    pub sources: Vec<Name>,
}

impl Names {
    pub fn get(&self, name: Name) -> &str {
        self.strings.value(name as usize)
    }
}

pub struct NamesBuilder {
    strings: StringViewBuilder,
    string_index: ByHash<Name>,
    callers: Vec<Caller>,
    caller_index: ByHash<CallerRef>,
    slots: Vec<u32>,
    /// By a client's name, its slot for the gateway's side and for its own, each plus one.
    client_slots: Vec<[u32; 2]>,
    clients_in_shard: [u32; 256],
    endpoints: Vec<Endpoint>,
    endpoint_index: hashbrown::HashMap<[Name; 3], u32>,
    error_codes: Vec<Name>,
    sources: Vec<Name>,
}

impl Default for NamesBuilder {
    fn default() -> Self {
        let mut strings = StringViewBuilder::new();
        strings.append_null();
        Self {
            strings,
            string_index: ByHash::default(),
            callers: Vec::new(),
            caller_index: ByHash::default(),
            slots: Vec::new(),
            client_slots: Vec::new(),
            clients_in_shard: [0; 256],
            endpoints: Vec::new(),
            endpoint_index: hashbrown::HashMap::new(),
            error_codes: vec![0],
            sources: Vec::new(),
        }
    }
}

impl NamesBuilder {
    fn name(&mut self, text: Option<&str>) -> Name {
        let Some(text) = text.filter(|text| !text.is_empty()) else { return 0 };
        *self.string_index.entry(xxh3_64(text.as_bytes())).or_insert_with(|| {
            self.strings.append_value(text);
            self.strings.len() as Name - 1
        })
    }

    pub fn known_caller(&self, hash: u64) -> Option<CallerRef> {
        self.caller_index.get(&hash).copied()
    }

    /// `hash` must differ whenever `identity` or `client_side` does.
    pub fn add_caller(&mut self, hash: u64, identity: &Identity<'_>, key: ClientKey, client_side: bool) -> CallerRef {
        if let Some(known) = self.known_caller(hash) {
            return known;
        }
        let (client_name, by_address) = identity.client(key);
        let client = self.name(Some(client_name));
        let [client_id, key, ip, org, user_agent] =
            [identity.client_id, identity.key, identity.ip, identity.org, identity.user_agent]
                .map(|text| if text == Some(client_name) { client } else { self.name(text) });
        let shard = shard_of(client_name);
        self.client_slots.resize(self.strings.len(), [0; 2]);
        let slot = &mut self.client_slots[client as usize][usize::from(client_side)];
        if *slot == 0 {
            self.clients_in_shard[usize::from(shard)] += 1;
            *slot = self.clients_in_shard[usize::from(shard)];
        }
        let mut traits = Traits::default();
        traits.set(Traits::BY_ADDRESS, by_address);
        traits.set(Traits::ANONYMOUS, client_name == ANONYMOUS);
        traits.set(Traits::CLIENT_SIDE, client_side);
        let caller = CallerRef { index: self.callers.len() as u32, traits, shard };
        self.slots.push(*slot - 1);
        self.callers.push(Caller { client, client_id, key, ip, org, user_agent });
        self.caller_index.insert(hash, caller);
        caller
    }

    pub fn endpoint(&mut self, method: &str, host: &str, route: &str) -> u32 {
        let is_full = self.endpoints.len() >= MAX_ENDPOINTS;
        let known = |text: &str| {
            if text.is_empty() { Some(0) } else { self.string_index.get(&xxh3_64(text.as_bytes())).copied() }
        };
        let mut parts = [method, host, route];
        if is_full {
            let found = known(method).zip(known(host)).zip(known(route));
            if let Some(&index) =
                found.and_then(|((method, host), route)| self.endpoint_index.get(&[method, host, route]))
            {
                return index;
            }
            parts = [OTHER, if known(host).is_some() { host } else { OTHER }, OTHER];
        }
        let [method, host, route] = parts.map(|text| self.name(Some(text)));
        *self.endpoint_index.entry([method, host, route]).or_insert_with(|| {
            self.endpoints.push(Endpoint { method, host, route });
            self.endpoints.len() as u32 - 1
        })
    }

    pub fn error_code(&mut self, code: &str) -> u16 {
        const MAX_ERROR_CODES: usize = 4096;
        let name = self.name(Some(if self.error_codes.len() < MAX_ERROR_CODES { code } else { OTHER }));
        let index = self.error_codes.iter().position(|&known| known == name).unwrap_or_else(|| {
            self.error_codes.push(name);
            self.error_codes.len() - 1
        });
        index as u16
    }

    pub fn source(&mut self, source: &str) -> u32 {
        let name = self.name(Some(source));
        self.sources.push(name);
        self.sources.len() as u32 - 1
    }

    pub fn finish(mut self) -> Names {
        let Self { callers, slots, endpoints, error_codes, sources, .. } = self;
        Names { strings: self.strings.finish(), callers, slots, endpoints, error_codes, sources }
    }
}
