//! What every kind of masking shares.

use std::borrow::Cow;

use regex::Regex;

/// Stands in for whatever was removed.
pub const MASK: &str = "***";

/// Compiles an expression that is written in the source, never one from input.
pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid regex")
}

/// Masks until nothing changes, so that text which is stored and read again stays the same.
///
/// `mask` must never bring back what it has masked, or this would not end.
pub fn until_stable(text: &str, mask: impl Fn(&str) -> Cow<'_, str>) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    loop {
        match mask(&text) {
            Cow::Owned(masked) if masked != text => text = Cow::Owned(masked),
            _ => return text,
        }
    }
}
