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
    // A position fits 32 bits. Saying so spares a check for overflow.
    let at = at as u32 as usize;
    text.get(at..at + LANES)?.try_into().ok()
}

/// Two bytes to search for, ready in vector form.
#[derive(Clone, Copy, Debug)]
pub struct Needles([u8x16; 2]);

impl Needles {
    pub const fn new(one: u8, other: u8) -> Self {
        Self([u8x16::from_array([one; 16]), u8x16::from_array([other; 16])])
    }

    /// The first needle from `start`, and the byte at `start`. It may lie past `end`, and is `None` near the end of `text`.
    #[inline(always)]
    pub fn find(&self, text: &[u8], start: usize, end: usize) -> Option<(usize, u8)> {
        let (mut from, mut lanes) = (start, window(text, start)?);
        let first = lanes[0];
        loop {
            let hits = mask(lanes, |lanes, _| lanes.simd_eq(self.0[0]) | lanes.simd_eq(self.0[1]));
            if hits != 0 {
                return Some((from + hits.trailing_zeros() as usize, first));
            }
            from += LANES;
            lanes = window(text, from).filter(|_| from < end)?;
        }
    }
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
            17..=32 => one.first_chunk::<16>() == other.first_chunk() && one.last_chunk::<16>() == other.last_chunk(),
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

/// A hash for caches, never stored. Up to `8 * WORDS` bytes it has no branch on the length, which a log's fields would keep mispredicting.
#[inline(always)]
pub fn hash_of<const WORDS: usize>(text: &[u8], span: std::ops::Range<usize>) -> u64 {
    static KEEP: [[u64; 4]; LANES + 1] = {
        let (mut keep, mut length) = ([[0; 4]; LANES + 1], 1);
        while length <= LANES {
            keep[length] = keep[length - 1];
            keep[length][(length - 1) / 8] |= u64::from_le(0xff << ((length - 1) % 8 * 8));
            length += 1;
        }
        keep
    };
    let length = span.end.wrapping_sub(span.start);
    if length > 8 * WORDS {
        return hash_of_long(&text[span]);
    }
    let words: [u64; 4] = bytemuck::cast(padded(text, span.start));
    let word = |index: usize| words[index] & KEEP[length][index];
    let hash = mix(word(0), word(1));
    if WORDS > 2 { hash.wrapping_add(mix(word(3), word(2)).rotate_left(17)) } else { hash }
}

#[inline(never)]
fn hash_of_long(text: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(text)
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
        let head_mask = ((1u64 << used) - 1) as u32;
        let literal = Self { word, word_mask, head: bytemuck::cast(head), head_mask, bytes: bytes.into() };
        if bytes.len() > size_of::<u64>() { literal.never_plain() } else { literal }
    }

    /// A quick test that may say no wrongly, and that does not know where the line ends.
    #[inline(always)]
    pub fn is_plainly_at(&self, text: &[u8], at: usize) -> bool {
        let at = at as u32 as usize;
        text.get(at..at + 8)
            .and_then(|word| word.try_into().ok())
            .is_some_and(|word| u64::from_ne_bytes(word) & self.word_mask == self.word)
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

    /// Makes [`Self::is_plainly_at`] always say no.
    pub fn never_plain(self) -> Self {
        Self { word: 1, word_mask: 0, ..self }
    }
}
