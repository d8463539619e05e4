//! Numbers and durations as logs write them.

use serde::Deserialize;

use crate::model::time::{MILLISECOND, Micros, SECOND};

pub const NANOS_PER_MICRO: i64 = 1_000;
const POWERS_OF_TEN: [i64; 10] =
    [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];

/// The number that `text` starts with, and how many digits it has. Reads at most `limit` digits.
#[inline(always)]
pub fn leading_digits(text: &[u8], limit: usize) -> (i64, usize) {
    let mut number = 0i64;
    let mut used = 0;
    // Where the text begins with eight digits, as an epoch does, they are checked and summed within one 64-bit word.
    if let Some(word) = text.first_chunk().map(|word| u64::from_le_bytes(*word) ^ 0x3030_3030_3030_3030)
        && (word | word.wrapping_add(0x0606_0606_0606_0606)) & 0xf0f0_f0f0_f0f0_f0f0 == 0
        && limit >= 8
    {
        let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
        let quads = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
        number = (quads.wrapping_mul(10_000) + (quads >> 32)) as u32 as i64;
        used = 8;
    }
    while let Some(digit) =
        text.get(used).map(|byte| byte.wrapping_sub(b'0')).filter(|&digit| digit < 10 && used < limit)
    {
        number = number.wrapping_mul(10).wrapping_add(i64::from(digit));
        used += 1;
    }
    (number, used)
}

/// The fraction that `text` starts with, in billionths, and its length with the point; `(0, 0)` for none.
#[inline(always)]
pub fn fraction(text: &[u8]) -> (i64, usize) {
    let [b'.' | b',', digits @ ..] = text else { return (0, 0) };
    match leading_digits(digits, 9) {
        (_, 0) => (0, 0),
        (number, 9) => (number, 1 + digits.iter().take_while(|byte| byte.is_ascii_digit()).count()),
        (number, used) => (number * POWERS_OF_TEN[9 - used], 1 + used),
    }
}

/// What stands before the decimals in a file's numbers. The other mark then groups thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum DecimalMark {
    Point,
    Comma,
}

