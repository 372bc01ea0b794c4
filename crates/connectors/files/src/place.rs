//! Which files a table is.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use towpath_core::{Context, Error, OWN_PREFIX, Result, Scratch, TableName};
use towpath_places::{Site, Stamp};

use crate::{FileOptions, Format, Kind, dbf, disk, packing};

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
    pub(crate) site: Site,
    unpacked: Mutex<HashMap<PathBuf, Unpacked>>,
}

/// An archive's data, as of its stamp.
struct Unpacked {
    stamp: Stamp,
    paths: Vec<PathBuf>,
    _folder: Scratch,
}

impl Files {
    pub fn path(site: Site, path: PathBuf, options: FileOptions) -> Self {
        Self { place: Place::Path(path), options, site, unpacked: Mutex::default() }
    }

    /// `options` must name a format.
    pub fn folder(site: Site, folder: PathBuf, options: FileOptions) -> Self {
        Self { place: Place::Folder(folder), options, site, unpacked: Mutex::default() }
    }

    pub fn standard(options: FileOptions) -> Self {
        Self { place: Place::Standard(OnceLock::new()), options, site: Site::default(), unpacked: Mutex::default() }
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
            disk::table_path(folder, &name.sibling(format!("{}{extension}", name.name))).map(Some)
        };
        let is_own = name.name.starts_with(OWN_PREFIX);
        match &self.place {
            Place::Folder(folder) if is_own && !self.holds_own_tables() => within(folder, ".jsonl"),
            Place::Folder(folder) => within(folder, &self.options.ending()),
            Place::Path(_) if is_own => within(self.home()?, ".jsonl"),
            Place::Standard(_) if is_own => within(Path::new("."), ".jsonl"),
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

    /// Whether our own tables are in the format of the others. If not, they are JSON Lines in UTF-8.
    fn holds_own_tables(&self) -> bool {
        let is_lossy =
            matches!(self.options.stated_format(), Some(Format::Fixed | Format::Xlsx | Format::Dbf | Format::Xml));
        matches!(self.place, Place::Folder(_)) && !is_lossy && self.options.names.is_none()
    }
    pub(crate) fn options_for(&self, name: &TableName) -> FileOptions {
        match name.name.starts_with(OWN_PREFIX) {
            true if self.holds_own_tables() => FileOptions { flag_file: None, ..self.options.clone() },
            true => FileOptions::default(),
            false => self.options.clone(),
        }
    }

    /// A table's files as they are stored, in order.
    pub(crate) fn stored(&self, name: &TableName) -> Result<Vec<(PathBuf, Stamp)>> {
        let path = match (self.file_of(name)?, &self.place) {
            (Some(pattern), Place::Path(_)) if Self::is_pattern(&pattern) => return self.matching(&pattern),
            (Some(path), _) if !self.site.is_remote() && path.exists() && !path.is_file() => {
                return Err(Error::failed(format!("{} is not a plain file", path.display())).hint("use `-` for a pipe"));
            }
            (Some(path), _) => path,
            (None, Place::Standard(kept)) => {
                kept.get_or_init(keep_standard_input).as_ref().map_err(Error::clone)?.path().to_owned()
            }
            (None, _) => return Ok(Vec::new()),
        };
        Ok(Vec::from_iter(self.site.stat(&path)?.map(|stamp| (path, stamp))))
    }

    fn matching(&self, pattern: &Path) -> Result<Vec<(PathBuf, Stamp)>> {
        let (mut files, except) = (self.site.matches(pattern)?, self.options.except.as_ref());
        let real = except.and_then(|path| path.canonicalize().ok());
        let is_target = |path: &Path| match &real {
            _ if self.site.is_remote() => except.is_some_and(|except| path.ends_with(except)),
            real => real.is_some() && path.canonicalize().ok() == *real,
        };
        // Excel keeps a `~$` file beside a workbook that is open.
        files.retain(|(path, _)| {
            !is_target(path) && ![OWN_PREFIX, "~$"].iter().any(|start| Kind::of(path).stem.starts_with(start))
        });
        Ok(files)
    }

    /// The local files in which a stored one can be read: itself, or what it holds.
    pub(crate) fn readable(&self, path: &Path, stamp: Stamp, options: &FileOptions) -> Result<Vec<PathBuf>> {
        self.site.fetch_known(path, Some(stamp))?;
        if !packing::is_packed(path, options) {
            for ending in dbf::COMPANIONS
                .iter()
                .filter(|_| self.site.is_remote() && options.format_of(path).ok() == Some(Format::Dbf))
            {
                self.site
                    .fetch(&path.with_extension(ending))
                    .and_then(|_| self.site.fetch(&path.with_extension(ending.to_uppercase())))?;
            }
            return Ok(vec![path.to_owned()]);
        }
        let mut unpacked = self.unpacked.lock();
        if unpacked.get(path).is_none_or(|known| known.stamp != stamp) {
            let folder = Scratch::new()?;
            let paths = packing::unpack(path, &folder.path(path.file_name().unwrap_or_default().as_ref()), options)?;
            unpacked.insert(path.to_owned(), Unpacked { stamp, paths, _folder: folder });
        }
        Ok(unpacked[path].paths.clone())
    }

    /// The local files to read for a table, in order.
    pub(crate) fn files_of(&self, name: &TableName) -> Result<Vec<PathBuf>> {
        let options = self.options_for(name);
        Ok(self
            .stored(name)?
            .iter()
            .map(|(path, stamp)| self.readable(path, *stamp, &options))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }
}

/// Keeps standard input under a name that tells its format.
fn keep_standard_input() -> Result<NamedTempFile> {
    let keep = || {
        let mut start = Vec::new();
        io::stdin().take(4096).read_to_end(&mut start)?;
        let ending = match start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&start).trim_ascii_start() {
            [b'{' | b'[', ..] => ".json",
            [b'<', ..] => ".xml",
            [b'P', b'A', b'R', b'1', ..] => ".parquet",
            [b'O', b'b', b'j', 1, ..] => ".avro",
            _ => ".csv",
        };
        let mut file = NamedTempFile::with_suffix(ending)?;
        io::copy(&mut start.chain(io::stdin()), &mut file)?;
        io::Result::Ok(file)
    };
    keep().context(|| "cannot keep standard input in a temporary file")
}
