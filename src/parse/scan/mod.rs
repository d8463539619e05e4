//! The scanners that every format compiles to. They find where a line's fields lie, and decode none of them.
//!
//! [`delimited`] and [`json`] each scan in two ways: one line into [`values`], or a whole [`batch`] in [`lockstep`]. The
//! tests check that the two agree.

pub mod batch;
pub mod delimited;
pub mod json;
pub mod lockstep;
#[cfg(test)]
mod tests;
pub mod values;
