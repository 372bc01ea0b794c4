//! A server's files under the same names in a temporary folder. Transfers go on from where a broken one stopped.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use towpath_core::{Context, Error, ErrorKind, Result, Scratch, names};

use crate::disk::{self, Pending};
use crate::remote::Remote;
use crate::site::Expecting;
use crate::{Address, Entry, Stamp, ftp, hdfs, s3, sftp};

/// Before each further try. One that has moved some bytes starts the list again.
const PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(200), Duration::from_millis(800), Duration::from_secs(2)];

pub struct Mirror {
    pub address: Address,
    pub scratch: Scratch,
    idle: Mutex<Vec<Box<dyn Remote>>>,
    /// The stamps that the local copies were taken at.
    copies: Mutex<HashMap<PathBuf, Stamp>>,
    fetching: Mutex<()>,
}

impl Mirror {
    pub fn new(address: Address) -> Result<Self> {
        Ok(Self {
            address,
            scratch: Scratch::new()?,
            idle: Mutex::default(),
            copies: Mutex::default(),
            fetching: Mutex::default(),
        })
    }

    /// The server's name for a local path.
    pub fn name(&self, path: &Path) -> Result<String> {
        let within =
            path.strip_prefix(self.scratch.path(self.address.to_string().as_ref())).ok().and_then(Path::to_str);
        // A line break would end an FTP command.
        let is_sound = |name: &&str| !name.contains(char::is_control) && !name.split('/').any(|part| part == "..");
        let name = within.filter(is_sound).ok_or_else(|| {
            Error::failed(format!("{:?} cannot be a name on a server", path.file_name().unwrap_or_default()))
        })?;
        Ok(format!("/{}", name.trim_end_matches('/')))
    }

    fn connect(&self) -> Result<Box<dyn Remote>> {
        fn boxed(remote: impl Remote + 'static) -> Box<dyn Remote> {
            Box::new(remote)
        }
        match self.address.scheme {
            "s3" => s3::S3::connect(&self.address).map(boxed),
            "sftp" => sftp::Sftp::connect(&self.address).map(boxed),
            "hdfs" => hdfs::Hdfs::connect(&self.address).map(boxed),
            _ => ftp::Ftp::connect(&self.address).map(boxed),
        }
    }

    /// Does some work on `path` until it ends with no passing fault. It keeps in its last argument how far it has come.
    fn persist<T>(&self, path: &Path, mut work: impl FnMut(&mut dyn Remote, &str, &mut u64) -> Result<T>) -> Result<T> {
        let (name, mut pauses, mut furthest) = (self.name(path)?, PAUSES.iter(), 0);
        loop {
            let (idle, mut reached) = (self.idle.lock().pop(), 0);
            let done = idle
                .map_or_else(
                    || self.connect().map_err(|error| error.about(format_args!("cannot connect to {}", self.address))),
                    Ok,
                )
                .and_then(|mut remote| {
                    let done = work(&mut *remote, &name, &mut reached).map_err(|error| error.about(path.display()))?;
                    self.idle.lock().push(remote);
                    Ok(done)
                });
            if reached > furthest {
                (furthest, pauses) = (reached, PAUSES.iter());
            }
            match (done, pauses.next()) {
                (Err(Error { kind: ErrorKind::Passing, .. }), Some(pause)) => {
                    self.idle.lock().clear();
                    std::thread::sleep(*pause);
                }
                (done, _) => return done,
            }
        }
    }

    pub fn stat(&self, path: &Path) -> Result<Option<Stamp>> {
        self.persist(path, |remote, name, _| remote.stat(name))
    }

    pub fn list(&self, folder: &Path) -> Result<Option<Vec<Entry>>> {
        let mut entries = self.persist(folder, |remote, name, _| remote.list(name))?;
        // No name from a server leads out of its folder.
        entries.iter_mut().for_each(|entries| {
            entries.retain(|entry| !matches!(&*entry.name, "" | "." | "..") && !entry.name.contains('/'))
        });
        Ok(entries)
    }

