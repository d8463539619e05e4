//! Takes lines through their wrappers and their format to the record reader, and works out which those are.
//!
//! The block reader chooses a line's path. The vector path is [`Parser::read_vector_batch`], the scalar path is
//! [`Parser::queue_scalar`] and [`Parser::read_scalar_batch`], and re-detection is [`Parser::identify`].

use std::ops::Range;

use super::decode::number::DecimalMark;
use super::decode::time::Sequence;
use super::options::Options;
use super::record::RecordReader;
use super::scan::batch::{BatchLines, LineBatch, ROWS};
use super::scan::delimited;
use super::scan::json::JsonScanner;
use super::scan::lockstep::Lockstep;
use super::scan::values::{ScannedLine, Values};
use super::sink::Sink;
use super::timing::duration_text;
use crate::format::catalog::{Catalog, Format};
use crate::format::layout;
use crate::format::layout::{Layer, Layout, Scan};
use crate::format::pattern::Escaping;
use crate::input::bytes::PADDING;
use crate::input::limits::SHORTEST_PIECE;
use crate::model::field::{FIELD_SLOTS, Field, FieldSet};
use crate::model::tally::Skip;
use crate::model::time::Micros;

/// The most layers that a line can have: its wrappers and its format.
const MAX_LAYERS: usize = 5;

/// The working space of one layer.
#[derive(Default)]
struct LayerScratch {
    values: Values,
    unescaped: Vec<u8>,
}

/// The state that all layers share. It is kept apart from their scratch space, which a scanned line borrows.
struct LayerReader<'a> {
    catalog: &'a Catalog,
    /// A scanner for each format, since each learns that format's keys.
    json: Vec<JsonScanner>,
    records: Box<RecordReader>,
    batch: LineBatch,
    /// The text of a batch whose lines were scanned one by one.
    copied: Vec<u8>,
}

pub struct Parser<'a> {
    reader: LayerReader<'a>,
    scratch: [LayerScratch; MAX_LAYERS],
    candidates: Vec<Layer>,
    /// Working space for [`Lockstep`], which is too large to make anew for each batch.
    ranks: Box<[[u8; ROWS]; FIELD_SLOTS]>,
    /// By format, the fields that its lines had a place for; none for a format that no line had.
    pub logged: Vec<FieldSet>,
}

impl<'a> Parser<'a> {
    pub fn new(options: &'a Options) -> Self {
        let catalog = &options.catalog;
        let json = catalog.0.iter().map(|_| JsonScanner::default()).collect();
        Self {
            reader: LayerReader {
                catalog,
                json,
                records: Box::new(RecordReader::new(options)),
                batch: LineBatch::default(),
                copied: Vec::new(),
            },
            ranks: bytemuck::zeroed_box(),
            scratch: Default::default(),
            candidates: layout::candidates(catalog),
            logged: vec![FieldSet::empty(); catalog.0.len()],
        }
    }

    /// Reads at most [`ROWS`] numbered lines in lockstep. Returns, for each, `None` if it gave a request.
    pub fn read_vector_batch(
        &mut self,
        layer: &Layer,
        text: &[u8],
        lines: impl Iterator<Item = (Range<usize>, u32)>,
        source: u32,
        sink: &mut Sink<'_>,
    ) -> &[Option<Skip>] {
        let LayerReader { catalog, json, batch, .. } = &mut self.reader;
        let mut count = 0;
        for (row, (line, number)) in (0..ROWS).zip(lines) {
            batch.wholes.set(row, trimmed(text, line));
            batch.numbers[row] = number;
            count = row + 1;
        }
        batch.count = count;
        let format = &catalog.0[layer.format];
        let json = &mut json[layer.format];
        let first = batch.wholes.get(0);
        let lockstep = Lockstep::new(text, batch, &mut self.ranks);
        let is_scanned = match &layer.scan {
            Scan::Pattern(index) => {
                delimited::scan_all(&format.patterns[*index], lockstep);
                true
            }
            Scan::Columns(columns) => {
                delimited::scan_all(&columns.pattern, lockstep);
                true
            }
            // The first line is scanned by itself, to teach the scanner the keys that the others must have.
            Scan::Json => {
                json.scan(&format.keys, text, first, &mut self.scratch[0].values).is_ok()
                    && json.scan_all(&format.keys, lockstep)
            }
            Scan::Regex => false,
        };
        if !is_scanned {
            batch.clear();
            return &[Some(Skip::Malformed); ROWS][..count];
        }
        self.read_batch(layer.format, text, source, sink)
    }

