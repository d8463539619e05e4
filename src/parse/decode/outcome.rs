//! What a response meant, from its status, its body code and the gateway's own signs.

use super::number;
use crate::format::definition::{Definition, SignMeaning};
use crate::format::keys::normalise;
use crate::model::field::Field;
use crate::model::request::Outcome;
use crate::model::tally::Skip;
use crate::parse::scan::batch::BatchLine;

const GRPC_RESOURCE_EXHAUSTED: u32 = 8;
const GRPC_UNAVAILABLE: u32 = 14;

#[inline(always)]
pub fn three_digits(text: [u8; 3]) -> Option<u16> {
    let [a @ b'1'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9'] = text else { return None };
    Some(u16::from(a - b'0') * 100 + u16::from(b - b'0') * 10 + u16::from(c - b'0'))
}

/// The status, or 0 where the gateway wrote that there was no response.
#[inline(always)]
pub fn status(text: &[u8]) -> Result<u16, Skip> {
    match *text {
        [a, b, c] | [a @ b'1'..=b'5', b, c, b' ', ..] if let Some(status) = three_digits([a, b, c]) => Ok(status),
        [] | [b'-', b'1'] | [b'0', b'0', b'9'] => Ok(0),
        _ => number::count(text)
            .filter(|&status| status == 0 || (100..1000).contains(&status))
            .map(|status| status as u16)
            .ok_or(Skip::BadStatus),
    }
}

#[inline(always)]
pub fn of_status(status: u16) -> Outcome {
    // Failures come at random, so a branch on the status would be mispredicted.
    static BY_STATUS: [Outcome; 1024] = {
        let mut table = [Outcome::Success; 1024];
        let mut status = 0;
        while status < table.len() {
            table[status] = meaning(status);
            status += 1;
        }
        table
    };
    BY_STATUS[usize::from(status) % BY_STATUS.len()]
}

const fn meaning(status: usize) -> Outcome {
    match status {
        100..=399 => Outcome::Success,
        429 => Outcome::Throttled,
        503 | 529 => Outcome::Overloaded,
        0 | 460 | 499 => Outcome::Aborted,
        400 | 401 | 403 | 404 | 422 => Outcome::Permanent,
        408 | 500..=599 => Outcome::ServerError,
        _ => Outcome::OtherError,
    }
}

/// The refusal that a body code names, if it names one.
pub fn of_error_code(code: &str) -> Option<Outcome> {
    let code = normalise(code);
    let says = |words: &[&str]| words.iter().any(|word| code.contains(word));
    if says(&["backpressure", "overload", "capacity", "loadshed", "serverbusy", "toobusy"]) {
        Some(Outcome::Overloaded)
    } else {
        says(&["ratelimit", "throttl", "quota", "toomanyrequests", "requestlimit"]).then_some(Outcome::Throttled)
    }
}

/// Corrects the status's plain meaning by whatever else the line says.
pub fn refine(line: &BatchLine<'_>, definition: &Definition, status: u16, by_code: Option<Outcome>) -> Outcome {
    let flags = line.str(Field::Flags).unwrap_or_default();
    let sign = definition.signs.iter().find(|sign| {
        sign.status.is_none_or(|wanted| wanted == status)
            && flags.split(',').any(|flag| flag.trim().starts_with(&sign.flag))
    });
    let by_sign = sign.map(|sign| match sign.means {
        SignMeaning::Throttled => Outcome::Throttled,
        SignMeaning::Overloaded => Outcome::Overloaded,
        SignMeaning::Aborted => Outcome::Aborted,
    });
    let by_grpc = match line.str(Field::GrpcStatus).filter(|_| status == 200) {
        Some(code) => match (code.parse().ok(), normalise(code).as_str()) {
            (Some(GRPC_RESOURCE_EXHAUSTED), _) | (_, "resourceexhausted") => Some(Outcome::Throttled),
            (Some(GRPC_UNAVAILABLE), _) | (_, "unavailable") => Some(Outcome::Overloaded),
            _ => None,
        },
        None => None,
    };
    let asks_to_wait = line.has(Field::RetryAfter) || line.get(Field::RatelimitRemaining) == b"0";
    let by_headers = (status == 403 && asks_to_wait).then_some(Outcome::Throttled);
    by_code.filter(|_| status >= 400).or(by_sign).or(by_grpc).or(by_headers).unwrap_or_else(|| of_status(status))
}
