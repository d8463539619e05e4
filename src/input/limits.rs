//! How long a line may be.

pub const MAX_LINE: usize = 1 << 20;
/// Container runtimes cut lines at 16 KiB, so a shorter record seldom needs the next.
pub const SHORTEST_PIECE: usize = 16_000;
