use std::path::Path;

use encoding_rs::Encoding;
use serde::Deserialize;
use towpath_core::text::times::DateOrder;
use towpath_core::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Tsv,
    Json,
    Jsonl,
    Parquet,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Json => "json",
            Self::Jsonl => "jsonl",
            Self::Parquet => "parquet",
        }
    }

    pub fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::Jsonl)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
}

/// What a file's name says: `orders.csv.gz` is the table `orders`, in CSV, inside gzip.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kind {
    pub stem: String,
    pub format: Option<Format>,
    pub(crate) compression: Option<Compression>,
}

impl Kind {
    pub fn of(path: &Path) -> Self {
        let split = |name: &str| {
            name.rsplit_once('.')
                .map_or((name.to_owned(), String::new()), |(stem, end)| (stem.to_owned(), end.to_lowercase()))
        };
        let (mut stem, mut end) = split(&path.file_name().unwrap_or_default().to_string_lossy());
        let compression = match end.as_str() {
            "gz" | "gzip" => Some(Compression::Gzip),
            "zst" | "zstd" => Some(Compression::Zstd),
            _ => None,
        };
        if compression.is_some() {
            (stem, end) = split(&stem);
        }
        let format = match end.as_str() {
            "csv" | "txt" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "json" => Some(Format::Json),
            "jsonl" | "ndjson" => Some(Format::Jsonl),
            "parquet" | "pq" => Some(Format::Parquet),
            _ => None,
        };
        Self { stem, format, compression }
    }
}

/// How files are read or written. What is not set is taken from each file's name and contents.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FileOptions {
    pub format: Option<Format>,
    pub encoding: Option<String>,
    pub separator: Option<String>,
    pub header: Option<bool>,
    /// Lines above the header.
    pub skip_lines: Option<usize>,
    /// Whether `"` quotes a field.
    pub quotes: Option<bool>,
    pub date_order: Option<DateOrder>,
    /// A file that no pattern matches: the one that the rows go to.
    pub except: Option<std::path::PathBuf>,
    /// The lines above the header, of a file that is written anew.
    pub title: Vec<u8>,
}

impl FileOptions {
    pub fn validate(&self) -> Result<()> {
        self.encoding()?;
        self.separator().map(drop)
    }

    /// These options, and `others` for those that are not set.
    pub fn or(self, others: &Self) -> Self {
        Self {
            format: self.format.or(others.format),
            encoding: self.encoding.or_else(|| others.encoding.clone()),
            separator: self.separator.or_else(|| others.separator.clone()),
            header: self.header.or(others.header),
            skip_lines: self.skip_lines.or(others.skip_lines),
            quotes: self.quotes.or(others.quotes),
            date_order: self.date_order.or(others.date_order),
            ..self
        }
    }

    pub(crate) fn encoding(&self) -> Result<&'static Encoding> {
        let label = self.encoding.as_deref().unwrap_or("utf-8");
        Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            Error::usage(format!("there is no encoding `{label}`"))
                .hint("some are utf-8, gbk, gb18030, big5, shift_jis and windows-1252")
        })
    }

    pub(crate) fn separator(&self) -> Result<Option<u8>> {
        match self.separator.as_deref().map(str::as_bytes) {
            None => Ok(None),
            Some(b"tab" | br"\t") => Ok(Some(b'\t')),
            Some(&[byte]) if !b"\"\r\n".contains(&byte) => Ok(Some(byte)),
            Some(_) => Err(Error::usage("`separator` must be one ASCII character other than a quote, or `tab`")),
        }
    }
}