/// Whether `number` is digits that `separator` groups in thousands, as in `12,500,000`.
fn is_grouped(number: &[u8], separator: u8) -> bool {
    let mut groups = number.split(|&byte| byte == separator);
    let is_digits = |group: &[u8]| group.iter().all(u8::is_ascii_digit);
    let leads =
        groups.next().is_some_and(|first| matches!(first, [b'1'..=b'9', ..]) && first.len() <= 3 && is_digits(first));
    leads && number.contains(&separator) && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// The digits and marks that `text` starts with, and the unit that follows them.
fn split_unit(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.' | b',')).count())
}

impl DecimalMark {
    /// The mark that one number shows beyond doubt. `1,250` and `980` show none.
    pub fn shown_by(text: &[u8]) -> Option<Self> {
        let (number, _) = split_unit(text);
        let is_mark = |byte: &&u8| !byte.is_ascii_digit();
        let &last = number.iter().rfind(is_mark)?;
        let is_decimal = match number.iter().filter(is_mark).count() {
            1 if is_grouped(number, last) => return None,
            _ => !is_grouped(number, last),
        };
        Some(if is_decimal == (last == b',') { Self::Comma } else { Self::Point })
    }

    /// The number without the marks that group its thousands.
    pub fn ungrouped(self, text: &[u8]) -> Vec<u8> {
        let (decimal, thousands) = match self {
            Self::Point => (b'.', b','),
            Self::Comma => (b',', b'.'),
        };
        let (number, _) = split_unit(text);
        let whole = number.split(|&byte| byte == decimal).next().unwrap_or(number);
        if !is_grouped(whole, thousands) {
            return text.to_vec();
        }
        whole.iter().filter(|&&byte| byte != thousands).chain(&text[whole.len()..]).copied().collect()
    }
}

/// A count, which a spreadsheet may have written as `200.0` or `1,250`.
#[inline]
pub fn count(text: &[u8]) -> Option<u32> {
    let (number, used) = leading_digits(text, 18);
    // A count has no fraction, so a mark before three digits groups thousands.
    if let Some(&separator @ (b',' | b'.')) = text.get(used)
        && is_grouped(text, separator)
        && (separator == b',' || !text.ends_with(b".000"))
    {
        return count(&text.iter().copied().filter(u8::is_ascii_digit).collect::<Vec<u8>>());
    }
    let is_whole = used == text.len() || fraction(&text[used..]) == (0, text.len() - used);
    (used > 0 && is_whole).then(|| u32::try_from(number).unwrap_or(u32::MAX))
}

/// A length of time. A bare number counts in `unit_nanos`; `2ms`, `0.005s` and `6m0s` carry their own units.
#[inline]
pub fn duration(text: &[u8], unit_nanos: i64) -> Option<Micros> {
    let (whole, used) = leading_digits(text, 15);
    let (billionths, fraction_length) = fraction(&text[used..]);
    if used + fraction_length == text.len() && used > 0 {
        let part = if unit_nanos == 1_000_000_000 { billionths } else { billionths * unit_nanos / 1_000_000_000 };
        return Some((whole.checked_mul(unit_nanos)?.checked_add(part)? as u64 / NANOS_PER_MICRO as u64) as Micros);
    }
    duration_with_unit(text, unit_nanos)
}

fn duration_with_unit(text: &[u8], unit_nanos: i64) -> Option<Micros> {
    for (suffix, unit) in [(&b"ms"[..], MILLISECOND), (b"s", SECOND)] {
        if let Some(number) = text.strip_suffix(suffix).filter(|number| number.iter().all(|byte| *byte <= b'9')) {
            return duration(number, unit * NANOS_PER_MICRO);
        }
    }
    let text = str::from_utf8(text).ok()?.trim();
    let micros = match text.parse::<f64>() {
        Ok(number) => number * unit_nanos as f64 / NANOS_PER_MICRO as f64,
        Err(_) => text.parse::<jiff::SignedDuration>().ok()?.as_micros() as f64,
    };
    (0.0..1e15).contains(&micros).then_some(micros.round() as Micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_shows_its_decimal_mark_only_beyond_doubt() {
        for (text, mark) in [
            ("1,250", None),
            ("1.250", None),
            ("980", None),
            ("12.5", Some(DecimalMark::Point)),
            ("1,250.5ms", Some(DecimalMark::Point)),
            ("1,250,000", Some(DecimalMark::Point)),
            ("0,250", Some(DecimalMark::Comma)),
            ("1234,567", Some(DecimalMark::Comma)),
            ("1.250,5", Some(DecimalMark::Comma)),
        ] {
            assert_eq!(DecimalMark::shown_by(text.as_bytes()), mark, "{text}");
        }
    }

    #[test]
    fn a_count_may_group_its_thousands() {
        let counts = ["1,000", "1.250", "200.0", "200.000", "1,5"].map(|text| count(text.as_bytes()));
        assert_eq!(counts, [Some(1000), Some(1250), Some(200), Some(200), None]);
    }

    #[test]
    fn durations_are_read_by_their_own_unit_first() {
        let second = 1_000_000_000;
        for (text, unit, micros) in [
            ("0.022", second, Some(22_000)),
            ("0,5", second, Some(500_000)),
            ("2ms", second, Some(2_000)),
            ("0.005s", 1, Some(5_000)),
            ("6m0s", second, Some(360_000_000)),
            ("4.2e-05", second, Some(42)),
            ("+17", 1_000_000, Some(17_000)),
            ("40356", 1, Some(40)),
            ("NaN", second, None),
            ("inf", second, None),
            ("soon", second, None),
            ("s", second, None),
        ] {
            assert_eq!(duration(text.as_bytes(), unit), micros, "{text}");
        }
    }
}
