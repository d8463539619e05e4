//! The scanner for delimited text: a pattern of fields with fixed text between them, or a header's columns.

use std::ops::Range;

use super::bytes::{Literal, closing_quote, find};
use super::values::{Escaping, Target, Values};
use crate::ingest::field::Field;

#[derive(Clone, Debug)]
pub struct Pattern {
    prefix: Literal,
    steps: Vec<Step>,
    pub escaping: Escaping,
}

/// A field and the text that follows it.
#[derive(Clone, Debug)]
struct Step {
    target: Option<Target>,
    kind: Kind,
    stop: u8,
    then: Literal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        let (mut literals, mut fields, mut rest) = (vec![String::new()], Vec::new(), source);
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
            let (before, after) = (&literals[index], &literals[index + 1]);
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
            let (stop, then) = (after.bytes().next().unwrap_or(b' '), Literal::new(after.as_bytes()));
            steps.push(Step { target: field.map(|field| Target { field, rank: 0 }), kind, stop, then });
        }
        Ok(Self { prefix: Literal::new(literals[0].as_bytes()), steps, escaping: Escaping::Backslash })
    }

    /// The pattern of the rows under a header.
    pub fn columns(targets: &[Option<Target>], separator: u8) -> Self {
        let step = |&target| Step { target, kind: Kind::Cell, stop: separator, then: Literal::default() };
        Self {
            prefix: Literal::default(),
            steps: targets.iter().map(step).collect(),
            escaping: Escaping::DoubledQuotes,
        }
    }

    /// Finds the fields of `text[line]`, and says whether the line fits the pattern.
    #[inline]
    pub fn scan(&self, text: &[u8], line: Range<usize>, values: &mut Values) -> bool {
        values.clear();
        if self.escaping == Escaping::DoubledQuotes {
            return self.scan_cells(text, line, values);
        }
        let (mut at, end) = (line.start + self.prefix.bytes.len(), line.end);
        if !self.prefix.is_at(text, line.start, end) {
            return false;
        }
        for (index, step) in self.steps.iter().enumerate() {
            let (mut stop, escaped) = match step.kind {
                Kind::Quoted => closing_quote(text, at, end),
                _ => (find(text, at, end, [step.stop]), false),
            };
            if !step.ends_plainly(text, at, stop) {
                let Some(true_stop) = step.find_end(text, at..stop, end) else { return false };
                stop = true_stop;
            }
            if let Some(target) = step.target {
                values.set(target, text, at..stop, escaped);
            }
            if !step.then.is_at(text, stop, end) {
                // Syslog cuts long lines, and what is left of the last field is still good.
                return stop == end && step.kind == Kind::Quoted && index + 1 == self.steps.len();
            }
            at = stop + step.then.bytes.len();
        }
        at == end || matches!(text[at], b' ' | b'\t' | b',')
    }

    fn scan_cells(&self, text: &[u8], line: Range<usize>, values: &mut Values) -> bool {
        let (mut at, end) = (line.start, line.end);
        for step in &self.steps {
            let is_padding = |at: usize| text[at] == b' ' && step.stop != b' ';
            while at < end && is_padding(at) {
                at += 1;
            }
            let (mut span, mut escaped) = (at..at, false);
            if at < end && text[at] == b'"' {
                span = at + 1..find(text, at + 1, end, [b'"']);
                while span.end + 1 < end && text[span.end + 1] == b'"' {
                    (span.end, escaped) = (find(text, span.end + 2, end, [b'"']), true);
                }
                at = find(text, span.end, end, [step.stop]);
            } else {
                at = find(text, at, end, [step.stop]);
                span.end = at;
            }
            if let Some(target) = step.target {
                while !span.is_empty() && is_padding(span.end - 1) {
                    span.end -= 1;
                }
                values.set(target, text, span, escaped);
            }
            at = (at + 1).min(end);
        }
        // A cell too many means that an unquoted separator has shifted the others.
        let separator = self.steps.first().map_or(b' ', |step| step.stop);
        text[at..end].iter().all(|&byte| byte == separator || byte == b' ')
    }
}

impl Step {
    /// A quick test that the field is `text[start..stop]`, which spares most lines [`Self::find_end`].
    #[inline(always)]
    fn ends_plainly(&self, text: &[u8], start: usize, stop: usize) -> bool {
        match self.kind {
            Kind::Plain | Kind::Quoted => true,
            Kind::List => {
                matches!(text.get(stop.wrapping_sub(1)..stop + 2), Some(&[before, _, after]) if before != b',' && before != b':' && after != b':')
            }
            Kind::Number => matches!(text[start..stop], [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'] | [b'0'..=b'9']),
            _ => false,
        }
    }

    /// Where the field ends, given where its stop byte first occurs.
    #[inline(never)]
    fn find_end(&self, text: &[u8], Range { start, end: mut stop }: Range<usize>, end: usize) -> Option<usize> {
        if self.kind == Kind::Text && self.then.bytes.is_empty() {
            return Some(end);
        }
        match self.kind {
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
