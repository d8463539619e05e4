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
        let mut from = start;
        let mut lanes = window(text, start)?;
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

/// What a batch's text must have after its last line, so that [`ahead`] can read any window that starts in a line.
pub const PADDING: usize = 64;

/// The bytes from `at` in a padded text. Where there are too few, no line is left, and they are all zero.
#[inline(always)]
fn ahead<const WIDTH: usize>(text: &[u8], at: usize) -> &[u8; WIDTH] {
    let at = at as u32 as usize;
    match text.get(at..at + WIDTH).and_then(|window| window.try_into().ok()) {
        Some(window) => window,
        None => {
            std::hint::cold_path();
            &[0; WIDTH]
        }
    }
}

/// A bit for each of `needles` in a window whose width is a multiple of 16.
#[inline(always)]
fn hits<const WIDTH: usize, const N: usize>(window: &[u8; WIDTH], needles: [u8; N]) -> u64 {
    let mut bits = 0;
    for (index, &lanes) in window.as_chunks::<16>().0.iter().enumerate() {
        let mut found = u8x16::splat(0);
        for needle in needles {
            found |= u8x16::from_array(lanes).simd_eq(u8x16::splat(needle));
        }
        bits |= u64::from(found.to_bitmask()) << (16 * index);
    }
    bits
}

/// How far the first of `needles` is from `at`, up to `WIDTH`, and whether there is one so near.
#[inline(always)]
pub fn first_of<const WIDTH: usize, const N: usize>(text: &[u8], at: u32, needles: [u8; N]) -> (u32, bool) {
    let hits = hits(ahead::<WIDTH>(text, at as usize), needles);
    ((hits | 1 << WIDTH).trailing_zeros(), hits != 0)
}

/// Writes where each line of `block` starts, and then where the next would.
pub fn split_lines(block: &[u8], starts: &mut Vec<u32>) {
    const WINDOWS: usize = 64;
    let (windows, tail) = block.as_chunks::<64>();
    let mut found = [0; 64 * WINDOWS];
    let mut after = 1;
    starts.clear();
    starts.push(0);
    for windows in windows.chunks(WINDOWS) {
        let mut count = 0;
        for window in windows {
            // The first newline is stored without a branch, even if there is none. Few windows hold a second.
            let mut newlines = hits(window, [b'\n']);
            loop {
                found[count % (64 * WINDOWS)] = after + newlines.trailing_zeros();
                count += usize::from(newlines != 0);
                newlines &= newlines.wrapping_sub(1);
                if newlines == 0 {
                    break;
                }
            }
            after += 64;
        }
        starts.extend_from_slice(&found[..count]);
    }
    starts.extend(memchr::memchr_iter(b'\n', tail).map(|at| after + at as u32));
}

/// Whether `text[start..end]` is from 1 to 16 digits, with as many points among them as `points`, which is 0 or 1.
#[inline(always)]
pub fn is_short_number(text: &[u8], start: usize, end: usize, points: u32) -> bool {
    let lanes = u8x16::from_array(*ahead(text, start));
    let length = end.wrapping_sub(start);
    let inside = (1 << length.min(16)) - 1;
    let others = !digits(lanes).to_bitmask() & inside;
    let is_one_point = || others.is_power_of_two() && lanes.simd_eq(u8x16::splat(b'.')).to_bitmask() & inside == others;
    (1..=16).contains(&length) & if points == 0 { others == 0 } else { is_one_point() }
}

#[inline(always)]
fn digits(lanes: u8x16) -> u8x16 {
    (lanes - u8x16::splat(b'0')).min(u8x16::splat(9)).simd_eq(lanes - u8x16::splat(b'0'))
}

/// How many digits, up to 15, come just before `end`, and whether `mark` comes before them.
#[inline(always)]
pub fn trailing_digits(text: &[u8], end: u32, mark: u8) -> (u32, bool) {
    let Some(from) = end.checked_sub(16) else { return (0, false) };
    let lanes = u8x16::from_array(*ahead(text, from as usize));
    let last_other = (!digits(lanes).to_bitmask() & 0xffff | 1).ilog2();
    (15 - last_other, lanes.simd_eq(u8x16::splat(mark)).to_bitmask() >> last_other & 1 == 1)
}

/// Tells short texts apart by their length and their first eight bytes.
#[inline(always)]
pub fn word_of(text: &[u8], start: u32, length: usize) -> u64 {
    (u64::from_ne_bytes(*ahead(text, start as usize)) & KEEP[length.min(8)][0]).wrapping_add((length as u64) << 56)
}

/// Sixteen bytes of a padded text, to be compared at once.
#[derive(Clone, Copy)]
pub struct ByteVector(u8x16);

impl ByteVector {
    pub const WIDTH: usize = 16;

