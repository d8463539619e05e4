//! Reads one line through its wrappers and its format, and works out which those are.

use std::ops::Range;

use super::Options;
use super::catalog::{Catalog, Format};
use super::field::Field;
use super::layout::{self, Layer, Layout, Scan};
use super::names::CallerRef;
use super::record::{Essentials, Record, RecordReader};
use super::scan::json::JsonScanner;
use super::scan::values::{Escaping, Line, Values};
use super::sink::Sink;
use super::tally::Skip;
use crate::request::Micros;

const MAX_LAYERS: usize = 5;
pub const MAX_LINE: usize = 1 << 20;
/// Container runtimes cut lines at 16 KiB, so a shorter record seldom needs the next.
pub const SHORTEST_PIECE: usize = 16_000;

/// The working space of one layer.
#[derive(Default)]
struct Level {
    values: Values,
    unescaped: Vec<u8>,
}

/// What all layers share.
struct Tools<'a> {
    catalog: &'a Catalog,
    json: Vec<JsonScanner>,
    records: RecordReader,
}

pub struct Parser<'a> {
    tools: Tools<'a>,
    levels: [Level; MAX_LAYERS],
    candidates: Vec<Layer>,
    /// By format, the fields that its lines had a place for; 0 for a format that no line had.
    pub logged: Vec<u64>,
}

impl<'a> Parser<'a> {
    pub fn new(options: &'a Options) -> Self {
        let catalog = &options.catalog;
        let json = catalog.0.iter().map(|_| JsonScanner::default()).collect();
        Self {
            tools: Tools { catalog, json, records: RecordReader::new(options) },
            levels: Default::default(),
            candidates: layout::candidates(catalog),
            logged: vec![0; catalog.0.len()],
        }
    }

    #[inline(always)]
    pub fn read(
        &mut self,
        layout: &[Layer],
        text: &[u8],
        line: Range<usize>,
        sink: &mut Sink<'_>,
        out: &mut Record,
    ) -> Result<(), Skip> {
        let Self { tools, levels, logged, .. } = self;
        let (line, format, essentials) = tools.unwrap(levels, layout, text, line)?;
        logged[format] |= line.values.logged;
        tools.records.read(&line, &tools.catalog.0[format].definition, essentials, sink, out);
        Ok(())
    }

    /// Gives the caller of a line that [`Self::read`] has read.
    #[cold]
    pub fn introduce(&mut self, layout: &[Layer], text: &[u8], line: Range<usize>, sink: &mut Sink<'_>) -> CallerRef {
        let Self { tools, levels, .. } = self;
        let Ok((line, format, _)) = tools.unwrap(levels, layout, text, line) else { return CallerRef::default() };
        tools.records.introduce(&line, &tools.catalog.0[format].definition, sink)
    }

    /// When the line's request ended, if it parses.
    pub fn peek(&mut self, layout: &[Layer], text: &[u8], line: Range<usize>) -> Option<Micros> {
        self.tools.unwrap(&mut self.levels, layout, text, line).ok().map(|(.., essentials)| essentials.ended_at())
    }

    /// What a wrapper holds, and whether the next record continues it. Container runtimes split lines over 16 KiB.
    pub fn piece(&mut self, text: &[u8], line: Range<usize>) -> Option<(Vec<u8>, bool)> {
        let Level { values, unescaped } = &mut self.levels[0];
        let catalog = self.tools.catalog;
        self.candidates.iter().filter(|layer| catalog.0[layer.format].definition.splits_lines).find_map(|layer| {
            let line = self.tools.scan(layer, text, line.clone(), (&mut *values, &mut *unescaped)).ok()?;
            let piece = line.value(Field::MessagePart).or(line.value(Field::Message))?;
            // Docker marks a line's last piece only by keeping its newline.
            let is_open = line.logs(Field::MessagePart)
                || (matches!(layer.scan, Scan::Json) && piece.len() >= SHORTEST_PIECE && !piece.ends_with(b"\n"));
            Some((piece.to_vec(), is_open))
        })
    }

    /// The best layout that reads the line, trying `header`'s columns first, or the most telling reason why none does.
    pub fn identify(&mut self, header: Option<&Layer>, text: &[u8], line: Range<usize>) -> Result<Layout, Skip> {
        // Under a header, a row that fails must not be taken for some other format.
        let outer = header.map_or(&self.candidates[..], std::slice::from_ref);
        self.tools.identify(&mut self.levels, outer, &self.candidates, text, line)
    }
}

