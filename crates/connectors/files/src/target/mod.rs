//! Writes a file under a temporary name, syncs it, and renames it into place.

mod alter;
mod checkpoints;
mod output;
mod stage;

use std::fs::File;
use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;
use towpath_core::{
    Alteration, Applied, Context, Error, FileLock, Memo, Result, Stage, Table, TableName, Target, Transaction, Write,
    failpoint,
};

use crate::disk;
use crate::{Files, memo, source};

struct FileTransaction<'a> {
    files: &'a Files,
    sealed: Mutex<Vec<Sealed>>,
    memo: Mutex<Option<Memo>>,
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
        memo::identity(self.home()?)
    }

    fn memo(&self, name: &TableName) -> Result<Option<String>> {
        memo::read(self.home()?, name)
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        self.begin()?.checkpoint(name, flow)
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(FileTransaction {
            files: self,
            sealed: Mutex::default(),
            memo: Mutex::default(),
            locks: Mutex::default(),
        }))
    }
}

impl FileTransaction<'_> {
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
        let stored = self.files.files_of(name)?;
        disk::make_folder(disk::folder_of(&path))?;
        self.locks.lock().push(FileLock::take(disk::hidden_beside(&path, "towpath-lock"), path.display())?);
        let options = self.files.options_for(name);
        // A file that we cannot read can still be replaced. Any other load reads it again, and reports why not.
        let unreadable = || Some(Table { name: name.clone(), ..Table::default() });
        Ok(source::describe(&stored, name, &options)
            .map_or_else(|_| unreadable(), |table| table.filter(|table| !table.columns.is_empty())))
    }

    fn checkpoint(&self, name: &TableName, flow: &str) -> Result<Option<String>> {
        Ok(self.path(name)?.map(|path| checkpoints::read(&path)).transpose()?.and_then(|mut all| all.remove(flow)))
    }

    fn alter(&self, table: &Table, alterations: &[Alteration]) -> Result<Table> {
        let (path, options) = (self.path(&table.name)?.unwrap_or_default(), self.files.options_for(&table.name));
        alter::alter(&path, table, &options, alterations)?;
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
                    checkpoints::prepare(&path, file.file.path(), checkpoint)?;
                    failpoint::reach("before-commit");
                    file.file.move_to(&path)?;
                    disk::sync_folder(disk::folder_of(&path))?;
                    failpoint::reach("after-commit");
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
        self.memo.lock().take().map(|kept| memo::write(self.files.home()?, kept)).transpose()?;
        Ok(outcomes)
    }
}