    #[inline(always)]
    pub fn at(text: &[u8], at: usize) -> Self {
        Self(u8x16::from_array(*ahead(text, at)))
    }

    pub fn of(literal: &[u8]) -> Self {
        Self(u8x16::from_array(padded(literal, 0)))
    }

    /// How many bytes at its start all of `others` have too.
    #[inline(always)]
    pub fn common_length(self, others: impl IntoIterator<Item = Self>) -> usize {
        let same = others.into_iter().fold(u8x16::splat(u8::MAX), |same, other| same & self.0.simd_eq(other.0));
        same.to_bitmask().trailing_ones() as usize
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
    (from..end.min(text.len())).find(|&at| needles.contains(&text[at])).unwrap_or(end)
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

/// The bytes from `at`, with zeros for any past the end of `text`.
#[inline(always)]
fn padded<const WIDTH: usize>(text: &[u8], at: usize) -> [u8; WIDTH] {
    let at = at as u32 as usize;
    match text.get(at..at + WIDTH).and_then(|window| window.try_into().ok()) {
        Some(window) => window,
        None => {
            std::hint::cold_path();
            let mut window = [0; WIDTH];
            for (lane, byte) in window.iter_mut().zip(text.iter().skip(at)) {
                *lane = *byte;
            }
            window
        }
    }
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
    let window = padded(text, from);
    let length = (end - from).min(LANES);
    let slashes = mask(&window, |lanes, _| lanes.simd_eq(u8x16::splat(b'/')));
    let digits = mask(&window, |lanes, _| digits(lanes));
    let inside = (1u64 << length) - 1;
    (u64::from(slashes) & inside, u64::from(digits) & inside, length)
}

/// Combines two hashes, in an order that matters.
#[inline(always)]
pub fn mix(one: u64, other: u64) -> u64 {
    let product = u128::from(one ^ 0x243F_6A88_85A3_08D3) * u128::from(other ^ 0x9E37_79B9_7F4A_7C15);
    product as u64 ^ (product >> 64) as u64
}

/// For each length, the bits of four words that hold so many bytes.
static KEEP: [[u64; 4]; LANES + 1] = {
    let mut keep = [[0; 4]; LANES + 1];
    let mut length = 1;
    while length <= LANES {
        keep[length] = keep[length - 1];
        keep[length][(length - 1) / 8] |= u64::from_le(0xff << ((length - 1) % 8 * 8));
        length += 1;
    }
    keep
};

#[inline(always)]
fn hash_words<const WIDTH: usize>(bytes: &[u8; WIDTH], length: usize) -> u64 {
    let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]) & KEEP[length][index];
    let hash = mix(word(0), word(1));
    if WIDTH > 16 { hash.wrapping_add(mix(word(3), word(2)).rotate_left(17)) } else { hash }
}

/// A hash for caches, never stored, of up to 16 or 32 bytes. It has no branch on the length, which would be mispredicted.
#[inline(always)]
pub fn hash_of_short<const WIDTH: usize>(text: &[u8], start: usize, length: usize) -> u64 {
    hash_words::<WIDTH>(ahead(text, start), length)
}

/// The same for any length, in any text.
#[inline(always)]
pub fn hash_of(text: &[u8], span: std::ops::Range<usize>) -> u64 {
    match span.len() {
        length @ ..=LANES => hash_words::<LANES>(&padded(text, span.start), length),
        _ => xxhash_rust::xxh3::xxh3_64(&text[span]),
    }
}

/// Fixed text between two fields.
#[derive(Clone, Debug, Default)]
pub struct Literal {
    /// Its first 32 bytes, and a bit for each of them that it has.
    head: [u8x16; 2],
    head_mask: u32,
    /// The literal as one word, and which bits of it count, if it is no longer than eight bytes.
    word: u64,
    word_mask: u64,
    pub bytes: Box<[u8]>,
}

impl Literal {
    pub fn new(bytes: &[u8]) -> Self {
        let mut head = [0; LANES];
        let used = bytes.len().min(LANES);
        head[..used].copy_from_slice(&bytes[..used]);
        let [word, ..]: [u64; 4] = bytemuck::cast(head);
        let word_mask = u64::from_ne_bytes(std::array::from_fn(|at| if at < used { 0xff } else { 0 }));
        let head_mask = ((1u64 << used) - 1) as u32;
        let literal = Self { word, word_mask, head: bytemuck::cast(head), head_mask, bytes: bytes.into() };
        if bytes.len() > size_of::<u64>() { literal.without_fast_path() } else { literal }
    }

    /// A quick test that may say no wrongly, and that does not know where the line ends.
    #[inline(always)]
    pub fn is_surely_at(&self, text: &[u8], at: usize) -> bool {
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

    /// Makes [`Self::is_surely_at`] always say no.
    pub fn without_fast_path(self) -> Self {
        Self { word: 1, word_mask: 0, ..self }
    }
}
