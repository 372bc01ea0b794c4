use std::fmt;
use std::path::{Path, PathBuf};

use towpath_core::{DatabaseOptions, Error, Result, hide_passwords};
use towpath_files::{FileOptions, Format, Kind};
use towpath_places::Address;

use crate::Topics;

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
    fn parse(text: &str, base: &Path, options: &FileOptions) -> Result<Self> {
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
        Self::of_path(path(text.strip_prefix("file://").unwrap_or(text)), text, options)
    }

    /// `text` is the path as it was written.
    fn of_path(path: PathBuf, text: &str, options: &FileOptions) -> Result<Self> {
        let is_remote = text.contains("://") && !text.starts_with("file:");
        let extension = path
            .extension()
            .map(|end| end.to_string_lossy().to_lowercase())
            .filter(|_| !text.ends_with('/') && !path.is_dir() && !options.is_hive());
        Ok(match extension.as_deref() {
            _ if text == "-" => Self::Standard,
            _ if text.is_empty() => return Err(Error::usage("a path or a URL cannot be empty")),
            _ if ((text.contains('@') && text.contains(':'))
                || text.to_lowercase().contains("password=")
                || text.starts_with("host="))
                && !path.exists()
                && !is_remote =>
            {
                return Err(Error::usage("this looks like a login, but a URL starts with postgres:// or mysql://"));
            }
            Some(_)
                if Kind::of(&path).is_known() || options.stated_format().is_some() || options.separator.is_some() =>
            {
                Self::File(path)
            }
            Some("db" | "sqlite" | "sqlite3") if !is_remote => Self::Sqlite(path),
            Some(end) if end.len() <= 4 && end.starts_with(|letter: char| letter.is_ascii_alphabetic()) => {
                let error = Error::usage(format!("{} is in no format that Towpath knows", path.display()));
                return Err(error.hint(format!("{}, or end a folder's name with `/`", Format::HINT)));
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
    /// The server of a file or a folder, whose path is then its URL.
    pub server: Option<Address>,
    /// A flow reads its changelogs as the tables that they tell of.
    pub rebuilding: Option<Rebuilding>,
    pub options: FileOptions,
    pub database: DatabaseOptions,
    /// Set if it is a cluster of Kafka.
    pub topics: Option<Topics>,
    pub deletion_vectors: bool,
    /// How long a lake keeps a table's old versions.
    pub retention: Option<std::time::Duration>,
    /// The folder that its path was taken from. A label leaves that out, as it is stored and must not depend on where Towpath is called from.
    pub base: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rebuilding {
    pub key: Vec<String>,
    /// Later changes are left out. In microseconds since 1970.
    pub until: Option<i64>,
}

impl Connection {
    pub fn unnamed(text: &str, base: &Path, options: FileOptions) -> Result<Self> {
        options.validate()?;
        let (server, location) = match Address::parse(text).transpose()? {
            Some((server, path)) => (Some(server), Location::of_path(path.clone(), &path.to_string_lossy(), &options)?),
            None => (None, Location::parse(text, base, &options)?),
        };
        Ok(Self {
            name: String::new(),
            topics: Topics::of(&location)?,
            database: DatabaseOptions::default(),
            location,
            server,
            rebuilding: None,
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

    pub fn is_database(&self) -> bool {
        matches!(self.location, Location::Server(_) | Location::Sqlite(_)) && self.topics.is_none()
    }

    /// The database that its URL names, or else its own name.
    pub fn database_name(&self) -> String {
        let named = if let Location::Server(url) = &self.location {
            server_place(url).split_once('/').map(|(_, name)| name.to_owned())
        } else {
            None
        };
        named.filter(|name| !name.is_empty()).unwrap_or_else(|| self.name.clone())
    }

    pub fn is_lake(&self) -> bool {
        matches!(self.location, Location::Folder(_)) && !self.holds_files()
    }

    /// Whether the options for files mean anything to it.
    pub fn holds_files(&self) -> bool {
        self.is_one_table()
            || (matches!(self.location, Location::Folder(_))
                && (self.options.stated_format().is_some() || self.options.is_hive()))
    }

    /// Whether it has a setting for files that arrive.
    pub fn awaits_files(&self) -> bool {
        let FileOptions { flag_file, wait, settle, archive, .. } = &self.options;
        self.is_one_table() && [flag_file, wait, settle, archive].iter().any(|setting| setting.is_some())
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