    /// Scans one line into the scalar batch. Call [`Self::read_scalar_batch`] when that is full, and before the
    /// layout changes.
    pub fn queue_scalar(&mut self, layout: &[Layer], text: &[u8], line: Range<usize>, number: u32) -> Result<(), Skip> {
        let line = self.reader.scan_layers(&mut self.scratch, layout, text, line)?;
        self.reader.batch.push(&line, number, &mut self.reader.copied);
        Ok(())
    }

    /// Reads the queued lines. Returns, for each, why it gave no request, or `None` if it gave one.
    pub fn read_scalar_batch(&mut self, layout: &[Layer], source: u32, sink: &mut Sink<'_>) -> &[Option<Skip>] {
        let count = self.reader.batch.count;
        let mut text = std::mem::take(&mut self.reader.copied);
        if let Some(layer) = layout.last().filter(|_| count > 0) {
            text.extend_from_slice(&[0; PADDING]);
            self.read_batch(layer.format, &text, source, sink);
        }
        text.clear();
        self.reader.copied = text;
        &self.reader.records.skips[..count]
    }

    fn read_batch(&mut self, format: usize, text: &[u8], source: u32, sink: &mut Sink<'_>) -> &[Option<Skip>] {
        let LayerReader { catalog, records, batch, .. } = &mut self.reader;
        records.read(BatchLines { batch, text }, &catalog.0[format].definition, source, sink);
        let skips = &records.skips[..batch.count];
        let of_requests = skips
            .iter()
            .zip(&batch.logged)
            .map(|(skip, &logged)| if skip.is_none() { logged } else { FieldSet::empty() });
        self.logged[format] |= of_requests.fold(FieldSet::empty(), |all, logged| all | logged);
        batch.clear();
        skips
    }

    /// When the line's request ended, if it parses.
    pub fn peek_end(&mut self, layout: &[Layer], text: &[u8], line: Range<usize>) -> Option<Micros> {
        let line = self.reader.scan_layers(&mut self.scratch, layout, text, line).ok()?;
        self.reader.check(&line, layout.last()?.format).ok()
    }

    /// The line's duration as it is written, if it scans and has one.
    pub fn peek_duration(&mut self, layout: &[Layer], text: &[u8], line: Range<usize>) -> Option<Vec<u8>> {
        let line = self.reader.scan_layers(&mut self.scratch, layout, text, line).ok()?;
        let LayerReader { batch, copied, .. } = &mut self.reader;
        batch.push(&line, 0, copied);
        let duration = duration_text(&BatchLines { batch, text: copied }.line(0)).0.to_vec();
        batch.clear();
        copied.clear();
        Some(duration).filter(|duration| !duration.is_empty())
    }

    /// Says how the file at hand writes its numbers, and where in time its next lines follow on.
    pub fn resume(&mut self, decimal_mark: Option<DecimalMark>, sequence: Sequence) {
        self.reader.records.timing_reader.decimal_mark = decimal_mark;
        self.reader.records.timing_reader.resume(sequence);
    }

