//! Decides which requests are retries, and of what. `docs/accuracy.md` explains the method.
//!
//! [`driver`] cuts one client's requests into windows, and `linker` takes each through these steps:
//!
//! 1. `prefilter` skips the windows that cannot hold a retry.
//! 2. `series` groups identical requests, and chooses an estimator for each group.
//! 3. `observed` pairs what ids and attempt numbers show. The rest is inferred, with the client's own successes as the
//!    control: pair by pair where a request seldom recurs (`sparse`), and from rates where it recurs all the time
//!    (`crowded`, by way of `fit` and `adjust`).
//! 4. `chain` follows the pairs into chains, which give each request its [`Link`].
//! 5. `open` keeps what the next slice needs, and [`carry`] takes that from one run to the next.
//!
//! Every statistical constant is in `tuning`. Nothing here touches a clock, a file or a log format.

mod adjust;
pub mod carry;
mod chain;
mod chance;
mod crowded;
mod delay;
pub mod driver;
mod evidence;
mod fit;
mod interner;
mod likelihood;
mod linker;
mod matcher;
mod mode;
mod observed;
mod open;
mod pair;
mod posterior;
mod prefilter;
mod selection;
mod series;
mod sparse;
mod surge;
#[cfg(test)]
mod tests;
mod tuning;

pub use evidence::{After, Link, Weight};
