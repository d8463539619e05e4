//! Timestamps in every spelling that logs and spreadsheets use.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use regex::Regex;
use serde::Deserialize;

use super::number::{NANOS_PER_MICRO, fraction, leading_digits};
use crate::input::bytes::is_same;
use crate::model::tally::Skip;
use crate::model::time::{MINUTE, Micros, SECOND};

/// Which comes first in a date such as 01/02/2027.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    Dmy,
    Mdy,
}

/// A later stamp is a mistake, and would overflow the tables' seconds.
const YEAR_2100: Micros = 4_102_444_800 * SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instant {
    pub micros: Micros,
    pub whole_seconds: bool,
}

/// Where a log has got to. When summer time ends an hour's stamps come twice, and only this tells the two apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sequence {
    /// The time of the line before.
    pub previous: Option<Micros>,
    /// The log has its newest lines first.
    pub is_descending: bool,
}

impl Sequence {
    /// Of the two times that a stamp may mean, the one that follows on from the line before.
    fn choose(self, earlier: Micros, later: Micros) -> Micros {
        /// Lines are written a little out of order.
        const DISORDER: Micros = 5 * MINUTE;
        match (self.previous, self.is_descending) {
            (None, _) => earlier,
            (Some(previous), false) if earlier >= previous - DISORDER => earlier,
            (Some(previous), true) if later > previous + DISORDER => earlier,
            (Some(_), _) => later,
        }
    }
}

/// Whether `zone` changes its offset within two hours of the time from `one` to `other`.
pub fn is_near_clock_change(zone: &TimeZone, one: Micros, other: Micros) -> bool {
    const MARGIN: Micros = 120 * MINUTE;
    let from = Timestamp::from_microsecond(one.min(other) - MARGIN);
    let change = from.ok().and_then(|from| zone.following(from).next());
    change.is_some_and(|change| change.timestamp().as_microsecond() <= one.max(other) + MARGIN)
}

/// Reads stamps. Parsing a date and a zone is slow, so it remembers the text on either side of the last stamp's minutes
/// and seconds. While that text stays the same, a stamp is only an offset into the known hour.
#[derive(Clone, Debug)]
pub struct Clock {
    zone: TimeZone,
    order: Option<DateOrder>,
    before_minutes: Vec<u8>,
    after_seconds: Vec<u8>,
    /// The start of the known hour.
    hour: Micros,
    last_text: Vec<u8>,
    last: Option<Instant>,
    /// The known hour as it is written, if the zone has some of that hour twice.
    repeated_hour: Option<DateTime>,
    pub sequence: Sequence,
}

