//! Keeps credentials and personal data out of everything that is stored or shown.

mod masking;
mod personal;
pub mod preview;
mod tokens;

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

pub use masking::MASK;
use masking::{regex, until_stable};
pub use tokens::is_secret_name;
use tokens::{is_credential, is_declared_credential, is_token};

pub const FINGERPRINT_PREFIX: &str = "key-";

/// The credential in a header or field, less its scheme and anything that changes with each request.
/// `None` when the gateway has masked it already.
pub fn credential(value: &[u8]) -> Option<&[u8]> {
    let value = value.trim_ascii();
    let token = match memchr::memchr(b' ', value) {
        Some(space) if value[..space].iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-') => {
            value[space..].trim_ascii()
        }
        _ => value,
    };
    let signed_key = token.strip_prefix(b"Credential=").and_then(|rest| rest.split(|&byte| byte == b'/').next());
    let bare = token.trim_ascii_start().iter().filter(|byte| byte.is_ascii_alphanumeric());
    let is_masked = [&b""[..], b"redacted", b"filtered", b"masked", b"hidden", b"null", b"undefined", b"bearer"]
        .iter()
        .any(|word| bare.clone().map(u8::to_ascii_lowercase).eq(word.iter().copied()));
    (!is_masked).then(|| signed_key.unwrap_or(token))
}

/// Names a credential without revealing it, in the same way on every machine.
pub fn fingerprint(credential: &[u8]) -> String {
    let hash = blake3::Hash::from(blake3::derive_key("retryscope key fingerprint 1", credential));
    format!("{FINGERPRINT_PREFIX}{}", &hash.to_hex()[..12])
}

/// The name of a client, a service or an org: as logged, or its fingerprint if it looks like a credential.
pub fn name(value: &str) -> Cow<'_, str> {
    if is_credential(value) { fingerprinted(value) } else { Cow::Borrowed(value) }
}

/// Like [`name`], but a Git commit stays, since many deployments are known by nothing else.
pub fn deployment(value: &str) -> Cow<'_, str> {
    let is_commit = value.len() == 40 && value.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_commit { Cow::Borrowed(value) } else { name(value) }
}

/// A trace id is random by design, so only other signs can show that a caller sent something else in its place.
pub fn trace_id(value: &str) -> Cow<'_, str> {
    if value.len() >= 32 && value.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
        return Cow::Borrowed(value);
    }
    let is_personal = value.contains(['@', '%']) && personal::mask(value) != value;
    if is_personal || is_declared_credential(value) { fingerprinted(value) } else { Cow::Borrowed(value) }
}

/// The name that `retryscope fingerprint` prints for the value. One that the gateway has masked stays as it is.
fn fingerprinted(value: &str) -> Cow<'_, str> {
    credential(value.as_bytes()).map_or(Cow::Borrowed(value), |key| Cow::Owned(fingerprint(key)))
}

/// A host with no user or password before it. It must be given as logged, since a token is known partly by its case.
pub fn host(host: &str) -> &str {
    let host = host.rsplit_once('@').map_or(host, |(_, host)| host);
    if is_credential(host) { MASK } else { host }
}

/// Whether text is like `user:password@host`.
fn has_password(text: &str) -> bool {
    text.split_once('@').is_some_and(|(user, _)| user.contains(':'))
}

/// A path with its tokens, e-mail addresses and card numbers masked.
pub fn path(path: &str) -> Cow<'_, str> {
    // Most paths have no long segment and no odd character, and one pass without a branch shows it.
    let (_, is_suspect) = path.bytes().fold((0_usize, false), |(length, is_suspect), byte| {
        let length = (length + 1) * usize::from(byte != b'/');
        (length, is_suspect | (length >= 12) | (byte == b';') | (byte == b'=') | (byte == b'@') | (byte == b'%'))
    });
    if !is_suspect {
        return Cow::Borrowed(path);
    }
    until_stable(path, |path| {
        let masked = mask_segments(path);
        match personal::mask(&masked) {
            Cow::Owned(masked) => masked.into(),
            Cow::Borrowed(_) => masked.into(),
        }
    })
}

