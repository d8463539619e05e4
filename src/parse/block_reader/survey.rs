//! Looks at a few lines to learn what reading a block depends on: its layout, its decimal mark and its place in time.
//!
//! Blocks are surveyed in order, and each gets a [`Context`] of its own. That lets several threads read them at once.

use std::ops::Range;

use super::context::Context;
use super::{BlockReader, line_at};
use crate::format::layout::{self, FIELDS_DIRECTIVE, Layout};
use crate::input::bytes::split_lines;
use crate::input::limits::MAX_LINE;
use crate::model::time::{MINUTE, Micros};
use crate::parse::decode::number::DecimalMark;
use crate::parse::decode::time;
use crate::parse::parser::{Parser, trimmed};

/// A file's layout is the one that reads most of its first requests, of which this many are asked.
const VOTES: usize = 9;
/// Those requests, and durations that show the decimal mark, are looked for in this many lines.
const LINES_SEARCHED: usize = 200;
/// A title, a few notes and empty rows may stand above a header.
const LINES_BEFORE_HEADER: usize = 20;

fn lines(block: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', block).map(move |end| std::mem::replace(&mut start, end + 1)..end)
}

impl BlockReader<'_> {
    /// Works out the layout from a file's first lines.
    pub fn recognise(&mut self, head: &[u8], context: &mut Context) {
        let catalog = &self.sink.collector.options.catalog;
        // Which mark it is makes no difference to whether a line is a request.
        self.parser.resume(Some(DecimalMark::Point), context.sequence);
        let mut header = None;
        let mut votes = Vec::<Layout>::new();
        for (index, line) in lines(head).take(LINES_SEARCHED).enumerate().filter(|(_, line)| line.len() <= MAX_LINE) {
            let next = line.end + 1;
            let line = trimmed(head, line);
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
            parser.peek_end(&context.layout, block, trimmed(block, line_at(&starts, index)))
        };
        self.parser.resume(context.decimal_mark, context.sequence);
        let first = indexes.clone().find_map(|index| time_of(&mut self.parser, index));
        let last = indexes.clone().rev().find_map(|index| time_of(&mut self.parser, index));
        let mut sequence = context.sequence;
        let mut is_near_change = false;
        if let Some((first, last)) = first.zip(last) {
            is_near_change = time::is_near_clock_change(zone, first, last);
            if is_near_change {
                // The log's direction is that of most steps from one line to the next. The clocks upset only one step.
                self.parser.resume(context.decimal_mark, sequence);
                let times: Vec<Micros> = indexes.clone().filter_map(|index| time_of(&mut self.parser, index)).collect();
                let steps = times.windows(2).map(|pair| (pair[1] - pair[0]).signum());
                sequence.is_descending = match steps.sum::<i64>() {
                    0 => sequence.is_descending,
                    balance => balance < 0,
                };
                self.parser.resume(context.decimal_mark, sequence);
                // A stamp's meaning depends on the one before it, so all are read again to learn the last.
                sequence.previous = None;
                for index in indexes {
                    sequence.previous = time_of(&mut self.parser, index).or(sequence.previous);
                }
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
            let last_directive =
                memchr::memmem::rfind(block, FIELDS_DIRECTIVE).filter(|&at| at == 0 || block[at - 1] == b'\n');
            if let Some(start) = last_directive
                && let Some(length) = memchr::memchr(b'\n', &block[start..])
            {
                context.follow_directive(&self.sink.collector.options.catalog, block, start..start + length);
            }
        }
        before
    }

    /// Whether lines from all over the block are in time order and before `limit`, so that it need not be parsed.
    pub(super) fn is_before(&mut self, block: &[u8], context: &Context, limit: Micros) -> bool {
        const PROBES: usize = 16;
        let mut times = Vec::new();
        for probe in 0..=PROBES {
            let inside = (block.len() - 1) * probe / PROBES;
            let start = memchr::memrchr(b'\n', &block[..inside]).map_or(0, |at| at + 1);
            let end = memchr::memchr(b'\n', &block[inside..]).map_or(block.len(), |length| inside + length);
            match self.parser.peek_end(&context.layout, block, trimmed(block, start..end)) {
                Some(time) if time < limit => times.push(time),
                _ => return false,
            }
        }
        times.is_sorted_by(|earlier, later| *earlier <= later + MINUTE)
    }
}
