//! `slot(time, seconds)`: the number of the window that a time falls in, counting windows of that length from 1970.
//!
//! ```sql
//! SELECT slot(started_at, 600) AS slot, count(*) FROM attempts GROUP BY 1
//! ```

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type, TimeUnit, TimestampMicrosecondType};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

use crate::model::time::{Micros, SECOND};

pub fn function() -> ScalarUDF {
    let arguments = vec![DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())), DataType::Float64];
    create_udf("slot", arguments, DataType::Int64, Volatility::Immutable, Arc::new(slots))
}

fn slots(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let [times, ColumnarValue::Scalar(ScalarValue::Float64(Some(seconds)))] = arguments else {
        return exec_err!("slot takes a time and a fixed number of seconds");
    };
    let length = (seconds * SECOND as f64).round() as Micros;
    if length < 1 {
        return exec_err!("a slot must be at least a microsecond long");
    }
    let times = times.to_array(1)?;
    let slots = times.as_primitive::<TimestampMicrosecondType>().unary::<_, Int64Type>(|time| time.div_euclid(length));
    Ok(match arguments[0] {
        ColumnarValue::Array(_) => ColumnarValue::Array(Arc::new(slots)),
        ColumnarValue::Scalar(_) => ColumnarValue::Scalar(ScalarValue::try_from_array(&slots, 0)?),
    })
}
