//! Finds e-mail addresses and card numbers in text, however often it was percent-encoded.

use std::borrow::Cow;
use std::ops::Range;

use super::masking::MASK;

/// `icon@dark.png` is a file, though it has the form of an address.
const FILE_ENDINGS: [&str; 24] = [
    "avif", "css", "gif", "gz", "htm", "html", "ico", "jpeg", "jpg", "js", "json", "map", "min", "mjs", "pdf", "png",
    "service", "svg", "tar", "tgz", "txt", "wasm", "webp", "zip",
];
/// The lengths of the groups in which card numbers are written, with the longer of two that begin alike first.
const CARD_GROUPS: [&[usize]; 7] =
    [&[4, 4, 4, 4, 3], &[4, 4, 4, 4], &[4, 4, 4, 3], &[4, 4, 4, 2], &[4, 4, 4, 1], &[4, 6, 5], &[4, 6, 4]];

/// The text with its e-mail addresses and card numbers masked.
pub fn mask(text: &str) -> Cow<'_, str> {
    let decoded = Decoded::new(text);
    let mut found = addresses(&decoded.bytes);
    found.extend(cards(&decoded.bytes));
    if found.is_empty() {
        return Cow::Borrowed(text);
    }
    found.sort_by_key(|span| span.start);
    let mut masked = String::with_capacity(text.len());
    let mut copied = 0;
    for span in found {
        let start = decoded.offset_in_text(span.start);
        if start >= copied {
            masked.push_str(&text[copied..start]);
            masked.push_str(MASK);
        }
        copied = copied.max(decoded.offset_in_text(span.end));
    }
    masked.push_str(&text[copied..]);
    Cow::Owned(masked)
}

pub fn has_card(text: &str) -> bool {
    !cards(&Decoded::new(text).bytes).is_empty()
}

/// Text with its percent-escapes undone.
struct Decoded<'a> {
    bytes: Cow<'a, [u8]>,
    /// Where each byte, and the end, stood in the text. Empty when the text had no escapes.
    offsets: Vec<usize>,
}

impl<'a> Decoded<'a> {
    fn new(text: &'a str) -> Self {
        let text = text.as_bytes();
        let mut offsets = Vec::new();
        if !text.contains(&b'%') {
            return Self { bytes: Cow::Borrowed(text), offsets };
        }
        let mut bytes = Vec::with_capacity(text.len());
        let mut at = 0;
        while at < text.len() {
            offsets.push(at);
            let mut byte = text[at];
            at += 1;
            // `%2540` is an escaped `%40`, so a `%` that was decoded may begin another escape.
            while byte == b'%'
                && let Some(escaped) = hex_pair(&text[at..])
            {
                byte = escaped;
                at += 2;
            }
            bytes.push(byte);
        }
        offsets.push(at);
        Self { bytes: Cow::Owned(bytes), offsets }
    }

    fn offset_in_text(&self, at: usize) -> usize {
        self.offsets.get(at).copied().unwrap_or(at)
    }
}

fn hex_pair(text: &[u8]) -> Option<u8> {
    let digit = |at: usize| char::from(*text.get(at)?).to_digit(16);
    u8::try_from(digit(0)? * 16 + digit(1)?).ok()
}

fn addresses(text: &[u8]) -> Vec<Range<usize>> {
    let is_in_domain = |byte: &&u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b".-".contains(byte);
    let is_in_local_part = |byte: &&u8| is_in_domain(byte) || b"_+'".contains(byte);
    let mut found = Vec::new();
    for at in memchr::memchr_iter(b'@', text) {
        let start = at - text[..at].iter().rev().take_while(is_in_local_part).count();
        let end = at + 1 + text[at + 1..].iter().take_while(is_in_domain).count();
        if start < at && is_mail_domain(&String::from_utf8_lossy(&text[at + 1..end])) {
            found.push(start..end);
        }
    }
    found
}

/// Tells `example.com` and `163.com` from the `1.2.3` of a package and the `2x.png` of an image.
fn is_mail_domain(domain: &str) -> bool {
    let Some((first, rest)) = domain.split_once('.') else { return false };
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_version = is_number(first.trim_start_matches('v')) && rest.starts_with(|next: char| next.is_ascii_digit());
    let is_scale = first.len() == 2 && first.strip_suffix('x').is_some_and(is_number);
    let may_be_top_level = |label: &str| {
        label.chars().take_while(|letter| letter.is_alphabetic()).count() >= 2
            && !FILE_ENDINGS.iter().any(|ending| label.eq_ignore_ascii_case(ending))
    };
    !is_version && !is_scale && rest.split('.').any(may_be_top_level)
}

