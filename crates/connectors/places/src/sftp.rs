//! SFTP. A server whose key is not known is refused before it is told anything.

use std::fs::File;
use std::io::{Read, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;

use russh::client::{self, Handle};
use russh::keys::{self, HashAlg, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::client::{SftpSession, fs::Metadata};
use russh_sftp::protocol::{OpenFlags, StatusCode};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use towpath_core::{Context, Error, Result};

use crate::remote::{CONNECT_TIMEOUT, RUNTIME, Remote, TIMEOUT, descent, from_home};
use crate::{Address, Entry, Stamp};

const BUFFER_BYTES: usize = 1 << 20;

pub struct Sftp {
    session: SftpSession,
    _ssh: Handle<Checker>,
}

struct Checker {
    known: Vec<PublicKey>,
    fingerprint: Option<String>,
}

struct Failure(Error);

impl From<russh::Error> for Failure {
    fn from(error: russh::Error) -> Self {
        Self(lost(error))
    }
}

impl std::fmt::Debug for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl client::Handler for Checker {
    type Error = Failure;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Failure> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        let own = key.fingerprint(HashAlg::Sha256).to_string();
        let error = match &self.fingerprint {
            Some(fingerprint) if *fingerprint == own => return Ok(true),
            None if self.known.iter().any(|known| known.key_data() == key.key_data()) => return Ok(true),
            None if self.known.is_empty() => Error::failed(format!("its key, {own}, is not known")),
            _ => Error::failed(format!("its key, {own}, is not the one that it had; someone may be in between")),
        };
        Err(Failure(error.hint(
            "if the server's keeper confirms that key, add it to known_hosts, or to the URL as `?host_key=SHA256:…`",
        )))
    }
}

fn lost(error: impl std::fmt::Display) -> Error {
    Error::passing(error.to_string())
}

fn error(error: SftpError) -> Error {
    if matches!(error, SftpError::Status(_)) { Error::failed(error.to_string()) } else { lost(error) }
}

fn unless_missing<T>(result: Result<T, SftpError>) -> Result<Option<T>> {
    match result {
        Err(SftpError::Status(status)) if status.status_code == StatusCode::NoSuchFile => Ok(None),
        result => result.map(Some).map_err(error),
    }
}

fn stamp(file: &Metadata) -> Option<Stamp> {
    (!file.is_dir()).then(|| Stamp {
        size: file.size.unwrap_or(0),
        modified: i64::from(file.mtime.unwrap_or(0)) * 1_000_000,
        tag: 0,
    })
}

fn own_file(name: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".ssh").join(name)
}

async fn log_in(ssh: &mut Handle<Checker>, address: &Address) -> Result<()> {
    let (user, password) = (&address.user, Some(address.password.as_str()).filter(|password| !password.is_empty()));
    let keys = match (address.parameter("key"), password) {
        (Some(path), _) => {
            vec![keys::load_secret_key(path, password).context(|| format!("cannot read the key {path}"))?]
        }
        (None, Some(password)) if ssh.authenticate_password(user, password).await.map_err(lost)?.success() => {
            return Ok(());
        }
        (None, Some(_)) => Vec::new(),
        (None, None) => ["id_ed25519", "id_ecdsa", "id_rsa"]
            .iter()
            .filter_map(|name| keys::load_secret_key(own_file(name), None).ok())
            .collect(),
    };
    for key in keys {
        let hash =
            if key.algorithm().is_rsa() { ssh.best_supported_rsa_hash().await.map_err(lost)?.flatten() } else { None };
        if ssh
            .authenticate_publickey(user, PrivateKeyWithHashAlg::new(Arc::new(key), hash))
            .await
            .map_err(lost)?
            .success()
        {
            return Ok(());
        }
    }
    Err(Error::failed(format!("the server refuses the login of `{user}`"))
        .hint("give a password, or a private key as `?key=FILE`"))
}

