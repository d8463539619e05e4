//! A sender's address and User-Agent, as logs write them.

use std::borrow::Cow;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::redact;

const MAX_AGENT_LENGTH: usize = 512;

pub fn user_agent(logged: &str) -> String {
    // CloudFront percent-encodes it.
    let decoded = if logged.contains(' ') {
        logged.into()
    } else {
        percent_encoding::percent_decode_str(logged).decode_utf8_lossy()
    };
    // It is masked before it is cut to length, since half of an address or a token would not be recognised.
    let mut agent = redact::text(&decoded[..decoded.floor_char_boundary(4 * MAX_AGENT_LENGTH)]);
    agent.truncate(agent.floor_char_boundary(MAX_AGENT_LENGTH));
    agent
}

/// Drops the port from `1.2.3.4:80` and `[::1]:80`. A bare IPv6 address keeps all its groups unless it has one too many.
#[inline]
pub fn strip_port(address: &[u8]) -> &[u8] {
    let Some(colon) = address.iter().rposition(|&byte| byte == b':') else { return address };
    let host = &address[..colon];
    let port = &address[colon + 1..];
    if let Some(bracketed) = address.strip_prefix(b"[") {
        return bracketed.split(|&byte| byte == b']').next().unwrap_or(address);
    }
    let is_port = !port.is_empty()
        && port.iter().all(u8::is_ascii_digit)
        && (port.len() == 5 || host.contains(&b'.') || !host.contains(&b':'));
    if is_port { host } else { address }
}

/// The client's address: the peer, or the last hop before the trusted proxies.
///
/// Where the gateway logged a forwarded list and no peer, the list's last entry stands in for the peer.
pub fn address<'a>(peer: &'a str, forwarded_for: &str, trusted: &[IpNet]) -> Option<Cow<'a, str>> {
    if forwarded_for.is_empty() && !peer.is_empty() && peer.bytes().all(|byte| matches!(byte, b'.' | b'0'..=b'9')) {
        return Some(peer.into());
    }
    let forwarded_for = forwarded_for.replace("\\x20", "").replace("%20", "");
    let hops =
        forwarded_for.split([',', '+']).chain(peer.split(',')).map(str::trim).filter(|hop| !matches!(*hop, "" | "-"));
    let mut client = None;
    for hop in hops.rev() {
        let hop = str::from_utf8(strip_port(hop.as_bytes())).unwrap_or(hop);
        let Ok(ip) = hop.parse::<IpAddr>().map(|ip| ip.to_canonical()) else {
            return client.or_else(|| Some(redact::name(hop).into_owned().into()));
        };
        client = Some(ip.to_string().into());
        if !trusted.iter().any(|network| network.contains(&ip)) {
            break;
        }
    }
    client
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forwarded_address_counts_only_through_trusted_proxies() {
        let trusted = ["10.0.0.0/8".parse().unwrap()];
        let client = |peer, forwarded| address(peer, forwarded, &trusted);
        assert_eq!(client("10.0.0.1:443", "192.0.2.66, 198.51.100.7, 10.0.0.9").unwrap(), "198.51.100.7");
        assert_eq!(client("203.0.113.5", "192.0.2.66").unwrap(), "203.0.113.5");
        assert_eq!(client("::ffff:203.0.113.5:51234", "").unwrap(), "203.0.113.5");
        assert_eq!(client("[2001:db8::1]:80", "").unwrap(), "2001:db8::1");
        assert_eq!(client("2001:db8::1", "").unwrap(), "2001:db8::1");
        assert_eq!(client("", "-"), None);
    }
}