impl Tools<'_> {
    #[inline(always)]
    fn scan<'l>(
        &mut self,
        layer: &Layer,
        text: &'l [u8],
        line: Range<usize>,
        level: (&'l mut Values, &'l mut Vec<u8>),
    ) -> Result<Line<'l>, Skip> {
        let (format, (values, unescaped)) = (&self.catalog.0[layer.format], level);
        let whole = &text[line.clone()];
        let (fits, escaping) = match &layer.scan {
            Scan::Json => {
                self.json[layer.format].scan(&format.keys, text, line, values)?;
                (values.marks == format.keys.all_marks(), Escaping::Backslash)
            }
            Scan::Pattern(index) => (format.patterns[*index].scan(text, line, values), Escaping::Backslash),
            Scan::Columns(columns) => (columns.pattern.scan(text, line, values), columns.pattern.escaping),
            Scan::Regex => (scan_regex(format, text, line, values), Escaping::Backslash),
        };
        if !fits {
            return Err(Skip::Malformed);
        }
        let text = values.resolve(text, escaping, unescaped);
        Ok(Line { values, text, whole })
    }

    /// Scans through the wrappers to the request.
    #[inline(always)]
    fn unwrap<'l>(
        &mut self,
        levels: &'l mut [Level],
        layout: &[Layer],
        mut text: &'l [u8],
        mut span: Range<usize>,
    ) -> Result<(Line<'l>, usize, Essentials), Skip> {
        for (depth, (layer, Level { values, unescaped })) in layout.iter().zip(levels).enumerate() {
            let line = self.scan(layer, text, span, (values, unescaped))?;
            if depth + 1 == layout.len() {
                return Ok((line, layer.format, self.records.check(&line, &self.catalog.0[layer.format].definition)?));
            }
            self.catalog.0[layer.format].definition.check_kind(line.get(Field::Kind))?;
            (text, span) = (line.text, trimmed(line.text, line.values.span(Field::Message)));
        }
        Err(Skip::Malformed)
    }

    fn identify(
        &mut self,
        levels: &mut [Level],
        outer: &[Layer],
        inner: &[Layer],
        text: &[u8],
        span: Range<usize>,
    ) -> Result<Layout, Skip> {
        let [Level { values, unescaped }, deeper @ ..] = levels else { return Err(Skip::TooDeep) };
        let is_json = matches!(text[span.clone()], [b'{', ..] | [b'[', b'"', ..]);
        let mut reason = Skip::Malformed;
        for layer in outer.iter().filter(|layer| is_json || !matches!(layer.scan, Scan::Json)) {
            // A format that knows the record has ruled on it, and a general one must not overrule that.
            if reason == Skip::NotARequest && self.catalog.0[layer.format].definition.priority <= 0 {
                break;
            }
            let found =
                self.scan(layer, text, span.clone(), (&mut *values, &mut *unescaped)).and_then(|line| {
                    match self.records.check(&line, &self.catalog.0[layer.format].definition) {
                        Err(Skip::MissingField) if line.logs(Field::Message) => {
                            let message = trimmed(line.text, line.values.span(Field::Message));
                            self.identify(deeper, inner, inner, line.text, message)
                        }
                        checked => checked.map(|_| Vec::new()),
                    }
                });
            match found {
                Ok(mut layout) => {
                    layout.insert(0, layer.clone());
                    return Ok(layout);
                }
                Err(limit @ (Skip::TooDeep | Skip::TooManyFields)) => return Err(limit),
                Err(other) => reason = reason.max(other),
            }
        }
        Err(reason)
    }
}

fn scan_regex(format: &Format, text: &[u8], line: Range<usize>, values: &mut Values) -> bool {
    values.clear();
    let Some((regex, targets)) = &format.regex else { return false };
    let Some(groups) = regex.captures(&text[line.clone()]) else { return false };
    for (group, target) in groups.iter().zip(targets) {
        if let Some(target) = *target {
            let span = group.map_or(0..0, |group| line.start + group.start()..line.start + group.end());
            values.set_with_escapes(Some(target).into(), text, span, false);
        }
    }
    true
}

/// Drops the white space around a line.
#[inline(always)]
pub fn trimmed(text: &[u8], mut span: Range<usize>) -> Range<usize> {
    if let [b'!'..=b'~', .., b'!'..=u8::MAX] = text[span.clone()] {
        return span;
    }
    while !span.is_empty() && matches!(text[span.end - 1], b'\n' | b'\r' | b' ') {
        span.end -= 1;
    }
    while !span.is_empty() && matches!(text[span.start], b' ' | 0) {
        span.start += 1;
    }
    // Files that were joined with `cat` keep their byte-order marks.
    if !span.is_empty() && text[span.start] == 0xef && text[span.clone()].starts_with("\u{feff}".as_bytes()) {
        span.start += 3;
    }
    span
}
