//! Reads a block of whole lines, and accounts for each one.

use std::ops::Range;
use std::sync::Arc;

use super::decode::number::DecimalMark;
use super::decode::time;
use super::decode::time::Sequence;
use super::parser::{Parser, trimmed};
use super::scan::batch::ROWS;
use super::sink::{Collector, Sink};
use crate::format::layout;
use crate::format::layout::{FIELDS_DIRECTIVE, Layer, Layout, Scan};
use crate::input::bytes::split_lines;
use crate::input::limits::{MAX_LINE, SHORTEST_PIECE};
use crate::model::field::Field;
use crate::model::tally::{Example, Skip};
use crate::model::time::{MINUTE, Micros};
use crate::redact::preview;

/// A file's format is the one that reads most of its first requests, looked for in so many lines.
const VOTES: usize = 9;
const LINES_SEARCHED: usize = 200;
/// A title, a few notes and empty rows may stand above a header.
const LINES_BEFORE_HEADER: usize = 20;

/// JSON lines may have a few sets of keys, and rows a few ways of quoting. Each takes a pass.
const MOST_PASSES: usize = 3;
/// After this many batches whose lines were mostly unlike the first, the rest of the block is read line by line.
const MOST_MIXED_BATCHES: usize = 3;

/// What is known of a file at the start of a block.
#[derive(Clone, Default)]
pub struct Context {
    pub name: Arc<str>,
    pub source: u32,
    pub layout: Layout,
    /// The number of the header's line; lines up to it are no data.
    pub header_line: u64,
    /// The number of the block's first line.
    pub line: u64,
    pub decimal_mark: Option<DecimalMark>,
    pub sequence: Sequence,
    /// The block lies near a change of the clocks, where a stamp's meaning depends on the line before it.
    pub must_keep_order: bool,
}

impl Context {
    fn header(&self) -> Option<&Layer> {
        self.layout.first().filter(|layer| matches!(layer.scan, Scan::Columns(_)))
    }

    /// The separator of a CSV file, whose quoted cells may hold newlines.
    pub fn csv_separator(&self) -> Option<u8> {
        let Scan::Columns(columns) = &self.layout.first()?.scan else { return None };
        (!columns.header.starts_with(FIELDS_DIRECTIVE)).then_some(columns.separator)
    }
}

pub struct BlockReader<'a> {
    parser: Parser<'a>,
    pub sink: Sink<'a>,
    /// The pieces so far of a line that a container runtime split.
    pieces: Vec<u8>,
    /// Where each line of the block starts.
    starts: Vec<u32>,
    /// The lines that the parser has queued, by their index in the block.
    queued: Vec<u32>,
}

fn lines(block: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', block).map(move |end| std::mem::replace(&mut start, end + 1)..end)
}

#[inline(always)]
fn line_at(starts: &[u32], index: u32) -> Range<usize> {
    starts[index as usize] as usize..starts[index as usize + 1] as usize - 1
}

impl<'a> BlockReader<'a> {
    pub fn new(collector: &'a Collector<'a>) -> Self {
        Self {
            parser: Parser::new(collector.options),
            sink: Sink::new(collector),
            pieces: Vec::new(),
            starts: Vec::new(),
            queued: Vec::new(),
        }
    }

    /// Works out the layout from a file's first lines.
    pub fn recognise(&mut self, head: &[u8], context: &mut Context) {
        let catalog = &self.sink.collector.options.catalog;
        // Which mark it is makes no difference to whether a line is a request.
        self.parser.resume(Some(DecimalMark::Point), context.sequence);
        let mut header = None;
        let mut votes = Vec::<Layout>::new();
        for (index, line) in lines(head).take(LINES_SEARCHED).enumerate().filter(|(_, line)| line.len() <= MAX_LINE) {
            let (line, next) = (trimmed(head, line.clone()), line.end + 1);
            match self.parser.identify(header.as_ref(), head, line.clone()) {
                Ok(layout) => votes.push(layout),
                Err(_) if header.is_none() && votes.is_empty() && index < LINES_BEFORE_HEADER => {
                    header = layout::from_header(catalog, &head[line], &head[next..]);
                    context.header_line = if header.is_some() { index as u64 + 1 } else { 0 };
                }
                Err(_) => {}
            }
            if votes.len() == VOTES {
                break;
            }
        }
        let winner = votes.iter().rev().max_by_key(|layout| votes.iter().filter(|other| other == layout).count());
        context.layout = winner.cloned().unwrap_or_else(|| header.into_iter().collect());
        context.decimal_mark = self.sink.collector.options.decimal_mark.or_else(|| self.decimal_mark(head, context));
    }

