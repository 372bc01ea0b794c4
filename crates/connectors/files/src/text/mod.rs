//! What the text formats share: decoding, cutting into splits, inferring types, and writing.

pub mod charset;
pub mod infer;
mod scan;
mod write;

use std::io::Read;
use std::path::Path;

pub use scan::TextScan;
use towpath_core::{Context, Emit, Error, Result, ScanRequest, Table, Type};
pub use write::{Render, TextEncoder};

use crate::{FileOptions, Format, csv, json};

/// The layout and the first types are taken from this much of a file, or from its first record if that is longer.
const SAMPLE_BYTES: usize = 256 << 10;
pub const LONGEST_RECORD: usize = 128 << 20;

/// One file's way of holding records.
pub trait Records: Send + Sync {
    /// The length of the longest start of `bytes` that holds only whole records.
    fn whole(&self, bytes: &[u8]) -> usize;

    /// Looks at the last bytes of the file for signs that it was cut short.
    fn check_end(&self, bytes: &[u8]) -> Result<()>;

    fn line_end(&self) -> u8;

    fn read(&self, text: &str, first_line: u64, request: &ScanRequest, emit: Emit<'_>) -> Result<()>;
}

/// What a format makes of the start of a file.
pub struct Sniffed {
    pub records: Box<dyn Records>,
    pub table: Table,
    /// Where the lines above the header end, and where the first record starts.
    pub title: usize,
    pub body: usize,
    pub separator: Option<String>,
}

pub struct Opened {
    pub records: Box<dyn Records>,
    pub table: Table,
    pub separator: Option<String>,
    /// The lines above the header.
    pub title: Vec<u8>,
    /// Bytes that have been read, from the first record on, and the line that they start on.
    pub start: Vec<u8>,
    pub line: u64,
    pub rest: Box<dyn Read + Send>,
}

pub fn open(path: &Path, format: Format, options: &FileOptions) -> Result<Opened> {
    if options.quote_mark.is_some_and(|mark| mark != '"') || options.line_end.is_some_and(|end| !"\r\n".contains(end)) {
        return Err(Error::usage("a file with another `quote_mark` or `line_end` can be written, but not read"));
    }
    let open = || {
        let (mut rest, mut start) =
            (charset::open(path, options.encoding()?, options).context(|| "cannot be read")?, Vec::new());
        loop {
            let wanted = SAMPLE_BYTES.max(start.len());
            let is_all = read_more(&mut rest, &mut start, wanted)?;
            // The sample may end inside a character.
            let cut =
                if is_all { start.len() } else { start.iter().rposition(|byte| byte & 0xC0 != 0x80).unwrap_or(0) };
            let sample = as_text(&start[..cut], 1, options)?;
            let sniffed = if format.is_json() {
                json::sniff(sample, is_all, options)
            } else {
                csv::sniff(sample, is_all, format, options)
            };
            if let Some(Sniffed { records, mut table, title, body, separator }) = sniffed? {
                let line = 1 + count_lines(&start[..body], records.line_end());
                let title = start.drain(..body).take(title).collect();
                table.inferred = true;
                table
                    .columns
                    .iter_mut()
                    .filter(|_| options.as_text == Some(true))
                    .for_each(|column| column.ty = Type::Text);
                let is_plain = crate::Kind::of(path).compression.is_none() && !format.is_json();
                let row_bytes = start.len() as u64 / count_lines(&start, records.line_end()).max(1);
                table.estimated_rows = path
                    .metadata()
                    .ok()
                    .filter(|_| is_plain)
                    .and_then(|file| file.len().saturating_sub(body as u64).checked_div(row_bytes));
                return Ok(Opened { records, table, separator, title, start, line, rest });
            }
            check_length(start.len(), 1)?;
        }
    };
    open().map_err(|error: Error| error.about(path.display()))
}

/// Appends up to `wanted` bytes, and says whether the file has ended.
fn read_more(file: &mut dyn Read, bytes: &mut Vec<u8>, wanted: usize) -> Result<bool> {
    bytes.reserve(wanted);
    Ok(file.take(wanted as u64).read_to_end(bytes).context(|| "cannot be read")? < wanted)
}

fn check_length(record_bytes: usize, line: u64) -> Result<()> {
    if record_bytes <= LONGEST_RECORD {
        return Ok(());
    }
    Err(Error::failed(format!("the record on line {line} is longer than the limit of 128 MiB"))
        .hint("look there for a quote or a bracket that is never closed"))
}

pub fn count_lines(bytes: &[u8], line_end: u8) -> u64 {
    memchr::memchr_iter(line_end, bytes).count() as u64
}

fn as_text<'a>(bytes: &'a [u8], first_line: u64, options: &FileOptions) -> Result<&'a str> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| {
        let line = first_line + count_lines(&bytes[..error.valid_up_to()], b'\n');
        Error::failed(format!("line {line} is not valid {}", options.encoding.as_deref().unwrap_or("UTF-8")))
            .hint("set `encoding` (`--encoding`) to the file's own, such as gbk, gb18030, big5 or windows-1252")
    })
}
