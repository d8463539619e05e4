//! Reads a block of whole lines, and accounts for each one.
//!
//! A line takes the fastest of three paths that can read it, and each path hands what it cannot read to the next.
//!
//! 1. The **vector path** scans a batch of lines in lockstep, one field of all of them at a time. It takes lines that
//!    have their file's layout, with no wrapper and no escapes, which in most logs is nearly all of them.
//! 2. The **scalar path** scans one line at a time by the file's layout. It unwraps wrappers and undoes escapes, and
//!    gathers the lines in a batch, so that their fields are decoded by the same code as on the vector path.
//! 3. The **re-detection path** takes one line that the layout did not read. It sets aside blank lines and headers, joins
//!    lines that a container runtime split, and then tries every known format. The other two paths never skip a
//!    line, so each skipped line is counted once.
//!
//! The vector path runs over the whole block first, so requests do not reach the sink in the order of their lines.
//! Blocks in which that order matters are kept off it. What must be known before a block is read is in [`survey`].

mod context;
mod survey;

use std::ops::Range;

pub use self::context::Context;
use super::parser::{Parser, trimmed};
use super::scan::batch::ROWS;
use super::sink::{Collector, Sink};
use crate::format::layout::{FIELDS_DIRECTIVE, Layer, Scan};
use crate::input::limits::{MAX_LINE, SHORTEST_PIECE};
use crate::model::field::Field;
use crate::model::tally::{Example, Skip};
use crate::redact::preview;

/// A pass of the vector path reads one set of JSON keys, or one way of quoting CSV cells, and a file may have a few.
const MOST_PASSES: usize = 3;
/// Once the vector path has failed on most lines of this many batches, it leaves the rest of the block to the scalar path.
const MOST_MIXED_BATCHES: usize = 3;

pub struct BlockReader<'a> {
    parser: Parser<'a>,
    pub sink: Sink<'a>,
    /// The pieces so far of a line that a container runtime split.
    pieces: Vec<u8>,
    /// Where each line of the block starts.
    starts: Vec<u32>,
    /// The lines in the scalar path's batch, by their index in the block.
    queued: Vec<u32>,
}

