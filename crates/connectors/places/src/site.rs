//! A disk or a server, behind one face. Every path here is a local one.

use std::fs;
use std::io::ErrorKind::{AlreadyExists, NotADirectory, NotFound};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use towpath_core::{Context, Error, FileLock, Result, names};

use crate::disk::{self, Pending};
use crate::mirror::Mirror;
use crate::{Address, Entry, Stamp};

const SETTLE: Duration = Duration::from_secs(2);

/// The default is the machine's own disks.
#[derive(Clone, Default)]
pub struct Site(Option<Arc<Mirror>>);

/// What must be under a name for a file to take it.
#[derive(Clone, Copy, PartialEq)]
pub enum Expecting {
    Anything,
    /// Only one of two writers gets the name.
    Nothing,
    /// What was there when the writer looked. A lock sees to that on a disk, but does not reach other machines.
    Still(Option<Stamp>),
}

fn stamp(file: &fs::Metadata) -> Option<Stamp> {
    (!file.is_dir()).then(|| Stamp::new(file.len(), file.modified().unwrap_or(std::time::UNIX_EPOCH)))
}

fn unless_missing<T>(result: std::io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        result => result.map(Some).context(|| format!("cannot read {}", path.display())),
    }
}

impl Site {
    /// Reaches nothing yet. Also gives the local path for one that [`Address::parse`] has made.
    pub fn open(server: Option<&Address>, path: &Path) -> Result<(Self, PathBuf)> {
        let site = Self(server.map(|address| Mirror::new(address.clone())).transpose()?.map(Arc::new));
        let path = site.0.as_ref().map_or_else(|| path.to_owned(), |mirror| mirror.scratch.path(path));
        Ok((site, path))
    }

    pub fn is_remote(&self) -> bool {
        self.0.is_some()
    }

    /// Whether it has [`Expecting::Nothing`].
    pub fn can_refuse_to_replace(&self) -> bool {
        self.0.as_ref().is_none_or(|mirror| !mirror.address.scheme.starts_with("ftp"))
    }

    /// A path that a setting names: from `folder`, or else from the top of the same place.
    pub fn resolve(&self, folder: &Path, path: &str) -> PathBuf {
        let Some(mirror) = &self.0 else { return folder.join(path) };
        let start = if path.starts_with('/') {
            mirror.scratch.path(mirror.address.to_string().as_ref())
        } else {
            folder.to_owned()
        };
        Path::new(path).components().fold(start, |path, part| match part {
            Component::Normal(name) => path.join(name),
            Component::ParentDir => disk::folder_of(&path).to_owned(),
            _ => path,
        })
    }

    /// How other programs name a path, wherever they run.
    pub fn url(&self, path: &Path) -> Result<String> {
        match &self.0 {
            Some(mirror) => Ok(format!("{}{}", mirror.address, mirror.name(path)?)),
            None => Ok(format!("file:{}", self.identity(path)?)),
        }
    }

    /// The other way round, if the URL is of this place.
    pub fn path_of(&self, url: &str) -> Option<PathBuf> {
        match &self.0 {
            Some(mirror) => {
                let url = url.replacen("s3a://", "s3://", 1);
                url.strip_prefix(&mirror.address.to_string())?
                    .starts_with('/')
                    .then(|| mirror.scratch.path(url.as_ref()))
            }
            None => Some(Path::new("/").join(url.strip_prefix("file:")?.trim_start_matches('/'))),
        }
    }

    /// Tells a folder from its copies, by whatever path it is reached. It may not be there yet.
    pub fn identity(&self, folder: &Path) -> Result<String> {
        if let Some(mirror) = &self.0 {
            return Ok(mirror.address.identity() + &mirror.name(folder)?);
        }
        let whole = std::path::absolute(folder).context(|| format!("cannot find {}", folder.display()))?;
        let real =
            whole.ancestors().find_map(|above| Some(above.canonicalize().ok()?.join(whole.strip_prefix(above).ok()?)));
        Ok(real.unwrap_or(whole).components().collect::<PathBuf>().display().to_string())
    }

    /// `None` unless it is a file.
    pub fn stat(&self, path: &Path) -> Result<Option<Stamp>> {
        match &self.0 {
            Some(mirror) => mirror.stat(path),
            None => Ok(unless_missing(path.metadata(), path)?.as_ref().and_then(stamp)),
        }
    }