static TIME_OF_DAY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[ Tt:_]([0-9]{1,2}):([0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?)").expect("a valid regex"));

impl Clock {
    /// `zone` is for stamps that name none.
    pub fn new(zone: TimeZone, order: Option<DateOrder>) -> Self {
        Self {
            zone,
            order,
            before_minutes: Vec::new(),
            after_seconds: Vec::new(),
            hour: 0,
            last_text: Vec::new(),
            last: None,
            repeated_hour: None,
            sequence: Sequence::default(),
        }
    }

    #[inline(always)]
    pub fn read(&mut self, text: &[u8]) -> Result<Instant, Skip> {
        match self.last {
            Some(instant) if is_same(text, &self.last_text) => Ok(instant),
            _ => self.read_another(text),
        }
    }

    #[inline(never)]
    fn read_another(&mut self, text: &[u8]) -> Result<Instant, Skip> {
        let like_the_last = if self.before_minutes.is_empty() { epoch(text) } else { self.within_known_hour(text) };
        let instant = match like_the_last {
            Some(instant) => instant,
            None => epoch(text).map_or_else(|| self.learn_hour(text), Ok)?,
        };
        if let Some(hour) = self.repeated_hour.filter(|_| epoch(text).is_none()) {
            self.last = None;
            return self.within_repeated_hour(hour, instant).ok_or(Skip::BadTime);
        }
        self.sequence.previous = Some(instant.micros);
        // Only a stamp in whole seconds is likely to come again.
        self.last = instant.whole_seconds.then_some(instant);
        if instant.whole_seconds {
            text.clone_into(&mut self.last_text);
        }
        Ok(instant)
    }

    #[inline(always)]
    fn within_known_hour(&self, text: &[u8]) -> Option<Instant> {
        let rest = text.get(self.before_minutes.len()..).filter(|_| !self.before_minutes.is_empty())?;
        let &[m1 @ b'0'..=b'5', m2 @ b'0'..=b'9', b':', s1 @ b'0'..=b'6', s2 @ b'0'..=b'9', ref rest @ ..] = rest
        else {
            return None;
        };
        let (nanos, length) = fraction(rest);
        let pair = |tens: u8, ones: u8| Micros::from((tens - b'0') * 10 + (ones - b'0'));
        let is_known_hour = is_same(&text[..self.before_minutes.len()], &self.before_minutes)
            && is_same(&rest[length..], &self.after_seconds);
        if !is_known_hour {
            return None;
        }
        Some(Instant {
            micros: self.hour + pair(m1, m2) * MINUTE + pair(s1, s2) * SECOND + nanos / NANOS_PER_MICRO,
            whole_seconds: length == 0,
        })
    }

    #[cold]
    fn within_repeated_hour(&mut self, hour: DateTime, instant: Instant) -> Option<Instant> {
        let written = hour.checked_add(jiff::SignedDuration::from_micros(instant.micros - self.hour)).ok()?;
        let meanings = self.zone.to_ambiguous_timestamp(written);
        let micros =
            self.sequence.choose(meanings.earlier().ok()?.as_microsecond(), meanings.later().ok()?.as_microsecond());
        self.sequence.previous = Some(micros);
        Some(Instant { micros, ..instant })
    }

    #[cold]
    fn learn_hour(&mut self, bytes: &[u8]) -> Result<Instant, Skip> {
        let text = str::from_utf8(bytes).ok().filter(|text| text.len() < 80).ok_or(Skip::BadTime)?;
        let Some(found) = TIME_OF_DAY.captures(text) else { return scientific_epoch(text).ok_or(Skip::BadTime) };
        let [whole, hour, rest] = [0, 1, 2].map(|group| found.get(group).map_or(0..0, |part| part.range()));
        let date = self.date(text[..whole.start].trim_matches([' ', ',', '@', '[']))?;
        let hour: i8 = text[hour].parse().map_err(|_| Skip::BadTime)?;
        // Java follows the offset with the zone's name in brackets.
        let suffix = text[rest.end..].split('[').next().unwrap_or_default();
        let suffix = suffix.trim_matches([' ', '\u{202f}', ']']).to_ascii_uppercase();
        let (hour, zone) = match (suffix.strip_prefix("AM"), suffix.strip_prefix("PM")) {
            (Some(zone), _) => (hour % 12, zone),
            (_, Some(zone)) => (hour % 12 + 12, zone),
            _ => (hour, suffix.as_str()),
        };
        let zone = if zone.is_empty() { self.zone.clone() } else { named_zone(zone).ok_or(Skip::BadTime)? };
        let start = date.to_datetime(jiff::civil::Time::new(hour, 0, 0, 0).map_err(|_| Skip::BadTime)?);
        self.hour = zone.to_timestamp(start).map_err(|_| Skip::BadTime)?.as_microsecond();
        // Some zones go back by half an hour, or at a quarter to the hour.
        let is_repeated = |minute| {
            let meanings = zone.to_ambiguous_timestamp(date.at(hour, minute, 0, 0));
            matches!(meanings.offset(), AmbiguousOffset::Fold { .. })
        };
        self.repeated_hour = (is_repeated(0) || is_repeated(59)).then_some(start);
        self.before_minutes = bytes[..rest.start].to_vec();
        self.after_seconds = bytes[rest.end..].to_vec();
        self.within_known_hour(bytes).ok_or(Skip::BadTime)
    }

    fn date(&self, text: &str) -> Result<Date, Skip> {
        const UNAMBIGUOUS: [&str; 15] = [
            "%Y-%m-%d",
            "%d/%b/%Y",
            "%Y/%m/%d",
            "%Y.%m.%d",
            "%d.%m.%Y",
            "%d-%b-%Y",
            "%d %b %Y",
            "%d %B %Y",
            "%b %d, %Y",
            "%B %d, %Y",
            "%b %d %Y",
            "%a, %d %b %Y",
            "%d-%b-%y",
            "%d.%m.%y",
            "%Y%m%d",
        ];
        let parse = |format: &str, text: &str| {
            Date::strptime(format, text).ok().filter(|date| (1971..2100).contains(&date.year()))
        };
        if let Some(date) = UNAMBIGUOUS.iter().find_map(|format| parse(format, text)) {
            return Ok(date);
        }
        let slashed = text.replace('-', "/");
        let [day_first, month_first] = [["%d/%m/%Y", "%d/%m/%y"], ["%m/%d/%Y", "%m/%d/%y"]]
            .map(|formats| formats.iter().find_map(|format| parse(format, &slashed)));
        match (self.order, day_first, month_first) {
            (Some(DateOrder::Dmy), date, _) | (Some(DateOrder::Mdy), _, date) => date.ok_or(Skip::BadTime),
            (None, Some(one), Some(other)) if one != other => Err(Skip::AmbiguousDate),
            (None, one, other) => one.or(other).ok_or(Skip::BadTime),
        }
    }
}

/// `Z`, `UTC`, `GMT`, or an offset such as `+0200`, which Go follows with the zone's name.
fn named_zone(text: &str) -> Option<TimeZone> {
    let text = text.trim().trim_start_matches(['Z']).trim_start_matches("UTC").trim_start_matches("GMT");
    let Some(offset) = text.split_whitespace().next() else { return Some(TimeZone::UTC) };
    let sign = offset.strip_prefix('+').map(|_| 1).or(offset.strip_prefix('-').map(|_| -1))?;
    let digits = offset[1..].replace(':', "");
    let number: i32 = digits.parse().ok().filter(|number| (0..2400).contains(number))?;
    let minutes = if digits.len() <= 2 { number * 60 } else { number / 100 * 60 + number % 100 };
    Offset::from_seconds(sign * minutes * 60).ok().map(TimeZone::fixed)
}

/// An epoch, whose size tells its unit.
#[inline(always)]
fn epoch(text: &[u8]) -> Option<Instant> {
    let (whole, digits) = leading_digits(text, 19);
    let (billionths, length) = fraction(&text[digits..]);
    let micros = match digits {
        _ if digits + length != text.len() || whole < 0 => return None,
        9 | 10 => whole * SECOND + billionths / 1_000,
        12 | 13 => whole * 1_000 + billionths / 1_000_000,
        15 | 16 => whole,
        18 | 19 => whole / NANOS_PER_MICRO,
        _ => return None,
    };
    (micros < YEAR_2100).then_some(Instant { micros, whole_seconds: digits <= 10 && length == 0 })
}

/// An epoch such as `1.7988000366e9`. A spreadsheet's `1.7988E+09` has lost the time, and is refused.
fn scientific_epoch(text: &str) -> Option<Instant> {
    let (mantissa, _) = text.split_once(['e', 'E']).filter(|(mantissa, _)| mantissa.len() > 10)?;
    let instant = epoch(format!("{:.6}", text.parse::<f64>().ok()?).as_bytes())?;
    Some(Instant { whole_seconds: mantissa.len() == 11, ..instant })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_instant() {
        let expected = "2027-03-15T14:05:09Z".parse::<jiff::Timestamp>().unwrap().as_microsecond();
        let mut clock = Clock::new(TimeZone::UTC, None);
        for text in [
            "15/Mar/2027:16:05:09 +0200",
            "15/MAR/2027:14:05:09.000",
            "2027-03-15T14:05:09Z",
            "2027-03-15 09:05:09,000-05:00",
            "2027-03-15 14:05:09 +0000 UTC",
            "2027-03-15T15:05:09+01:00[Europe/Paris]",
            "3/15/2027 2:05:09 PM",
            "15/03/2027 14:05:09",
            "15.03.2027 14:05:09",
            "Mar 15, 2027 @ 14:05:09.000",
            "Mon, 15 Mar 2027 14:05:09 GMT",
            "1805119509",
            "1805119509000",
            "1805119509000000000",
            "1.805119509e9",
        ] {
            assert_eq!(clock.read(text.as_bytes()).map(|instant| instant.micros), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_doubtful_stamp_is_refused() {
        let mut clock = Clock::new(TimeZone::UTC, None);
        assert_eq!(clock.read(b"01/02/2027 10:00:00"), Err(Skip::AmbiguousDate));
        for text in
            ["1.8051E+09", "2027-03-15 14:05", "2027-03-15 14:05:09 IST", "2027-02-30 10:00:00", "12", "9999999999"]
        {
            assert_eq!(clock.read(text.as_bytes()), Err(Skip::BadTime), "{text}");
        }
    }
}