    /// What a wrapper holds, and whether the next record continues it. Container runtimes split lines over 16 KiB.
    pub fn container_piece(&mut self, text: &[u8], line: Range<usize>) -> Option<(Vec<u8>, bool)> {
        let scratch = &mut self.scratch[0];
        let catalog = self.reader.catalog;
        self.candidates.iter().filter(|layer| catalog.0[layer.format].definition.splits_lines).find_map(|layer| {
            let line = self.reader.scan(layer, text, line.clone(), scratch).ok()?;
            let piece = [Field::MessagePart, Field::Message]
                .map(|field| line.get(field))
                .into_iter()
                .find(|piece| !piece.is_empty())?;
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
        self.reader.identify(&mut self.scratch, outer, &self.candidates, text, line)
    }
}

impl LayerReader<'_> {
    #[inline(always)]
    fn scan<'l>(
        &mut self,
        layer: &Layer,
        text: &'l [u8],
        line: Range<usize>,
        scratch: &'l mut LayerScratch,
    ) -> Result<ScannedLine<'l>, Skip> {
        let format = &self.catalog.0[layer.format];
        let LayerScratch { values, unescaped } = scratch;
        let whole = &text[line.clone()];
        let start = line.start;
        let (fits, escaping) = match &layer.scan {
            Scan::Json => {
                self.json[layer.format].scan(&format.keys, text, line, values)?;
                (values.marks == format.keys.all_marks(), Escaping::Backslash)
            }
            Scan::Pattern(index) => {
                (delimited::scan(&format.patterns[*index], text, line, values), Escaping::Backslash)
            }
            Scan::Columns(columns) => (delimited::scan(&columns.pattern, text, line, values), columns.pattern.escaping),
            Scan::Regex => (scan_regex(format, text, line, values), Escaping::Backslash),
        };
        if !fits {
            return Err(Skip::Malformed);
        }
        let text = values.resolve(text, escaping, unescaped);
        Ok(ScannedLine { values, text, whole, start })
    }

    /// When the line's request ended, or why the line is no request. It borrows the batch, so no line may be queued.
    fn check(&mut self, line: &ScannedLine<'_>, format: usize) -> Result<Micros, Skip> {
        self.batch.push(line, 0, &mut self.copied);
        self.records.check(BatchLines { batch: &self.batch, text: &self.copied }, &self.catalog.0[format].definition);
        self.batch.clear();
        self.copied.clear();
        self.records.skips[0].map_or(Ok(self.records.timings[0].ended_at), Err)
    }

    /// Scans through the wrappers to the request.
    #[inline(always)]
    fn scan_layers<'l>(
        &mut self,
        scratch: &'l mut [LayerScratch],
        layout: &[Layer],
        mut text: &'l [u8],
        mut span: Range<usize>,
    ) -> Result<ScannedLine<'l>, Skip> {
        for (depth, (layer, scratch)) in layout.iter().zip(scratch).enumerate() {
            let line = self.scan(layer, text, span, scratch)?;
            if depth + 1 == layout.len() {
                return Ok(line);
            }
            self.catalog.0[layer.format].definition.check_kind(line.get(Field::Kind))?;
            text = line.text;
            span = trimmed(text, line.values.span(Field::Message));
        }
        Err(Skip::Malformed)
    }

    /// Tries each of `outer` on the line, and each of `inner` on what a wrapper holds.
    fn identify(
        &mut self,
        scratch: &mut [LayerScratch],
        outer: &[Layer],
        inner: &[Layer],
        text: &[u8],
        span: Range<usize>,
    ) -> Result<Layout, Skip> {
        let [own, deeper @ ..] = scratch else { return Err(Skip::TooDeep) };
        let is_json = matches!(text[span.clone()], [b'{', ..] | [b'[', b'"', ..]);
        let mut reason = Skip::Malformed;
        for layer in outer.iter().filter(|layer| is_json || !matches!(layer.scan, Scan::Json)) {
            // A format that knows the record has ruled on it, and a general one must not overrule that.
            if reason == Skip::NotARequest && self.catalog.0[layer.format].definition.priority <= 0 {
                break;
            }
            let found = match self.scan(layer, text, span.clone(), own) {
                Ok(line) => match self.check(&line, layer.format) {
                    Ok(_) => Ok(Layout::new()),
                    // A record that is no request but holds a message is a wrapper.
                    Err(Skip::MissingField) if line.logs(Field::Message) => {
                        let message = trimmed(line.text, line.values.span(Field::Message));
                        self.identify(deeper, inner, inner, line.text, message)
                    }
                    Err(reason) => Err(reason),
                },
                Err(reason) => Err(reason),
            };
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
    let Some((regex, bindings)) = &format.regex else { return false };
    let Some(groups) = regex.captures(&text[line.clone()]) else { return false };
    for (group, binding) in groups.iter().zip(bindings) {
        if let Some(binding) = *binding {
            let span = group.map_or(0..0, |group| line.start + group.start()..line.start + group.end());
            values.set_with_escapes(Some(binding).into(), text, span, false);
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