    /// In the order of their names. `None` if there is no such folder.
    pub fn list(&self, folder: &Path) -> Result<Option<Vec<Entry>>> {
        let entry = |entry: fs::DirEntry| {
            let (name, file) = (entry.file_name().to_string_lossy().into_owned(), entry.path().metadata().ok()?);
            Some(Entry { name, stamp: stamp(&file) })
        };
        let mut entries = match &self.0 {
            Some(mirror) => mirror.list(folder)?,
            None => {
                unless_missing(fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>), folder)?
                    .map(|entries| entries.into_iter().filter_map(entry).collect())
            }
        };
        entries.iter_mut().for_each(|entries: &mut Vec<Entry>| entries.sort_by(|a, b| a.name.cmp(&b.name)));
        Ok(entries)
    }

    /// The files that match, in order. A wildcard matches no hidden name.
    pub fn matches(&self, pattern: &Path) -> Result<Vec<(PathBuf, Stamp)>> {
        let wrong = |error: glob::PatternError| Error::usage(format!("{}: {}", pattern.display(), error.msg));
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            require_literal_separator: true,
            case_sensitive: true,
        };
        if self.0.is_none() {
            let paths = glob::glob_with(&pattern.to_string_lossy(), options).map_err(wrong)?;
            let paths: Vec<PathBuf> = paths.collect::<Result<_, _>>().context(|| "cannot list the files")?;
            return Ok(paths
                .into_iter()
                .filter_map(|path| Some((stamp(&path.metadata().ok().filter(fs::Metadata::is_file)?)?, path)))
                .map(|(stamp, path)| (path, stamp))
                .collect());
        }
        let root = disk::fixed_folder(pattern);
        let rest = pattern.strip_prefix(root).unwrap_or(pattern).to_string_lossy();
        let (matcher, depth) = (
            glob::Pattern::new(&rest).map_err(wrong)?,
            if rest.contains("**") { 32 } else { rest.matches('/').count() },
        );
        let (mut found, mut folders) = (Vec::new(), vec![(PathBuf::new(), 0)]);
        while let Some((folder, level)) = folders.pop() {
            for Entry { name, stamp } in self.list(&root.join(&folder))?.unwrap_or_default() {
                match (stamp, folder.join(&name)) {
                    (Some(stamp), path) if matcher.matches_path_with(&path, options) => {
                        found.push((root.join(path), stamp))
                    }
                    (None, path) if level < depth && !name.starts_with('.') => folders.push((path, level + 1)),
                    _ => {}
                }
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(found)
    }

    /// How long these files must still stay as they are, to count as whole. A server's clock tells nothing of their age.
    pub fn time_to_settle(&self, files: impl Iterator<Item = Stamp>, settle: Option<Duration>) -> Duration {
        let age = |stamp: Stamp| stamp.time().elapsed().ok().filter(|_| !self.is_remote()).unwrap_or_default();
        files.map(|stamp| settle.unwrap_or(SETTLE).saturating_sub(age(stamp))).max().unwrap_or_default()
    }

    /// Makes a file ready to be opened, if it is there.
    pub fn fetch(&self, path: &Path) -> Result<Option<Stamp>> {
        let stamp = self.stat(path)?;
        self.fetch_known(path, stamp).map(|()| stamp)
    }

    /// The same for a file that a listing has just told of.
    pub fn fetch_known(&self, path: &Path, stamp: Option<Stamp>) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |mirror| mirror.fetch(path, stamp))
    }

    /// Frees the room of a server's file that will not be read again.
    pub fn forget(&self, path: &Path) {
        self.0.iter().for_each(|mirror| mirror.forget(path));
    }

    /// A small file as it is now. A stamp may be too coarse to tell.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        self.forget(path);
        self.fetch(path)?.map_or(Ok(None), |_| unless_missing(fs::read(path), path))
    }

    pub fn write(&self, path: &Path, bytes: &[u8], expecting: Expecting) -> Result<()> {
        disk::make_folder(disk::folder_of(path))?;
        self.put(Pending::holding(disk::hidden_beside(path, "towpath-next"), bytes)?, path, expecting)
    }

    /// Gives a synced file its name, at once and durably.
    pub fn put(&self, file: Pending, path: &Path, expecting: Expecting) -> Result<()> {
        let changed =
            || Error::passing(format!("another program changed {} during the run", path.display())).hint("run again");
        let folder = disk::folder_of(path);
        if let Some(mirror) = &self.0 {
            return mirror
                .put(file.path(), path, expecting)?
                .then_some(())
                .ok_or_else(changed)
                .and_then(|()| mirror.keep(file, path));
        }
        disk::make_folder(folder)?;
        match (expecting == Expecting::Nothing).then(|| fs::hard_link(file.path(), path)) {
            None => file.move_to(path)?,
            Some(Err(error)) if error.kind() == AlreadyExists => return Err(changed()),
            Some(linked) => linked.context(|| format!("cannot write in {}", folder.display()))?,
        }
        disk::sync_folder(folder)
    }

    /// Sends a file that has been written under its own local name.
    pub fn send(&self, path: &Path) -> Result<()> {
        let Some(mirror) = &self.0 else { return Ok(()) };
        mirror.put(path, path, Expecting::Anything).map(drop)
    }

    /// Replaces what has the new name.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        if let Some(mirror) = &self.0 {
            return mirror.rename(from, to);
        }
        disk::make_folder(disk::folder_of(to))?;
        fs::rename(from, to).context(|| format!("cannot move {} to {}", from.display(), to.display()))?;
        disk::sync_folder(disk::folder_of(to))
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, path: &Path) -> Result<()> {
        match (&self.0, self.0.is_none().then(|| fs::remove_file(path))) {
            (Some(mirror), _) => mirror.remove(path),
            (_, Some(Err(error))) if error.kind() != NotFound => {
                Err(error).context(|| format!("cannot remove {}", path.display()))
            }
            _ => Ok(()),
        }
    }

    /// Removes a folder of files, if it is there.
    pub fn remove_folder(&self, folder: &Path) -> Result<()> {
        let Some(entries) = self.list(folder)? else { return Ok(()) };
        entries.iter().try_for_each(|entry| self.remove(&folder.join(&entry.name)))?;
        match &self.0 {
            Some(mirror) => mirror.remove_empty_folder(folder),
            None => fs::remove_dir(folder).context(|| format!("cannot remove {}", folder.display())),
        }
    }

    /// Keeps other runs from writing `path`: on a disk all of them, and for a server those of this user on this machine.
    pub fn lock(&self, path: &Path, what: impl std::fmt::Display) -> Result<FileLock> {
        disk::make_folder(disk::folder_of(path))?;
        let file = match &self.0 {
            Some(_) => std::env::temp_dir().join(format!(
                ".towpath-lock-{}",
                names::digest(&format!("{:?}{}", std::env::home_dir(), self.identity(path)?))
            )),
            None => disk::hidden_beside(path, "towpath-lock"),
        };
        FileLock::take(file, what)
    }
}
