//! Spilled tables as a read-only object store, so that DataFusion's Parquet scan reads only the columns that it needs.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::prelude::SessionContext;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    Attributes, CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::table::spill::Spill;

/// Makes spills that each hold a Parquet file known to `context`, and returns their URLs.
pub fn register(context: &SessionContext, spills: &[Spill]) -> anyhow::Result<Vec<String>> {
    let id = format!("{:016x}", rand::random::<u64>());
    // DataFusion caches a file's footer by its path alone, so the path needs the id too.
    let names: Vec<String> = (0..spills.len()).map(|index| format!("{id}-{index}.parquet")).collect();
    let files = names.iter().map(|name| Path::from(name.as_str())).zip(spills.iter().cloned());
    context.register_object_store(&url::Url::parse(&format!("spill://{id}"))?, Arc::new(Files(files.collect())));
    Ok(names.iter().map(|name| format!("spill://{id}/{name}")).collect())
}

#[derive(Debug)]
struct Files(HashMap<Path, Spill>);

impl fmt::Display for Files {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("spilled tables")
    }
}

impl Files {
    fn spill(&self, path: &Path) -> Result<&Spill> {
        self.0.get(path).ok_or_else(|| failure(format!("there is no {path}")))
    }
}

fn failure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "spill", source: cause.into() }
}

fn unsupported<T>() -> Result<T> {
    Err(failure("spilled tables can only be read, by name"))
}

fn read(spill: &Spill, range: Range<u64>) -> Result<Bytes> {
    spill.read(range).map(Bytes::from).map_err(failure)
}

#[async_trait]
impl ObjectStore for Files {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let spill = self.spill(location)?.clone();
        let size = spill.length();
        let range = match options.range {
            Some(range) => range.as_range(size).map_err(failure)?,
            None => 0..size,
        };
        let meta = ObjectMeta {
            location: location.clone(),
            last_modified: Default::default(),
            size,
            e_tag: None,
            version: None,
        };
        // Read only when polled, since a request for the size alone comes here too.
        let bytes = stream::iter([range.clone()]).map(move |range| read(&spill, range));
        Ok(GetResult { payload: GetResultPayload::Stream(bytes.boxed()), meta, range, attributes: Attributes::new() })
    }

    /// The default would also read the columns in between.
    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let spill = self.spill(location)?;
        ranges.iter().map(|range| read(spill, range.clone())).collect()
    }

    async fn put_opts(&self, _path: &Path, _payload: PutPayload, _options: PutOptions) -> Result<PutResult> {
        unsupported()
    }

    async fn put_multipart_opts(
        &self,
        _path: &Path,
        _options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unsupported()
    }

    async fn copy_opts(&self, _from: &Path, _to: &Path, _options: CopyOptions) -> Result<()> {
        unsupported()
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        paths.map(|_| unsupported::<Path>()).boxed()
    }

    fn list(&self, _prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([unsupported::<ObjectMeta>()]).boxed()
    }

    async fn list_with_delimiter(&self, _prefix: Option<&Path>) -> Result<ListResult> {
        unsupported()
    }
}
