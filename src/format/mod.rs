//! Log formats as data: their definitions, pasted format strings, and the layout of a file.

pub mod binding;
pub mod catalog;
pub mod definition;
pub mod keys;
pub mod layout;
mod pasted;
pub mod pattern;
