//! Reads many sources on all cores. Each thread takes a file of its own, and joins another's when none is left.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use indicatif::ProgressBar;
use parking_lot::Mutex;

use super::block_reader::{BlockReader, Context};
use super::decode::time::Sequence;
use super::sink::Collector;
use crate::input::blocks::LineBlocks;
use crate::input::identity::SeenFiles;
use crate::input::reader::Reader;
use crate::input::source::{Body, Content, Source};
use crate::input::{archive, container};
use crate::model::failure::ReadFailure;
use crate::model::tally::Skip;
use crate::telemetry;

/// A smaller file is one block, which is not worth starting threads for.
const SMALL_FILE_BYTES: u64 = 256 << 10;
/// Two logs can share a line or two by chance.
const FEWEST_SHARED_LINES: u64 = 4;
/// Metrics are read whole, to tell their series apart.
const MAX_TELEMETRY_BYTES: u64 = 1 << 30;

struct OpenFile {
    stream: LineBlocks,
    context: Context,
}

enum Opened {
    File(Arc<Mutex<OpenFile>>),
    /// A tar archive's name and bytes.
    Archive(String, Reader),
}

/// The sources that the threads share: those not yet opened, and those being read.
struct SourceQueue<'a> {
    waiting: Mutex<VecDeque<Source>>,
    open: Mutex<Vec<Arc<Mutex<OpenFile>>>>,
    seen: SeenFiles,
    progress: &'a ProgressBar,
}

pub fn read_all(sources: Vec<Source>, collector: &Collector<'_>, progress: &ProgressBar) {
    let is_small = sources.len() == 1 && (1..SMALL_FILE_BYTES).contains(&sources[0].size);
    let threads = if is_small { 1 } else { rayon::current_num_threads() };
    if sources.len() > 1 {
        collector.compare_formats();
    }
    let queue = SourceQueue {
        waiting: Mutex::new(sources.into()),
        open: Mutex::default(),
        seen: SeenFiles::default(),
        progress,
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(|| queue.run(collector));
        }
        queue.run(collector);
    });
}

impl SourceQueue<'_> {
    fn run(&self, collector: &Collector<'_>) {
        let mut reader = BlockReader::new(collector);
        let mut buffer = Vec::new();
        while let Some(next) = self.next(&mut reader, &mut buffer) {
            self.read(next, &mut reader, &mut buffer);
        }
    }

    fn read(&self, opened: Opened, reader: &mut BlockReader<'_>, buffer: &mut Vec<u8>) {
        match opened {
            Opened::File(file) => {
                loop {
                    // The lock must go before the block is parsed, which `while let` would not allow.
                    let Some((length, context)) = next_block(&mut file.lock(), reader, buffer) else { break };
                    reader.read(buffer, length, context);
                }
                self.open.lock().retain(|other| !Arc::ptr_eq(other, &file));
            }
            Opened::Archive(name, bytes) => {
                reader.sink.collector.compare_formats();
                for member in archive::members(name.clone(), bytes) {
                    match member.map(|member| self.open(member, reader, buffer)) {
                        Ok(Some(Opened::Archive(inner, _))) => {
                            let cause = "it is an archive inside an archive; unpack the outer one";
                            reader.sink.tally.failures.push(ReadFailure::unreadable(inner, cause));
                        }
                        Ok(Some(file)) => self.read(file, reader, buffer),
                        Ok(None) => {}
                        Err(error) => reader.sink.tally.failures.push(ReadFailure::of_io(&name, &error)),
                    }
                }
            }
        }
    }

    fn next(&self, reader: &mut BlockReader<'_>, buffer: &mut Vec<u8>) -> Option<Opened> {
        loop {
            let mut waiting = self.waiting.lock();
            let Some(source) = waiting.pop_front() else { return self.open.lock().first().cloned().map(Opened::File) };
            // The last file is opened under the lock, so that idle threads wait to share it.
            if !waiting.is_empty() {
                drop(waiting);
            }
            if let Some(opened) = self.open(source, reader, buffer) {
                return Some(opened);
            }
        }
    }

    /// Opens a source for all threads to share, or records why it cannot be opened.
    fn open(&self, source: Source, reader: &mut BlockReader<'_>, buffer: &mut Vec<u8>) -> Option<Opened> {
        let name = source.name.clone();
        match self.try_open(source, reader, buffer) {
            Ok(opened) => Some(opened),
            Err(error) => {
                reader.sink.tally.failures.push(ReadFailure::of_io(name, &error));
                None
            }
        }
    }

    fn try_open(&self, source: Source, reader: &mut BlockReader<'_>, buffer: &mut Vec<u8>) -> io::Result<Opened> {
        let path = if let Body::File { path, .. } = &source.body { Some(path.clone()) } else { None };
        let known_head = if let Body::Excerpt { head, .. } = &source.body { Some(head.clone()) } else { None };
        let mut context = Context {
            name: source.name.as_str().into(),
            line: source.first_line,
            sequence: Sequence { previous: source.follows, is_descending: false },
            ..Context::default()
        };
        let mut stream = LineBlocks::new(match source.body.open(self.progress)? {
            Content::Lines(lines) => lines,
            Content::Text { head, reader: text } | Content::Excerpt { head, reader: text }
                if let Some(kind) = telemetry::recognise(&head) =>
            {
                Box::new(io::Cursor::new(read_telemetry(kind, text, path.as_deref(), reader, &context)?))
            }
            Content::Text { head, reader: text } => container::lines_of(&head, text),
            Content::Excerpt { reader: lines, .. } => lines,
            Content::Archive(bytes) => return Ok(Opened::Archive(source.name, bytes)),
        });
        reader.sink.tally.sources += 1;
        context.source = reader.sink.collector.names.lock().delivery(&source.name);
        if let Some(head) = known_head {
            reader.recognise(&head, &mut context);
        } else {
            let length = stream.next_block(buffer, None);
            let head = &buffer[..length];
            reader.recognise(head, &mut context);
            stream.unread(head);
            let shared = path.map_or(0, |path| self.seen.add(&path, head));
            let shared = if shared >= FEWEST_SHARED_LINES + context.header_line { shared } else { 0 };
            context.header_line += source.first_line - 1;
            skip_lines(&mut stream, shared.max(source.repeated_lines), reader, &mut context, buffer);
        }
        let file = Arc::new(Mutex::new(OpenFile { stream, context }));
        self.open.lock().push(file.clone());
        Ok(Opened::File(file))
    }
}

