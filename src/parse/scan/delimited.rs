//! The scanner for delimited text: a pattern of fields with fixed text between them, or a header's columns.

use std::ops::Range;

use super::lockstep::{DASH, Lockstep};
use super::values::{Values, is_missing};
use crate::format::pattern::{Escaping, Pattern, PatternStep, ValueKind};
use crate::input::bytes::{closing_quote, find, is_short_number};

/// A line may go on with fields that its pattern lacks, after one of these.
const BEFORE_MORE: &[u8] = b" \t,";

/// Finds the fields of `text[line]`, and says whether the line fits the pattern.
#[inline(never)]
pub fn scan(pattern: &Pattern, text: &[u8], line: Range<usize>, values: &mut Values) -> bool {
    values.clear();
    if pattern.escaping == Escaping::DoubledQuotes {
        return scan_cells(pattern, text, line, values);
    }
    let mut at = line.start + pattern.prefix.bytes.len();
    let end = line.end;
    if at > line.start && !pattern.prefix.is_at(text, line.start, end) {
        return false;
    }
    for step in &pattern.steps {
        let stop = match step.needles.find(text, at, end) {
            Some((stop, first))
                if stop < end
                    && step.then.is_surely_at(text, stop)
                    && (step.kind < ValueKind::List || passes_quick_check(step, text, at, stop)) =>
            {
                values.set(step.slot, at..stop, is_missing(stop - at, first));
                stop
            }
            _ => match scan_field_slowly(step, text, at.min(end), end, values) {
                Ok(stop) => stop,
                // Syslog cuts long lines, and what is left of the last field is still good.
                Err(Misfit::CutOff) => {
                    return at <= end && pattern.steps.last().is_some_and(|last| std::ptr::eq(last, step));
                }
                Err(Misfit::Other) => return false,
            },
        };
        at = stop + step.then.bytes.len();
    }
    at == end || (at < end && BEFORE_MORE.contains(&text[at]))
}

/// Does what [`scan`] does, for a whole batch.
pub fn scan_all(pattern: &Pattern, mut lines: Lockstep<'_>) {
    if pattern.escaping == Escaping::DoubledQuotes {
        return scan_all_cells(pattern, lines);
    }
    lines.expect(&pattern.prefix.bytes);
    for step in &pattern.steps {
        let then = &step.then.bytes[..];
        let has_second_needle = matches!(step.kind, ValueKind::Quoted | ValueKind::List);
        match step.kind {
            ValueKind::Text if then.is_empty() => lines.take_rest(),
            ValueKind::Quoted => lines.seek([step.stop, b'\\']),
            ValueKind::List => lines.seek([step.stop, b',']),
            _ => lines.seek([step.stop]),
        }
        if then.is_empty() {
            lines.stop_at_end();
        }
        match step.kind {
            ValueKind::List => lines.require(|text, _, stop| surely_ends_list(step, text, stop)),
            ValueKind::Number => lines.require(|text, start, stop| is_short_number(text, start, stop, 0)),
            ValueKind::Decimal => lines.require(|text, start, stop| is_short_number(text, start, stop, 1)),
            _ => {}
        }
        lines.store(step.slot, DASH);
        // With one needle, the search itself has shown that the stop byte is there.
        if then.len() == 1 && !has_second_needle { lines.pass(1) } else { lines.expect(then) }
    }
    // After a list with nothing behind it, a comma means more of the list.
    let ends_in_list = pattern.steps.last().is_some_and(|step| step.kind == ValueKind::List);
    lines.finish(if ends_in_list { &[] } else { BEFORE_MORE });
}

/// Scans CSV rows in lockstep. A row diverges unless it quotes the same cells as the first.
fn scan_all_cells(pattern: &Pattern, mut lines: Lockstep<'_>) {
    for (index, step) in pattern.steps.iter().enumerate() {
        let is_quoted = lines.ahead().starts_with(b"\"");
        let is_last = index + 1 == pattern.steps.len();
        lines.expect(&b"\""[..usize::from(is_quoted)]);
        lines.seek([b'"', if is_quoted { b'"' } else { step.stop }]);
        if is_last && !is_quoted {
            lines.stop_at_end();
        }
        if step.stop != b' ' {
            let is_space = |text: &[u8], at: usize| text.get(at) == Some(&b' ');
            lines.require(|text, start, stop| !is_space(text, start) & !is_space(text, stop.wrapping_sub(1)));
        }
        lines.store(step.slot, DASH);
        lines.expect(&[b'"', step.stop][usize::from(!is_quoted)..2 - usize::from(is_last)]);
    }
    lines.finish(&[]);
}

