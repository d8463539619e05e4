//! The scanner for delimited text: a pattern of fields with fixed text between them, or a header's columns.

use std::ops::Range;

use super::lockstep::{DASH, Lockstep};
use super::values::{Escaping, Slot, Target, Values, is_missing};
use crate::input::bytes::{Literal, Needles, closing_quote, find, is_short_number};
use crate::model::field::Field;

/// A line may go on with fields that its pattern lacks, after one of these.
const BEFORE_MORE: &[u8] = b" \t,";

#[derive(Clone, Debug)]
pub struct Pattern {
    prefix: Literal,
    steps: Vec<Step>,
    pub escaping: Escaping,
}

/// A field and the text that follows it.
#[derive(Clone, Debug)]
struct Step {
    slot: Slot,
    kind: Kind,
    stop: u8,
    /// The stop byte, and the byte that would make it doubtful.
    needles: Needles,
    then: Literal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Plain,
    Quoted,
    /// Anything up to the whole of the next literal.
    Text,
    /// Runs on through ", " and " : ".
    List,
    Number,
    Decimal,
    /// A CSV cell, which may be quoted or padded, and may be left off the end of a row.
    Cell,
}

impl Pattern {
    /// Compiles the pattern language that `docs/formats.md` describes.
    pub fn compile(source: &str) -> Result<Self, String> {
        let mut literals = vec![String::new()];
        let mut fields = Vec::new();
        let mut rest = source;
        while let Some(character) = rest.chars().next() {
            if character == '{' && !rest.starts_with("{{") {
                let (field, after) = rest[1..].split_once('}').ok_or("a `{` is never closed")?;
                fields.push(field.split_once(':').unwrap_or((field, "")));
                literals.push(String::new());
                rest = after;
            } else {
                let doubled = rest.starts_with("{{") || rest.starts_with("}}");
                literals[fields.len()].push(character);
                rest = &rest[character.len_utf8() + usize::from(doubled)..];
            }
        }
        let mut steps = Vec::new();
        for (index, &(name, modifier)) in fields.iter().enumerate() {
            let before = &literals[index];
            let after = &literals[index + 1];
            if after.is_empty() && index + 1 < fields.len() {
                return Err(format!("nothing separates `{{{name}}}` from the next field"));
            }
            let field = (name != "_").then(|| Field::from_name(name)).transpose()?;
            let kind = match modifier {
                "" | "list" if before.ends_with('"') && after.starts_with('"') => Kind::Quoted,
                "" if after.is_empty() && matches!(field, Some(Field::Message | Field::MessagePart)) => Kind::Text,
                "" => Kind::Plain,
                "text" => Kind::Text,
                "list" => Kind::List,
                "number" => Kind::Number,
                "decimal" => Kind::Decimal,
                _ => return Err(format!("`:{modifier}` is none of `:text`, `:list`, `:number` and `:decimal`")),
            };
            let stop = after.bytes().next().unwrap_or(b' ');
            steps.push(Step::new(field.map(|field| Target { field, rank: 0 }), kind, stop, after.as_bytes()));
        }
        Ok(Self { prefix: Literal::new(literals[0].as_bytes()), steps, escaping: Escaping::Backslash })
    }

    /// The pattern of the rows under a header.
    pub fn columns(targets: &[Option<Target>], separator: u8) -> Self {
        let step = |&target| Step::new(target, Kind::Cell, separator, &[]);
        Self {
            prefix: Literal::default(),
            steps: targets.iter().map(step).collect(),
            escaping: Escaping::DoubledQuotes,
        }
    }

    /// Finds the fields of `text[line]`, and says whether the line fits the pattern.
    #[inline(never)]
    pub fn scan(&self, text: &[u8], line: Range<usize>, values: &mut Values) -> bool {
        values.clear();
        if self.escaping == Escaping::DoubledQuotes {
            return self.scan_cells(text, line, values);
        }
        let mut at = line.start + self.prefix.bytes.len();
        let end = line.end;
        if at > line.start && !self.prefix.is_at(text, line.start, end) {
            return false;
        }
        for step in &self.steps {
            let stop = match step.needles.find(text, at, end) {
                Some((stop, first))
                    if stop < end
                        && step.then.is_plainly_at(text, stop)
                        && (step.kind < Kind::List || step.is_surely_its_value(text, at, stop)) =>
                {
                    values.set(step.slot, at..stop, is_missing(stop - at, first));
                    stop
                }
                _ => match step.scan_carefully(text, at.min(end), end, values) {
                    Ok(stop) => stop,
                    // Syslog cuts long lines, and what is left of the last field is still good.
                    Err(is_cut_off) => {
                        return is_cut_off
                            && at <= end
                            && self.steps.last().is_some_and(|last| std::ptr::eq(last, step));
                    }
                },
            };
            at = stop + step.then.bytes.len();
        }
        at == end || (at < end && BEFORE_MORE.contains(&text[at]))
    }

