//! What carries over from one block of a file to the next.

use std::ops::Range;
use std::sync::Arc;

use crate::format::catalog::Catalog;
use crate::format::layout::{self, FIELDS_DIRECTIVE, Layer, Layout, Scan};
use crate::parse::decode::number::DecimalMark;
use crate::parse::decode::time::Sequence;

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
    /// The outermost layer, if a header names its columns.
    pub(super) fn header(&self) -> Option<&Layer> {
        self.layout.first().filter(|layer| matches!(layer.scan, Scan::Columns(_)))
    }

    /// The separator of a CSV file, whose quoted cells may hold newlines.
    pub fn csv_separator(&self) -> Option<u8> {
        let Scan::Columns(columns) = &self.layout.first()?.scan else { return None };
        (!columns.header.starts_with(FIELDS_DIRECTIVE)).then_some(columns.separator)
    }

    /// Takes the layout from the W3C `#Fields` directive at `block[line]`.
    pub(super) fn follow_directive(&mut self, catalog: &Catalog, block: &[u8], line: Range<usize>) {
        // The separator is told from the next row, which may not be in this block. A file that had tabs keeps them.
        let next_rows = match self.header().map(|layer| &layer.scan) {
            Some(Scan::Columns(columns)) if columns.separator == b'\t' => &b"-\t-"[..],
            _ => &block[line.end..],
        };
        self.layout = layout::from_header(catalog, &block[line], next_rows).into_iter().collect();
    }
}