/// The length of the file's next block, and its context. At the end, reports how the file ended.
fn next_block(file: &mut OpenFile, reader: &mut BlockReader<'_>, buffer: &mut Vec<u8>) -> Option<(usize, Context)> {
    let length =
        if file.stream.is_finished() { 0 } else { file.stream.next_block(buffer, file.context.csv_separator()) };
    if length == 0 {
        if let Some(error) = file.stream.failure.take() {
            let Context { name, line, .. } = &file.context;
            reader.sink.tally.failures.push(ReadFailure::interrupted(&**name, *line, &error));
        }
        let unfinished = std::mem::take(&mut file.stream.unfinished);
        if !unfinished.is_empty() {
            reader.skip(Skip::CutOff, &unfinished, &file.context);
        }
        return None;
    }
    Some((length, reader.advance(&buffer[..length], &mut file.context)))
}

/// Passes over the next `lines` lines, and counts them as duplicates.
fn skip_lines(
    stream: &mut LineBlocks,
    lines: u64,
    reader: &mut BlockReader<'_>,
    context: &mut Context,
    buffer: &mut Vec<u8>,
) {
    let first = context.line;
    while context.line < first + lines {
        let length = stream.next_block(buffer, None);
        let last = memchr::memchr_iter(b'\n', &buffer[..length]).take((first + lines - context.line) as usize).last();
        let Some(last) = last else { break };
        reader.advance(&buffer[..=last], context);
        stream.unread(&buffer[last + 1..length]);
    }
    reader.sink.tally.skip(Skip::Duplicate, context.line - first);
}

/// Collects a file's metrics, and returns its spans as lines of client events.
fn read_telemetry(
    kind: telemetry::Kind,
    text: Reader,
    path: Option<&Path>,
    reader: &mut BlockReader<'_>,
    context: &Context,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if text.take(MAX_TELEMETRY_BYTES).read_to_end(&mut bytes)? as u64 == MAX_TELEMETRY_BYTES {
        return Err(io::Error::other("a file of metrics or spans may hold at most 1 GiB; split it"));
    }
    let modified = path.and_then(|path| path.metadata().ok()?.modified().ok()).and_then(|time| time.try_into().ok());
    let unstamped_at = modified.unwrap_or_else(jiff::Timestamp::now).as_microsecond();
    let collector = reader.sink.collector;
    collector.tally.lock().formats.insert(kind.title().to_owned());
    let parsed = telemetry::parse(kind, &bytes, &context.name, unstamped_at, &collector.options.metrics);
    Ok(collector.add_telemetry(parsed, &context.name))
}
