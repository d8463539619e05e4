//! The wait that a response asked for: `Retry-After`, else the `RateLimit` field, else a reset header.

use std::time::UNIX_EPOCH;

use enumset::enum_set;
use sfv::{BareItem, Dictionary, List, ListEntry, Parser};

use super::number;
use super::number::{DecimalMark, NANOS_PER_MICRO};
use crate::model::field::{Field, FieldSet};
use crate::model::request::{NO_WAIT, Outcome, Request, WaitSignal};
use crate::model::time::{MILLISECOND, Micros, SECOND};
use crate::parse::scan::batch::BatchLine;

pub const WAIT_FIELDS: FieldSet =
    enum_set!(Field::RetryAfter | Field::RetryAfterMs | Field::Ratelimit | Field::RatelimitReset);

/// No wait is this long, so such a number is an epoch.
const EPOCH_SECONDS: f64 = 1e9;
const EPOCH_MILLISECONDS: f64 = 1e12;

/// Fills in the wait of a failed request, whose outcome and end are known.
pub fn read(line: &BatchLine<'_>, request: &mut Request) {
    let now = request.ended_at;
    // A reset time is an order to wait only once the quota has run out.
    let is_spent =
        line.str(Field::RatelimitRemaining).map_or(request.outcome == Outcome::Throttled, |left| left == "0");
    let field = line.str(Field::Ratelimit).and_then(ratelimit_field);
    let reset = line.str(Field::RatelimitReset).filter(|_| is_spent).and_then(|text| reset_header(text, now));
    // No wait is given to the microsecond, so a comma before three digits groups thousands.
    let in_ms = line
        .value(Field::RetryAfterMs)
        .and_then(|text| number::duration(&DecimalMark::Point.ungrouped(text), MILLISECOND * NANOS_PER_MICRO));
    let (signal, wait) = match (in_ms, line.str(Field::RetryAfter), field, reset) {
        (Some(wait), ..) => (WaitSignal::Seconds, Some(wait)),
        (_, Some(text), ..) => retry_after(text, now),
        (_, _, Some(wait), _) => (WaitSignal::RateLimit, Some(wait)),
        (.., Some(wait)) => (WaitSignal::Reset, Some(wait)),
        _ => return,
    };
    let to_ms = |wait: Option<Micros>| {
        wait.map_or(NO_WAIT, |wait| (wait / MILLISECOND).clamp(0, i64::from(NO_WAIT - 1)) as u32)
    };
    request.wait_signal = signal;
    request.wait_ms = to_ms(wait);
    // Retry-After outranks the RateLimit field outright, so only a reset header can excuse an earlier return.
    request.reset_ms = to_ms(reset.filter(|_| signal != WaitSignal::Reset));
}

fn retry_after(text: &str, now: Micros) -> (WaitSignal, Option<Micros>) {
    // Proxies join a repeated header: "5, 5" or "5,5".
    let first = match text.split_once(',') {
        Some((first, rest)) if rest.starts_with(' ') || rest.starts_with(first) => first,
        _ => text,
    };
    match number::duration(first.as_bytes(), SECOND * NANOS_PER_MICRO) {
        Some(wait) if wait as f64 >= EPOCH_SECONDS * SECOND as f64 => (WaitSignal::Epoch, None),
        Some(wait) => (WaitSignal::Seconds, Some(wait)),
        None if first.len() >= 10 && first.bytes().all(|byte| byte.is_ascii_digit()) => (WaitSignal::Epoch, None),
        None => http_date(text).map_or((WaitSignal::Unparsable, None), |date| (WaitSignal::Date, Some(date - now))),
    }
}

fn http_date(text: &str) -> Option<Micros> {
    Some(httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_micros() as Micros)
}

/// The longest wait among the quotas that have run out, in the draft's list form or its older dictionary form.
fn ratelimit_field(text: &str) -> Option<Micros> {
    let integer = |item: &BareItem| item.as_integer().map(i64::from);
    let seconds = match Parser::new(text).parse::<List>() {
        Ok(list) => list
            .iter()
            .filter_map(|entry| {
                let ListEntry::Item(item) = entry else { return None };
                let parameter = |name: &str| item.params.get(name).and_then(integer);
                parameter("t").filter(|_| parameter("r") == Some(0))
            })
            .max(),
        Err(_) => {
            let members = Parser::new(text).parse::<Dictionary>().ok()?;
            let member = |name: &str| match members.get(name)? {
                ListEntry::Item(item) => integer(&item.bare_item),
                ListEntry::InnerList(_) => None,
            };
            member("reset").filter(|_| member("remaining") == Some(0))
        }
    };
    seconds.filter(|seconds| *seconds >= 0)?.checked_mul(SECOND)
}

/// Senders disagree on the unit of a reset header, so its size decides.
fn reset_header(text: &str, now: Micros) -> Option<Micros> {
    match text.parse::<f64>().ok().filter(|number| (0.0..1e15).contains(number)) {
        Some(number) if number >= EPOCH_MILLISECONDS => Some((number * MILLISECOND as f64) as Micros - now),
        Some(number) if number >= EPOCH_SECONDS => Some((number * SECOND as f64) as Micros - now),
        _ => number::duration(text.as_bytes(), SECOND * NANOS_PER_MICRO).or_else(|| {
            let instant = text.parse::<jiff::Timestamp>().ok().map(|instant| instant.as_microsecond());
            Some(instant.or_else(|| http_date(text))? - now)
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Micros = 1_805_119_500 * SECOND;

    #[test]
    fn retry_after_takes_seconds_and_all_three_dates() {
        for date in ["Mon, 15 Mar 2027 14:05:09 GMT", "Monday, 15-Mar-27 14:05:09 GMT", "Mon Mar 15 14:05:09 2027"] {
            assert_eq!(retry_after(date, NOW), (WaitSignal::Date, Some(9 * SECOND)), "{date}");
        }
        assert_eq!(retry_after("5, 5", NOW), (WaitSignal::Seconds, Some(5 * SECOND)));
        assert_eq!(retry_after("0.5", NOW), (WaitSignal::Seconds, Some(SECOND / 2)));
        assert_eq!(retry_after("1805119509", NOW), (WaitSignal::Epoch, None));
        assert_eq!(retry_after("1805119509000", NOW), (WaitSignal::Epoch, None));
        assert_eq!(retry_after("-3", NOW), (WaitSignal::Unparsable, None));
    }

    #[test]
    fn only_a_spent_quota_orders_a_wait() {
        assert_eq!(ratelimit_field(r#""hour";r=0;t=12, "day";r=9;t=900"#), Some(12 * SECOND));
        assert_eq!(ratelimit_field("limit=10, remaining=0, reset=7"), Some(7 * SECOND));
        assert_eq!(ratelimit_field(r#""hour";r=3;t=12"#), None);
    }

    #[test]
    fn the_size_of_a_reset_tells_its_unit() {
        for text in ["9", "9s", "1805119509", "1805119509000", "2027-03-15T14:05:09Z"] {
            assert_eq!(reset_header(text, NOW), Some(9 * SECOND), "{text}");
        }
    }
}
