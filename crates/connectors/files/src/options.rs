//! The settings for files.

use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use serde::Deserialize;
use towpath_core::{Error, Result, setting};

use crate::arrival::Sending;
use crate::{Format, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WidthUnit {
    Bytes,
    Characters,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// A folder for each table, and in it one for each partition.
    Hive,
}

/// Whose text files ours are to pass for. Both write text that looks like NULL as they write NULL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    /// Bytes are written as the text that they spell, and a field is read without the spaces around it.
    Datax,
    /// Floats and times are as Java prints them, and bytes are pairs of hexadecimal digits.
    Sqoop,
}

/// Calls a macro with the list of settings, since Serde cannot both flatten a struct and refuse unknown keys.
#[macro_export]
macro_rules! file_settings {
    ($then:ident $($more:tt)*) => {
        $then! {
            {
                format: $crate::Format,
                compression: $crate::Compression,
                encoding: String,
                separator: String,
                header: bool,
                skip_lines: usize,
                quotes: bool,
                escapes: bool,
                quote_mark: char,
                quote_all: bool,
                line_end: char,
                style: $crate::Style,
                as_text: bool,
                null_marker: String,
                date_order: towpath_core::text::times::DateOrder,
                names: Vec<String>,
                widths: Vec<usize>,
                width_unit: $crate::WidthUnit,
                sheet: String,
                header_rows: usize,
                row_path: String,
                member: String,
                max_inflation: u64,
                flag_file: String,
                wait: String,
                settle: String,
                archive: String,
                supersedes: String,
                layout: $crate::Layout,
                metastore: String,
                partition_folder: String,
                file_prefix: String,
            }
            $($more)*
        }
    };
}

macro_rules! options {
    ({ $($setting:ident: $ty:ty,)* }) => {
        /// How files are read or written. What is not set is taken from each file's name and contents.
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        pub struct FileOptions {
            $(pub $setting: Option<$ty>,)*
            /// A file that no pattern matches: the one that the rows go to.
            pub except: Option<PathBuf>,
            /// The lines above the header, of a file that is written anew.
            pub title: Vec<u8>,
            /// What the flag file of a written file says about the load.
            pub sending: Option<Sending>,
            /// How many of the path's fixed folders are, or are in, one that the business date names.
            pub dated_folders: usize,
            /// A row may lack its last fields, as in a Hive table that has gained columns.
            pub allows_short_rows: bool,
        }

        impl FileOptions {
            /// These options, and `others` for those that are not set.
            pub fn or(self, others: &Self) -> Self {
                Self { $($setting: self.$setting.or_else(|| others.$setting.clone()),)* ..self }
            }
        }
    };
}

file_settings!(options);