impl Sftp {
    pub fn connect(address: &Address) -> Result<Self> {
        let (host, port) = address.socket();
        let path = address.parameter("known_hosts").map_or_else(|| own_file("known_hosts"), PathBuf::from);
        let known = keys::known_hosts::known_host_keys_path(host, port, &path)
            .context(|| format!("cannot read {}", path.display()))?;
        let known: Vec<_> = known.into_iter().map(|(_, key)| key).collect();
        let mut config = client::Config::default();
        (config.nodelay, config.keepalive_interval) = (true, Some(TIMEOUT / 3));
        // A server has a key of each kind, and must show the kind that we know.
        let is_known = |kind: &keys::Algorithm| {
            known.iter().any(|key| key.algorithm() == *kind || (key.algorithm().is_rsa() && kind.clone().is_rsa()))
        };
        config.preferred.key.to_mut().sort_by_key(|kind| !is_known(kind));
        let checker = Checker { known, fingerprint: address.parameter("host_key").map(str::to_owned) };
        let connect = async {
            let mut ssh =
                client::connect(Arc::new(config), (host, port), checker).await.map_err(|Failure(error)| error)?;
            log_in(&mut ssh, address).await?;
            let channel = ssh.channel_open_session().await.map_err(lost)?;
            channel.request_subsystem(true, "sftp").await.map_err(lost)?;
            let session = SftpSession::new(channel.into_stream()).await.map_err(error)?;
            session.set_timeout(TIMEOUT.as_secs());
            Ok(Self { session, _ssh: ssh })
        };
        RUNTIME.block_on(async { tokio::time::timeout(CONNECT_TIMEOUT, connect).await }).map_err(lost)?
    }
}

impl Remote for Sftp {
    fn stat(&mut self, path: &str) -> Result<Option<Stamp>> {
        Ok(unless_missing(RUNTIME.block_on(self.session.metadata(from_home(path))))?.as_ref().and_then(stamp))
    }

    fn list(&mut self, folder: &str) -> Result<Option<Vec<Entry>>> {
        let Some(listed) = unless_missing(RUNTIME.block_on(self.session.read_dir(from_home(folder))))? else {
            return Ok(None);
        };
        let entries = listed.map(|entry| {
            let (name, file) = (entry.file_name().to_string(), entry.metadata());
            let stamp = if file.is_symlink() { self.stat(&format!("{folder}/{name}"))? } else { stamp(&file) };
            Ok(Entry { name, stamp })
        });
        entries.collect::<Result<_>>().map(Some)
    }

    fn download(&mut self, path: &str, offset: u64, out: &mut File) -> Result<()> {
        RUNTIME.block_on(async {
            let (mut file, mut bytes) =
                (self.session.open(from_home(path)).await.map_err(error)?, vec![0; BUFFER_BYTES]);
            file.seek(SeekFrom::Start(offset)).await.map_err(lost)?;
            while let read @ 1.. = file.read(&mut bytes).await.map_err(lost)? {
                out.write_all(&bytes[..read]).context(|| "cannot write a temporary file")?;
            }
            file.close().await.map_err(lost)
        })
    }

    fn make_folder(&mut self, folder: &str) -> Result<()> {
        let is_there = |folder| {
            unless_missing(RUNTIME.block_on(self.session.metadata(from_home(folder)))).map(|found| found.is_some())
        };
        if is_there(folder)? {
            return Ok(());
        }
        descent(folder).try_for_each(|folder| {
            RUNTIME
                .block_on(self.session.create_dir(from_home(folder)))
                .or_else(|cause| if is_there(folder)? { Ok(()) } else { Err(error(cause)) })
        })
    }

    fn upload(&mut self, file: &mut File, offset: u64, path: &str) -> Result<()> {
        let flags =
            OpenFlags::WRITE | OpenFlags::CREATE | if offset == 0 { OpenFlags::TRUNCATE } else { OpenFlags::empty() };
        RUNTIME.block_on(async {
            let (mut out, mut bytes) =
                (self.session.open_with_flags(from_home(path), flags).await.map_err(error)?, vec![0; BUFFER_BYTES]);
            out.seek(SeekFrom::Start(offset)).await.map_err(lost)?;
            while let read @ 1.. = file.read(&mut bytes).context(|| "cannot read a temporary file")? {
                out.write_all(&bytes[..read]).await.map_err(lost)?;
            }
            out.flush().await.map_err(lost)?;
            out.sync_all().await.map_err(error)?;
            out.close().await.map_err(lost)
        })
    }

    fn rename(&mut self, from: &str, to: &str, replaces: bool) -> Result<()> {
        let (from, to) = (from_home(from), from_home(to));
        // The protocol's own rename never replaces.
        if replaces && RUNTIME.block_on(self.session.posix_rename(from, to)).map_err(error)? {
            return Ok(());
        }
        RUNTIME.block_on(self.session.rename(from, to)).map_err(error)
    }

    fn remove(&mut self, path: &str) -> Result<()> {
        RUNTIME.block_on(self.session.remove_file(from_home(path))).map_err(error)
    }

    fn remove_empty_folder(&mut self, folder: &str) -> Result<()> {
        RUNTIME.block_on(self.session.remove_dir(from_home(folder))).map_err(error)
    }
}
