//! What one run derives from its input.

use std::ops::Range;

use crate::dataset::BUCKETS;
use crate::model::time::{ALWAYS, Micros};
use crate::sql::filter::Filter;
use crate::sql::providers::projections::Projections;

#[derive(Clone)]
pub struct Plan {
    /// The tables and columns to keep.
    pub projections: Projections,
    /// The slices to link. Requests outside them are only context.
    pub slices: Range<Micros>,
    /// `--since` and `--until`, which apply after linking.
    pub window: Range<Micros>,
    pub filter: Option<Filter>,
    /// The buckets of a dataset that can hold a wanted client.
    pub buckets: Range<usize>,
    /// Sources in a daemon's store, each with a track whose rows are left out.
    pub without_tracks: Vec<(String, u8)>,
    /// The wait to assume for a refusal that shows none.
    pub stated_wait: Option<Micros>,
    /// Store tables in the emptied pages. That is quicker, but tables that are kept would hold the memory around them too.
    pub reuses_pages: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            projections: Projections::for_analysis(),
            slices: ALWAYS,
            window: ALWAYS,
            filter: None,
            buckets: 0..BUCKETS,
            without_tracks: Vec::new(),
            stated_wait: None,
            reuses_pages: false,
        }
    }
}

impl Plan {
    pub fn needs_links(&self) -> bool {
        self.projections.needs_links() || self.filter.as_ref().is_some_and(Filter::needs_links)
    }

    pub fn needs_text(&self) -> bool {
        self.projections.needs_text() || self.filter.as_ref().is_some_and(Filter::needs_text)
    }
}
