//! Values for the `$name`s in SQL. Text from a log reaches SQL only this way.

use std::ops::Range;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::prelude::{Expr, col, lit};

use crate::model::time::Micros;

pub type Parameter = (&'static str, ScalarValue);

pub fn text(name: &'static str, value: &str) -> Parameter {
    (name, ScalarValue::Utf8View(Some(value.to_owned())))
}

/// A list, for `array_has`.
pub fn texts<'a>(name: &'static str, values: impl Iterator<Item = &'a str>) -> Parameter {
    let values: Vec<ScalarValue> = values.map(|value| text(name, value).1).collect();
    (name, ScalarValue::List(ScalarValue::new_list_nullable(&values, &DataType::Utf8View)))
}

pub fn time(name: &'static str, value: Micros) -> Parameter {
    (name, timestamp(value))
}

/// The condition that a column of timestamps lies within `span`.
pub fn within(column: &str, span: &Range<Micros>) -> Expr {
    col(column).gt_eq(lit(timestamp(span.start))).and(col(column).lt(lit(timestamp(span.end))))
}

fn timestamp(value: Micros) -> ScalarValue {
    // DataFusion compares some timestamps in nanoseconds, which end in 2262.
    let value = value.clamp(0, i64::MAX / 1000 - 1);
    ScalarValue::TimestampMicrosecond(Some(value), Some("+00:00".into()))
}
