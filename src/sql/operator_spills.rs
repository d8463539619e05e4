//! Spills for DataFusion's sorts and aggregations, whose own files have names and outlive a process that is killed.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::stream::{self, BoxStream, StreamExt};

use crate::table::spill::Spill;

const PIECE_BYTES: u64 = 128 << 10;

pub fn disk_manager() -> DiskManagerBuilder {
    // Otherwise one merge takes all the memory there is, and the next has none.
    DiskManagerBuilder::default().with_temp_file_factory(Arc::new(Factory)).with_max_spill_merge_fan_in(4)
}

struct Factory;

impl TempFileFactory for Factory {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Spill::default()))
    }
}

impl SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        Some(self.length())
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let spill = self.clone();
        let mut at = 0_u64;
        // A repartition reads a spill that is still growing, so its length is asked for each piece.
        let pieces = std::iter::from_fn(move || {
            let piece = at..spill.length().min(at + PIECE_BYTES);
            at = piece.end;
            (!piece.is_empty()).then(|| spill.read(piece).map(Bytes::from).map_err(DataFusionError::IoError))
        });
        Ok(stream::iter(pieces).boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SpillWriter for Spill {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
