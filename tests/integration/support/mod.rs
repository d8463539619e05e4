//! What the tests share: a scratch folder, logs to put in it, a daemon, and servers for the binary to call.

mod daemon;
mod http;
mod logs;
mod mock;
mod process;
mod report;
mod scratch;
mod terminal;
mod traffic;

pub use daemon::*;
pub use http::*;
pub use logs::*;
pub use mock::*;
pub use process::*;
pub use report::*;
pub use scratch::*;
pub use terminal::*;
pub use traffic::*;

#[track_caller]
pub fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[track_caller]
pub fn assert_contains(text: &str, words: &str) {
    assert!(text.contains(words), "no `{words}` in: {text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, words: &str) {
    assert!(!text.contains(words), "`{words}` is in: {text}");
}

#[track_caller]
pub fn assert_matches(text: &str, pattern: &str) {
    assert!(regex::Regex::new(pattern).unwrap().is_match(text), "nothing matches `{pattern}` in: {text}");
}
