//! The fields of a line that say who sent it. They are hashed on every line, and read only when the hash is new.

use xxhash_rust::xxh3::xxh3_64;

use super::field::Field;
use super::identity::{self, Identity};
use super::names::{ByHash, CallerRef};
use super::scan::bytes::{find, hash_of, mix};
use super::scan::values::Line;
use super::sink::Sink;
use super::{Options, redact};

const MAX_CACHED_AGENTS: usize = 50_000;
const SELDOM_LOGGED: u64 =
    Field::Secret.bit() | Field::ChosenSecret.bit() | Field::ChosenClient.bit() | Field::ForwardedFor.bit();

pub struct Sender<'a> {
    pub hash: u64,
    peer: &'a [u8],
    forwarded: &'a [u8],
    secret: &'a [u8],
    client_side: bool,
}

impl<'a> Sender<'a> {
    #[inline(always)]
    pub fn read(line: &Line<'a>, client_side: bool, options: &Options) -> Self {
        let (text, values) = (line.text, line.values);
        let mut peer = values.span(Field::Ip);
        // The port changes with every connection.
        if find(text, peer.start, peer.end, [b':']) < peer.end && !text[peer.clone()].contains(&b',') {
            peer.start += usize::from(text[peer.start] == b'[');
            peer.end = peer.start + identity::strip_port(line.get(Field::Ip)).len();
        }
        let mut hash = mix(hash_of::<2>(text, peer.clone()), hash_of::<4>(text, values.span(Field::UserAgent)));
        if values.present & (Field::Client.bit() | Field::Org.bit()) != 0 {
            let [client, org] = [values.span(Field::Client), values.span(Field::Org)];
            hash ^= mix(hash_of::<2>(text, client), hash_of::<2>(text, org)).rotate_left(23);
        }
        let mut sender = Self { hash, peer: &text[peer], forwarded: &[], secret: &[], client_side };
        if values.present & SELDOM_LOGGED != 0 || client_side {
            if !options.trusted_proxies.is_empty() || !values.has(Field::Ip) {
                sender.forwarded = line.get(Field::ForwardedFor);
            }
            let secret = line.value(Field::ChosenSecret).or(line.value(Field::Secret));
            sender.secret = secret.and_then(redact::credential).unwrap_or_default();
            let of = |field| xxh3_64(line.get(field));
            let own = if client_side { mix(of(Field::Service), of(Field::Deployment)) } else { 0 };
            sender.hash = [xxh3_64(sender.forwarded), xxh3_64(sender.secret), of(Field::ChosenClient), own]
                .into_iter()
                .fold(hash, mix);
        }
        sender
    }

    /// Takes a key from the query string, if the line has no other credential.
    #[inline(always)]
    pub fn fall_back_on(&mut self, api_key: Option<&'a [u8]>) {
        if let Some(key) = api_key.filter(|_| self.secret.is_empty()) {
            (self.secret, self.hash) = (key, mix(self.hash, xxh3_64(key)));
        }
    }
}

#[derive(Default)]
pub struct Senders {
    /// Redacted User-Agents, of which there are far fewer than callers.
    agents: ByHash<String>,
}

impl Senders {
    #[cold]
    pub fn add(&mut self, sender: &Sender<'_>, line: &Line<'_>, sink: &mut Sink<'_>) -> CallerRef {
        if let Some(known) = sink.shared_caller(sender.hash) {
            return known;
        }
        let [peer, forwarded] = [sender.peer, sender.forwarded].map(String::from_utf8_lossy);
        let ip = identity::address(&peer, &forwarded, &sink.collector.options.trusted_proxies);
        let key = (!sender.secret.is_empty()).then(|| redact::fingerprint(sender.secret));
        if self.agents.len() > MAX_CACHED_AGENTS {
            self.agents.clear();
        }
        let logged = line.str(Field::UserAgent).unwrap_or_default();
        let agent = self.agents.entry(xxh3_64(logged.as_bytes())).or_insert_with(|| identity::user_agent(logged));
        // A deployment is to telemetry what a User-Agent's version is to a gateway log.
        let [service, version] =
            [Field::Service, Field::Deployment].map(|field| line.str(field).filter(|_| sender.client_side));
        let deployed = version.map(|version| format!("{}/{version}", service.unwrap_or("client")));
        let identity = Identity {
            client_id: line
                .str(Field::ChosenClient)
                .or(line.str(Field::Client))
                .filter(|id| !id.is_empty())
                .or(service),
            key: key.as_deref(),
            ip: ip.as_deref(),
            org: line.str(Field::Org),
            user_agent: deployed.as_deref().or(Some(agent.as_str())),
        };
        sink.add_caller(sender.hash, &identity, sender.client_side)
    }
}
