//! The settings for files, as flags.

use clap::Args;
use towpath_core::text::times::DateOrder;
use towpath_files::{Compression, FileOptions, Format, Layout, WidthUnit};

use super::word;

#[derive(Args)]
#[command(next_help_heading = "Files (these are for FROM if it is a file that can use them, and otherwise for TO)")]
pub struct FileFlags {
    /// csv, tsv, fixed, json, jsonl, xml, xlsx, dbf, parquet, orc or avro, for the side whose name does not tell
    #[arg(long, value_parser = word::<Format>)]
    pub format: Option<Format>,
    #[command(flatten)]
    pub text: TextFlags,
    /// The format of TO
    #[arg(long, value_name = "FORMAT", value_parser = word::<Format>)]
    pub to_format: Option<Format>,
    /// The encoding of TO
    #[arg(long, value_name = "ENCODING")]
    pub to_encoding: Option<String>,
    /// The separator of TO
    #[arg(long, value_name = "SEPARATOR")]
    pub to_separator: Option<String>,
    /// The widths of the fields of TO
    #[arg(long, value_name = "WIDTHS", value_delimiter = ',')]
    pub to_widths: Option<Vec<usize>>,
    /// gzip, bzip2, zstd or zip, for a folder's files or standard output
    #[arg(long, value_parser = word::<Compression>)]
    pub compression: Option<Compression>,
    /// Also write a flag file of this name, such as '{name}.flg'
    #[arg(long, value_name = "NAME")]
    pub to_flag_file: Option<String>,
    /// hive, for a folder in Hive's layout
    #[arg(long, value_parser = word::<Layout>)]
    pub layout: Option<Layout>,
    /// That folder's metastore, as thrift://HOST:PORT/DATABASE
    #[arg(long, value_name = "URL")]
    pub metastore: Option<String>,
}

#[derive(Args)]
pub struct TextFlags {
    /// Such as gbk, gb18030, big5 or windows-1252 [default: utf-8]
    #[arg(long)]
    encoding: Option<String>,
    /// Any text, such as '|+|', tab or '\001'
    #[arg(long)]
    separator: Option<String>,
    /// Whether the first row holds the columns' names
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    header: Option<bool>,
    /// The columns' names, for a file with no header
    #[arg(long, value_delimiter = ',')]
    names: Option<Vec<String>>,
    /// The number of lines above the header
    #[arg(long, value_name = "N")]
    skip_lines: Option<usize>,
    /// Whether " quotes a field
    #[arg(long, value_name = "BOOL")]
    quotes: Option<bool>,
    /// Whether a backslash escapes the next character
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    escapes: Option<bool>,
    /// The text that stands for NULL, such as '\N'
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,
    /// dmy or mdy: how to read a date such as 03/04/2026
    #[arg(long, value_name = "ORDER", value_parser = word::<DateOrder>)]
    date_order: Option<DateOrder>,
    /// The widths of fixed fields, such as 6,20,8
    #[arg(long, value_delimiter = ',')]
    widths: Option<Vec<usize>>,
    /// bytes or characters
    #[arg(long, value_name = "UNIT", value_parser = word::<WidthUnit>)]
    width_unit: Option<WidthUnit>,
    /// A workbook's sheet [default: the first]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The number of rows that a sheet's header has
    #[arg(long, value_name = "N")]
    header_rows: Option<usize>,
    /// The XML elements that are rows, such as orders/order
    #[arg(long, value_name = "PATH")]
    row_path: Option<String>,
    /// The files to read in a zip, such as '*.csv'
    #[arg(long, value_name = "PATTERN")]
    member: Option<String>,
    /// How many times its size an archive may inflate to, beyond 256 MiB [default: 500]
    #[arg(long, value_name = "N")]
    max_inflation: Option<u64>,
}

impl TextFlags {
    pub fn options(self) -> FileOptions {
        FileOptions {
            encoding: self.encoding,
            separator: self.separator,
            header: self.header,
            names: self.names,
            skip_lines: self.skip_lines,
            quotes: self.quotes,
            escapes: self.escapes,
            null_marker: self.null_marker,
            date_order: self.date_order,
            widths: self.widths,
            width_unit: self.width_unit,
            sheet: self.sheet,
            header_rows: self.header_rows,
            row_path: self.row_path,
            member: self.member,
            max_inflation: self.max_inflation,
            ..Default::default()
        }
    }
}
