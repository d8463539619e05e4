//! From findings to what a person reads: the verdict, the advice, and each output format.

pub mod advice;
pub mod compare;
pub mod explain;
pub mod inspect;
pub mod report;
mod summary;
pub mod throttle;
mod verdict;

pub use summary::build;