#[inline(never)]
fn scan_cells(pattern: &Pattern, text: &[u8], line: Range<usize>, values: &mut Values) -> bool {
    let mut at = line.start;
    let end = line.end;
    for step in &pattern.steps {
        let is_padding = |at: usize| text[at] == b' ' && step.stop != b' ';
        while at < end && is_padding(at) {
            at += 1;
        }
        let mut span = at..at;
        let mut escaped = false;
        if at < end && text[at] == b'"' {
            span = at + 1..find(text, at + 1, end, [b'"']);
            while span.end + 1 < end && text[span.end + 1] == b'"' {
                span.end = find(text, span.end + 2, end, [b'"']);
                escaped = true;
            }
            at = find(text, span.end, end, [step.stop]);
        } else {
            at = find(text, at, end, [step.stop]);
            span.end = at;
        }
        if !step.slot.field.is_empty() {
            while !span.is_empty() && is_padding(span.end - 1) {
                span.end -= 1;
            }
            values.set_with_escapes(step.slot, text, span, escaped);
        }
        at = (at + 1).min(end);
    }
    // A cell too many means that an unquoted separator has shifted the others.
    let separator = pattern.steps.first().map_or(b' ', |step| step.stop);
    text[at..end].iter().all(|&byte| byte == separator || byte == b' ')
}

/// Checks a list or a number quickly. It may refuse a good value, which [`scan_field_slowly`] then accepts.
#[inline(always)]
fn passes_quick_check(step: &PatternStep, text: &[u8], start: usize, stop: usize) -> bool {
    match step.kind {
        ValueKind::List => surely_ends_list(step, text, stop),
        ValueKind::Number => is_short_number(text, start, stop, 0),
        _ => is_short_number(text, start, stop, 1),
    }
}

#[inline(always)]
fn surely_ends_list(step: &PatternStep, text: &[u8], stop: usize) -> bool {
    (text.get(stop + 1) != Some(&b':')) & (step.stop != b',')
}

/// Why a field does not fit its step.
#[derive(PartialEq)]
enum Misfit {
    /// The line ends inside the field's quotes.
    CutOff,
    Other,
}

/// Sets the field and gives its end, in the cases that the shortcut in [`scan`] leaves.
#[inline(never)]
fn scan_field_slowly(
    step: &PatternStep,
    text: &[u8],
    start: usize,
    end: usize,
    values: &mut Values,
) -> Result<usize, Misfit> {
    let (stop, escaped) = match step.kind {
        ValueKind::Quoted => closing_quote(text, start, end),
        _ => (find_end(step, text, start, end).ok_or(Misfit::Other)?, false),
    };
    values.set_with_escapes(step.slot, text, start..stop, escaped);
    if step.then.is_at(text, stop, end) {
        Ok(stop)
    } else if stop == end && step.kind == ValueKind::Quoted {
        Err(Misfit::CutOff)
    } else {
        Err(Misfit::Other)
    }
}

/// Where an unquoted field ends, or `None` if its value is not of the step's kind.
fn find_end(step: &PatternStep, text: &[u8], start: usize, end: usize) -> Option<usize> {
    if step.kind == ValueKind::Text && step.then.bytes.is_empty() {
        return Some(end);
    }
    let mut stop = find(text, start, end, [step.stop]);
    match step.kind {
        ValueKind::Word => {}
        ValueKind::Text => {
            while stop < end && !step.then.is_at(text, stop, end) {
                stop = find(text, stop + 1, end, [step.stop]);
            }
        }
        ValueKind::List => {
            while stop < end
                && stop > start
                && (text[stop - 1] == b',' || text[stop..end].starts_with(b" : ") || text[..stop].ends_with(b" :"))
            {
                stop = find(text, stop + 1, end, [step.stop]);
            }
        }
        _ => {
            let value = &text[start..stop];
            let digits = value.strip_prefix(b"-").or(value.strip_prefix(b"+")).unwrap_or(value);
            let points = digits.iter().filter(|&&byte| byte == b'.').count();
            let is_numeric = !digits.is_empty()
                && points == usize::from(step.kind == ValueKind::Decimal)
                && digits.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.');
            return (is_numeric || value == b"-").then_some(stop);
        }
    }
    Some(stop)
}
