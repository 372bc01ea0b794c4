//! One new file in any format.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use towpath_core::{Context, Error, Part, Result, Table};

use crate::disk::{self, Pending};
use crate::parquet::ParquetOutput;
use crate::text::TextOutput;
use crate::{FileOptions, Format, Kind};

pub struct Output {
    writer: Writer,
    /// Has the permissions that the new file takes over. `None` for standard output.
    replaced: Option<PathBuf>,
    /// For standard output, a folder that others cannot look into.
    private: Option<tempfile::TempDir>,
}

enum Writer {
    Text(Box<TextOutput>, Pending),
    Parquet(Box<ParquetOutput>),
}

/// A complete file under its temporary name.
pub struct Finished {
    pub file: Pending,
    _private: Option<tempfile::TempDir>,
}

impl Output {
    pub fn create(path: Option<&Path>, table: Table, format: Format, options: &FileOptions) -> Result<Self> {
        let private =
            path.is_none().then(tempfile::tempdir).transpose().context(|| "cannot make a temporary folder")?;
        let beside = path
            .map(Path::to_owned)
            .or_else(|| private.as_ref().map(|folder| folder.path().join("out")))
            .unwrap_or_default();
        let (temporary, compression) = (disk::hidden_beside(&beside, "towpath-tmp"), Kind::of(&beside).compression);
        let writer = match format {
            Format::Parquet if compression.is_some() => {
                return Err(Error::usage("Parquet is compressed inside, so its name ends in .parquet"));
            }
            Format::Parquet => {
                Writer::Parquet(ParquetOutput::new(table, usize::MAX, move |_| temporary.clone()).into())
            }
            _ => {
                let (pending, file) = Pending::create(temporary)?;
                Writer::Text(
                    TextOutput::start(file, pending.writing(), table, format, compression, options)?.into(),
                    pending,
                )
            }
        };
        Ok(Self { writer, replaced: path.map(Path::to_owned), private })
    }

    pub fn part(&self, number: usize) -> Box<dyn Part + '_> {
        match &self.writer {
            Writer::Text(output, _) => output.part(number),
            Writer::Parquet(output) => output.part(number),
        }
    }

    pub fn finish(self) -> Result<Finished> {
        let file = match self.writer {
            Writer::Parquet(output) => output.finish(true)?.remove(0).file,
            Writer::Text(output, pending) => {
                output.finish()?;
                if self.replaced.is_some() {
                    File::options()
                        .append(true)
                        .open(pending.path())
                        .and_then(|file| file.sync_all())
                        .context(|| pending.writing())?;
                }
                pending
            }
        };
        if let Some(old) = self.replaced.and_then(|path| path.metadata().ok()) {
            fs::set_permissions(file.path(), old.permissions()).context(|| file.writing())?;
        }
        Ok(Finished { file, _private: self.private })
    }
}
