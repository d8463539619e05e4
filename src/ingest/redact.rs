//! Keeps credentials out of everything that is stored or shown.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

pub const MASK: &str = "***";
pub const FINGERPRINT_PREFIX: &str = "key-";
const EXAMPLE_LENGTH: usize = 200;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid regex")
}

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

/// Names a credential without revealing it, alike on every machine.
pub fn fingerprint(credential: &[u8]) -> String {
    let hash = blake3::Hash::from(blake3::derive_key("retryscope key fingerprint 1", credential));
    format!("{FINGERPRINT_PREFIX}{}", &hash.to_hex()[..12])
}

/// Whether a field of this name is likely to hold a credential.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    ["key", "token", "secret", "auth", "cookie", "password", "session"].iter().any(|word| name.contains(word))
}

/// Whether a word looks generated rather than chosen: a JWT, a vendor's key, or a long random string.
fn is_token(word: &str) -> bool {
    const PREFIXES: [&str; 10] = ["eyJ", "sk_", "sk-", "rk_", "ghp_", "gho_", "github_pat_", "xox", "AKIA", "glpat-"];
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let longest_run = word.split(['-', '_', '.', ':']).map(str::len).max().unwrap_or(0);
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && has(u8::is_ascii_digit);
    word.len() >= 12
        && (PREFIXES.iter().any(|prefix| word.starts_with(prefix))
            || (word.starts_with("bot") && word.contains(':'))
            || (is_mixed && (longest_run >= 20 || word.len() >= 32))
            || (longest_run >= 32 && has(u8::is_ascii_digit)))
}

/// Whether text is like `user:password@host`.
fn has_password(text: &str) -> bool {
    text.split_once('@').is_some_and(|(user, _)| user.contains(':'))
}

/// A path with its tokens masked.
pub fn path(path: &str) -> Cow<'_, str> {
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
    // Most paths have no long segment and no odd character, and one pass without a branch shows it.
    let (_, is_suspect) = path.bytes().fold((0_usize, false), |(length, is_suspect), byte| {
        let length = (length + 1) * usize::from(byte != b'/');
        (length, is_suspect | (length >= 12) | (byte == b';') | (byte == b'=') | (byte == b'@') | (byte == b'%'))
    });
    if !is_suspect {
        return Cow::Borrowed(path);
    }
    let (mut masked, mut previous) = (String::with_capacity(path.len()), "");
    for segment in path.split('/') {
        // Matrix parameters carry session ids, and an encoded `?` carries a query string.
        let value = [";", "=", "%3F", "%3f"].iter().filter_map(|mark| Some(segment.find(mark)? + mark.len())).min();
        let name = &segment[..value.unwrap_or(segment.len())];
        let is_announced = name.len() >= 12 && HOLDS_A_SECRET.iter().any(|word| previous.eq_ignore_ascii_case(word));
        let is_secret = is_token(name) || (is_announced && !name.starts_with('{')) || has_password(segment);
        masked.extend([
            if is_secret { MASK } else { name },
            if value.is_some() && !is_secret { MASK } else { "" },
            "/",
        ]);
        // A query string's values may hold slashes.
        if segment.contains("%3F") || segment.contains("%3f") || (segment.contains('&') && segment.contains('=')) {
            break;
        }
        previous = segment;
    }
    masked.pop();
    Cow::Owned(masked)
}

/// Free text, such as a User-Agent, with its tokens and `name=value` values masked.
pub fn text(text: &str) -> String {
    static NAMED: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"(?i-u)(=|\b(?:bearer|basic|token) +)[!#-%'*-+\--:<-~]+|(://)[!#-.0-~]*(@)"#));
    let text = if text.contains('=')
        || text.contains('@')
        || is_secret_name(text)
        || text.contains("earer")
        || text.contains("asic ")
    {
        NAMED.replace_all(text, format!("${{1}}${{2}}{MASK}${{3}}"))
    } else {
        Cow::Borrowed(text)
    };
    let is_edge = |character: char| !(character.is_ascii_alphanumeric() || matches!(character, '-' | '_' | '.' | ':'));
    let pieces = text.split_inclusive(is_edge).map(|piece| piece.split_at(piece.trim_end_matches(is_edge).len()));
    pieces.flat_map(|(word, edge)| [if is_token(word) { MASK } else { word }, edge]).collect()
}