fn mask_segments(path: &str) -> String {
    const HOLDS_A_SECRET: [&str; 14] = [
        "token",
        "tokens",
        "key",
        "apikey",
        "api_key",
        "api-key",
        "secret",
        "password",
        "reset",
        "reset-password",
        "verify",
        "invite",
        "session",
        "webhook",
    ];
    let mut masked = String::with_capacity(path.len());
    let mut previous = "";
    for segment in path.split('/') {
        // Matrix parameters carry session ids, and an encoded `?` carries a query string.
        let value = [";", "=", "%3F", "%3f"].iter().filter_map(|mark| Some(segment.find(mark)? + mark.len())).min();
        let name = &segment[..value.unwrap_or(segment.len())];
        let is_announced = name.len() >= 12 && HOLDS_A_SECRET.iter().any(|word| previous.eq_ignore_ascii_case(word));
        let is_secret = is_token(name) || (is_announced && !name.starts_with('{')) || has_password(segment);
        masked.push_str(if is_secret { MASK } else { name });
        if value.is_some() && !is_secret {
            masked.push_str(MASK);
        }
        masked.push('/');
        // A query string's values may hold slashes.
        if segment.contains("%3F") || segment.contains("%3f") || (segment.contains('&') && segment.contains('=')) {
            break;
        }
        previous = segment;
    }
    masked.pop();
    masked
}

/// Free text, such as a User-Agent, with its tokens, `name=value` values, e-mail addresses and card numbers masked.
pub fn text(text: &str) -> String {
    until_stable(text, |text| mask_text(text).into()).into_owned()
}

