//! Puts tables in the pages that linking has emptied. Fresh memory would cost a page fault for every 4 KiB.

use arrow::array::{ArrayRef, make_array};
use arrow::buffer::Buffer;
use bytes::BytesMut;

use crate::table::packing::PAGE_BYTES;

const MOST_PAGES: usize = 256;
/// What a string view needs, which is the most of any value.
const ALIGNMENT: usize = 16;

#[derive(Default)]
pub struct SparePages {
    empty: Vec<BytesMut>,
    /// What is left of a page that holds smaller buffers.
    open: BytesMut,
}

impl SparePages {
    pub fn add(&mut self, mut page: BytesMut) {
        if page.capacity() == PAGE_BYTES
            && page.as_ptr().addr().is_multiple_of(ALIGNMENT)
            && self.empty.len() < MOST_PAGES
        {
            page.clear();
            self.empty.push(page);
        }
    }

    /// The same array, with its values in a spare page if one is left that they fit.
    pub fn rehouse(&mut self, array: &ArrayRef) -> ArrayRef {
        let data = array.to_data();
        let Some(values) = data.buffers().first().and_then(|values| self.copy(values)) else { return array.clone() };
        let buffers = std::iter::once(values).chain(data.buffers()[1..].iter().cloned()).collect();
        // SAFETY: it differs from a valid array only in where one buffer's bytes lie, and they are aligned for any type.
        // Checking again would read every string.
        make_array(unsafe { data.into_builder().buffers(buffers).build_unchecked() })
    }

    fn copy(&mut self, bytes: &[u8]) -> Option<Buffer> {
        let size = bytes.len().next_multiple_of(ALIGNMENT);
        let mut own = None;
        let page = match size {
            _ if size > PAGE_BYTES => return None,
            _ if size > PAGE_BYTES / 2 => own.insert(self.empty.pop()?),
            _ => {
                if self.open.capacity() < size {
                    self.open = self.empty.pop()?;
                }
                &mut self.open
            }
        };
        page.extend_from_slice(bytes);
        page.resize(size, 0);
        Some(Buffer::from(page.split().freeze()).slice_with_length(0, bytes.len()))
    }
}