/// A line of the block, without its newline.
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

    /// Reads the block that [`Self::advance`] was last given, which is `buffer[..length]`. The rest is padding.
    #[inline(never)]
    pub fn read(&mut self, buffer: &[u8], length: usize, mut context: Context) {
        let block = &buffer[..length];
        self.parser.resume(context.decimal_mark, context.sequence);
        if self.sink.collector.options.skip_before.is_some_and(|limit| self.is_before(block, &context, limit)) {
            return self.sink.tally.skip(Skip::OutOfRange, self.starts.len() as u64 - 1);
        }
        self.parser.resume(context.decimal_mark, context.sequence);
        let count = self.starts.len() as u32 - 1;
        let is_utf8 = simdutf8::basic::from_utf8(block).is_ok();
        let lines_before = self.sink.tally.lines;
        let mut unread: Vec<u32> = (0..count).collect();
        let may_change_layout =
            || context.header().is_some() && memchr::memmem::find(block, FIELDS_DIRECTIVE).is_some();
        if is_utf8 && !context.must_keep_order && !may_change_layout() {
            self.read_on_vector_path(buffer, &mut unread, &context);
        }
        self.read_on_scalar_path(buffer, length, &unread, is_utf8, &mut context);
        self.pieces.clear();
        // Skipped lines were counted one by one, and every other line gave a request.
        let skipped = self.sink.tally.lines - lines_before;
        let used = u64::from(count) - skipped;
        self.sink.tally.used += used;
        self.sink.tally.lines += used;
    }

    /// Reads those of the `unread` lines that can be scanned in lockstep, and leaves the others there.
    fn read_on_vector_path(&mut self, buffer: &[u8], unread: &mut Vec<u32>, context: &Context) {
        let [layer] = &context.layout[..] else { return };
        // A long line may be a piece of a split one, and the lines down to the header hold no requests.
        let is_eligible = |&index: &u32| {
            line_at(&self.starts, index).len() < SHORTEST_PIECE && context.line + u64::from(index) > context.header_line
        };
        // No length exceeds the bitwise OR of them all, which is quicker to find than their maximum.
        let lengths = self.starts.iter().zip(&self.starts[1..]).map(|(start, next)| next - start);
        let length_bound = lengths.fold(0, |all, length| all | length) as usize;
        let are_all_eligible = context.line > context.header_line && length_bound < SHORTEST_PIECE;
        let passes = if matches!(layer.scan, Scan::Pattern(_)) { 1 } else { MOST_PASSES };
        let mut mixed_batches = 0;
        for _ in 0..passes {
            for indexes in std::mem::take(unread).chunks(ROWS) {
                if mixed_batches == MOST_MIXED_BATCHES || !(are_all_eligible || indexes.iter().all(is_eligible)) {
                    unread.extend_from_slice(indexes);
                    continue;
                }
                let numbered = |&index: &u32| (line_at(&self.starts, index), (context.line as u32).wrapping_add(index));
                let lines = indexes.iter().map(numbered);
                let skips = self.parser.read_vector_batch(layer, buffer, lines, context.source, &mut self.sink);
                let left = skips.iter().filter(|skip| skip.is_some()).count();
                if left > 0 {
                    unread.extend(indexes.iter().zip(skips).filter_map(|(&index, skip)| skip.and(Some(index))));
                    mixed_batches += usize::from(4 * left > 3 * indexes.len());
                }
            }
        }
    }

    /// Reads the `unread` lines in order, one by one, and hands those that fail to the re-detection path.
    fn read_on_scalar_path(
        &mut self,
        buffer: &[u8],
        length: usize,
        unread: &[u32],
        is_utf8: bool,
        context: &mut Context,
    ) {
        let block = &buffer[..length];
        let first = context.line;
        for &index in unread {
            let whole = line_at(&self.starts, index);
            let number = first + u64::from(index);
            let is_eligible = is_utf8
                && whole.len() < SHORTEST_PIECE
                && self.pieces.is_empty()
                && number > context.header_line
                && !block[whole.clone()].starts_with(FIELDS_DIRECTIVE);
            let is_queued = is_eligible
                && self.parser.queue_scalar(&context.layout, buffer, trimmed(buffer, whole), number as u32).is_ok();
            if !is_queued {
                self.flush_scalar_batch(block, first, context);
                self.read_on_redetection_path(block, first, index, context);
                continue;
            }
            self.queued.push(index);
            if self.queued.len() == ROWS {
                self.flush_scalar_batch(block, first, context);
            }
        }
        self.flush_scalar_batch(block, first, context);
    }

    /// Reads the queued lines of a block whose first line has the number `first`.
    fn flush_scalar_batch(&mut self, block: &[u8], first: u64, context: &mut Context) {
        let skips = self.parser.read_scalar_batch(&context.layout, context.source, &mut self.sink);
        let left: Vec<u32> =
            self.queued.drain(..).zip(skips).filter_map(|(index, skip)| skip.and(Some(index))).collect();
        for index in left {
            self.read_on_redetection_path(block, first, index, context);
        }
    }

    /// Reads or skips a line that its file's layout did not read.
    fn read_on_redetection_path(&mut self, block: &[u8], first: u64, index: u32, context: &mut Context) {
        let line = line_at(&self.starts, index);
        context.line = first + u64::from(index);
        if let Err(reason) = self.screen_and_redetect(block, line.clone(), context) {
            self.skip(reason, &block[line], context);
        }
    }

    /// Rules out what cannot be a record and joins the pieces of a split line, and then calls [`Self::redetect`].
    #[cold]
    fn screen_and_redetect(&mut self, block: &[u8], whole: Range<usize>, context: &mut Context) -> Result<(), Skip> {
        let line = trimmed(block, whole.clone());
        let text = &block[line.clone()];
        if text.len() > MAX_LINE {
            return Err(Skip::TooLong);
        } else if text.iter().all(|byte| b" \t,;|\"".contains(byte)) {
            return Err(Skip::Blank);
        } else if text.starts_with(FIELDS_DIRECTIVE) {
            context.follow_directive(&self.sink.collector.options.catalog, block, line);
            return Err(Skip::Header);
        }
        let repeats_header =
            matches!(context.header(), Some(Layer { scan: Scan::Columns(columns), .. }) if columns.header == text);
        if text.starts_with(b"#") || repeats_header || context.line <= context.header_line {
            return Err(Skip::Header);
        }
        simdutf8::basic::from_utf8(text).map_err(|_| Skip::NotUtf8)?;
        // A piece may end in a space that belongs to the line.
        let untrimmed_end = whole.end - usize::from(block[..whole.end].ends_with(b"\r"));
        if let Some((piece, is_open)) = self.parser.container_piece(block, line.start..untrimmed_end)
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
                self.redetect(&joined, trimmed(&joined, 0..joined.len()), context)
            };
        }
        self.pieces.clear();
        // A line cut out of a JSON array keeps its comma.
        self.redetect(block, line.start..line.end - usize::from(text.ends_with(b"},")), context)
    }

    /// Reads a line by its file's layout, or else by the best layout that fits it. The file's layout stays as it is.
    fn redetect(&mut self, text: &[u8], line: Range<usize>, context: &Context) -> Result<(), Skip> {
        match self.read_single(&context.layout, text, line.clone(), context) {
            Err(Skip::Malformed | Skip::MissingField | Skip::BadStatus | Skip::BadTime | Skip::BadDuration) => {
                let layout = self.parser.identify(context.header(), text, line.clone())?;
                self.read_single(&layout, text, line, context)
            }
            result => result,
        }
    }

    /// Reads a batch of one line.
    fn read_single(
        &mut self,
        layout: &[Layer],
        text: &[u8],
        line: Range<usize>,
        context: &Context,
    ) -> Result<(), Skip> {
        self.parser.queue_scalar(layout, text, line, context.line as u32)?;
        self.parser.read_scalar_batch(layout, context.source, &mut self.sink)[0].map_or(Ok(()), Err)
    }

    /// Counts a skipped line, and keeps its shape as an example if it may have held a request.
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
}

/// Tells the tally which formats and fields were seen.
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
