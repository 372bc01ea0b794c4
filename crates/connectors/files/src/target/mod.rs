//! Writes a file under a temporary name, syncs it, and renames it into place.

mod alter;
mod checkpoints;
mod output;
mod stage;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use towpath_core::{
    Alteration, Applied, Context, Error, FileLock, Memo, Result, Stage, Table, TableName, Target, Transaction, Write,
    failpoint,
};

use towpath_places::{Expecting, Site, Stamp};

pub use output::Output;

use crate::arrival::Flag;
use crate::{Compression, FileOptions, Files, Format, Kind, disk, memo, source};

struct FileTransaction<'a> {
    files: &'a Files,
    sealed: Mutex<Vec<Sealed>>,
    memo: Mutex<Option<Memo>>,
    /// Each claimed file as it was last seen.
    stamps: Mutex<HashMap<PathBuf, Option<Stamp>>>,
    /// Dropped last, so that no other run meets our temporary files.
    locks: Mutex<Vec<FileLock>>,
}

struct Sealed {
    name: TableName,
    file: output::Finished,
    /// `None` for standard output.
    path: Option<PathBuf>,
    applied: Applied,
    checkpoint: Option<(String, String)>,
}

impl Target for Files {
    fn system(&self) -> Option<&'static str> {
        None
    }

    fn replace_keeps_columns(&self) -> bool {
        false
    }

    fn identity(&self) -> Result<String> {
        self.site.identity(self.home()?)
    }

    fn memo(&self, name: &TableName) -> Result<Option<String>> {
        memo::read(&self.site, self.home()?, name)
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        self.begin()?.checkpoint(name, flow)
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(FileTransaction {
            files: self,
            sealed: Mutex::default(),
            memo: Mutex::default(),
            stamps: Mutex::default(),
            locks: Mutex::default(),
        }))
    }
}

impl Files {
    /// A zip whose name tells no format holds CSV.
    fn format_to_write(&self, path: &Path, options: &FileOptions) -> Result<Format> {
        let is_zip = Kind::of(path).compression == Some(Compression::Zip);
        options.format_of(path).or_else(|error| is_zip.then_some(Format::Csv).ok_or(error))
    }
}

/// Removes the files beside this one whose names match.
fn remove_others(site: &Site, path: &Path, pattern: &str) -> Result<()> {
    let (folder, pattern) = (disk::folder_of(path), glob::Pattern::new(pattern).context(|| "`supersedes`")?);
    let entries = site.list(folder)?.into_iter().flatten().filter(|entry| entry.stamp.is_some());
    let is_other = |name: &str| !name.starts_with(['.', '_']) && path.file_name() != Some(name.as_ref());
    entries
        .filter(|entry| is_other(&entry.name) && pattern.matches(&entry.name))
        .try_for_each(|entry| site.remove(&folder.join(entry.name)))
}

impl FileTransaction<'_> {
    fn expecting(&self, path: &Path) -> Expecting {
        self.stamps.lock().get(path).map_or(Expecting::Anything, |stamp| Expecting::Still(*stamp))
    }

    fn note_stamp(&self, path: &Path) -> Result<()> {
        self.files.site.fetch(path).map(|stamp| _ = self.stamps.lock().insert(path.to_owned(), stamp))
    }
    /// The file to replace. Through a link, that is the file that it leads to.
    fn path(&self, name: &TableName) -> Result<Option<PathBuf>> {
        Ok(self
            .files
            .file_of(name)?
            .map(|path| if path.is_symlink() { path.canonicalize().unwrap_or(path) } else { path }))
    }
}

impl Transaction for FileTransaction<'_> {
    fn claim(&self, name: &TableName) -> Result<Option<Table>> {
        let Some(path) = self.path(name)? else { return Ok(None) };
        if Files::is_pattern(&path) {
            return Err(Error::usage(format!("{} is a pattern, which cannot be written", path.display())));
        }
        self.files.stored(name)?;
        self.locks.lock().push(self.files.site.lock(&path, path.display())?);
        self.files.site.forget(&path);
        self.note_stamp(&path)?;
        let options = self.files.options_for(name);
        // A file that we cannot read can still be replaced. Any other load reads it again, and reports why not.
        let unreadable = || Some(Table { name: name.clone(), ..Table::default() });
        Ok(self
            .files
            .files_of(name)
            .and_then(|stored| source::describe(&stored, name, &options))
            .map_or_else(|_| unreadable(), |table| table.filter(|table| !table.columns.is_empty())))
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        Ok(self
            .path(name)?
            .map(|path| checkpoints::read(&self.files.site, &path))
            .transpose()?
            .and_then(|mut all| all.remove(flow)))
    }

    fn alter(&self, table: &Table, alterations: &[Alteration]) -> Result<Table> {
        let path = self.path(&table.name)?.unwrap_or_default();
        alter::alter(self.files, &path, table, alterations, self.expecting(&path))?;
        self.note_stamp(&path)?;
        let mut altered = table.clone();
        alterations.iter().try_for_each(|alteration| alteration.apply(&mut altered)).map(|()| altered)
    }

    fn keep_memo(&self, memo: Memo) {
        *self.memo.lock() = Some(memo);
    }

    fn stage(&self, write: Write) -> Result<Box<dyn Stage + '_>> {
        Ok(Box::new(stage::FileStage::create(self, write)?))
    }

    fn commit(self: Box<Self>) -> Result<Vec<(TableName, Applied)>> {
        let publish = |Sealed { name, file, path, applied, checkpoint }| {
            match path {
                Some(path) => {
                    let (site, options) = (&self.files.site, self.files.options_for(&name));
                    let flag = Flag::for_sent(&path, file.file.path(), file.rows, &options)?;
                    checkpoints::prepare(site, &path, file.file.path(), checkpoint)?;
                    failpoint::reach("before-commit");
                    flag.iter().try_for_each(|(flag, _)| site.remove(flag))?;
                    site.put(file.file, &path, self.expecting(&path))?;
                    failpoint::reach("after-commit");
                    options.supersedes.iter().try_for_each(|pattern| remove_others(site, &path, pattern))?;
                    flag.iter().try_for_each(|(flag, text)| site.write(flag, text.as_bytes(), Expecting::Anything))?;
                }
                None => match File::open(file.file.path())
                    .and_then(|mut file| io::copy(&mut file, &mut io::stdout().lock()))
                {
                    // The reader has all that it wants.
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                    copied => drop(copied.context(|| "cannot write to standard output")?),
                },
            }
            Ok((name, applied))
        };
        let sealed = std::mem::take(&mut *self.sealed.lock());
        let outcomes = sealed.into_iter().map(publish).collect::<Result<_>>()?;
        self.memo.lock().take().map(|kept| memo::write(&self.files.site, self.files.home()?, kept)).transpose()?;
        Ok(outcomes)
    }
}
