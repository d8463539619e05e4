//! Vector searches that inline into the scanners. Fields are so short that a `memchr` call costs more than the search.

use wide::u8x16;

const LANES: usize = 32;

/// A bit for each of `window`'s bytes that passes `test`.
#[inline(always)]
fn mask(window: &[u8; LANES], test: impl Fn(u8x16, usize) -> u8x16) -> u32 {
    let [low, high]: [u8x16; 2] = bytemuck::cast(*window);
    test(low, 0).to_bitmask() | test(high, 1).to_bitmask() << 16
}

#[inline(always)]
fn window(text: &[u8], at: usize) -> Option<&[u8; LANES]> {
    text.get(at..at + LANES)?.try_into().ok()
}

/// The position of the first of `needles` in `text[from..end]`, or `end`.
#[inline(always)]
pub fn find<const N: usize>(text: &[u8], mut from: usize, end: usize, needles: [u8; N]) -> usize {
    while let Some(window) = window(text, from) {
        let hits = mask(window, |lanes, _| {
            needles.iter().fold(u8x16::splat(0), |hits, &needle| hits | lanes.simd_eq(u8x16::splat(needle)))
        });
        if hits != 0 {
            return (from + hits.trailing_zeros() as usize).min(end);
        }
        from += LANES;
        if from >= end {
            return end;
        }
    }
    find_near_end(text, from, end, &needles)
}

#[cold]
fn find_near_end(text: &[u8], from: usize, end: usize, needles: &[u8]) -> usize {
    (from..end).find(|&at| needles.contains(&text[at])).unwrap_or(end)
}

/// The position of the quote that closes a string with backslash escapes, or `end`, and whether it had any.
#[inline(always)]
pub fn closing_quote(text: &[u8], mut from: usize, end: usize) -> (usize, bool) {
    let mut escaped = false;
    loop {
        from = find(text, from, end, [b'"', b'\\']);
        if from == end || text[from] == b'"' {
            return (from, escaped);
        }
        escaped = true;
        from = (from + 2).min(end);
    }
}

/// Fixed text between two fields.
#[derive(Clone, Debug, Default)]
pub struct Literal {
    head: [u8x16; 2],
    head_mask: u32,
    pub bytes: Box<[u8]>,
}

impl Literal {
    pub fn new(bytes: &[u8]) -> Self {
        let (mut head, used) = ([0; LANES], bytes.len().min(LANES));
        head[..used].copy_from_slice(&bytes[..used]);
        Self { head: bytemuck::cast(head), head_mask: ((1u64 << used) - 1) as u32, bytes: bytes.into() }
    }

    #[inline(always)]
    pub fn is_at(&self, text: &[u8], at: usize, end: usize) -> bool {
        at + self.bytes.len() <= end
            && match window(text, at) {
                Some(window) if self.bytes.len() <= LANES => {
                    mask(window, |lanes, half| lanes.simd_eq(self.head[half])) & self.head_mask == self.head_mask
                }
                _ => text[at..].starts_with(&self.bytes),
            }
    }
}
