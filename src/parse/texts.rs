//! Writes the strings that differ from request to request, such as its path: redacted, and with a NUL after each.

use super::decode::number;
use super::decode::number::NANOS_PER_MICRO;
use super::decode::time::Clock;
use super::scan::batch::BatchLine;
use crate::model::field::Field;
use crate::model::time::SECOND;
use crate::redact;
use crate::table::texts::ORDER;

/// A gateway's request has only the first fields of [`ORDER`]. The rest come from client telemetry.
const GATEWAY_FIELDS: usize = 2;

pub fn write(line: &BatchLine<'_>, path: &[u8], client_side: bool, clock: &mut Clock, text: &mut Vec<u8>) {
    let fields = if client_side { &ORDER[..] } else { &ORDER[..GATEWAY_FIELDS] };
    for &field in fields {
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
            Field::NextAttemptAt => {
                if let Ok(instant) = clock.read(line.get(field)) {
                    append(&instant.micros.to_string());
                }
            }
            Field::Delay => {
                if let Some(micros) = number::duration(line.get(field), SECOND * NANOS_PER_MICRO) {
                    append(&micros.to_string());
                }
            }
            _ => match redact::text(value()) {
                // An id that looks like a token must stay distinct, so it is not just masked.
                masked if masked != value() && field == Field::OperationId => {
                    append(&redact::fingerprint(value().as_bytes()));
                }
                masked => append(&masked),
            },
        }
        // A NUL within a value would be taken for its end.
        for byte in &mut text[start..] {
            *byte = if *byte == 0 { b' ' } else { *byte };
        }
        text.push(0);
    }
}
