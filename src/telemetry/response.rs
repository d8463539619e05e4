//! How the requests of a series ended, from its status and error labels.

use super::labels;
use super::labels::Labels;

/// Labels that hold a status or a word for any ending.
const STATUS_LABELS: &[&str] = &[
    "http_response_status_code",
    "http_status_code",
    "envoy_response_code",
    "response_code",
    "status_code",
    "http_status",
    "status",
    "code",
    "outcome",
    "result",
];
/// Labels where any value but a word for success is a failure.
const ERROR_LABELS: &[&str] = &["error_code", "error_type", "error", "grpc_status", "grpc_code"];
const SUCCESS_WORDS: &[&str] = &["ok", "none", "null", "false", "success", "0"];
const THROTTLED_PARTS: &[&str] = &["ratelimit", "throttl", "toomanyrequests", "quota", "resourceexhausted", "slowdown"];
const OVERLOADED_PARTS: &[&str] = &["backpressure", "overload", "unavailable", "loadshed"];
const FAILED_PARTS: &[&str] = &["error", "fail", "timeout", "timedout", "refused", "reset", "4xx", "5xx"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestEnding {
    pub status: Option<u16>,
    pub throttled: bool,
    pub overloaded: bool,
    pub failed: bool,
}

impl RequestEnding {
    /// `stated` is the code that a mapping points to. Gives `None` when the series says nothing of endings.
    pub fn read(stated: Option<&str>, labels: &Labels, counts_errors: bool) -> Option<Self> {
        let statuses = words(labels, STATUS_LABELS);
        let errors = words(labels, ERROR_LABELS);
        // On an error counter the reason is the error; on others it may be anything.
        let reasons = if counts_errors { words(labels, &["reason", "type"]) } else { Vec::new() };
        let stated = stated.map(word);
        let all: Vec<&String> = stated.iter().chain(&statuses).chain(&errors).chain(&reasons).collect();
        if all.is_empty() && !counts_errors {
            return None;
        }

        let mentions = |parts: &[&str]| all.iter().any(|word| parts.iter().any(|part| word.contains(part)));
        let status = all.iter().filter_map(|word| word.parse::<u16>().ok()).find(|code| (100..600).contains(code));
        // The body's code outranks the status.
        let says_throttled = mentions(THROTTLED_PARTS);
        let says_overloaded = mentions(OVERLOADED_PARTS);
        let throttled = says_throttled || (!says_overloaded && status == Some(429));
        let overloaded = !says_throttled && (says_overloaded || matches!(status, Some(503 | 529)));
        let erred = match status {
            Some(status) => status >= 400,
            None => {
                mentions(FAILED_PARTS)
                    || statuses.iter().any(|word| word == "0")
                    || errors.iter().any(|word| !SUCCESS_WORDS.contains(&word.as_str()))
            }
        };
        Some(Self { status, throttled, overloaded, failed: counts_errors || throttled || overloaded || erred })
    }
}

fn words(labels: &Labels, names: &[&str]) -> Vec<String> {
    names.iter().filter_map(|name| labels::first(labels, &[*name])).map(word).collect()
}

/// `RESOURCE_EXHAUSTED` and `ResourceExhausted` are one word.
fn word(value: &str) -> String {
    value.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Throttled, overloaded and failed.
    fn read(pairs: &[(&str, &str)]) -> Option<[bool; 3]> {
        let labels: Labels = pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        RequestEnding::read(None, &labels, false)
            .map(|response| [response.throttled, response.overloaded, response.failed])
    }

    #[test]
    fn labels_tell_how_requests_ended() {
        assert_eq!(read(&[("method", "GET")]), None);
        assert_eq!(read(&[("status", "200"), ("error", "none")]), Some([false, false, false]));
        assert_eq!(read(&[("grpc_status", "OK")]), Some([false, false, false]));
        assert_eq!(read(&[("code", "429")]), Some([true, false, true]));
        assert_eq!(read(&[("status", "429"), ("error_code", "backpressure")]), Some([false, true, true]));
        assert_eq!(read(&[("grpc_code", "ResourceExhausted")]), Some([true, false, true]));
        assert_eq!(read(&[("code", "<error>")]), Some([false, false, true]));
        assert_eq!(read(&[("error_type", "SocketException")]), Some([false, false, true]));
    }
}
