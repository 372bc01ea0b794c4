//! Which files a table is.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tempfile::NamedTempFile;
use towpath_core::{Context, Error, OWN_PREFIX, Result, TableName};

use crate::{FileOptions, Format, Kind, disk};

/// Stands in a target's name for the name of each source table.
pub const TABLE: &str = "{table}";

pub(crate) enum Place {
    /// One file, or those that match a pattern. Unless it holds [`TABLE`], it is one table, whatever name is asked for.
    Path(PathBuf),
    /// A folder with one file for each table.
    Folder(PathBuf),
    /// Standard input, kept in a file so that it can be read again, or standard output.
    Standard(OnceLock<Result<NamedTempFile>>),
}

pub struct Files {
    pub(crate) place: Place,
    pub(crate) options: FileOptions,
}

impl Files {
    pub fn path(path: PathBuf, options: FileOptions) -> Self {
        Self { place: Place::Path(path), options }
    }

    /// `options` must name a format.
    pub fn folder(folder: PathBuf, options: FileOptions) -> Self {
        Self { place: Place::Folder(folder), options }
    }

    pub fn standard(options: FileOptions) -> Self {
        Self { place: Place::Standard(OnceLock::new()), options }
    }

    pub fn is_pattern(path: &Path) -> bool {
        path.to_string_lossy().contains(['*', '?', '[']) && !path.exists()
    }

    /// The name of the table that a file or a pattern is: `orders` for `orders.csv` and for `orders_*.csv`.
    pub fn table_name(path: &Path) -> String {
        let stem = Kind::of(path).stem;
        if !Self::is_pattern(path) {
            return stem;
        }
        let folder = || disk::folder_of(path).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let fixed = |name: &str| {
            name.split(['*', '?', '[']).next().unwrap_or_default().trim_end_matches(['_', '-', '.', ' ']).to_owned()
        };
        [fixed(&stem), fixed(&folder())].into_iter().find(|name| !name.is_empty()).unwrap_or_else(|| "files".to_owned())
    }

    /// The file that holds a table. `None` for the standard streams.
    pub(crate) fn file_of(&self, name: &TableName) -> Result<Option<PathBuf>> {
        let within = |folder: &Path, extension: &str| {
            disk::table_path(folder, &name.sibling(format!("{}.{extension}", name.name))).map(Some)
        };
        let is_own = name.name.starts_with(OWN_PREFIX);
        match &self.place {
            Place::Folder(folder) => within(folder, self.options.format.unwrap_or(Format::Csv).extension()),
            Place::Path(_) if is_own => within(self.home()?, "jsonl"),
            Place::Standard(_) if is_own => within(Path::new("."), "jsonl"),
            Place::Path(path) => match path.to_str().filter(|path| path.contains(TABLE)) {
                Some(path) => {
                    disk::table_path(Path::new(""), name).map(|_| Some(path.replace(TABLE, &name.name).into()))
                }
                None => Ok(Some(path.clone())),
            },
            Place::Standard(_) => Ok(None),
        }
    }

    /// The folder in which a target keeps what belongs to no file.
    pub(crate) fn home(&self) -> Result<&Path> {
        match &self.place {
            Place::Folder(folder) => Ok(folder),
            Place::Path(path) => {
                let fixed = path.ancestors().skip(1).find(|above| !above.to_string_lossy().contains(TABLE));
                Ok(fixed.filter(|above| !above.as_os_str().is_empty()).unwrap_or(Path::new(".")))
            }
            Place::Standard(_) => Err(Error::usage("standard output cannot keep a checkpoint")),
        }
    }

    /// The options for a table. Our own tables beside a single file are always JSON Lines in UTF-8.
    pub(crate) fn options_for(&self, name: &TableName) -> FileOptions {
        let is_beside = name.name.starts_with(OWN_PREFIX) && !matches!(self.place, Place::Folder(_));
        if is_beside { FileOptions::default() } else { self.options.clone() }
    }

    /// The files to read for a table, in order.
    pub(crate) fn files_of(&self, name: &TableName) -> Result<Vec<PathBuf>> {
        match (self.file_of(name)?, &self.place) {
            (Some(path), Place::Path(_)) if Self::is_pattern(&path) => {
                let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
                let matches = glob::glob_with(&path.to_string_lossy(), options)
                    .map_err(|error| Error::usage(format!("{}: {}", path.display(), error.msg)))?;
                let mut paths: Vec<PathBuf> = matches.collect::<Result<_, _>>().context(|| "cannot list the files")?;
                let except = self.options.except.as_ref().and_then(|path| path.canonicalize().ok());
                paths.retain(|path| except.is_none() || path.canonicalize().ok() != except);
                paths.retain(|path| path.is_file() && !Kind::of(path).stem.starts_with(OWN_PREFIX));
                Ok(paths)
            }
            (Some(path), _) if !path.exists() => Ok(Vec::new()),
            (Some(path), _) if path.is_file() => Ok(vec![path]),
            (Some(path), _) => {
                Err(Error::failed(format!("{} is not a plain file", path.display())).hint("use `-` for a pipe"))
            }
            (None, Place::Standard(kept)) => {
                Ok(vec![kept.get_or_init(keep_standard_input).as_ref().map_err(Error::clone)?.path().to_owned()])
            }
            (None, _) => Ok(Vec::new()),
        }
    }
}

/// Keeps standard input under a name that tells its format.
fn keep_standard_input() -> Result<NamedTempFile> {
    let keep = || {
        let mut start = Vec::new();
        io::stdin().take(4096).read_to_end(&mut start)?;
        let ending = match start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&start).trim_ascii_start() {
            [b'{' | b'[', ..] => ".json",
            [b'P', b'A', b'R', b'1', ..] => ".parquet",
            _ => ".csv",
        };
        let mut file = NamedTempFile::with_suffix(ending)?;
        io::copy(&mut start.chain(io::stdin()), &mut file)?;
        io::Result::Ok(file)
    };
    keep().context(|| "cannot keep standard input in a temporary file")
}