/// The start of a line that could not be parsed. Its fields are unknown, so whatever might be a secret is masked.
pub fn example(line: &[u8]) -> String {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| regex(r#"\\*"([^"\\]+)\\*"\s*:\s*\[?\s*\\*"((?:[^"\\]|\\[^"])*)"#));
    static HARMLESS: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i-u)(time|date|stamp|method|status|uri|url|path|level|addr|agent|duration)$"));
    static USER: LazyLock<Regex> = LazyLock::new(|| regex(r#"( - )[^ \["-](?:[^\["]*[^ \["])?"#));
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        let name = r#"(?i-u:key|token|secret|auth|cookie|passw|session)[A-Za-z_-]*\\*["']? *[:=] *"#;
        regex(&format!(r#"({name})(?:(\[)[^\]]*|(")(?:[^"\\]|\\.)*|(')[^']*|(\\+")[^"]*|[^"]+)"#))
    });
    // A query string or fragment, a quoted value, a password before a host, and the headers that HAProxy captures.
    static UNNAMED: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"([?#])[^ "]+|(=")[^"]+|[^ /"@:]+:[^ /"@]+(@)|( \{)[^"'{}]+"#));
    static LATE_FIELD: LazyLock<Regex> = LazyLock::new(|| regex(r#"[^\s",;|{}\[\]:]*[A-Za-z][^\s",;|{}\[\]:]*"#));

    let line = String::from_utf8_lossy(&line[..line.len().min(4 * EXAMPLE_LENGTH)]);
    let line = SECRET.replace_all(&line, format!("${{1}}${{2}}${{3}}${{4}}${{5}}{MASK}"));
    let line = PAIR.replace_all(&line, |pair: &Captures<'_>| {
        let kept = if HARMLESS.is_match(&pair[1]) { &pair[2] } else { MASK };
        format!("\"{}\":\"{kept}", &pair[1])
    });
    let line = USER.replace_all(&line, format!("${{1}}{MASK}"));
    let line = text(&UNNAMED.replace_all(&line, format!("${{1}}${{2}}${{4}}{MASK}${{3}}")));
    // In a row of columns, and after a request line, any word may be a key that no name gives away.
    let is_row = !line.contains('{')
        && line.matches([',', ';', '\t', '|']).count() >= 3
        && line.contains(|c: char| c.is_ascii_digit());
    let unnamed_from = match line.find("HTTP/") {
        _ if line.contains("\":") => line.len(),
        Some(at) if !is_row => line[at..].find([' ', '"']).map_or(line.len(), |length| at + length),
        _ if is_row => 0,
        _ => line.find(" /").and_then(|at| Some(at + 1 + line[at + 1..].find(' ')?)).unwrap_or(line.len()),
    };
    let (named, unnamed) = line.split_at(unnamed_from);
    let unnamed = LATE_FIELD.replace_all(unnamed, |word: &Captures<'_>| {
        let is_date = word[0].chars().filter(char::is_ascii_alphabetic).count() == 1;
        if word[0].len() <= 4 || is_date { word[0].to_owned() } else { MASK.to_owned() }
    });
    format!("{named}{unnamed}").chars().take(EXAMPLE_LENGTH).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_one_fingerprint_however_it_is_sent() {
        assert_eq!(credential(b"Bearer abc123"), Some(&b"abc123"[..]));
        assert_eq!(credential(b"AWS4-HMAC-SHA256 Credential=AKID/20270101/s3, Signature=1"), Some(&b"AKID"[..]));
        assert_eq!(credential(b"[REDACTED]"), None);
        assert_eq!(credential(b"Bearer ****"), None);
    }

    #[test]
    fn a_skipped_line_keeps_its_shape_and_loses_its_secrets() {
        let line = r#"192.0.2.1 - - [05/Jan/2027:10:00:00 +0000] "GET /a?b=(hunter2)&hunter2 HTTP/1.1" oops"#;
        assert_eq!(example(line.as_bytes()), line.replace("b=(hunter2)&hunter2", MASK));
        for line in [
            r#"192.0.2.1 - ann hunter2 [05/Jan/2027] "CONNECT hunter2:hunter2@proxy:443 HTTP/1.1""#,
            r#"{"password": "a\"hunter2", "headers": {"Cookie": ["a", "hunter2"]}}"#,
            r#"{"log":"{\"key\":\"hunter2\"}"}"#,
            r#"level=info user="hunter2" {'authorization': 'hunter2'}"#,
            r#"0/0 {hunter2|x} "GET /a HTTP/1.1""#,
            "2027-01-05 10:00:00 GET /a hunter2 443 hunter2",
        ] {
            assert!(!example(line.as_bytes()).contains("hunter2"), "{line}");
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
