//! A request packed into a page: 40 bytes, and more only for what the line had beyond the usual.

use bytemuck::{Contiguous, Pod, Zeroable};

use crate::request::{Micros, NO_WAIT, Outcome, Request, Traits, WaitSignal};

const HAS_EXTRA: u16 = 1 << 13;
const HAS_TEXT: u16 = 1 << 14;
const STATUS_BITS: u16 = 10;
const TRAIT_BITS: u16 = 12;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Core {
    pub started_at: Micros,
    fingerprint: u64,
    duration_low: u32,
    pub caller: u32,
    endpoint: u32,
    source: u32,
    line: u32,
    /// The status, the outcome and what follows the core.
    response: u16,
    /// The traits and the wait signal.
    traits: u16,
}

#[derive(Clone, Copy, Pod, Zeroable, PartialEq)]
#[repr(C, packed)]
struct Extra {
    operation_id: u64,
    request_id: u64,
    length: u32,
    wait_ms: u32,
    reset_ms: u32,
    error_code: u16,
    stated_attempt: u16,
    duration_high: u16,
    upstream_retries: u8,
}

const NO_EXTRA: Extra = Extra {
    operation_id: 0,
    request_id: 0,
    length: 0,
    wait_ms: NO_WAIT,
    reset_ms: NO_WAIT,
    error_code: 0,
    stated_attempt: 0,
    duration_high: 0,
    upstream_retries: 0,
};

/// The most bytes that a request takes, apart from its text.
pub const MAX_PACKED: usize = size_of::<Core>() + size_of::<Extra>() + size_of::<u32>();

#[inline(always)]
pub fn pack(request: &Request, text: &[u8], page: &mut bytes::BytesMut) {
    let duration = request.ended_at - request.started_at;
    let &Request {
        operation_id,
        request_id,
        length,
        wait_ms,
        reset_ms,
        error_code,
        stated_attempt,
        upstream_retries,
        ..
    } = request;
    let duration_high = (duration >> 32) as u16;
    let has_extra = operation_id | request_id != 0
        || length | !wait_ms | !reset_ms != 0
        || error_code | stated_attempt | duration_high | u16::from(upstream_retries) != 0;
    let follows = (HAS_EXTRA * u16::from(has_extra)) | (HAS_TEXT * u16::from(!text.is_empty()));
    page.extend_from_slice(bytemuck::bytes_of(&Core {
        started_at: request.started_at,
        fingerprint: request.fingerprint,
        duration_low: duration as u32,
        caller: request.caller,
        endpoint: request.endpoint,
        source: request.source,
        line: request.line,
        response: request.status | (request.outcome as u16) << STATUS_BITS | follows,
        traits: request.traits.0 | (request.wait_signal as u16) << TRAIT_BITS,
    }));
    if has_extra {
        let extra = Extra {
            operation_id,
            request_id,
            length,
            wait_ms,
            reset_ms,
            error_code,
            stated_attempt,
            duration_high,
            upstream_retries,
        };
        page.extend_from_slice(bytemuck::bytes_of(&extra));
    }
    if !text.is_empty() {
        page.extend_from_slice(&(text.len() as u32).to_le_bytes());
        page.extend_from_slice(text);
    }
}

#[inline(always)]
fn read<T: Pod>(bytes: &[u8], at: usize) -> T {
    bytemuck::pod_read_unaligned(&bytes[at..at + size_of::<T>()])
}

impl Core {
    #[inline(always)]
    fn text_offset(&self) -> usize {
        size_of::<Self>() + if self.response & HAS_EXTRA == 0 { 0 } else { size_of::<Extra>() }
    }
}

/// Each packed request's core and bounds.
#[inline(always)]
pub fn records(bytes: &[u8]) -> impl Iterator<Item = (Core, std::ops::Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (start, core) = (at, (at < bytes.len()).then(|| read::<Core>(bytes, at))?);
        at += core.text_offset();
        if core.response & HAS_TEXT != 0 {
            at += size_of::<u32>() + read::<u32>(bytes, at) as usize;
        }
        Some((core, start..at))
    })
}

/// The request packed at `at`. Its `text` is a position in `bytes` for [`texts`], or 0 for none.
#[inline(always)]
pub fn unpack(bytes: &[u8], at: usize) -> Request {
    let core: Core = read(bytes, at);
    let extra = if core.response & HAS_EXTRA == 0 { NO_EXTRA } else { read(bytes, at + size_of::<Core>()) };
    Request {
        started_at: core.started_at,
        ended_at: core.started_at + (Micros::from(extra.duration_high) << 32 | Micros::from(core.duration_low)),
        fingerprint: core.fingerprint,
        operation_id: extra.operation_id,
        request_id: extra.request_id,
        length: extra.length,
        wait_ms: extra.wait_ms,
        reset_ms: extra.reset_ms,
        caller: core.caller,
        endpoint: core.endpoint,
        source: core.source,
        line: core.line,
        text: if core.response & HAS_TEXT == 0 { 0 } else { (at + core.text_offset()) as u32 },
        status: core.response & ((1 << STATUS_BITS) - 1),
        error_code: extra.error_code,
        stated_attempt: extra.stated_attempt,
        upstream_retries: extra.upstream_retries,
        outcome: Outcome::from_integer((core.response >> STATUS_BITS & 7) as u8).unwrap_or_default(),
        wait_signal: WaitSignal::from_integer((core.traits >> TRAIT_BITS) as u8).unwrap_or_default(),
        traits: Traits(core.traits & ((1 << TRAIT_BITS) - 1)),
    }
}

/// All of a request's own strings, still joined.
pub fn texts<'a>(bytes: &'a [u8], request: &Request) -> &'a [u8] {
    let at = request.text as usize;
    if at == 0 { &[] } else { &bytes[at + size_of::<u32>()..][..read::<u32>(bytes, at) as usize] }
}