    /// What the durations in a file's first lines show of its decimal mark.
    fn decimal_mark(&mut self, head: &[u8], context: &Context) -> Option<DecimalMark> {
        let mut whole_numbers = 0;
        let mut with_comma = 0;
        for line in lines(head).take(LINES_SEARCHED).skip(context.header_line as usize) {
            let Some(duration) = self.parser.peek_duration(&context.layout, head, trimmed(head, line)) else {
                continue;
            };
            if let Some(mark) = DecimalMark::shown_by(&duration) {
                return Some(mark);
            }
            whole_numbers += usize::from(duration.iter().all(u8::is_ascii_digit));
            with_comma += usize::from(duration.contains(&b','));
        }
        // Among whole numbers, a mark groups thousands. Spreadsheets that save with semicolons have decimal commas.
        match context.csv_separator() {
            _ if with_comma > 0 && whole_numbers >= with_comma => Some(DecimalMark::Point),
            Some(b';') if with_comma > 0 || whole_numbers > 0 => Some(DecimalMark::Comma),
            _ if whole_numbers > 0 && with_comma == 0 => Some(DecimalMark::Point),
            _ => None,
        }
    }

    /// Moves `context.sequence` past a block. Only a zone with summer time needs that.
    fn follow_time(&mut self, block: &[u8], context: &mut Context) {
        let zone = &self.sink.collector.options.time_zone;
        if zone.to_fixed_offset().is_ok() {
            return;
        }
        let starts = std::mem::take(&mut self.starts);
        let indexes = 0..starts.len() as u32 - 1;
        let time_of = |parser: &mut Parser<'_>, index: u32| {
            parser.peek(&context.layout, block, trimmed(block, line_at(&starts, index)))
        };
        self.parser.resume(context.decimal_mark, context.sequence);
        let first = indexes.clone().find_map(|index| time_of(&mut self.parser, index));
        let last = indexes.clone().rev().find_map(|index| time_of(&mut self.parser, index));
        let mut sequence = context.sequence;
        let mut is_near_change = false;
        if let Some((first, last)) = first.zip(last) {
            is_near_change = time::is_near_clock_change(zone, first, last);
            if is_near_change {
                // Most steps from one line to the next go the log's way, whatever the clocks do.
                self.parser.resume(context.decimal_mark, sequence);
                let times: Vec<Micros> = indexes.clone().filter_map(|index| time_of(&mut self.parser, index)).collect();
                let steps = times.windows(2).map(|pair| (pair[1] - pair[0]).signum());
                sequence.is_descending = match steps.sum::<i64>() {
                    0 => sequence.is_descending,
                    balance => balance < 0,
                };
                self.parser.resume(context.decimal_mark, sequence);
                let last = indexes.fold(None, |last, index| time_of(&mut self.parser, index).or(last));
                sequence.previous = last;
            } else {
                sequence.previous = Some(last);
            }
        }
        context.sequence = sequence;
        context.must_keep_order = is_near_change;
        self.starts = starts;
    }

    /// Moves `context` past a block, whose `#Fields` lines may change the layout for what follows.
    ///
    /// Returns the context to read the block in.
    pub fn advance(&mut self, block: &[u8], context: &mut Context) -> Context {
        let mut before = context.clone();
        split_lines(block, &mut self.starts);
        self.follow_time(block, context);
        before.sequence.is_descending = context.sequence.is_descending;
        before.must_keep_order = context.must_keep_order;
        context.line += self.starts.len() as u64 - 1;
        if context.header().is_some() && context.csv_separator().is_none() {
            let start = memchr::memmem::rfind(block, FIELDS_DIRECTIVE).filter(|&at| at == 0 || block[at - 1] == b'\n');
            if let Some((start, length)) =
                start.and_then(|start| Some((start, memchr::memchr(b'\n', &block[start..])?)))
            {
                self.follow_directive(block, start..start + length, context);
            }
        }
        before
    }

    fn follow_directive(&self, block: &[u8], line: Range<usize>, context: &mut Context) {
        let catalog = &self.sink.collector.options.catalog;
        let previous = context.header().cloned();
        // With no row in this block to show the separator, it stays as it was.
        let row = match previous.map(|layer| layer.scan) {
            Some(Scan::Columns(columns)) if columns.separator == b'\t' => &b"-\t-"[..],
            _ => &block[line.end..],
        };
        context.layout = layout::from_header(catalog, &block[line], row).into_iter().collect();
    }

    /// Reads the block that [`Self::advance`] was last given, which is `buffer[..length]`. The rest is padding.
    #[inline(never)]
    pub fn read(&mut self, buffer: &[u8], length: usize, mut context: Context) {
        let block = &buffer[..length];
        self.parser.resume(context.decimal_mark, context.sequence);
        if self.sink.collector.options.skip_before.is_some_and(|limit| self.is_before(block, &context, limit)) {
            return self.sink.tally.skip(Skip::OutOfRange, self.starts.len() as u64 - 1);
        }
        self.parser.resume(context.decimal_mark, context.sequence);
        let first = context.line;
        let count = self.starts.len() as u32 - 1;
        let is_utf8 = simdutf8::basic::from_utf8(block).is_ok();
        let skipped_before = self.sink.tally.lines;
        let mut unread: Vec<u32> = (0..count).collect();
        let has_directive = || memchr::memmem::find(block, FIELDS_DIRECTIVE).is_some();
        if is_utf8 && !context.must_keep_order && !(context.header().is_some() && has_directive()) {
            self.read_alike(buffer, &mut unread, &context);
        }
        for index in unread {
            let whole = line_at(&self.starts, index);
            let number = first + u64::from(index);
            let is_ordinary = is_utf8
                && whole.len() < SHORTEST_PIECE
                && self.pieces.is_empty()
                && number > context.header_line
                && !block[whole.clone()].starts_with(FIELDS_DIRECTIVE);
            if !is_ordinary
                || self.parser.queue(&context.layout, buffer, trimmed(buffer, whole), number as u32).is_err()
            {
                self.flush(block, first, &mut context);
                self.settle(block, first, index, &mut context);
                continue;
            }
            self.queued.push(index);
            if self.queued.len() == ROWS {
                self.flush(block, first, &mut context);
            }
        }
        self.flush(block, first, &mut context);
        self.pieces.clear();
        let used = u64::from(count) - (self.sink.tally.lines - skipped_before);
        self.sink.tally.used += used;
        self.sink.tally.lines += used;
    }

    /// Reads the lines that can be scanned together, and leaves the others in `unread`.
    fn read_alike(&mut self, buffer: &[u8], unread: &mut Vec<u32>, context: &Context) {
        let [layer] = &context.layout[..] else { return };
        let is_plain = |&index: &u32| {
            line_at(&self.starts, index).len() < SHORTEST_PIECE && context.line + u64::from(index) > context.header_line
        };
        let lengths = self.starts.iter().zip(&self.starts[1..]).map(|(start, next)| next - start);
        let is_all_plain = context.line > context.header_line
            && (lengths.fold(0, |all, length| all | length) as usize) < SHORTEST_PIECE;
        let passes = if matches!(layer.scan, Scan::Pattern(_)) { 1 } else { MOST_PASSES };
        let mut mixed = 0;
        for _ in 0..passes {
            for indexes in std::mem::take(unread).chunks(ROWS) {
                if mixed == MOST_MIXED_BATCHES || !(is_all_plain || indexes.iter().all(is_plain)) {
                    unread.extend_from_slice(indexes);
                    continue;
                }
                let numbered = |&index: &u32| (line_at(&self.starts, index), (context.line as u32).wrapping_add(index));
                let skips =
                    self.parser.read_alike(layer, buffer, indexes.iter().map(numbered), context.source, &mut self.sink);
                let left = skips.iter().filter(|skip| skip.is_some()).count();
                if left > 0 {
                    unread.extend(indexes.iter().zip(skips).filter_map(|(&index, skip)| skip.and(Some(index))));
                    mixed += usize::from(4 * left > 3 * indexes.len());
                }
            }
        }
    }

    /// Reads the queued lines of a block whose first line has the number `first`.
    fn flush(&mut self, block: &[u8], first: u64, context: &mut Context) {
        let skips = self.parser.read_queued(&context.layout, context.source, &mut self.sink);
        let left: Vec<u32> =
            self.queued.drain(..).zip(skips).filter_map(|(index, skip)| skip.and(Some(index))).collect();
        left.into_iter().for_each(|index| self.settle(block, first, index, context));
    }

    /// Reads or skips a line that its file's layout did not read.
    fn settle(&mut self, block: &[u8], first: u64, index: u32, context: &mut Context) {
        let line = line_at(&self.starts, index);
        context.line = first + u64::from(index);
        if let Err(reason) = self.read_unusual(block, line.clone(), context) {
            self.skip(reason, &block[line], context);
        }
    }

    fn read_now(&mut self, layout: &[Layer], text: &[u8], line: Range<usize>, context: &Context) -> Result<(), Skip> {
        self.parser.queue(layout, text, line, context.line as u32)?;
        self.parser.read_queued(layout, context.source, &mut self.sink)[0].map_or(Ok(()), Err)
    }

    #[cold]
    fn read_unusual(&mut self, block: &[u8], whole: Range<usize>, context: &mut Context) -> Result<(), Skip> {
        let line = trimmed(block, whole.clone());
        let text = &block[line.clone()];
        if text.len() > MAX_LINE {
            return Err(Skip::TooLong);
        } else if text.iter().all(|byte| b" \t,;|\"".contains(byte)) {
            return Err(Skip::Blank);
        } else if text.starts_with(FIELDS_DIRECTIVE) {
            self.follow_directive(block, line, context);
            return Err(Skip::Header);
        }
        let repeats_header =
            matches!(context.header(), Some(Layer { scan: Scan::Columns(columns), .. }) if columns.header == text);
        if text.starts_with(b"#") || repeats_header || context.line <= context.header_line {
            return Err(Skip::Header);
        }
        simdutf8::basic::from_utf8(text).map_err(|_| Skip::NotUtf8)?;
        // A piece may end in a space that belongs to the line.
        if let Some((piece, is_open)) =
            self.parser.piece(block, line.start..whole.end - usize::from(block[..whole.end].ends_with(b"\r")))
            && (is_open || !self.pieces.is_empty())
        {
            self.pieces.truncate(MAX_LINE);
            self.pieces.extend_from_slice(&piece);
            if is_open {
                return Err(Skip::Continued);
            }
            let joined = std::mem::take(&mut self.pieces);
            return if joined.len() > MAX_LINE {
                Err(Skip::TooLong)
            } else {
                self.read_alone(&joined, trimmed(&joined, 0..joined.len()), context)
            };
        }
        self.pieces.clear();
        // A line cut out of a JSON array keeps its comma.
        self.read_alone(block, line.start..line.end - usize::from(text.ends_with(b"},")), context)
    }

    /// Reads a line that may not be laid out like the rest of its file.
    fn read_alone(&mut self, text: &[u8], line: Range<usize>, context: &Context) -> Result<(), Skip> {
        match self.read_now(&context.layout, text, line.clone(), context) {
            Err(Skip::Malformed | Skip::MissingField | Skip::BadStatus | Skip::BadTime | Skip::BadDuration) => {
                let layout = self.parser.identify(context.header(), text, line.clone())?;
                self.read_now(&layout, text, line, context)
            }
            ruling => ruling,
        }
    }

    pub fn skip(&mut self, reason: Skip, line: &[u8], context: &Context) {
        let tally = &mut self.sink.tally;
        tally.skip(reason, 1);
        if reason.is_loss() && tally.wants_example() {
            let source = context.name.to_string();
            tally.examples.push(Example {
                source,
                line: context.line,
                reason,
                text: preview::shape(line.trim_ascii()),
            });
        }
    }

    /// Whether lines from all over the block are in time order and before `limit`, so that it need not be parsed.
    fn is_before(&mut self, block: &[u8], context: &Context, limit: Micros) -> bool {
        const PROBES: usize = 16;
        let mut times = Vec::new();
        for probe in 0..=PROBES {
            let inside = (block.len() - 1) * probe / PROBES;
            let start = memchr::memrchr(b'\n', &block[..inside]).map_or(0, |at| at + 1);
            let end = memchr::memchr(b'\n', &block[inside..]).map_or(block.len(), |length| inside + length);
            match self.parser.peek(&context.layout, block, trimmed(block, start..end)) {
                Some(time) if time < limit => times.push(time),
                _ => return false,
            }
        }
        times.is_sorted_by(|earlier, later| *earlier <= later + MINUTE)
    }
}

impl Drop for BlockReader<'_> {
    fn drop(&mut self) {
        let formats = self.sink.collector.options.catalog.0.iter().map(|format| &format.definition);
        for (format, &logged) in formats.zip(&self.parser.logged).filter(|(_, logged)| !logged.is_empty()) {
            self.sink.tally.formats.insert(format.name.clone());
            self.sink.tally.fields.extend(logged);
            if format.logs_all_headers {
                self.sink.tally.fields.extend([Field::RetryAfter, Field::IdempotencyKey]);
            }
        }
    }
}
