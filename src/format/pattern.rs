//! The layout of a line of delimited text, compiled for the text scanner: fields with fixed text between them.

use super::binding::{Binding, FieldSlot};
use super::definition::field_named;
use crate::input::bytes::{Literal, Needles};
use crate::model::field::Field;

#[derive(Clone, Debug)]
pub struct Pattern {
    /// The fixed text before the first field.
    pub prefix: Literal,
    pub steps: Vec<PatternStep>,
    pub escaping: Escaping,
}

/// How a value hides the characters that would otherwise end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escaping {
    Backslash,
    DoubledQuotes,
}

/// A field and the fixed text that follows it.
#[derive(Clone, Debug)]
pub struct PatternStep {
    pub slot: FieldSlot,
    pub kind: ValueKind,
    /// The byte at which the value usually ends.
    pub stop: u8,
    /// The stop byte, and the byte that starts an escape or continues a list, after which a stop byte may not be the end.
    pub needles: Needles,
    /// The fixed text, which begins with the stop byte unless it is empty.
    pub then: Literal,
}

/// What a value may hold. The order matters: for a kind before `List`, the scanner needs only to find where it stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueKind {
    /// Anything up to the stop byte.
    Word,
    /// Anything up to a quote that is not escaped.
    Quoted,
    /// Anything up to the whole of the fixed text that follows.
    Text,
    /// An nginx list, which runs on through ", " and " : ".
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
            let field = if name == "_" { None } else { Some(field_named(name)?) };
            let kind = match modifier {
                "" | "list" if before.ends_with('"') && after.starts_with('"') => ValueKind::Quoted,
                "" if after.is_empty() && matches!(field, Some(Field::Message | Field::MessagePart)) => ValueKind::Text,
                "" => ValueKind::Word,
                "text" => ValueKind::Text,
                "list" => ValueKind::List,
                "number" => ValueKind::Number,
                "decimal" => ValueKind::Decimal,
                _ => return Err(format!("`:{modifier}` is none of `:text`, `:list`, `:number` and `:decimal`")),
            };
            let stop = after.bytes().next().unwrap_or(b' ');
            let binding = field.map(|field| Binding { field, rank: 0 });
            steps.push(PatternStep::new(binding, kind, stop, after.as_bytes()));
        }
        Ok(Self { prefix: Literal::new(literals[0].as_bytes()), steps, escaping: Escaping::Backslash })
    }

    /// The pattern of the rows under a header.
    pub fn columns(bindings: &[Option<Binding>], separator: u8) -> Self {
        let step = |&binding| PatternStep::new(binding, ValueKind::Cell, separator, &[]);
        Self {
            prefix: Literal::default(),
            steps: bindings.iter().map(step).collect(),
            escaping: Escaping::DoubledQuotes,
        }
    }
}

impl PatternStep {
    fn new(binding: Option<Binding>, kind: ValueKind, stop: u8, then: &[u8]) -> Self {
        let second_needle = match kind {
            ValueKind::Quoted => b'\\',
            ValueKind::List => b',',
            _ => stop,
        };
        // With no text after it, nothing confirms where a field ends, so the scanner must not take its shortcut.
        let then = if then.is_empty() { Literal::new(then).without_fast_path() } else { Literal::new(then) };
        Self { slot: binding.into(), kind, stop, needles: Needles::new(stop, second_needle), then }
    }
}
