//! How a table's rows lie in its files, and what Hive calls that.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, StringArray};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use towpath_core::{Column, Error, Result, Type, fit};
use towpath_files::{Compression, FileOptions, Format};

use crate::metastore::Registered;

const SEPARATOR: &str = "\u{1}";
const NULL: &str = r"\N";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Storage {
    /// Any text with a separator is `Csv`.
    pub format: Format,
    separator: String,
    null: String,
    escapes: bool,
    /// A table may escape its separator, and still not its line breaks.
    #[serde(default)]
    pub refuses_line_breaks: bool,
    #[serde(default)]
    skip_lines: usize,
}

impl Storage {
    pub fn chosen(options: &FileOptions) -> Result<Self> {
        let (format, usual) = match options.format {
            None => (Format::Csv, SEPARATOR),
            Some(Format::Csv) => (Format::Csv, ","),
            Some(Format::Tsv) => (Format::Csv, "\t"),
            Some(format @ (Format::Orc | Format::Parquet)) => (format, ""),
            Some(Format::Jsonl) if options.metastore.is_none() => (Format::Jsonl, ""),
            Some(_) => {
                return Err(Error::usage(
                    "a Hive table is text (no `format`, or csv or tsv), orc or parquet, and without a metastore also jsonl",
                ));
            }
        };
        let separator = options.separator()?.unwrap_or_else(|| usual.to_owned());
        if (separator.len() > 1 && options.metastore.is_some()) || options.compression == Some(Compression::Zip) {
            return Err(Error::usage("Hive reads a separator of one byte, and no zip"));
        }
        let (null, escapes) =
            (options.null_marker.clone().unwrap_or_else(|| NULL.to_owned()), options.escapes != Some(false));
        Ok(Self {
            format,
            separator,
            null,
            escapes,
            refuses_line_breaks: false,
            skip_lines: options.skip_lines.unwrap_or(0),
        })
    }

