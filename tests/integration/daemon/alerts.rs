//! One storm is one page, and nothing else is.