impl FileOptions {
    pub fn validate(&self) -> Result<()> {
        self.encoding()?;
        self.wait.iter().chain(&self.settle).try_for_each(|time| setting::duration(time).map(drop))?;
        let separator = self.separator()?.unwrap_or_default();
        let marker = self.null_marker.as_deref().unwrap_or_default();
        Err(Error::usage(match (&self.widths, &self.names) {
            (Some(widths), _) if widths.is_empty() || widths.iter().any(|width| !(1..=1 << 20).contains(width)) => {
                "each of `widths` must be from 1 to 1048576"
            }
            (Some(widths), Some(names)) if widths.len() != names.len() => "`names` and `widths` differ in number",
            (Some(_), _) if self.format.is_some_and(|format| format != Format::Fixed) || self.separator.is_some() => {
                "`widths` are for the format `fixed`, which has no separator"
            }
            (_, Some(names)) if names.is_empty() => "`names` cannot be empty",
            _ if self.header_rows == Some(0) => "`header_rows` cannot be 0; for no header, set `header` to false",
            _ if self.escapes == Some(true)
                && (separator.contains('\\') || separator.starts_with(|first: char| first.is_ascii_alphanumeric())) =>
            {
                "with `escapes`, the separator cannot hold a backslash or start with a letter or a digit"
            }
            _ if marker.contains(['\r', '\n', '"']) || (!separator.is_empty() && marker.contains(&separator)) => {
                "`null_marker` cannot hold the separator, a quote or a line break"
            }
            _ if self.flag_file.as_ref().is_some_and(|name| name.contains('/') || name == "{name}") => {
                "`flag_file` is the name of another file in the data's folder, such as '{name}.flg'"
            }
            _ if [self.quote_mark, self.line_end]
                .iter()
                .flatten()
                .any(|mark| !mark.is_ascii() || mark.is_ascii_alphanumeric() || separator.contains(*mark)) =>
            {
                "`quote_mark` and `line_end` must be ASCII signs, and not in the separator"
            }
            _ if self
                .supersedes
                .iter()
                .chain(&self.file_prefix)
                .any(|name| name.contains('/') || name.starts_with(['.', '_'])) =>
            {
                "`supersedes` and `file_prefix` are for the names of files, with no folder, and no `.` or `_` at the start"
            }
            _ if self.supersedes.iter().any(|pattern| glob::Pattern::new(pattern).is_err()) => {
                "`supersedes` is no pattern of names"
            }
            _ => return Ok(()),
        }))
    }

    /// The format that the settings give, whatever a file's name.
    pub fn stated_format(&self) -> Option<Format> {
        self.format.or(self.widths.as_ref().map(|_| Format::Fixed))
    }

    pub(crate) fn format_of(&self, path: &Path) -> Result<Format> {
        let implied = self.separator.as_ref().map(|_| Format::Csv);
        self.stated_format().or(Kind::of(path).format).or(implied).ok_or_else(|| {
            Error::usage(format!("the name of {} does not tell its format", path.display())).hint(Format::HINT)
        })
    }

    /// What follows a table's name in the name of its file.
    pub fn ending(&self) -> String {
        let packed = self.compression.map(|compression| format!(".{}", compression.extension())).unwrap_or_default();
        format!(".{}{packed}", self.stated_format().unwrap_or(Format::Csv).extension())
    }

    pub fn is_hive(&self) -> bool {
        self.layout.is_some() || self.metastore.is_some() || self.partition_folder.is_some()
    }

    pub(crate) fn has_header(&self) -> bool {
        self.header.unwrap_or(self.names.is_none())
    }

    pub(crate) fn encoding(&self) -> Result<&'static Encoding> {
        encoding(self.encoding.as_deref().unwrap_or("utf-8"))
    }

    /// People name a character that they cannot type as `\t`, `\001`, `\x01` or `\u0001`.
    pub fn separator(&self) -> Result<Option<String>> {
        let Some(given) = self.separator.as_deref() else { return Ok(None) };
        let (mut separator, mut rest) = (String::new(), if given == "tab" { "\t" } else { given });
        while let Some(first) = rest.chars().next() {
            let coded = [(r"\x", 2, 16), (r"\u", 4, 16), (r"\", 3, 8)].into_iter().find_map(|(mark, digits, radix)| {
                let code = u32::from_str_radix(rest.strip_prefix(mark)?.get(..digits)?, radix).ok()?;
                Some((char::from_u32(code)?, mark.len() + digits))
            });
            let (letter, length) =
                coded.or(rest.starts_with(r"\t").then_some(('\t', 2))).unwrap_or((first, first.len_utf8()));
            separator.push(letter);
            rest = &rest[length..];
        }
        if separator.is_empty() || separator.contains(['"', '\r', '\n']) {
            return Err(Error::usage("`separator` cannot be empty, or hold a quote or a line break"));
        }
        Ok(Some(separator))
    }
}

pub(crate) fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::usage(format!("there is no encoding `{label}`"))
            .hint("some are utf-8, gbk, gb18030, big5, shift_jis and windows-1252")
    })
}