    pub fn of(table: &Registered) -> Result<Self> {
        let is_on = |name| table.property(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let escape = table.property("escape.delim");
        let format = match table.serde().rsplit('.').next() {
            _ if is_on("transactional") => {
                return Err(Error::failed("it is a transactional table, which only Hive can read"));
            }
            Some("OrcSerde") => Format::Orc,
            Some("ParquetHiveSerDe") => Format::Parquet,
            Some("LazySimpleSerDe")
                if table.input_format().ends_with(".TextInputFormat") && escape.is_none_or(|escape| escape == "\\") =>
            {
                Format::Csv
            }
            _ => {
                return Err(Error::failed(format!(
                    "it is stored with {}, and Towpath knows Hive's text, ORC and Parquet",
                    table.serde()
                )));
            }
        };
        let separator = table.property("field.delim").or(table.property("serialization.format")).unwrap_or(SEPARATOR);
        Ok(Self {
            format,
            // A number stands for the byte.
            separator: separator
                .parse::<u8>()
                .map_or_else(|_| separator.chars().take(1).collect(), |byte| char::from(byte).into()),
            null: table.property("serialization.null.format").unwrap_or(NULL).to_owned(),
            escapes: escape.is_some(),
            refuses_line_breaks: format == Format::Csv && escape.is_some() && !is_on("serialization.escape.crlf"),
            skip_lines: table.property("skip.header.line.count").and_then(|count| count.parse().ok()).unwrap_or(0),
        })
    }

    /// The input format, the output format and the SerDe.
    pub fn classes(&self) -> [&'static str; 3] {
        match self.format {
            Format::Orc => [
                "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat",
                "org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat",
                "org.apache.hadoop.hive.ql.io.orc.OrcSerde",
            ],
            Format::Parquet => [
                "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
                "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
                "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
            ],
            _ => [
                "org.apache.hadoop.mapred.TextInputFormat",
                "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
                "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
            ],
        }
    }

    pub fn properties(&self) -> Vec<(&'static str, String)> {
        let mut properties = vec![
            ("field.delim", u32::from(self.separator.chars().next().unwrap_or_default()).to_string()),
            ("serialization.null.format", self.null.clone()),
        ];
        properties.extend(
            [("escape.delim", "\\".to_owned()), ("serialization.escape.crlf", "true".to_owned())]
                .into_iter()
                .filter(|_| self.escapes),
        );
        if self.format == Format::Csv { properties } else { Vec::new() }
    }

    /// For files with these columns, which may be unknown. `given` are the connection's.
    pub fn options(&self, names: Option<Vec<String>>, given: &FileOptions) -> FileOptions {
        let compression = given.compression.filter(|_| self.format.is_text());
        let common = FileOptions {
            format: Some(self.format),
            compression,
            max_inflation: given.max_inflation,
            ..FileOptions::default()
        };
        match self.format {
            Format::Csv => FileOptions {
                separator: Some(self.separator.clone()),
                null_marker: Some(self.null.clone()),
                escapes: Some(self.escapes),
                quotes: Some(false),
                header: Some(false),
                encoding: given.encoding.clone(),
                skip_lines: Some(self.skip_lines),
                title: vec![b'\n'; self.skip_lines],
                allows_short_rows: names.is_some(),
                names,
                ..common
            },
            Format::Orc => FileOptions { names, ..common },
            _ => common,
        }
    }

    /// The type that a file has for one of ours. Hive has no time of day, and before version 3 no instant.
    pub fn stored(&self, ty: Type) -> Type {
        match ty {
            Type::Time => Type::Text,
            Type::Instant if matches!(self.format, Format::Csv | Format::Orc) => Type::Timestamp,
            Type::Binary if self.format == Format::Csv => Type::Text,
            _ => ty,
        }
    }

    /// Between those two, in either direction. `None` if a value does not fit.
    pub fn convert(array: &ArrayRef, from: Type, to: Type) -> Result<Option<ArrayRef>> {
        Ok(match (from, to) {
            (Type::Binary, Type::Text) => Some(Arc::new(
                array
                    .as_binary::<i32>()
                    .iter()
                    .map(|bytes| bytes.map(|bytes| BASE64_STANDARD.encode(bytes)))
                    .collect::<StringArray>(),
            )),
            (Type::Text, Type::Binary) => {
                let decoded = array
                    .as_string::<i32>()
                    .iter()
                    .map(|text| text.map(|text| BASE64_STANDARD.decode(text)).transpose());
                decoded.collect::<Result<BinaryArray, _>>().ok().map(|array| Arc::new(array) as _)
            }
            _ => {
                let mut misfits = Vec::new();
                Some(fit::convert(array, from, to, &mut misfits)?).filter(|_| misfits.is_empty())
            }
        })
    }
}

const TYPES: [(Type, &str); 9] = [
    (Type::Bool, "boolean"),
    (Type::Int16, "smallint"),
    (Type::Int32, "int"),
    (Type::Int64, "bigint"),
    (Type::Float32, "float"),
    (Type::Float64, "double"),
    (Type::Binary, "binary"),
    (Type::Date, "date"),
    (Type::Timestamp, "timestamp"),
];

pub fn hive_type(ty: Type) -> String {
    match ty {
        Type::Decimal(..) => ty.to_string(),
        Type::Instant => "timestamp".to_owned(),
        _ => TYPES.iter().find(|(own, _)| *own == ty).map_or("string", |(_, name)| name).to_owned(),
    }
}

/// Lists, maps and structs are JSON, unless the table is text.
pub fn column(name: &str, declared: &str, format: Format) -> Column {
    let ty = match TYPES.iter().find(|(_, name)| *name == declared) {
        Some((ty, _)) => *ty,
        None if declared == "tinyint" => Type::Int16,
        None if declared.starts_with("decimal") => declared.replace(' ', "").parse().unwrap_or(Type::Decimal(10, 0)),
        None if declared.contains('<') && !format.is_text() => Type::Json,
        None => Type::Text,
    };
    let mut column = Column::new(name, ty);
    column.limits.max_chars = declared
        .trim_start_matches("var")
        .strip_prefix("char(")
        .and_then(|rest| rest.trim_end_matches(')').parse().ok());
    column
}
