//! The scanners that every format compiles to. They find where a line's fields lie, and read none of them.

pub mod batch;
pub mod json;
pub mod lockstep;
#[cfg(test)]
mod tests;
pub mod text;
pub mod values;
