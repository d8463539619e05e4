//! The columns of `requests`, `attempts` and `client_events`. Each is built only when some query names it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, PrimitiveArray, RecordBatch, StringViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type, Int32Type, Int64Type};
use arrow::error::ArrowError;
use bytemuck::Contiguous;
use bytes::BytesMut;

use crate::hints::prefetch;
use crate::link::After;
use crate::link::driver::Row;
use crate::model::field::Field as LogField;
use crate::model::request::{Outcome, Request, Traits, WaitSignal};
use crate::model::time::{Micros, SECOND};
use crate::table::arrays::{batch, pick, timestamps};
use crate::table::interner::{Caller, Endpoint, Name, Names};
use crate::table::packing;

pub struct Rows<'a> {
    pub rows: &'a [Row<'a>],
    pub names: &'a Names,
    pub pages: &'a [BytesMut],
}

pub struct Column {
    pub name: &'static str,
    pub about: &'static str,
    build: fn(&Rows<'_>) -> ArrayRef,
    /// It is null or false for every first attempt.
    is_of_retries: bool,
}

const fn column(name: &'static str, about: &'static str, build: fn(&Rows<'_>) -> ArrayRef) -> Column {
    Column { name, about, build, is_of_retries: false }
}

const fn of_retries(name: &'static str, about: &'static str, build: fn(&Rows<'_>) -> ArrayRef) -> Column {
    Column { is_of_retries: true, ..column(name, about, build) }
}

impl Rows<'_> {
    pub fn batch(&self, columns: &[&Column]) -> Result<RecordBatch, ArrowError> {
        let count = self.rows.len();
        let has_retries = self.rows.iter().any(|row| row.after().is_some());
        let build = |column: &Column| -> ArrayRef {
            if has_retries || !column.is_of_retries {
                return (column.build)(self);
            }
            match (column.build)(&Rows { rows: &[], ..*self }).data_type() {
                DataType::Boolean => Arc::new(BooleanArray::new(BooleanBuffer::new_unset(count), None)),
                other => arrow::array::new_null_array(other, count),
            }
        };
        batch(columns.iter().map(|column| (column.name, build(column))).collect(), count)
    }

    fn name(&self, name: impl Fn(&Request) -> Name) -> ArrayRef {
        pick(&self.names.strings, self.rows.iter().map(|row| name(row.request)))
    }

    fn caller(&self, name: impl Fn(&Caller) -> Name) -> ArrayRef {
        self.name(|request| name(&self.names.callers[request.caller as usize]))
    }

    fn endpoint(&self, name: impl Fn(&Endpoint) -> Name) -> ArrayRef {
        self.name(|request| name(&self.names.endpoints[request.endpoint as usize]))
    }

    fn word<T: Contiguous<Int = u8>>(
        &self,
        name: fn(T) -> &'static str,
        value: impl Fn(&Row<'_>) -> Option<T>,
    ) -> ArrayRef {
        let words = (0..=T::MAX_VALUE).map(|index| T::from_integer(index).map(name));
        let pool: StringViewArray = std::iter::once(None).chain(words).collect();
        pick(&pool, self.rows.iter().map(|row| value(row).map_or(0, |value| Name::from(value.into_integer()) + 1)))
    }

    /// Each row's own strings, still joined.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        const FETCHED_AHEAD: usize = 16;
        self.rows.iter().enumerate().map(|(index, row)| {
            if let Some(later) = self.rows.get(index + FETCHED_AHEAD).filter(|_| !self.pages.is_empty()) {
                let (page, offset) = packing::locate(self.pages, later.request.place);
                [0, 64].into_iter().for_each(|ahead| prefetch(page, offset + ahead));
            }
            packing::texts(self.pages, row.request)
        })
    }

    fn text(&self, which: LogField) -> ArrayRef {
        Arc::new(self.texts().map(|joined| crate::table::texts::read(joined, which)).collect::<StringViewArray>())
    }

    fn number_in(&self, row: &Row<'_>, which: LogField) -> Option<i64> {
        crate::table::texts::read(packing::texts(self.pages, row.request), which)?.parse().ok()
    }

    fn flag(&self, test: impl Fn(&Row<'_>) -> bool) -> ArrayRef {
        let bits = BooleanBuffer::collect_bool(self.rows.len(), |index| test(&self.rows[index]));
        Arc::new(BooleanArray::new(bits, None))
    }

    fn has(&self, traits: Traits) -> ArrayRef {
        self.flag(|row| row.request.traits.has(traits))
    }

    fn after(&self, test: impl Fn(&After) -> bool) -> ArrayRef {
        self.flag(|row| row.after().is_some_and(&test))
    }

    /// Most columns are all values or all nulls within a batch, and then one pass is enough.
    pub fn numbers<T: ArrowPrimitiveType>(&self, value: impl Fn(&Row<'_>) -> Option<T::Native>) -> ArrayRef {
        let mut valid = 0;
        let values: Vec<T::Native> =
            self.rows.iter().map(|row| value(row).inspect(|_| valid += 1).unwrap_or_default()).collect();
        let nulls = match valid {
            _ if valid == values.len() => None,
            0 => Some(NullBuffer::new_null(values.len())),
            _ => Some(BooleanBuffer::collect_bool(values.len(), |index| value(&self.rows[index]).is_some()).into()),
        };
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls))
    }

    fn integer(&self, value: impl Fn(&Row<'_>) -> Option<i64>) -> ArrayRef {
        self.numbers::<Int64Type>(value)
    }

    /// For numbers that are known to be small, in half the memory.
    fn small(&self, value: impl Fn(&Row<'_>) -> Option<u32>) -> ArrayRef {
        self.numbers::<Int32Type>(|row| Some(value(row)? as i32))
    }

    fn seconds(&self, value: impl Fn(&Row<'_>) -> Option<Micros>) -> ArrayRef {
        self.numbers::<Float64Type>(|row| Some(value(row)? as f64 / SECOND as f64))
    }

    fn weight(&self, part: impl Fn(&crate::link::Weight) -> f32) -> ArrayRef {
        let weights = self.rows.iter().map(|row| row.linked.map_or(0.0, |linked| part(&linked.link.weight)));
        Arc::new(Float64Array::from_iter_values(weights.map(|weight| f64::from((weight * 1000.0) as i32) / 1000.0)))
    }

    fn time(&self, value: impl Fn(&Request) -> Micros) -> ArrayRef {
        timestamps(self.rows.iter().map(|row| value(row.request)).collect::<Vec<_>>())
    }
}

#[derive(Clone, Copy, Contiguous)]
#[repr(u8)]
enum Side {
    Gateway,
    Client,
}

/// Columns that need each request's own strings to be kept while reading.
pub const TEXT_COLUMNS: [&str; 2] = ["path", "trace_id"];

/// Columns that only the linker can fill.
#[rustfmt::skip]
pub const LINK_COLUMNS: [&str; 23] = [
    "is_retry", "attempt", "operation", "weight", "weight_low", "weight_high", "confident", "observed", "gap", "gap_max", "previous_gap",
    "after_status", "after_outcome", "refused", "asked", "asked_as", "early", "parallel", "streak", "obeyed", "steady", "nested", "episode",
];

#[rustfmt::skip]
pub static COMMON: &[Column] = &[
    column("started_at", "When the request began.", |rows| rows.time(|request| request.started_at)),
    column("ended_at", "When the response ended; equal to started_at when the log has no duration.", |rows| rows.time(|request| request.ended_at)),
    column("duration", "Seconds from start to end; null when the log has none.", |rows| {
        rows.seconds(|row| row.request.traits.has(Traits::HAS_DURATION).then_some(row.request.ended_at - row.request.started_at))
    }),
    column("client", "The client id, else the key's fingerprint, else the address.", |rows| rows.caller(|caller| caller.client)),
    column("ip", "The client's address, through trusted proxies only.", |rows| rows.caller(|caller| caller.ip)),
    column("org", "The organisation that the client belongs to.", |rows| rows.caller(|caller| caller.org)),
    column("key", "The fingerprint of the credential that was sent.", |rows| rows.caller(|caller| caller.key)),
    column("user_agent", "The User-Agent; service/deployment for client events.", |rows| rows.caller(|caller| caller.user_agent)),
    column("method", "The HTTP method.", |rows| rows.endpoint(|endpoint| endpoint.method)),
    column("host", "The host that was asked for.", |rows| rows.endpoint(|endpoint| endpoint.host)),
    column("path", "The path, with no query string and with tokens masked.", |rows| rows.text(LogField::Url)),
    column("route", "The path with its ids folded.", |rows| rows.endpoint(|endpoint| endpoint.route)),
    column("status", "The HTTP status; 0 when no response was sent.", |rows| rows.small(|row| Some(row.request.status.into()))),
    column("outcome", "success, throttled, overloaded, server_error, aborted, permanent or other_error. The body code outranks the status.", |rows| {
        rows.word(Outcome::name, |row| Some(row.request.outcome))
    }),
    column("error_code", "The code from the response's body.", |rows| rows.name(|request| rows.names.error_codes[usize::from(request.error_code)])),
    column("retry_after", "Seconds that the response asked the client to wait.", |rows| rows.seconds(|row| row.request.wait())),
    column("wait_signal", "Where that wait came from (seconds, date, ratelimit, reset, stated), or why there is none (not_logged, not_sent, unparsable, epoch).", |rows| {
        rows.word(WaitSignal::name, |row| Some(row.request.wait_signal))
    }),
    column("reset_after", "Seconds until the quota resets, where a refusal gave that beside its wait.", |rows| rows.seconds(|row| row.request.reset())),
    column("request_length", "Bytes in the request.", |rows| rows.integer(|row| Some(row.request.length.into()).filter(|&length| length > 0))),
    column("upstream_retries", "How often the gateway itself tried again; null when the log does not say.", |rows| {
        rows.small(|row| row.request.traits.has(Traits::LOGS_UPSTREAM_RETRIES).then_some(row.request.upstream_retries.into()))
    }),
    column("is_retry", "The request repeats an earlier one.", |rows| rows.flag(|row| row.attempt() > 1 || row.after().is_some())),
    column("attempt", "Its position in its operation, from 1.", |rows| rows.small(|row| Some(row.attempt()))),
    column("operation", "A number shared by all attempts at one piece of work.", |rows| {
        rows.integer(|row| Some(row.linked.map_or_else(|| row.request.identity(), |linked| linked.link.operation) as i64))
    }),
    column("weight", "The chance that it is a retry. Totals add these up.", |rows| rows.weight(|weight| weight.best)),
    column("weight_low", "The low end of that chance.", |rows| rows.weight(|weight| weight.low)),
    column("weight_high", "The high end of that chance.", |rows| rows.weight(|weight| weight.high)),
    of_retries("confident", "The link to the failure before it is firm enough to accuse on.", |rows| rows.after(|after| after.confident)),
    of_retries("observed", "An id or attempt number shows the link; otherwise it is inferred.", |rows| rows.after(|after| after.observed)),
    of_retries("gap", "Seconds from the end of the failure before it to its start.", |rows| rows.seconds(|row| Some(row.after()?.gap))),
    of_retries("gap_max", "The longest that the gap can really have been.", |rows| rows.seconds(|row| Some(row.after()?.gap_max))),
    of_retries("previous_gap", "The gap before the previous attempt.", |rows| rows.seconds(|row| row.after()?.previous_gap)),
    of_retries("after_status", "The status of the failure before it.", |rows| rows.small(|row| Some(row.after()?.status.into()))),
    of_retries("after_outcome", "The outcome of that failure.", |rows| rows.word(Outcome::name, |row| Some(row.after()?.outcome))),
    of_retries("refused", "That failure was a refusal: throttled or overloaded.", |rows| rows.after(|after| after.outcome.is_refusal())),
    of_retries("asked", "Seconds that the failure asked the client to wait.", |rows| rows.seconds(|row| row.after()?.asked)),
    of_retries("asked_as", "The wait_signal of that failure.", |rows| rows.word(WaitSignal::name, |row| Some(row.after()?.wait_signal))),
    of_retries("early", "It came before the wait was over, beyond doubt.", |rows| rows.after(|after| after.early)),
    of_retries("parallel", "Another retry of the same failure was sent too.", |rows| rows.after(|after| after.parallel)),
    of_retries("streak", "How many attempts in a row, this one included, are surely one operation.", |rows| rows.small(|row| Some(row.after()?.streak))),
    of_retries("obeyed", "The gap is what the wait or the reset asked for.", |rows| rows.after(|after| after.obeyed)),
    of_retries("steady", "The gap repeats the one before it, and no wait explains that.", |rows| rows.after(|after| after.steady)),
    of_retries("nested", "The chain is made of bursts inside a slower loop.", |rows| rows.after(|after| after.nested)),
    column("episode", "Names the client's run of confident retries with no ten-minute lull.", |rows| rows.integer(|row| Some(row.linked?.episode))),
    column("stated_attempt", "The attempt number that the client sent, from 1.", |rows| {
        rows.small(|row| Some(row.request.stated_attempt.into()).filter(|&attempt| attempt > 0))
    }),
    column("whole_seconds", "The stamp has no fraction of a second.", |rows| rows.has(Traits::WHOLE_SECONDS)),
    column("unsafe_method", "It is a POST or a PATCH.", |rows| rows.has(Traits::UNSAFE_METHOD)),
    column("has_idempotency_key", "It carried an idempotency key.", |rows| rows.has(Traits::HAS_IDEMPOTENCY_KEY)),
    column("logs_idempotency_key", "The log would show such a key.", |rows| rows.has(Traits::LOGS_IDEMPOTENCY_KEY)),
    column("by_address", "The client is known only by something that many users may share.", |rows| rows.has(Traits::BY_ADDRESS)),
    column("second_hop", "Another proxy logged the same call. Totals leave it out.", |rows| rows.has(Traits::SECOND_HOP)),
    column("side", "Who recorded it: gateway or client.", |rows| {
        let side = |row: &Row<'_>| Some(if row.request.traits.has(Traits::CLIENT_SIDE) { Side::Client } else { Side::Gateway });
        rows.word(|side| ["gateway", "client"][side as usize], side)
    }),
    column("trace_id", "The trace id, which leads to the same call in other records.", |rows| rows.text(LogField::TraceId)),
    column("source", "The file that it came from.", |rows| rows.name(|request| rows.names.sources[request.source as usize])),
    column("line", "Its line in that file, or its record in a JSON array or a Parquet file.", |rows| rows.integer(|row| Some(row.request.line.into()))),
];

/// What only `client_events` has.
#[rustfmt::skip]
pub static EVENT: &[Column] = &[
    column("service", "The calling service.", |rows| rows.text(LogField::Service)),
    column("deployment", "Its version.", |rows| rows.text(LogField::Deployment)),
    column("operation_id", "The client's own id of the operation.", |rows| rows.text(LogField::OperationId)),
    column("quota_scope", "Whose quota ran out.", |rows| rows.text(LogField::QuotaScope)),
    column("delay", "Seconds that the client chose to wait after this attempt.", |rows| rows.seconds(|row| rows.number_in(row, LogField::Delay))),
    column("next_attempt_at", "When it meant to try again.", |rows| {
        timestamps(rows.rows.iter().map(|row| rows.number_in(row, LogField::NextAttemptAt)).collect::<Vec<_>>())
    }),
    column("delay_source", "Where the delay came from, such as retry_after or backoff.", |rows| rows.text(LogField::DelaySource)),
    column("decision", "What the client logged as the outcome: success, retry or gave_up.", |rows| rows.text(LogField::Decision)),
    column("batch_items", "Items in the batch that this attempt sent.", |rows| rows.integer(|row| rows.number_in(row, LogField::BatchItems))),
    column("failed_items", "Items of that batch that failed.", |rows| rows.integer(|row| rows.number_in(row, LogField::FailedItems))),
];
