//! S3, and the stores that speak its protocol. It has no folders, and an object appears only once it is whole.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};

use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{
    ClientOptions, GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
};
use towpath_core::{Context, Error, Result};

use crate::remote::{CONNECT_TIMEOUT, RUNTIME, Remote, TIMEOUT};
use crate::{Address, Entry, Stamp};

const PART_BYTES: u64 = 16 << 20;
const MOST_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 3;

pub struct S3(AmazonS3);

fn error(error: object_store::Error) -> Error {
    let message = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    let is_answered = !matches!(error, object_store::Error::Generic { .. }) || message.contains("status code: 4");
    if is_answered { Error::failed(message) } else { Error::passing(message) }
}

fn key(path: &str) -> Result<Path> {
    Path::parse(path).context(|| "S3 cannot hold that name")
}

/// A listing has a time's milliseconds, and other answers do not.
fn stamp(object: &ObjectMeta) -> Stamp {
    let mut tag = DefaultHasher::new();
    object.e_tag.as_deref().map(|tag| tag.trim_matches('"')).hash(&mut tag);
    Stamp { size: object.size, modified: object.last_modified.timestamp() * 1_000_000, tag: tag.finish() }
}

impl S3 {
    pub fn connect(address: &Address) -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let setting =
            |name: &str, fallback: &str| address.parameter(name).map(str::to_owned).or_else(|| variable(fallback));
        let (endpoint, credentials) = (setting("endpoint", "AWS_ENDPOINT_URL"), address.parameter("credentials"));
        let client =
            ClientOptions::new().with_allow_http(true).with_connect_timeout(CONNECT_TIMEOUT).with_timeout(10 * TIMEOUT);
        let mut builder =
            if credentials == Some("machine") { AmazonS3Builder::from_env() } else { AmazonS3Builder::new() }
                .with_bucket_name(&address.host)
                .with_region(setting("region", "AWS_REGION").unwrap_or_else(|| "us-east-1".to_owned()))
                .with_client_options(client)
                .with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() })
                .with_virtual_hosted_style_request(address.parameter("style") == Some("host"));
        if let Some(endpoint) = endpoint {
            builder =
                builder.with_endpoint(if endpoint.contains("://") { endpoint } else { format!("https://{endpoint}") });
        }
        builder = match (credentials, variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"))) {
            (Some("machine"), _) => builder,
            (Some("none"), _) => builder.with_skip_signature(true),
            (Some(other), _) => {
                return Err(
                    Error::usage(format!("`credentials` cannot be `{other}`")).hint("the choices are machine and none")
                );
            }
            _ if !address.user.is_empty() => {
                builder.with_access_key_id(&address.user).with_secret_access_key(&address.password)
            }
            (_, Some((id, secret))) => variable("AWS_SESSION_TOKEN")
                .into_iter()
                .fold(builder.with_access_key_id(id).with_secret_access_key(secret), AmazonS3Builder::with_token),
            // With no keys, the client would ask the cloud's metadata address.
            _ => {
                return Err(Error::usage("S3 needs keys")
                    .hint("put them in the URL, or in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; `?credentials=machine` uses the machine's role"));
            }
        };
        builder.build().map(Self).map_err(|error| Error::usage(error.to_string()))
    }

    async fn put(&self, file: &mut File, key: &Path, replaces: bool) -> Result<bool> {
        let reading = || "cannot read a temporary file";
        let length = file.metadata().context(reading)?.len();
        let mut next = |most: u64| {
            let mut bytes = Vec::with_capacity(most.min(length) as usize);
            (&mut *file).take(most).read_to_end(&mut bytes).context(reading).map(|_| bytes)
        };
        if length <= PART_BYTES || !replaces {
            let mode = if replaces { PutMode::Overwrite } else { PutMode::Create };
            return match self.0.put_opts(key, next(length)?.into(), mode.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                put => put.map(|_| true).map_err(error),
            };
        }
        // The client tries each part again by itself.
        let (mut upload, part) =
            (self.0.put_multipart(key).await.map_err(error)?, PART_BYTES.max(length.div_ceil(MOST_PARTS)));
        let parts = (0..length.div_ceil(part)).map(|_| next(part).map(|bytes| upload.put_part(bytes.into())));
        let sent = futures::stream::iter(parts)
            .try_for_each_concurrent(PARTS_AT_ONCE, async |part| part.await.map_err(error))
            .await;
        if sent.is_err() {
            let _ = upload.abort().await;
        }
        sent?;
        upload.complete().await.map(|_| true).map_err(error)
    }
}

impl Remote for S3 {
    fn stat(&mut self, path: &str) -> Result<Option<Stamp>> {
        match RUNTIME.block_on(self.0.head(&key(path)?)) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            object => object.map(|object| Some(stamp(&object))).map_err(error),
        }
    }

    /// Any folder may be there, with nothing in it.
    fn list(&mut self, folder: &str) -> Result<Option<Vec<Entry>>> {
        let folder = key(folder)?;
        let listed = RUNTIME.block_on(self.0.list_with_delimiter(Some(&folder))).map_err(error)?;
        let entry = |path: &Path, stamp| Entry { name: path.filename().unwrap_or_default().to_owned(), stamp };
        let files = listed
            .objects
            .iter()
            .filter(|object| object.location != folder)
            .map(|object| entry(&object.location, Some(stamp(object))));
        Ok(Some(files.chain(listed.common_prefixes.iter().map(|folder| entry(folder, None))).collect()))
    }

    fn download(&mut self, path: &str, offset: u64, out: &mut File) -> Result<()> {
        let options = GetOptions { range: (offset > 0).then_some(GetRange::Offset(offset)), ..GetOptions::default() };
        RUNTIME.block_on(async {
            let mut pieces = self.0.get_opts(&key(path)?, options).await.map_err(error)?.into_stream();
            while let Some(piece) = pieces.next().await {
                out.write_all(&piece.map_err(error)?).context(|| "cannot write a temporary file")?;
            }
            Ok(())
        })
    }

    fn make_folder(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    fn upload(&mut self, file: &mut File, _: u64, path: &str) -> Result<()> {
        RUNTIME.block_on(self.put(file, &key(path)?, true)).map(drop)
    }

    fn upload_whole(&mut self, file: &mut File, path: &str, replaces: bool) -> Option<Result<bool>> {
        Some(key(path).and_then(|key| RUNTIME.block_on(self.put(file, &key, replaces))))
    }

    fn rename(&mut self, from: &str, to: &str, _: bool) -> Result<()> {
        RUNTIME.block_on(self.0.rename(&key(from)?, &key(to)?)).map_err(error)
    }

    fn remove(&mut self, path: &str) -> Result<()> {
        RUNTIME.block_on(self.0.delete(&key(path)?)).map_err(error)
    }

    fn remove_empty_folder(&mut self, _: &str) -> Result<()> {
        Ok(())
    }
}
