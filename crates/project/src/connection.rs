use std::fmt;
use std::path::{Path, PathBuf};

use towpath_core::{Error, Result, hide_passwords};
use towpath_files::{FileOptions, Kind};

#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    /// A URL with a scheme, which may hold a password.
    Server(String),
    Sqlite(PathBuf),
    /// One file, or a pattern of files.
    File(PathBuf),
    /// A lake, or with a `format` a folder of files.
    Folder(PathBuf),
    /// Standard input or output.
    Standard,
}

impl fmt::Debug for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(url) => out.write_str(&hide_passwords(url)),
            Self::Sqlite(path) => write!(out, "sqlite:{}", path.display()),
            Self::File(path) | Self::Folder(path) => write!(out, "{}", path.display()),
            Self::Standard => out.write_str("-"),
        }
    }
}

impl Location {
    /// Paths are taken from `base`.
    pub fn parse(text: &str, base: &Path, options: &FileOptions) -> Result<Self> {
        let path = |text: &str| {
            base.join(
                Path::new(text).strip_prefix(".").ok().filter(|rest| *rest != Path::new("")).unwrap_or(Path::new(text)),
            )
        };
        if let Some(file) = text.strip_prefix("sqlite:") {
            let file = file.strip_prefix("//").unwrap_or(file);
            return if file.is_empty() {
                Err(Error::usage("`sqlite:` needs a file after it"))
            } else {
                Ok(Self::Sqlite(path(file)))
            };
        }
        if text.contains(":/") && !Path::new(text).is_absolute() {
            return Ok(Self::Server(text.to_owned()));
        }
        let path = path(text.strip_prefix("file://").unwrap_or(text));
        let extension = path
            .extension()
            .map(|end| end.to_string_lossy().to_lowercase())
            .filter(|_| !text.ends_with('/') && !path.is_dir());
        Ok(match extension.as_deref() {
            _ if text == "-" => Self::Standard,
            _ if text.is_empty() => return Err(Error::usage("a path or a URL cannot be empty")),
            _ if ((text.contains('@') && text.contains(':'))
                || text.to_lowercase().contains("password=")
                || text.starts_with("host="))
                && !path.exists() =>
            {
                return Err(Error::usage("this looks like a login, but a URL starts with postgres:// or mysql://"));
            }
            Some(_) if Kind::of(&path).format.is_some() || options.format.is_some() => Self::File(path),
            Some("db" | "sqlite" | "sqlite3") => Self::Sqlite(path),
            Some(end) if end.len() <= 4 && end.starts_with(|letter: char| letter.is_ascii_alphabetic()) => {
                let error = Error::usage(format!("{} is in no format that Towpath knows", path.display()));
                return Err(
                    error.hint("set `format` to csv, tsv, json, jsonl or parquet, or end a folder's name with `/`")
                );
            }
            _ if path.is_file() || text.contains('*') => Self::File(path),
            _ => Self::Folder(path),
        })
    }
}

/// A URL's host, port and database.
pub(crate) fn server_place(url: &str) -> String {
    let url = hide_passwords(url);
    let place = url.rsplit_once('@').or_else(|| url.split_once("://")).map_or(&*url, |(_, place)| place);
    place.split('?').next().unwrap_or_default().replacen("localhost", "127.0.0.1", 1)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Connection {
    /// Its name in the project. Empty for a path or a URL that is given in place.
    pub name: String,
    pub location: Location,
    pub options: FileOptions,
    pub deletion_vectors: bool,
    /// How long a lake keeps a table's old versions.
    pub retention: Option<std::time::Duration>,
    /// The folder that its path was taken from. A label leaves that out, as it is stored and must not depend on where Towpath is called from.
    pub base: PathBuf,
}

impl Connection {
    pub fn unnamed(text: &str, base: &Path, options: FileOptions) -> Result<Self> {
        options.validate()?;
        Ok(Self {
            name: String::new(),
            location: Location::parse(text, base, &options)?,
            options,
            deletion_vectors: true,
            retention: None,
            base: base.to_owned(),
        })
    }

    /// Whether it is one table, whatever name that is given.
    pub fn is_one_table(&self) -> bool {
        matches!(self.location, Location::File(_) | Location::Standard)
    }

    /// Whether the options for files mean anything to it.
    pub fn is_lake(&self) -> bool {
        matches!(self.location, Location::Folder(_)) && !self.holds_files()
    }

    pub fn holds_files(&self) -> bool {
        self.is_one_table() || (matches!(self.location, Location::Folder(_)) && self.options.format.is_some())
    }

    /// How messages name one of its tables.
    pub fn label(&self, table: impl fmt::Display) -> String {
        match &self.location {
            Location::Standard => "-".to_owned(),
            Location::File(path) => path
                .strip_prefix(&self.base)
                .unwrap_or(path)
                .display()
                .to_string()
                .replace(crate::TABLE, &table.to_string()),
            _ if !self.name.is_empty() => format!("{}.{table}", self.name),
            Location::Folder(folder) => folder.join(table.to_string()).display().to_string(),
            Location::Sqlite(file) => format!("{}.{table}", file.file_stem().unwrap_or_default().to_string_lossy()),
            Location::Server(url) => match server_place(url).split_once('/') {
                Some((_, database)) if !database.is_empty() => format!("{database}.{table}"),
                _ => table.to_string(),
            },
        }
    }
}
