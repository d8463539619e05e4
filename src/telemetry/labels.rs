//! Label names in one spelling, and label values with no secret in them.

use std::collections::BTreeMap;

use crate::redact;

pub type Labels = BTreeMap<String, String>;

const SECRET_PARTS: &[&str] = &["token", "secret", "passw", "cookie", "authorization", "credential", "signature"];
const SECRET_WORDS: &[&str] = &["auth", "session", "sessionid", "jwt", "query", "body"];
const DEPLOYMENT_NAMES: &[&str] = &["deployment", "service_version", "app_version", "version", "release"];

/// Lower case, with `_` for all punctuation, so that OpenTelemetry's names and Prometheus's agree.
pub fn normalise(name: &str) -> String {
    name.chars().map(|letter| if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { '_' }).collect()
}

/// The value of the first of `names` that has one.
pub fn first<'a>(labels: &'a Labels, names: &[&str]) -> Option<&'a str> {
    names.iter().filter_map(|name| labels.get(*name)).map(String::as_str).find(|value| !value.is_empty())
}

/// The service that a series or a span came from.
pub fn client(labels: &Labels) -> Option<&str> {
    first(labels, &["client_id", "service_name", "service", "app", "application", "client", "exported_job", "job"])
}

pub fn deployment(labels: &Labels) -> Option<&str> {
    first(labels, DEPLOYMENT_NAMES)
}

/// The process, among those of one service.
pub fn instance(labels: &Labels) -> Option<&str> {
    first(labels, &["service_instance_id", "exported_instance", "instance", "k8s_pod_name", "pod", "host_name"])
}

/// Secrets become fingerprints rather than blanks: two series merged into one would read as endless resets.
pub fn redact(labels: &mut Labels) {
    for (name, value) in labels.iter_mut().filter(|(_, value)| !value.is_empty()) {
        *value = if names_a_secret(name) {
            fingerprint(value)
        } else if DEPLOYMENT_NAMES.contains(&name.as_str()) {
            without_url_secrets(&redact::deployment(value))
        } else {
            redact_value(value)
        };
    }
}

/// Hides a credential, and whatever in a URL may be secret or personal.
pub fn redact_value(value: &str) -> String {
    let is_url = ["/", "http://", "https://"].iter().any(|start| value.starts_with(start));
    if !is_url {
        return without_url_secrets(&redact::name(value));
    }
    let url = without_url_secrets(value);
    let path = url.split('?').next().unwrap_or_default();
    match redact::path(path) {
        masked if masked == path => url.clone(),
        masked => format!("{masked}?{}", fingerprint(&url)),
    }
}

/// Hides a URL's user, password, parameters and fragment.
pub fn without_url_secrets(value: &str) -> String {
    let value = without_userinfo(value);
    match value.find(['?', '#', ';']).filter(|&at| value[at..].contains(['?', '='])) {
        Some(at) => format!("{}?{}", &value[..at], fingerprint(&value[at..])),
        None => value,
    }
}

pub fn without_userinfo(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let authority = rest.split(['/', '?']).next().unwrap_or(rest);
    // With no scheme, only `user:password@` is userinfo: `app@1.2` is a release.
    match authority.rfind('@').filter(|&at| !scheme.is_empty() || authority[..at].contains(':')) {
        Some(at) => format!("{scheme}{}", &rest[at + 1..]),
        None => url.to_owned(),
    }
}

fn names_a_secret(name: &str) -> bool {
    SECRET_PARTS.iter().any(|part| name.contains(part))
        || name.split('_').any(|word| word.ends_with("key") || SECRET_WORDS.contains(&word))
}

fn fingerprint(secret: &str) -> String {
    format!("redacted-{}", &blake3::hash(secret.as_bytes()).to_hex().as_str()[..10])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_series_stay_apart() {
        for (name, shape) in [
            ("api_key", "SECRET"),
            ("http_request_header_cookie", "id=SECRET"),
            ("url", "https://shop.test/cart?sig=SECRET"),
            ("url", "/cart;jsessionid=SECRET"),
            ("header", "Bearer SECRET"),
            ("client_id", "sk_live_SECRET"),
            ("version", "sk_live_SECRET"),
            ("uri", "/users/SECRET@example.com"),
            ("url", "https://shop.test/keys/sk_live_SECRET"),
        ] {
            let [one, other] = ["hunter2", "hunter3"].map(|secret| {
                let mut labels = Labels::from([(name.to_owned(), shape.replace("SECRET", secret))]);
                redact(&mut labels);
                labels[name].clone()
            });
            assert!(!one.contains("hunter"), "{one}");
            assert_ne!(one, other);
        }
    }

    #[test]
    fn userinfo_goes_and_plain_values_stay() {
        assert_eq!(redact_value("https://me:p@ss@shop.test/a@b"), "https://shop.test/a@b");
        assert_eq!(redact_value("me:pass@shop.test:443"), "shop.test:443");
        for plain in ["cart@1.4.0", "/v1/carts/{id}", "Orders#list", "10.0.0.1:9090"] {
            assert_eq!(redact_value(plain), plain);
        }
    }
}
