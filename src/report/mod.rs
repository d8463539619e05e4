//! From findings to what a person reads: the verdict, the advice, and each output format.

pub mod advice;
pub mod compare;
pub mod csv;
pub mod explain;
mod gather;
pub mod html;
pub mod inspect;
pub mod markdown;
pub mod model;
pub mod style;
pub mod text;
pub mod throttle;
mod verdict;

pub use gather::{build, needs};
