//! The boxed reader that the stages of input hand on, and two ways to build one.

use std::io::{self, BufRead, Cursor, Read};

use bytes::Bytes;

pub type Reader = Box<dyn Read + Send>;

/// Reads the first bytes, and gives a reader that starts with them again and then reports any error that was met.
pub fn peek(mut reader: Reader, length: u64) -> (Bytes, Reader) {
    let mut head = Vec::with_capacity(length as usize);
    if let Err(error) = reader.by_ref().take(length).read_to_end(&mut head) {
        let mut error = Some(error);
        reader = refilled(move |_| error.take().map_or(Ok(false), Err));
    }
    let head = Bytes::from(head);
    (head.clone(), Box::new(Cursor::new(head).chain(reader)))
}

/// A reader whose buffer is filled by a function, which says whether there is more to come.
pub fn refilled(refill: impl FnMut(&mut Vec<u8>) -> io::Result<bool> + Send + 'static) -> Reader {
    Box::new(Refilled { refill, buffer: Cursor::default(), has_more: true })
}

struct Refilled<F> {
    refill: F,
    buffer: Cursor<Vec<u8>>,
    has_more: bool,
}

impl<F: FnMut(&mut Vec<u8>) -> io::Result<bool>> Read for Refilled<F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.buffer.fill_buf()?.is_empty() && self.has_more {
            self.buffer.set_position(0);
            self.buffer.get_mut().clear();
            self.has_more = (self.refill)(self.buffer.get_mut())?;
        }
        self.buffer.read(out)
    }
}
