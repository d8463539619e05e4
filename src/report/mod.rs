//! From findings to what a person reads: the verdict, the advice, and each output format.

pub mod advice;
mod gather;
pub mod markdown;
pub mod model;
pub mod style;
pub mod text;
mod verdict;

pub use gather::{build, needs};