    /// `stamp` is the file's, as just seen.
    pub fn fetch(&self, path: &Path, stamp: Option<Stamp>) -> Result<()> {
        let Some(stamp) = stamp else {
            self.forget(path);
            return Ok(());
        };
        let _alone = self.fetching.lock();
        if self.copies.lock().get(path) == Some(&stamp) && path.exists() {
            return Ok(());
        }
        let writing = || "cannot write a temporary file";
        fs::create_dir_all(disk::folder_of(path)).context(writing)?;
        let (pending, mut file) = Pending::create(disk::hidden_beside(path, "towpath-fetched"))?;
        let now = self.persist(path, |remote, name, reached| {
            let offset = file.stream_position().context(writing)?;
            let done = if offset < stamp.size { remote.download(name, offset, &mut file) } else { Ok(()) };
            *reached = file.stream_position().context(writing)?;
            let now = done.and_then(|()| remote.stat(name))?;
            if *reached < stamp.size && now == Some(stamp) {
                Err(Error::passing("the transfer broke off"))
            } else {
                Ok(now)
            }
        })?;
        if now != Some(stamp) {
            return Err(Error::passing(format!("{} changed while it was read", path.display())).hint("run again"));
        }
        file.set_modified(stamp.time()).context(writing)?;
        pending.move_to(path)?;
        self.copies.lock().insert(path.to_owned(), stamp);
        Ok(())
    }

    pub fn forget(&self, path: &Path) {
        self.copies.lock().remove(path);
        let _ = fs::remove_file(path);
    }

    /// Says whether the server's file was as expected, and so is replaced.
    pub fn put(&self, source: &Path, path: &Path, expecting: Expecting) -> Result<bool> {
        let reading = || "cannot read a temporary file";
        let (mut file, folder) = (File::open(source).context(reading)?, self.name(disk::folder_of(path))?);
        // Another machine's run has another name for it.
        let machine = names::digest(&sysinfo::System::host_name().unwrap_or_default());
        let temporary = self.name(&disk::hidden_beside(path, &format!("towpath-tmp-{}", &machine[..8])))?;
        let (length, replaces) = (file.metadata().context(reading)?.len(), expecting != Expecting::Nothing);
        let (mut has_begun, mut is_whole) = (false, false);
        let is_put = self.persist(path, |remote, name, reached| {
            let is_expected = |remote: &mut dyn Remote| match expecting {
                Expecting::Still(stamp) => remote.stat(name).map(|now| now == stamp),
                _ => Ok(true),
            };
            if is_whole && remote.stat(&temporary)?.is_none() {
                // The answer to the rename was lost.
                return Ok(true);
            }
            file.rewind().context(reading)?;
            if !has_begun && !is_expected(remote)? {
                return Ok(false);
            }
            if let Some(put) = remote.upload_whole(&mut file, name, replaces) {
                return put;
            }
            if !is_whole {
                let sent =
                    if has_begun { remote.stat(&temporary)? } else { remote.make_folder(&folder).map(|()| None)? };
                *reached = sent.map_or(0, |sent| sent.size).min(length);
                // What a killed run left under that name is no start of this file.
                if !has_begun && remote.stat(&temporary)?.is_some() {
                    remote.remove(&temporary)?;
                }
                has_begun = true;
                file.seek(SeekFrom::Start(*reached)).context(reading)?;
                remote.upload(&mut file, *reached, &temporary)?;
                is_whole = remote.stat(&temporary)?.is_some_and(|sent| sent.size == length);
                is_whole.then_some(()).ok_or_else(|| Error::passing("the transfer broke off"))?;
            }
            match is_expected(remote)?.then(|| remote.rename(&temporary, name, replaces)) {
                Some(Err(error)) if replaces || error.kind != ErrorKind::Failed || remote.stat(name)?.is_none() => {
                    Err(error)
                }
                Some(Ok(())) => Ok(true),
                _ => remote.remove(&temporary).map(|()| false),
            }
        })?;
        self.forget(path);
        Ok(is_put)
    }

    /// Takes a file that has just been put for the local copy.
    pub fn keep(&self, file: Pending, path: &Path) -> Result<()> {
        let size = file.path().metadata().map_or(0, |file| file.len());
        let Some(stamp) = self.stat(path)?.filter(|stamp| stamp.size == size) else { return Ok(()) };
        fs::create_dir_all(disk::folder_of(path)).context(|| "cannot write a temporary file")?;
        file.move_to(path)?;
        self.copies.lock().insert(path.to_owned(), stamp);
        Ok(())
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let (folder, target, mut has_tried) = (self.name(disk::folder_of(to))?, self.name(to)?, false);
        [from, to].into_iter().for_each(|path| self.forget(path));
        self.persist(from, |remote, name, _| {
            if std::mem::replace(&mut has_tried, true)
                && remote.stat(name)?.is_none()
                && remote.stat(&target)?.is_some()
            {
                return Ok(());
            }
            remote.make_folder(&folder).and_then(|()| remote.rename(name, &target, true))
        })
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        self.forget(path);
        self.persist(path, |remote, name, _| remote.stat(name)?.map_or(Ok(()), |_| remote.remove(name)))
    }

    pub fn remove_empty_folder(&self, folder: &Path) -> Result<()> {
        self.persist(folder, |remote, name, _| remote.remove_empty_folder(name))
    }
}
