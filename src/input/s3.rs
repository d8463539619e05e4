//! Objects in S3, for threads that block.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::paths::WILDCARDS;
use super::reader::refilled;
use super::source::{Body, ObjectVersion, Source};

pub const SCHEME: &str = "s3://";
/// Logs in S3 are thousands of small files, so many are fetched ahead of the parser.
const FETCHED_AHEAD: usize = 32;
const CHUNKS_AHEAD: usize = 16;
/// The library limits a whole request, however well it is going. Downloads are limited by their pauses instead.
const LONGEST_REQUEST: &str = "15min";
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A download is given up after so many failures in a row that brought no byte.
const MOST_FRUITLESS_TRIES: u32 = 3;

#[derive(Clone)]
pub struct S3Bucket {
    pub name: String,
    pub store: Arc<dyn ObjectStore>,
    pub runtime: Handle,
}

impl S3Bucket {
    /// The bucket and the key in `url`. Credentials, region and endpoint come from the usual `AWS_*` variables.
    pub fn open(url: &str) -> anyhow::Result<(Self, &str)> {
        let rest = url.strip_prefix(SCHEME).unwrap_or(url);
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(name);
        if std::env::var_os("AWS_TIMEOUT").is_none() {
            builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), LONGEST_REQUEST);
        }
        let store = builder.build().with_context(|| url.to_owned())?;
        Ok((Self { name: name.to_owned(), store: Arc::new(store), runtime: Handle::try_current()? }, key))
    }

    pub fn list(&self, prefix: &str) -> anyhow::Result<Vec<ObjectMeta>> {
        Ok(self.runtime.block_on(self.store.list(Some(&Path::parse(prefix)?)).try_collect())?)
    }

    pub fn get(&self, path: Path) -> io::Result<Bytes> {
        self.runtime.block_on(async {
            let mut download = Download::new(self.store.clone(), path);
            let mut bytes = Vec::new();
            while let Some(chunk) = download.next().await? {
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes.into())
        })
    }

    /// The object at `key`, or those under it, or those that match it as a glob.
    pub fn sources(&self, key: &str) -> anyhow::Result<Vec<Source>> {
        let objects = match key.find(WILDCARDS) {
            Some(wildcard) => {
                let pattern = glob::Pattern::new(key)?;
                let folder = key[..wildcard].rsplit_once('/').map_or("", |(folder, _)| folder);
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
        self.runtime.spawn(async move {
            let permits = Arc::new(Semaphore::new(FETCHED_AHEAD));
            for (download, chunks) in fetches {
                let Ok(permit) = permits.clone().acquire_owned().await else { return };
                tokio::spawn(fetch(download, chunks, Arc::new(permit)));
            }
        });
        Ok(sources)
    }

    fn source(&self, object: ObjectMeta) -> (Source, (Download, mpsc::Sender<FetchedChunk>)) {
        let (sender, mut receiver) = mpsc::channel::<FetchedChunk>(CHUNKS_AHEAD);
        let mut missing = object.size;
        let reader = refilled(move |out| match receiver.blocking_recv() {
            Some((chunk, _permit)) => {
                out.extend_from_slice(&chunk?);
                missing = missing.saturating_sub(out.len() as u64);
                Ok(true)
            }
            None if missing > 0 => Err(io::ErrorKind::UnexpectedEof.into()),
            None => Ok(false),
        });
        let source =
            Source::new(format!("{SCHEME}{}/{}", self.name, object.location), object.size, Body::Stream(reader));
        let version = ObjectVersion { e_tag: object.e_tag, modified_at: object.last_modified.timestamp_micros() };
        (Source { version: Some(version), ..source }, (Download::new(self.store.clone(), object.location), sender))
    }
}

/// Each chunk holds its object's permit, so an object that is fetched but unread still counts towards [`FETCHED_AHEAD`].
type FetchedChunk = (io::Result<Bytes>, Arc<OwnedSemaphorePermit>);

async fn fetch(mut download: Download, chunks: mpsc::Sender<FetchedChunk>, permit: Arc<OwnedSemaphorePermit>) {
    while !chunks.is_closed()
        && let Some(chunk) = download.next().await.transpose()
    {
        let has_failed = chunk.is_err();
        if chunks.send((chunk, permit.clone())).await.is_err() || has_failed {
            break;
        }
    }
}

/// One object's bytes. After a failure it asks for the rest, for as long as that makes progress.
struct Download {
    store: Arc<dyn ObjectStore>,
    path: Path,
    received: u64,
    /// What the first answer said of the object. The rest must be of that same version.
    object: Option<ObjectMeta>,
    body: Option<BoxStream<'static, object_store::Result<Bytes>>>,
}

impl Download {
    fn new(store: Arc<dyn ObjectStore>, path: Path) -> Self {
        Self { store, path, received: 0, object: None, body: None }
    }

    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let mut tries = 1;
        loop {
            let outcome = tokio::time::timeout(LONGEST_PAUSE, self.try_next()).await;
            let error = match outcome {
                Ok(Ok(chunk)) => return Ok(chunk),
                Ok(Err(error)) => error,
                Err(_) => io::Error::new(io::ErrorKind::TimedOut, "S3 stopped sending"),
            };
            // The library retries the first request itself, so a failure before any answer is final.
            if tries == MOST_FRUITLESS_TRIES || self.object.is_none() {
                return Err(error);
            }
            self.body = None;
            tokio::time::sleep(Duration::from_millis(rand::random_range(50..200) << tries)).await;
            tries += 1;
        }
    }

    async fn try_next(&mut self) -> io::Result<Option<Bytes>> {
        if self.object.as_ref().is_some_and(|object| object.size <= self.received) {
            return Ok(None);
        }
        let body = match &mut self.body {
            Some(body) => body,
            None => {
                let options = GetOptions {
                    range: (self.received > 0).then_some(GetRange::Offset(self.received)),
                    if_match: self.object.as_ref().and_then(|object| object.e_tag.clone()),
                    ..GetOptions::default()
                };
                let answer = self.store.get_opts(&self.path, options).await.map_err(to_io)?;
                if self.object.get_or_insert_with(|| answer.meta.clone()).size == 0 {
                    return Ok(None);
                }
                self.body.insert(answer.into_stream())
            }
        };
        let chunk = body.next().await.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(to_io)?;
        self.received += chunk.len() as u64;
        Ok(Some(chunk))
    }
}

pub fn to_io(error: object_store::Error) -> io::Error {
    match error {
        object_store::Error::NotFound { .. } => io::ErrorKind::NotFound.into(),
        object_store::Error::AlreadyExists { .. } => io::ErrorKind::AlreadyExists.into(),
        object_store::Error::Precondition { .. } => io::Error::other("the object was replaced while it was being read"),
        error => io::Error::other(error),
    }
}