    /// Does what [`Self::scan`] does, for a whole batch.
    pub fn scan_all(&self, mut lines: Lockstep<'_>) {
        if self.escaping == Escaping::DoubledQuotes {
            return self.scan_all_cells(lines);
        }
        lines.expect(&self.prefix.bytes);
        for step in &self.steps {
            let then = &step.then.bytes[..];
            let has_doubt = matches!(step.kind, Kind::Quoted | Kind::List);
            match step.kind {
                Kind::Text if then.is_empty() => lines.take_rest(),
                Kind::Quoted => lines.seek([step.stop, b'\\']),
                Kind::List => lines.seek([step.stop, b',']),
                _ => lines.seek([step.stop]),
            }
            if then.is_empty() {
                lines.stop_at_end();
            }
            match step.kind {
                Kind::List => lines.require(|text, _, stop| step.surely_ends_list(text, stop)),
                Kind::Number => lines.require(|text, start, stop| is_short_number(text, start, stop, 0)),
                Kind::Decimal => lines.require(|text, start, stop| is_short_number(text, start, stop, 1)),
                _ => {}
            }
            lines.keep(step.slot, DASH);
            if then.len() == 1 && !has_doubt { lines.pass(1) } else { lines.expect(then) }
        }
        // After a list with nothing behind it, a comma means more of the list.
        let ends_in_list = self.steps.last().is_some_and(|step| step.kind == Kind::List);
        lines.finish(if ends_in_list { &[] } else { BEFORE_MORE });
    }

    /// Takes a cell as quoted if the first line's is.
    fn scan_all_cells(&self, mut lines: Lockstep<'_>) {
        for (index, step) in self.steps.iter().enumerate() {
            let is_quoted = lines.ahead().starts_with(b"\"");
            let is_last = index + 1 == self.steps.len();
            lines.expect(&b"\""[..usize::from(is_quoted)]);
            lines.seek([b'"', if is_quoted { b'"' } else { step.stop }]);
            if is_last && !is_quoted {
                lines.stop_at_end();
            }
            if step.stop != b' ' {
                let is_space = |text: &[u8], at: usize| text.get(at) == Some(&b' ');
                lines.require(|text, start, stop| !is_space(text, start) & !is_space(text, stop.wrapping_sub(1)));
            }
            lines.keep(step.slot, DASH);
            lines.expect(&[b'"', step.stop][usize::from(!is_quoted)..2 - usize::from(is_last)]);
        }
        lines.finish(&[]);
    }

    #[inline(never)]
    fn scan_cells(&self, text: &[u8], line: Range<usize>, values: &mut Values) -> bool {
        let mut at = line.start;
        let end = line.end;
        for step in &self.steps {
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
            if step.slot.bit != 0 {
                while !span.is_empty() && is_padding(span.end - 1) {
                    span.end -= 1;
                }
                values.set_with_escapes(step.slot, text, span, escaped);
            }
            at = (at + 1).min(end);
        }
        // A cell too many means that an unquoted separator has shifted the others.
        let separator = self.steps.first().map_or(b' ', |step| step.stop);
        text[at..end].iter().all(|&byte| byte == separator || byte == b' ')
    }
}

impl Step {
    fn new(target: Option<Target>, kind: Kind, stop: u8, then: &[u8]) -> Self {
        let doubt = match kind {
            Kind::Quoted => b'\\',
            Kind::List => b',',
            _ => stop,
        };
        // With no text after it, nothing confirms where a field ends.
        let then = if then.is_empty() { Literal::new(then).never_plain() } else { Literal::new(then) };
        Self { slot: target.into(), kind, stop, needles: Needles::new(stop, doubt), then }
    }

    /// A quick test for the kinds that ask more of a value than where it stops. It may say no wrongly.
    #[inline(always)]
    fn is_surely_its_value(&self, text: &[u8], start: usize, stop: usize) -> bool {
        match self.kind {
            Kind::List => self.surely_ends_list(text, stop),
            Kind::Number => is_short_number(text, start, stop, 0),
            _ => is_short_number(text, start, stop, 1),
        }
    }

    #[inline(always)]
    fn surely_ends_list(&self, text: &[u8], stop: usize) -> bool {
        (text.get(stop + 1) != Some(&b':')) & (self.stop != b',')
    }

    /// Sets the field and gives its end. An error says whether the line is cut off inside quotes.
    #[inline(never)]
    fn scan_carefully(&self, text: &[u8], start: usize, end: usize, values: &mut Values) -> Result<usize, bool> {
        let (stop, escaped) = match self.kind {
            Kind::Quoted => closing_quote(text, start, end),
            _ => (self.find_end(text, start..find(text, start, end, [self.stop]), end).ok_or(false)?, false),
        };
        values.set_with_escapes(self.slot, text, start..stop, escaped);
        if self.then.is_at(text, stop, end) { Ok(stop) } else { Err(stop == end && self.kind == Kind::Quoted) }
    }

    /// Where the field ends, given where its stop byte first occurs.
    fn find_end(&self, text: &[u8], Range { start, end: mut stop }: Range<usize>, end: usize) -> Option<usize> {
        if self.kind == Kind::Text && self.then.bytes.is_empty() {
            return Some(end);
        }
        match self.kind {
            Kind::Plain => {}
            Kind::Text => {
                while stop < end && !self.then.is_at(text, stop, end) {
                    stop = find(text, stop + 1, end, [self.stop]);
                }
            }
            Kind::List => {
                while stop < end
                    && stop > start
                    && (text[stop - 1] == b',' || text[stop..end].starts_with(b" : ") || text[..stop].ends_with(b" :"))
                {
                    stop = find(text, stop + 1, end, [self.stop]);
                }
            }
            _ => {
                let value = &text[start..stop];
                let digits = value.strip_prefix(b"-").or(value.strip_prefix(b"+")).unwrap_or(value);
                let points = digits.iter().filter(|&&byte| byte == b'.').count();
                let is_numeric = !digits.is_empty()
                    && points == usize::from(self.kind == Kind::Decimal)
                    && digits.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.');
                return (is_numeric || value == b"-").then_some(stop);
            }
        }
        Some(stop)
    }
}