fn mask_text(text: &str) -> String {
    static USER: LazyLock<Regex> = LazyLock::new(|| regex("://[!#-.0-~]*@"));
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?i-u)(=|\b(?:bearer|basic|token) +|(?:token|secret|password|api[-_]?key): *)[!#-%'*-+\--:<-~]+")
    });
    // The order matters: `password@host` looks like an address, and a named value would end inside a spaced card number.
    let text = USER.replace_all(text, |_: &Captures<'_>| format!("://{MASK}@"));
    let text = personal::mask(&text);
    let text = NAMED.replace_all(&text, |named: &Captures<'_>| format!("{}{MASK}", &named[1]));
    let is_edge = |character: char| !(character.is_ascii_alphanumeric() || matches!(character, '-' | '_' | '.' | ':'));
    let pieces = text.split_inclusive(is_edge).map(|piece| piece.split_at(piece.trim_end_matches(is_edge).len()));
    pieces.flat_map(|(word, edge)| [if is_token(word) { MASK } else { word }, edge]).collect()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_key_has_one_fingerprint_however_it_is_sent() {
        assert_eq!(credential(b"Bearer abc123"), Some(&b"abc123"[..]));
        assert_eq!(credential(b"AWS4-HMAC-SHA256 Credential=AKID/20270101/s3, Signature=1"), Some(&b"AKID"[..]));
        assert_eq!(credential(b"[REDACTED]"), None);
        assert_eq!(credential(b"Bearer ****"), None);
    }

    #[test]
    fn a_name_that_is_a_credential_becomes_its_fingerprint() {
        for key in [
            "Bearer opensesame",
            "Basic ZmFrZTpmYWtl",
            "sk_live_fake",
            "tenant:ghp_fakefakefake",
            "eyJmYWtlIjoxfQ.e30.fake",
            "AKIAFAKEFAKEFAKEFAKE",
            "fAk3Zq9XvB7tLm2RwK8pYc4N",
            "fAk3Zq9X-vB7tLm2R_wK8pYc4N+d5Gh/1Js=",
            "0123456789abcdef0123456789abcdef",
            "4242 4242 4242 4242",
            "https://ann:opensesame@shop.test",
            "app?access_token=fake",
        ] {
            let named = name(key);
            assert_eq!(named, fingerprint(credential(key.as_bytes()).unwrap()), "{key}");
            assert_eq!(name(&named), named);
        }
    }

    #[test]
    fn ordinary_names_stay() {
        for ordinary in [
            "3f2b8c1e-7a55-4a0e-9d7c-0c1f2e3d4a5b",
            "Prod-EU-3F2B8C1E-7A55-4A0E-9D7C-0C1F2E3D4A5B",
            "billing-worker",
            "customer-12345",
            "key_beefb2a3",
            "PaymentReconciliationWorkerV2",
            "AWSLambdaS3ToRDSImporterV2",
            "Billing-Reconciliation-Worker-EU-West-2",
            "checkout-api-canary-7d9f8b6c5d-x2k4q",
            "spiffe://cluster.local/ns/payments/sa/billing-worker",
            "arn:aws:sts::123456789012:assumed-role/Deploy/ann@example.com",
            "ann.lee+ci@example.com",
            "sk-telecom-gateway",
            "bottle-service:prod",
            "Basic Plan",
            "CN=billing,O=Example",
            "Bearer [REDACTED]",
        ] {
            assert_eq!(name(ordinary), ordinary);
        }
    }

    #[test]
    fn fields_that_are_random_by_design_keep_their_usual_values() {
        let commit = "0123456789abcdef0123456789abcdef01234567";
        assert_eq!(deployment(commit), commit);
        for id in [&commit[..32], "Root=1-5759e988-bd862e3fe1be46a994272793"] {
            assert_eq!(trace_id(id), id);
        }
        let balancer = format!("{}-1.elb.example.com:8443", &commit[..32]);
        assert_eq!(host(&balancer), balancer);
        assert_eq!(host("sk_live_fake"), MASK);
        assert_eq!(trace_id("sk_live_fake"), name("sk_live_fake"));
    }

    #[test]
    fn personal_data_leaves_paths_and_text() {
        assert_eq!(path("/u/a@b.co/cards/4242-4242-4242-4242"), "/u/***/cards/***");
        assert_eq!(text("bot/1.0 (+mailto:ann@example.com)"), "bot/1.0 (+mailto:***)");
        assert_eq!(text("pos card=4242 4242 4242 4242"), "pos card=***");
        assert_eq!(
            text("https://ann:sesame@shop.test BEARER a api-key: b"),
            "https://***@shop.test BEARER *** api-key: ***"
        );
    }

    #[test]
    fn masking_twice_changes_nothing() {
        let pieces: Vec<&str> =
            "/|/|@|%40|%|%3F|=|;|:|://|.| |-|*|&|é|%C3|ann|b.co|token|4242|4242424242424242|Ab1".split('|').collect();
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let logged: String =
                (0..random.random_range(0..16)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            assert_eq!(path(&path(&logged)), path(&logged));
            assert_eq!(text(&text(&logged)), text(&logged));
            assert_eq!(name(&name(&logged)), name(&logged));
        }
    }

    #[test]
    fn tokens_leave_a_path_and_ids_stay() {
        assert_eq!(path("/bot4242:AAfake-token/sendMessage"), "/***/sendMessage");
        assert_eq!(path("/cart;jsessionid=12AB"), "/cart;***");
        assert_eq!(path("/next%3Fto=a/b"), "/next%3F***");
        assert_eq!(path("ann:hunter2@proxy:443"), "***");
        assert_eq!(path("/reset/plainlowercasesecret"), "/reset/***");
        let ordinary = "/v1/orders/3f2b8c1e-7a55-4a0e-9d7c-0c1f2e3d4a5b/line-items-and-totals";
        assert_eq!(path(ordinary), ordinary);
    }
}
