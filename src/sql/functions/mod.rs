//! The SQL functions that retryscope adds to DataFusion's. Rules use them to cut time into slots, and slots into runs.

mod run_of;
mod slot;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::FunctionRegistry;

pub fn register(registry: &mut dyn FunctionRegistry) -> Result<()> {
    registry.register_udf(Arc::new(slot::function()))?;
    registry.register_udwf(Arc::new(run_of::function()))?;
    Ok(())
}
