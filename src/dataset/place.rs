//! Where a dataset lives, and the few operations that it needs there.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use object_store::{ObjectStoreExt, PutMode};

use crate::input::s3;
use crate::input::s3::{S3Bucket, to_io};

#[derive(Clone)]
pub enum Place {
    Folder(PathBuf),
    S3 { bucket: S3Bucket, prefix: String },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Replace,
    /// With [`io::ErrorKind::AlreadyExists`].
    Fail,
}

fn key(prefix: &str, path: &str) -> io::Result<object_store::path::Path> {
    object_store::path::Path::parse(format!("{prefix}/{path}")).map_err(io::Error::other)
}

impl Place {
    pub fn open(location: &str) -> anyhow::Result<Self> {
        if !location.starts_with(s3::SCHEME) {
            return Ok(Self::Folder(location.into()));
        }
        let (bucket, prefix) = S3Bucket::open(location)?;
        Ok(Self::S3 { prefix: prefix.trim_end_matches('/').to_owned(), bucket })
    }

    /// The full path or URL of `path`.
    pub fn locate(&self, path: &str) -> String {
        match self {
            Self::Folder(root) => root.join(path).display().to_string(),
            Self::S3 { bucket, prefix } => {
                let key = format!("{prefix}/{path}");
                format!("{}{}/{}", s3::SCHEME, bucket.name, key.trim_start_matches('/'))
            }
        }
    }

    /// The paths of the files under `folder`, sorted.
    pub fn list(&self, folder: &str) -> anyhow::Result<Vec<String>> {
        let mut paths = Vec::new();
        match self {
            Self::Folder(root) if !root.join(folder).is_dir() => {}
            Self::Folder(root) => {
                for entry in walkdir::WalkDir::new(root.join(folder)) {
                    match entry {
                        Ok(entry) if entry.file_type().is_file() => {
                            paths.push(entry.path().strip_prefix(root)?.display().to_string())
                        }
                        Err(error) if error.io_error().is_none_or(|error| error.kind() != io::ErrorKind::NotFound) => {
                            return Err(error.into());
                        }
                        _ => {}
                    }
                }
            }
            Self::S3 { bucket, prefix } => {
                let objects = bucket.list(key(prefix, folder)?.as_ref())?;
                for object in objects {
                    paths.push(object.location.as_ref()[prefix.len()..].trim_start_matches('/').to_owned());
                }
            }
        }
        paths.sort();
        Ok(paths)
    }

    pub fn get(&self, path: &str) -> io::Result<Bytes> {
        match self {
            Self::Folder(root) => fs::read(root.join(path)).map(Bytes::from),
            Self::S3 { bucket, prefix } => bucket.get(key(prefix, path)?),
        }
    }

    /// Writes the whole file or nothing. Once this returns, the file survives a crash or a power cut.
    pub fn put(&self, path: &str, bytes: Vec<u8>, if_exists: IfExists) -> io::Result<()> {
        match self {
            Self::Folder(root) => put_file(root, &root.join(path), &bytes, if_exists),
            Self::S3 { bucket, prefix } => {
                let mode = if if_exists == IfExists::Fail { PutMode::Create } else { PutMode::Overwrite };
                let key = key(prefix, path)?;
                bucket.runtime.block_on(bucket.store.put_opts(&key, bytes.into(), mode.into())).map_err(to_io)?;
                Ok(())
            }
        }
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        match self {
            Self::Folder(root) => fs::rename(root.join(from), root.join(to)),
            Self::S3 { bucket, prefix } => {
                bucket.runtime.block_on(bucket.store.rename(&key(prefix, from)?, &key(prefix, to)?)).map_err(to_io)
            }
        }
    }

    /// Removes what it can of a folder of temporary files.
    pub fn delete_folder(&self, folder: &str) {
        match self {
            Self::Folder(root) => _ = fs::remove_dir_all(root.join(folder)),
            Self::S3 { .. } => {
                for path in self.list(folder).into_iter().flatten() {
                    let _ = self.delete(&path);
                }
            }
        }
    }

    pub fn delete(&self, path: &str) -> io::Result<()> {
        match self {
            Self::Folder(root) => fs::remove_file(root.join(path)),
            Self::S3 { bucket, prefix } => {
                bucket.runtime.block_on(bucket.store.delete(&key(prefix, path)?)).map_err(to_io)
            }
        }
    }
}

fn put_file(root: &Path, path: &Path, bytes: &[u8], if_exists: IfExists) -> io::Result<()> {
    let folder = path.parent().unwrap_or(root);
    if !folder.is_dir() {
        fs::create_dir_all(folder)?;
        // A new folder survives a power cut only once the folder above it is synced.
        for above in folder.ancestors().skip(1).take_while(|above| above.starts_with(root)) {
            File::open(above)?.sync_all()?;
        }
    }
    // A plain `File::create_new` gives the permissions that the user's umask asks for.
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    match if_exists {
        IfExists::Replace => file.persist(path)?,
        IfExists::Fail => file.persist_noclobber(path)?,
    };
    File::open(folder)?.sync_all()
}
