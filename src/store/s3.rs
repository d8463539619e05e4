//! Objects in S3, for threads that block.

use std::io;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::ingest::container;
use crate::ingest::source::{Body, Source};

pub const SCHEME: &str = "s3://";
/// Logs in S3 are thousands of small files, so many are fetched ahead of the parser.
const FETCHED_AHEAD: usize = 32;
const CHUNKS_AHEAD: usize = 16;

#[derive(Clone)]
pub struct Bucket {
    pub name: String,
    pub store: Arc<dyn ObjectStore>,
    pub runtime: Handle,
}

impl Bucket {
    /// The bucket and the key in `url`. Credentials, region and endpoint come from the usual `AWS_*` variables.
    pub fn open(url: &str) -> anyhow::Result<(Self, &str)> {
        let rest = url.strip_prefix(SCHEME).unwrap_or(url);
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let store = AmazonS3Builder::from_env().with_bucket_name(name).build().with_context(|| url.to_owned())?;
        Ok((Self { name: name.to_owned(), store: Arc::new(store), runtime: Handle::try_current()? }, key))
    }

    pub fn list(&self, prefix: &str) -> anyhow::Result<Vec<ObjectMeta>> {
        Ok(self.runtime.block_on(self.store.list(Some(&Path::parse(prefix)?)).try_collect())?)
    }

    /// The object at `key`, or those under it, or those that match it as a glob.
    pub fn sources(&self, key: &str) -> anyhow::Result<Vec<Source>> {
        let objects = match key.find(['*', '?', '[']) {
            Some(wildcard) => {
                let (pattern, folder) =
                    (glob::Pattern::new(key)?, key[..wildcard].rsplit_once('/').map_or("", |(folder, _)| folder));
                self.list(folder)?.into_iter().filter(|object| pattern.matches(object.location.as_ref())).collect()
            }
            None => match self.list(key)? {
                listed if listed.is_empty() => match self.runtime.block_on(self.store.head(&Path::parse(key)?)) {
                    Err(object_store::Error::NotFound { .. }) => anyhow::bail!("there is no such object"),
                    object => vec![object?],
                },
                listed => listed,
            },
        };
        let objects: Vec<ObjectMeta> = objects.into_iter().filter(|object| object.size > 0).collect();
        anyhow::ensure!(!objects.is_empty(), "no object matches");
        let (sources, fetches): (Vec<_>, Vec<_>) = objects.into_iter().map(|object| self.source(object)).unzip();
        let store = self.store.clone();
        self.runtime.spawn(async move {
            let turns = Arc::new(Semaphore::new(FETCHED_AHEAD));
            for (path, chunks) in fetches {
                let Ok(turn) = turns.clone().acquire_owned().await else { return };
                tokio::spawn(fetch(store.clone(), path, chunks, Arc::new(turn)));
            }
        });
        Ok(sources)
    }

    fn source(&self, object: ObjectMeta) -> (Source, (Path, mpsc::Sender<Chunk>)) {
        let (sender, mut receiver) = mpsc::channel::<Chunk>(CHUNKS_AHEAD);
        let mut missing = object.size;
        let reader = container::refilled(move |out| match receiver.blocking_recv() {
            Some((chunk, _turn)) => {
                out.extend_from_slice(&chunk?);
                missing = missing.saturating_sub(out.len() as u64);
                Ok(true)
            }
            None if missing > 0 => Err(io::ErrorKind::UnexpectedEof.into()),
            None => Ok(false),
        });
        let source =
            Source::new(format!("{SCHEME}{}/{}", self.name, object.location), object.size, Body::Stream(reader));
        (source, (object.location, sender))
    }
}

/// Each chunk holds its object's turn, so an object that is fetched but unread still counts as one ahead.
type Chunk = (io::Result<Bytes>, Arc<OwnedSemaphorePermit>);

async fn fetch(store: Arc<dyn ObjectStore>, path: Path, chunks: mpsc::Sender<Chunk>, turn: Arc<OwnedSemaphorePermit>) {
    if chunks.is_closed() {
        return;
    }
    let mut stream =
        futures::stream::once(store.get(&path)).map_ok(|object| object.into_stream()).try_flatten().boxed();
    while let Some(chunk) = stream.next().await {
        if chunks.send((chunk.map_err(io::Error::other), turn.clone())).await.is_err() {
            break;
        }
    }
}
