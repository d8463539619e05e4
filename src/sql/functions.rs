//! The SQL functions that retryscope adds to DataFusion's.

use datafusion::common::Result;
use datafusion::execution::FunctionRegistry;

pub fn register(_registry: &mut dyn FunctionRegistry) -> Result<()> {
    Ok(())
}
