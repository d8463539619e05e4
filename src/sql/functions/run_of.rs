//! `run_of(position, longest_step) OVER (ORDER BY position)`: numbers the runs of rows whose positions lie close together.
//!
//! A new run begins where a position is more than `longest_step` past the one before. So slots 4, 5, 5 and 9 are in the
//! runs 0, 0, 0 and 1 here:
//!
//! ```sql
//! SELECT *, run_of(slot, 1) OVER (PARTITION BY host ORDER BY slot) AS run FROM raised
//! ```

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Builder};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};

pub fn function() -> WindowUDF {
    RunOf(Signature::exact(vec![DataType::Int64, DataType::Float64], Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct RunOf(Signature);

impl WindowUDFImpl for RunOf {
    fn name(&self) -> &str {
        "run_of"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn field(&self, arguments: WindowUDFFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(arguments.name(), DataType::Int64, true)))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs<'_>) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(RunEvaluator))
    }
}

#[derive(Debug)]
struct RunEvaluator;

impl PartitionEvaluator for RunEvaluator {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let [positions, longest_steps, ..] = arguments else { return exec_err!("run_of takes a position and a step") };
        let mut runs = Int64Builder::with_capacity(rows);
        let mut run = 0;
        let mut previous = None;
        for row in positions.as_primitive::<Int64Type>().iter().zip(longest_steps.as_primitive::<Float64Type>()) {
            let (Some(position), Some(longest_step)) = row else {
                runs.append_null();
                continue;
            };
            if previous.is_some_and(|previous| position.abs_diff(previous) as f64 > longest_step) {
                run += 1;
            }
            previous = Some(position);
            runs.append_value(run);
        }
        Ok(Arc::new(runs.finish()))
    }
}
