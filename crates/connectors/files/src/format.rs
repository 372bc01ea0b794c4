//! What a file's name says about its contents.

use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Tsv,
    Fixed,
    Json,
    Jsonl,
    Xml,
    /// Every kind of workbook, of which only this one is written.
    #[serde(alias = "excel", alias = "xls", alias = "xlsb", alias = "ods")]
    Xlsx,
    Dbf,
    Parquet,
    Orc,
    Avro,
}

impl Format {
    pub const HINT: &str = "set `format` to csv, tsv, fixed, json, jsonl, xml, xlsx, dbf, parquet, orc or avro";

    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Fixed => "txt",
            Self::Json => "json",
            Self::Jsonl => "jsonl",
            Self::Xml => "xml",
            Self::Xlsx => "xlsx",
            Self::Dbf => "dbf",
            Self::Parquet => "parquet",
            Self::Orc => "orc",
            Self::Avro => "avro",
        }
    }

    pub fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::Jsonl)
    }

    /// Whether it is characters from start to end, and so can be read and written as a stream.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::Fixed | Self::Json | Self::Jsonl | Self::Xml)
    }

    /// Whether it is text that can be cut between two rows without a parse from its start.
    pub fn has_text_records(self) -> bool {
        self.is_text() && self != Self::Xml
    }

    /// Whether a file declares its columns' types.
    pub fn is_typed(self) -> bool {
        !self.is_text() && self != Self::Xlsx
    }

    /// Whether a reader needs no setting, whatever the file.
    pub fn describes_itself(self) -> bool {
        matches!(self, Self::Parquet | Self::Orc | Self::Avro)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Gzip,
    Bzip2,
    Zstd,
    Zip,
}

impl Compression {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Bzip2 => "bz2",
            Self::Zstd => "zst",
            Self::Zip => "zip",
        }
    }
}

/// `orders.csv.gz` is the table `orders`, in CSV, inside gzip.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kind {
    pub stem: String,
    pub format: Option<Format>,
    pub compression: Option<Compression>,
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
            "bz2" | "bzip2" => Some(Compression::Bzip2),
            "zst" | "zstd" => Some(Compression::Zstd),
            "zip" => Some(Compression::Zip),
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
            "xml" => Some(Format::Xml),
            "xlsx" | "xlsm" | "xls" | "xlsb" | "ods" => Some(Format::Xlsx),
            "dbf" => Some(Format::Dbf),
            "parquet" | "pq" => Some(Format::Parquet),
            "orc" => Some(Format::Orc),
            "avro" => Some(Format::Avro),
            _ => None,
        };
        Self { stem, format, compression }
    }

    /// Whether a file of this name can be read with no `format`. A zip's members have names of their own.
    pub fn is_known(&self) -> bool {
        self.format.is_some() || self.compression == Some(Compression::Zip)
    }
}
