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

/// The 32 bytes from `at`, with zeros for any past the end of `text`.
#[inline(always)]
fn padded(text: &[u8], at: usize) -> [u8; LANES] {
    match window(text, at) {
        Some(window) => *window,
        None => padded_near_end(text, at),
    }
}

#[cold]
fn padded_near_end(text: &[u8], at: usize) -> [u8; LANES] {
    std::array::from_fn(|lane| text.get(at + lane).copied().unwrap_or(0))
}

/// Compares short texts without a call.
#[inline(always)]
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len()
        && match one.len() {
            0 => true,
            4..8 => one.first_chunk::<4>() == other.first_chunk() && one.last_chunk::<4>() == other.last_chunk(),
            8..=16 => one.first_chunk::<8>() == other.first_chunk() && one.last_chunk::<8>() == other.last_chunk(),
            _ => one == other,
        }
}

/// A bit for each slash and for each digit in the start of `text[from..end]`, and how many bytes that covers.
#[inline(always)]
pub fn slashes_and_digits(text: &[u8], from: usize, end: usize) -> (u64, u64, usize) {
    let (window, length) = (padded(text, from), (end - from).min(LANES));
    let slashes = mask(&window, |lanes, _| lanes.simd_eq(u8x16::splat(b'/')));
    let digits = mask(&window, |lanes, _| lanes.max(u8x16::splat(b'0')).min(u8x16::splat(b'9')).simd_eq(lanes));
    let inside = (1u64 << length) - 1;
    (u64::from(slashes) & inside, u64::from(digits) & inside, length)
}

/// Combines two hashes, in an order that matters.
#[inline(always)]
pub fn mix(one: u64, other: u64) -> u64 {
    let product = u128::from(one ^ 0x243F_6A88_85A3_08D3) * u128::from(other ^ 0x9E37_79B9_7F4A_7C15);
    product as u64 ^ (product >> 64) as u64
}

/// A hash for caches, never stored. Up to 32 bytes it has no branch on the length, which a log's fields would keep mispredicting.
#[inline(always)]
pub fn hash_of(text: &[u8], span: std::ops::Range<usize>) -> u64 {
    const KEEP: [u8; 2 * LANES] = {
        let mut keep = [0; 2 * LANES];
        keep.split_at_mut(LANES).0.copy_from_slice(&[0xff; LANES]);
        keep
    };
    let length = span.end - span.start;
    if length > LANES {
        return xxhash_rust::xxh3::xxh3_64(&text[span]);
    }
    let (words, keep): ([u64; 4], [u64; 4]) =
        (bytemuck::cast(padded(text, span.start)), bytemuck::cast(padded(&KEEP, LANES - length)));
    let [a, b, c, d] = std::array::from_fn(|index| words[index] & keep[index]);
    mix(a, b).wrapping_add(mix(d.rotate_left(29), c).rotate_left(17)) ^ length as u64
}

/// Fixed text between two fields.
#[derive(Clone, Debug, Default)]
pub struct Literal {
    head: [u8x16; 2],
    head_mask: u32,
    /// The same for a literal that fits one word.
    word: u64,
    word_mask: u64,
    pub bytes: Box<[u8]>,
}

impl Literal {
    pub fn new(bytes: &[u8]) -> Self {
        let (mut head, used) = ([0; LANES], bytes.len().min(LANES));
        head[..used].copy_from_slice(&bytes[..used]);
        let ([word, ..], word_mask): ([u64; 4], _) =
            (bytemuck::cast(head), u64::from_ne_bytes(std::array::from_fn(|at| if at < used { 0xff } else { 0 })));
        Self {
            word,
            word_mask,
            head: bytemuck::cast(head),
            head_mask: ((1u64 << used) - 1) as u32,
            bytes: bytes.into(),
        }
    }

    #[inline(always)]
    pub fn is_at(&self, text: &[u8], at: usize, end: usize) -> bool {
        at + self.bytes.len() <= end
            && match window(text, at) {
                Some(window) if self.bytes.len() <= 8 => {
                    let [word, ..]: [u64; 4] = bytemuck::cast(*window);
                    word & self.word_mask == self.word
                }
                Some(window) if self.bytes.len() <= LANES => {
                    mask(window, |lanes, half| lanes.simd_eq(self.head[half])) & self.head_mask == self.head_mask
                }
                _ => text[at..].starts_with(&self.bytes),
            }
    }
}