fn cards(text: &[u8]) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut at = 0;
    while at < text.len() {
        let digits = leading_digits(&text[at..]);
        let length = match digits {
            13..=19 if is_card(&text[at..at + digits]) => Some(digits),
            // Groups of digits that touch a letter, at either end, are more likely to be the inside of a UUID.
            4 if !text[..at].last().is_some_and(u8::is_ascii_alphabetic) => grouped_card(&text[at..]),
            _ => None,
        };
        if let Some(length) = length {
            found.push(at..at + length);
        }
        at += length.unwrap_or(digits).max(1);
    }
    found
}

fn leading_digits(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// The length of the card number in groups that the text begins with.
fn grouped_card(text: &[u8]) -> Option<usize> {
    let length_in = |groups: &[usize]| {
        let mut end = groups[0];
        for &group in &groups[1..] {
            if !b" +-_.".contains(text.get(end)?) || leading_digits(&text[end + 1..]) != group {
                return None;
            }
            end += 1 + group;
        }
        (!text.get(end).is_some_and(u8::is_ascii_alphabetic)).then_some(end)
    };
    CARD_GROUPS.into_iter().filter_map(length_in).find(|&length| is_card(&text[..length]))
}

/// One number in ten passes the Luhn check, so it must also have the first digits and the length of some issuer's.
fn is_card(written: &[u8]) -> bool {
    let digits = || written.iter().filter(|byte| byte.is_ascii_digit()).map(|byte| u32::from(byte - b'0'));
    let length = digits().count();
    let is_issued = match digits().take(4).fold(0, |number, digit| number * 10 + digit) {
        // Visa.
        4000..=4999 => matches!(length, 13 | 16 | 19),
        // Mastercard.
        2221..=2720 | 5100..=5599 => length == 16,
        // American Express.
        3400..=3499 | 3700..=3799 => length == 15,
        // Diners Club.
        3000..=3059 | 3600..=3699 | 3800..=3999 => matches!(length, 14 | 16),
        // Mir, JCB, Discover, RuPay and UnionPay.
        2200..=2204 | 3528..=3589 | 6000..=6099 | 6200..=6299 | 6440..=6599 => length >= 16,
        // Maestro.
        5018 | 5020 | 5038 | 5893 | 6304 | 6759 | 6761..=6763 => true,
        _ => false,
    };
    let weighted = |(place, digit): (usize, u32)| if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit };
    is_issued && digits().rev().enumerate().map(weighted).sum::<u32>().is_multiple_of(10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_cards_are_masked_in_any_spelling() {
        for personal in [
            "ann@example.com",
            "ann.o'lee+news@mail.example.co.uk",
            "ann%2Bnews%40example%2Ecom",
            "ann%2540example.com",
            "zoë@bücher.example",
            "zo%C3%AB@163.com",
            "ann@example.com.json",
            "4242424242424242@example.com",
            "4242424242424242",
            "4242 4242 4242 4242",
            "4242%204242%204242%204242",
            "5555+5555+5555+4444",
            "3782-822463-10005",
            "4222222222222",
        ] {
            assert_eq!(mask(&format!("/a/{personal}/b")), "/a/***/b", "{personal}");
        }
        assert_eq!(mask("card%204242424242424242,2027-4242-4242-4242-4242-12"), "card%20***,2027-***-12");
    }

    #[test]
    fn lookalikes_stay() {
        for ordinary in [
            "/logo@2x.png",
            "/logo@2x.abcdef.png",
            "/icon@dark.min.svg",
            "/pkg@1.2.3",
            "/pkg@1.0.0-rc.final.tgz",
            "/@scope/pkg",
            "/@ann.lee",
            "/at/1800000000006",
            "/at/20270105100000",
            "/orders/4242424242424241",
            "/orders/42424242424242424242",
            "/abcd4242-4242-4242-4242-0c1f2e3d4a5b",
            "/0c1f2e3d-4242-4242-4242-4242a1b2c3d4",
            "/100%",
        ] {
            assert_eq!(mask(ordinary), ordinary);
        }
    }
}
