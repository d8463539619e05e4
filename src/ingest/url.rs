//! From a URL to the request's fingerprint and its route.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::scan::bytes::find;

pub const ID: &[u8] = b"{id}";

/// Splits `scheme://user@host/path` into the host and the position of the path.
pub fn split_absolute(url: &[u8]) -> Option<(&[u8], usize)> {
    let authority = memchr::memchr(b':', url).filter(|&colon| colon <= 5 && url[colon..].starts_with(b"://"))? + 3;
    let path = memchr::memchr2(b'/', b'?', &url[authority..]).map_or(url.len(), |length| authority + length);
    Some((url[authority..path].rsplit(|&byte| byte == b'@').next()?, path))
}

/// What a query string says about which request this is, and about who sent it.
#[derive(Default)]
pub struct Query<'a> {
    /// Hash of the parameters in any order, less those that change when a request is sent again.
    pub hash: u64,
    pub api_key: Option<&'a [u8]>,
}

impl<'a> Query<'a> {
    pub fn read(text: &'a [u8], span: std::ops::Range<usize>) -> Self {
        let (mut query, mut at) = (Self::default(), span.start);
        while at < span.end {
            let end = find(text, at, span.end, [b'&']);
            let equals = find(text, at, end, [b'=']);
            match &text[at..equals] {
                b"_"
                | b"_t"
                | b"_ts"
                | b"cb"
                | b"cachebust"
                | b"cachebuster"
                | b"cacheBuster"
                | b"nocache"
                | b"rand"
                | b"rnd"
                | b"nonce"
                | b"timestamp"
                | b"Timestamp"
                | b"sig"
                | b"signature"
                | b"Signature"
                | b"Expires"
                | b"oauth_nonce"
                | b"oauth_signature"
                | b"oauth_timestamp"
                | b"X-Amz-Date"
                | b"X-Amz-Signature"
                | b"X-Amz-Credential"
                | b"X-Amz-Security-Token"
                | b"X-Goog-Date"
                | b"X-Goog-Signature" => {}
                b"api_key" | b"apikey" | b"apiKey" | b"api-key" | b"subscription-key" => {
                    query.api_key = text.get(equals + 1..end).filter(|key| !key.is_empty());
                }
                _ => query.hash = query.hash.wrapping_add(xxh3_64(&text[at..end])),
            }
            at = end + 1;
        }
        query
    }
}

/// The same for two requests only if one could be a repeat of the other. Stored, so it must never change.
#[inline(always)]
pub fn fingerprint(method_and_host: u64, path: &[u8], query: u64) -> u64 {
    xxh3_64_with_seed(path, method_and_host) ^ query
}

/// Whether a path segment names one resource among many.
#[inline(always)]
fn is_id(length: usize, digits: usize) -> bool {
    digits > 0 && (digits == length || length >= 16 || (digits >= 3 && length >= 6))
}

/// Writes `path` with its ids folded: `/orders/17/items` becomes `/orders/{id}/items`.
#[inline]
pub fn fold_ids(path: &[u8], route: &mut Vec<u8>) {
    route.clear();
    let (mut kept_from, mut segment, mut digits) = (0, 0, 0);
    for at in 0..=path.len() {
        let byte = path.get(at).copied().unwrap_or(b'/');
        digits += usize::from(byte.is_ascii_digit());
        if byte == b'/' {
            if is_id(at - segment, digits) {
                route.extend_from_slice(&path[kept_from..segment]);
                route.extend_from_slice(ID);
                kept_from = at;
            }
            (segment, digits) = (at + 1, 0);
        }
    }
    route.extend_from_slice(&path[kept_from..]);
}

/// Whether `path` fits a user's route pattern, where `{name}` is one segment and a final `*` is the rest.
pub fn fits_route(pattern: &str, path: &[u8]) -> bool {
    let mut segments = path.split(|&byte| byte == b'/');
    for wanted in pattern.split('/') {
        match segments.next() {
            Some(_) if wanted == "*" => return true,
            Some(segment) if wanted.as_bytes() == segment || (wanted.starts_with('{') && !segment.is_empty()) => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_fold_and_versions_stay() {
        let mut route = Vec::new();
        fold_ids(b"/v2/users/17/oauth2/cus_83a11x/", &mut route);
        assert_eq!(route, b"/v2/users/{id}/oauth2/{id}/");
    }

    #[test]
    fn a_cache_buster_does_not_make_a_new_request() {
        let hash = |query: &str| Query::read(query.as_bytes(), 0..query.len()).hash;
        assert_eq!(hash("a=1&b=2&_=1700"), hash("b=2&a=1&_=1800"));
        assert_ne!(hash("a=1&b=2"), hash("a=2&b=1"));
    }
}
