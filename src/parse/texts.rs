//! The strings that are a request's own: redacted, and joined with a NUL after each.

use std::io::Write;

use super::decode::number;
use super::decode::number::NANOS_PER_MICRO;
use super::decode::time::Clock;
use super::scan::batch::Line;
use crate::model::field::Field;
use crate::model::time::SECOND;
use crate::redact;
use crate::table::texts::ORDER;

/// Only client events have the rest.
const OF_A_GATEWAY: usize = 2;

pub fn write(line: &Line<'_>, path: &[u8], client_side: bool, clock: &mut Clock, text: &mut Vec<u8>) {
    for &field in if client_side { &ORDER[..] } else { &ORDER[..OF_A_GATEWAY] } {
        let start = text.len();
        let value = || line.str(field).unwrap_or_default();
        let mut append = |part: &str| text.extend_from_slice(part.as_bytes());
        match field {
            Field::Url => append(&redact::path(&String::from_utf8_lossy(path))),
            Field::TraceId => {
                let in_traceparent = value().strip_prefix("00-").and_then(|rest| rest.get(..32));
                append(&redact::trace_id(in_traceparent.unwrap_or(value())));
            }
            _ if !line.has(field) => {}
            Field::Service => append(&redact::name(value())),
            Field::Deployment => append(&redact::deployment(value())),
            Field::NextAttemptAt => _ = clock.read(line.get(field)).map(|instant| write!(text, "{}", instant.micros)),
            Field::Delay => {
                _ = number::duration(line.get(field), SECOND * NANOS_PER_MICRO).map(|micros| write!(text, "{micros}"));
            }
            _ => match redact::text(value()) {
                // An id that looks like a token must stay distinct, so it is not just masked.
                masked if masked != value() && field == Field::OperationId => {
                    append(&redact::fingerprint(value().as_bytes()));
                }
                masked => append(&masked),
            },
        }
        text[start..].iter_mut().for_each(|byte| *byte = if *byte == 0 { b' ' } else { *byte });
        text.push(0);
    }
}
