//! Numbers, times and log text as people should see them.

use std::borrow::Cow;

use jiff::Timestamp;

use crate::model::time::Micros;

/// `12,345`, or for a small number as many decimals as matter.
pub fn number(value: f64) -> String {
    if value.abs() < 100.0 && value.fract() != 0.0 {
        let decimals = if value.abs() < 1.0 {
            3
        } else if value.abs() < 10.0 {
            2
        } else {
            1
        };
        return format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned();
    }
    let digits = format!("{:.0}", value.abs());
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if value < 0.0 { "-" } else { "" }, groups.join(","))
}

pub fn count(value: u64) -> String {
    number(value as f64)
}

/// `1 client`, `2 clients`.
pub fn counted(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// A rate in requests a second.
pub fn rate(value: f64) -> String {
    if value > 0.0 && value < 0.05 {
        return "under 0.1/s".to_owned();
    }
    let rounded = if value < 10.0 { (value * 10.0).round() / 10.0 } else { value.round() };
    format!("{}/s", number(rounded))
}

pub fn percent(part: f64, whole: f64) -> String {
    let share = if whole > 0.0 { 100.0 * part.min(whole) / whole } else { 0.0 };
    if share > 0.0 && share < 0.1 {
        "under 0.1%".to_owned()
    } else if share > 0.0 && share < 1.0 {
        format!("{share:.1}%")
    } else {
        format!("{share:.0}%")
    }
}

/// `250 ms`, `42 s`, `3 min 5 s`, `2 h 10 min`, `3 days`.
pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let in_two_units = |large: u64, unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large} {unit}"),
        _ => format!("{large} {unit} {small} {small_unit}"),
    };
    match whole {
        _ if seconds < 0.9995 => format!("{:.0} ms", seconds * 1000.0),
        0..10 => format!("{} s", number((seconds * 10.0).round() / 10.0)),
        10..120 => format!("{whole} s"),
        120..3600 => in_two_units(whole / 60, "min", whole % 60, "s"),
        3600..172_800 => in_two_units(whole / 3600, "h", whole % 3600 / 60, "min"),
        _ => format!("{} days", count(whole / 86_400)),
    }
}

/// A time outside the calendar, such as the open end of a range, becomes the epoch or the calendar's end.
pub fn timestamp(micros: Micros) -> Timestamp {
    Timestamp::from_microsecond(micros.clamp(0, Timestamp::MAX.as_microsecond())).unwrap_or_default()
}

pub fn instant(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

pub fn time_of_day(at: Timestamp) -> String {
    at.strftime("%H:%M:%S UTC").to_string()
}

/// `2027-01-05 10:00:00 to 10:04:00 UTC`, with the second date only if it differs.
pub fn period(from: Timestamp, to: Timestamp) -> String {
    let is_one_day = from.as_second() / 86_400 == to.as_second() / 86_400;
    format!("{} to {}", from.strftime("%Y-%m-%d %H:%M:%S"), if is_one_day { time_of_day(to) } else { instant(to) })
}

/// `a`, `a and b`, `a, b and c`.
pub fn list<T: AsRef<str>>(items: &[T]) -> String {
    let items: Vec<&str> = items.iter().map(AsRef::as_ref).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// Text from a log, with whatever could steer a terminal or reorder a line written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |character: char| {
        character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// Text from a log, safe in a Markdown paragraph or table cell.
pub fn markdown(text: &str) -> String {
    let text = printable(text);
    let mut escaped = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        // An underscore inside a word is no emphasis.
        let is_in_word =
            escaped.ends_with(char::is_alphanumeric) && characters.peek().is_some_and(|next| next.is_alphanumeric());
        if "\\`*[]<>|#~&$".contains(character) || (character == '_' && !is_in_word) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_show_what_matters() {
        assert_eq!([1234567.0, 12.34, 0.0304, 3.0].map(number), ["1,234,567", "12.3", "0.03", "3"]);
        assert_eq!([0.25, 42.0, 185.0, 7800.0].map(duration), ["250 ms", "42 s", "3 min 5 s", "2 h 10 min"]);
    }

    #[test]
    fn log_text_cannot_steer_a_terminal_or_a_page() {
        assert_eq!(printable("a\u{1b}[2J\nb"), "a\\u{1b}[2J\\nb");
        assert_eq!(markdown("<b>|key_1|_x_"), "\\<b\\>\\|key_1\\|\\_x\\_");
    }
}
