//! HDFS, by its own protocol. Hadoop's settings are read from HADOOP_CONF_DIR, if that is set.

use std::fs::File;
use std::io::{Read, Write};

use hdfs_native::client::FileStatus;
use hdfs_native::sync::{Client, ClientBuilder};
use hdfs_native::{HdfsError, WriteOptions};
use towpath_core::{Context, Error, Result};

use crate::remote::Remote;
use crate::{Address, Entry, Stamp};

const BUFFER_BYTES: u64 = 4 << 20;

pub struct Hdfs(Client);

fn error(error: HdfsError) -> Error {
    // Java's stack follows the first line.
    let first = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    match error {
        HdfsError::RPCError(kind, text) if kind.contains("SafeMode") || kind.contains("Standby") => {
            Error::passing(first(&text))
        }
        HdfsError::RPCError(_, text) | HdfsError::FatalRPCError(_, text) | HdfsError::PermissionDenied(text) => {
            Error::failed(first(&text))
        }
        HdfsError::HadoopError(cause) => Error::passing(cause.to_string()),
        HdfsError::DataTransferError(_) | HdfsError::ChecksumError | HdfsError::BlocksNotFound(_) => {
            Error::passing(error.to_string())
        }
        other => Error::failed(first(&other.to_string())),
    }
}

fn unless_missing<T>(result: Result<T, HdfsError>) -> Result<Option<T>> {
    match result {
        Err(HdfsError::FileNotFound(_)) => Ok(None),
        result => result.map(Some).map_err(error),
    }
}

fn stamp(file: &FileStatus) -> Option<Stamp> {
    (!file.isdir).then_some(Stamp { size: file.length as u64, modified: file.modification_time as i64 * 1000, tag: 0 })
}

impl Hdfs {
    pub fn connect(address: &Address) -> Result<Self> {
        let (service, nodes) = (
            &address.host,
            Vec::from_iter(address.parameter("namenodes").into_iter().flat_map(|nodes| nodes.split(','))),
        );
        let names: Vec<_> = (0..nodes.len()).map(|at| format!("node{at}")).collect();
        let each = names
            .iter()
            .zip(&nodes)
            .map(|(name, node)| (format!("dfs.namenode.rpc-address.{service}.{name}"), node.to_string()));
        let all = (!nodes.is_empty()).then(|| (format!("dfs.ha.namenodes.{service}"), names.join(",")));
        let builder = ClientBuilder::new().with_url(address.to_string()).with_config(each.chain(all));
        if address.user.is_empty() { builder } else { builder.with_user(&address.user) }
            .build()
            .map(Self)
            .map_err(error)
    }
}

impl Remote for Hdfs {
    fn stat(&mut self, path: &str) -> Result<Option<Stamp>> {
        Ok(unless_missing(self.0.get_file_info(path))?.as_ref().and_then(stamp))
    }

    fn list(&mut self, folder: &str) -> Result<Option<Vec<Entry>>> {
        let entry = |file: &FileStatus| Entry {
            name: file.path.rsplit('/').next().unwrap_or_default().to_owned(),
            stamp: stamp(file),
        };
        Ok(unless_missing(self.0.list_status(folder, false))?.map(|files| files.iter().map(entry).collect()))
    }

    fn download(&mut self, path: &str, offset: u64, out: &mut File) -> Result<()> {
        let file = self.0.read(path).map_err(error)?;
        let Some(rest @ 1..) = file.file_length().checked_sub(offset as usize) else { return Ok(()) };
        file.read_range_stream(offset as usize, rest)
            .try_for_each(|piece| out.write_all(&piece.map_err(error)?).context(|| "cannot write a temporary file"))
    }

    fn make_folder(&mut self, folder: &str) -> Result<()> {
        self.0.mkdirs(folder, 0o755, true).map_err(error)
    }

    fn upload(&mut self, file: &mut File, offset: u64, path: &str) -> Result<()> {
        // The lease of the broken write may still stand. Then the file is written anew.
        let resumed = (offset > 0).then(|| self.0.append(path).ok()).flatten();
        let mut out = resumed.map_or_else(
            || {
                std::io::Seek::rewind(file).context(|| "cannot read a temporary file")?;
                self.0.create(path, WriteOptions::default().overwrite(true)).map_err(error)
            },
            Ok,
        )?;
        loop {
            let mut bytes = Vec::new();
            if (&mut *file).take(BUFFER_BYTES).read_to_end(&mut bytes).context(|| "cannot read a temporary file")? == 0
            {
                return out.close().map_err(error);
            }
            out.write_bytes(bytes.into()).map_err(error)?;
        }
    }

    fn rename(&mut self, from: &str, to: &str, replaces: bool) -> Result<()> {
        self.0.rename(from, to, replaces).map_err(error)
    }

    fn remove(&mut self, path: &str) -> Result<()> {
        self.0.delete(path, false).map(drop).map_err(error)
    }

    fn remove_empty_folder(&mut self, folder: &str) -> Result<()> {
        self.remove(folder)
    }
}
